"""Says to a person how a result differs from gold's."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlverdict.answer import Row
from sqlverdict.compare.numbers import cluster_numbers

OTHER_ORDER = "same rows, other order"

_ROWS_SHOWN = 3
_CELLS_SHOWN = 6
_CHARS_SHOWN = 40


def other_count(count: int, expected: int, noun: str, *, at_least: bool = False) -> str:
    plural = "" if count == 1 else "s"
    return f"{'at least ' if at_least else ''}{count:,} {noun}{plural}, expected {expected:,}"


def other_values(gold: Sequence[Row], rows: Sequence[Row], *, tolerant: bool) -> str:
    """Names a row that only the candidate has and one that only gold has."""
    if tolerant and (clusters := cluster_numbers(*gold, *rows)).tight:
        gold, rows = clusters.apply(gold), clusters.apply(rows)
    # Rows that differ only in column order are not where the fault lies, unless all rows do.
    for key in (frozenset, tuple):
        wanted, got = Counter(map(key, gold)), Counter(map(key, rows))
        extra = next((row for row in rows if got[key(row)] > wanted[key(row)]), None)
        missing = next((row for row in gold if wanted[key(row)] > got[key(row)]), None)
        if extra and missing:
            return f"other values: returned {show_row(extra)}, expected {show_row(missing)}"
    return "other values"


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
