"""Runs a candidate that matched on the real database on variants, and says if it was luck."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice

from sqlverdict.answer import Answer, QueryError, Row, says_something
from sqlverdict.caches import SharedCache
from sqlverdict.compare.rows import fits
from sqlverdict.compare.ties import find_ties
from sqlverdict.compare.wording import show_rows
from sqlverdict.engines.base import Gold, NoVariantsError, OnVariant, Outcome, Variants
from sqlverdict.engines.limits import Budget, Limits, Phase
from sqlverdict.engines.sqlite.connection import InMemory, Snapshot
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.variants import store
from sqlverdict.engines.sqlite.variants.images import Image, Viewer
from sqlverdict.engines.sqlite.variants.mutants import with_inner_ties_broken, with_ties_kept
from sqlverdict.engines.sqlite.variants.search import Variant, same_bag
from sqlverdict.sql.outline import outline_of
from sqlverdict.sql.statement import quote_name, single_query

_MOST_ROWS = 100_000
_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"

#: Runs a query on the variant. Raises QueryError.
Run = Callable[[str], Answer]

_AGGREGATE = re.compile(r"\b(?:count|sum|total|avg|min|max)\s*\(", re.IGNORECASE)

# However few were asked for: an honest answer stops the search at once.
_VARIANTS = 16
# The variants of real rows, of which there are two, may well give the real answer.
_REPEATS_THAT_PROVE = 3
# Numbers that the query only compares with, as in `id IN (3, 7)`, where the data picks one.
_COMPARED = re.compile(r"(?:[=<>]|\bBETWEEN\s[\d\s.]+AND)\s*[\d.]+|\bIN\s*\([\d\s.,]+\)", re.I)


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
            built = built._replace(real_count=None)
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
            if how and not _is_tolerated(built, wanted, sql, got, run):
                # With one row on each side, the rows themselves say it all.
                gave = show_rows(got.rows) + (f"; {how}" * (max(len(got.rows), len(wanted)) > 1))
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
                variants = filter(None, islice(stream.variants, count))
                return store.why_unchecked(variants, gold.answer, stream.analysis.aggregates)
        except NoVariantsError as error:
            return str(error)

    def is_constant(
        self, query: Gold[Snapshot], is_written_out: bool, matches: Callable[[Answer], bool]
    ) -> tuple[bool, int]:
        """The variants are built for the query itself, so its own conditions find rows on them."""
        sql, rows = query.sql, query.answer.rows
        try:
            with self._store.stream(query, Phase.CANDIDATE) as stream:
                is_spelt = is_written_out or _spells_out(sql, rows)
                return _is_constant(stream, query, is_spelt, matches)
        except NoVariantsError as error:
            # Its text is then all that can be judged.
            is_a_figure = _are_figures(rows) and _spells_out(_COMPARED.sub(" ", sql), rows)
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
        raise NoVariantsError(built.why_unchecked or store.NONE_WILL_DO)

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


def _is_tolerated(built: store.Built, gold: list[Row], sql: str, got: Answer, run: Run) -> bool:
    """Whether the difference lies in how a result is reported, and not in the query's logic."""
    if not got.rows and gold == built.of_nothing:
        return True  # such as the ELSE of a comparison of two counts
    if _is_blank(gold, built.aggregates) and _is_blank(got.rows, bool(_AGGREGATE.search(sql))):
        return True
    if not gold or not got.rows:
        return not _with_values(gold + got.rows)
    with contextlib.suppress(QueryError):
        return (
            (built.real_count is not None and _leaves_out_blanks_or_repeats(gold, got.rows))
            or _is_cut(built, gold, sql, got, run)
            or (built.ranks and _takes_one_of_a_tie(gold, sql, got.rows, run))
        )
    return False


def _is_blank(rows: list[Row], aggregates: bool) -> bool:
    """Of nothing, the sum is NULL or 0, and the largest is NULL or no row. A stored 0 counts."""
    return len(rows) <= 1 and not says_something(rows, aggregates)


def _with_values(rows: list[Row]) -> list[Row]:
    return [row for row in rows if any(cell is not None for cell in row)]


def _leaves_out_blanks_or_repeats(gold: list[Row], got: list[Row]) -> bool:
    if len(got) >= len(gold):
        return False
    once_each = list(dict.fromkeys(gold))
    return any(same_bag(rows, got) for rows in (once_each, *map(_with_values, (gold, once_each))))


