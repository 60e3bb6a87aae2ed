"""Work that waits for a worker. The client that has had the least worker time goes next."""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

_CHUNK_ITEMS = 256
_CHUNK_CHARS = 1 << 20


@dataclass(eq=False)
class Job:
    """One request's distinct items, those that share a gold side by side."""

    operation: str
    options: Any
    items: list[tuple[Any, ...]]
    client: Hashable
    done: asyncio.Future[list[Any]]
    answers: dict[int, Any] = field(default_factory=dict)
    waiting: deque[int] = field(default_factory=deque)
    #: By item and exit status.
    deaths: Counter[tuple[int, int]] = field(default_factory=Counter)

    def answer(self, index: int, answer: Any) -> None:
        self.answers[index] = answer
        if len(self.answers) == len(self.items) and not self.done.done():
            self.done.set_result([self.answers[at] for at in range(len(self.items))])

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)

    def share_gold(self, one: int, other: int) -> bool:
        return self.items[one][:2] == self.items[other][:2]

    def take_chunk(self, workers: int) -> list[int]:
        """A worker's share of what waits, run on to the end of a group to spare its gold."""
        waiting = self.waiting
        share = min(_CHUNK_ITEMS, -(-len(waiting) // workers))
        chunk = [waiting.popleft()]
        chars = 0
        while waiting and chars < _CHUNK_CHARS:
            if len(chunk) >= share and (
                len(chunk) >= 2 * _CHUNK_ITEMS
                or not self.share_gold(chunk[-1], waiting[0])
                or self.share_gold(chunk[0], waiting[-1])  # the only group left is for sharing
            ):
                break
            chunk.append(waiting.popleft())
            chars += sum(len(part) for part in self.items[chunk[-1]] if type(part) is str)
        return chunk


@dataclass
class _Account:
    jobs: list[Job]
    served_s: float


class Backlog:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._accounts: dict[Hashable, _Account] = {}
        # What a client that had been here all along would have had. Newcomers start from it.
        self._fair_share_s = 0.0
        self._idle: deque[asyncio.Future[None]] = deque()

    def jobs(self) -> list[Job]:
        return [job for account in self._accounts.values() for job in account.jobs]

    def add(self, job: Job) -> None:
        account = self._accounts.setdefault(job.client, _Account([], 0.0))
        account.served_s = max(account.served_s, self._fair_share_s)
        account.jobs.append(job)
        self.put_back(job, list(range(len(job.items))))

    def remove(self, job: Job) -> None:
        account = self._accounts[job.client]
        account.jobs.remove(job)
        if not account.jobs:
            del self._accounts[job.client]

    def put_back(self, job: Job, indexes: list[int]) -> None:
        job.waiting.extendleft(reversed(indexes))
        while indexes and self._idle:
            waker = self._idle.popleft()
            if not waker.done():
                waker.set_result(None)

    def charge(self, job: Job, seconds: float) -> None:
        if account := self._accounts.get(job.client):
            account.served_s += seconds
            self._fair_share_s += seconds / len(self._accounts)

    async def take(self) -> tuple[Job, list[int]]:
        while (job := self._next_job()) is None:
            self._idle.append(waker := asyncio.get_running_loop().create_future())
            await waker
        return job, job.take_chunk(self._workers)

    def _next_job(self) -> Job | None:
        chosen, least_s = None, float("inf")
        for account in self._accounts.values():
            if account.served_s < least_s:
                for job in account.jobs:
                    if job.waiting and not job.done.done():
                        chosen, least_s = job, account.served_s
                        break
        return chosen
