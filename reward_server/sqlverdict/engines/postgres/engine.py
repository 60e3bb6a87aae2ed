"""The private cluster's databases as an Engine."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from sqlverdict.answer import DEFAULT_SAMPLES, Answer, Row, RowFilter, Table
from sqlverdict.engines.base import Contents, Engine, Relation, TextSource
from sqlverdict.engines.limits import Budget, CpuTimer, Limits, Phase
from sqlverdict.engines.postgres.address import Address
from sqlverdict.engines.postgres.databases import Databases, Reads, Restored
from sqlverdict.engines.postgres.sandbox import Sandbox
from sqlverdict.engines.postgres.schema import Layout, read_text
from sqlverdict.engines.postgres.session import ConnectionLostError
from sqlverdict.engines.postgres.variants import PostgresVariants
from sqlverdict.errors import DatabaseError, ServiceError
from sqlverdict.sql.statement import POSTGRES

T = TypeVar("T")

_LOSSES_TO_GIVE_UP = 20


class PostgresEngine(Engine[Restored]):
    dialect = POSTGRES

    def __init__(self, address: Address, limits: Limits, timer: CpuTimer) -> None:
        self._address = address
        self._limits = limits
        self._sandbox = Sandbox(address, limits)
        self._databases = Databases(self._sandbox, limits, timer)
        self.variants = PostgresVariants(self._databases, limits)

    def names(self) -> list[str]:
        return sorted([*self._address.databases, *self._address.faults])

    def versions(self, db_id: str, with_test_suite: bool) -> tuple[Restored, ...]:
        if fault := self._address.faults.get(db_id):
            raise DatabaseError(fault)
        return (Restored(db_id, self._address.databases[db_id]),)

    def is_current(self, version: Restored) -> bool:
        return True

    def attempt(
        self,
        versions: tuple[Restored, ...],
        golds: Sequence[str],
        work: Callable[[tuple[Restored, ...]], T],
    ) -> T:
        (version,), sandbox, losses = versions, self._sandbox, 0
        try:
            while True:
                try:
                    moment = sandbox.moment(version.database)
                    if any(map(self._databases.layout(version).reads_clock, golds)):
                        return work((version._replace(moment=moment),))
                    return work(versions)
                except ConnectionLostError as loss:
                    losses += 1
                    if losses == _LOSSES_TO_GIVE_UP:
                        raise ServiceError(
                            "PostgreSQL's processes keep being killed; is the server out of memory?"
                        ) from None
                    sandbox.recover(loss)
        finally:
            if losses:
                sandbox.end_recovery()

    def run(
        self, version: Restored, sql: str, budget: Budget, phase: Phase, keep: RowFilter = iter
    ) -> Answer:
        answer = self._databases.run(version, sql, budget, phase, keep)
        answer.read_clock = bool(version.moment) and self._layout(version).reads_clock(sql)
        return answer

    def reads_data(self, version: Restored, sql: str) -> bool:
        return self._databases.reads(version, sql) is Reads.DATA

    def schema(self, version: Restored) -> list[Table]:
        return self.sampled_schema(version, DEFAULT_SAMPLES)

    def sampled_schema(self, version: Restored, samples: int) -> list[Table]:
        # A view can be as dear as any query; past this it goes without samples.
        run = partial(self._databases.ask, version, budget=self._limits.budget_beside(0, 0))
        return self._layout(version).tables(run, samples)

    def identity(self, version: Restored) -> tuple[object, object] | None:
        return (POSTGRES, version.name), version.database

    def text_sources(self, version: Restored) -> list[TextSource]:
        return self._layout(version).text_sources()

    def read_text(
        self, version: Restored, source: TextSource, after: Any, count: int, chars: int
    ) -> tuple[list[Row], Any]:
        run = partial(self._databases.ask, version, budget=self._limits.lone_budget)
        return read_text(run, source, after, count, chars)

    def relations(self, version: Restored) -> Mapping[str, Relation]:
        return self._layout(version).relations

    def contents(self, version: Restored) -> Contents:
        # Being large only earns more steps, which are not counted here.
        return Contents(self._layout(version).views, is_large=False)

    def holds_rows(self, version: Restored) -> bool:
        return self._databases.holds_rows(version)

    def _layout(self, version: Restored) -> Layout:
        return self._databases.layout(version)
