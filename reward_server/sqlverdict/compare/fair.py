"""The `fair` and `loose` rules."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlverdict.answer import Answer, Row
from sqlverdict.compare.numbers import roundings
from sqlverdict.compare.rows import Expected, fitting_columns
from sqlverdict.compare.wording import OTHER_ORDER, other_count, other_values


def width_difference(gold: Answer, candidate: Answer, *, loose: bool) -> str | None:
    if candidate.width == gold.width or (loose and candidate.width > gold.width):
        return None
    return other_count(candidate.width, gold.width, "column")


class Fit(NamedTuple):
    #: None for a match.
    difference: str | None
    #: The candidate's column for each of gold's, if the rows are right apart from their order.
    columns: list[int] | None = None


def fit_rows(
    gold: Sequence[Row],
    rows: Sequence[Row],
    *,
    loose: bool,
    ordered: bool,
    limited: bool,
    tied_results: Callable[[], list[Expected]],
) -> Fit:
    """`tied_results` costs queries, so it is asked only where it can matter."""

    def fit(results: list[Expected], ordered: bool) -> list[int] | None:
        for expected in results:
            columns = fitting_columns(expected, rows, ordered=ordered, tolerant=True)
            if columns is None and loose and len(rows) == sum(expected.places):
                # Tried second, since rounding can part two floats that `fair` holds equal.
                for wanted, got in roundings(expected.rows, rows):
                    rounded = expected._replace(rows=wanted)
                    if columns := fitting_columns(rounded, got, ordered=ordered, tolerant=True):
                        break
            if columns is not None:
                return columns
        return None

    own = [Expected.of_rows(gold)]
    if (columns := fit(own, ordered)) is not None:
        return Fit(None, columns)
    same_bag = fit(own, ordered=False) if ordered else None
    if same_bag or (limited and len(rows) >= len(gold)):
        tied = tied_results()
        if columns := fit(tied, ordered):
            return Fit(None, columns)
        if ordered and (columns := same_bag or fit(tied, ordered=False)):
            return Fit(OTHER_ORDER, columns)
    if len(rows) != len(gold):
        return Fit(other_count(len(rows), len(gold), "row"))
    return Fit(other_values(gold, rows, tolerant=True))


def row_difference(
    gold: Sequence[Row],
    rows: Sequence[Row],
    *,
    loose: bool,
    ordered: bool,
    limited: bool,
    tied_results: Callable[[], list[Expected]],
) -> str | None:
    """None for a match."""
    return fit_rows(
        gold, rows, loose=loose, ordered=ordered, limited=limited, tied_results=tied_results
    ).difference
