"""Runs one untrusted query within its budget."""

import re
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import NamedTuple

from psycopg import DataError, abc, pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

from sqlverdict.answer import Answer, QueryError, Row, RowFilter
from sqlverdict.engines.limits import MEGABYTE, Limits, collect
from sqlverdict.engines.postgres import cells
from sqlverdict.engines.postgres.address import MOST_SESSIONS, VARIANT_READER, Address
from sqlverdict.engines.postgres.backends import Truce, crash_of
from sqlverdict.engines.postgres.session import ConnectionLostError, Session
from sqlverdict.errors import DatabaseError, ServiceError
from sqlverdict.sql.statement import POSTGRES, single_query
from sqlverdict.verdict import Cause, Status

# The server makes each batch whole, so the first is small, for a candidate that will be cut off.
_FIRST_BATCH, _BATCH_GROWTH, _LARGEST_BATCH = 256, 4, 16_384
_LONGEST_MESSAGE = 1000
# How long `now()` stands still.
_TRANSACTION_S = 5.0
# A crash is the query's own doing only if it happens again and again.
_CRASHES_TO_BLAME = 3
# Those whose elements are parted by commas. An array of a domain counts as one of its base type.
_ARRAYS = """
    SELECT typarray, CASE typbasetype WHEN 0 THEN oid ELSE typbasetype END FROM pg_catalog.pg_type
    WHERE typarray <> 0 AND typdelim = ',' AND typtype IN ('b', 'd', 'e')
"""
_CAUSES = {
    "42601": Cause.SYNTAX,
    "42P01": Cause.UNKNOWN_TABLE,
    "42703": Cause.UNKNOWN_COLUMN,
    "42883": Cause.UNKNOWN_FUNCTION,
}
_NOT_READ_ONLY = re.compile(r"INTO is not allowed|data-modifying|in a non-volatile function")
# The readers can see no method of sampling, and no view that uses one.
_SAMPLES = re.compile(r"tablesample method|permission denied for view")
_WRITES = re.compile(r'syntax error at or near "(?:insert|update|delete|merge)"', re.IGNORECASE)


class Target(NamedTuple):
    database: str
    #: None for the real rows.
    variant: int | None = None
    #: Whether the dump's functions may hold plans that were made for another variant.
    keeps_plans: bool = False


