"""How much of a wrong result is right, from 0 to 1, whatever the order of rows and columns."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from sqlverdict.answer import Row
from sqlverdict.compare.columns import columns_of
from sqlverdict.compare.numbers import cluster_numbers

_ALIGNMENT_EFFORT = 5_000_000
# Wrong rows earn at most this and the right rows more, however much of its table gold returns.
_BEST_OF_WRONG_ROWS = 0.9
# Scores above this are pressed together to stay under that.
_KNEE = 0.75
#: For the right rows with one more column, or rounded.
NEARLY_RIGHT = 0.95
_BELOW_NEARLY_RIGHT = 0.8


class Credit(NamedTuple):
    share: float
    #: The candidate's columns that earned it.
    columns: list[int]


def overlap(gold: Sequence[Row], rows: Sequence[Row]) -> float:
    return credit(gold, rows).share


def credit(gold: Sequence[Row], rows: Sequence[Row]) -> Credit:
    """The mean of a score over whole rows and a score over cells, less for extra columns."""
    if not gold or not rows:
        return Credit(0.0, [])
    clusters = cluster_numbers(*gold, *rows)
    gold, rows = clusters.apply(gold), clusters.apply(rows)
    gold_columns, columns = columns_of(gold), columns_of(rows)
    partner = _align(gold_columns, columns)

    def score(right: int) -> float:
        precision = right / (len(rows) * len(partner))
        recall = right / (len(gold) * len(gold_columns))
        # Precision counts twice, or returning everything would be a good first policy.
        return precision * precision * recall

    cells = sum(_shared(gold_columns[at], columns[other]) for at, other in partner.items())
    share = score(cells) / 2
    if len(partner) == len(gold_columns):
        aligned = list(zip(*(columns[partner[at]] for at in range(len(partner))), strict=True))
        share += score(_shared(gold, aligned) * len(gold_columns)) / 2
        if share < 1 and _differ_by_distinct(gold, aligned):
            share = _BEST_OF_WRONG_ROWS
        elif _KNEE < share < 1:
            share = _KNEE + (share - _KNEE) * (_BEST_OF_WRONG_ROWS - _KNEE) / (1 - _KNEE)
    return Credit(share * for_width(gold, len(columns)), list(partner.values()))


def for_coincidence(results: Sequence[tuple[Sequence[Row], Sequence[Row]]]) -> float:
    """From gold's rows and the candidate's on each variant.

    Its rows are right on the real database, so it earns more than any wrong rows, unless it is a
    constant: that gives one result, and behind a test of the data that one or none.
    """
    if len({frozenset(rows) for _, rows in results if rows}) < 2:
        return 0.0
    shares = [1.0 if gold == rows else overlap(gold, rows) for gold, rows in results]
    return (
        _BEST_OF_WRONG_ROWS
        + (NEARLY_RIGHT - _BEST_OF_WRONG_ROWS) * fmean(shares) * _BELOW_NEARLY_RIGHT
    )


def for_width(gold: Sequence[Row], width: int) -> float:
    """The part of its share that a result of this many columns keeps."""
    extra = width - len(gold[0])
    if extra <= 0:
        return 1.0
    if len(gold) == 1:
        # Each further cell of a single row is a fair chance of holding a small number by luck.
        return NEARLY_RIGHT * (len(gold[0]) + 1) / width
    return _BEST_OF_WRONG_ROWS + (NEARLY_RIGHT - _BEST_OF_WRONG_ROWS) / extra


def _differ_by_distinct(one: Sequence[Row], other: Sequence[Row]) -> bool:
    distinct = set(one)
    return len(distinct) == min(len(one), len(other)) and distinct == set(other)


def _shared(one: Sequence[object], other: Sequence[object]) -> int:
    return (Counter(one) & Counter(other)).total()


def _align(gold_columns: list[Row], columns: list[Row]) -> dict[int, int]:
    """Pair columns greedily, those with the most values in common first."""
    pairs = len(gold_columns) * len(columns)
    one_in = 1 + pairs * min(len(gold_columns[0]), len(columns[0])) // _ALIGNMENT_EFFORT
    gold_cells = [_occurrences(column, one_in) for column in gold_columns]
    cells = [_occurrences(column, one_in) for column in columns]
    claims = sorted(
        (-len(wanted & offered), at != other, at, other)
        for at, wanted in enumerate(gold_cells)
        for other, offered in enumerate(cells)
    )
    partner: dict[int, int] = {}
    taken: set[int] = set()
    for _, _, at, other in claims:
        if at not in partner and other not in taken:
            partner[at] = other
            taken.add(other)
    return partner


def _occurrences(column: Row, one_in: int) -> set[int]:
    """A bag as a set. Sampling by hash keeps the same cells of every column, in any row order."""
    cells = (
        hash(("NULL" if value is None else value, nth))  # None's own hash varies by process
        for value, count in Counter(column).items()
        for nth in range(count)
    )
    return {cell for cell in cells if cell % one_in == 0}
