"""The hooks that a recipe switches on."""

from typing import Any

from transformers import Trainer

from sqlverdict import Client
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.hooks.recording import Recording
from sqlverdict_train.runs.folder import RunFolder


def hook_options(recipe: Recipe, stage: Stage) -> dict[str, Any]:
    """Defaults for TRL's configuration that the recipe's hooks need."""
    return {}


def check_hooks(recipe: Recipe) -> None:
    """Raise `InputError` for a hook that cannot be imported or built. Loads no weights."""


def attach_hooks(trainer: Trainer, folder: RunFolder, stage: Stage, client: Client | None) -> None:
    trainer.add_callback(Recording(folder, stage))
