"""Databases that come with their item, as a script."""

import sqlite3

import httpx
import pytest

from sqlverdict import Client, Verifier
from sqlverdict.errors import DatabaseError, InvalidRequestError
from sqlverdict.protocol import Script

HIVES = (
    "CREATE TABLE hive (id INT, name TEXT, site TEXT); "
    "INSERT INTO hive VALUES (1, 'Amber', 'orchard'), (2, 'Birch', 'meadow');"
)
BRIDGES = "CREATE TABLE bridge (name VARCHAR, town VARCHAR, length INTEGER)"
LONG = "SELECT name FROM bridge WHERE length > 56"
ORCHARD = "SELECT name FROM hive WHERE site = 'orchard'"
TABLE = "CREATE TABLE t (a); "
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


def judged(scorer, script, gold, *candidates, **options):
    items = [{"db_sql": script, "gold_sql": gold, "sql": sql} for sql in candidates]
    return scorer.reward(items, **options).results


def statuses(*arguments, **options):
    return [result.status for result in judged(*arguments, **options)]


@pytest.fixture(scope="module")
def tight(library):
    limits = {"step_floor": 100_000, "cpu_floor_s": 0.1, "max_heap_mb": 16}
    with Verifier(library, workers=1, max_db_sql_mb=1, db_sql_cache_mb=0, **limits) as verifier:
        yield verifier


@pytest.fixture(params=["verifier", "client"])
def scorer(request, verifier, library_server):
    if request.param == "verifier":
        yield verifier
    else:
        with Client(library_server.url) as client:
            yield client


def test_every_call_takes_a_script(scorer, tmp_path):
    lucky = "SELECT name FROM hive WHERE id = 1"
    assert statuses(scorer, HIVES, ORCHARD, lucky, "SELECT name FROM hive") == ["match", "mismatch"]
    (caught,) = judged(scorer, HIVES, ORCHARD, lucky, variants=16)
    assert caught.status == "coincidence"
    file = tmp_path / "variant.sqlite"
    file.write_bytes(scorer.variant(db_sql=HIVES, gold_sql=ORCHARD, number=caught.counterexample))
    variant = sqlite3.connect(file)
    assert variant.execute(lucky).fetchall() != variant.execute(ORCHARD).fetchall()
    variant.close()
    assert scorer.execute(db_sql=HIVES, sql=ORCHARD).rows == [["Amber"]]
    assert scorer.execute(Script(HIVES), ORCHARD).rows == [["Amber"]]
    batch = [{"db_sql": script, "sql": ORCHARD} for script in (HIVES, "nonsense", BRIDGES)]
    assert [one.status for one in scorer.execute_batch(batch)] == ["ok", "gold_error", "error"]
    assert scorer.audit([{"db_sql": HIVES, "gold_sql": ORCHARD}]) == [{}]
    ballot = {"db_sql": HIVES, "candidates": ["SELECT name FROM hive", ORCHARD, lucky]}
    assert scorer.vote([ballot]).results[0].groups[0].members == [1, 2]
    (table,) = scorer.schema(db_sql=HIVES, samples=1).tables
    assert [column.samples for column in table.columns] == [[1], ["Amber"], ["orchard"]]
    with pytest.raises(DatabaseError, match="db_sql cannot be built"):
        scorer.schema(Script("nonsense"))


def test_the_playgrounds_routes_take_one_too(library_server):
    task = {"db_sql": HIVES, "gold_sql": ORCHARD}
    diff = httpx.post(f"{library_server.url}/diff", json=task | {"sql": "SELECT name FROM hive"})
    assert diff.json()["candidate"]["wrong_count"] == 1
    tables = httpx.post(f"{library_server.url}/variant/tables", json=task).json()["tables"]
    assert [table["name"] for table in tables] == ["hive"]


