"""What a query may spend, and the timer that kills its worker if nothing else stops it.

The limits come without pydantic, which would double a worker's start-up time.
"""

import mmap
import signal
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from operator import length_hint
from typing import NamedTuple

from sqlverdict.answer import QueryError, Row
from sqlverdict.verdict import Status

MEGABYTE = 1 << 20
# With no gold query to measure against, a query gets what this many cheap candidates would.
_LONE_BUDGETS = 5
# Overtime, in floors. It is enough to compare every pair of some 5,000 rows.
_OVERTIME_STEPS, _OVERTIME_CPU = 4, 0.4
_ROW_BYTES, _CELL_BYTES = 56, 32

NOTE = struct.Struct("qq")
NO_ITEM = -1


class Budget(NamedTuple):
    """What one query may spend. Steps decide; CPU time catches work that takes few steps."""

    steps: float
    cpu_s: float
    #: Overtime, for a query without recursion that uses up its steps before its CPU time.
    extra_steps: float = 0
    extra_cpu_s: float = 0


class BuildLimits(NamedTuple):
    """What building a database from a script may spend. None grows with the script."""

    seconds: float | None = None
    memory_mb: int | None = None
    file_mb: int | None = None

    def for_script(self, size_bytes: int) -> tuple[float, int, int]:
        size_mb = size_bytes / MEGABYTE
        return (
            self.seconds or 60 + int(2 * size_mb),
            self.memory_mb or 512 + int(16 * size_mb),
            self.file_mb or 4096 + int(10 * size_mb),
        )


@dataclass(frozen=True)
class Limits:
    """Each field is described in `sqlverdict.settings`."""

    step_floor: int
    cpu_floor_s: float
    gold_cost_ratio: float
    max_cpu_s: float
    max_sql_chars: int
    max_rows: int
    max_result_mb: int
    max_value_mb: int
    max_heap_mb: int
    cache_mb: int
    variant_cache_mb: int
    max_open_databases: int
    follow_symlinks: bool
    now_unix_s: float
    max_build_s: float | None = None
    max_build_memory_mb: int | None = None
    max_build_file_mb: int | None = None
    max_index_mb: int = 512
    max_index_s: float = 120.0
    max_db_sql_mb: int = 16
    db_sql_cache_mb: int = 64

    @property
    def for_builds(self) -> BuildLimits:
        return BuildLimits(self.max_build_s, self.max_build_memory_mb, self.max_build_file_mb)

    @property
    def gold_budget(self) -> Budget:
        return Budget(float("inf"), self.max_cpu_s)

    @property
    def lone_budget(self) -> Budget:
        cpu_s = min(self.cpu_floor_s * _LONE_BUDGETS, self.max_cpu_s)
        return Budget(self.step_floor * _LONE_BUDGETS, cpu_s)

    def budget_beside(
        self, gold_steps: int, gold_cpu_s: float, *, overtime: bool = False
    ) -> Budget:
        """The budget of a candidate whose gold cost this much."""
        steps = self.step_floor + self.gold_cost_ratio * gold_steps
        cpu_s = self.cpu_floor_s + self.gold_cost_ratio * gold_cpu_s
        # Time keeps pace with steps, so that a fast run of gold cannot make time the judge.
        cpu_s = max(cpu_s, self.cpu_floor_s * steps / self.step_floor)
        cpu_s = min(cpu_s, self.max_cpu_s)
        if not overtime:
            return Budget(steps, cpu_s)
        extra_cpu_s = min(self.cpu_floor_s * _OVERTIME_CPU, self.max_cpu_s - cpu_s)
        return Budget(steps, cpu_s, self.step_floor * _OVERTIME_STEPS, extra_cpu_s)

    def check_length(self, sql: str) -> None:
        if len(sql) > self.max_sql_chars:
            raise QueryError(Status.LIMIT, f"the query is over {self.max_sql_chars:,} characters")


def collect(source: Iterable[Row], width: int, limits: Limits) -> tuple[list[Row], int]:
    """The rows and their size in bytes. Raises QueryError at a limit."""
    max_rows, max_bytes = limits.max_rows, limits.max_result_mb * MEGABYTE
    overhead = _ROW_BYTES + _CELL_BYTES * width
    rows: list[Row] = []
    size = 0
    for row in source:
        size += sum(map(length_hint, row), overhead)
        if size > max_bytes:
            raise QueryError(Status.LIMIT, f"the result is over {limits.max_result_mb} MB")
        rows.append(row)
        if len(rows) > max_rows:
            raise QueryError(Status.LIMIT, f"the result is over {max_rows:,} rows")
    return rows, size


class Phase(IntEnum):
    GOLD = 0
    CANDIDATE = 1
    #: Building an item's `db_sql`.
    SCRIPT = 2


class CpuTimer:
    """Some SQLite functions never reach the progress handler and ignore `interrupt()`.

    Only a signal's default action stops them. A note in shared memory then tells the pool what the
    worker was doing.
    """

    def __init__(self, note: mmap.mmap, longest_s: float) -> None:
        self._note = memoryview(note).cast("q")
        self._longest_s = longest_s

    def begin_item(self, index: int) -> None:
        self._note[0] = index

    def arm(self, phase: Phase, cpu_s: float) -> None:
        self._note[1] = phase
        signal.setitimer(signal.ITIMER_PROF, cpu_s)

    def disarm(self) -> None:
        """For the operator's own work, which has no bound in time and is no candidate's doing."""
        self.arm(Phase.GOLD, 0)

    def relax(self) -> None:
        """It keeps running between queries, only longer: extraction and comparison are timed."""
        self.arm(Phase.CANDIDATE, self._longest_s)
