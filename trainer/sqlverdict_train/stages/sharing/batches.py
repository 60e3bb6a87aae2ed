"""Puts a prompt's rows back into one micro-batch, after TRL has shuffled them."""

from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

Batch = dict[str, Any]


def regroup(batches: list[Batch]) -> list[Batch]:
    """The same rows in batches of the same sizes, ordered by prompt."""
    per_row = [key for key, value in batches[0].items() if torch.is_tensor(value) and value.dim()]
    rows = [
        {key: batch[key][at] for key in per_row}
        for batch in batches
        for at in range(len(batch["prompt_ids"]))
    ]
    rows.sort(key=lambda row: row["prompt_ids"][row["prompt_mask"].bool()].tolist())
    regrouped = []
    for batch in batches:
        count = len(batch["prompt_ids"])
        taken, rows = rows[:count], rows[count:]
        regrouped.append(batch | {key: _stack([row[key] for row in taken]) for key in per_row})
    return regrouped


def _stack(values: list[torch.Tensor]) -> torch.Tensor:
    # TRL trims each micro-batch's completions to its own longest.
    return pad_sequence(values, batch_first=True) if values[0].dim() else torch.stack(values)
