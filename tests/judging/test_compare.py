"""Properties of the comparison, on rows alone."""

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict.compare.credit import overlap
from sqlverdict.compare.rows import Expected, fits

FEW = st.sampled_from([0, 1])
MIXED = st.sampled_from([None, 0, 1, 1.0, -1, -2, 0.3, 0.1 + 0.2, "", "a", b"a", math.inf])
# Each is near its neighbours only, and the integers must stay apart.
CHAINED = st.sampled_from([10**9 + 1, 10**9 + 2, 1e9 + 0.3, 1e9 + 1.0, 1e9 + 1.7, 1e9 + 2.4])


def tables(values, width, height):
    return st.lists(st.tuples(*[values] * width), min_size=height, max_size=height)


@st.composite
def any_table(draw):
    values = draw(st.sampled_from([FEW, MIXED]))
    return draw(tables(values, draw(st.integers(1, 8)), draw(st.integers(1, 10))))


def shuffled(table, chance, *, rows=True):
    order = chance.sample(range(len(table[0])), len(table[0]))
    table = [tuple(row[at] for at in order) for row in table]
    return chance.sample(table, len(table)) if rows else table


def same(gold, rows, ordered=False):
    return fits(Expected.of_rows(gold), rows, ordered=ordered, tolerant=True)


def same_by_brute_force(gold, rows, ordered):
    def equal(one, other):
        if {type(one), type(other)} in ({float}, {int, float}):
            return math.isclose(one, other, rel_tol=1e-9)
        return one == other

    return any(
        all(
            equal(wanted[at], row[to])
            for wanted, row in zip(gold, order, strict=True)
            for at, to in enumerate(columns)
        )
        for order in ([rows] if ordered else itertools.permutations(rows))
        for columns in itertools.permutations(range(len(rows[0])), len(gold[0]))
    )


@given(any_table(), st.randoms())
def test_permuting_columns_or_unordered_rows_changes_nothing(table, chance):
    assert same(table, shuffled(table, chance))
    assert same(table, shuffled(table, chance, rows=False), ordered=True)


@given(any_table(), st.randoms(), st.sampled_from([None, 0, 1, 2.5, "a"]))
def test_changing_one_cell_is_noticed(table, chance, value):
    changed = [list(row) for row in table]
    row = chance.choice(changed)
    at = chance.randrange(len(row))
    row[at] = "other" if row[at] == value else value
    assert not same(table, shuffled(changed, chance))


@settings(max_examples=1500)
@given(st.data(), st.sampled_from([FEW, MIXED, CHAINED]), st.booleans(), st.integers(0, 1))
def test_agrees_with_brute_force(data, values, ordered, extra):
    width, height = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 4))
    gold = data.draw(tables(values, width, height))
    chance = data.draw(st.randoms())
    rows = [[*row, *(data.draw(values) for _ in range(extra))] for row in gold]
    for _ in range(data.draw(st.integers(0, 2))):
        one, other, at = chance.choice(rows), chance.choice(rows), chance.randrange(width)
        one[at], other[at] = other[at], data.draw(st.just(one[at]) | values)
    rows = shuffled(rows, chance, rows=not ordered)
    assert same(gold, rows, ordered) == same_by_brute_force(gold, rows, ordered)


def cycles(*lengths):
    """A row per edge and a column per corner: every row and column looks like every other."""
    width, table = sum(lengths), []
    for first, length in zip(itertools.accumulate((0, *lengths)), lengths, strict=False):
        for at in range(length):
            ends = (first + at, first + (at + 1) % length)
            table.append(tuple(int(column in ends) for column in range(width)))
    return table


def latin_square(size, chance):
    symbols = chance.sample(range(size), size)
    return [tuple(symbols[(row + at) % size] for at in range(size)) for row in range(size)]


def balanced(width, height, chance):
    """Each row and each column holds each value equally often."""
    return [
        row for _ in range(height // width) for row in shuffled(latin_square(width, chance), chance)
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda chance: [tuple(int(row == at) for at in range(50)) for row in range(50)],
        lambda chance: [(row,) * 50 for row in range(50)],
        lambda chance: cycles(50),
        lambda chance: cycles(10, 10, 10, 10, 5, 5),
        lambda chance: latin_square(50, chance),
        lambda chance: balanced(50, 500, chance),
        lambda chance: [(row, row % 7, row * 0.1, str(row)) for row in range(100_000)],
    ],
)
def test_columns_that_look_alike(make):
    chance = random.Random(1)
    table = make(chance)
    assert same(table, shuffled(table, chance))
    # Two cells of one column change places, so that each column keeps its values.
    changed = [list(row) for row in table]
    other = next(row for row in changed if row[0] != changed[0][0])
    changed[0][0], other[0] = other[0], changed[0][0]
    assert not same(table, shuffled(changed, chance))


@pytest.mark.parametrize(("one", "other"), [((50,), (25, 25)), ((6,) * 8, (6,) * 7 + (3, 3))])
def test_tables_that_differ_only_in_how_they_hang_together(one, other):
    assert not same(cycles(*one), shuffled(cycles(*other), random.Random(1)))


@given(any_table(), any_table(), st.randoms())
def test_overlap_is_a_fraction_that_ignores_row_order(gold, rows, chance):
    assert 0 <= overlap(gold, rows) <= 1
    assert overlap(gold, chance.sample(rows, len(rows))) == overlap(gold, rows)
    assert overlap(gold, chance.sample(gold, len(gold))) == 1
