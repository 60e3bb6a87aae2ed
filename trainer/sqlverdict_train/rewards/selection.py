"""The reward functions that a recipe asks for.

TRL leaves a sample out of its group only if every function gives it None. So where the server
gives a null, the length reward gives None too. Unlike a mean of the group put in the null's place,
this also holds when the group is split over processes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.sections import LengthSettings
from sqlverdict_train.rewards.completions import Completion
from sqlverdict_train.rewards.gsm8k import gsm8k_accuracy, gsm8k_format
from sqlverdict_train.rewards.length import soft_length
from sqlverdict_train.rewards.sql import SqlReward

Reward = Callable[..., list[float | None]]


def weighted_rewards(recipe: Recipe, client: Client | None) -> list[tuple[Reward, float]]:
    """Call the functions in this order on each batch, as TRL does."""
    check_rewards(recipe)
    rewards: list[tuple[Reward, float]] = []
    sql = None
    if recipe.data.train:
        sql = _RememberingSql(client, fill_nulls=False, **recipe.reward.model_dump())
        rewards.append((sql, float(recipe.grpo.get("reward_weights", [1.0])[0])))
    if recipe.gsm8k.train:
        rewards.append((gsm8k_accuracy, recipe.gsm8k.accuracy_weight))
        rewards.append((gsm8k_format, recipe.gsm8k.format_weight))
    if recipe.gsm8k.train or recipe.length.sql:
        length = _Length(recipe.length, sql if recipe.length.sql else None)
        rewards.append((length, recipe.length.weight))
    return rewards


def check_rewards(recipe: Recipe) -> None:
    if "reward_weights" in recipe.grpo and not recipe.data.train:
        raise InputError(
            "bad recipe: grpo.reward_weights weighs the SQL reward, and this run has none: set "
            "gsm8k.accuracy_weight, gsm8k.format_weight or length.weight"
        )


class _RememberingSql(SqlReward):
    latest: Sequence[float | None] = ()

    def __call__(self, *arguments: Any, **keywords: Any) -> list[float | None]:
        self.latest = rewards = super().__call__(*arguments, **keywords)
        return rewards


class _Length:
    """`soft_length` for GSM8K rows, and for the rows that `sql` has just scored."""

    def __init__(self, settings: LengthSettings, sql: _RememberingSql | None) -> None:
        self._settings = settings
        self._sql = sql
        self.__name__ = soft_length.__name__

    def __call__(self, completions: Sequence[Completion], **columns: Any) -> list[float | None]:
        nothing = [None] * len(completions)
        answers = columns.get("answer", nothing)
        verdicts = self._sql.latest if self._sql else nothing
        lengths = soft_length(
            completions, min_words=self._settings.min_words, max_words=self._settings.max_words
        )
        return [
            None if answer is None and verdict is None else length
            for length, answer, verdict in zip(lengths, answers, verdicts, strict=True)
        ]
