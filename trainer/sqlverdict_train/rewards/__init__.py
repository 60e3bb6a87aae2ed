"""Reward functions for TRL's GRPOTrainer. Importing them does not load torch."""

from sqlverdict_train.rewards.gsm8k import gsm8k_accuracy, gsm8k_format
from sqlverdict_train.rewards.length import soft_length
from sqlverdict_train.rewards.sql import SqlReward
from sqlverdict_train.rewards.sql_format import sql_format

__all__ = ["SqlReward", "gsm8k_accuracy", "gsm8k_format", "soft_length", "sql_format"]
