"""Hooks that choose what GRPO learns from: they drop groups, or put gold in their place."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from sqlverdict.verdict import Status
from sqlverdict_train.config.hooks import FilterSettings, GoldFallbackSettings
from sqlverdict_train.hooks.base import Group, Hook, Rollouts
from sqlverdict_train.kinds.sets import sft_target
from sqlverdict_train.modeling.models import room_before
from sqlverdict_train.modeling.replies import exchange
from sqlverdict_train.modeling.shared_prefix.tree import shared_length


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
    """Learns only from the groups whose rewards differ most, as RAGEN-2 does."""

    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings

    def on_rollouts(self, rollouts: Rollouts) -> None:
        with self.run.clock.segment("filter"):
            groups = rollouts.kept
            kept = select_groups([group.reward_spread for group in groups], self._settings)
            for at, group in enumerate(groups):
                if at not in kept:
                    group.drop()


class GoldFallback(Hook):
    """Teaches the gold answer to a group with no right sample: supervised learning, in GRPO."""

    def __init__(self, settings: GoldFallbackSettings) -> None:
        self._advantage = settings.advantage

    def on_rollouts(self, rollouts: Rollouts) -> None:
        for group in filter(_failed, rollouts.groups):
            if self.run.folder.recipe.episodes.enabled:
                self._teach_transcript(group)
            elif tokens := self._gold_tokens(group):
                group.teach(tokens, self._advantage)
        taught = sum(group.lesson is not None for group in rollouts.groups)
        self.run.record("gold_fallback/taught", taught / len(rollouts.groups))

    def _teach_transcript(self, group: Group) -> None:
        trainer: Any = self.run.trainer
        example: Any = group.row
        recipe, turn_limit = self.run.folder.recipe, trainer.max_completion_length
        if not (target := sft_target(example, recipe.reward.answer_in)):
            return
        tokens, mask = trainer.joiner.transcript(target, recipe.reward.think_in)
        turns = (len(list(run)) for is_taught, run in groupby(mask) if is_taught)
        has_room = len(group.prompt_ids) + len(tokens) <= room_before(trainer.model.config, 0)
        if has_room and max(turns, default=0) <= turn_limit:
            group.teach(tokens, self._advantage, mask)

    def _gold_tokens(self, group: Group) -> list[int] | None:
        trainer: Any = self.run.trainer
        example: Any = group.row
        recipe, tokenizer = self.run.folder.recipe, trainer.processing_class
        if not (target := sft_target(example, recipe.reward.answer_in)):
            return None
        # Through the template, as in SFT: it may open an answer with an empty thinking block.
        whole, _ = exchange(
            tokenizer, example["prompt"], target, recipe.prompt, recipe.reward.think_in
        )
        tokens = whole[shared_length(whole, group.prompt_ids) :]
        # A sample stops at its end token, whatever the template puts after that.
        ends = [at for at, token in enumerate(tokens) if token in trainer.eos_token_ids]
        tokens = tokens[: ends[-1] + 1] if ends else [*tokens, tokenizer.eos_token_id]
        return tokens if len(tokens) <= trainer.max_completion_length else None


def _failed(group: Group) -> bool:
    """Without a reward the task is at fault, and its gold is not worth teaching."""
    return all(s.reward is not None and s.status != Status.MATCH for s in group.samples)
