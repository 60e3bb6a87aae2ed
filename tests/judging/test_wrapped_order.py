"""Gold's order counts through queries that merely pass its rows on."""

import pytest

from sqlverdict import Verifier
from tests.databases import LIBRARY, build, item, statuses
from tests.judging.test_ties import rows

# Stars: Ash and Bay 5; Cove, Dune and Elm 4; Fen 1; Glen NULL.
SORTED = "SELECT * FROM book WHERE stars ORDER BY stars DESC"
TITLES = "SELECT title FROM book WHERE stars ORDER BY stars DESC"
OTHER_TIES = ["Bay", "Ash", "Elm", "Cove", "Dune", "Fen"]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    views = f"""
        CREATE VIEW best AS {SORTED};
        CREATE VIEW "Best Titles"(name) AS -- no ORDER BY of its own
          SELECT title FROM best;
        CREATE VIEW unsorted AS SELECT * FROM book WHERE stars;
    """
    path = build(tmp_path_factory.mktemp("views") / "library.sqlite", LIBRARY + views)
    with Verifier(path, workers=1) as verifier:
        yield lambda gold, *sqls, **options: statuses(
            verifier.reward([item(gold, sql) for sql in sqls], **options)
        )


@pytest.mark.parametrize(
    "gold",
    [
        f"SELECT * FROM ({TITLES})",
        f"SELECT * FROM (({TITLES})) AS t; -- end",
        f"SELECT b.title FROM ({SORTED}) b",
        f"SELECT max(title, '') FROM ({SORTED}) WHERE id <= (SELECT count(*) FROM book)",
        f"SELECT (SELECT min(title)  FROM book WHERE id = b.id) FROM ({SORTED}) b",
        f"SELECT * FROM (SELECT title FROM (SELECT * FROM ({SORTED})) WHERE id > 0)",
        f"WITH b AS ({SORTED}) SELECT b.title FROM b",
        f"WITH B(x) AS MATERIALIZED ({TITLES}) SELECT y.x FROM b AS y",
        f"WITH a AS ({SORTED}), b(x) AS (SELECT title FROM a), c AS (SELECT 1) SELECT x FROM b",
        f"WITH a AS ({SORTED}) SELECT * FROM (WITH b AS (SELECT * FROM a) SELECT title FROM b)",
        f"WITH unsorted AS ({SORTED}) SELECT title FROM unsorted",
        f"SELECT title FROM ({SORTED} LIMIT 6)",
        "SELECT title FROM (SELECT title, stars FROM book WHERE stars > 4 UNION "
        "SELECT title, stars FROM book WHERE stars < 5 ORDER BY 2 DESC)",
        "SELECT title FROM best",
        "SELECT best.title FROM main.best WHERE id > 0",
        "SELECT name FROM [best titles]",
    ],
)
def test_the_order_counts_and_ties_are_free(verdicts, gold):
    assert verdicts(gold, rows(*OTHER_TIES), rows(*OTHER_TIES[::-1])) == ["match", "mismatch"]


@pytest.mark.parametrize(
    "gold",
    [
        f"SELECT DISTINCT title FROM ({SORTED})",
        f"SELECT title FROM ({SORTED}) GROUP BY id",
        f"SELECT title FROM ({SORTED}) b JOIN (SELECT 1)",
        f"SELECT title FROM ({SORTED}), (SELECT 1)",
        f"SELECT min(title) OVER (PARTITION BY id) FROM ({SORTED})",
        f"SELECT title FROM ({SORTED}) UNION ALL SELECT 1 WHERE 0",
        f"SELECT title FROM book WHERE title IN ({TITLES})",
        f"WITH b AS ({SORTED}) SELECT title FROM book WHERE stars",
        "WITH best AS (SELECT * FROM book WHERE stars) SELECT title FROM best",
        "WITH RECURSIVE n(i, title) AS (SELECT 1, 'Ash' UNION ALL SELECT id, book.title "
        "FROM n JOIN book ON id = i + 1 WHERE stars ORDER BY 1) SELECT title FROM n",
        "SELECT title FROM unsorted",
    ],
)
def test_no_order_where_rows_are_not_merely_passed_on(verdicts, gold):
    assert verdicts(gold, rows(*OTHER_TIES[::-1])) == ["match"]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (f"SELECT title FROM ({SORTED}) LIMIT 1", [["Bay"], ["Bay", "Ash"]], [["Cove"]]),
        (f"SELECT title FROM ({SORTED} LIMIT 1)", [["Bay"], ["Bay", "Ash"]], [["Cove"]]),
        ("SELECT title FROM best LIMIT 1", [["Bay"]], [["Cove"]]),
        (f"SELECT title FROM ({SORTED} LIMIT 4 OFFSET 1) LIMIT 1, 1", [["Elm"]], [["Ash"]]),
        (
            f"SELECT title FROM ({SORTED} LIMIT 2, 4) WHERE id NOT IN (1, 4)",
            [["Elm", "Cove", "Fen"]],
            [["Fen", "Cove", "Elm"], ["Dune", "Cove", "Fen"]],
        ),
        # In both directions the tied rows give 1, 0, 1, which must not hide that they tie.
        (f"SELECT id % 2 FROM ({SORTED}) WHERE id > 2", [[0, 1, 1, 0]], [[0, 0, 1, 1]]),
        # The CTE's other reader keeps its LIMIT.
        (
            f"WITH b AS ({SORTED} LIMIT 5) SELECT title FROM b WHERE id > (SELECT avg(id) FROM b)",
            [["Elm", "Dune"]],
            [["Elm", "Fen"]],
        ),
        (f"SELECT max(stars) FROM ({SORTED} LIMIT 1, 1)", [[5]], [[4]]),
    ],
)
def test_cuts_and_filters(verdicts, gold, right, wrong):
    got = verdicts(gold, *(rows(*answer) for answer in right + wrong))
    assert got == ["match"] * len(right) + ["mismatch"] * len(wrong)


def test_on_variants(verdicts):
    gold = "SELECT title FROM (SELECT * FROM book WHERE stars ORDER BY stars DESC)"
    lucky = "SELECT title FROM book WHERE stars ORDER BY id"
    assert verdicts(gold, lucky) == ["match"]
    assert verdicts(gold, f"{TITLES}, id DESC", lucky, variants=8) == ["match", "coincidence"]
    assert verdicts("SELECT title FROM best", f"{TITLES}, id DESC", variants=8) == ["match"]


def test_ordered_overrides_it(judge):
    assert judge(f"SELECT * FROM ({TITLES})", rows(*OTHER_TIES[::-1]), ordered=False).reward == 1
