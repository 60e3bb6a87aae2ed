"""When two numbers count as the same."""

import math
from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from itertools import chain
from typing import Any, NamedTuple

from sqlverdict.verify.sandbox import Row

RELATIVE_TOLERANCE = 1e-9

_HUNDREDTH = Decimal("0.01")


class Clusters(NamedTuple):
    """Numbers that are nearly equal, each mapped to one of them, so that they hash alike."""

    stand_in: dict[float, float]
    #: False if a chain of near numbers joined two that are not near each other.
    tight: bool

    def apply(self, rows: Sequence[Row]) -> Sequence[Row]:
        get = self.stand_in.get
        return [tuple(map(get, row, row)) for row in rows] if self.stand_in else rows


def same_value(one: Any, other: Any) -> bool:
    if one == other:
        return True
    kinds = {type(one), type(other)}
    return (
        float in kinds
        and kinds <= {int, float}
        and math.isclose(one, other, rel_tol=RELATIVE_TOLERANCE)
    )


def cluster_numbers(*tables: Sequence[Row]) -> Clusters:
    def cells() -> Iterable[Any]:
        return chain.from_iterable(chain(*tables))

    if float not in map(type, cells()):
        return Clusters({}, tight=True)
    floats = {cell for cell in cells() if type(cell) is float}
    integers = {cell for cell in cells() if type(cell) is int}
    stand_in: dict[float, float] = {}
    tight = True
    for run in _runs(sorted(floats | integers)):
        if not floats.isdisjoint(run):
            stand_in.update(dict.fromkeys(run, run[0]))
            near = math.isclose(run[0], run[-1], rel_tol=RELATIVE_TOLERANCE)
            tight = tight and near and len(integers.intersection(run)) < 2
    return Clusters(stand_in, tight)


def to_two_places(rows: Sequence[Row]) -> list[Row]:
    return [tuple(_rounded(cell) if type(cell) is float else cell for cell in row) for row in rows]


def _rounded(value: float) -> float:
    """As SQLite's round(x, 2). Python's differs only on exact halves, which are odd eighths."""
    if value * 8 % 2 == 1:
        return float(Decimal(value).quantize(_HUNDREDTH, ROUND_HALF_UP))
    return round(value, 2)


def _runs(numbers: list[float]) -> Iterable[list[float]]:
    """Stretches of two or more sorted numbers in which each is near the one before."""
    start = 0
    for at in range(1, len(numbers) + 1):
        if at == len(numbers) or not math.isclose(
            numbers[at - 1], numbers[at], rel_tol=RELATIVE_TOLERANCE
        ):
            if at - start > 1:
                yield numbers[start:at]
            start = at
