"""Where a stage's time went."""

from dataclasses import dataclass
from itertools import pairwise

from sqlverdict_train.reports.charts import COLOURS
from sqlverdict_train.reports.history import History
from sqlverdict_train.reports.statistics import WHOLE_STEP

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
    timed = (name for name in history.names() if name.startswith(_PREFIX) and name != WHOLE_STEP)
    totals = {name.removeprefix(_PREFIX): _total(history, name) for name in timed}
    if not totals:
        return []
    rest = _total(history, WHOLE_STEP) - sum(totals.values())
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


def _total(history: History, name: str) -> float:
    """With `logging_steps` above 1, a line holds the mean of the steps since the line before."""
    covered = {step: step - before for before, step in pairwise([0, *history.series("loss")])}
    return sum(
        seconds * (covered.get(step) or 1) for step, seconds in history.numbers(name).items()
    )
