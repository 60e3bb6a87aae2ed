"""The in-memory database in which variants are put together, and their images: lists of pages.

That database has no authorizer: it runs only our own statements, and a gold that the sandbox has
accepted, with small edits.

Opening a database costs ten times what a query on a variant does, because SQLite parses the schema
and prepares the query again. So one connection stays open for each schema, and the image beneath it
is swapped. To SQLite, that looks like another process's commit.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

import apsw

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.limits import Limits, collect
from sqlverdict.engines.sqlite.connection import Clock, open_in_memory, open_through, refusal
from sqlverdict.engines.sqlite.heap import forgiving, raise_if_starved
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.variants.layout import Table, fold
from sqlverdict.sql.statement import first_statement
from sqlverdict.verdict import Status

PAGE_BYTES = 1024

_OPEN_SCHEMAS = 64
_CHANGE_COUNTER = slice(24, 28)

# Steps alone decide here, so that every replica builds the same variants.
_STEPS_A_QUERY = 5_000_000
_STEPS_IN_ALL = 60_000_000
_STEPS_PER_CHECK = 10_000
# About what it costs to make up a row, and a value, in Python.
_STEPS_A_ROW, _STEPS_A_VALUE = 200, 20
_MOST_ROWS = 20_000


class Image(NamedTuple):
    #: The same for all that were filled from one empty database.
    schema: bytes
    pages: tuple[bytes, ...]


class _File:
    """The methods are those of an apsw VFSFile."""

    def __init__(self) -> None:
        self._pages: tuple[bytes, ...] = ()
        self._first = bytearray()
        self._changes = 0

    def replace(self, image: Image) -> None:
        self._pages = image.pages
        self._changes = (self._changes + 1) % 2**32
        self._first = bytearray(image.pages[0])
        self._first[_CHANGE_COUNTER] = self._changes.to_bytes(4)

    def xRead(self, amount: int, offset: int) -> bytes | bytearray:  # noqa: N802
        if offset < PAGE_BYTES:
            return self._first[offset : offset + amount]
        start = offset % PAGE_BYTES
        return self._pages[offset // PAGE_BYTES][start : start + amount]

    def xFileSize(self) -> int:  # noqa: N802
        return len(self._pages) * PAGE_BYTES

    def xSectorSize(self) -> int:  # noqa: N802
        return PAGE_BYTES

    def xDeviceCharacteristics(self) -> int:  # noqa: N802
        return 0

    def xFileControl(self, _operation: int, _pointer: int) -> bool:  # noqa: N802
        return False

    def xClose(self) -> None:  # noqa: N802
        pass


class Viewer(apsw.VFS):
    """A file system whose one file is the image that was shown last."""

    NAME = "sqlverdict-variants"

    def __init__(self, sandbox: Sandbox, limits: Limits) -> None:
        super().__init__(self.NAME, base=Clock.NAME)
        self._file = _File()
        # apsw closes a connection that is dropped.
        self._connection_for: Callable[[bytes], apsw.Connection] = lru_cache(_OPEN_SCHEMAS)(
            lambda _schema: sandbox.guarded(open_through(Viewer.NAME, limits))
        )

    def show(self, image: Image) -> apsw.Connection:
        """A connection that holds `image` until the next call."""
        self._file.replace(image)
        return self._connection_for(image.schema)

    def xOpen(self, _name: Any, flags: list[int]) -> Any:  # noqa: N802
        flags[1] = apsw.SQLITE_OPEN_READONLY
        return self._file

    def xAccess(self, _path: str, _flags: int) -> bool:  # noqa: N802
        return False  # there is never a journal


def make_template(
    tables: Iterable[Table], views: Iterable[str], limits: Limits
) -> tuple[bytes, list[str]]:
    """A database with no rows, and its tables: one may need a function that we lack."""
    made: list[str] = []
    with contextlib.closing(open_in_memory(None, 0, limits)) as connection:
        connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        for table in tables:
            with forgiving(limits):
                connection.execute(first_statement(table.statements[0]))
                made.append(fold(table.name))
                for index in table.statements[1:]:
                    connection.execute(first_statement(index))
        for view in views:
            with forgiving(limits):
                connection.execute(first_statement(view))
        return connection.serialize("main") or b"", made


class Scratch:
    def __init__(self, template: bytes, limits: Limits) -> None:
        self._limits = limits
        self._schema = blake2b(template, digest_size=16).digest()
        self._pages: dict[bytes, bytes] = {}
        self._steps = self._stop_at = 0
        self._connection = open_in_memory(None, 256, limits)
        self._connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        # A copy, because a deserialized database hides uncommitted rows from `serialize`.
        with (
            contextlib.closing(open_in_memory(template, 0, limits)) as source,
            self._connection.backup("main", source, "main") as backup,
        ):
            backup.step()
        self._connection.set_progress_handler(self._is_over_budget, _STEPS_PER_CHECK)
        self._cursor = self._connection.cursor()

    @property
    def is_spent(self) -> bool:
        return self._steps > _STEPS_IN_ALL

    def write(self, sql: str) -> int:
        """The number of rows changed. Raises apsw's errors."""
        self._stop_at = self._steps + _STEPS_IN_ALL
        self._cursor.execute(sql)
        return self._connection.changes()

    def write_each(self, sql: str, rows: Sequence[Row]) -> int:
        """As `write`, once for each row."""
        self._steps += len(rows) * (_STEPS_A_ROW + _STEPS_A_VALUE * len(rows[0])) if rows else 0
        self._stop_at = self._steps + _STEPS_IN_ALL
        before = self._connection.total_changes()
        try:
            self._cursor.executemany(sql, rows)
        except apsw.NoMemError as error:
            raise_if_starved(error, self._limits)
            raise
        return self._connection.total_changes() - before

    def ask(self, sql: str, each: Sequence[Row] | None = None) -> list[Row]:
        """Run a gold, or something made from it. Raises QueryError."""
        self._stop_at = self._steps + _STEPS_A_QUERY
        try:
            cursor = self._cursor
            source = cursor.execute(sql) if each is None else cursor.executemany(sql, each)
            first = next(source, None)
            if first is None:
                return []
            rows = [first, *collect(islice(source, _MOST_ROWS), len(first), self._limits)[0]]
            if len(rows) > _MOST_ROWS:
                raise QueryError(Status.LIMIT, "too many rows")
        except (apsw.Error, QueryError, UnicodeError, OverflowError) as error:
            raise_if_starved(error, self._limits)
            self._cursor.close(True)
            self._cursor = self._connection.cursor()
            raise refusal(error) from None
        return rows

    def begin(self) -> None:
        """Start again from empty tables."""
        if self._connection.in_transaction:
            self.write("ROLLBACK")
        self.write("BEGIN")

    def image(self) -> Image:
        """The database with the rows written since `begin`."""
        file = self._connection.serialize("main")
        pages = [file[at : at + PAGE_BYTES] for at in range(0, len(file), PAGE_BYTES)]
        # A gold's variants have many pages in common.
        return Image(self._schema, tuple(map(self._pages.setdefault, pages, pages)))

    def close(self) -> None:
        self._connection.close(True)

    def _is_over_budget(self) -> bool:
        self._steps += _STEPS_PER_CHECK
        return self._steps > self._stop_at
