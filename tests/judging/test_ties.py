import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.databases import counting_to, item, statuses


def rows(*values):
    """A query that returns these rows in this order."""

    def literal(value):
        return "NULL" if value is None else repr(value)

    tuples = (value if isinstance(value, tuple) else (value,) for value in values)
    return "VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in tuples)


# Stars: Ash and Bay 5; Cove, Dune and Elm 4; Fen 1; Glen NULL.
TOP_ONE = [["Ash"], ["Bay"], ["Bay", "Ash"]], [["Cove"], ["Ash", "Ash"], ["Ash", "Cove"]]
BY_STARS = "SELECT title FROM book ORDER BY stars DESC"


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (f"{BY_STARS} LIMIT 1", *TOP_ONE),
        (f"{BY_STARS} LIMIT 1; -- best", *TOP_ONE),
        (f"{BY_STARS} -- best\nLIMIT (SELECT 1)", *TOP_ONE),
        ("SELECT title AS stars FROM book ORDER BY book.stars DESC LIMIT 1", *TOP_ONE),
        ("SELECT title FROM book ORDER BY -stars NULLS LAST LIMIT 1", *TOP_ONE),
        ("SELECT title FROM book ORDER BY rank() OVER (ORDER BY stars DESC) LIMIT 1", *TOP_ONE),
        ("SELECT DISTINCT title FROM book ORDER BY stars DESC LIMIT 1", *TOP_ONE),
        (
            "WITH b AS (SELECT * FROM book LIMIT 9) "
            'SELECT "title" FROM b ORDER BY [stars] DESC LIMIT 1',
            *TOP_ONE,
        ),
        (f"{BY_STARS}, id LIMIT 1", [["Ash"]], [["Bay"], ["Ash", "Bay"]]),
        (f"{BY_STARS} LIMIT 2", [["Bay", "Ash"]], [["Ash", "Cove"], ["Ash"]]),
        (
            f"{BY_STARS} LIMIT 3",
            [["Bay", "Ash", "Elm"], ["Ash", "Bay", "Elm", "Cove", "Dune"]],
            [["Ash", "Cove", "Bay"], ["Ash", "Cove", "Dune"], ["Ash", "Bay", "Cove", "Dune"]],
        ),
        (
            f"{BY_STARS} LIMIT 2 OFFSET 1",
            [["Ash", "Elm"], ["Bay", "Ash", "Dune"], ["Ash", "Bay", "Cove", "Dune", "Elm"]],
            [["Elm", "Ash"], ["Ash", "Bay"], ["Cove", "Dune"]],
        ),
        (f"{BY_STARS} LIMIT 3, 1", [["Cove"], ["Elm"]], [["Bay"], ["Fen"]]),
        (f"{BY_STARS} LIMIT -1 OFFSET 2 + 2", [["Cove", "Fen", "Glen"]], [["Ash", "Fen", "Glen"]]),
        (
            'SELECT title, stars * 2 AS s FROM book ORDER BY abs("s") DESC LIMIT 1',
            [[("Ash", 10)], [(10, "Bay")]],
            [[("Cove", 8)], [("Ash", 8)]],
        ),
        ("SELECT title, stars FROM book ORDER BY 2 DESC LIMIT 1", [[("Bay", 5)]], [[("Elm", 4)]]),
        (
            "SELECT * FROM author ORDER BY land DESC LIMIT 1 OFFSET 1",
            [[(1, "Ada", "peru")], [(2, "Ben", "PERU")]],
            [[(3, "Cho", "Chad")]],
        ),
        ("SELECT name FROM author ORDER BY land COLLATE BINARY DESC LIMIT 1", [["Ada"]], [["Ben"]]),
        ("SELECT land FROM author ORDER BY land LIMIT 1, 1", [["peru"], ["PERU"]], [["Togo"]]),
        ("SELECT author_id FROM book GROUP BY 1 ORDER BY count(*) DESC LIMIT 1", [[1], [2]], [[3]]),
        (
            "SELECT title, stars FROM book UNION SELECT name, 5 FROM author "
            "ORDER BY 2 DESC LIMIT 1",
            [[("Cho", 5)], [("Bay", 5)]],
            [[("Cove", 4)]],
        ),
        (
            "SELECT stars FROM book UNION ALL SELECT 5 ORDER BY 1 DESC LIMIT 1",
            [[5, 5, 5]],
            [[5, 5]],
        ),
        (
            "SELECT b.title, b.stars FROM book b UNION SELECT name, 0 FROM author "
            "ORDER BY b.stars DESC LIMIT 1",
            [[("Ash", 5)], [("Bay", 5)]],
            [[("Cove", 4)]],
        ),
        (
            "VALUES ('Zed', 0) UNION SELECT title, stars FROM book ORDER BY 2 DESC LIMIT 1, 1",
            [[("Ash", 5)], [("Bay", 5)]],
            [[("Cove", 4)]],
        ),
        # Equal rows that tie, and equal rows that do not.
        ("SELECT stars FROM book ORDER BY stars DESC LIMIT 1", [[5], [5, 5]], [[5, 5, 4]]),
        ("SELECT stars FROM book ORDER BY id LIMIT 1", [[5]], [[5, 5]]),
        ("SELECT stars IS NOT DISTINCT FROM 5 FROM book ORDER BY 1 DESC LIMIT 1", [[1, 1]], [[0]]),
        # With no sort key any rows will do, but LIMIT is then the whole point.
        (
            "SELECT title FROM book WHERE id < 4 LIMIT 2",
            [["Cove", "Ash"]],
            [["Ash", "Bay", "Cove"], ["Ash", "Fen"]],
        ),
        # Unless the rows reach the LIMIT sorted.
        (f"WITH b AS ({BY_STARS}, id) SELECT * FROM b LIMIT 1", [["Ash"]], [["Fen"]]),
        (f"SELECT * FROM ({BY_STARS}, id) LIMIT 1", [["Ash"]], [["Fen"]]),
        (f"SELECT title FROM book WHERE title IN ({BY_STARS}) LIMIT 1", [["Fen"]], [["Ada"]]),
        (f"SELECT DISTINCT * FROM ({BY_STARS}, id) LIMIT 1", [["Ash"]], [["Fen"]]),
        (f"SELECT * FROM ({BY_STARS}, id LIMIT 2)", [["Ash", "Bay"]], [["Bay", "Ash"]]),
    ],
)
def test_tied_rows(judge, gold, right, wrong):
    got = [judge(gold, rows(*answer)).status for answer in right + wrong]
    assert got == ["match"] * len(right) + ["mismatch"] * len(wrong)