def test_an_item_has_one_database(verifier):
    with pytest.raises(InvalidRequestError, match="exactly one of `db_id` and `db_sql`"):
        verifier.audit([{"db_id": "library", "db_sql": HIVES, "gold_sql": ORCHARD}])
    with pytest.raises(InvalidRequestError, match="db_id: Field required, or `db_sql`"):
        verifier.audit([{"gold_sql": ORCHARD}])
    assert verifier.audit([{"db_id": None, "db_sql": HIVES, "gold_sql": ORCHARD}]) == [{}]


def test_scripts_with_the_same_names_stay_apart(tight):
    scripts = [f"{TABLE}INSERT INTO t VALUES ({n})" for n in range(200)] * 2
    results = tight.execute_batch([{"db_sql": one, "sql": "SELECT a FROM t"} for one in scripts])
    assert [one.rows for one in results] == [[[n]] for n in range(200)] * 2


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("", "creates no table"),
        ("CREATE TABLE t (a", "incomplete input"),
        (TABLE + "INSERT INTO nope VALUES (1)", "no such table: nope (in: INSERT INTO nope"),
        (TABLE + "BEGIN; INSERT INTO t VALUES (1)", "no COMMIT"),
        (TABLE + "\0", "NUL"),
        (TABLE + "INSERT INTO t VALUES ('\ud800')", "not valid Unicode"),
        (TABLE + "INSERT INTO t VALUES (?)", "parameter"),
        (TABLE + "ATTACH '{folder}/x.db' AS x; CREATE TABLE x.t (a)", "ATTACH"),
        (TABLE + "VACUUM INTO '{folder}/x.db'", "VACUUM"),
        (TABLE + "PRAGMA temp_store_directory = '{folder}'", "PRAGMA"),
        (TABLE + "PRAGMA temp_store = FILE", "PRAGMA"),
        (TABLE + "PRAGMA max_page_count = 1000000", "PRAGMA"),
        (TABLE + "PRAGMA writable_schema = ON", "PRAGMA"),
        (TABLE + "SELECT load_extension('{folder}/x')", "load_extension"),
        (TABLE + "\n.output {folder}/x.txt", "sqlite3 shell"),
        (TABLE + "CREATE VIRTUAL TABLE v USING fts5(a)", "virtual tables"),
        (TABLE + "INSERT INTO t VALUES (random())", "luck"),
        ("CREATE TABLE t (a, b DEFAULT (random())); INSERT INTO t (a) VALUES (1)", "luck"),
        (TABLE + "INSERT INTO t (rowid) VALUES (9223372036854775807), (NULL)", "at random"),
        (TABLE + ENDLESS + "SELECT count(*) FROM n", "over its budget"),
        (TABLE + ENDLESS + "INSERT INTO t SELECT zeroblob(9999) FROM n", "database is over 1 MB"),
        (TABLE + ENDLESS + "SELECT printf('%.*c', 99999, 'x') || i FROM n ORDER BY 1", "memory"),
        pytest.param(TABLE + "--" + "x" * 2**20, "script is over 1 MB", id="long"),
        # One call that never reaches the progress handler, so that the worker is killed.
        (
            TABLE + "SELECT instr(printf('%.*c', 3e6, 'a'), printf('%.*c', 1e6, 'a') || 'b')",
            "CPU time",
        ),
        ("CREATE TABLE a.t (x); CREATE TABLE IF NOT EXISTS b.t (y)", "two schemas"),
        ("USE a; CREATE TABLE t (x); USE b; CREATE TABLE IF NOT EXISTS t (y)", "two schemas"),
        ("CREATE TABLE t (id SERIAL, a INT); INSERT INTO t (a) VALUES (1)", "give t.id its values"),
        (
            "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, a INT) AUTO_INCREMENT=100; "
            "INSERT INTO t (a) VALUES (1)",
            "from 1",
        ),
    ],
)
def test_a_bad_script_is_its_own_tasks_fault(tight, tmp_path, script, cause):
    bad = {"db_sql": script.replace("{folder}", str(tmp_path)), "gold_sql": "SELECT 1"}
    good = {"db_sql": HIVES, "gold_sql": ORCHARD, "sql": ORCHARD}
    reply = tight.reward([good, bad | {"sql": "SELECT 1"}, bad | {"completion": None}])
    assert reply.rewards == [1, None, None]
    assert reply.results[1].status == "gold_error"
    assert reply.results[1].detail.startswith("db_sql cannot be built: ")
    assert cause in reply.results[1].detail
    assert not list(tmp_path.iterdir())