class Sandbox:
    def __init__(self, address: Address, limits: Limits) -> None:
        self._address = address
        self._limits = limits
        self._truce = Truce(Path(address.folder))
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._loaders: dict[str, abc.Transformer] = {}
        self._plain = Transformer(cells.adapters([]))
        #: Of the item in hand: the backend that each lost query was running on.
        self._lost: dict[str, list[int]] = {}

    def moment(self, database: str) -> float:
        """Which transaction the next item's queries will share."""
        self.free_memory(database)
        session = self._session(database)
        if time.monotonic() - session.moment > _TRANSACTION_S:
            session.renew()
        return session.moment

    def free_memory(self, database: str) -> None:
        """Of what earlier queries have left behind. It may begin a new transaction."""
        if session := self._sessions.get(database):
            session.close_if_grown()

    def recover(self, loss: ConnectionLostError) -> None:
        """Makes ready to do an item again. One lost connection means, as a rule, all of them."""
        self._lost.setdefault(loss.query, []).append(loss.pid)
        while self._sessions:
            self._sessions.popitem()[1].close()
        self._truce.begin()

    def end_recovery(self) -> None:
        self._lost.clear()
        self._truce.end()

    def _session(self, database: str) -> Session:
        known = self._sessions.get(database)
        if known and known.is_open:
            self._sessions.move_to_end(database)
            return known
        self._sessions.pop(database, None)
        while len(self._sessions) >= min(self._limits.max_open_databases, MOST_SESSIONS):
            oldest, session = self._sessions.popitem(last=False)
            session.close()
            self._loaders.pop(oldest, None)
        self._sessions[database] = Session(self._address, database, self._limits, self._truce)
        return self._sessions[database]

    def run(self, target: Target, sql: str, cpu_s: float, keep: RowFilter = iter) -> Answer:
        """Raises QueryError for the query's faults, and ConnectionLostError."""
        query = single_query(sql, POSTGRES)
        session = self._session(target.database)
        if self._lost:
            self._blame_crashes(query)
        try:
            return self._fetch(session, target, query, cpu_s, keep)
        except ConnectionLostError:
            raise ConnectionLostError(query, session.pid) from None

    def _blame_crashes(self, query: str) -> None:
        found = (crash_of(Path(self._address.folder), pid) for pid in self._lost.get(query, ()))
        if len(crashes := list(filter(None, found))) >= _CRASHES_TO_BLAME:
            raise QueryError(Status.ERROR, f"it crashes PostgreSQL ({crashes[-1]})")

    def _fetch(
        self, session: Session, target: Target, query: str, cpu_s: float, keep: RowFilter
    ) -> Answer:
        loader = self._loader(target.database)
        # The server's own grammar lets nothing but a query follow these words.
        declare = b"DECLARE result NO SCROLL CURSOR FOR " + query.encode()
        statements = [*_entering(target), declare, b"FETCH %d FROM result" % _FIRST_BATCH]
        first = self._sound(session.start(statements, cpu_s), query)
        if not first.nfields:
            raise QueryError(Status.REJECTED, "the query has no columns")
        columns = [(first.fname(at) or b"").decode() for at in range(first.nfields)]

        def batches(result: PGresult) -> Iterator[list[Row]]:
            size = _FIRST_BATCH
            while True:
                yield _rows(loader, result)
                if result.ntuples < size:
                    return
                size = min(size * _BATCH_GROWTH, _LARGEST_BATCH)
                result = self._sound(session.proceed([b"FETCH %d FROM result" % size]), query)

        limits = self._limits
        rows, size = collect(keep(chain.from_iterable(batches(first))), len(columns), limits)
        most = limits.max_value_mb * MEGABYTE
        if size > most and max(map(length_hint, chain.from_iterable(rows))) > most:
            raise QueryError(Status.LIMIT, f"a value is over {limits.max_value_mb} MB")
        return Answer(columns, rows, size, 0, session.cpu_s())

    def plan(self, database: str, sql: str, cpu_s: float) -> str:
        """Of a query that has run, as JSON."""
        query = single_query(sql, POSTGRES)
        explain = f"EXPLAIN (VERBOSE, FORMAT JSON) DECLARE result CURSOR FOR {query}"
        result = self._sound(self._session(database).start([explain.encode()], cpu_s))
        return (result.get_value(0, 0) or b"").decode()

    def read_catalog(self, database: str, sql: str) -> list[Row]:
        """For our own queries, which the limits on a user's must not cut short."""
        result = self._session(database).start([sql.encode()], float("inf"))
        return _rows(self._plain, self._sound(result))

    def _loader(self, database: str) -> abc.Transformer:
        if database not in self._loaders:
            arrays = self.read_catalog(database, _ARRAYS)
            self._loaders[database] = Transformer(cells.adapters(arrays))
        return self._loaders[database]

    def _sound(self, result: PGresult, query: str = "") -> PGresult:
        if result.status != pq.ExecStatus.FATAL_ERROR:
            return result
        code, message, hint = (
            (result.error_field(field) or b"")[:_LONGEST_MESSAGE].decode(errors="replace")
            for field in (
                pq.DiagnosticField.SQLSTATE,
                pq.DiagnosticField.MESSAGE_PRIMARY,
                pq.DiagnosticField.MESSAGE_HINT,
            )
        )
        source = result.error_field(pq.DiagnosticField.SOURCE_FILE)
        # This reads the tables' files. The code would not tell, as a query can earn the same one.
        if source == b"md.c":
            raise ServiceError(f"PostgreSQL cannot read its files: {message}; restart the server")
        # A function of the dump's can raise an error with any code.
        raise self._blame("P0001" if source == b"pl_exec.c" else code, message, hint, query)

    def _blame(self, code: str, message: str, hint: str, query: str) -> Exception:
        heap_mb = self._limits.max_heap_mb
        if not code or code.startswith("57"):  # libpq's own, a shutdown, or a cancel from outside
            return ConnectionLostError()
        if code == "53200" or "memory alloc request size" in message:
            return QueryError(Status.LIMIT, f"needs over {heap_mb} MB of memory")
        if code == "53400":
            return QueryError(Status.LIMIT, f"needs over {heap_mb} MB of temporary files")
        if code in ("53000", "53100", "58030"):
            return ServiceError(f"PostgreSQL ran short: {message}")
        if code in ("XX001", "XX002"):
            return DatabaseError(f"the restored database is damaged: {message}; clear the cache")
        if code.startswith("54"):
            return QueryError(Status.LIMIT, message)
        if code.startswith("42") and _SAMPLES.match(message):
            detail = "TABLESAMPLE is not allowed: it picks rows at random"
            return QueryError(Status.REJECTED, detail)
        if code == "42501" and " function " in message:
            name = message.partition(" function ")[2]
            detail = f"{name}() is not allowed: it has side effects, or its result varies"
            return QueryError(Status.REJECTED, detail)
        if code == "42501" and message.startswith("permission denied for "):
            return QueryError(Status.REJECTED, message)
        is_write = query[:4].upper() == "WITH" and _WRITES.match(message)
        if code in ("25006", "42501") or is_write or _NOT_READ_ONLY.search(message):
            return QueryError(Status.REJECTED, "not exactly one read-only query")
        if code == "08P01" and "parameters" in message:
            return QueryError(Status.ERROR, "the query has a parameter with no value")
        cause = None if message.startswith("operator") else _CAUSES.get(code)
        is_helpful = hint.startswith("Perhaps you meant")
        return QueryError(Status.ERROR, f"{message}. {hint}" if is_helpful else message, cause)


def _entering(target: Target) -> Sequence[bytes]:
    """Rolling back the savepoint undoes these."""
    if target.variant is None:
        return ()
    return (
        *[b"DISCARD PLANS"] * target.keeps_plans,
        b"SET LOCAL sqlverdict.variant = %d" % target.variant,
        b"SET LOCAL ROLE " + VARIANT_READER.encode(),
    )


def _rows(loader: abc.Transformer, result: PGresult) -> list[Row]:
    loader.set_pgresult(result)
    try:
        return loader.load_rows(0, result.ntuples, tuple)
    except (UnicodeError, DataError) as error:
        raise QueryError(Status.ERROR, f"a value cannot be read: {str(error)[:200]}") from None
    finally:
        loader.set_pgresult(None)
