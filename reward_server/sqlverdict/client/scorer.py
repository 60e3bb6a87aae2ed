"""What `Client` and `Verifier` have in common: everything that a caller sees."""

import asyncio
import os
import threading
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from types import EllipsisType
from typing import Any, Protocol, Self, TypeVar

from pydantic import BaseModel, ValidationError

from sqlverdict.client.session import Session
from sqlverdict.errors import InvalidRequestError
from sqlverdict.protocol import (
    AuditRequest,
    AuditResponse,
    DatabaseList,
    DatabaseSchema,
    ExecuteRequest,
    ExecuteResponse,
    GoldItem,
    Item,
    RankingWarning,
    Result,
    RewardOptions,
    RewardRequest,
    RewardResponse,
    VariantRequest,
    describe_problems,
)
from sqlverdict.protocol.options import batches
from sqlverdict.verdict import Finding

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)
Completion = str | Sequence[Mapping[str, Any]]


class Backend(Protocol):
    async def reward(self, request: RewardRequest) -> RewardResponse: ...
    async def audit(self, request: AuditRequest) -> AuditResponse: ...
    async def variant(self, request: VariantRequest) -> bytes: ...
    async def execute(self, request: ExecuteRequest) -> ExecuteResponse: ...
    async def databases(self) -> DatabaseList: ...
    async def schema(self, db_id: str) -> DatabaseSchema: ...


class Scorer(ABC):
    """Safe to share between threads and event loops, to pickle and to use after a fork.

    Each method but `reward_each` has a twin for async callers, with an `a` in front.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._session: Session[Backend] | None = None

    @abstractmethod
    def _open(self) -> AbstractAsyncContextManager[Backend]:
        """The backend. It must hold no reference to `self`, or `self` is never collected."""

    def reward(self, items: Iterable[Mapping[str, Any] | Item], **options: Any) -> RewardResponse:
        """Judge the items. `options` are the other fields of `POST /reward`."""
        return _wait(self._reward(items, options))

    async def areward(
        self, items: Iterable[Mapping[str, Any] | Item], **options: Any
    ) -> RewardResponse:
        return await asyncio.wrap_future(self._reward(items, options))

    def reward_each(
        self, items: Sequence[Mapping[str, Any] | Item], options: Sequence[RewardOptions]
    ) -> list[Result]:
        """Judge each item under its own options, in one call for each that differs."""
        results: dict[int, Result] = {}
        for chosen, indexes in batches(options):
            reply = self.reward([items[at] for at in indexes], **chosen.for_reward())
            results.update(zip(indexes, reply.results, strict=True))
        return [results[at] for at in range(len(items))]

    def audit(
        self, items: Iterable[Mapping[str, Any] | GoldItem], **options: Any
    ) -> list[dict[Finding, str]]:
        """What is wrong with each item's gold."""
        return _wait(self._audit(items, options)).findings

    async def aaudit(
        self, items: Iterable[Mapping[str, Any] | GoldItem], **options: Any
    ) -> list[dict[Finding, str]]:
        return (await asyncio.wrap_future(self._audit(items, options))).findings

    def execute(
        self,
        db_id: str,
        sql: str | None = None,
        max_rows: int = 100,
        *,
        completion: Completion | EllipsisType | None = ...,
    ) -> ExecuteResponse:
        """Run one query in the sandbox: `sql`, or the one that is extracted from `completion`."""
        return _wait(self._execute(db_id=db_id, sql=sql, completion=completion, max_rows=max_rows))

    async def aexecute(
        self,
        db_id: str,
        sql: str | None = None,
        max_rows: int = 100,
        *,
        completion: Completion | EllipsisType | None = ...,
    ) -> ExecuteResponse:
        pending = self._execute(db_id=db_id, sql=sql, completion=completion, max_rows=max_rows)
        return await asyncio.wrap_future(pending)

    def variant(self, db_id: str, gold_sql: str, number: int, **options: Any) -> bytes:
        """The SQLite file of the variant that a result's `counterexample` names."""
        return _wait(self._variant(db_id=db_id, gold_sql=gold_sql, number=number, **options))

    async def avariant(self, db_id: str, gold_sql: str, number: int, **options: Any) -> bytes:
        pending = self._variant(db_id=db_id, gold_sql=gold_sql, number=number, **options)
        return await asyncio.wrap_future(pending)

    def databases(self) -> list[str]:
        return _wait(self._submit(lambda backend: backend.databases())).databases

    async def adatabases(self) -> list[str]:
        listing = self._submit(lambda backend: backend.databases())
        return (await asyncio.wrap_future(listing)).databases

    def schema(self, db_id: str) -> DatabaseSchema:
        return _wait(self._submit(lambda backend: backend.schema(db_id)))

    async def aschema(self, db_id: str) -> DatabaseSchema:
        return await asyncio.wrap_future(self._submit(lambda backend: backend.schema(db_id)))

    def close(self) -> None:
        """Free the connections or the workers. A later call opens them again."""
        with self._lock:
            session, self._session = self._session, None
        if session:
            self._finalizer()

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
        live = ("_lock", "_session", "_finalizer")
        return {name: value for name, value in vars(self).items() if name not in live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Scorer.__init__(self)
        vars(self).update(state)

    def _reward(self, items: Iterable[object], options: dict[str, Any]) -> Future[RewardResponse]:
        request = _validated(RewardRequest, items=items, **options)
        for message in request.warnings():
            warnings.warn(message, RankingWarning, stacklevel=3)
        return self._submit(lambda backend: backend.reward(request))

    def _audit(self, items: Iterable[object], options: dict[str, Any]) -> Future[AuditResponse]:
        request = _validated(AuditRequest, items=items, **options)
        return self._submit(lambda backend: backend.audit(request))

    def _execute(self, **fields: Any) -> Future[ExecuteResponse]:
        if fields["completion"] is ...:  # None is a model that said nothing.
            del fields["completion"]
        request = _validated(ExecuteRequest, **fields)
        return self._submit(lambda backend: backend.execute(request))

    def _variant(self, **fields: Any) -> Future[bytes]:
        request = _validated(VariantRequest, **fields)
        return self._submit(lambda backend: backend.variant(request))

    def _submit(self, work: Callable[[Backend], Awaitable[T]]) -> Future[T]:
        with self._lock:
            if self._session is None or self._session.pid != os.getpid():
                self._session = Session(self._open())
                self._finalizer = weakref.finalize(self, self._session.close)
            future = self._session.submit(work)
        # A call in flight keeps its scorer open, even if the caller let go of it.
        future.add_done_callback(lambda _: self)
        return future


def _validated(model: type[Model], **fields: Any) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequestError(describe_problems(error.errors())) from None


def _wait(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, nobody wants the rest
