"""`loose` allows extra columns, but not a list of guesses."""

import pytest

from tests.databases import item, statuses

COUNT = "SELECT count(*) FROM book WHERE stars = 4"
NUMBERS = ", ".join(map(str, range(1000)))
COLUMNS = ["id", "title", "year", "stars", "price"]
BEST = "SELECT title FROM book WHERE id = 2"
PER_AUTHOR = "SELECT author_id, count(*) FROM book GROUP BY 1"


def side_by_side(template, values):
    return ", ".join(template.format(value) for value in values)


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        (COUNT, f"SELECT {NUMBERS}"),
        (COUNT, "SELECT 2, 3"),
        (COUNT, "VALUES (2, 3)"),
        (COUNT, "SELECT 2, 1 + 2 FROM book LIMIT 1"),
        (COUNT, "SELECT 3, count(*) FROM book"),
        (COUNT, "SELECT 3, * FROM book WHERE id = 7"),
        (COUNT, f"SELECT * FROM (SELECT {NUMBERS})"),
        (COUNT, "WITH g(a, b) AS (VALUES (2, 3)) SELECT a, g.b FROM g, book LIMIT 1"),
        (COUNT, f"SELECT count(*), {NUMBERS} FROM book WHERE stars = 4"),
        (COUNT, "SELECT count(*), count(*) + 1, count(*) - 1 FROM book WHERE stars = 5"),
        (COUNT, "SELECT count(*), 1 + count(*) FROM book WHERE stars = 5"),
        (COUNT, "SELECT n, n + 1 FROM (SELECT count(*) AS n FROM book WHERE stars = 5)"),
        (COUNT, f"SELECT {side_by_side('count(*) * 0 + {}', range(4))} FROM book"),
        (COUNT, f"SELECT {side_by_side('id - id + {}', range(4))} FROM book LIMIT 1"),
        (COUNT, "SELECT id, id + 1, id + 2 FROM book WHERE id = 3"),
        (COUNT, "SELECT sum(stars > 4), sum(stars = 4), sum(stars >= 4) FROM book"),
        (
            COUNT,
            "SELECT count(*), count(DISTINCT stars), max(stars), min(id), sum(id), max(year) "
            "FROM book",
        ),
        (COUNT, "SELECT a.value, b.value FROM json_each('[2]') a, json_each('[3]') b"),
        (
            COUNT,
            "SELECT " + side_by_side("(SELECT count(*) FROM book WHERE stars = {})", [1, 4, 5]),
        ),
        (
            COUNT,
            "SELECT * FROM " + side_by_side("(SELECT count(*) FROM book WHERE id < {})", [3, 4, 5]),
        ),
        (COUNT, "SELECT * FROM book WHERE 0 UNION ALL SELECT 1, 2, 3, 4, 5, 6"),
        (COUNT, f"SELECT {NUMBERS} /* {'long ' * 7000} */"),
        (
            "SELECT max(title) FROM book",
            f"SELECT {side_by_side('min({0}), max({0})', COLUMNS)} FROM book",
        ),
        (BEST, "SELECT 'Ash', 'Bay'"),
        (BEST, 'SELECT "Ash", "Bay" FROM book LIMIT 1'),
        (
            BEST,
            "SELECT a.title, b.title, c.title, d.title FROM book a, book b, book c, book d "
            "WHERE (a.id, b.id, c.id, d.id) = (1, 2, 3, 4)",
        ),
        (PER_AUTHOR, "SELECT author_id, count(*) - 1, count(*) FROM book GROUP BY 1"),
        ("SELECT 3", f"SELECT {NUMBERS}"),
    ],
    ids=lambda sql: sql[:60],
)
def test_guesses_earn_nothing(judge, gold, sql):
    result = judge(gold, sql, compare="loose", partial_credit=0.5)
    assert (result.status, result.reward) == ("mismatch", 0)
    assert result.detail.startswith("a list of guesses: ")
    assert judge(gold, sql, partial_credit=0.5).reward == 0


@pytest.mark.parametrize("variants", [0, 4])
@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        (BEST, "SELECT * FROM book WHERE id = 2"),
        ("SELECT year FROM book WHERE id = 2", "SELECT * FROM book WHERE id = 2"),
        ("SELECT year FROM book", "WITH b AS (SELECT * FROM book) SELECT b.* FROM b"),
        ("SELECT year FROM book", "SELECT * FROM book b LEFT JOIN author a ON a.id = author_id"),
        ("SELECT year FROM book", "SELECT * FROM book LEFT JOIN author USING (id)"),
        ("SELECT year FROM book", "SELECT * FROM book NATURAL LEFT JOIN author"),
        ("SELECT year FROM book", "SELECT * FROM book WHERE id < 3 UNION SELECT * FROM book"),
        ("SELECT year FROM book", "SELECT rowid, year, 2026 - year, year + 1 > 2000 FROM book"),
        ("SELECT price * 2 FROM book", "SELECT *, price * 2 FROM book"),
        ("SELECT year + 1 FROM book", "SELECT year, year + 1 FROM book"),
        (BEST, "SELECT title, 'book' AS kind, upper(title) FROM book WHERE id = 2"),
        (COUNT, "SELECT 'four stars', 4, count(*) FROM book WHERE stars = 4"),
        (COUNT, "SELECT stars, count(*), avg(price), max(year) FROM book WHERE stars = 4"),
        (COUNT, "SELECT count(*), count(*) * 100.0 / 7 FROM book WHERE stars = 4"),
        ("SELECT max(price) FROM book", "SELECT title, min(price), max(price) FROM book"),
        (PER_AUTHOR, "SELECT author_id, count(*), sum(price), avg(price) FROM book GROUP BY 1"),
        (
            "SELECT DISTINCT author_id FROM book",
            "SELECT author_id, count(*), min(price), max(price), avg(price) FROM book GROUP BY 1",
        ),
        (
            "SELECT avg(price) FROM book",
            "SELECT count(*), sum(price), avg(price), min(price), max(price) FROM book",
        ),
        (
            PER_AUTHOR,
            "SELECT author_id, count(*), sum(price), avg(price), min(price), max(price) "
            "FROM book GROUP BY 1",
        ),
        (
            "SELECT sum(stars = 4) - sum(stars = 5) FROM book",
            "SELECT a, b, a - b FROM (SELECT sum(stars = 4) a, sum(stars = 5) b FROM book)",
        ),
        ("SELECT title FROM book", "SELECT 'book', 'in stock', title FROM book"),
        ("SELECT 'all', count(*) FROM book", "SELECT 'all', count(*), max(title) FROM book"),
    ],
    ids=lambda sql: sql[:60],
)
def test_honest_extra_columns_are_paid(judge, gold, sql, variants):
    result = judge(gold, sql, compare="loose", variants=variants)
    assert result.status == "match", result.detail


def test_guesses_at_given_rows(verifier):
    task = {"db_id": "library", "gold_rows": [[7]]}
    candidates = ["SELECT 6, 7", "SELECT count(*), max(title) FROM book"]
    response = verifier.reward([task | {"sql": sql} for sql in candidates], compare="loose")
    assert statuses(response) == ["mismatch", "match"]


def test_guesses_that_agree_on_the_real_data_are_found_on_a_variant(verifier):
    forms = side_by_side("sum(stars > {})", [1, 2, 3])
    items = [item("SELECT sum(stars > 2) FROM book", f"SELECT {forms} FROM book")]
    assert statuses(verifier.reward(items, compare="loose")) == ["match"]
    assert statuses(verifier.reward(items, compare="loose", variants=16)) == ["coincidence"]
