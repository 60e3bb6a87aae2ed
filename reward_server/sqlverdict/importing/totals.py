"""A last row of totals that no word marks, which only its numbers give away."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlverdict.importing.keys import is_id_like

#: A sheet adds up what it holds, and saves what it shows.
_ROUNDING = 1e-3


class Ending(NamedTuple):
    """A column's last value, and the rows above it."""

    name: str
    last: Any
    is_full: bool
    total: float
    #: How many of them are not zero.
    terms: int

    def is_sum(self, tolerance: float, times: int = 1) -> bool:
        if not isinstance(self.last, int | float) or is_id_like(self.name):
            return False
        is_close = math.isclose(self.last * times, self.total, rel_tol=tolerance)
        return is_close and self.terms > times and self.last != 0


def is_total(columns: Sequence[Ending]) -> Literal["yes", "perhaps", "no"]:
    """Yes if it has nothing but sums, and lacks a cell that every other row has."""
    filled = [one for one in columns if one.last]
    lacks = any(one.last is None and one.is_full for one in columns)
    if lacks and filled and all(one.is_sum(1e-9) for one in filled):
        return "yes"
    if any(one.is_sum(_ROUNDING) for one in filled):
        return "perhaps"
    # Above a grand total, subtotals count everything twice.
    is_bare = any(one.last is None for one in columns)
    return "perhaps" if is_bare and any(one.is_sum(_ROUNDING, 2) for one in filled) else "no"
