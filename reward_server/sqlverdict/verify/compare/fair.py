"""The `fair` and `loose` rules."""

from collections.abc import Callable, Sequence

from sqlverdict.verify.compare.numbers import to_two_places
from sqlverdict.verify.compare.rows import Expected, fits
from sqlverdict.verify.compare.wording import OTHER_ORDER, other_count, other_values
from sqlverdict.verify.sandbox import Answer, Row


def width_difference(gold: Answer, candidate: Answer, *, loose: bool) -> str | None:
    if candidate.width == gold.width or (loose and candidate.width > gold.width):
        return None
    return other_count(candidate.width, gold.width, "column")


def row_difference(
    gold: Sequence[Row],
    rows: Sequence[Row],
    *,
    loose: bool,
    ordered: bool,
    limited: bool,
    tied_results: Callable[[], list[Expected]],
) -> str | None:
    """None for a match. `tied_results` costs queries, so it is asked only where it can matter."""

    def fit(expected: Expected, ordered: bool) -> bool:
        if fits(expected, rows, ordered=ordered, tolerant=True):
            return True
        if not loose or len(rows) != sum(expected.places):
            return False
        # Tried second, since rounding can part two floats that `fair` holds equal.
        rounded = expected._replace(rows=to_two_places(expected.rows))
        return fits(rounded, to_two_places(rows), ordered=ordered, tolerant=True)

    own = Expected.of_rows(gold)
    if fit(own, ordered):
        return None
    same_bag = ordered and fit(own, ordered=False)
    if same_bag or (limited and len(rows) >= len(gold)):
        tied = tied_results()
        if any(fit(expected, ordered) for expected in tied):
            return None
        if same_bag or (ordered and any(fit(expected, ordered=False) for expected in tied)):
            return OTHER_ORDER
    if len(rows) != len(gold):
        return other_count(len(rows), len(gold), "row")
    return other_values(gold, rows, tolerant=True)
