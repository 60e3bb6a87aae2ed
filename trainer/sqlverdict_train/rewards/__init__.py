"""Reward functions for TRL's GRPOTrainer. Importing them does not load torch."""

from sqlverdict_train.rewards.sql import SqlReward

__all__ = ["SqlReward"]
