"""Writes completions that a hook supplies into a batch that TRL has already scored."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from sqlverdict_train.hooks.rollouts import Lesson

#: Per-token scores that TRL has computed for the samples, and wants for every row.
SCORES = ("old_per_token_logps", "ref_per_token_logps", "sampling_per_token_logps")


def write_lessons(
    batch: dict[str, Any], lessons: Mapping[int, tuple[Lesson, Sequence[float]]], pad_token: int
) -> None:
    """`lessons` has, by row, a lesson and the policy's log-probabilities of its tokens.

    With those as its old and reference scores too, a lesson starts with no clipping and no KL term.
    """
    longest = max((len(lesson.completion_ids) for lesson, _ in lessons.values()), default=0)
    more = max(longest - batch["completion_ids"].size(1), 0)
    for name in batch.keys() & {"completion_ids", "completion_mask", *SCORES}:
        filling = pad_token if name == "completion_ids" else 0
        batch[name] = torch.nn.functional.pad(batch[name], (0, more), value=filling)
    for row, (lesson, scores) in lessons.items():
        length = len(lesson.completion_ids)
        batch["advantages"][row] = lesson.advantage
        batch["completion_mask"][row, :length] = 1
        batch["completion_ids"][row, :length] = torch.tensor(lesson.completion_ids)
        for name in batch.keys() & SCORES:
            batch[name][row, :length] = torch.tensor(scores)
