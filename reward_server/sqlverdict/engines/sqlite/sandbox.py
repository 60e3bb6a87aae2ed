"""Runs one untrusted query within its budget."""

import contextlib
import math
import resource
import time
from collections import OrderedDict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import apsw

from sqlverdict.answer import OUT_OF_TIME, Answer, QueryError, Row, RowFilter
from sqlverdict.engines.limits import MEGABYTE, Budget, CpuTimer, Limits, Phase, collect
from sqlverdict.engines.sqlite.connection import (
    FILES_A_DATABASE,
    Authorizer,
    Clock,
    Snapshot,
    data_version,
    open_read_only,
    refusal,
    unreadable,
)
from sqlverdict.engines.sqlite.heap import forgiving, free_heap, limit_heap, raise_if_starved
from sqlverdict.sql.statement import quote_name, single_query
from sqlverdict.verdict import Status

_STEPS_PER_CHECK = 10_000
# The progress handler stops a query a little before the CPU timer would, which saves the worker.
_GENTLE_SHARE = 0.9
_SHORTEST_TIMER_S = 0.001  # 0 would disarm it
_PAGE_CACHES_BYTES = 32 * MEGABYTE
# For the worker's own files, a second connection to a database, imports and a script's builder.
_SPARE_DESCRIPTORS = 24

_FILE_FAULTS = (
    apsw.BusyError,
    apsw.CantOpenError,
    apsw.CorruptError,
    apsw.IOError,
    apsw.LockedError,
    apsw.NotADBError,
    apsw.PermissionsError,
    apsw.ProtocolError,
)

# Of two, the outer one is often filtered down to a few rows.
_LEAST_SCANS = 3
# Fewer are a lookup table or a single row of totals.
_LEAST_ROWS = 100
_MOST_ROWS_COUNTED = 100_000


class _Opened(NamedTuple):
    snapshot: Snapshot
    connection: apsw.Connection
    #: When it was opened. None where it says nothing about commits.
    data_version: int | None


