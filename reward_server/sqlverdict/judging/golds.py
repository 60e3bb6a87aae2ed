"""Gold results and their ties, worked out once per version of a database.

`gold_rows` come as JSON, which has no blobs, infinities or stray bytes, and whose spellings of them
are also valid text. So they are never read back: a candidate's cells are spelt the same way.
"""

import json
from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from sqlverdict.answer import Answer, GivenRowsError, QueryError, Row, as_json
from sqlverdict.caches import SizedCache
from sqlverdict.compare.ties import Ties, find_ties
from sqlverdict.engines.base import Contents, Engine, Version, columns_in
from sqlverdict.engines.limits import MEGABYTE, Budget, Limits, Phase, collect
from sqlverdict.sql.outline import Outline, outline_of, outline_through
from sqlverdict.sql.statement import POSTGRES

_ENTRY_BYTES = 1000
_NO_TIES = object()


class Golds:
    def __init__(self, engine: Engine[Any], limits: Limits, cache_bytes: int) -> None:
        self._engine = engine
        self._limits = limits
        self._cache: SizedCache[object] = SizedCache(cache_bytes)
        # What is too big for the cache still serves the rest of its prompt's group.
        self._oversized: SizedCache[object] = SizedCache(limits.max_result_mb * MEGABYTE)

    def answer(self, version: Version, sql: str) -> Answer:
        """Raises QueryError if the gold cannot run."""
        key = (version, sql)
        known = self._recall(key)
        if known is None:
            try:
                known = self._engine.run(version, sql, self._limits.gold_budget, Phase.GOLD)
                size = known.size_bytes + 60 * known.width
            except QueryError as error:
                known, size = (error.status, error.detail, error.cause), len(error.detail)
            self._remember(key, known, size + len(sql))
        if isinstance(known, Answer):
            return known
        raise QueryError(*known)

    def keep(self, version: Version, sql: str, answer: Answer) -> None:
        """The whole result of a candidate that will stand in the place of gold."""
        self._remember((version, sql), answer, answer.size_bytes + 60 * answer.width + len(sql))

    def given(self, version: Version, rows_json: str) -> Answer:
        """Raises GivenRowsError for unsound rows, and DatabaseError as a gold query would."""
        self.answer(version, "SELECT 1")
        # By their text, which unlike Python's tuples tells 1 from 1.0.
        known: Answer | None = self._recall(rows_json)
        if known is None:
            known = read_rows(rows_json, self._limits)
            self._remember(rows_json, known, known.size_bytes + len(rows_json))
        return known

    def contents(self, version: Version) -> Contents:
        known: Contents | None = self._recall(version)
        if known is None:
            known = self._engine.contents(version)
            self._remember(version, known, sum(len(view.body) for view in known.views.values()))
        return known

    def column_names(self, version: Version, table: str) -> list[str]:
        """Raises QueryError if there is no such table."""
        if self._engine.dialect == POSTGRES:  # where the name may have lost its case or its schema
            return columns_in(self._engine.relations(version), table)
        name = exp.to_identifier(table, quoted=True).sql(self._engine.dialect)
        return self.answer(version, f"SELECT * FROM {name} LIMIT 0").columns

    def outline(self, version: Version, sql: str) -> Outline:
        """With the order that a view gives. `sql` is empty for rows that the item gave."""
        if not sql:
            return Outline(ordered=False)
        if not (views := self.contents(version).views):
            return outline_of(sql, self._engine.dialect)
        key = (version, sql, "outline")
        known: Outline | None = self._recall(key)
        if known is None:
            known = outline_through(sql, views, self._engine.dialect)
            self._remember(key, known, len(sql) + 3 * len(known.uncut or ""))
        return known

    def ties(self, version: Version, sql: str, answer: Answer) -> Ties | None:
        key = (version, sql, "ties")
        if (known := self._recall(key)) is not None:
            return known if isinstance(known, Ties) else None
        steps = self._limits.budget_beside(answer.steps, answer.cpu_s).steps
        budget = Budget(steps, self._limits.max_cpu_s)
        size = 0

        def run(probe: str) -> list[Row]:
            nonlocal size
            found = self._engine.run(version, probe, budget, Phase.GOLD)
            size = max(size, found.size_bytes + 80 * len(found.rows))
            return found.rows

        ties = find_ties(self.outline(version, sql), answer, run)
        self._remember(key, ties or _NO_TIES, (size if ties else 0) + len(sql))
        return ties

    def _recall(self, key: object) -> Any:
        known = self._cache.get(key)
        return self._oversized.get(key) if known is None else known

    def _remember(self, key: object, value: object, size: int) -> None:
        size += _ENTRY_BYTES
        if not self._cache.put(key, value, size):
            self._oversized.put(key, value, min(size, self._limits.max_result_mb * MEGABYTE))


def read_rows(text: str, limits: Limits) -> Answer:
    """From the JSON of `GoldItem.golds`. Raises GivenRowsError if no query could return them."""
    table = json.loads(text)
    width = len(table[0]) if table else 0
    for at, row in enumerate(table):
        if not row:
            raise GivenRowsError(f"gold_rows[{at}] has no cells; for no rows, give []")
        if len(row) != width:
            raise GivenRowsError(
                f"the rows differ in length: gold_rows[0] has {width}, gold_rows[{at}] {len(row)}"
            )
        if [] in row:
            raise GivenRowsError(
                f"gold_rows[{at}][{row.index([])}] is a list or an object; "
                "a cell is a number, text or null"
            )
    try:
        rows, size = collect(as_spelt_in_json(iter(table)), width, limits)
    except QueryError as error:
        raise GivenRowsError(f"gold_rows is too big: {error.detail}") from None
    return Answer([""] * width, rows, size)


def as_spelt_in_json(rows: Iterator[Row]) -> Iterator[Row]:
    return (tuple(map(as_json, row)) for row in rows)
