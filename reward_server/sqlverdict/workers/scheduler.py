"""Work that waits for a worker. The client that has had the least worker time goes next.

Each gold has a home worker, whose caches hold its result and its variants. A worker with nothing
of its own to do takes from another's.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from typing import Any

from sqlverdict.messages import JUDGE, AnyOperation, Case, Task, task_of

#: Is given a job's answers and the index of the newest, and may replace any of them.
Trim = Callable[[dict[int, Any], int], None]

_CHUNK_ITEMS = 256
_CHUNK_CHARS = 1 << 20
_REQUESTS_A_TRIP = 32
# A client waits this much of its due for the worker whose caches are warm.
_VISIT_COST_S = 0.05


@dataclass(eq=False, slots=True)
class Job:
    """One request's distinct items, those that share a gold side by side."""

    operation: AnyOperation
    options: Any
    items: Sequence[Task | Case]
    client: Hashable
    trim: Trim | None = None
    done: asyncio.Future[list[Any]] = field(default_factory=asyncio.Future)
    answers: dict[int, Any] = field(default_factory=dict)
    #: By home.
    waiting: dict[int, deque[int]] = field(default_factory=dict)
    #: By item and exit status.
    deaths: dict[tuple[int, int], int] = field(default_factory=dict)

    def answer(self, index: int, answer: Any) -> None:
        self.answers[index] = answer
        if self.trim:
            self.trim(self.answers, index)
        if len(self.answers) == len(self.items) and not self.done.done():
            self.done.set_result([self.answers[at] for at in range(len(self.items))])

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)

    def share_gold(self, one: int, other: int) -> bool:
        return task_of(self.items[one]) == task_of(self.items[other])

    def withdraw(self, chosen: Callable[[int], bool]) -> list[int]:
        """Take the chosen items off the waiting lists."""
        taken = [index for queue in self.waiting.values() for index in queue if chosen(index)]
        left = {home: deque(filterfalse(chosen, queue)) for home, queue in self.waiting.items()}
        self.waiting = {home: queue for home, queue in left.items() if queue}
        return taken

    def take_chunk(self, worker: int, workers: int) -> list[int]:
        """Whole groups where there are several, and never all that could be shared."""
        home = worker
        if home not in self.waiting:
            home = max(self.waiting, key=lambda other: len(self.waiting[other]))
        queue = self.waiting[home]
        if len(queue) == 1:
            return list(self.waiting.pop(home))
        share = min(_CHUNK_ITEMS, -(-len(queue) // workers))
        is_last_group = self.share_gold(queue[0], queue[-1])
        # A visitor takes one group, from the end that its home would reach last.
        take, end = (queue.popleft, 0) if home == worker else (queue.pop, -1)
        if home != worker and not is_last_group:
            share = 1
        chunk = [take()]
        chars = 0
        while queue and chars < _CHUNK_CHARS and len(chunk) < 2 * _CHUNK_ITEMS:
            if len(chunk) >= share and (
                is_last_group or not self.share_gold(chunk[-1], queue[end])
            ):
                break
            chunk.append(take())
            chars += sum(len(part) for part in self.items[chunk[-1]] if type(part) is str)
        if not queue:
            del self.waiting[home]
        return chunk


#: An item, as its job and its index there.
Entry = tuple[Job, int]


@dataclass
class _Account:
    jobs: list[Job]
    served_s: float


class Scheduler:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._accounts: dict[Hashable, _Account] = {}
        # What a client that had been here all along would have had. Newcomers start from it.
        self._fair_share_s = 0.0
        self._idle: dict[int, asyncio.Future[None]] = {}

    def jobs(self) -> list[Job]:
        return [job for account in self._accounts.values() for job in account.jobs]

    def add(self, job: Job) -> None:
        if (account := self._accounts.get(job.client)) is None:
            account = self._accounts[job.client] = _Account([], 0.0)
        account.served_s = max(account.served_s, self._fair_share_s)
        account.jobs.append(job)
        self.put_back([(job, index) for index in range(len(job.items))])

    def remove(self, job: Job) -> None:
        account = self._accounts[job.client]
        account.jobs.remove(job)
        if not account.jobs:
            del self._accounts[job.client]

    def put_back(self, entries: list[Entry]) -> None:
        homes = set()
        for job, index in reversed(entries):
            homes.add(home := hash(task_of(job.items[index])) % self._workers)
            job.waiting.setdefault(home, deque()).appendleft(index)
        if not (homes and self._idle):
            return
        for worker in sorted(self._idle, key=lambda worker: worker not in homes):
            if not (waker := self._idle.pop(worker)).done():
                waker.set_result(None)

    def charge(self, job: Job, seconds: float) -> None:
        if account := self._accounts.get(job.client):
            account.served_s += seconds
            self._fair_share_s += seconds / len(self._accounts)

    async def take(self, worker: int) -> list[Entry]:
        """Items with the same operation and options, all of one job unless the jobs are small."""
        while (job := self._next_job(worker)) is None:
            self._idle[worker] = asyncio.get_running_loop().create_future()
            await self._idle[worker]
        entries = [(job, index) for index in job.take_chunk(worker, self._workers)]
        if len(job.items) == 1 and job.operation is JUDGE:
            for other in list(islice(self._companions(job, worker), _REQUESTS_A_TRIP)):
                entries += [(other, index) for index in other.take_chunk(worker, self._workers)]
        return entries

    def _companions(self, job: Job, worker: int) -> Iterator[Job]:
        """A trip to a worker costs more than a cheap query, so one-item requests share one."""
        most_s = self._fair_share_s + _VISIT_COST_S
        return (
            other
            for account in self._accounts.values()
            if account.served_s <= most_s
            for other in account.jobs
            if worker in other.waiting
            and len(other.items) == 1
            and (other.operation, other.options) == (job.operation, job.options)
            and not other.done.done()
        )

    def _next_job(self, worker: int) -> Job | None:
        chosen, least_s = None, float("inf")
        for account in self._accounts.values():
            for job in account.jobs:
                if account.served_s >= least_s:
                    break
                served_s = account.served_s + (worker not in job.waiting) * _VISIT_COST_S
                if served_s < least_s and job.waiting and not job.done.done():
                    chosen, least_s = job, served_s
        return chosen
