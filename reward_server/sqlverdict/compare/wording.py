"""Says how a result differs from gold's."""

import os
from collections.abc import Sequence
from operator import length_hint
from typing import Any, Self

from sqlverdict.answer import Row
from sqlverdict.verdict import Cause

_ROWS_SHOWN = 3
_CELLS_SHOWN = 6
_CHARS_SHOWN = 40
_CHARS_BEFORE_A_DIFFERENCE = 15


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


def other_values(example: str = "") -> Difference:
    return Difference(Cause.VALUES, f"other values: {example}" if example else "other values")


def show_rows(rows: Sequence[Row]) -> str:
    more = f" and {len(rows) - _ROWS_SHOWN:,} more" if len(rows) > _ROWS_SHOWN else ""
    return ", ".join(map(show_row, rows[:_ROWS_SHOWN])) + more if rows else "no rows"


def show_row(row: Row, column: int = 0, start: int = 0) -> str:
    """Its first cells, but always that of `column`, whose text is shown from `start`."""
    if len(row) <= _CELLS_SHOWN and not start:
        return f"({', '.join(map(_show_cell, row))})"
    places = [*range(min(len(row), _CELLS_SHOWN))]
    if column >= _CELLS_SHOWN:
        places[-2:] = [-1, column]
    cells = ("..." if at < 0 else _show_cell(row[at], start * (at == column)) for at in places)
    more = ", ..." if places[-1] < len(row) - 1 else ""
    return f"({', '.join(cells)}{more})"


def is_shown_whole(row: Row) -> bool:
    return len(row) <= _CELLS_SHOWN and max(map(length_hint, row), default=0) <= _CHARS_SHOWN


def show_apart(row: Row, column: int, other: Row, other_column: int) -> tuple[str, str]:
    """Two rows that differ in these columns, shortened so that the difference stays."""
    start = start_of_difference(row[column], other[other_column], _CHARS_SHOWN)
    return show_row(row, column, start), show_row(other, other_column, start)


def start_of_difference(one: Any, other: Any, shown: int) -> int:
    """From where to show two long values, if only so many characters are shown."""
    if type(one) is not type(other) or not isinstance(one, str | bytes):
        return 0
    both: list[Any] = [one, other]
    common = len(os.path.commonprefix(both))  # noqa: RUF071 (they are not paths)
    return common - _CHARS_BEFORE_A_DIFFERENCE if common >= shown else 0


def _show_cell(value: Any, start: int = 0) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, str | bytes):
        return repr(value)
    part = value[start : start + _CHARS_SHOWN]
    shown = f"x'{part.hex()}'" if isinstance(part, bytes) else repr(part)
    return "..." * (start > 0) + shown + "..." * (len(value) > start + _CHARS_SHOWN)
