"""The coefficient of the entropy bonus, by milestones."""

from typing import TYPE_CHECKING, Any, cast

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict_train.config.hooks import EntropySettings
from sqlverdict_train.hooks.base import Hook

if TYPE_CHECKING:
    from sqlverdict_train.stages.grpo_trainer import HookedGRPOTrainer


class EntropySchedule(Hook):
    def __init__(self, settings: EntropySettings) -> None:
        self._milestones = sorted((int(step), value) for step, value in settings.milestones.items())
        self._interpolate = settings.interpolate

    def coefficient(self, step: int) -> float | None:
        """None before the first milestone, where `grpo.entropy_coef` holds."""
        reached = [milestone for milestone in self._milestones if milestone[0] <= step]
        if not reached:
            return None
        start, value = reached[-1]
        if not self._interpolate or len(reached) == len(self._milestones):
            return value
        end, target = self._milestones[len(reached)]
        return value + (target - value) * (step - start) / (end - start)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        trainer = cast("HookedGRPOTrainer", self.run.trainer)
        value = self.coefficient(state.global_step + 1)
        trainer.set_entropy_coef(trainer.entropy_coef if value is None else value)
