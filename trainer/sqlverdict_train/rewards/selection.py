"""The reward functions that a recipe asks for."""

from collections.abc import Callable

from sqlverdict import Client
from sqlverdict_train.config import Recipe
from sqlverdict_train.rewards.sql import SqlReward

Reward = Callable[..., list[float | None]]


def weighted_rewards(recipe: Recipe, client: Client | None) -> list[tuple[Reward, float]]:
    return [(SqlReward(client, **recipe.reward.model_dump()), 1.0)]
