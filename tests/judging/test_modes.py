import pytest

from sqlverdict import Verifier
from tests.databases import holding, item, statuses

M, X = "match", "mismatch"
TITLES = "SELECT title FROM book"


@pytest.mark.parametrize(
    ("gold", "sql", "fair", "loose", "bird", "spider"),
    [
        ("SELECT title, year FROM book", "SELECT year, title FROM book", M, M, X, M),
        (TITLES, "SELECT year, title, stars FROM book", X, M, X, X),
        ("SELECT title, title FROM book", "SELECT title, year FROM book", X, X, X, X),
        ("SELECT title, title FROM book", TITLES, X, X, X, X),
        ("SELECT stars FROM book", "SELECT DISTINCT stars FROM book", X, X, M, M),
        ("VALUES (1), (1), (2)", "VALUES (1), (2), (2)", X, X, M, X),
        ("VALUES (1, 2), (3, 4)", "VALUES (1, 2), (4, 3)", X, X, X, X),
        (TITLES + " ORDER BY id", TITLES + " ORDER BY id DESC", X, X, M, X),
        (TITLES + " ORDER\nBY id", TITLES + " ORDER BY id DESC", X, X, M, M),
        (TITLES + " ORDER /**/ BY id /* open", TITLES + " ORDER BY id DESC", X, X, M, M),
        (TITLES + " -- order by id", TITLES + " ORDER BY id DESC", M, M, M, X),
        (TITLES + " WHERE 0", "SELECT 1, 2 WHERE 0", X, M, M, M),
        (TITLES + " WHERE 0", "SELECT NULL", X, X, X, X),
        ("SELECT 0.3", "SELECT 0.1 + 0.2", M, M, X, X),
        ("SELECT 3", "SELECT 3.0000000000000004", M, M, X, X),
        ("SELECT 1.0", "SELECT 1.00000001", X, M, X, X),
        ("SELECT 0.0", "SELECT 1e-300", X, X, X, X),
        ("SELECT 1e999", "SELECT 1e308", X, X, X, X),
        ("SELECT 1000000000000", "SELECT 1000000000001", X, X, X, X),
        ("SELECT 1000000000000, 1e12", "SELECT 1000000000001, 1000000000001", X, X, X, X),
        ("VALUES (1e9), (1e9 + .9)", "VALUES (1e9 + .9), (1e9 + 1.8)", M, M, X, X),
        ("VALUES (1e9), (1e9 + .9)", "VALUES (1e9 + 1.8), (1e9 + 1.8)", X, X, X, X),
        ("SELECT price FROM book", "SELECT round(price, 2) FROM book", X, M, X, X),
        ("SELECT -2.675, -0.375", "SELECT round(-2.675, 2), round(-0.375, 2)", X, M, X, X),
        ("SELECT 0.125", "SELECT 0.12499999999999", M, M, X, X),
        ("SELECT 1.004", "SELECT 1.006", X, X, X, X),
        ("SELECT 'a'", "SELECT 'A'", X, X, X, X),
        ("SELECT 'a'", "SELECT x'61'", X, X, X, X),
        ("SELECT ''", "SELECT NULL", X, X, X, X),
        ("SELECT CAST(x'e9' AS TEXT), 1", "SELECT CAST(x'e9' AS TEXT), 1.0", M, M, M, M),
        ("SELECT CAST(x'61e9' AS TEXT)", "SELECT CAST(x'61e8' AS TEXT)", X, X, X, M),
        ("SELECT CAST(x'e9' AS TEXT)", "SELECT x'e9'", X, X, X, X),
        ("SELECT 1, 1.5", "SELECT 1.0, 1.5", M, M, M, X),
        ("SELECT 'distinct'", "SELECT ''", X, X, X, X),
        ("SELECT 1 WHERE 2 >= 1", "SELECT 1 WHERE 2 > = 1", "error", "error", "error", M),
        ("SELECT 2020", "SELECT YEAR(CURDATE())", "error", "error", "error", M),
    ],
)
def test_each_mode(judge, gold, sql, fair, loose, bird, spider):
    got = [judge(gold, sql, compare=mode).status for mode in ("fair", "loose", "bird", "spider")]
    assert got == [fair, loose, bird, spider]


