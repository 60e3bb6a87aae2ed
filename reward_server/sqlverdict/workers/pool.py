"""Keeps worker processes alive and fed, and settles who pays when one dies."""

import asyncio
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sqlverdict.answer import OUT_OF_TIME, describe_gold_failure, describe_script_failure
from sqlverdict.engines.limits import MEGABYTE, NO_ITEM, Limits, Phase
from sqlverdict.engines.shortages import CURED_BY_RESTART, describe, shortage_of
from sqlverdict.errors import ServiceError
from sqlverdict.messages import Death, Fault, Item, Operation, Options, Reply, Start, Turn
from sqlverdict.verdict import Cause, Status
from sqlverdict.workers.process import WorkerProcess, shared_file
from sqlverdict.workers.scheduler import Entry, Job, Scheduler, Trim

log = logging.getLogger(__name__)

_CRASHES = {-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT, -signal.SIGILL, -signal.SIGFPE}
# A crash is the item's own doing only if it happens again and again.
_CRASHES_TO_BLAME = 3
_DEATHS_TO_GIVE_UP = 20
_SHORTAGES_TO_GIVE_UP = 3
_WATCH_EVERY_S = 0.25
_RESTART_PAUSE_S = 1.0
_NOT_OPEN = -1


@dataclass
class _Assignment:
    #: By position in the message. Those that were given to other workers are gone.
    entries: dict[int, Entry]
    started: float


