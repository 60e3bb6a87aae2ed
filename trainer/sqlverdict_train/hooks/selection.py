"""The hooks that a recipe switches on."""

from functools import partial
from typing import Any

from transformers import Trainer, TrainerCallback

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.hooks.base import Run
from sqlverdict_train.hooks.best_checkpoint import BestCheckpoint
from sqlverdict_train.hooks.custom import build_custom
from sqlverdict_train.hooks.dead_run import DeadRun
from sqlverdict_train.hooks.early_stopping import EarlyStopping
from sqlverdict_train.hooks.entropy import EntropySchedule
from sqlverdict_train.hooks.gold_fallback import GoldFallback
from sqlverdict_train.hooks.learning_rate import schedule_options
from sqlverdict_train.hooks.mutual_information import MutualInformation
from sqlverdict_train.hooks.rollout_filter import RolloutFilter
from sqlverdict_train.hooks.runner import HookRunner
from sqlverdict_train.hooks.samples import Samples
from sqlverdict_train.hooks.saved_state import snapshot_hooks
from sqlverdict_train.hooks.validation import PeriodicValidation, validate
from sqlverdict_train.hooks.warnings import Warnings
from sqlverdict_train.recipes.sources import has_validation
from sqlverdict_train.runs.folder import RunFolder


def hook_options(recipe: Recipe, stage: Stage) -> dict[str, Any]:
    """Defaults for TRL's configuration that the recipe's hooks need."""
    return schedule_options(recipe, stage)


def check_hooks(recipe: Recipe) -> None:
    """Raise `InputError` for a hook that cannot be imported or built. Loads no weights."""
    if recipe.hooks.validation.enabled and not has_validation(recipe):
        raise InputError(
            "bad recipe: hooks.validation has no tasks to score: set data.validation or "
            "gsm8k.validation"
        )
    if recipe.hooks.entropy.milestones and recipe.grpo.get("use_adaptive_entropy"):
        raise InputError(
            "bad recipe: hooks.entropy.milestones and grpo.use_adaptive_entropy each set the "
            "entropy coefficient: remove one"
        )
    uses_vllm = recipe.grpo.get("use_vllm") or recipe.launch.rollout.vllm != "off"
    filters_tokens = recipe.grpo.keys() & {"top_k", "top_p", "min_p"}
    if recipe.hooks.gold_fallback.enabled and uses_vllm and filters_tokens:
        raise InputError(
            "bad recipe: with vLLM, top_k, top_p and min_p can rule out the tokens that "
            "hooks.gold_fallback teaches: remove them from [grpo], or turn the hook off"
        )
    for stage in recipe.stages:
        hook_options(recipe, stage)
        snapshot_hooks(_hooks(recipe, stage))


def attach_hooks(trainer: Trainer, folder: RunFolder, stage: Stage, client: Client | None) -> None:
    run = Run(trainer, folder, stage, client)
    HookRunner(run, _hooks(folder.recipe, stage), partial(validate, run)).attach()


def _hooks(recipe: Recipe, stage: Stage) -> list[TrainerCallback]:
    """In the order of calling. A user's hook comes after those that it may want to overrule."""
    settings, validation = recipe.hooks, recipe.hooks.validation
    grpo = stage == "grpo"
    validates = validation.enabled and stage in validation.stages
    hooks: list[TrainerCallback] = []
    if grpo and settings.entropy.milestones:
        hooks.append(EntropySchedule(settings.entropy))
    if grpo and settings.samples.per_step:
        hooks.append(Samples(settings.samples))
    if grpo and settings.mutual_information.enabled:
        hooks.append(MutualInformation(settings.mutual_information))
    if grpo and settings.filter.enabled:
        hooks.append(RolloutFilter(settings.filter))
    if grpo and settings.gold_fallback.enabled:
        hooks.append(GoldFallback(settings.gold_fallback))
    if settings.warnings.enabled:
        hooks.append(Warnings(settings.warnings))
    if validates:
        hooks.append(PeriodicValidation(validation))
    if validates and validation.patience:
        hooks.append(EarlyStopping(validation))
    hooks += [build_custom(entry) for entry in settings.custom if stage in entry.stages]
    if validates and (validation.keep_best or validation.load_best):
        hooks.append(BestCheckpoint(validation))
    if grpo and settings.dead_run.enabled:
        hooks.append(DeadRun(settings.dead_run))
    return hooks
