"""When two numbers count as the same: within a relative 1e-9, the default of `math.isclose`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_HALF_UP, Decimal
from itertools import compress, count
from typing import Any, NamedTuple

from sqlverdict.answer import Row

_HUNDREDTH = Decimal("0.01")
# Smaller values keep two significant digits, or they would all equal zero and each other.
_ROUNDS_TO_ZERO = 0.005


class Clusters(NamedTuple):
    """Numbers that are nearly equal, each mapped to one of them, so that they hash alike."""

    stand_in: dict[float, float]
    #: False if a chain of near numbers joined two that are not near each other.
    tight: bool

    def blur(self, cells: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(self.stand_in.get, cells, cells))

    def apply(self, rows: Sequence[Row]) -> Sequence[Row]:
        return list(map(self.blur, rows)) if self.stand_in else rows


def same_value(one: Any, other: Any) -> bool:
    if one == other:
        return True
    kinds = {type(one), type(other)}
    return float in kinds and kinds <= {int, float} and math.isclose(one, other)


def cluster_numbers(*parts: Sequence[Any]) -> Clusters:
    """`parts` are rows or columns: any division of the cells."""
    floats = {cell for part in parts for cell in part if type(cell) is float}
    if not floats:
        return Clusters({}, tight=True)
    integers = {cell for part in parts for cell in part if type(cell) is int}
    stand_in: dict[float, float] = {}
    tight = True
    for run in _runs(sorted(floats | integers)):
        if not floats.isdisjoint(run):
            stand_in.update(dict.fromkeys(run, run[0]))
            near = math.isclose(run[0], run[-1])
            tight = tight and near and len(integers.intersection(run)) < 2
    return Clusters(stand_in, tight)


def to_two_places(rows: Sequence[Row]) -> list[Row]:
    return [tuple(_rounded(cell) if type(cell) is float else cell for cell in row) for row in rows]


def roundings(one: Sequence[Row], other: Sequence[Row]) -> Iterator[tuple[list[Row], list[Row]]]:
    """Both tables, rounded in each of the ways that `loose` allows."""
    yield to_two_places(one), to_two_places(other)
    small = [{cell for row in rows for cell in row if _is_small(cell)} for rows in (one, other)]
    if not any(small):
        return
    yield _by_column(one), _by_column(other)
    # One side may have been rounded to more places, as round(x, 4) makes 0.0003 of 0.000285.
    places = min(max(map(_places, cells), default=0) for cells in small)
    if places:
        yield _to_places(one, places), _to_places(other, places)


def _is_small(cell: object) -> bool:
    return type(cell) is float and 0 < abs(cell) < _ROUNDS_TO_ZERO


def _places(value: float) -> int:
    return -int(Decimal(repr(value)).as_tuple().exponent)


def _to_places(rows: Sequence[Row], places: int) -> list[Row]:
    return to_two_places(
        [tuple((round(c, places) or c) if _is_small(c) else c for c in row) for row in rows]
    )


def _by_column(rows: Sequence[Row]) -> list[Row]:
    """Where two places suit most of a column, as in a list of shares, its few small values go."""
    columns = []
    for column in zip(*rows, strict=True):
        sizes = [abs(cell) for cell in column if isinstance(cell, int | float)]
        suits = 2 * sum(size >= _ROUNDS_TO_ZERO for size in sizes) > len(sizes)
        columns.append([0.0 if suits and _is_small(cell) else cell for cell in column])
    return to_two_places(list(zip(*columns, strict=True)))


def _rounded(value: float) -> float:
    """As SQLite's round(x, 2). Python's differs only on exact halves, which are odd eighths."""
    if abs(value) < _ROUNDS_TO_ZERO:
        return float(f"{value:.2g}")
    if value * 8 % 2 == 1:
        return float(Decimal(value).quantize(_HUNDREDTH, ROUND_HALF_UP))
    return round(value, 2)


def _runs(numbers: list[float]) -> Iterable[list[float]]:
    """Stretches of two or more sorted numbers in which each is near the one before."""
    run: list[float] = []
    for at in compress(count(), map(math.isclose, numbers, numbers[1:])):
        if run and run[-1] != numbers[at]:
            yield run
            run = []
        run += numbers[at + bool(run) : at + 2]
    if run:
        yield run
