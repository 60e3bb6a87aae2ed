"""Where a run's time went. The rows add up to the whole of its sittings."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlverdict_train.config.sections import Training
from sqlverdict_train.progress import Part
from sqlverdict_train.reports.charts import COLOURS
from sqlverdict_train.reports.reading import History
from sqlverdict_train.reports.statistics import TIME_PREFIX, WHOLE_STEP, steps_covered
from sqlverdict_train.run_folder.metrics import NOT_TRAINING
from sqlverdict_train.run_folder.times import Span

_SUPERVISOR, _LOST = "supervisor", "lost"
_STAGES = {
    _SUPERVISOR: "Around the stages",
    "prepare": "Preparation",
    "sft": "SFT",
    "grpo": "GRPO",
    "control_check": "Checking the control",
    "control": "Control",
    "evaluate": "Evaluation",
}
_LEAST_S = 0.0001
_BETWEEN, _UNRECORDED = "between_parts", "not_recorded_apart"
_PARTS = {
    Part.START_UP: "start-up and checks",
    Part.SERVER: "starting and stopping the reward server",
    Part.RETRY: "waiting to retry",
    Part.SUMMARY: "the summary and the model card",
    Part.REPORT: "the report",
    Part.VLLM: "starting vLLM",
    Part.CHECKS: "checking the model and the options",
    Part.TASKS: "auditing tasks and writing prompts",
    Part.SET_UP: "setting up the trainer",
    Part.LOADING: "loading the model",
    Part.SAVING: "saving the model",
    Part.EXIT: "ending the process",
    Part.LOGGED: "checks, tasks and prompts",
    _LOST: "lost, or done again later",
    _BETWEEN: "batching, hooks and logging",
    _UNRECORDED: "loading, saving and any lost steps",
    "rollout": "rollouts",
    "probes": "probes",
    "reward": "rewards",
    "update": "updates",
    "evaluation": "validation",
    "checkpoint": "checkpoints",
    "mutual_information": "mutual information",
}


@dataclass(frozen=True)
class TimeUse:
    #: By stage and then by part, each in the order in which it began.
    seconds: dict[str, dict[str, float]]
    #: Where the figures come from, if not from `times.jsonl` alone.
    note: str = ""

    @property
    def total(self) -> float:
        return sum(sum(parts.values()) for parts in self.seconds.values())

    @property
    def lost(self) -> float:
        return sum(parts.get(_LOST, 0.0) for parts in self.seconds.values())

    def rows(self) -> list[tuple[str, float, list[tuple[str, float]]]]:
        """In words: each stage, its seconds, and its parts from the longest."""
        return [
            (
                _STAGES.get(stage, stage),
                sum(parts.values()),
                [(_PARTS.get(p, p), parts[p]) for p in sorted(parts, key=lambda p: -parts[p])],
            )
            for stage, parts in self.seconds.items()
        ]

    def as_json(self) -> dict[str, Any] | None:
        return {"seconds": round(self.total, 4), "stages": self.seconds} if self.seconds else None


def run_time(spans: Sequence[Span], histories: Mapping[Training, History]) -> TimeUse:
    stages: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for span, is_lost in zip(spans, _lost(spans), strict=True):
        # Preparation sets up each trainer on a model without weights, as a check.
        is_check = span.stage in ("prepare", "control_check") and span.part in (
            Part.SET_UP,
            Part.LOADING,
        )
        part = _LOST if is_lost else Part.CHECKS if is_check else span.part
        stages[span.stage or _SUPERVISOR][part] += span.seconds
    for stage, history in histories.items():
        _split_steps(stages[stage], history)
    note = ""
    if not spans:
        note = "Only the training steps were timed, so this is less than the whole run."
    elif any(span.part == Part.LOGGED for span in spans):
        note = (
            "An earlier release ran some or all of this. Its times are worked out from train.log, "
            "which leaves out start-up and the report."
        )
    spent = {
        stage: some
        for stage, parts in stages.items()
        if (some := {str(part): round(s, 4) for part, s in parts.items() if s >= _LEAST_S})
    }
    return TimeUse(spent, note if spent else "")


def _lost(spans: Sequence[Span]) -> list[bool]:
    """Whether a later process did the same again: steps from that checkpoint or an earlier one."""
    latest: dict[tuple[str, str], tuple[int, float]] = {}
    redone_from: dict[tuple[str, str], float] = {}
    lost = []
    for span in reversed(spans):
        if span.stage == "control":  # An evaluation after it is for the control, and no repeat.
            for part in (Part.IMPORTS, Part.EXIT):
                latest.pop(("evaluate", part), None)
                redone_from.pop(("evaluate", part), None)
        key = span.stage, span.part
        attempt, first_step = latest.get(key, (span.attempt, math.inf))
        if attempt != span.attempt:
            redone_from[key] = first_step
        latest[key] = span.attempt, min(first_step, span.step)
        lost.append(span.attempt > 0 and span.step >= redone_from.get(key, math.inf))
    return lost[::-1]


def _step_seconds(history: History) -> tuple[dict[str, float], float]:
    """Of each part, and of whole steps. The metrics have only the steps that were kept."""
    covered = steps_covered(history)
    totals = {
        name.removeprefix(TIME_PREFIX): sum(
            mean * covered.get(step, 1) for step, mean in history.numbers(name).items() if mean > 0
        )
        for name in history.columns
        if name.startswith(TIME_PREFIX)
    }
    whole_steps = totals.pop(WHOLE_STEP.removeprefix(TIME_PREFIX), 0.0)
    return totals, whole_steps


def training_seconds(history: History) -> float:
    """Of the steps that were kept, without validation and checkpoints. 0 if they were not timed."""
    totals, whole_steps = _step_seconds(history)
    return whole_steps - sum(totals.get(part, 0.0) for part in NOT_TRAINING)


def stage_seconds(spans: Sequence[Span], stage: Training) -> float:
    """The nearest to that which the supervisor's times, or an earlier release's log, can give."""
    return sum(
        span.seconds
        for span, is_lost in zip(spans, _lost(spans), strict=True)
        if span.stage == stage and span.part in (Part.STEPS, Part.LOGGED) and not is_lost
    )


def _split_steps(parts: defaultdict[str, float], history: History) -> None:
    totals, whole_steps = _step_seconds(history)
    logged, timed = parts.pop(Part.LOGGED, 0.0), parts.pop(Part.STEPS, 0.0)
    steps = timed if timed and not logged else whole_steps
    for name, seconds in totals.items():
        parts[name] += seconds
    parts[_BETWEEN if totals else Part.STEPS] = max(steps - sum(totals.values()), 0.0)
    if logged:
        parts[_UNRECORDED if steps else Part.STEPS] = logged + timed - steps


@dataclass(frozen=True)
class Segment:
    name: str
    seconds: float
    share: float
    colour: str


def time_use(history: History) -> list[Segment]:
    """One stage's steps alone, the longest part first. Programs written for a release call it."""
    parts, whole = _step_seconds(history)
    rest = parts.get("other", 0.0) + max(whole - sum(parts.values()), 0.0) if parts else 0.0
    spent = sorted(((s, name) for name, s in (parts | {"other": rest}).items() if s), reverse=True)
    total = sum(seconds for seconds, _ in spent)
    return [
        Segment(name.replace("_", " "), seconds, seconds / total, COLOURS[at % len(COLOURS)])
        for at, (seconds, name) in enumerate(spent)
    ]
