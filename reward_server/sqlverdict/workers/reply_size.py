"""Keeps the rows of a batch of queries within the size of one reply."""

import heapq
from collections.abc import Sequence
from typing import Any

from sqlverdict.engines.limits import MEGABYTE
from sqlverdict.messages import Executed
from sqlverdict.verdict import Status


class ReplySize:
    """Drops the largest results as they arrive, so that they are never all in memory.

    What is left does not depend on the order of arrival.
    """

    def __init__(self, max_mb: int, copies: Sequence[int]) -> None:
        """`copies` says how often each distinct item stands in the reply."""
        self._max_mb, self._copies = max_mb, copies
        self._largest: list[tuple[int, int]] = []
        self._total = 0

    def trim(self, answers: dict[int, Any], newest: int) -> None:
        if not isinstance(answers[newest], Executed):
            return
        size = answers[newest].size_bytes * self._copies[newest]
        heapq.heappush(self._largest, (-size, newest))
        self._total += size
        while self._total > self._max_mb * MEGABYTE:
            negated, index = heapq.heappop(self._largest)
            self._total += negated
            detail = (
                f"the batch's rows are over {self._max_mb} MB, and this item's were among the "
                "largest; send it again in a smaller batch, or raise --max-execute-mb"
            )
            answers[index] = Executed(
                Status.LIMIT.value, answers[index].sql, detail, crowded_out=True
            )
