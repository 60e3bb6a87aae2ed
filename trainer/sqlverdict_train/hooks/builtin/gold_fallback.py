"""Teaches the gold answer to a group in which no sample was right."""

from typing import Any

from sqlverdict.verdict import Status
from sqlverdict_train.config.hooks import GoldFallbackSettings
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.hooks.rollouts import Group, Rollouts
from sqlverdict_train.kinds.sft_targets import sft_target


class GoldFallback(Hook):
    """Such a group has nothing right to prefer. This is supervised learning, inside GRPO."""

    def __init__(self, settings: GoldFallbackSettings) -> None:
        self._advantage = settings.advantage

    def on_rollouts(self, rollouts: Rollouts) -> None:
        for group in filter(_failed, rollouts.groups):
            if tokens := self._gold_tokens(group):
                group.teach(tokens, self._advantage)
        taught = sum(group.lesson is not None for group in rollouts.groups)
        self.run.record("gold_fallback/taught", taught / len(rollouts.groups))

    def _gold_tokens(self, group: Group) -> list[int] | None:
        trainer: Any = self.run.trainer
        example: Any = group.row
        if not (target := sft_target(example, self.run.folder.recipe.reward.answer_in)):
            return None
        tokenizer = trainer.processing_class
        tokens = tokenizer.encode(target[0]["content"], add_special_tokens=False, verbose=False)
        fits = len(tokens) < trainer.max_completion_length
        return [*tokens, tokenizer.eos_token_id] if fits else None


def _failed(group: Group) -> bool:
    """Without a reward the task is at fault, and its gold is not worth teaching."""
    return all(s.reward is not None and s.status != Status.MATCH for s in group.samples)
