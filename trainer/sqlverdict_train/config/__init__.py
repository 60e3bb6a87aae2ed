"""The keys of a recipe, with their types and defaults. The manual describes each."""

from sqlverdict_train.config.data import FOLDER, SAMPLES, DataSettings
from sqlverdict_train.config.recipe import (
    EvalSettings,
    LoraSettings,
    ModelSettings,
    Precision,
    Recipe,
)
from sqlverdict_train.config.section import Stage

__all__ = [
    "FOLDER",
    "SAMPLES",
    "DataSettings",
    "EvalSettings",
    "LoraSettings",
    "ModelSettings",
    "Precision",
    "Recipe",
    "Stage",
]
