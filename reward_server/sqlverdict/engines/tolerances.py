"""How a candidate may differ from gold on a variant, and what a variant can show, on any engine."""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sqlverdict.answer import Answer, QueryError, Row, says_something
from sqlverdict.compare.rows import fits, same_bag
from sqlverdict.compare.ties import find_ties
from sqlverdict.compare.wording import show_rows
from sqlverdict.sql.outline import outline_of
from sqlverdict.sql.statement import SQLITE
from sqlverdict.sql.tie_breaks import with_inner_ties_broken, with_ties_kept

#: Runs a query on the variant. Raises QueryError.
Run = Callable[[str], Answer]

NONE_WILL_DO = "the gold query is ambiguous or fails on each that was tried"

_AGGREGATE = re.compile(r"\b(?:count|sum|total|avg|min|max)\s*\(", re.IGNORECASE)
# Numbers that the query only compares with, as in `id IN (3, 7)`, where the data picks one.
_COMPARED = re.compile(r"(?:[=<>]|\bBETWEEN\s[\d\s.]+AND)\s*[\d.]+|\bIN\s*\([\d\s.,]+\)", re.I)


class GoldFacts(NamedTuple):
    #: Whether gold selects an aggregate, so that its 0 may stand for no rows.
    aggregates: bool = False
    #: Whether gold sorts rows or takes an extreme, and so has its own say on what ties.
    ranks: bool = False
    #: Gold's result where no table has a row.
    of_nothing: list[Row] | None = None
    #: How many rows gold returns on the real database. None where that vouches for nothing.
    real_count: int | None = 0


def aggregates(sql: str) -> bool:
    return bool(_AGGREGATE.search(sql))


def shown(got: list[Row], wanted: list[Row], how: str) -> str:
    """With one row on each side, the rows themselves say it all."""
    return show_rows(got) + (f"; {how}" * (max(len(got), len(wanted)) > 1))


def why_unchecked(results: Iterable[list[Row]], real: Answer, aggregates: bool) -> str | None:
    """`results` are gold's on the variants. It takes no more of them than it needs."""
    has_any = has_telling = has_varied = False
    for rows in results:
        has_any = True
        has_telling = has_telling or says_something(rows, aggregates)
        has_varied = has_varied or not same_bag(rows, real.rows)
        if has_telling and has_varied:
            return None
    if not has_any:
        return NONE_WILL_DO
    if not has_telling:
        return "the gold query finds nothing on any"
    return "the gold query returns the same rows on all"


def is_tolerated(
    facts: GoldFacts, gold: list[Row], sql: str, got: Answer, run: Run, dialect: str = SQLITE
) -> bool:
    """Whether the difference lies in how a result is reported, and not in the query's logic."""
    if not got.rows and gold == facts.of_nothing:
        return True  # such as the ELSE of a comparison of two counts
    if _is_blank(gold, facts.aggregates) and _is_blank(got.rows, aggregates(sql)):
        return True
    if not gold or not got.rows:
        return not with_values(gold + got.rows)
    with contextlib.suppress(QueryError):
        return (
            (facts.real_count is not None and _leaves_out_blanks_or_repeats(gold, got.rows))
            or _is_cut(facts, gold, sql, got, run, dialect)
            or (facts.ranks and _takes_one_of_a_tie(gold, sql, got.rows, run, dialect))
        )
    return False


def _is_blank(rows: list[Row], aggregates: bool) -> bool:
    """Of nothing, the sum is NULL or 0, and the largest is NULL or no row. A stored 0 counts."""
    return len(rows) <= 1 and not says_something(rows, aggregates)


def with_values(rows: list[Row]) -> list[Row]:
    return [row for row in rows if any(cell is not None for cell in row)]


def _leaves_out_blanks_or_repeats(gold: list[Row], got: list[Row]) -> bool:
    if len(got) >= len(gold):
        return False
    once_each = list(dict.fromkeys(gold))
    return any(same_bag(rows, got) for rows in (once_each, *map(with_values, (gold, once_each))))


def _is_cut(
    facts: GoldFacts, gold: list[Row], sql: str, got: Answer, run: Run, dialect: str
) -> bool:
    """Whether the candidate's own LIMIT is all that parts it from gold."""
    if not (outline := outline_of(sql, dialect)).limited:
        return False
    if not outline.ordered:
        if facts.real_count is None:
            return False
        # A cap that the real result stays under chooses no rows, so it can hide no mistake.
        is_a_cap = facts.real_count < len(got.rows) < len(gold) and not outline.offset_query
        uncut = run(outline.uncut or sql).rows if is_a_cap else []
        return is_a_cap and (same_bag(gold, uncut) or _leaves_out_blanks_or_repeats(gold, uncut))
    if not (ties := find_ties(outline, got, lambda probe: run(probe).rows)):
        return False
    # Gold returns all that tie for first place, or its own choice of two that it compares.
    is_whole = len(got.rows) < len(gold) and not ties.exhaustive
    is_a_draw = not facts.ranks and ties.most_rows == 2 and len(gold) == 1
    return (is_whole or is_a_draw) and any(
        fits(one, gold, ordered=False, tolerant=True) for one in ties.accepting(len(gold))
    )


def _takes_one_of_a_tie(gold: list[Row], sql: str, got: list[Row], run: Run, dialect: str) -> bool:
    """By row_number() or by a subquery's LIMIT, where gold returns all that tie."""
    if len(got) >= len(gold):
        return False
    if (ranked := with_ties_kept(sql, dialect)) and same_bag(gold, run(ranked).rows):
        return True
    broken = with_inner_ties_broken(sql, sorted_only=True, dialect=dialect)
    choices = [set(run(one).rows) for one in broken]
    return bool(choices) and choices[0] != choices[1] and set(got).union(*choices) <= set(gold)


def are_figures(rows: list[Row]) -> bool:
    """A test may choose between two words, or 0 and 1. A figure that it chooses was memorised."""
    return not any(isinstance(cell, str | bytes) or cell in (0, 1) for row in rows for cell in row)


def spells_out(sql: str, rows: list[Row]) -> bool:
    """Whether every value of the result stands in the query's text."""
    numbers = {float(number) for number in re.findall(r"(?<![\w.])\d+(?:\.\d*)?", sql)}
    numbers |= {int(digits, 16) for digits in re.findall(r"(?i)\b0x([\da-f]{1,16})", sql)}
    if any(isinstance(cell, bytes) and cell.hex() not in sql.lower() for r in rows for cell in r):
        return False
    return bool(with_values(rows)) and all(
        cell.replace("'", "''") in sql if isinstance(cell, str) else abs(cell) in numbers
        for cell in {cell for row in rows for cell in row if isinstance(cell, str | int | float)}
    )


def is_a_spelt_figure(sql: str, rows: list[Row]) -> bool:
    return are_figures(rows) and spells_out(without_compared_numbers(sql), rows)


def without_compared_numbers(sql: str) -> str:
    return _COMPARED.sub(" ", sql)