def test_an_operator_can_turn_it_off(library):
    with Verifier(library, workers=1, max_db_sql_mb=0) as verifier:
        assert "turned off" in judged(verifier, HIVES, ORCHARD, ORCHARD)[0].detail


def test_the_clock_stands_still_and_queries_only_read(verifier):
    script = "CREATE TABLE t (a DEFAULT CURRENT_DATE); INSERT INTO t DEFAULT VALUES"
    rows = verifier.execute(db_sql=script, sql="SELECT a, date('now') FROM t").rows
    assert rows == [["2026-01-01", "2026-01-01"]]
    write = "WITH x AS (SELECT 1) DELETE FROM t RETURNING a"
    assert verifier.execute(db_sql=script, sql=write).status == "rejected"


@pytest.mark.parametrize(
    ("script", "query", "rows"),
    [
        ("CREATE TABLE a (x,)\n\nCREATE TABLE t (y) INSERT INTO t VALUES (1)", None, [[1]]),
        (
            TABLE + "INSERT INTO t VALUES ('CREATE TABLE x.y (a,)')",
            None,
            [["CREATE TABLE x.y (a,)"]],
        ),
        (
            "CREATE TABLE `t` (`id` int(11) unsigned NOT NULL AUTO_INCREMENT, "
            "`code` text CHARACTER SET utf8 COLLATE utf8_bin COMMENT 'a point', "
            "`size` enum('s', 'l') DEFAULT 's', PRIMARY KEY (`id`), KEY `by_code` (`code`(9)), "
            "UNIQUE KEY u (size)) ENGINE=InnoDB DEFAULT CHARSET=utf8; "
            "INSERT INTO t (code) VALUES ('007')",
            None,
            [[1, "007", "s"]],
        ),
        (
            "CREATE TABLE t (id BIGSERIAL PRIMARY KEY, at TIME(3) WITH TIME ZONE DEFAULT now(),"
            " day DATE, note VARCHAR(MAX)); COMMENT ON TABLE t IS 'x'; "
            "INSERT INTO t (day, note) VALUES (DATE '2020-02-03', N'n')",
            None,
            [[1, "2026-01-01 00:00:00", "2020-02-03", "n"]],
        ),
        (
            "CREATE TABLE t (key VARCHAR(10), index INT, from TEXT, serial INT, comment TEXT, "
            "identity INT CHECK (identity > 0)); INSERT INTO t VALUES (1, 2, 3, NULL, 5, 6)",
            'SELECT key, "index", "from", serial, comment, identity FROM t',
            [["1", 2, "3", None, "5", 6]],
        ),
        (
            "CREATE SCHEMA IF NOT EXISTS sales; CREATE TABLE sales.t (a); "
            "INSERT INTO sales.t VALUES ('sales.t')",
            "SELECT sales.t.a, 'sales.t', u.a FROM sales.t, \"sales\".t AS u",
            [["sales.t"] * 3],
        ),
        (
            "CREATE TABLE sales.sales (sales INT); INSERT INTO sales.sales VALUES (4); "
            "CREATE TABLE o (sales INT); INSERT INTO o VALUES (5)",
            "SELECT sales.sales FROM sales.sales JOIN o",
            [[4]],
        ),
        (
            TABLE + "CREATE TABLE u (b); CREATE TRIGGER g AFTER INSERT ON u BEGIN "
            "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); END; INSERT INTO u VALUES (0)",
            None,
            [[1], [2]],
        ),
    ],
)
def test_scripts_as_data_sets_hold_them(verifier, script, query, rows):
    result = verifier.execute(db_sql=script, sql=query or "SELECT * FROM t")
    assert (result.detail, result.rows) == (None, rows)


