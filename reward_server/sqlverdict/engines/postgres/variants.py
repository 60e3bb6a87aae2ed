"""Runs a candidate that matched on the real rows on subsets of them, and says if it was luck."""

import contextlib
import re
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from sqlverdict.answer import Answer, QueryError, Row, says_something
from sqlverdict.caches import SizedCache
from sqlverdict.compare.rows import same_bag
from sqlverdict.compare.ties import find_ties
from sqlverdict.compare.wording import show_rows
from sqlverdict.engines import tolerances
from sqlverdict.engines.base import Gold, NoVariantsError, OnVariant, Outcome, Variants
from sqlverdict.engines.limits import MEGABYTE, Budget, Limits, Phase
from sqlverdict.engines.postgres.address import VARIANT_COUNT
from sqlverdict.engines.postgres.databases import Databases, Reads, Restored
from sqlverdict.sql.outline import outline_of
from sqlverdict.sql.postgres import spell_table, with_argument
from sqlverdict.sql.projections import Kind, projections_of
from sqlverdict.sql.statement import POSTGRES, quote_name, single_query
from sqlverdict.sql.tie_breaks import with_inner_ties_broken
from sqlverdict.verdict import Status

_NO_ROWS = 0
_MOST_ROWS = 100_000
_ENTRY_BYTES = 600
_RANKS = re.compile(r"\border\s+by\b|\b(?:min|max)\s*\(", re.IGNORECASE)
_STORED_VIEW = "the gold query reads a materialized view, which has no variants"


