"""The server's verdicts with no server."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from sqlverdict import protocol
from sqlverdict.client.scorer import Backend, Executed, Findings, Scorer
from sqlverdict.service import Service
from sqlverdict.settings import VerifierSettings

T = TypeVar("T")
PathLike = str | os.PathLike[str]


class Verifier(Scorer):
    """Judges in a pool of worker processes that belongs to this process.

    `db` is a SQLite file, a `.sql` script, a folder or several of them; without it, the bundled
    samples. `postgres` is a PostgreSQL dump, a folder or several of them. `settings` are those of
    docs/settings.md, such as `workers=4`.
    """

    def __init__(
        self,
        db: PathLike | Iterable[PathLike] | None = None,
        *,
        postgres: PathLike | Iterable[PathLike] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._databases, self._dumps = _paths(db), _paths(postgres)
        self._settings = VerifierSettings.load(**settings)
        # A first call reports a bad path, or workers that cannot start, where they were asked for.
        self.reward([])

    def _open(self) -> AbstractAsyncContextManager[Backend]:
        return _InProcess(Service(self._databases, self._settings, self._dumps))


def _paths(given: PathLike | Iterable[PathLike] | None) -> list[Path]:
    paths = [given] if isinstance(given, str | os.PathLike) else given or []
    return [Path(path).expanduser().absolute() for path in paths]


class _InProcess:
    """Each call queues as a client of its own, so a long one does not hold up the others."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __aenter__(self) -> Self:
        # In the background: opening blocks the caller's thread, which may run an event loop.
        self._starting = asyncio.create_task(self._service.pool.start())
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(self._starting, return_exceptions=True)
        await self._service.close()

    async def _ask(self, method: Callable[..., Awaitable[T]], *request: object) -> T:
        await asyncio.shield(self._starting)
        return await method(*request, object())

    async def reward(self, request: protocol.RewardRequest) -> protocol.RewardResponse:
        return protocol.RewardResponse(**await self._ask(self._service.reward, request))

    async def vote(self, request: protocol.VoteRequest) -> protocol.VoteResponse:
        return protocol.VoteResponse(**await self._ask(self._service.vote, request))

    async def audit(self, request: protocol.AuditRequest) -> Findings:
        return protocol.AuditResponse(**await self._ask(self._service.audit, request)).findings

    async def variant(self, request: protocol.VariantRequest) -> bytes:
        return await self._ask(self._service.variant, request)

    async def execute(self, request: protocol.ExecuteRequest) -> protocol.ExecuteResponse:
        return protocol.ExecuteResponse(**await self._ask(self._service.execute, request))

    async def execute_batch(self, request: protocol.ExecuteBatchRequest) -> Executed:
        reply = await self._ask(self._service.execute_batch, request)
        return protocol.ExecuteBatchResponse(**reply).results

    async def databases(self) -> list[str]:
        return list((await self._ask(self._service.databases))["databases"])

    async def schema(self, db_id: str, samples: int | None) -> protocol.DatabaseSchema:
        describe = partial(self._service.schema, samples=samples)
        return protocol.DatabaseSchema(**await self._ask(describe, db_id))

    async def describe(self, request: protocol.DescribeRequest) -> protocol.DatabaseSchema:
        return protocol.DatabaseSchema(**await self._ask(self._service.describe, request))

    async def values(self, request: protocol.ValuesRequest) -> protocol.ValuesResponse:
        return protocol.ValuesResponse(**await self._ask(self._service.values, request))
