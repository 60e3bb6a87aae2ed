"""Items that carry the expected rows in place of a gold query."""

import datetime
import math
from decimal import Decimal

import pytest

from sqlverdict import Client, Verifier
from sqlverdict.errors import InvalidRequestError
from tests.databases import build, counting_to, holding, item, statuses

MODES = ("fair", "loose", "bird", "spider")
FIRST_TWO = "SELECT id, name FROM author WHERE id < 3 ORDER BY id"
QUERIES = [
    "SELECT * FROM book",
    "SELECT DISTINCT stars FROM book",
    "SELECT name FROM author WHERE 0",
    "SELECT avg(price), 1.0, 9223372036854775807, -9223372036854775808, 1e300 FROM book",
    "SELECT x'00ff', x'', 'x''00ff''', 9e999, -9e999, 'Inf', char(0), '[]'",
    "SELECT CAST(x'41ff' AS TEXT) UNION ALL SELECT CAST(x'41fe' AS TEXT)",
]


def given(rows, sql, db_id="library", **more):
    return {"db_id": db_id, "gold_rows": rows, "sql": sql, **more}


@pytest.fixture(scope="module", params=["verifier", "client"])
def scorer(request):
    if request.param == "verifier":
        yield request.getfixturevalue("verifier")
    else:
        with Client(request.getfixturevalue("library_server").url) as client:
            yield client


@pytest.mark.parametrize("mode", MODES)
def test_rows_from_execute_match_their_own_query_and_no_other(scorer, mode):
    tables = [scorer.execute("library", sql).rows for sql in QUERIES]
    items = [given(rows, sql, ordered=True) for rows in tables for sql in QUERIES]
    wanted = [float(one == other) for one in QUERIES for other in QUERIES]
    assert scorer.reward(items, compare=mode).rewards == wanted


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ordered", [False, True])
def test_results_are_those_of_a_gold_query_with_these_rows(verifier, mode, ordered):
    gold = "SELECT title, price FROM book"
    rows = verifier.execute("library", gold).rows
    candidates = [
        f"{gold} ORDER BY id DESC",
        f"{gold} WHERE id < 4",
        f"{gold} UNION ALL {gold}",
        "SELECT price, title FROM book",
        "SELECT title, round(price, 2) FROM book",
        "SELECT title, price + 1e-13 FROM book",
        "SELECT title, price, id FROM book",
        "SELECT a.title, a.price FROM book a, book b, book c",
        "SELECT nothing",
        "DELETE FROM book",
        "",
    ]
    items = [given(rows, sql, ordered=ordered) for sql in candidates]
    items += [item(gold, sql, ordered=ordered) for sql in candidates]
    reply = verifier.reward(items, compare=mode, partial_credit=0.5)
    assert reply.results[: len(candidates)] == reply.results[len(candidates) :]
    assert 0 < reply.rewards[1] < 0.5


@pytest.mark.parametrize("mode", ["fair", "loose", "spider"])
def test_order_counts_only_when_asked(verifier, mode):
    items = [given([[2, "Ben"], [1, "Ada"]], FIRST_TWO, ordered=o) for o in (None, False, True)]
    assert verifier.reward(items, compare=mode).rewards == [1, 1, 0]


@pytest.mark.parametrize("mode", MODES)
def test_no_rows_accept_any_number_of_columns(verifier, mode):
    candidates = ["SELECT 1 WHERE 0", "SELECT 1, 2 WHERE 0", "SELECT 1, 2", ""]
    reply = verifier.reward([given([], sql) for sql in candidates], compare=mode)
    assert reply.rewards == [1, 1, 0, 0]
    assert reply.results[2].detail.endswith("row, expected 0")


