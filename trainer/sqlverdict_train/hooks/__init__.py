"""Transformers callbacks, one to a file. A hook of your own is a subclass of `Hook`."""

from sqlverdict_train.hooks.base import Hook, Run
from sqlverdict_train.hooks.rollouts import Group, Rollouts, Sample

__all__ = ["Group", "Hook", "Rollouts", "Run", "Sample"]
