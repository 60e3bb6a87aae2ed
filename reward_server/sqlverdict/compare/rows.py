"""Whether a candidate's rows fill the places of an expected result, under some column order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from sqlverdict.answer import Row
from sqlverdict.compare.columns import Column, Side, column_orders, columns_of, pair_off
from sqlverdict.compare.numbers import Clusters, cluster_numbers, same_value

# Above this many rows that are all nearly equal, they are paired in sorted order only.
_MOST_ROWS_PAIRED_FREELY = 300


class Expected(NamedTuple):
    """Groups of interchangeable rows, laid end to end. Each group fills so many places."""

    rows: Sequence[Row]
    sizes: Sequence[int]
    places: Sequence[int]

    @classmethod
    def of_rows(cls, rows: Sequence[Row]) -> "Expected":
        ones = [1] * len(rows)
        return cls(rows, ones, ones)

    @classmethod
    def of_groups(cls, groups: Sequence[Sequence[Row]], places: Sequence[int]) -> "Expected":
        return cls(list(chain.from_iterable(groups)), [len(group) for group in groups], places)


def fits_exactly(expected: Expected, rows: Sequence[Row], *, ordered: bool) -> bool:
    """With the columns as they stand and no tolerance."""
    if len(rows) != sum(expected.places):
        return False
    if ordered:
        if len(expected.sizes) == len(expected.rows):
            return list(expected.rows) == list(rows)
        return _within(
            zip(_numbered(expected.places), rows, strict=True),
            zip(_numbered(expected.sizes), expected.rows, strict=True),
        )
    if len(rows) == len(expected.rows) or len(expected.sizes) == 1:
        return _within(rows, expected.rows)
    return _fills_cut_ends(expected, rows)


def fits(expected: Expected, rows: Sequence[Row], *, ordered: bool, tolerant: bool) -> bool:
    """Under some choice and order of the candidate's columns, one for each of gold's."""
    return fitting_columns(expected, rows, ordered=ordered, tolerant=tolerant) is not None


def same_bag(one: Sequence[Row], other: Sequence[Row]) -> bool:
    if one == other or len(one) != len(other):
        return one == other
    return fits(Expected.of_rows(one), other, ordered=False, tolerant=True)


def fitting_columns(
    expected: Expected, rows: Sequence[Row], *, ordered: bool, tolerant: bool
) -> list[int] | None:
    """The candidate's column for each of gold's, or None if the rows do not fit."""
    if len(rows) != sum(expected.places):
        return None
    if not rows:
        return []
    gold_columns, columns = columns_of(expected.rows), columns_of(rows)
    gold = Side(gold_columns, _labels(expected.sizes, ordered))
    candidate = Side(columns, _labels(expected.places, ordered))
    for order in column_orders(gold, candidate, columns):
        if fits_exactly(expected, _pick(columns, order), ordered=ordered):
            return order

    clusters = cluster_numbers(*gold_columns, *columns) if tolerant else None
    if not clusters or not clusters.stand_in:
        return None
    gold = gold._replace(columns=list(map(clusters.blur, gold_columns)))
    candidate = candidate._replace(columns=list(map(clusters.blur, columns)))
    blurred = expected._replace(rows=list(zip(*gold.columns, strict=True)))
    for order in column_orders(gold, candidate, columns):
        if fits_exactly(blurred, _pick(candidate.columns, order), ordered=ordered) and (
            clusters.tight
            or _pairs_within_tolerance(expected, _pick(columns, order), clusters, ordered)
        ):
            return order
    return None


def _labels(counts: Sequence[int], ordered: bool) -> list[int]:
    return list(_numbered(counts)) if ordered else [0] * sum(counts)


def _numbered(counts: Sequence[int]) -> Iterator[int]:
    """Each group's number, once for each of its rows."""
    return chain.from_iterable(map(repeat, range(len(counts)), counts))


def _pick(columns: Sequence[Column], order: list[int]) -> list[Row]:
    return list(zip(*(columns[at] for at in order), strict=True))


def _within(part: Iterable[object], whole: Iterable[object]) -> bool:
    some, all_ = Counter(part), Counter(whole)
    if some.total() == all_.total():
        return dict.__eq__(some, all_)  # Counter's own comparison is a Python loop
    return all(count <= all_[row] for row, count in some.items())


def _fills_cut_ends(expected: Expected, rows: Sequence[Row]) -> bool:
    """In any order: all of the middle groups, and the right number from the first and the last."""
    head_end, tail_start = expected.sizes[0], len(expected.rows) - expected.sizes[-1]
    head, tail = Counter(expected.rows[:head_end]), Counter(expected.rows[tail_start:])
    rest = Counter(rows)
    rest.subtract(expected.rows[head_end:tail_start])
    if not all(0 <= count <= head[row] + tail[row] for row, count in rest.items()):
        return False
    return (rest - tail).total() <= expected.places[0] <= (rest & head).total()


def _pairs_within_tolerance(
    expected: Expected, rows: Sequence[Row], clusters: Clusters, ordered: bool
) -> bool:
    """Nearness is not transitive, so rows that share their clusters must still pair off."""
    alike: defaultdict[object, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, (table, counts) in enumerate(
        [(expected.rows, expected.sizes), (rows, expected.places)]
    ):
        keys = zip(_labels(counts, ordered), map(clusters.blur, table), strict=True)
        for key, row in zip(keys, table, strict=True):
            alike[key][side].append(row)
    return all(_pair_rows(sorted(gold), sorted(got)) for gold, got in alike.values())


def _pair_rows(gold: list[Row], got: list[Row]) -> bool:
    def same(one: Row, other: Row) -> bool:
        return all(map(same_value, one, other))

    unused = iter(gold)
    if all(any(same(row, other) for other in unused) for row in got):
        return True
    if len(gold) > _MOST_ROWS_PAIRED_FREELY:
        return False
    choices = {
        at: [place for place, other in enumerate(gold) if same(row, other)]
        for at, row in enumerate(got)
    }
    return pair_off(choices) is not None