class Pool:
    def __init__(
        self,
        roots: Sequence[Path],
        limits: Limits,
        *,
        workers: int,
        stall_limit_s: float,
        script_faults: Sequence[Any] = (),
        postgres: Sequence[Any] = (),
    ) -> None:
        self._start = Start(list(map(str, roots)), asdict(limits), script_faults, tuple(postgres))
        self._spawning = asyncio.Lock()
        self._limits = limits
        self._size = workers
        self._stall_limit_s = stall_limit_s
        self._scheduler = Scheduler(workers)
        self._workers: dict[WorkerProcess, _Assignment | None] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._cache_fd = _NOT_OPEN
        self._failed_starts = 0
        self._last_death_at = 0.0
        self.restarts: Counter[str] = Counter()

    @property
    def live_workers(self) -> int:
        return len(self._workers)

    @property
    def ready(self) -> bool:
        """A worker that is being replaced does not count against this; one that cannot be does."""
        return bool(self._tasks) and bool(self._workers or not self._failed_starts)

    async def start(self) -> None:
        # Half of each worker's share; it keeps the other half in a form that is ready to use.
        size = self._size * self._limits.variant_cache_mb * MEGABYTE // 2
        try:
            self._cache_fd = shared_file("variants", size)
        except OSError as failure:
            raise ServiceError(f"the workers cannot be started: {describe(failure)}") from None
        starts = (self._start_worker() for _ in range(self._size))
        started = await asyncio.gather(*starts, return_exceptions=True)
        self._workers = {worker: None for worker in started if isinstance(worker, WorkerProcess)}
        for error in started:
            if isinstance(error, BaseException):
                await self.close()
                raise error
        self._tasks = [asyncio.create_task(self._keep(*slot)) for slot in enumerate(self._workers)]
        self._tasks.append(asyncio.create_task(self._watch()))

    async def close(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        while self._workers:
            await self._workers.popitem()[0].close()
        if self._cache_fd != _NOT_OPEN:
            os.close(self._cache_fd)
            self._cache_fd = _NOT_OPEN
        for job in self._scheduler.jobs():
            job.fail(ServiceError("the verifier is shutting down"))

    async def run(
        self,
        operation: Operation[Options, Item, Reply],
        options: Options,
        items: Sequence[Item],
        client: Hashable,
        trim: Trim | None = None,
    ) -> list[Reply | Fault]:
        """A reply or a Fault for each item. Cancelling it drops the work that is left."""
        if not self._tasks:
            raise ServiceError("the verifier is not running")
        if not items:
            return []
        job = Job(operation, options, items, client, trim)
        self._scheduler.add(job)
        try:
            return await job.done
        finally:
            self._scheduler.remove(job)

    async def _keep(self, slot: int, worker: WorkerProcess) -> None:
        """Feed one worker, and each that takes its place."""
        while True:
            feeding = asyncio.create_task(self._feed(slot, worker))
            try:
                status = await worker.wait()
            finally:
                feeding.cancel()
            await asyncio.wait([feeding])
            if assignment := self._workers.pop(worker):
                self._settle(assignment, status, *worker.position())
            self._last_death_at = time.monotonic()
            self.restarts["cpu_limit" if status == -signal.SIGPROF else "other"] += 1
            await worker.close()
            worker = await self._replacement()
            self._workers[worker] = None
            self._failed_starts = 0

    async def _start_worker(self) -> WorkerProcess:
        return await WorkerProcess.start(self._start, self._cache_fd, self._spawning)

    async def _replacement(self) -> WorkerProcess:
        while True:
            try:
                return await self._start_worker()
            except ServiceError as error:
                log.error("%s; trying again", error)
                self._failed_starts += 1
                # By time and not by count: a burst of kills also hits workers that are starting.
                waited_s = time.monotonic() - self._last_death_at
                if not self._workers and waited_s > self._stall_limit_s:
                    for job in self._scheduler.jobs():
                        job.fail(ServiceError(str(error)))
                await asyncio.sleep(_RESTART_PAUSE_S)

    async def _feed(self, slot: int, worker: WorkerProcess) -> None:
        while True:
            entries = await self._scheduler.take(slot)
            first = entries[0][0]
            assignment = _Assignment(dict(enumerate(entries)), time.monotonic())
            self._workers[worker] = assignment
            items = [job.items[index] for job, index in entries]
            try:
                turn = Turn(*await worker.ask(first.operation.pack_request(first.options, items)))
            except (EOFError, OSError):
                return  # `_keep` learns how it died
            except MemoryError as shortage:
                for job, _ in entries:
                    job.fail(ServiceError(f"the server ran short: {describe(shortage)}"))
                worker.kill()  # half of a message may be left in the socket
                return
            self._workers[worker] = None
            # A turn ends with its slowest item, if one was slow.
            at, _ = worker.position()
            self._scheduler.charge(entries[at][0], time.monotonic() - assignment.started)
            if turn.traceback:
                log.error("a worker failed:\n%s", turn.traceback)
                error = turn.traceback.splitlines()[-1]
                entries[at][0].fail(ServiceError(f"internal error: {error!a}"))
            elif turn.outage:
                log.error("%s", turn.outage)
                entries[at][0].fail(ServiceError(turn.outage))
            for position, answer in enumerate(first.operation.unpack_replies(turn.replies)):
                if entry := assignment.entries.pop(position, None):
                    entry[0].answer(entry[1], answer)
            self._scheduler.put_back(list(assignment.entries.values()))

    def _settle(self, assignment: _Assignment, status: int, at: int, phase: Phase) -> None:
        """Charge the death to the one item that caused it, if any did, and redo the others."""
        self._scheduler.put_back(list(assignment.entries.values()))
        if status in CURED_BY_RESTART and at == NO_ITEM:
            at = min(assignment.entries, default=at)  # it had no room for the request itself
        if at not in assignment.entries:
            return
        job, culprit = assignment.entries[at]
        self._scheduler.charge(job, time.monotonic() - assignment.started)
        if job.done.done():
            return
        job.deaths[culprit, status] = deaths = job.deaths.get((culprit, status), 0) + 1
        if status == -signal.SIGPROF:
            verdict, detail, cause = Status.TIMEOUT, OUT_OF_TIME, Cause.BUDGET.value
        elif status in _CRASHES and deaths >= _CRASHES_TO_BLAME:
            verdict, detail = Status.ERROR, f"it crashes SQLite ({signal.Signals(-status).name})"
            cause = None
        elif status in CURED_BY_RESTART:
            shortage = f"a worker ran short: {describe(shortage_of(status))}"
            log.error("%s", shortage)
            if deaths >= _SHORTAGES_TO_GIVE_UP:
                job.fail(ServiceError(shortage))
            return
        else:
            log.warning("a worker ended with status %d; its work will be redone", status)
            if deaths >= _DEATHS_TO_GIVE_UP:
                job.fail(ServiceError("workers keep being killed; is the server out of memory?"))
            return
        if phase is Phase.SCRIPT:
            script = job.items[culprit].db_id
            for index in job.withdraw(lambda index: job.items[index].db_id == script):
                job.answer(index, Fault(Status.GOLD_ERROR.value, describe_script_failure(detail)))
            return
        if phase is Phase.GOLD:
            verdict, detail = Status.GOLD_ERROR, describe_gold_failure(verdict, detail)
            charged = job.withdraw(lambda index: job.share_gold(index, culprit))
        else:
            charged = job.withdraw(lambda index: index == culprit)
        for index in charged:
            job.answer(index, Death(verdict.value, detail, cause))

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            for worker, assignment in self._workers.items():
                if assignment and time.monotonic() - assignment.started > _WATCH_EVERY_S:
                    self._look_after(worker, assignment)

    def _look_after(self, worker: WorkerProcess, assignment: _Assignment) -> None:
        """For a worker that is long on one item."""
        at, _ = worker.position()
        if at in assignment.entries:
            # What waits behind it goes to the others, except what needs the same gold.
            job, index = assignment.entries[at]
            behind = [
                position
                for position, (other, other_index) in assignment.entries.items()
                if other is not job or not job.share_gold(index, other_index)
            ]
            self._scheduler.put_back([assignment.entries.pop(position) for position in behind])
        unwanted = all(job.done.done() for job, _ in assignment.entries.values())
        if worker.stalled_s() > self._stall_limit_s:
            log.warning("a worker used no CPU for %g s; killing it", self._stall_limit_s)
            worker.kill()
        elif unwanted and time.monotonic() - assignment.started > self._limits.cpu_floor_s:
            worker.kill()