class Sandbox:
    def __init__(self, limits: Limits, timer: CpuTimer) -> None:
        self._limits = limits
        self._timer = timer
        self._clock = Clock(limits.now_unix_s)
        self._authorizer = Authorizer()
        self._open: OrderedDict[str, _Opened] = OrderedDict()
        self._columns: list[str] = []
        self._confined: tuple[Phase, float] | None = None
        self._confined_since = 0.0
        self._steps = 0
        self._step_limit = self._stop_at_cpu_s = 0.0
        self._budget, self._phase = Budget(0, 0), Phase.GOLD
        self._on_file: tuple[Snapshot, str] | None = None

    def run(
        self,
        source: Snapshot | apsw.Connection,
        sql: str,
        budget: Budget,
        phase: Phase,
        keep: RowFilter = iter,
    ) -> Answer:
        """Raises QueryError for the query's faults and DatabaseError for a file's."""
        query = single_query(sql)
        connection = self._connection(source) if isinstance(source, Snapshot) else source
        self._on_file = (source, query) if isinstance(source, Snapshot) else None
        self._authorizer.refusal = None
        self._authorizer.saw_recursion = self._clock.was_read = False
        self._columns = []
        limit_heap(self._limits)
        try:
            return self._fetch(connection, query, budget, phase, keep)
        except (apsw.Error, UnicodeError) as error:
            raise_if_starved(error, self._limits)
            if isinstance(error, _FILE_FAULTS) and isinstance(source, Snapshot):
                raise unreadable(source, error, self._limits) from None
            raise self._blame(error, budget) from None
        finally:
            if self._confined and phase is Phase.GOLD:
                # Reading the database is our own work. A candidate's queries share one allowance.
                self._confined_since = time.process_time()
            self._rest()

    @contextlib.contextmanager
    def confining(self, phase: Phase, cpu_s: float) -> Iterator[None]:
        """Limits on memory and time, for an accepted query that runs on our own connection."""
        self._confined, self._confined_since = (phase, cpu_s), time.process_time()
        self._rest()
        try:
            yield
        finally:
            self._confined = None
            self._rest()

    def reads(self, snapshot: Snapshot, query: str) -> list[tuple[str, str]]:
        """The tables and columns that a sound query reads, also through views."""
        cursor = self._connection(snapshot).cursor()
        cursor.exec_trace = lambda *_: False
        reads: list[tuple[str, str]] = []
        self._authorizer.reads = reads
        self._step_limit = self._stop_at_cpu_s = math.inf
        try:
            with contextlib.suppress(apsw.ExecTraceAbort):
                cursor.execute(query)
        finally:
            self._authorizer.reads = None
        return reads

    def opens_a_table(self, snapshot: Snapshot, sql: str) -> bool:
        """For a sound query. Its program says so, where `reads` overlooks a join by USING."""
        self._step_limit = self._stop_at_cpu_s = math.inf
        with contextlib.closing(self._connection(snapshot).cursor()) as cursor:
            try:
                program = cursor.execute(f"EXPLAIN {single_query(sql)}")
                return any(step[1] in ("OpenRead", "VOpen") for step in program)
            except (apsw.Error, UnicodeError):
                return True

    def is_open(self, snapshot: Snapshot) -> bool:
        known = self._open.get(snapshot.path)
        return known is not None and known.snapshot == snapshot

    def saw_commit(self, snapshot: Snapshot) -> bool:
        """Whether a commit has reached the open connection through the file's journal."""
        known = self._open.get(snapshot.path)
        if known is None or known.data_version is None:
            return False
        self._step_limit = self._stop_at_cpu_s = math.inf
        return data_version(known.connection) != known.data_version

    def _rest(self) -> None:
        """Set the limits that hold between queries."""
        if self._confined:
            limit_heap(self._limits)
            phase, cpu_s = self._confined
            spent_s = time.process_time() - self._confined_since
            self._timer.arm(phase, max(cpu_s - spent_s, _SHORTEST_TIMER_S))
        else:
            free_heap()
            self._timer.relax()

    def _fetch(
        self, connection: apsw.Connection, query: str, budget: Budget, phase: Phase, keep: RowFilter
    ) -> Answer:
        cursor = connection.cursor()
        try:
            started = self._start(budget, phase)
            cursor.exec_trace = self._inspect
            source = keep(cursor.execute(query))
            rows, size = collect(source, len(self._columns), self._limits)
        except UnicodeDecodeError:
            if not self._columns:
                raise
            cursor.close(True)
            cursor = connection.cursor()
            started = self._start(budget, phase)
            source = keep(_bytewise(cursor, query, len(self._columns)))
            rows, size = collect(source, len(self._columns), self._limits)
        finally:
            cursor.close(True)
        cpu_s = time.process_time() - started
        return Answer(self._columns, rows, size, self._steps, cpu_s, self._clock.was_read)

    def _start(self, budget: Budget, phase: Phase) -> float:
        self._timer.arm(phase, budget.cpu_s)
        started = time.process_time()
        self._budget, self._phase = budget, phase
        self._steps = 0
        self._step_limit = budget.steps
        self._stop_at_cpu_s = started + budget.cpu_s * _GENTLE_SHARE
        return started

    def _is_spent(self) -> bool:
        self._steps += _STEPS_PER_CHECK
        now = time.process_time()
        if now > self._stop_at_cpu_s:
            return True
        return self._steps > self._step_limit and not self._begin_overtime(now)

    def _begin_overtime(self, now: float) -> bool:
        """Loops over tables come to an end, and a recursion need not."""
        budget = self._budget
        steps = budget.steps + budget.extra_steps
        is_used_up = self._step_limit == steps  # or the budget has no overtime
        if is_used_up or self._authorizer.saw_recursion:
            return False
        if self._on_file and crosses_more_than(steps, *self._on_file, self._limits):
            return False
        self._step_limit = steps
        self._stop_at_cpu_s += budget.extra_cpu_s
        self._timer.arm(self._phase, self._stop_at_cpu_s - now + budget.cpu_s * (1 - _GENTLE_SHARE))
        return True

    def _inspect(self, cursor: apsw.Cursor, _sql: str, _bindings: object) -> bool:
        """Runs between preparing and executing: SQLite's own word on the statement's shape."""
        columns = [name for name, _ in cursor.get_description()]
        if self._columns or not columns or not cursor.is_readonly or cursor.is_explain:
            raise QueryError(Status.REJECTED, "not exactly one read-only query")
        self._columns = columns
        return True

    def _blame(self, error: Exception, budget: Budget) -> QueryError:
        limits = self._limits
        if self._authorizer.refusal:
            return QueryError(Status.REJECTED, self._authorizer.refusal)
        if isinstance(error, apsw.InterruptError):
            if self._step_limit > budget.steps:
                # In overtime one wording, so that the verdict is the same whichever ran out first.
                detail = f"over its budget of {self._step_limit:,.0f} steps or of CPU time"
                return QueryError(Status.TIMEOUT, detail)
            if self._steps > budget.steps:
                return QueryError(Status.TIMEOUT, f"over its budget of {budget.steps:,.0f} steps")
            return QueryError(Status.TIMEOUT, OUT_OF_TIME)
        if isinstance(error, apsw.TooBigError):
            return QueryError(Status.LIMIT, f"a value is over {limits.max_value_mb} MB")
        if isinstance(error, apsw.NoMemError | apsw.FullError):
            return QueryError(Status.LIMIT, f"needs over {limits.max_heap_mb} MB of memory")
        if isinstance(error, apsw.BindingsError):
            return QueryError(Status.ERROR, "the query has a parameter with no value")
        if isinstance(error, UnicodeError):
            return QueryError(Status.ERROR, "a name or a message from SQLite is not valid UTF-8")
        return refusal(error)

    def _connection(self, snapshot: Snapshot) -> apsw.Connection:
        known = self._open.get(snapshot.path)
        if known and known.snapshot == snapshot:
            self._open.move_to_end(snapshot.path)
            return known.connection
        if known:
            self._open.pop(snapshot.path).connection.close(True)
        most = _most_open(self._limits)
        while self._open and (len(self._open) >= most or apsw.memory_used() > _PAGE_CACHES_BYTES):
            self._open.popitem(last=False)[1].connection.close(True)
        connection = open_read_only(snapshot, self._limits)
        version = data_version(connection) if snapshot.has_journal else None
        # With no writer and a -shm file that we cannot write, it changes at every read.
        if version is not None and version != data_version(connection):
            version = None
        self._open[snapshot.path] = _Opened(snapshot, self.guarded(connection), version)
        return connection

    def guarded(self, connection: apsw.Connection) -> apsw.Connection:
        """Makes a connection fit for `run`."""
        connection.authorizer = self._authorizer.authorize
        connection.set_progress_handler(self._is_spent, _STEPS_PER_CHECK)
        return connection