def test_cells_mean_what_they_would_in_sqlite(scorer):
    same = [
        (True, "1 = 1"),
        (False, "0"),
        (3, "3.0"),
        (2**64, str(2**64)),
        (10**5000, "9e999"),
        (-math.inf, "-9e999"),
        (math.nan, "NULL"),
        (Decimal("0.25"), "0.25"),
        (b"\0\xff", "x'00ff'"),
        ("A\udcff", "CAST(x'41ff' AS TEXT)"),
    ]
    other = [("3", "3"), (True, "'true'"), (None, "''"), (2**63 - 1, str(2**63 - 2))]
    items = [given([(cell,)], f"SELECT {sql}") for cell, sql in same + other]
    assert scorer.reward(items, compare="bird").rewards == [1] * len(same) + [0] * len(other)


def test_rows_that_python_holds_equal_are_kept_apart(verifier):
    """Spider's evaluator tells 1 from 1.0 in such a row, so a shared cache entry would show."""
    items = [given([[cell, 1.5]], "SELECT 1, 1.5") for cell in (1, 1.0)]
    assert verifier.reward(items, compare="spider").rewards == [1, 0]


@pytest.mark.parametrize(
    ("rows", "detail"),
    [
        ([[1, 2], [3]], "gold_rows[0] has 2, gold_rows[1] 1"),
        ([[]], "gold_rows[0] has no cells"),
        ([[1, [2]]], "gold_rows[0][1] is a list or an object"),
        ([[1], [{"a": 1}]], "gold_rows[1][0] is a list or an object"),
    ],
)
def test_unsound_rows_are_that_tasks_fault_alone(scorer, rows, detail):
    silent = {"db_id": "library", "gold_rows": rows, "completion": "No idea."}
    reply = scorer.reward([given(rows, "SELECT 1"), silent, given([[1]], "SELECT 1")])
    assert statuses(reply) == ["gold_error", "gold_error", "match"]
    assert detail in reply.results[0].detail
    assert detail in scorer.audit([{"db_id": "library", "gold_rows": rows}])[0]["gold_error"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, r"items\[1\]\.gold_sql: Field required, or `gold_rows`"),
        ({"gold_sql": None, "gold_rows": None}, r"items\[1\]\.gold_sql: Field required"),
        ({"gold_sql": "SELECT 1", "gold_rows": []}, r"items\[1\]: give exactly one of `gold_sql`"),
        *(
            ({"gold_rows": rows}, r"items\[1\]\.gold_rows: expected a list of rows")
            for rows in ("[[1]]", [1], ["ab"], [{"a": 1}], [[datetime.date(2020, 1, 1)]])
        ),
    ],
)
def test_a_malformed_item_is_named(verifier, fields, message):
    good = {"db_id": "library", "gold_sql": None, "gold_rows": [[1]]}
    items = [good, {"db_id": "library", **fields}]
    with pytest.raises(InvalidRequestError, match=message):
        verifier.audit(items)
    with pytest.raises(InvalidRequestError, match=message):
        verifier.reward([one | {"sql": "SELECT 1"} for one in items])


@pytest.mark.parametrize("compare", ["fair", "loose", "bird", "spider"])
@pytest.mark.parametrize(
    ("rows", "sql"),
    [
        ([[7]], "SELECT 7"),
        ([[7]], "SELECT 3 + 4"),
        ([[7]], "SELECT 7 FROM book LIMIT 1"),
        ([[7]], "SELECT DISTINCT 7 FROM book WHERE year > 2000"),
        ([[7]], "SELECT 7 + 0 * count(*) FROM book"),
        ([[7]], "SELECT max(3 + 4) FROM author"),
        ([[7]], "SELECT value FROM json_each('[7]')"),
        ([[7]], "WITH n(i) AS (VALUES (1), (6)) SELECT sum(i) FROM n"),
        ([[99]], "SELECT 99 WHERE (SELECT count(*) FROM book) = 7"),
        ([[99]], "SELECT iif(sum(year) = 11993, 99, 0) FROM book"),
        ([[99]], "SELECT 98 + 1 WHERE (SELECT sum(year) FROM book) = 11993"),
        ([["Ada"], ["Ben"]], "VALUES ('Ada'), ('Ben')"),
        ([["Ada"]], "SELECT 'Ada' FROM author WHERE id = 1"),
        ([], "SELECT 1 WHERE 0"),
        ([], "SELECT title FROM book WHERE 1 = 0"),
        ([], "SELECT title FROM book LIMIT 0"),
    ],
)
def test_with_variants_an_answer_must_depend_on_the_data(verifier, rows, sql, compare):
    plain, checked = (
        verifier.reward([given(rows, sql)], variants=count, compare=compare).results[0]
        for count in (0, 16)
    )
    assert plain.status == "match"
    assert (checked.status, checked.reward) == ("coincidence", 0)
    assert checked.detail == "its answer does not depend on the data"


