"""Warm-up, then a cosine down to a floor. Transformers has the scheduler; this only sets it."""

from typing import Any

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe, Stage

_SCHEDULER = "cosine_with_min_lr"


def schedule_options(recipe: Recipe, stage: Stage) -> dict[str, Any]:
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
