"""Learns only from the groups whose rewards differ most, as RAGEN-2 does."""

from collections.abc import Sequence

from sqlverdict_train.config.hooks import FilterSettings
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.hooks.rollouts import Rollouts


def select_groups(spreads: Sequence[float], settings: FilterSettings) -> set[int]:
    """The positions to keep. Of equal spreads, the earlier comes first."""
    candidates = [at for at, spread in enumerate(spreads) if spread > 0 or settings.include_zero]
    if settings.top_p >= 1:
        return set(candidates)
    target = settings.top_p * sum(spreads) - settings.selection_eps
    kept, reached = set(), 0.0
    for at in sorted(candidates, key=lambda at: -spreads[at]):
        if reached >= target:
            break
        kept.add(at)
        reached += spreads[at]
    return kept


class RolloutFilter(Hook):
    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings

    def on_rollouts(self, rollouts: Rollouts) -> None:
        with self.run.clock.segment("filter"):
            groups = rollouts.kept
            kept = select_groups([group.reward_spread for group in groups], self._settings)
            for at, group in enumerate(groups):
                if at not in kept:
                    group.drop()
