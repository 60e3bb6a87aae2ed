"""Measures whether completions still depend on their prompts, as RAGEN-2 does."""

import math
import random
from bisect import bisect_left
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch

from sqlverdict_train.config.hooks import MutualInformationSettings
from sqlverdict_train.hooks.base import Hook, Rollouts, Sample
from sqlverdict_train.modeling.generation import eval_mode

_REASONING_TAGS = ("think", "reasoning")
#: Scores this close differ only by rounding, which depends on a batch's padding.
_TIE = 1e-5


class Dependence(NamedTuple):
    estimate: float
    retrieval_accuracy: float


def dependence(scores: torch.Tensor, own: Sequence[int]) -> Dependence:
    """`scores` has a row per completion and a column per prompt; `own` is each row's prompt."""
    rows, columns = torch.arange(len(own)), torch.tensor(own)
    marginal = scores.logsumexp(dim=1) - math.log(scores.size(1))
    best = scores >= scores.amax(dim=1, keepdim=True) - _TIE
    # A tie is shared, so that a model that ignores its prompt lands on chance.
    retrieved = best[rows, columns] / best.sum(dim=1)
    return Dependence((scores[rows, columns] - marginal).mean().item(), retrieved.mean().item())


def reasoning_span(ids: Sequence[int], decode: Callable[[Sequence[int]], str]) -> slice:
    """The tokens between a pair of reasoning tags, or else all of them."""
    text = decode(ids)

    def tokens_to_cover(characters: int) -> int:
        return bisect_left(range(len(ids)), characters, key=lambda n: len(decode(ids[:n])))

    for tag in _REASONING_TAGS:
        before, closed, _ = text.partition(f"</{tag}>")
        # Some chat templates end the prompt with the opening tag.
        reasoning = before.rpartition(f"<{tag}>")[2]
        if closed and reasoning.strip():
            start, stop = map(tokens_to_cover, (len(before) - len(reasoning), len(before)))
            if start < stop:
                return slice(start, stop)
    return slice(0, len(ids))


def _first_turn(sample: Sample) -> Sequence[int]:
    """Later turns of an episode follow from its observations, under any prompt."""
    return sample.completion_ids[: [*(sample.loss_mask or ()), 0].index(0) or None]


class MutualInformation(Hook):
    remembered = ("last_step",)

    def __init__(self, settings: MutualInformationSettings) -> None:
        self._settings = settings
        self.last_step = 0

    def on_rollouts(self, rollouts: Rollouts) -> None:
        # Not a plain remainder: where a batch feeds several steps, most steps have no rollouts.
        every = self._settings.every_steps
        if rollouts.step // every == self.last_step // every:
            return
        self.last_step = rollouts.step
        prompts = list(dict.fromkeys(tuple(group.prompt_ids) for group in rollouts.groups))
        if len(prompts) < 2:
            self.run.warn(
                "mutual_information/one_prompt",
                "mutual information needs two different prompts in a batch: raise "
                "grpo.per_device_train_batch_size to twice grpo.num_generations or more",
            )
            return
        with self.run.clock.segment("mutual_information"):
            measured = self._measure(rollouts, prompts)
        chance = 1 / len(prompts)
        self.run.record("mi/estimate", measured.estimate)
        self.run.record("mi/retrieval_accuracy", measured.retrieval_accuracy)
        self.run.record("mi/chance", chance)
        if measured.retrieval_accuracy < chance + self._settings.min_above_chance:
            self.run.warn(
                "mutual_information",
                f"completions fit their own prompt best {measured.retrieval_accuracy:.0%} of the "
                f"time, and chance is {chance:.0%} (mutual information {measured.estimate:.3f}): "
                "the model may have stopped reading its input. Lower grpo.learning_rate, or "
                "switch on hooks.filter",
            )

    def _measure(self, rollouts: Rollouts, prompts: list[tuple[int, ...]]) -> Dependence:
        trainer: Any = self.run.trainer
        tokenizer = trainer.processing_class
        samples = [
            (prompts.index(tuple(group.prompt_ids)), _first_turn(sample))
            for group in rollouts.groups
            for sample in group.samples
        ]
        # Its own generator: the same choice in every process and after a resume.
        chooser = random.Random(f"{trainer.args.seed}:{rollouts.step}")
        samples = chooser.sample(samples, min(self._settings.samples, len(samples)))
        spans = [reasoning_span(ids, tokenizer.decode) for _, ids in samples]
        completions = [ids[: span.stop] for (_, ids), span in zip(samples, spans, strict=True)]
        with eval_mode(trainer):
            log_probs = trainer.token_log_probs([(p, c) for p in prompts for c in completions])
        pairs = zip(log_probs, spans * len(prompts), strict=True)
        scores = torch.tensor([fmean(row[span]) for row, span in pairs], dtype=torch.float64)
        return dependence(scores.view(len(prompts), -1).T, [own for own, _ in samples])
