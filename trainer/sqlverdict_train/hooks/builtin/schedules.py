"""Values that change with the step: the learning rate and the entropy bonus."""

from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.config.hooks import EntropySettings
from sqlverdict_train.hooks.base import Hook

_SCHEDULER = "cosine_with_min_lr"


def schedule_options(recipe: Recipe, stage: Stage) -> dict[str, Any]:
    """Warm-up, then a cosine down to a floor. Transformers has the scheduler; this sets it."""
    settings = recipe.hooks.learning_rate
    if not settings.enabled or stage not in settings.stages or stage not in recipe.stages:
        return {}
    options = getattr(recipe, stage)
    if options.get("lr_scheduler_type", _SCHEDULER) != _SCHEDULER:
        raise InputError(
            f"bad recipe: {stage}.lr_scheduler_type and hooks.learning_rate each set a schedule: "
            f"remove the first, or leave {stage} out of hooks.learning_rate.stages"
        )
    return {
        "lr_scheduler_type": _SCHEDULER,
        "lr_scheduler_kwargs": {"min_lr_rate": settings.floor},
        "warmup_steps": settings.warmup_steps,
    }


class EntropySchedule(Hook):
    """The coefficient of the entropy bonus, by milestones."""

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
        trainer: Any = self.run.trainer
        value = self.coefficient(state.global_step + 1)
        trainer.set_entropy_coef(trainer.entropy_coef if value is None else value)