def test_a_schemas_name_is_optional_in_gold_and_candidate(verifier):
    script, gold = BRIDGES.replace("bridge", "roads.bridge"), LONG.replace("FROM ", "FROM roads.")
    wrong = gold.replace(">", "<")
    assert statuses(verifier, script, gold, gold, LONG, wrong) == ["match", "match", "mismatch"]
    item = {"db_sql": script, "gold_sql": LONG, "completion": f"It's this:\n```sql\n{gold}\n```"}
    assert verifier.reward([item]).rewards == [1]
    assert list(verifier.audit([{"db_sql": script, "gold_sql": gold}])[0]) == ["needs_variants"]


@pytest.mark.parametrize("compare", ["fair", "loose", "bird", "spider"])
@pytest.mark.parametrize("variants", [0, 1])
def test_with_no_rows_variants_alone_decide(verifier, variants, compare):
    options = {"variants": variants, "compare": compare}
    wrong = [
        "SELECT name FROM bridge WHERE 0",
        "SELECT name FROM bridge",
        "SELECT name FROM bridge WHERE length >= 56",
        "SELECT town FROM bridge WHERE length > 56",
        f"{LONG} LIMIT 1",
        "SELECT NULL",
    ]
    right, *others = judged(
        verifier, BRIDGES, LONG, "SELECT name FROM bridge WHERE 56 < length", *wrong, **options
    )
    assert (right.reward, right.variants_checked) == (1, 16)
    assert [one.status for one in others] == ["mismatch"] * len(wrong)


def test_the_empty_database_is_no_witness(verifier):
    top, most = "SELECT length FROM bridge ORDER BY length DESC LIMIT 1", "SELECT max(length) FROM "
    found = statuses(verifier, BRIDGES, most + "bridge", top, most + "nope", "DROP TABLE bridge")
    assert found == ["match", "error", "rejected"]
    count = "SELECT count(*) FROM bridge WHERE length > 56"
    assert (
        statuses(verifier, BRIDGES, count, "SELECT 0", "SELECT 0 FROM bridge") == ["mismatch"] * 2
    )
    three = "SELECT length FROM bridge ORDER BY length DESC LIMIT 3"
    assert statuses(verifier, BRIDGES, three, f"SELECT * FROM ({three}) ORDER BY 1") == ["mismatch"]


def test_rows_that_do_not_answer_gold_are_no_witness_either(verifier):
    gold = "SELECT name FROM hive WHERE site = 'roof'"
    candidates = gold.replace("=", "IS"), gold.replace("roof", "barn"), ORCHARD
    assert statuses(verifier, HIVES, gold, *candidates) == ["match", "coincidence", "mismatch"]


@pytest.mark.parametrize(
    "gold", [{"gold_sql": "SELECT name FROM bridge WHERE 1 = 2"}, {"gold_rows": []}]
)
def test_a_task_that_variants_cannot_judge_pays_nobody(verifier, gold):
    task = {"db_sql": BRIDGES} | gold
    items = [task | {"sql": "SELECT name FROM bridge WHERE 0"}, task | {"completion": None}]
    reply = verifier.reward(items, scores={"unchecked": 1.0})
    assert reply.rewards == [None, None]
    assert verifier.audit([task]) == [{"gold_error": reply.results[0].detail}]


