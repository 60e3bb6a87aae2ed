"""A mild preference for answers that are neither curt nor rambling."""

from collections.abc import Sequence
from typing import Any

from sqlverdict_train.rewards.completions import Completion, text_of


def soft_length(
    completions: Sequence[Completion], *, min_words: int = 10, max_words: int = 100, **columns: Any
) -> list[float | None]:
    """1.0 from `min_words` to `max_words` words, 0.1 for fewer and 0.5 for more."""
    counts = (len(text_of(completion).split()) for completion in completions)
    return [0.1 if count < min_words else 0.5 if count > max_words else 1.0 for count in counts]
