"""The hooks that a recipe switches on."""

import copy

from transformers import Trainer, TrainerCallback

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.hooks import CustomHook
from sqlverdict_train.config.sections import Training
from sqlverdict_train.config.user_code import import_named
from sqlverdict_train.hooks.base import Hook, Run
from sqlverdict_train.hooks.builtin.groups import GoldFallback, RolloutFilter
from sqlverdict_train.hooks.builtin.monitoring import DeadRun, Samples, Warnings
from sqlverdict_train.hooks.builtin.mutual_information import MutualInformation
from sqlverdict_train.hooks.builtin.schedules import EntropySchedule, schedule_options
from sqlverdict_train.hooks.builtin.validation import (
    BestCheckpoint,
    EarlyStopping,
    PeriodicValidation,
)
from sqlverdict_train.hooks.runtime.runner import HookRunner, snapshot_hooks
from sqlverdict_train.kinds.sets import has_validation, keys_for
from sqlverdict_train.run_folder.layout import RunFolder


def check_hooks(recipe: Recipe) -> None:
    """Raise `InputError` for a hook that cannot be imported or built. Loads no weights."""
    if recipe.hooks.validation.enabled and not has_validation(recipe):
        raise InputError(
            f"bad recipe: hooks.validation has no tasks to score: set {keys_for('validation')}"
        )
    if recipe.hooks.entropy.milestones and recipe.grpo.get("use_adaptive_entropy"):
        raise InputError(
            "bad recipe: hooks.entropy.milestones and grpo.use_adaptive_entropy each set the "
            "entropy coefficient: remove one"
        )
    for stage in recipe.stages:
        schedule_options(recipe, stage)
        snapshot_hooks(_hooks(recipe, stage))
    snapshot_hooks(_hooks(recipe, "control"))


def attach_hooks(
    trainer: Trainer, folder: RunFolder, stage: Training, client: Client | None
) -> None:
    runner = HookRunner(Run(trainer, folder, stage, client), _hooks(folder.recipe, stage))
    # After the library's default decisions, and before `report_to` reads a step's metrics.
    trainer.callback_handler.callbacks.insert(1, runner)


def _hooks(recipe: Recipe, stage: Training) -> list[TrainerCallback]:
    """In the order of calling. A user's hook comes after those that it may want to overrule."""
    settings, validation = recipe.hooks, recipe.hooks.validation
    grpo, information = stage == "grpo", settings.mutual_information
    validates = validation.enabled and stage in validation.stages
    hooks: list[tuple[TrainerCallback, object]] = [
        (EntropySchedule(settings.entropy), grpo and settings.entropy.milestones),
        (Samples(settings.samples), grpo and settings.samples.per_step),
        (MutualInformation(information), grpo and information.enabled),
        (RolloutFilter(settings.filter), grpo and settings.filter.enabled),
        (GoldFallback(settings.gold_fallback), grpo and settings.gold_fallback.enabled),
        (Warnings(settings.warnings), settings.warnings.enabled),
        (PeriodicValidation(validation), validates),
        (EarlyStopping(validation), validates and validation.patience),
        *((build_custom(entry), True) for entry in settings.custom if stage in entry.stages),
        (BestCheckpoint(validation), validates and (validation.keep_best or validation.load_best)),
        (DeadRun(settings.dead_run), grpo and settings.dead_run.enabled),
    ]
    return [hook for hook, is_on in hooks if is_on]


def build_custom(entry: CustomHook) -> TrainerCallback:
    name = entry.path.rpartition(":")[2]

    def refusal(problem: str) -> InputError:
        return InputError(f"bad recipe: hooks.custom: {entry.path}: {problem}")

    kind = import_named(entry.path, refusal, "Class")
    if not (isinstance(kind, type) and issubclass(kind, TrainerCallback)):
        raise refusal(f"{name} must be a subclass of sqlverdict_train.hooks.Hook")
    if hasattr(kind, "on_rollouts") and not issubclass(kind, Hook):
        raise refusal("on_rollouts is called only in a subclass of sqlverdict_train.hooks.Hook")
    try:
        return kind(**copy.deepcopy(entry.options))
    except Exception as error:
        raise refusal(f"cannot build it from its options: {error}") from None
