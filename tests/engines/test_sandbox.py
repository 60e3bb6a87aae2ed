import random

import pytest

from sqlverdict import Verifier
from tests.databases import ENDLESS, UNSTOPPABLE, build, contents, counting_to, item, statuses

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)"


@pytest.mark.parametrize(
    "sql",
    [
        "WITH x AS (SELECT 1) DELETE FROM book RETURNING id",
        "WITH x AS (SELECT 1) INSERT INTO author SELECT 9, 'a', 'b'",
        "/* a */ -- b\n ; vacuum into 'copy.sqlite'",
        "\ufeffPRAGMA case_sensitive_like = ON",
        "explain query plan SELECT 1",
        "SELECT 1 /* ; */; SELECT 2",
        "SELECT nothing; DROP TABLE book",
        "SELECT * FROM pragma_database_list",
        "SELECT title FROM book ORDER BY RANDOM()",
        "SELECT hex(randomblob(4))",
        "SELECT fts3_tokenizer('simple')",
        "/* never closed SELECT 1",
    ],
)
def test_rejected(judge, library, sql):
    before = contents(library)
    assert judge("SELECT title FROM book WHERE 0", sql).status == "rejected"
    assert contents(library) == before


@pytest.mark.parametrize(
    "sql", ["SELEC 1", "SELECT ?", "SELECT 1 LIMIT 'a'", "SELECT 'open", "(1)"]
)
def test_errors(judge, sql):
    assert judge("SELECT 1", sql).status == "error"


@pytest.mark.parametrize(
    "sql", ["; SELECT 1 ;; -- end", "SELECT 1 AS [a;b]", "SELECT 1 /* ; open", "SELECT 2 - 1 / 1;"]
)
def test_one_query_however_it_is_dressed(judge, sql):
    assert judge("SELECT 1", sql).status == "match"


def test_the_clock_is_pinned_and_can_be_set(judge, library, monkeypatch):
    assert judge("SELECT '2026-01-01 00:00:00'", "SELECT CURRENT_TIMESTAMP").status == "match"
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    with Verifier(library, workers=1, now="2031-05-06T09:00:00+02:00") as verifier:
        rows = verifier.execute("library", "SELECT datetime(), datetime('now', 'localtime')").rows
    assert rows == [["2031-05-06 07:00:00"] * 2]


def test_the_budget_grows_with_gold(library):
    with Verifier(library, workers=1, step_floor=100_000) as verifier:
        dear = counting_to(50_000) + " "
        items = [item("SELECT 50000", dear), item(counting_to(50_000), dear)]
        response = verifier.reward([*items, item(counting_to(50_000), ENDLESS)])
    assert statuses(response) == ["timeout", "match", "timeout"]
    assert "100,000 steps" in response.results[0].detail


@pytest.mark.parametrize(("rows", "overtime"), [(999, False), (1000, True)])
def test_overtime_is_for_loops_over_a_large_database(tmp_path, rows, overtime):
    path = build(tmp_path / "n.db", f"CREATE TABLE t AS {NUMBERS} SELECT i FROM n LIMIT {rows}")
    gold = "SELECT min(i) FROM t"
    # Its third scan runs once, and so does not make it hopeless.
    lower = "SELECT count(*) FROM t b WHERE b.i < 9 AND b.i < min(a.i, (SELECT sum(i) FROM t))"
    pairs = f"SELECT i FROM t a WHERE ({lower}) = 0"
    runaways = [
        "SELECT count(*) FROM t a, t b WHERE a.i + b.i + a.i * b.i > 0",
        "SELECT count(*) FROM t, t, t",
        "SELECT sum((SELECT count(*) FROM t c WHERE c.i > a.i - b.i)) FROM t a, t b",
        ENDLESS,
        f"SELECT ({ENDLESS}) FROM t",
    ]
    with Verifier(path, workers=1, step_floor=1_000_000) as verifier:
        right, *others = verifier.reward([item(gold, q, "n") for q in (pairs, *runaways)]).results
    assert right.status == ("match" if overtime else "timeout")
    assert [result.status for result in others] == ["timeout"] * 5
    budgets = ["5,000,000" if overtime else "1,000,000", *["1,000,000"] * 4]
    assert [result.detail.split()[4] for result in others] == budgets


@pytest.mark.slow
def test_a_right_query_that_compares_all_pairs_of_chinooks_tracks(shared):
    gold = "SELECT Name FROM Track GROUP BY Name HAVING count(*) > 1"
    sql = (
        "SELECT DISTINCT Name FROM Track t "
        "WHERE (SELECT count(*) FROM Track u WHERE u.Name = t.Name) > 1"
    )
    # Only the steps are on trial here, whatever the machine's speed.
    with Verifier(shared / "data" / "chinook", workers=1, cpu_floor_s=20) as verifier:
        assert verifier.reward([item(gold, sql, "chinook")]).rewards == [1]


@pytest.mark.slow
def test_verdicts_repeat_in_any_order_with_any_workers(library):
    """The candidates straddle the budget, so a drift in the step count would move one."""
    items = [item(f"SELECT {n}", counting_to(n)) for n in range(5000, 7500, 10)]
    seen = []
    for workers in (1, 5):
        order = random.Random(workers).sample(range(len(items)), len(items))
        with Verifier(library, workers=workers, step_floor=100_000, cache_mb=0) as verifier:
            for _ in range(2):
                results = verifier.reward([items[at] for at in order]).results
                seen.append(dict(zip(order, results, strict=True)))
    assert {result.status for result in seen[0].values()} == {"match", "timeout"}
    assert all(one == seen[0] for one in seen)


