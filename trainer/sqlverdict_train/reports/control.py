"""GRPO beside its control, in words."""

from pydantic import ValidationError

from sqlverdict.evaluation.paired import Comparison
from sqlverdict_train.reports.reading import Record, table
from sqlverdict_train.reports.statistics import describe_duration
from sqlverdict_train.run_folder.control import ControlTimes

HOW_TO_GET_ONE = "To compare GRPO with more SFT in the same time, add --control to train."
NOT_FINISHED = "The control is not finished: the same train command with --control goes on."
_CHANCE = 0.05


def describe_outcome(grpo_against_control: Comparison) -> str:
    points = f"{abs(100 * grpo_against_control.difference):.1f} points"
    if not grpo_against_control.difference:
        return "GRPO and the control are level: more SFT did as well in the same time."
    winner, loser = "GRPO", "the control"
    if grpo_against_control.difference < 0:
        winner, loser = "The control", "GRPO"
    if grpo_against_control.p_value >= _CHANCE:
        return f"{winner} is {points} ahead of {loser}, which chance could explain."
    better = "GRPO" if winner == "GRPO" else "more SFT"
    return f"{winner} beats {loser} by {points}: here, the time was better spent on {better}."


def describe_control(summary: Record, *, is_asked_for: bool) -> str:
    """What the control was, or how to get one. Nothing for a run without GRPO, or too early."""
    try:
        times = ControlTimes.model_validate(table(summary, "control"))
    except ValidationError:
        models = table(summary, "accuracy")
        if "grpo" not in models or "control" in models:
            return ""
        return NOT_FINISHED if is_asked_for else HOW_TO_GET_ONE
    start, examples = "the SFT model", "the same examples"
    if table(summary, "control").get("start") == "base":
        start, examples = "the base model", "the tasks that have a gold answer"
    own, grpo = (describe_duration(one or 0) for one in (times.seconds, times.grpo_seconds))
    apart = "Neither time counts validation or checkpoints."
    if times.grpo_timed_by == "stage":
        apart = "GRPO's steps were not timed, so its time has validation and checkpoints in it."
    return (
        f"The control starts from {start}, as GRPO did, and spends GRPO's time on SFT with "
        f"{examples}: {_steps(times.steps or 0)} in {own}, beside GRPO's "
        f"{_steps(times.grpo_steps)} in {grpo}. {apart}"
    )


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"
