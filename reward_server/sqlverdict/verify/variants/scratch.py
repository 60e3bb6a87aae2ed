"""The in-memory database in which variants are put together."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import apsw

from sqlverdict.verdict import Status
from sqlverdict.verify.failure import QueryError
from sqlverdict.verify.fuse import Phase
from sqlverdict.verify.limits import Budget
from sqlverdict.verify.sandbox import Answer, Row, Sandbox
from sqlverdict.verify.statement import first_statement
from sqlverdict.verify.variants.layout import Table, fold

# Variants hold tens of rows. Steps alone decide here, so that every replica builds the same ones.
_STEPS_A_QUERY = 1_000_000
_STEPS_IN_ALL = 100_000_000
# About what it costs to make up a row in Python.
_STEPS_A_WRITE, _STEPS_A_VALUE = 1000, 100


class Scratch:
    def __init__(self, sandbox: Sandbox, cpu_s: float) -> None:
        self._sandbox = sandbox
        self._budget = Budget(_STEPS_A_QUERY, cpu_s)
        self._steps = 0
        self._connection = sandbox.open_in_memory(statement_cache=256)
        self.write("PRAGMA page_size = 1024")

    @property
    def is_spent(self) -> bool:
        return self._steps > _STEPS_IN_ALL

    def charge(self, steps: int) -> None:
        """Count work that SQLite does not see."""
        self._steps += steps

    def create(self, tables: Iterable[Table], views: Iterable[str]) -> set[str]:
        """The tables that could be made: one may need a function or collation that we lack."""
        made = set()
        for table in tables:
            with contextlib.suppress(apsw.Error):
                self._declare(table.statements[0])
                made.add(fold(table.name))
                for index in table.statements[1:]:
                    self._declare(index)
        for view in views:
            with contextlib.suppress(apsw.Error):
                self._declare(view)
        return made

    def write(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        """Run a statement of our own. Raises apsw's errors."""
        self._steps += _STEPS_A_WRITE + _STEPS_A_VALUE * len(values)
        return self._sandbox.trust(lambda: self._connection.execute(sql, values).fetchall())

    def ask(self, sql: str) -> Answer:
        """Run a gold, or something made from it, under the usual guards."""
        try:
            answer = self._sandbox.run(self._connection, sql, self._budget, Phase.GOLD)
        except QueryError as error:
            self._steps += _STEPS_A_QUERY // (100 if error.status is Status.ERROR else 1)
            raise
        self._steps += answer.steps
        return answer

    def begin(self) -> None:
        """Start again from empty tables."""
        if self._connection.in_transaction:
            self.write("ROLLBACK")
        self.write("BEGIN")

    def image(self) -> bytes:
        """The database as a file, with the rows written since `begin`."""
        return self._sandbox.trust(lambda: self._connection.serialize("main"))

    def close(self) -> None:
        self._connection.close(True)

    def _declare(self, statement: str) -> None:
        self.write(first_statement(statement))
