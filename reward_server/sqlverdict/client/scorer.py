"""What `Client` and `Verifier` have in common: everything that a caller sees.

Their backends are async, and live on a thread of their own. That is how one implementation serves
sync callers, and async callers on any event loop.
"""

import asyncio
import math
import os
import threading
import warnings
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack
from types import EllipsisType
from typing import Any, Protocol, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from sqlverdict import protocol
from sqlverdict.protocol.options import batches
from sqlverdict.protocol.problems import validated
from sqlverdict.protocol.values import DEFAULT_VALUES
from sqlverdict.verdict import Finding

T = TypeVar("T")
Completion = str | Sequence[Mapping[str, Any]]
Items = Iterable[Mapping[str, Any] | protocol.Item]
GoldItems = Iterable[Mapping[str, Any] | protocol.GoldItem]
VoteItems = Iterable[Mapping[str, Any] | protocol.VoteItem]
ValuesItems = Iterable[Mapping[str, Any] | protocol.ValuesItem]
ExecuteItems = Iterable[Mapping[str, Any] | protocol.ExecuteItem]
Executed = list[protocol.ExecuteResponse]
Findings = list[dict[Finding, str]]


class Backend(Protocol):
    async def reward(self, request: protocol.RewardRequest) -> protocol.RewardResponse: ...
    async def vote(self, request: protocol.VoteRequest) -> protocol.VoteResponse: ...
    async def audit(self, request: protocol.AuditRequest) -> Findings: ...
    async def variant(self, request: protocol.VariantRequest) -> bytes: ...
    async def execute(self, request: protocol.ExecuteRequest) -> protocol.ExecuteResponse: ...
    async def execute_batch(self, request: protocol.ExecuteBatchRequest) -> Executed: ...
    async def databases(self) -> list[str]: ...
    async def schema(self, db_id: str, samples: int | None) -> protocol.DatabaseSchema: ...
    async def describe(self, request: protocol.DescribeRequest) -> protocol.DatabaseSchema: ...
    async def values(self, request: protocol.ValuesRequest) -> protocol.ValuesResponse: ...