def _is_cut(built: store.Built, gold: list[Row], sql: str, got: Answer, run: Run) -> bool:
    """Whether the candidate's own LIMIT is all that parts it from gold."""
    if not (outline := outline_of(sql)).limited:
        return False
    if not outline.ordered:
        if built.real_count is None:
            return False
        # A cap that the real result stays under chooses no rows, so it can hide no mistake.
        is_a_cap = built.real_count < len(got.rows) < len(gold) and not outline.offset_query
        uncut = run(outline.uncut or sql).rows if is_a_cap else []
        return is_a_cap and (same_bag(gold, uncut) or _leaves_out_blanks_or_repeats(gold, uncut))
    if not (ties := find_ties(outline, got, lambda probe: run(probe).rows)):
        return False
    # Gold returns all that tie for first place, or its own choice of two that it compares.
    is_whole = len(got.rows) < len(gold) and not ties.exhaustive
    is_a_draw = not built.ranks and ties.most_rows == 2 and len(gold) == 1
    return (is_whole or is_a_draw) and any(
        fits(one, gold, ordered=False, tolerant=True) for one in ties.accepting(len(gold))
    )


def _takes_one_of_a_tie(gold: list[Row], sql: str, got: list[Row], run: Run) -> bool:
    """By row_number() or by a subquery's LIMIT, where gold returns all that tie."""
    if len(got) >= len(gold):
        return False
    if (ranked := with_ties_kept(sql)) and same_bag(gold, run(ranked).rows):
        return True
    choices = [set(run(broken).rows) for broken in with_inner_ties_broken(sql, sorted_only=True)]
    return bool(choices) and choices[0] != choices[1] and set(got).union(*choices) <= set(gold)


def _is_constant(
    stream: store.VariantStream,
    query: Gold[Snapshot],
    is_spelt: bool,
    matches: Callable[[Answer], bool],
) -> tuple[bool, int]:
    """And on how many variants it ran. `matches` compares a result with the task's rows."""
    sql, real = query.sql, query.answer
    is_a_figure = is_spelt and _are_figures(real.rows)
    selectable = _COMPARED.sub(" ", sql) + " 0"  # a figure times a test that fails
    # Of a column with few values, a list may vary only in its order and its repeats.
    key = tuple if len(real.rows) > 1 and not is_spelt else frozenset
    wanted, others, repeats, tried = key(real.rows), set(), 0, 0
    results = (variant.gold for variant in islice(stream.variants, _VARIANTS) if variant)
    empty = Answer(real.columns, stream.of_nothing or [])
    for tried, result in enumerate(chain([empty], results)):
        if not _with_values(result.rows):
            continue
        if key(result.rows) == wanted or matches(result):
            repeats += 1
        elif not (is_a_figure and _spells_out(selectable, result.rows)):
            others.add(key(result.rows))
        # One other result may be the ELSE of a test that only the real database passes.
        if others and (repeats or len(others) > 1 or not is_spelt):
            return False, tried
    if not _with_values(real.rows):
        # Perhaps no row could be made that passes its conditions.
        return not (stream.analysis.conditions or stream.analysis.pairs), tried
    return is_spelt or repeats >= _REPEATS_THAT_PROVE, tried


def _are_figures(rows: list[Row]) -> bool:
    """A test may choose between two words, or 0 and 1. A figure that it chooses was memorised."""
    return not any(isinstance(cell, str | bytes) or cell in (0, 1) for row in rows for cell in row)


def _spells_out(sql: str, rows: list[Row]) -> bool:
    """Whether every value of the result stands in the query's text."""
    numbers = {float(number) for number in re.findall(r"(?<![\w.])\d+(?:\.\d*)?", sql)}
    numbers |= {int(digits, 16) for digits in re.findall(r"(?i)\b0x([\da-f]{1,16})", sql)}
    if any(isinstance(cell, bytes) and cell.hex() not in sql.lower() for r in rows for cell in r):
        return False
    return bool(_with_values(rows)) and all(
        cell.replace("'", "''") in sql if isinstance(cell, str) else abs(cell) in numbers
        for cell in {cell for row in rows for cell in row if isinstance(cell, str | int | float)}
    )
