"""A worker's view of the restored databases: runs queries on them, and remembers their layouts."""

import re
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache

from sqlverdict.answer import Answer, QueryError, Row, RowFilter
from sqlverdict.engines.limits import Budget, CpuTimer, Limits, Phase
from sqlverdict.engines.postgres.sandbox import Sandbox, Target
from sqlverdict.engines.postgres.schema import Layout
from sqlverdict.errors import DatabaseError
from sqlverdict.sql.postgres import spell_table

_MOST_LAYOUTS = 256
_SCANNED_SCHEMA = re.compile(r'"Relation Name": ".*",\s*"Schema": "(.*)"')
_CATALOGS = {"pg_catalog", "information_schema"}


class Reads(IntEnum):
    NOTHING = 0
    CATALOG = 1
    DATA = 2


class Restored(NamedTuple):
    """A dump does not change while it is served, so only the clock makes a new version."""

    name: str
    #: The cluster's name for it.
    database: str
    #: Which transaction's `now()` a gold query sees. 0 if it reads no clock.
    moment: float = 0.0


class Databases:
    def __init__(self, sandbox: Sandbox, limits: Limits, timer: CpuTimer) -> None:
        self._sandbox = sandbox
        self._limits = limits
        self._timer = timer
        self._layouts: LRUCache[str, Layout] = LRUCache(_MOST_LAYOUTS)
        # PostgreSQL counts no steps, so they stand for CPU time, at the rate of the two floors.
        self._steps_a_second = limits.step_floor / limits.cpu_floor_s

    def run(
        self,
        version: Restored,
        sql: str,
        budget: Budget,
        phase: Phase,
        keep: RowFilter = iter,
        variant: int | None = None,
    ) -> Answer:
        keeps_plans = variant is not None and bool(self.layout(version).functions)
        target = Target(version.database, variant, keeps_plans)
        cpu_s = min(budget.cpu_s, budget.steps / self._steps_a_second)
        self._timer.arm(phase, self._limits.max_cpu_s)  # for our own share: reading the rows
        try:
            answer = self._sandbox.run(target, sql, cpu_s, keep)
        finally:
            self._timer.relax()
            if phase is Phase.CANDIDATE:  # gold keeps its transaction, for the candidate's clock
                self._sandbox.free_memory(version.database)
        answer.steps = int(answer.cpu_s * self._steps_a_second)
        return answer

    def ask(self, version: Restored, sql: str, budget: Budget | None = None) -> list[Row]:
        """For a query of our own."""
        return self.run(version, sql, budget or self._limits.gold_budget, Phase.GOLD).rows

    def layout(self, version: Restored) -> Layout:
        if version.database not in self._layouts:
            try:
                read = partial(self._sandbox.read_catalog, version.database)
                self._layouts[version.database] = Layout.read(read)
            except QueryError as error:
                raise DatabaseError(f"{version.name} cannot be described: {error}") from None
        return self._layouts[version.database]

    def holds_rows(self, version: Restored) -> bool:
        tables = map(spell_table, self.layout(version).stored_tables())
        return any(self.ask(version, f"SELECT 1 FROM {table} LIMIT 1") for table in tables)

    def reads(self, version: Restored, sql: str) -> Reads:
        """For a query that has run. A plan does not show what the dump's functions read."""
        layout = self.layout(version)
        if layout.calls_function(sql):
            return Reads.DATA
        try:
            plan = self._sandbox.plan(version.database, sql, self._limits.lone_budget.cpu_s)
        except QueryError:
            return Reads.DATA
        schemas = set(_SCANNED_SCHEMA.findall(plan))
        if schemas - _CATALOGS or layout.calls_function(plan):
            return Reads.DATA
        return Reads.CATALOG if schemas else Reads.NOTHING
