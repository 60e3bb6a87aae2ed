"""The control's place in a run folder: whether it is wanted or has begun, and the two times."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from sqlverdict_train.config.control import control_recipe
from sqlverdict_train.config.sections import Training
from sqlverdict_train.run_folder import storage
from sqlverdict_train.run_folder.checkpoints import last_checkpoint
from sqlverdict_train.run_folder.layout import RunFolder, holds_model


class ControlTimes(BaseModel):
    """Each side's training, without the steps that were lost to a crash."""

    grpo_seconds: float = Field(gt=0, lt=1e10)
    grpo_steps: int = Field(ge=0)
    #: `steps` leaves out validation and checkpoints. `stage` could not tell them apart.
    grpo_timed_by: Literal["steps", "stage"]
    #: The control's own, once it has trained.
    seconds: float | None = Field(None, ge=0, lt=1e10)
    steps: int | None = Field(None, ge=0)


def ask_for_control(folder: RunFolder) -> None:
    """Tells the first stage to check it too. The times follow once GRPO has ended."""
    if storage.is_blank(folder.control_times):
        storage.write_json(folder.control_times, {})


def is_asked_for(folder: RunFolder) -> bool:
    return folder.control_times.exists()


def read_times(folder: RunFolder) -> ControlTimes:
    try:
        return ControlTimes.model_validate_json(folder.control_times.read_bytes())
    except (FileNotFoundError, ValidationError):
        raise storage.DamagedFileError(
            f"{folder.control_times} is missing or damaged: restore it, or {how_to_redo(folder)}"
        ) from None


def write_times(folder: RunFolder, times: ControlTimes) -> None:
    storage.write_json(folder.control_times, times.model_dump())


def has_begun(folder: RunFolder) -> bool:
    """Whether there is work of it worth keeping. Until then, `[control]` may change."""
    stage = folder.stage("control")
    return bool(holds_model(stage / "model") or last_checkpoint(stage) or answers(folder))


def answers(folder: RunFolder) -> list[Path]:
    return sorted(folder.predictions("control", "any").parent.glob("*.jsonl"))


def is_summarised(folder: RunFolder) -> bool:
    with suppress(OSError, storage.DamagedFileError):
        return "control" in storage.read_json(folder.summary, dict)
    return False


def how_to_redo(folder: RunFolder) -> str:
    places = folder.stage("control"), folder.predictions("control", "any").parent
    return f"remove {places[0]} and {places[1]} to train the control again"


@dataclass(frozen=True)
class AsSft(RunFolder):
    """The run as SFT's own code must see it to build the control's trainer."""

    run: RunFolder

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        view = cls(run.path, run)
        vars(view)["recipe"] = control_recipe(run.recipe)  # In place of the saved one.
        return view

    def stage(self, stage: Training) -> Path:
        return self.run.stage("control")

    def model_before(self, stage: Training) -> str:
        return self.run.model_before("control")
