"""How much of a wrong result is right, from 0 to 1, whatever the order of rows and columns."""

from collections import Counter
from collections.abc import Sequence

from sqlverdict.verify.compare.numbers import cluster_numbers
from sqlverdict.verify.sandbox import Row


def overlap(gold: Sequence[Row], rows: Sequence[Row]) -> float:
    """The mean of a score over whole rows and a score over cells."""
    if not gold or not rows:
        return 0.0
    clusters = cluster_numbers(gold, rows)
    gold, rows = clusters.apply(gold), clusters.apply(rows)
    gold_columns, columns = list(zip(*gold, strict=True)), list(zip(*rows, strict=True))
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
    gold_values, values = [set(c) for c in gold_columns], [set(c) for c in columns]
    # Equal claims are settled by content, so that the candidate's column order cannot matter.
    content = [sorted(map(repr, column)) for column in columns] if len(columns) > 1 else [[]]
    rank = {
        at: rank for rank, at in enumerate(sorted(range(len(columns)), key=content.__getitem__))
    }
    claims = sorted(
        (-len(wanted & offered), len(offered), at, rank[other], other)
        for at, wanted in enumerate(gold_values)
        for other, offered in enumerate(values)
    )
    partner: dict[int, int] = {}
    taken: set[int] = set()
    for _, _, at, _, other in claims:
        if at not in partner and other not in taken:
            partner[at] = other
            taken.add(other)
    return partner
