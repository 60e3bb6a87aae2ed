"""Keeps the checkpoint with the best validation accuracy, and can make it the stage's model."""

import logging
from pathlib import Path
from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict_train.config.hooks import ValidationSettings
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.hooks.builtin.validation import ACCURACY

log = logging.getLogger(__name__)


class BestCheckpoint(Hook):
    """Fills in the `best_*` fields of the trainer's state, which are saved, and pruning reads."""

    def __init__(self, settings: ValidationSettings) -> None:
        self._load = settings.load_best

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._protect(state)  # The saved path is stale if the run folder has been moved.

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        accuracy = kwargs["metrics"][ACCURACY]
        if state.best_metric is None or accuracy > state.best_metric:
            state.best_metric, state.best_global_step = accuracy, state.global_step
            # After the last step the stage's model is saved, with these very weights.
            control.should_save |= state.global_step < state.max_steps

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._protect(state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.best_global_step is None:
            return
        self.run.trainer.accelerator.wait_for_everyone()
        outcome = "the stage's model"
        if state.best_global_step != state.global_step:
            path = self._protect(state)
            if path is None:
                outcome = "its checkpoint is gone, so the stage's model is that of the last step"
            elif self._load:
                self.run.trainer._load_best_model()
            else:
                outcome = f"kept in {path}"
        if self.run.is_main_process:
            log.info(
                "%s: best validation accuracy %s at step %d: %s",
                self.run.stage,
                f"{state.best_metric:.1%}",
                state.best_global_step,
                outcome,
            )

    def _protect(self, state: TrainerState) -> Path | None:
        path = Path(str(self.run.trainer.args.output_dir), f"checkpoint-{state.best_global_step}")
        state.best_model_checkpoint = str(path) if path.is_dir() else None
        return path if path.is_dir() else None
