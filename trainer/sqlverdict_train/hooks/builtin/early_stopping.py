"""Ends a stage whose validation accuracy has stopped rising."""

import logging
from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict_train.config.hooks import ValidationSettings
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.hooks.builtin.validation import ACCURACY

log = logging.getLogger(__name__)


class EarlyStopping(Hook):
    remembered = ("best", "without_gain")

    def __init__(self, settings: ValidationSettings) -> None:
        self._settings = settings
        self.best: float | None = None
        self.without_gain = 0

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        accuracy = kwargs["metrics"][ACCURACY]
        if self.best is None or accuracy > self.best + self._settings.min_delta:
            self.best, self.without_gain = accuracy, 0
            return
        self.without_gain += 1
        if self.without_gain >= self._settings.patience and not control.should_training_stop:
            control.should_training_stop = True
            if self.run.is_main_process:
                log.info(
                    "%s: stopping early at step %d: validation accuracy has not risen from %s "
                    "(hooks.validation.patience is %d)",
                    self.run.stage,
                    state.global_step,
                    f"{self.best:.1%}",
                    self._settings.patience,
                )
