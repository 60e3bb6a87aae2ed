"""How many tokens a run's largest batches hold, from a sample of its own examples."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from sqlverdict.tasks.prompts import Messages
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds import sets
from sqlverdict_train.kinds.base import Example
from sqlverdict_train.modeling.models import encode
from sqlverdict_train.modeling.shared_prefix.tree import shared_length

_SAMPLE = 128
_MOST_ROWS_DRAWN = 1024


class Batch(NamedTuple):
    #: Tokens in its longest row, and in its longest answer.
    longest: int
    answer: int
    #: Tokens, when those that rows start with alike count once.
    distinct: int


class Rows:
    """A set's prompts, each with the answer that SFT teaches or with none."""

    def __init__(
        self, pairs: Sequence[tuple[Messages, Messages]], tokens: Callable[[Messages], list[int]]
    ) -> None:
        self.count = len(pairs)
        longest = max(pairs, key=lambda pair: sum(len(m["content"]) for m in pair[0] + pair[1]))
        sample = random.Random(0).sample(pairs, min(self.count, _SAMPLE))
        self._rows = [
            (row := tokens(prompt + answer), len(row) - len(tokens(prompt)) if answer else 0)
            for prompt, answer in (longest, *sample)
        ]
        self.largest_batch = cache(self._largest_batch)  # A search for a cure asks again and again.

    def _largest_batch(self, size: int, batches: int, limit: int | None = None) -> Batch:
        """Of that many random batches. Rows over `limit` tokens are left out, as SFT does."""
        rows = [row for row in self._rows if len(row[0]) <= (limit or math.inf)]
        if not rows:
            return Batch(limit or 0, 0, limit or 0)
        draw, taken = random.Random(0), min(size, self.count, len(rows))
        times = max(min(batches, _MOST_ROWS_DRAWN // taken), 1)
        drawn = [draw.sample(rows, taken) for _ in range(times)]
        if 2 * size * batches >= self.count:  # The run is likely to meet its longest row.
            drawn[0][0] = rows[0]
        longest, answer, distinct = map(max, zip(*map(_measure, drawn), strict=True))
        return Batch(longest, answer, distinct * min(size, self.count) // taken)


def _measure(rows: list[tuple[list[int], int]]) -> Batch:
    ordered = sorted(tokens for tokens, _ in rows)
    shared = sum(shared_length(*pair) for pair in pairwise(ordered))
    lengths = [len(tokens) for tokens in ordered]
    return Batch(max(lengths), max(answer for _, answer in rows), sum(lengths) - shared)


class Workload:
    def __init__(
        self,
        recipe: Recipe,
        tokenizer: PreTrainedTokenizerBase,
        examples: Mapping[str, Sequence[Example]],
    ) -> None:
        def rows(pairs: Sequence[tuple[Messages, Messages]]) -> Rows:
            return Rows(pairs, lambda messages: encode(tokenizer, messages, recipe.prompt))

        def prompts(*splits: str) -> Rows:
            return rows([(one["prompt"], []) for split in splits for one in examples[split]])

        #: By stage.
        self.rows = {"evaluate": prompts(*sets.held_out_sets(recipe))}
        for_sft = examples.get(sets.sft_set(recipe), ())
        # A control teaches them even in a run without SFT.
        if "sft" in recipe.stages or any(map(sets.sft_target, for_sft)):
            self.rows["sft"] = rows(sets.taught(for_sft, recipe.reward.answer_in))
        if "grpo" in recipe.stages:
            self.rows["grpo"] = prompts("train")
