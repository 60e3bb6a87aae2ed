"""The supervisor's part in a control: what rules one out, and how much time it gets."""

import logging
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.reports.statistics import describe_duration
from sqlverdict_train.reports.time_use import stage_seconds, training_seconds
from sqlverdict_train.run_folder import control
from sqlverdict_train.run_folder.checkpoints import remove
from sqlverdict_train.run_folder.claim import is_finished
from sqlverdict_train.run_folder.control import ControlTimes
from sqlverdict_train.run_folder.layout import RunFolder, holds_model
from sqlverdict_train.run_folder.times import read_spans

log = logging.getLogger(__name__)


def check_start(folder: RunFolder) -> None:
    """For a run that has training: what the control needs of the stages that are over."""
    if folder.is_finished("control") or not (folder.is_finished("grpo") or is_finished(folder)):
        return
    if "sft" in folder.recipe.stages and not holds_model(Path(folder.model_before("control"))):
        raise InputError(
            f"--control starts from the SFT model in {folder.model_before('control')}, which is "
            "missing: restore it, or add --fresh to train all again"
        )
    _grpo_times(folder)


def set_time(folder: RunFolder) -> None:
    """Before the control trains. What an earlier control, since removed, has left must go."""
    earlier = [folder.summary] if control.is_summarised(folder) else []
    remove([*earlier, *control.answers(folder)], below=folder.path)
    control.write_times(folder, times := _grpo_times(folder))
    log.info(
        "control: more SFT for %s, as long as GRPO trained. The total of its steps is an estimate",
        describe_duration(times.grpo_seconds),
    )


def _grpo_times(folder: RunFolder) -> ControlTimes:
    history = RunReport(folder).histories["grpo"]
    steps = history.last_step
    if (seconds := training_seconds(history)) > 0:
        return ControlTimes(grpo_seconds=seconds, grpo_steps=steps, grpo_timed_by="steps")
    if (seconds := stage_seconds(read_spans(folder), "grpo")) > 0:
        return ControlTimes(grpo_seconds=seconds, grpo_steps=steps, grpo_timed_by="stage")
    raise InputError(
        f"--control needs the time that GRPO took, and {folder.metrics.name}, {folder.times.name} "
        f"and {folder.log.name} in {folder.path} all lack it: restore one, or add --fresh"
    )
