"""Runs a candidate that matched on the real database on variants, and says if it was luck."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice

from sqlverdict.answer import Answer, QueryError, Row, says_something
from sqlverdict.caches import SharedCache
from sqlverdict.compare.wording import show_rows
from sqlverdict.engines.base import Gold, NoVariantsError, OnVariant, Outcome, Variants
from sqlverdict.engines.limits import Budget, Limits, Phase
from sqlverdict.engines.sqlite.connection import InMemory, Snapshot
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.variants import store
from sqlverdict.engines.sqlite.variants.images import Image, Viewer
from sqlverdict.engines.sqlite.variants.search import Variant
from sqlverdict.engines.tolerances import (
    NONE_WILL_DO,
    Run,
    are_figures,
    is_a_spelt_figure,
    is_tolerated,
    shown,
    spells_out,
    why_unchecked,
    with_values,
    without_compared_numbers,
)
from sqlverdict.sql.statement import quote_name, single_query

_MOST_ROWS = 100_000
_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"

# However few were asked for: an honest answer stops the search at once.
_VARIANTS = 16
# The variants of real rows, of which there are two, may well give the real answer.
_REPEATS_THAT_PROVE = 3


class SqliteVariants(Variants[Snapshot]):
    def __init__(self, sandbox: Sandbox, limits: Limits, shared: SharedCache) -> None:
        self._sandbox = sandbox
        self._store = store.VariantStore(sandbox, limits, shared)
        self._viewer = Viewer(sandbox, limits)
        self._serial = itertools.count()

    def are_needed(self, gold: Gold[Snapshot]) -> bool:
        """For a `db_sql` on which any wrong query could give gold's answer."""
        version = gold.version
        return type(version) is InMemory and not (
            version.has_rows and says_something(gold.answer.rows)
        )

    def check(
        self,
        gold: Gold[Snapshot],
        count: int,
        sql: str,
        budget: Budget,
        difference: Callable[[OnVariant, Answer], str | None],
    ) -> Outcome:
        built = self._store.of(gold, count)
        if self.are_needed(gold):
            built = built._replace(facts=built.facts._replace(real_count=None))
        to_run = () if sql == gold.sql else self._on_each(built, budget)
        sql = single_query(sql)
        for checked, (variant, run) in enumerate(to_run, start=1):
            wanted = variant.gold.rows
            try:
                got = run(sql)
            except QueryError as error:
                # Also for a timeout or a table that variants lack: a candidate could choose either.
                return Outcome(checked, None, variant.number, show_rows(wanted), error.detail, True)
            if got.rows == wanted:
                continue
            how = difference(OnVariant(variant.gold, variant.ties, run), got)
            if how and not is_tolerated(built.facts, wanted, sql, got, run):
                gave = shown(got.rows, wanted, how)
                return Outcome(checked, None, variant.number, show_rows(wanted), gave)
        return Outcome(0 if built.why_unchecked else len(built.variants), built.why_unchecked)

    def results(
        self, gold: Gold[Snapshot], count: int, sql: str, budget: Budget
    ) -> list[tuple[list[Row], list[Row]]]:
        on_each, sql = self._on_each(self._store.of(gold, count), budget), single_query(sql)
        try:
            return [(one.gold.rows, run(sql).rows) for one, run in on_each]
        except QueryError:
            return []

    def why_unchecked(self, gold: Gold[Snapshot], count: int) -> str | None:
        """As `check` would say, but the first two variants usually settle it."""
        try:
            with self._store.stream(gold) as stream:
                results = (one.gold.rows for one in islice(stream.variants, count) if one)
                return why_unchecked(results, gold.answer, stream.analysis.aggregates)
        except NoVariantsError as error:
            return str(error)

    def is_constant(
        self, query: Gold[Snapshot], is_written_out: bool, matches: Callable[[Answer], bool]
    ) -> tuple[bool, int]:
        """The variants are built for the query itself, so its own conditions find rows on them."""
        sql, rows = query.sql, query.answer.rows
        try:
            with self._store.stream(query, Phase.CANDIDATE) as stream:
                is_spelt = is_written_out or spells_out(sql, rows)
                return _is_constant(stream, query, is_spelt, matches)
        except NoVariantsError as error:
            # Its text is then all that can be judged.
            is_a_figure = is_a_spelt_figure(sql, rows)
            return is_written_out or is_a_figure or isinstance(error, store.ReadsNothingError), 0

    def export(self, gold: Gold[Snapshot], number: int) -> bytes:
        return b"".join(self._image(gold, number).pages)

    def tables(self, gold: Gold[Snapshot], number: int, budget: Budget) -> dict[str, Answer]:
        connection = self._viewer.show(self._image(gold, number))
        run = partial(self._sandbox.run, connection, budget=budget, phase=Phase.GOLD)
        return {name: run(f"SELECT * FROM {quote_name(name)}") for (name,) in run(_TABLES).rows}

    def _image(self, gold: Gold[Snapshot], number: int) -> Image:
        built = self._store.of(gold, number)
        if found := [one for one in built.variants if one.number == number]:
            return found[0].image
        raise NoVariantsError(built.why_unchecked or NONE_WILL_DO)

    def _on_each(self, built: store.Built, budget: Budget) -> Iterator[tuple[Variant, Run]]:
        # A prepared statement carries its count of steps over, so each pass prepares its own.
        mark = f"\n/* {next(self._serial)} */"

        def run(sql: str) -> Answer:
            return self._sandbox.run(connection, sql + mark, budget, Phase.CANDIDATE, _first_rows)

        for variant in built.variants:
            connection = self._viewer.show(variant.image)
            yield variant, run


def _first_rows(rows: Iterator[Row]) -> Iterator[Row]:
    return islice(rows, _MOST_ROWS)


def _is_constant(
    stream: store.VariantStream,
    query: Gold[Snapshot],
    is_spelt: bool,
    matches: Callable[[Answer], bool],
) -> tuple[bool, int]:
    """And on how many variants it ran. `matches` compares a result with the task's rows."""
    sql, real = query.sql, query.answer
    is_a_figure = is_spelt and are_figures(real.rows)
    selectable = without_compared_numbers(sql) + " 0"  # a figure times a test that fails
    # Of a column with few values, a list may vary only in its order and its repeats.
    key = tuple if len(real.rows) > 1 and not is_spelt else frozenset
    wanted, others, repeats, tried = key(real.rows), set(), 0, 0
    results = (variant.gold for variant in islice(stream.variants, _VARIANTS) if variant)
    empty = Answer(real.columns, stream.of_nothing or [])
    for tried, result in enumerate(chain([empty], results)):
        if not with_values(result.rows):
            continue
        if key(result.rows) == wanted or matches(result):
            repeats += 1
        elif not (is_a_figure and spells_out(selectable, result.rows)):
            others.add(key(result.rows))
        # One other result may be the ELSE of a test that only the real database passes.
        if others and (repeats or len(others) > 1 or not is_spelt):
            return False, tried
    if not with_values(real.rows):
        # Perhaps no row could be made that passes its conditions.
        return not (stream.analysis.conditions or stream.analysis.pairs), tried
    return is_spelt or repeats >= _REPEATS_THAT_PROVE, tried
