"""Runs a candidate that matched on the real database on that gold's variants."""

import contextlib
import re
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

from sqlverdict.answer import Answer, QueryError, Row
from sqlverdict.compare.rows import fits
from sqlverdict.compare.ties import find_ties
from sqlverdict.compare.wording import show_rows
from sqlverdict.engines.cpu_timer import Phase
from sqlverdict.engines.limits import Budget
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.variants.mutants import with_inner_ties_broken, with_ties_kept
from sqlverdict.engines.sqlite.variants.search import Variant, same_bag, says_something
from sqlverdict.engines.sqlite.variants.store import Built, Variants
from sqlverdict.sql.outline import outline_of
from sqlverdict.sql.statement import single_query

#: How a result differs from gold's on a variant, under the request's rule. None for a match.
Difference = Callable[[Variant, Answer], str | None]

UNCHECKED = "not checked on variants"

_MOST_ROWS = 100_000

#: Runs a query on the variant. Raises QueryError.
Run = Callable[[str], Answer]

_AGGREGATE = re.compile(r"\b(?:count|sum|total|avg|min|max)\s*\(", re.IGNORECASE)


class Outcome(NamedTuple):
    checked: int
    #: The number of the variant on which the candidate differed, from 1.
    counterexample: int | None = None
    detail: str | None = None


class Checker:
    def __init__(self, sandbox: Sandbox, variants: Variants) -> None:
        self._sandbox = sandbox
        self._variants = variants
        self._serial = count()

    def check(self, built: Built, sql: str, budget: Budget, difference: Difference) -> Outcome:
        sql = single_query(sql)
        for checked, (variant, run) in enumerate(self._on_each(built, budget), start=1):
            try:
                got = run(sql)
            except QueryError as error:
                # Also for a timeout or a table that variants lack: a candidate could choose either.
                return _refuted(checked, variant, f"failed: {error.detail}")
            gold = variant.gold.rows
            how = None if got.rows == gold else difference(variant, got)
            if how and not is_pardoned(built, gold, sql, got, run):
                # With one row on each side, the rows themselves say it all.
                how = f"; {how}" if max(len(got.rows), len(gold)) > 1 else ""
                return _refuted(checked, variant, f"returned {show_rows(got.rows)}{how}")
        return passed(built)

    def results(self, built: Built, sql: str, budget: Budget) -> list[tuple[list[Row], list[Row]]]:
        """Gold's rows and the candidate's on each variant. Empty if it fails on one."""
        sql = single_query(sql)
        try:
            return [(one.gold.rows, run(sql).rows) for one, run in self._on_each(built, budget)]
        except QueryError:
            return []

    def _on_each(self, built: Built, budget: Budget) -> Iterator[tuple[Variant, Run]]:
        # A prepared statement carries its count of steps over, so each pass prepares its own.
        mark = f"\n/* {next(self._serial)} */"

        def run(sql: str) -> Answer:
            return self._sandbox.run(connection, sql + mark, budget, Phase.CANDIDATE, _first_rows)

        for variant in built.variants:
            connection = self._variants.connection(variant)
            yield variant, run


def passed(built: Built) -> Outcome:
    if built.why_unchecked:
        return Outcome(0, None, f"{UNCHECKED}: {built.why_unchecked}")
    return Outcome(len(built.variants))


def _first_rows(rows: Iterator[Row]) -> Iterator[Row]:
    return islice(rows, _MOST_ROWS)


def _refuted(checked: int, variant: Variant, what: str) -> Outcome:
    gold = show_rows(variant.gold.rows)
    detail = f"on variant {variant.number}, gold returned {gold} and the candidate {what}"
    return Outcome(checked, variant.number, detail)


def is_pardoned(built: Built, gold: list[Row], sql: str, got: Answer, run: Run) -> bool:
    if _is_nothing(built, gold, sql, got.rows):
        return True
    if not gold or not got.rows:
        return not _with_values(gold + got.rows)
    with contextlib.suppress(QueryError):
        return (
            _leaves_out_blanks_or_repeats(gold, got.rows)
            or _is_cut(built, gold, sql, got, run)
            or (built.ranks and _takes_one_of_a_tie(gold, sql, got.rows, run))
        )
    return False


def _is_nothing(built: Built, gold: list[Row], sql: str, got: list[Row]) -> bool:
    """Of nothing, the sum is NULL or 0, and the largest is NULL or no row. A stored 0 counts."""

    def is_blank(rows: list[Row], aggregates: bool) -> bool:
        return len(rows) <= 1 and not says_something(rows, aggregates)

    if not got and gold == built.of_nothing:
        return True  # such as the ELSE of a comparison of two counts
    return is_blank(gold, built.aggregates) and is_blank(got, bool(_AGGREGATE.search(sql)))


def _with_values(rows: list[Row]) -> list[Row]:
    return [row for row in rows if any(cell is not None for cell in row)]


def _leaves_out_blanks_or_repeats(gold: list[Row], got: list[Row]) -> bool:
    if len(got) >= len(gold):
        return False
    once_each = list(dict.fromkeys(gold))
    return any(same_bag(rows, got) for rows in (once_each, *map(_with_values, (gold, once_each))))


def _is_cut(built: Built, gold: list[Row], sql: str, got: Answer, run: Run) -> bool:
    """Whether the candidate's own LIMIT is all that parts it from gold."""
    if not (outline := outline_of(sql)).limited:
        return False
    if not outline.ordered:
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