class PostgresVariants(Variants[Restored]):
    def __init__(self, databases: Databases, limits: Limits) -> None:
        self._databases = databases
        self._limits = limits
        #: Gold's result on one variant, or False if it fails there.
        self._golds: SizedCache[Answer | bool] = SizedCache(limits.variant_cache_mb * MEGABYTE // 2)

    def check(
        self,
        gold: Gold[Restored],
        count: int,
        sql: str,
        budget: Budget,
        difference: Callable[[OnVariant, Answer], str | None],
    ) -> Outcome:
        checked = 0
        for checked, (number, wanted) in enumerate(self._on_each(gold, count), start=1):
            if sql == gold.sql:
                continue
            run = partial(self._run, gold.version, number, budget, Phase.CANDIDATE)
            try:
                got = run(sql)
            except QueryError as error:
                if _divides_by_nothing(error, gold, wanted):
                    continue
                # Also for a timeout, which a candidate could choose.
                return Outcome(checked, None, number, show_rows(wanted.rows), error.detail, True)
            if got.rows == wanted.rows:
                continue
            if how := self._difference(gold, number, wanted, sql, got, run, difference):
                gave = tolerances.shown(got.rows, wanted.rows, how)
                return Outcome(checked, None, number, show_rows(wanted.rows), gave)
        why = self.why_unchecked(gold, count)
        if sql != gold.sql and self._is_memorised(gold, count, sql, is_unchecked=bool(why)):
            return Outcome(checked, is_constant=True)
        return Outcome(0 if why else checked, why)

    def results(
        self, gold: Gold[Restored], count: int, sql: str, budget: Budget
    ) -> list[tuple[list[Row], list[Row]]]:
        try:
            return [
                (wanted.rows, self._run(gold.version, number, budget, Phase.CANDIDATE, sql).rows)
                for number, wanted in self._on_each(gold, count)
            ]
        except QueryError:
            return []

    def why_unchecked(self, gold: Gold[Restored], count: int) -> str | None:
        if self._databases.layout(gold.version).reads_stored_view(gold.sql):
            return _STORED_VIEW
        results = (wanted.rows for _, wanted in self._on_each(gold, count))
        return tolerances.why_unchecked(results, gold.answer, tolerances.aggregates(gold.sql))

    def is_constant(
        self, query: Gold[Restored], is_written_out: bool, matches: Callable[[Answer], bool]
    ) -> tuple[bool, int]:
        """A look-up of one row gives that row or nothing, so sameness alone proves little."""
        version, sql, real = query
        if self._databases.reads(version, sql) < Reads.DATA:
            return True, 0
        is_written_out = self._selects_constants(query)  # which also knows the dump's functions
        tried = 0
        for tried in range(1, VARIANT_COUNT + 1):
            with contextlib.suppress(QueryError):
                got = self._run(version, tried, self._limits.lone_budget, Phase.CANDIDATE, sql)
                is_other = not same_bag(got.rows, real.rows) and not matches(got)
                if is_other and says_something(got.rows) and not is_written_out:
                    return False, tried
        return is_written_out or tolerances.is_a_spelt_figure(sql, real.rows), tried

    def export(self, gold: Gold[Restored], number: int) -> bytes:
        """Its rows as they are compared, in a SQLite file."""
        with contextlib.closing(sqlite3.connect(":memory:")) as file:
            try:
                for name, table in self.tables(gold, number, self._limits.gold_budget).items():
                    columns = ", ".join(map(quote_name, table.columns))
                    file.execute(f"CREATE TABLE {quote_name(name)} ({columns})")
                    places = ", ".join("?" * table.width)
                    rows = ([_storable(cell) for cell in row] for row in table.rows)
                    file.executemany(f"INSERT INTO {quote_name(name)} VALUES ({places})", rows)
            except sqlite3.Error as error:  # such as two names that differ only in case
                raise NoVariantsError(f"SQLite cannot hold its tables ({error})") from None
            file.commit()
            return file.serialize()

    def tables(self, gold: Gold[Restored], number: int, budget: Budget) -> dict[str, Answer]:
        if number > VARIANT_COUNT:
            raise NoVariantsError(f"a PostgreSQL database has {VARIANT_COUNT}")
        run = partial(self._run, gold.version, number, budget, Phase.GOLD)
        names = self._databases.layout(gold.version).stored_tables()
        return {name: run(f"SELECT * FROM {spell_table(name)}") for name in names}

    def _run(self, on: Restored, number: int, budget: Budget, phase: Phase, sql: str) -> Answer:
        return self._databases.run(on, sql, budget, phase, _first_rows, number)

    def _on_each(self, gold: Gold[Restored], count: int) -> Iterator[tuple[int, Answer]]:
        """The variants on which gold runs, each with its result. It runs only when asked for."""
        if not self._databases.layout(gold.version).reads_stored_view(gold.sql):
            for number in range(1, min(count, VARIANT_COUNT) + 1):
                if wanted := self._gold_on(gold, number):
                    yield number, wanted

    def _gold_on(self, gold: Gold[Restored], number: int) -> Answer | None:
        key = gold.version, gold.sql, number
        known = self._golds.get(key)
        if known is None:
            try:
                known = self._as_gold(gold, number, gold.sql)
            except QueryError:
                known = False
            size = known.size_bytes if isinstance(known, Answer) else 0
            self._golds.put(key, known, _ENTRY_BYTES + len(gold.sql) + size)
        return known if isinstance(known, Answer) else None

    def _as_gold(self, gold: Gold[Restored], number: int, sql: str) -> Answer:
        # Half of a candidate's budget, so that what is as slow as gold is not refused for it.
        budget = Budget(float("inf"), self._limits.budget_beside(0, 0).cpu_s / 2)
        answer = self._run(gold.version, number, budget, Phase.GOLD, sql)
        if len(answer.rows) == _MOST_ROWS:
            raise QueryError(Status.LIMIT, "the result was cut")
        return answer

    def _difference(
        self,
        gold: Gold[Restored],
        number: int,
        wanted: Answer,
        sql: str,
        got: Answer,
        run: Callable[[str], Answer],
        difference: Callable[[OnVariant, Answer], str | None],
    ) -> str | None:
        """None also where gold is ambiguous, which is dear to find out, and so is asked last."""

        def ask(probe: str) -> list[Row]:
            return self._as_gold(gold, number, probe).rows

        outline = outline_of(gold.sql, POSTGRES)
        if not outline.ordered and same_bag(wanted.rows, got.rows):
            return difference(OnVariant(wanted, None, run), got)
        ties = find_ties(outline, wanted, ask)
        if not (how := difference(OnVariant(wanted, ties, run), got)):
            return None
        of_nothing = self._gold_on(gold, _NO_ROWS)
        facts = tolerances.GoldFacts(
            aggregates=tolerances.aggregates(gold.sql),
            ranks=bool(_RANKS.search(gold.sql)),
            of_nothing=of_nothing.rows if of_nothing else None,
            real_count=len(gold.answer.rows),
        )
        if tolerances.is_tolerated(facts, wanted.rows, sql, got, run, POSTGRES):
            return None
        with contextlib.suppress(QueryError):
            broken = with_inner_ties_broken(single_query(gold.sql, POSTGRES), dialect=POSTGRES)
            if not all(same_bag(wanted.rows, ask(other)) for other in broken):
                return None
        return how

    def _is_memorised(
        self, gold: Gold[Restored], count: int, sql: str, *, is_unchecked: bool
    ) -> bool:
        """No value changes in a subset, so `SELECT 'Ann' FROM t WHERE id = 7` passes them all."""
        version, rows = gold.version, gold.answer.rows
        if is_unchecked and (reads := self._databases.reads(version, sql)) < Reads.DATA:
            return reads < self._databases.reads(version, gold.sql)
        if not is_unchecked and (len(set(rows)) != 1 or self._takes_other_values(gold, count)):
            return False  # which spares most matches the parser
        if not rows or tolerances.spells_out(gold.sql, rows):
            return False
        # Where gold finds nothing in the sample, a test of a table's size hides any constant.
        if is_unchecked and _quotes(sql, rows):
            return True
        return self._selects_constants(gold._replace(sql=sql)) and not self._selects_constants(gold)

    def _takes_other_values(self, gold: Gold[Restored], count: int) -> bool:
        """For a gold query with one distinct row. A constant has then failed already."""
        real, aggregates = gold.answer.rows[0], tolerances.aggregates(gold.sql)
        return any(
            real not in wanted.rows and says_something(wanted.rows, aggregates)
            for _, wanted in self._on_each(gold, count)
        )

    def _selects_constants(self, query: Gold[Restored]) -> bool:
        layout = self._databases.layout(query.version)
        # A function of the dump's may read any table, so it is made to look as if it took a column.
        sql = with_argument(query.sql, layout.functions, "sqlverdict_column")
        found = projections_of(sql, query.answer.width, layout.column_names, POSTGRES)
        return {one.kind for one in found or ()} == {Kind.CONSTANT}


def _quotes(sql: str, rows: list[Row]) -> bool:
    """Whether each value is a literal of the query's. Any query may hold a 0 or a 1."""
    cells = {cell for row in rows for cell in row} - {None, 0, 1}
    texts = {cell for cell in cells if isinstance(cell, str)}
    figures = [(cell,) for cell in cells - texts]
    if figures and not tolerances.is_a_spelt_figure(sql, figures):
        return False
    return bool(cells) and all("'" + text.replace("'", "''") + "'" in sql for text in texts)


def _first_rows(rows: Iterator[Row]) -> Iterator[Row]:
    return islice(rows, _MOST_ROWS)


def _divides_by_nothing(error: QueryError, gold: Gold[Restored], wanted: Answer) -> bool:
    """Where gold, with its NULLIF or its avg(), has a NULL that the real rows do not give it."""

    def has_null(answer: Answer) -> bool:
        return any(None in row for row in answer.rows)

    is_blank = not says_something(wanted.rows) or (has_null(wanted) and not has_null(gold.answer))
    return is_blank and error.detail == "division by zero"


def _storable(cell: object) -> object:
    return str(cell) if isinstance(cell, int) and cell.bit_length() > 63 else cell
