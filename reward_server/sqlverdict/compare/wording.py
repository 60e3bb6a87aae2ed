"""Says how a result differs from gold's."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from sqlverdict.answer import Row
from sqlverdict.compare.numbers import cluster_numbers
from sqlverdict.verdict import Cause

_ROWS_SHOWN = 3
_CELLS_SHOWN = 6
_CHARS_SHOWN = 40


class Difference(str):
    """A sentence for a person, with its cause for a program."""

    cause: Cause

    def __new__(cls, cause: Cause, sentence: str) -> Self:
        difference = super().__new__(cls, sentence)
        difference.cause = cause
        return difference


OTHER_ORDER = Difference(Cause.ROW_ORDER, "same rows, other order")


def other_count(count: int, expected: int, noun: str, *, at_least: bool = False) -> Difference:
    plural = "" if count == 1 else "s"
    sentence = f"{'at least ' if at_least else ''}{count:,} {noun}{plural}, expected {expected:,}"
    return Difference(Cause.COLUMN_COUNT if noun == "column" else Cause.ROW_COUNT, sentence)


def other_values(gold: Sequence[Row], rows: Sequence[Row], *, tolerant: bool) -> Difference:
    """Names a row that only the candidate has and one that only gold has."""
    if tolerant and (clusters := cluster_numbers(*gold, *rows)).tight:
        gold, rows = clusters.apply(gold), clusters.apply(rows)
    # Rows that differ only in column order are not where the fault lies, unless all rows do.
    for key in (frozenset, tuple):
        wanted, got = Counter(map(key, gold)), Counter(map(key, rows))
        extra = next((row for row in rows if got[key(row)] > wanted[key(row)]), None)
        missing = next((row for row in gold if wanted[key(row)] > got[key(row)]), None)
        if extra and missing:
            example = f"returned {show_row(extra)}, expected {show_row(missing)}"
            return Difference(Cause.VALUES, f"other values: {example}")
    return Difference(Cause.VALUES, "other values")


def show_rows(rows: Sequence[Row]) -> str:
    more = f" and {len(rows) - _ROWS_SHOWN:,} more" if len(rows) > _ROWS_SHOWN else ""
    return ", ".join(map(show_row, rows[:_ROWS_SHOWN])) + more if rows else "no rows"


def show_row(row: Row) -> str:
    more = ", ..." if len(row) > _CELLS_SHOWN else ""
    return f"({', '.join(map(_show_cell, row[:_CELLS_SHOWN]))}{more})"


def _show_cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, str | bytes):
        return repr(value)
    start = value[:_CHARS_SHOWN]
    shown = f"x'{start.hex()}'" if isinstance(start, bytes) else repr(start)
    return shown + ("..." if len(value) > _CHARS_SHOWN else "")