@pytest.mark.parametrize("variants", [1, 16])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM book",
        "SELECT count(*) > 0 FROM book",
        "SELECT count(*) FROM book WHERE title = 'Ash'",
        "SELECT count(*) FROM book WHERE stars = 1",
        "SELECT count(*) FROM book WHERE year > 3000",
        "SELECT title FROM book WHERE year > 3000",
        "SELECT id FROM author WHERE name = 'Cho'",
        "SELECT name FROM author WHERE id = 3",
        "SELECT max(stars) FROM book WHERE stars <= 5",
        "SELECT name FROM author WHERE id NOT IN (SELECT author_id FROM book WHERE stars > 4)",
        "SELECT iif(sum(stars = 4) > sum(stars = 5), 'four', 'five') FROM book",
        "SELECT 'total', sum(price) FROM book",
        "SELECT count(*) FROM sqlite_schema",
    ],
)
def test_an_answer_that_reads_the_data_is_paid_and_unchecked(verifier, sql, variants):
    rows = verifier.execute("library", sql).rows
    (result,) = verifier.reward([given(rows, sql)], variants=variants).results
    assert (result.status, result.reward, result.variants_checked) == ("match", 1, 0)
    assert result.detail == "not checked on variants: they need a gold query"


def test_the_audit_finds_rows_that_say_nothing(scorer):
    tables = [[], [[None, None]], [[None, 0]], [[0, 1]]]
    items = [{"db_id": "library", "gold_rows": rows} for rows in tables]
    items.append({"db_id": "nowhere", "gold_rows": [[1]]})
    kinds = [["empty_result"], ["only_null"], ["only_zero"], []]
    assert list(map(list, scorer.audit(items))) == [*kinds, ["unknown_db"]]
    unchecked = [[*found, "unchecked"] for found in kinds]
    assert list(map(list, scorer.audit(items, variants=4))) == [*unchecked, ["unknown_db"]]


def test_suites_limits_and_broken_databases(tmp_path):
    holding(tmp_path / "x" / "x.sqlite", 1)
    holding(tmp_path / "x" / "more.sqlite", 2)
    build(tmp_path / "bare.sqlite", "CREATE TABLE t (x)")
    (tmp_path / "junk.sqlite").write_text("not a database" * 100)
    items = [
        given([[1]], "SELECT x FROM t", "x"),
        given([[1]] * 4, "SELECT 1", "x"),
        {"db_id": "junk", "gold_rows": [[1]], "completion": "No idea."},
        given([[10_000]], counting_to(10_000), "x"),
        given([[100_000]], counting_to(100_000), "x"),
    ]
    with Verifier(tmp_path, workers=1, max_rows=3, step_floor=100_000) as verifier:
        reply = verifier.reward(items, compare="spider")
        assert list(verifier.audit([{"db_id": "bare", "gold_rows": [[1]]}])[0]) == ["empty_db"]
    assert statuses(reply) == ["match", "gold_error", "gold_error", "match", "timeout"]
    assert reply.results[1].detail == "gold_rows is too big: the result is over 3 rows"