def _most_open(limits: Limits) -> int:
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return limits.max_open_databases
    return min(limits.max_open_databases, (descriptors - _SPARE_DESCRIPTORS) // FILES_A_DATABASE)


def _bytewise(cursor: apsw.Cursor, query: str, width: int) -> Iterator[Row]:
    """Fetch text as bytes, for a result that apsw cannot decode. No byte is lost."""
    marker = cursor.execute("SELECT CAST('a' AS BLOB)").get
    encoding = {b"a": "utf-8", b"a\0": "utf-16-le", b"\0a": "utf-16-be"}[marker]
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    names = [f"c{index}" for index in range(width)]
    cells = ", ".join(
        f"typeof({name}) = 'text', iif(typeof({name}) = 'text', CAST({name} AS BLOB), {name})"
        for name in names
    )
    # The comment closes one that the query left open.
    wrapped = (
        f"WITH sqlverdict_rows({', '.join(names)}) AS MATERIALIZED ({query}\n/**/) "
        f"SELECT {cells} FROM sqlverdict_rows"
    )
    for row in cursor.execute(wrapped):
        yield tuple(
            value.decode(encoding, errors) if is_text else value
            for is_text, value in zip(row[::2], row[1::2], strict=True)
        )


def crosses_more_than(rows: float, snapshot: Snapshot, query: str, limits: Limits) -> bool:
    """Whether it scans three tables, one inside the other, that have more rows when crossed.

    `query` is running, so it has passed the authorizer, and its own connection is busy.
    """
    connection = open_read_only(snapshot, limits)
    with contextlib.closing(connection), forgiving(limits), contextlib.suppress(UnicodeError):
        tables = dict(connection.execute("SELECT rootpage, tbl_name FROM sqlite_schema"))

        @cache
        def size(page: int) -> int:
            some = f"SELECT 1 FROM {quote_name(str(tables[page]))} LIMIT {_MOST_ROWS_COUNTED}"
            return int(connection.execute(f"SELECT count(*) FROM ({some})").get)

        pages: dict[int, int] = {}
        #: Each open block: where it ends, and the rows of the scans that repeat what is in it.
        blocks: list[tuple[int, list[int]]] = []
        program: list[Any] = connection.execute(f"EXPLAIN {query}").fetchall()
        for at, opcode, cursor, target, *_ in program:
            blocks = [block for block in blocks if block[0] > at]
            if opcode == "OpenRead" and target in tables:
                pages[cursor] = target
            elif opcode == "Once":
                blocks.append((target, []))
            elif opcode in ("Rewind", "Last") and cursor in pages:
                scans = [*(blocks[-1][1] if blocks else []), size(pages[cursor])]
                large = sum(scan >= _LEAST_ROWS for scan in scans)
                if large >= _LEAST_SCANS and math.prod(scans) > rows:
                    return True
                blocks.append((target, scans))
    return False