def test_a_vote_with_no_rows_is_held_on_variants(verifier):
    others = ["SELECT count(*) FROM bridge", *(f"{LONG}{n}" for n in range(3)), "SELECT 1"]
    empty = [f"SELECT name FROM bridge WHERE {n} < 0" for n in range(3)]
    candidates = [*others, *empty, LONG, "SELECT name FROM bridge WHERE 56 < length"]
    (result,) = verifier.vote([{"db_sql": BRIDGES, "candidates": candidates}]).results
    assert result.groups[0].members == [8, 9]


def test_a_table_with_no_key_and_no_rows_is_taken_to_have_one_row_an_id(verifier):
    script = "CREATE TABLE towns (town_id VARCHAR, size INT); CREATE TABLE road (town_id VARCHAR)"
    gold = "SELECT count(*) FROM road JOIN towns AS t ON road.town_id = t.town_id WHERE size > 5"
    large = "FROM road WHERE town_id IN (SELECT town_id FROM towns WHERE size > 5)"
    candidates = f"SELECT count(*) {large}", f"SELECT count(DISTINCT town_id) {large}"
    assert statuses(verifier, script, gold, *candidates) == ["match", "mismatch"]


def test_a_schema_that_was_copied_with_sqlites_own_tables_is_built(verifier):
    script = f"CREATE TABLE sqlite_sequence(name,seq); {BRIDGES}"
    assert [table.name for table in verifier.schema(db_sql=script).tables] == ["bridge"]


KEYLESS = (
    "CREATE TABLE keeper (keepid VARCHAR, name VARCHAR, town STRING); "
    "CREATE TABLE hives (hive_id VARCHAR, keepid VARCHAR, yield VARCHAR); "
    "CREATE TABLE visit (hive_id VARCHAR, note VARCHAR)"
)
JOINED = "FROM keeper JOIN hives ON keeper.keepid = hives.keepid"
BY_NAME = f"SELECT name, count(*) {JOINED} GROUP BY name"


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (
            "SELECT sum(yield) FROM hives",
            "SELECT total(yield) FROM hives",
            "SELECT max(yield + 0) FROM hives",
        ),
        (
            "SELECT name FROM keeper WHERE town = 'Oslo'",
            "SELECT name FROM keeper WHERE town IN ('Oslo')",
            "SELECT name FROM keeper WHERE town >= 'Oslo'",
        ),
        (
            BY_NAME,
            BY_NAME.replace("BY name", "BY keeper.keepid"),
            BY_NAME.replace("JOIN", "LEFT JOIN"),
        ),
        (
            f"SELECT count(*) {JOINED} WHERE name = 'Ada'",
            "SELECT count(*) FROM hives WHERE keepid = "
            "(SELECT keepid FROM keeper WHERE name = 'Ada')",
            "SELECT count(*) FROM keeper WHERE name = 'Ada'",
        ),
        (
            "SELECT hive_id, count(*) FROM visit GROUP BY hive_id",
            "SELECT hive_id, count(*) FROM hives JOIN visit USING (hive_id) GROUP BY hive_id",
            "SELECT hive_id, count(*) FROM hives GROUP BY hive_id",
        ),
        # Where gold does not rely on it, a name or a town may still repeat.
        (
            f"SELECT DISTINCT name {JOINED}",
            f"SELECT name {JOINED} GROUP BY name",
            f"SELECT name {JOINED} GROUP BY keeper.keepid",
        ),
        (
            BY_NAME.replace("name", "town"),
            f"SELECT town, sum(1) {JOINED} GROUP BY 1",
            f"SELECT town, count(*) {JOINED} GROUP BY keeper.keepid",
        ),
        (
            "SELECT note FROM visit WHERE hive_id NOT IN (SELECT hive_id FROM hives)",
            "SELECT note FROM visit LEFT JOIN hives AS h USING (hive_id) WHERE h.hive_id IS NULL",
            "SELECT note FROM visit WHERE 0",
        ),
    ],
)
def test_with_no_rows_gold_says_what_the_columns_are(verifier, gold, right, wrong):
    assert statuses(verifier, KEYLESS, gold, right, wrong) == ["match", "mismatch"]
