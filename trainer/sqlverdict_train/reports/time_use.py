"""Where a stage's time went."""

from dataclasses import dataclass

from sqlverdict_train.reports.charts import COLOURS
from sqlverdict_train.reports.history import History
from sqlverdict_train.reports.statistics import WHOLE_STEP, steps_covered

_PREFIX = "time/"
_OTHER = "other"
#: In this order, so that a segment has one colour in every stage.
_SEGMENTS = ("update", "rollout", "reward", "evaluation", "checkpoint", "mutual_information")


@dataclass(frozen=True)
class Segment:
    name: str
    seconds: float
    share: float
    colour: str


def time_use(history: History) -> list[Segment]:
    """The longest first. What no segment accounts for is `other`."""
    covered = steps_covered(history)

    def total(name: str) -> float:
        return sum(mean * covered.get(step, 1) for step, mean in history.numbers(name).items())

    timed = (name for name in history.names() if name.startswith(_PREFIX) and name != WHOLE_STEP)
    totals = {name.removeprefix(_PREFIX): total(name) for name in timed}
    if not totals:
        return []
    rest = total(WHOLE_STEP) - sum(totals.values())
    totals[_OTHER] = totals.get(_OTHER, 0.0) + max(rest, 0.0)
    spent = {name: seconds for name, seconds in totals.items() if seconds > 0}
    order = list(dict.fromkeys([*_SEGMENTS, *spent]))
    return [
        Segment(
            name.replace("_", " "),
            seconds,
            seconds / sum(spent.values()),
            "#cccccc" if name == _OTHER else COLOURS[order.index(name) % len(COLOURS)],
        )
        for name, seconds in sorted(spent.items(), key=lambda pair: -pair[1])
    ]
