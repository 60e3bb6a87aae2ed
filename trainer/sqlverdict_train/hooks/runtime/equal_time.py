"""Trains for a given time, by telling the trainer after each step how many more will fit."""

import math
from typing import Any

import torch
from accelerate.utils import gather_object
from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainerControl, TrainerState, TrainingArguments, get_scheduler

from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.run_folder.control import ControlTimes, write_times
from sqlverdict_train.run_folder.metrics import NOT_TRAINING


class EqualTime(Hook):
    """Ends the stage with the step that reaches GRPO's time.

    `validations` are spread evenly over that time, and the last is at its end.
    """

    remembered = ("seconds",)

    def __init__(self, times: ControlTimes, validations: int = 0) -> None:
        self._times = times
        self._validations = validations
        self._read_at: float | None = None
        self.seconds = 0.0

    def on_epoch_begin(self, *arguments: Any, **kwargs: Any) -> None:
        if self._read_at is None:
            self._read_at = self.run.clock.total(NOT_TRAINING)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        budget, before = self._times.grpo_seconds, self.seconds
        last, self._read_at = self._read_at or 0.0, self.run.clock.total(NOT_TRAINING)
        # By one clock, or the processes would take different learning rates.
        self.seconds += gather_object([self._read_at - last])[0]

        def has_passed(share: float) -> bool:
            """Another multiple of that share of the time."""
            return 0 < share < 1 and before // (share * budget) < self.seconds // (share * budget)

        # Under 1, these options are a share of the stage.
        control.should_save |= args.save_strategy == "steps" and has_passed(args.save_steps)
        control.should_log |= args.logging_strategy == "steps" and has_passed(args.logging_steps)
        if self._validations:
            control.should_evaluate |= self.seconds >= budget or has_passed(1 / self._validations)
        if self.seconds >= budget:
            state.max_steps, control.should_training_stop = state.global_step, True
            return
        steps = state.global_step * budget / self.seconds
        # The library must not end the stage at the next step, which may be a quick one.
        state.max_steps = max(math.ceil(steps), state.global_step + 2)
        self._stretch_schedule(args, state.global_step, steps)

    def _stretch_schedule(self, args: TrainingArguments, step: int, steps: Any) -> None:
        """Transformers' own schedule, made again for that many steps. They need not be whole."""
        scheduler: Any = self.run.trainer.lr_scheduler
        scheduler = getattr(scheduler, "scheduler", scheduler)  # Accelerate may have wrapped it.
        if not isinstance(scheduler, LambdaLR):
            if step == 1:
                self.run.warn("schedule", "this learning-rate schedule cannot follow the time")
            return
        stand_in = torch.optim.SGD([torch.zeros(1)], args.learning_rate)
        extra: Any = args.lr_scheduler_kwargs
        warmup = args.get_warmup_steps(steps)
        (curve,) = get_scheduler(args.lr_scheduler_type, stand_in, warmup, steps, extra).lr_lambdas
        scheduler.lr_lambdas = [curve] * len(scheduler.lr_lambdas)
        scheduler.last_epoch = step - 1
        scheduler.step()

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.run.is_main_process:
            own = {"seconds": self.seconds, "steps": state.global_step}
            write_times(self.run.folder, self._times.model_copy(update=own))