def test_each_size_limit(library):
    limits = {"max_rows": 5, "max_value_mb": 1, "max_result_mb": 1, "max_heap_mb": 4}
    over = {
        "5 rows": "SELECT id FROM book",
        "value is over 1 MB": "SELECT zeroblob(2000000)",
        "result is over 1 MB": "SELECT zeroblob(400000) FROM author",
        "4 MB of memory": f"{NUMBERS} SELECT printf('%500d', i) FROM n ORDER BY -i",
        "200 characters": "SELECT 1" + " + 0" * 50,
    }
    with Verifier(library, workers=1, max_sql_chars=200, **limits) as verifier:
        results = verifier.reward([item("SELECT 1", sql) for sql in over.values()]).results
        assert verifier.reward([item("SELECT id FROM book", "SELECT 1")]).rewards == [None]
    for result, words in zip(results, over, strict=True):
        assert (result.status, words in result.detail) == ("limit", True), result


@pytest.mark.slow
@pytest.mark.parametrize("gold", [ENDLESS, UNSTOPPABLE])
def test_a_runaway_gold_is_the_tasks_fault(library, gold):
    with Verifier(library, workers=1, max_cpu_s=0.3) as verifier:
        items = [item(gold, f"SELECT {n}") for n in range(300)] + [item("SELECT 1", "SELECT 1.0")]
        response = verifier.reward(items)
        (findings,) = verifier.audit([{"db_id": "library", "gold_sql": gold}])
    assert statuses(response) == ["gold_error"] * 300 + ["match"]
    assert "too slow" in response.results[0].detail
    assert set(findings) == {"gold_error", "gold_too_slow"}


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    build(
        folder / "honest.sqlite",
        f"""
        CREATE TABLE big AS {NUMBERS} SELECT i, i * 0.1 AS x, 'row ' || i AS name FROM n;
        CREATE TABLE files AS SELECT 1 AS id, randomblob(5000000) AS body;
        CREATE VIEW small AS SELECT i FROM big WHERE i < 4;
        CREATE VIEW broken AS SELECT * FROM gone;
        CREATE VIRTUAL TABLE notes USING fts5(body);
        CREATE VIRTUAL TABLE old_notes USING fts4(body);
        CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
        INSERT INTO notes VALUES ('red fox'), ('blue jay');
        INSERT INTO old_notes SELECT * FROM notes;
        INSERT INTO boxes VALUES (7, 0, 10);
        CREATE TABLE 学生 (姓名 TEXT, 年龄 INTEGER);
        INSERT INTO 学生 VALUES ('小明', 9), ('小红', 9), (CAST(x'ff' AS TEXT), 1);
        """,
    )
    build(folder / "wide.db", "PRAGMA encoding = 'UTF-16be'; CREATE TABLE 表 AS SELECT '字' AS 列")
    with Verifier(folder, workers=1) as verifier:
        yield verifier


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (
            "SELECT * FROM big",
            "SELECT name, i / 10.0, i FROM big ORDER BY -i",
            "SELECT i, x, 'row 1' FROM big",
        ),
        (
            "SELECT body FROM files",
            "SELECT f.body FROM files f",
            "SELECT substr(body, 2) FROM files",
        ),
        (
            "SELECT * FROM small",
            "SELECT value FROM json_each('[3, 2, 1]')",
            "SELECT atom FROM json_tree('[1]')",
        ),
        (
            "SELECT 'red fox'",
            "SELECT body FROM notes WHERE notes MATCH 'fox' ORDER BY rank",
            "SELECT body FROM notes('jay')",
        ),
        (
            "SELECT 'red fox'",
            "SELECT body FROM old_notes WHERE body MATCH 'fox'",
            "SELECT body FROM old_notes",
        ),
        ("SELECT 7", "SELECT id FROM boxes WHERE low < 5", "SELECT id FROM boxes WHERE low > 5"),
        (
            "SELECT 姓名 FROM 学生 ORDER BY 年龄 DESC",
            "SELECT 姓名 FROM 学生 ORDER BY -年龄, -rowid -- x",
            "SELECT 姓名 FROM 学生 ORDER BY 年龄",
        ),
    ],
)
def test_honest_work_is_not_hurt(honest, gold, right, wrong):
    response = honest.reward([item(gold, sql, "honest") for sql in (right, wrong)])
    assert statuses(response) == ["match", "mismatch"]


@pytest.mark.slow
def test_schemas_of_unusual_databases(honest):
    tables = {table.name: table for table in honest.schema("honest").tables}
    assert list(tables) == ["big", "files", "small", "notes", "old_notes", "boxes", "学生"]
    assert [column.samples for column in tables["files"].columns] == [[1], []]
    assert tables["学生"].columns[0].samples == ["小明", "小红", "?"]
    (table,) = honest.schema("wide").tables
    assert (table.name, table.columns[0].name, table.columns[0].samples) == ("表", "列", ["字"])
