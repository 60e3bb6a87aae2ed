"""How much of a wrong result is right, from 0 to 1, whatever the order of rows and columns."""

from collections import Counter
from collections.abc import Sequence

from sqlverdict.verify.compare.columns import columns_of
from sqlverdict.verify.compare.numbers import cluster_numbers
from sqlverdict.verify.sandbox import Row

_ALIGNMENT_EFFORT = 5_000_000


def overlap(gold: Sequence[Row], rows: Sequence[Row]) -> float:
    """The mean of a score over whole rows and a score over cells."""
    if not gold or not rows:
        return 0.0
    clusters = cluster_numbers(*gold, *rows)
    gold, rows = clusters.apply(gold), clusters.apply(rows)
    gold_columns, columns = columns_of(gold), columns_of(rows)
    partner = _align(gold_columns, columns)

    cells = sum(_shared(gold_columns[at], columns[other]) for at, other in partner.items())
    cells_in_right_rows = 0
    if len(partner) == len(gold_columns):
        aligned = zip(*(columns[partner[at]] for at in range(len(partner))), strict=True)
        cells_in_right_rows = _shared(gold, list(aligned)) * len(gold_columns)

    def score(right: int) -> float:
        precision = right / (len(rows) * len(columns))
        recall = right / (len(gold) * len(gold_columns))
        # Precision counts twice, or returning everything would be a good first policy.
        return precision * precision * recall

    return (score(cells) + score(cells_in_right_rows)) / 2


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
