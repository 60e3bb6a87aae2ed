"""Transformers callbacks that watch and steer a stage. One of your own subclasses `Hook`."""

from sqlverdict_train.hooks.base import Group, Hook, Rollouts, Run, Sample

__all__ = ["Group", "Hook", "Rollouts", "Run", "Sample"]
