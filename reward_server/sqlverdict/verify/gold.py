"""Gold results and their ties, worked out once per version of a database."""

from typing import Any

from cachetools import LRUCache

from sqlverdict.verify.failure import QueryError
from sqlverdict.verify.fuse import Phase
from sqlverdict.verify.limits import MEGABYTE, Budget, Limits
from sqlverdict.verify.outline import outline_of
from sqlverdict.verify.sandbox import Answer, Row, Sandbox
from sqlverdict.verify.snapshot import Snapshot
from sqlverdict.verify.ties import Ties, find_ties

_ENTRY_BYTES = 1000


class Golds:
    def __init__(self, sandbox: Sandbox, limits: Limits, cache_bytes: int) -> None:
        self._sandbox = sandbox
        self._limits = limits
        self._cache: LRUCache[object, tuple[Any, int]] = LRUCache(
            cache_bytes, getsizeof=lambda entry: entry[1]
        )
        # What is too big for the cache still serves the rest of its prompt's group.
        self._oversized: dict[object, tuple[Any, int]] = {}

    def answer(self, snapshot: Snapshot, sql: str) -> Answer:
        """Raises QueryError if the gold cannot run."""
        key = (snapshot, sql)
        entry = self._recall(key)
        if entry is None:
            try:
                answer = self._sandbox.run(snapshot, sql, self._limits.gold_budget, Phase.GOLD)
                entry = answer, answer.size_bytes + 60 * answer.width
            except QueryError as error:
                entry = (error.status, error.detail), len(error.detail)
            self._remember(key, entry[0], entry[1] + len(sql))
        if isinstance(entry[0], Answer):
            return entry[0]
        raise QueryError(*entry[0])

    def ties(self, snapshot: Snapshot, sql: str, answer: Answer) -> Ties | None:
        key = (snapshot, sql, "ties")
        if entry := self._recall(key):
            known: Ties | None = entry[0]
            return known
        steps = self._limits.budget_beside(answer.steps, answer.cpu_s).steps
        budget = Budget(steps, self._limits.max_cpu_s)
        size = 0

        def run(probe: str) -> list[Row]:
            nonlocal size
            found = self._sandbox.run(snapshot, probe, budget, Phase.GOLD)
            size = max(size, found.size_bytes + 80 * len(found.rows))
            return found.rows

        ties = find_ties(outline_of(sql), answer, run)
        self._remember(key, ties, (size if ties else 0) + len(sql))
        return ties

    def _recall(self, key: object) -> tuple[Any, int] | None:
        return self._cache.get(key) or self._oversized.get(key)

    def _remember(self, key: object, value: object, size: int) -> None:
        size += _ENTRY_BYTES
        if size <= self._cache.maxsize:
            self._cache[key] = value, size
            return
        held = sum(entry[1] for entry in self._oversized.values())
        if held + size > self._limits.max_result_mb * MEGABYTE:
            self._oversized.clear()
        self._oversized[key] = value, size
