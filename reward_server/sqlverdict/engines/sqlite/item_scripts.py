"""Databases that come with an item, as `db_sql`.

Unlike an operator's script, one is untrusted and one of many thousands. So it is built in the
worker's memory, within a query's limits, and no file is involved at any point.
"""

import contextlib
import hashlib
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import apsw

from sqlverdict.answer import OUT_OF_TIME, describe_script_failure
from sqlverdict.caches import SizedCache
from sqlverdict.engines.limits import MEGABYTE, CpuTimer, Limits, Phase
from sqlverdict.engines.sqlite import schema
from sqlverdict.engines.sqlite.connection import (
    DENIED_FUNCTIONS,
    InMemory,
    MemoryFile,
    open_in_memory,
)
from sqlverdict.engines.sqlite.dialects import DialectError, Qualifiers, Translator, split
from sqlverdict.engines.sqlite.heap import free_heap, limit_heap, raise_if_starved
from sqlverdict.errors import DatabaseError
from sqlverdict.sql.statement import quote_name

_PAGE_BYTES = 1024
_ENTRY_BYTES = 1000
_STEPS_PER_CHECK = 1000
# The progress handler stops a script a little before the CPU timer would, which saves the worker.
_GENTLE_SHARE = 0.9
# After a row with this number, SQLite picks the next ones at random.
_LAST_ROWID = 2**63 - 1
_PRAGMAS = frozenset({"foreign_keys", "defer_foreign_keys"})
_NO_FILES = "ATTACH and VACUUM are not allowed, since they reach files"
_REFUSED = {
    apsw.SQLITE_ATTACH: _NO_FILES,
    apsw.SQLITE_DETACH: _NO_FILES,
    apsw.SQLITE_CREATE_VTABLE: "virtual tables are not allowed",
    apsw.SQLITE_CREATE_TEMP_TABLE: "a temporary table would be lost",
    apsw.SQLITE_CREATE_TEMP_VIEW: "a temporary view would be lost",
}


class _Built(NamedTuple):
    file: MemoryFile
    qualifiers: Qualifiers | None


class _ScriptError(Exception):
    pass


class ItemScripts:
    """Builds each script, or fails on it, once while the cache has room."""

    def __init__(self, limits: Limits, timer: CpuTimer) -> None:
        self._limits, self._timer = limits, timer
        self._outcomes: SizedCache[_Built | str] = SizedCache(limits.db_sql_cache_mb * MEGABYTE)
        # It may be too big for the cache, and must last while it is in use.
        self._latest: _Built | None = None

    def version(self, script: str) -> InMemory:
        """It can be opened until the next call. Raises DatabaseError."""
        content = script.encode(errors="surrogatepass")
        key = hashlib.sha256(content).hexdigest()
        is_latest = self._latest and self._latest.file.version.path == key
        if (outcome := self._latest if is_latest else self._outcomes.get(key)) is None:
            outcome = self._build(script, key, len(content))
            size = len(outcome if isinstance(outcome, str) else outcome.file.content)
            self._outcomes.put(key, outcome, size + _ENTRY_BYTES)
        if isinstance(outcome, str):
            raise DatabaseError(describe_script_failure(outcome))
        self._latest = outcome
        return outcome.file.version

    def respelling(self) -> Callable[[str], str] | None:
        """For queries on the latest version."""
        qualifiers = self._latest and self._latest.qualifiers
        return qualifiers.remove if qualifiers else None

    def _build(self, script: str, key: str, size: int) -> _Built | str:
        limits = self._limits
        if not limits.max_db_sql_mb:
            return "this server has it turned off; use db_id, or raise --max-db-sql-mb"
        if size > limits.max_db_sql_mb * MEGABYTE:
            return _too_big("script", limits)
        if "\0" in script:
            return "it holds a NUL"
        self._timer.arm(Phase.SCRIPT, limits.lone_budget.cpu_s)
        try:
            with contextlib.closing(open_in_memory(None, 0, limits)) as connection:
                limit_heap(limits)
                return _Build(connection, limits).run(script, key)
        except _ScriptError as error:
            return str(error)
        finally:
            free_heap()
            self._timer.relax()