class Scorer(ABC):
    """Safe to share between threads and event loops, to pickle and to use after a fork.

    Each method but `reward_each` has a twin for async callers, with an `a` in front.
    """

    def __init__(self) -> None:
        # One for each process: a fork may copy a lock while another thread holds it.
        self._locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        self._portal: _Portal | None = None

    @abstractmethod
    def _open(self) -> AbstractAsyncContextManager[Backend]:
        """The backend. It must hold no reference to `self`, or `self` is never collected."""

    def reward(self, items: Items, **options: Any) -> protocol.RewardResponse:
        """Judge the items. `options` are the other fields of `POST /reward`."""
        return _wait(self._reward(items, options))

    async def areward(self, items: Items, **options: Any) -> protocol.RewardResponse:
        return await asyncio.wrap_future(self._reward(items, options))

    def reward_each(
        self,
        items: Sequence[Mapping[str, Any] | protocol.Item],
        options: Sequence[protocol.RewardOptions],
    ) -> list[protocol.Result]:
        """Judge each item under its own options, in one call for each that differs."""
        results: dict[int, protocol.Result] = {}
        for chosen, indexes in batches(options):
            reply = self.reward([items[at] for at in indexes], **chosen.for_reward())
            results.update(zip(indexes, reply.results, strict=True))
        return [results[at] for at in range(len(items))]

    def vote(self, items: VoteItems, **options: Any) -> protocol.VoteResponse:
        """Group each item's `candidates` by their results and name a winner, as `POST /vote`."""
        return _wait(self._vote(items, options))

    async def avote(self, items: VoteItems, **options: Any) -> protocol.VoteResponse:
        return await asyncio.wrap_future(self._vote(items, options))

    def audit(self, items: GoldItems, **options: Any) -> Findings:
        """What is wrong with each item's gold."""
        return _wait(self._audit(items, options))

    async def aaudit(self, items: GoldItems, **options: Any) -> Findings:
        return await asyncio.wrap_future(self._audit(items, options))

    def execute(
        self,
        db_id: protocol.Database | None = None,
        sql: str | None = None,
        max_rows: int = 100,
        *,
        completion: Completion | EllipsisType | None = ...,
        max_cell_chars: int | None = None,
        db_sql: str | None = None,
    ) -> protocol.ExecuteResponse:
        """Run one query in the sandbox: `sql`, or the one that is extracted from `completion`."""
        rest = {"max_rows": max_rows, "max_cell_chars": max_cell_chars, "db_sql": db_sql}
        return _wait(self._execute(db_id=db_id, sql=sql, completion=completion, **rest))

    async def aexecute(
        self,
        db_id: protocol.Database | None = None,
        sql: str | None = None,
        max_rows: int = 100,
        *,
        completion: Completion | EllipsisType | None = ...,
        max_cell_chars: int | None = None,
        db_sql: str | None = None,
    ) -> protocol.ExecuteResponse:
        rest = {"max_rows": max_rows, "max_cell_chars": max_cell_chars, "db_sql": db_sql}
        pending = self._execute(db_id=db_id, sql=sql, completion=completion, **rest)
        return await asyncio.wrap_future(pending)

    def execute_batch(
        self, items: ExecuteItems, max_rows: int = 100, max_cell_chars: int | None = None
    ) -> Executed:
        """Run each item's `sql` or `completion`. A faulty database is a status, not an error."""
        return _wait(self._execute_batch(items, max_rows, max_cell_chars))

    async def aexecute_batch(
        self, items: ExecuteItems, max_rows: int = 100, max_cell_chars: int | None = None
    ) -> Executed:
        return await asyncio.wrap_future(self._execute_batch(items, max_rows, max_cell_chars))

    def variant(
        self,
        db_id: protocol.Database | None = None,
        gold_sql: str | None = None,
        number: int = 1,
        **options: Any,
    ) -> bytes:
        """The SQLite file of the variant that a result's `counterexample` names.

        `options` are the other fields of `POST /variant`, such as `db_sql`.
        """
        return _wait(self._variant(db_id=db_id, gold_sql=gold_sql, number=number, **options))

    async def avariant(
        self,
        db_id: protocol.Database | None = None,
        gold_sql: str | None = None,
        number: int = 1,
        **options: Any,
    ) -> bytes:
        pending = self._variant(db_id=db_id, gold_sql=gold_sql, number=number, **options)
        return await asyncio.wrap_future(pending)

    def databases(self) -> list[str]:
        return _wait(self._submit(lambda backend: backend.databases()))

    async def adatabases(self) -> list[str]:
        return await asyncio.wrap_future(self._submit(lambda backend: backend.databases()))

    def schema(
        self,
        db_id: protocol.Database | None = None,
        samples: int | None = None,
        *,
        db_sql: str | None = None,
    ) -> protocol.DatabaseSchema:
        """Tables, keys and up to `samples` values of each column, by default 3."""
        return _wait(self._schema(db_id, samples, db_sql))

    async def aschema(
        self,
        db_id: protocol.Database | None = None,
        samples: int | None = None,
        *,
        db_sql: str | None = None,
    ) -> protocol.DatabaseSchema:
        return await asyncio.wrap_future(self._schema(db_id, samples, db_sql))

    def values(
        self, items: ValuesItems, max_values: int = DEFAULT_VALUES
    ) -> protocol.ValuesResponse:
        """The text values that each item's `question` mentions, as `POST /values`."""
        return _wait(self._values(items, max_values))

    async def avalues(
        self, items: ValuesItems, max_values: int = DEFAULT_VALUES
    ) -> protocol.ValuesResponse:
        return await asyncio.wrap_future(self._values(items, max_values))

    def close(self) -> None:
        """Free the connections or the workers. A later call opens them again."""
        with self._locks[os.getpid()]:
            portal, self._portal = self._portal, None
        if portal:
            portal.close()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __getstate__(self) -> dict[str, Any]:
        live = ("_locks", "_portal")
        return {name: value for name, value in vars(self).items() if name not in live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Scorer.__init__(self)
        vars(self).update(state)

    def _reward(self, items: Items, options: dict[str, Any]) -> Future[protocol.RewardResponse]:
        request = validated(protocol.RewardRequest, options | {"items": items})
        for message in request.warnings():
            warnings.warn(message, protocol.RankingWarning, stacklevel=3)
        return self._submit(lambda backend: backend.reward(request))

    def _vote(self, items: VoteItems, options: dict[str, Any]) -> Future[protocol.VoteResponse]:
        request = validated(protocol.VoteRequest, options | {"items": items})
        return self._submit(lambda backend: backend.vote(request))

    def _schema(
        self, db_id: protocol.Database | None, samples: int | None, db_sql: str | None
    ) -> Future[protocol.DatabaseSchema]:
        if not isinstance(db_id, str) or db_sql is not None:
            fields = _with_database(db_id=db_id, db_sql=db_sql, samples=samples)
            request = validated(protocol.DescribeRequest, fields)
            return self._submit(lambda backend: backend.describe(request))
        if samples is not None:
            samples = validated(protocol.SchemaOptions, {"samples": samples}).samples
        return self._submit(lambda backend: backend.schema(db_id, samples))

    def _values(self, items: ValuesItems, most: int) -> Future[protocol.ValuesResponse]:
        request = validated(protocol.ValuesRequest, {"items": items, "max_values": most})
        return self._submit(lambda backend: backend.values(request))

    def _audit(self, items: GoldItems, options: dict[str, Any]) -> Future[Findings]:
        request = validated(protocol.AuditRequest, options | {"items": items})
        return self._submit(lambda backend: backend.audit(request))

    def _execute(self, **fields: Any) -> Future[protocol.ExecuteResponse]:
        if fields["completion"] is ...:  # None is a model that said nothing.
            del fields["completion"]
        request = validated(protocol.ExecuteRequest, _with_database(**fields))
        return self._submit(lambda backend: backend.execute(request))

    def _execute_batch(self, items: ExecuteItems, rows: int, chars: int | None) -> Future[Executed]:
        fields = {"items": items, "max_rows": rows, "max_cell_chars": chars}
        request = validated(protocol.ExecuteBatchRequest, fields)
        return self._submit(lambda backend: _execute_all(backend, request))

    def _variant(self, **fields: Any) -> Future[bytes]:
        request = validated(protocol.VariantRequest, _with_database(**fields))
        return self._submit(lambda backend: backend.variant(request))

    def _submit(self, work: Callable[[Backend], Coroutine[Any, Any, T]]) -> Future[T]:
        with self._locks[os.getpid()]:
            if self._portal is None or self._portal.pid != os.getpid():
                self._portal = _Portal(self)
            return self._portal.submit(work, self)


class _Portal:
    """A scorer's backend on anyio's portal, until `close()`, the scorer's collection or exit."""

    def __init__(self, scorer: Scorer) -> None:
        self.pid = os.getpid()
        # A call in flight keeps its scorer open, even if the caller let go of it.
        self._calls: dict[Future[Any], Scorer] = {}
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal(name="sqlverdict"))
            self._backend = stack.enter_context(portal.wrap_async_context_manager(scorer._open()))
            self._loop = portal.call(asyncio.get_running_loop)
            self._thread = portal.call(threading.current_thread)
            # A forked child that collected the portal would wait for ever on the parent's thread.
            # It never collects what that thread holds, such as the arguments of a task.
            stack.callback(portal.start_task_soon(asyncio.sleep, math.inf, self).cancel)
            self._stack = stack.pop_all()
        self.close = weakref.finalize(scorer, self._close)

    def submit(
        self, work: Callable[[Backend], Coroutine[Any, Any, T]], scorer: Scorer
    ) -> Future[T]:
        # The portal's own `start_task_soon` blocks an async caller's loop, at twice the CPU time.
        future = asyncio.run_coroutine_threadsafe(work(self._backend), self._loop)
        self._calls[future] = scorer
        future.add_done_callback(self._calls.pop)
        return future

    def _close(self) -> None:
        if self.pid != os.getpid():
            return  # a forked copy: the thread and the backend are the parent's
        for call in list(self._calls):
            call.cancel()
        if threading.current_thread() is self._thread:  # It cannot wait for its own end.
            threading.Thread(target=self._stack.close, daemon=False).start()
        else:
            self._stack.close()


def _with_database(db_id: protocol.Database | None, **fields: Any) -> dict[str, Any]:
    return fields if db_id is None else fields | protocol.database_field(db_id)


async def _execute_all(backend: Backend, request: protocol.ExecuteBatchRequest) -> Executed:
    """Asks again for what a full reply left out, so that no result depends on its neighbours."""
    results = await backend.execute_batch(request)
    left_out = [at for at, result in enumerate(results) if result.crowded_out]
    if len(results) > 1:
        for half in filter(None, (left_out[::2], left_out[1::2])):
            smaller = request.model_copy(update={"items": [request.items[at] for at in half]})
            for at, result in zip(half, await _execute_all(backend, smaller), strict=True):
                results[at] = result
    return results


def _wait(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, nobody wants the rest