@pytest.mark.parametrize(
    ("gold", "sql", "detail"),
    [
        (TITLES + " WHERE id < 3", TITLES + " WHERE id < 4", "3 rows, expected 2"),
        (TITLES, TITLES + " LIMIT 1", "1 row, expected 7"),
        (TITLES, "SELECT a.title FROM book a, book, book", "at least 107 rows, expected 7"),
        (TITLES, "SELECT title, id FROM book", "2 columns, expected 1"),
        (TITLES + " ORDER BY id", TITLES + " ORDER BY -id", "same rows, other order"),
        ("SELECT 1, 'a'", "SELECT 1, NULL", "other values: returned (1, NULL), expected (1, 'a')"),
        ("VALUES (1, 2), (3, 4)", "VALUES (2, 1), (4, 9)", "returned (4, 9), expected (3, 4)"),
        (TITLES, "SELECT titel FROM book", "no such column: titel"),
    ],
)
def test_detail_says_why(judge, gold, sql, detail):
    assert judge(gold, sql).detail.endswith(detail)


@pytest.mark.parametrize("compare", ["bird", "spider"])
def test_exact_modes_show_floats_that_nearly_agree(judge, compare):
    detail = judge("SELECT 0.3", "SELECT 0.1 + 0.2", compare=compare).detail
    assert detail.endswith("returned (0.30000000000000004), expected (0.3)")


def test_bird_reads_past_any_number_of_repeats(judge):
    repeats = "SELECT a.stars FROM book a, book, book, book"
    assert judge("SELECT stars FROM book", repeats, compare="bird").status == M


def test_keep_distinct(judge):
    gold, sql = "SELECT count(DISTINCT year) FROM book", "SELECT count(year) FROM book"
    assert judge(gold, sql, compare="spider").status == M
    assert judge(gold, sql, compare="spider", keep_distinct=True).status == X


@pytest.mark.parametrize("operator", ["IS DISTINCT FROM", "is not /**/ distinct\nfrom"])
def test_spider_mode_says_that_it_broke_an_operator(judge, operator):
    sql = f"{TITLES} WHERE stars {operator} 5"
    for result, status in [
        (judge(sql, TITLES, compare="spider"), "gold_error"),
        (judge(TITLES, sql, compare="spider"), "error"),
    ]:
        assert result.status == status
        assert "IS DISTINCT FROM" in result.detail
        assert "keep_distinct" in result.detail
    assert judge(sql, sql + " ", compare="spider", keep_distinct=True).status == M


def test_other_syntax_errors_are_not_blamed_on_spider_mode(judge):
    sql = "SELECT 'is distinct from' FROM FROM"
    assert "keep_distinct" not in judge(TITLES, sql, compare="spider").detail


def test_only_spider_mode_uses_a_test_suite(tmp_path):
    holding(tmp_path / "nested" / "nested.sqlite", 1)
    holding(tmp_path / "nested" / "second.sqlite", 2)
    holding(tmp_path / "flat.sqlite", 1)
    holding(tmp_path / "neighbour.sqlite", 2)
    items = [
        item("SELECT x FROM t", sql, db_id)
        for db_id, sql in [
            ("nested", "SELECT 1"),
            ("nested", "SELECT +x FROM t"),
            ("flat", "SELECT 1"),
        ]
    ]
    with Verifier(tmp_path, workers=1) as verifier:
        assert statuses(verifier.reward(items)) == [M, M, M]
        response = verifier.reward(items, compare="spider")
    assert statuses(response) == [X, M, M]
    assert "second.sqlite" in response.results[0].detail


def test_any_accepted_gold_pays(judge):
    golds = ["SELECT nothing", "SELECT 1", "SELECT 2"]
    assert [judge(golds, f"SELECT {n}.0").status for n in (1, 2, 3)] == [M, M, X]
    assert judge(golds, "SELECT nothing").status == "error"
    assert judge(["SELECT nothing", "SELEC 1"], "SELECT 1").status == "gold_error"


def test_a_broken_gold_is_null_whatever_the_candidate(verifier):
    task = {"db_id": "library", "gold_sql": "SELECT nothing"}
    candidates = [{"sql": "SELECT nothing"}, {"sql": "DROP TABLE book"}, {"completion": "no idea"}]
    assert verifier.reward([task | one for one in candidates]).rewards == [None] * 3


def test_scores_replace_rewards(verifier):
    items = [item("SELECT 1", sql) for sql in ("SELECT 1", "SELECT 2", "SELECT x", "VACUUM")]
    items.append(item("SELECT 1", "SELECT 1", "absent"))
    response = verifier.reward(items, scores={"match": 2, "mismatch": 0.1, "error": -1})
    assert response.rewards == [2.0, 0.1, -1.0, 0.0, None]