def test_ordered_overrides_keep_the_ties_at_the_cut(judge):
    gold = f"{BY_STARS} LIMIT 3"
    assert judge(gold, rows("Elm", "Bay", "Ash"), ordered=False).status == "match"
    assert judge(gold, rows("Elm", "Cove", "Ash"), ordered=False).status == "mismatch"
    assert judge("SELECT title FROM book LIMIT 2", rows("Bay", "Ash"), ordered=True).reward == 0


def test_loose_honours_ties(judge):
    sql = "SELECT price, title FROM book WHERE id = 2"
    assert judge(f"{BY_STARS} LIMIT 1", sql, compare="loose").status == "match"


def test_a_tie_longer_than_the_first_look(judge):
    numbers = counting_to(3000).removesuffix("SELECT count(*) FROM n")
    gold = f"{numbers} SELECT i FROM n ORDER BY i % 2 LIMIT 1"
    assert judge(gold, "SELECT 2998").status == "match"
    assert judge(gold, "SELECT 2999").status == "mismatch"
    assert judge(gold, f"{numbers} SELECT i FROM n WHERE i % 2 = 0").status == "match"
    assert judge(gold, f"{numbers} SELECT i FROM n").status == "mismatch"


def test_falls_back_to_gold_when_the_uncut_query_fails(judge):
    gold = "SELECT iif(id < 3, title, abs(-9223372036854775807 - (id > 0))) FROM book LIMIT 2"
    assert judge(gold, rows("Bay", "Ash")).status == "match"
    assert judge(gold, rows("Ash", "Cove")).status == "mismatch"


def accepted_by_brute_force(table, limit, offset, ordered):
    """Every way to break the ties, with each cut group either cut or whole."""
    keys = sorted(key for key, _ in table)
    stop = min(offset + limit, len(table))
    starts = {offset, keys.index(keys[offset])}
    stops = {stop, len(keys) - keys[::-1].index(keys[stop - 1])}
    spans = set(itertools.product(starts, stops))
    if keys[offset] == keys[stop - 1]:
        spans = {(offset, stop), (min(starts), max(stops))}
    return {
        (tuple if ordered else lambda values: tuple(sorted(values)))([v for _, v in order[a:b]])
        for order in itertools.permutations(table)
        if [key for key, _ in order] == keys
        for a, b in spans
    }


@settings(max_examples=120)
@given(
    table=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=5),
    limit=st.integers(1, 4),
    offset=st.integers(0, 3),
    ordered=st.booleans(),
)
def test_agrees_with_brute_force(verifier, table, limit, offset, ordered):
    offset %= len(table)
    gold = (
        f"WITH t(k, v) AS ({rows(*table)}) SELECT v FROM t ORDER BY k LIMIT {limit} OFFSET {offset}"
    )
    accepted = accepted_by_brute_force(table, limit, offset, ordered)
    answers = [a for size in range(1, 6) for a in itertools.product(range(3), repeat=size)]
    got = statuses(verifier.reward([item(gold, rows(*a), ordered=ordered) for a in answers]))
    matched = {
        a if ordered else tuple(sorted(a))
        for a, s in zip(answers, got, strict=True)
        if s == "match"
    }
    assert matched == accepted
