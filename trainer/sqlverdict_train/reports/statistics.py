"""A stage's last step, its loss or mean reward, and its steady step time."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from itertools import pairwise
from statistics import fmean
from typing import Any

from sqlverdict_train.config.sections import Training
from sqlverdict_train.reports.reading import History
from sqlverdict_train.run_folder.metrics import UNCHECKED_COUNT

#: By stage: the metric that sums up a step, and what to call it.
HEADLINES = {
    "sft": ("loss", "loss"),
    "grpo": ("reward", "mean reward"),
    "control": ("loss", "loss"),
}
#: The whole step, and failing that TRL's own clock, which only GRPO has.
WHOLE_STEP, TRL_STEP = "time/step", "step_time"
TIME_PREFIX = "time/"
NEEDED = frozenset({"loss", "reward", WHOLE_STEP, TRL_STEP, UNCHECKED_COUNT})


def is_needed(name: str) -> bool:
    """For the statistics and the time, without the charts."""
    return name in NEEDED or name.startswith(TIME_PREFIX)


@dataclass(frozen=True)
class StepTime:
    seconds: float
    first_step: int
    last_step: int
    #: Whether those steps are exactly the window.
    steady: bool
    source: str


@dataclass(frozen=True)
class StageStatistics:
    stage: str
    last_step: int | None
    metric: str
    #: At the last step.
    value: float | None
    window: list[int]
    step_time: StepTime | None
    #: Over the whole stage. None without variants, and where they were not counted.
    unchecked: int | None = None

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        if self.unchecked is None:
            del fields["unchecked"]
        return fields

    def describe(self) -> str:
        if self.last_step is None:
            return f"{self.stage}: no step recorded"
        label = HEADLINES[self.stage][1]
        value = f"no finite {label}" if self.value is None else f"{label} {self.value:.4g}"
        line = f"{self.stage}: last step {self.last_step}, {value}, {self.describe_time()}"
        return line if self.unchecked is None else f"{line}; unchecked matches: {self.unchecked:,}"

    def describe_time(self) -> str:
        if (time := self.step_time) is None:
            return "step time not recorded"
        measured, window = _steps(time.first_step, time.last_step), _steps(*self.window)
        remarks = []
        if (self.last_step or 0) < self.window[1]:
            remarks.append(f"the run is shorter than the steady window, {window}")
        elif not time.steady:
            remarks.append(f"the recorded times do not line up with the steady window, {window}")
        if time.source == TRL_STEP:
            remarks.append("TRL's step_time, which leaves out the optimizer and saving")
        text = f"mean step time {describe_seconds(time.seconds)} over {measured}"
        return f"{text} ({'; '.join(remarks)})" if remarks else text


def stage_statistics(stage: Training, history: History, window: Sequence[int]) -> StageStatistics:
    metric = HEADLINES[stage][0]
    value = history.series(metric).get(history.last_step, math.nan)
    counts = history.numbers(UNCHECKED_COUNT)
    return StageStatistics(
        stage=stage,
        last_step=history.last_step or None,  # Step 0 is a validation before any training.
        metric=metric,
        value=None if math.isnan(value) else value,
        window=list(window),
        step_time=_step_time(history, *window),
        unchecked=round(sum(counts.values())) if counts else None,
    )


def describe_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds:.3g} s" if seconds >= 0.001 else "under 0.001 s"
    return f"{seconds:,.2f} s"


def describe_duration(seconds: float) -> str:
    if seconds < 600 or seconds >= timedelta.max.total_seconds():
        return f"{seconds:,.1f} s"
    return str(timedelta(seconds=round(seconds)))


def steps_covered(history: History) -> dict[int, int]:
    """By line. With `logging_steps` above 1, its times are means since the line before."""
    lines = sorted({0}.union(*map(history.series, NEEDED)))
    return {step: step - before for before, step in pairwise(lines)}


def _step_time(history: History, first: int, last: int) -> StepTime | None:
    covered = steps_covered(history)
    clocks = {source: history.numbers(source) for source in (WHOLE_STEP, TRL_STEP)}
    # The window; else all but the first step, which pays for warming up; else that one.
    for low, high in ((first, last), (2, math.inf), (1, 1)):
        for source, times in clocks.items():
            if lines := [step for step in times if step >= low and step - covered[step] < high]:
                seconds = fmean([times[step] for step in lines], [covered[step] for step in lines])
                start, end = lines[0] - covered[lines[0]] + 1, lines[-1]
                return StepTime(seconds, start, end, (start, end) == (first, last), source)
    return None


def _steps(first: int, last: int) -> str:
    return f"step {first}" if first == last else f"steps {first} to {last}"