class _Build:
    def __init__(self, connection: apsw.Connection, limits: Limits) -> None:
        self._connection, self._limits = connection, limits
        self._budget = limits.lone_budget
        self._steps = 0
        self._stop_at_cpu_s = time.process_time() + self._budget.cpu_s * _GENTLE_SHARE
        self._refusal: str | None = None
        pages = limits.max_db_sql_mb * MEGABYTE // _PAGE_BYTES
        connection.execute(
            f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA max_page_count = {pages}"
        ).fetchall()
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DDL, 1)
        # The authorizer is not asked about a column's default.
        for name, why in DENIED_FUNCTIONS.items():
            for arguments in range(3):
                connection.create_scalar_function(name, partial(_refuse, why), arguments)
        connection.set_progress_handler(self._is_spent, _STEPS_PER_CHECK)
        connection.set_update_hook(self._note_row)
        connection.authorizer = self._authorize

    def run(self, script: str, key: str) -> _Built:
        translator, start = Translator(), None
        try:
            for start, statement in split(script):  # noqa: B007
                self._execute(translator.translate(statement))
            start = None
            return self._finish(translator, key)
        except (apsw.Error, UnicodeError, DialectError, _ScriptError) as error:
            raise_if_starved(error, self._limits)
            place = "" if start is None else f" (in: {' '.join(script[start:][:60].split())})"
            raise _ScriptError(self._cause(error) + place) from None

    def _execute(self, statement: str | None) -> None:
        if statement and statement.startswith("."):
            _refuse("commands of the sqlite3 shell are not SQL")
        for _ in self._connection.execute(statement or ""):
            pass
        # The progress handler never hears of a short statement.
        if self._refusal or self._is_spent(0):
            raise apsw.InterruptError

    def _finish(self, translator: Translator, key: str) -> _Built:
        """Still within the limits, since even listing a view's columns can take any time."""
        connection = self._connection
        if connection.in_transaction:
            _refuse("a transaction has no COMMIT; is the script cut short?")
        connection.authorizer = None
        objects = schema.stored_objects(connection)
        tables = {name.lower(): name for name, kind, _ in objects if kind == "table"}
        if not tables:
            _refuse("it creates no table; it needs CREATE TABLE")
        for table, column in translator.numbered:
            if table in tables and self._has_row(tables[table], f"{quote_name(column)} IS NULL"):
                _refuse(f"SQLite numbers only a primary key; give {table}.{column} its values")
        has_rows = any(self._has_row(name, "1") for name in tables.values())
        qualifiers = None
        if translator.schemas:
            names = {name.lower() for name, _, _ in objects}
            qualifiers = Qualifiers(translator.schemas, names, translator.columns)
        version = InMemory(key, "", (has_rows,), 0)
        return _Built(MemoryFile(version, connection.serialize("main")), qualifiers)

    def _has_row(self, table: str, condition: str) -> bool:
        query = f"SELECT 1 FROM {quote_name(table)} WHERE {condition} LIMIT 1"
        return bool(self._connection.execute(query).fetchall())

    def _is_spent(self, steps: int = _STEPS_PER_CHECK) -> bool:
        self._steps += steps
        return self._steps > self._budget.steps or time.process_time() > self._stop_at_cpu_s

    def _note_row(self, _action: int, _database: str, _table: str, rowid: int) -> None:
        if rowid == _LAST_ROWID:
            self._refusal = f"after the key {rowid}, SQLite would pick keys at random"

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        if action == apsw.SQLITE_PRAGMA and (first or "").lower() not in _PRAGMAS:
            self._refusal = "the only PRAGMAs allowed are foreign_keys and defer_foreign_keys"
        elif action == apsw.SQLITE_FUNCTION and second in DENIED_FUNCTIONS:
            self._refusal = DENIED_FUNCTIONS[second]
        elif action in _REFUSED:
            self._refusal = _REFUSED[action]
        return apsw.SQLITE_DENY if self._refusal else apsw.SQLITE_OK

    def _cause(self, error: Exception) -> str:
        limits = self._limits
        if self._refusal:
            return self._refusal
        if isinstance(error, apsw.InterruptError):
            is_steps = self._steps > self._budget.steps
            return (
                f"over its budget of {self._budget.steps:,.0f} steps" if is_steps else OUT_OF_TIME
            )
        if isinstance(error, apsw.FullError):
            return _too_big("database", limits)
        if isinstance(error, apsw.NoMemError):
            return f"it needs over {limits.max_heap_mb} MB of memory"
        if isinstance(error, apsw.TooBigError):
            return f"a value is over {limits.max_value_mb} MB"
        if isinstance(error, apsw.BindingsError):
            return "a parameter has no value"
        if isinstance(error, UnicodeError):
            return "it holds text that is not valid Unicode"
        # One line, though SQLite quotes the whole rest of the script for an unclosed string.
        return " ".join(str(error)[:200].split())


def _refuse(why: str, *_: object) -> NoReturn:
    raise _ScriptError(why)


def _too_big(what: str, limits: Limits) -> str:
    return (
        f"the {what} is over {limits.max_db_sql_mb} MB; "
        "serve it with --db, or raise --max-db-sql-mb"
    )
