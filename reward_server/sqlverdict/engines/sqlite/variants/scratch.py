"""The in-memory database in which variants are put together.

It has no authorizer: it runs only our own statements, and a gold that the sandbox has accepted,
with small edits.
"""

import contextlib
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import islice
from typing import Any

import apsw

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.limits import Limits, collect
from sqlverdict.engines.sqlite.connection import open_in_memory, refusal
from sqlverdict.engines.sqlite.variants.images import PAGE_BYTES, Image
from sqlverdict.engines.sqlite.variants.layout import Table, fold
from sqlverdict.sql.statement import first_statement
from sqlverdict.verdict import Status

# Steps alone decide here, so that every replica builds the same variants.
_STEPS_A_QUERY = 5_000_000
_STEPS_IN_ALL = 60_000_000
_STEPS_PER_CHECK = 10_000
# About what it costs to make up a row, and a value, in Python.
_STEPS_A_ROW, _STEPS_A_VALUE = 200, 20
_MOST_ROWS = 20_000


def make_template(
    tables: Iterable[Table], views: Iterable[str], limits: Limits
) -> tuple[bytes, set[str]]:
    """A database with no rows, and its tables: one may need a function that we lack."""
    made = set()
    with contextlib.closing(open_in_memory(None, 0, limits)) as connection:
        connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        for table in tables:
            with contextlib.suppress(apsw.Error):
                for statement in table.statements:
                    connection.execute(first_statement(statement))
                    made.add(fold(table.name))
        for view in views:
            with contextlib.suppress(apsw.Error):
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

    def write(self, sql: str, values: Sequence[Any] = ()) -> int:
        """The number of rows changed. Raises apsw's errors."""
        self._stop_at = self._steps + _STEPS_IN_ALL
        self._cursor.execute(sql, values)
        return self._connection.changes()

    def write_each(self, sql: str, rows: Sequence[Row]) -> int:
        """As `write`, once for each row."""
        self._steps += len(rows) * (_STEPS_A_ROW + _STEPS_A_VALUE * len(rows[0])) if rows else 0
        self._stop_at = self._steps + _STEPS_IN_ALL
        before = self._connection.total_changes()
        self._cursor.executemany(sql, rows)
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
        except (apsw.Error, QueryError, MemoryError, UnicodeError, OverflowError) as error:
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
