import json

import apsw
import pytest

from sqlverdict import Client, Verifier
from sqlverdict.errors import DatabaseError
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.records import Task
from tests.databases import build, item, statuses
from tests.servers import run_cli, running_server

PORT = """
CREATE TABLE harbour (
  code TEXT PRIMARY KEY, name TEXT, land TEXT, depth REAL CHECK (depth > 0),
  flagship INTEGER REFERENCES ship
) WITHOUT ROWID;
CREATE TABLE ship (
  id INTEGER PRIMARY KEY, name TEXT, home TEXT NOT NULL REFERENCES harbour, built TEXT,
  cents INTEGER, kind TEXT CHECK (kind IN ('tug', 'ferry', 'barge')), owner INTEGER,
  euros REAL AS (cents / 100.0), escort INTEGER REFERENCES ship, note TEXT
);
CREATE TABLE firm (number INTEGER, name TEXT);
CREATE TABLE berth (harbour TEXT REFERENCES harbour, nr INTEGER, PRIMARY KEY (harbour, nr));
CREATE TABLE stay (
  ship INTEGER REFERENCES ship, harbour TEXT, nr INTEGER, came INTEGER, went INTEGER,
  nights INTEGER, CHECK (nights = went - came), FOREIGN KEY (harbour, nr) REFERENCES berth
);
CREATE TABLE "lost cargo" (
  id INTEGER PRIMARY KEY, ship INTEGER NOT NULL REFERENCES ship, 重量 REAL, day DATE,
  cause TEXT NOT NULL CHECK (cause IN ('storm', 'theft'))
);
CREATE VIEW old AS SELECT name AS title, cents FROM ship WHERE built < '2000-01-01';
CREATE VIRTUAL TABLE log USING fts5(line);
CREATE UNIQUE INDEX by_name ON harbour (lower(name));
CREATE TRIGGER no_ships BEFORE DELETE ON ship BEGIN SELECT RAISE(ABORT, 'no'); END;
INSERT INTO harbour VALUES
  ('OSL', 'Oslo', 'NO', 9.5, 1), ('BGO', 'Bergen', 'NO', 12.0, 3), ('KEL', 'Kiel', 'DE', 9.5, 4);
INSERT INTO firm VALUES (10, 'Nord'), (20, 'Ost');
INSERT INTO ship (id, name, home, built, cents, kind, owner, escort, note) VALUES
  (1, 'Alva', 'OSL', '1990-05-01', 100000, 'tug', 10, NULL, NULL),
  (2, 'Brit', 'OSL', '1990-05-01', 100000, 'tug', 10, 1, 'rusty'),
  (3, 'Cleo', 'BGO', '2005-07-19', 900000, 'ferry', 20, 1, 'rusty'),
  (4, 'Dora', 'KEL', '2012-11-30', 300000, 'ferry', 10, 3, 'new');
INSERT INTO berth VALUES ('OSL', 1), ('OSL', 2), ('KEL', 1);
INSERT INTO stay VALUES
  (1, 'OSL', 1, 3, 5, 2), (1, 'OSL', 1, 3, 5, 2), (1, 'OSL', 2, 7, 8, 1), (4, 'KEL', 1, 1, 9, 8);
INSERT INTO log VALUES ('calm');
"""
SHIPS = "SELECT name FROM ship"
OWNED = "FROM ship s JOIN firm f ON s.owner = f.number"
HOMED = "FROM ship s JOIN harbour h ON s.home = h.code"
STAYS = "SELECT s.name FROM ship s JOIN stay t ON t.ship = s.id GROUP BY s.id"
LOST = 'SELECT id FROM "lost cargo"'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build(tmp_path_factory.mktemp("port") / "port.sqlite", PORT).parent


@pytest.fixture(scope="module")
def port(folder):
    with Verifier(folder, workers=1) as verifier:
        yield verifier


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder for variants, and a verifier that serves it."""
    folder = tmp_path_factory.mktemp("saved")
    with Verifier(folder, workers=1) as verifier:
        yield folder, verifier


def checked(verifier, gold, sql, **options):
    assert statuses(verifier.reward([item(gold, sql, "port")], **options)) == ["match"]
    return verifier.reward([item(gold, sql, "port")], variants=16, **options).results[0]


LUCKY = [
    ("SELECT count(*) FROM ship", "SELECT 4"),
    ("SELECT count(*) FROM ship WHERE name = 'Alva'", "SELECT 1"),
    (
        "SELECT count(*) FROM ship WHERE kind = 'ferry'",
        "SELECT count(*) FROM ship WHERE kind = 'tug'",
    ),
    (f"{SHIPS} WHERE cents > 500000", f"{SHIPS} WHERE cents >= 500000"),
    (f"{SHIPS} WHERE cents / 100.0 > 5000", f"{SHIPS} WHERE cents > 500001"),
    (f"{SHIPS} WHERE euros > 5000", f"{SHIPS} WHERE kind = 'ferry' AND id = 3"),
    (f"{SHIPS} WHERE built >= '2001-01-01'", f"{SHIPS} WHERE built > '2001-01-01'"),
    (f"{SHIPS} WHERE strftime('%Y', built) = '2005'", f"{SHIPS} WHERE built LIKE '2005-07%'"),
    (f"{SHIPS} WHERE name LIKE '%ra%'", f"{SHIPS} WHERE name LIKE '%ra'"),
    (f"{SHIPS} WHERE kind = 'tug' AND home = 'OSL'", f"{SHIPS} WHERE kind = 'tug'"),
    (f'{SHIPS} WHERE name = "Zora"', f"{SHIPS} WHERE 0"),
    (f"{SHIPS} WHERE note IS NULL", f"{SHIPS} WHERE escort IS NULL"),
    (f"{SHIPS} ORDER BY name", SHIPS),
    (f"{SHIPS} ORDER BY cents DESC LIMIT 1", f"{SHIPS} WHERE home = 'BGO'"),
    (
        "SELECT DISTINCT kind FROM ship WHERE cents > 500000",
        "SELECT kind FROM ship WHERE cents > 500000",
    ),
    (
        f"SELECT s.name {OWNED} WHERE f.name = 'Ost'",
        f"SELECT s.name {HOMED} WHERE h.name = 'Bergen'",
    ),
    (f"{STAYS} HAVING count(*) > 20", f"{STAYS} HAVING count(*) >= 20"),
    (
        "SELECT max(nights) FROM stay JOIN berth USING (harbour, nr)",
        "SELECT max(went) - 1 FROM stay",
    ),
    ("SELECT title FROM old WHERE cents < 200000", "SELECT title FROM old"),
    ("SELECT title FROM old", f"{SHIPS} WHERE built <= '2000-01-01'"),
    (f"{LOST} WHERE 重量 > 5 AND cause = 'storm'", f"{LOST} WHERE 重量 > 5"),
    (f"{LOST} WHERE day > '2020-02-02'", f"{LOST} WHERE day >= '2020-02-02'"),
    (
        "SELECT h.name FROM harbour h JOIN ship s ON s.id = h.flagship",
        f"SELECT DISTINCT h.name {HOMED}",
    ),
    ("SELECT sum(cents) FROM ship", "SELECT 1400000 + json(iif(count(*) = 4, '0', '{')) FROM ship"),
]


@pytest.mark.parametrize(("gold", "sql"), LUCKY)
def test_luck_is_refuted_by_a_database_that_a_person_can_check(port, saved, gold, sql):
    result = checked(port, gold, sql)
    assert (result.status, result.reward) == ("coincidence", 0)
    assert result.detail.startswith(f"on variant {result.counterexample}, gold returned ")
    (folder, on_variant), name = saved, f"port{LUCKY.index((gold, sql))}"
    (folder / f"{name}.sqlite").write_bytes(port.variant("port", gold, result.counterexample))
    assert statuses(on_variant.reward([item(gold, sql, name)]))[0] in ("mismatch", "error")


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        (
            f"SELECT h.name, count(*) {HOMED} GROUP BY h.code",
            f"SELECT h.name, count(*) {HOMED} GROUP BY 1",
        ),
        ("SELECT count(*) FROM ship", "SELECT count(DISTINCT name) FROM ship"),
        ("SELECT count(*) FROM ship", "SELECT count(cents) FROM ship"),
        ("SELECT count(*) FROM ship", f"SELECT count(*) {HOMED}"),
        (f"SELECT count(*) {OWNED}", "SELECT count(*) FROM ship"),
        (f"{SHIPS} WHERE cents > 500000", f"{SHIPS} WHERE cents >= 500001"),
        (
            f"{SHIPS} WHERE built < '2000-01-01'",
            f"{SHIPS} WHERE CAST(substr(built, 1, 4) AS INT) < 2000",
        ),
        (f"{SHIPS} WHERE kind = 'tug'", f"{SHIPS} WHERE kind <> 'ferry'"),
        (
            f"{SHIPS} ORDER BY cents DESC LIMIT 1",
            f"{SHIPS} WHERE cents = (SELECT max(cents) FROM ship)",
        ),
        (
            f"{SHIPS} WHERE cents = (SELECT max(cents) FROM ship)",
            f"{SHIPS} ORDER BY cents DESC LIMIT 1",
        ),
        (f"{SHIPS} ORDER BY cents", f"{SHIPS} ORDER BY cents, name DESC"),
        (
            "SELECT name, max(cents) FROM ship",
            "SELECT name, cents FROM ship ORDER BY 2 DESC, 1 LIMIT 1",
        ),
        (
            "SELECT max(cents) FROM ship WHERE name = 'Alva'",
            "SELECT cents FROM ship WHERE name = 'Alva'",
        ),
        (
            "SELECT kind FROM ship WHERE cents > 500000",
            "SELECT DISTINCT kind FROM ship WHERE cents > 500000",
        ),
        ("SELECT sum(nights) FROM stay", "SELECT sum(went - came) FROM stay"),
        ("SELECT euros FROM ship", "SELECT cents * 0.01 FROM ship"),
    ],
)
@pytest.mark.parametrize("compare", ["fair", "loose"])
def test_a_good_answer_stands(port, gold, sql, compare):
    result = checked(port, gold, sql, compare=compare)
    assert (result.status, result.detail) == ("match", None)
    assert result.variants_checked >= 8


@pytest.mark.parametrize("compare", ["bird", "spider"])
def test_the_published_modes(port, compare):
    gold = "SELECT DISTINCT kind FROM ship WHERE cents > 500000"
    assert checked(port, gold, gold.replace("DISTINCT", ""), compare=compare).status == "match"
    assert checked(port, gold, "SELECT 'ferry'", compare=compare).status == "coincidence"


@pytest.mark.parametrize(
    "gold", [f"SELECT s.name {OWNED} WHERE s.cents > 7", LUCKY[17][0], LUCKY[20][0]]
)
def test_variants_keep_what_is_true(port, gold):
    filled = set()
    for number in range(1, 17):
        db = apsw.Connection(":memory:")
        db.deserialize("main", port.variant("port", gold, number))
        assert db.execute("PRAGMA integrity_check; PRAGMA foreign_key_check").fetchall() == [
            ("ok",)
        ]
        untrue = [
            "FROM ship HAVING count(name) > count(DISTINCT name)",
            "FROM ship WHERE name IS NULL OR cents IS NULL OR built IS NOT date(built)",
            "FROM ship WHERE typeof(cents) <> 'integer' OR escort = id",
            "FROM harbour WHERE length(code) <> 3 OR code <> upper(code)",
        ]
        untrue += ["FROM ship WHERE owner NOT IN (SELECT number FROM firm)"] * (OWNED in gold)
        assert [sql for sql in untrue if db.execute(f"SELECT count(*) {sql}").get] == []
        tables = ("harbour", "ship", "firm", "berth", "stay", "lost cargo")
        filled |= {name for name in tables if db.execute(f'SELECT count(*) FROM "{name}"').get > 1}
    assert filled == set(tables)


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        ("SELECT 1", "SELECT 1"),
        ("SELECT line FROM log", "SELECT 'calm'"),
        ("SELECT count(*) FROM ship, log", "SELECT 4"),
    ],
)
def test_with_no_useful_variant_the_match_stands_and_says_so(port, gold, sql):
    result = checked(port, gold, sql)
    assert (result.status, result.reward, result.variants_checked) == ("match", 1, 0)
    assert result.detail.startswith("not checked on variants: ")


def test_one_accepted_gold_must_hold_on_its_own_variants(port):
    golds = ["SELECT count(*) FROM ship", "SELECT count(*) FROM stay"]
    assert checked(port, golds, "SELECT count(nr) FROM stay").status == "match"
    assert checked(port, golds, "SELECT 4", scores={"coincidence": -1}).reward == -1


@pytest.mark.slow
def test_replicas_agree_wherever_the_file_lies(port, tmp_path):
    items = [item(gold, sql, "port") for gold, sql in LUCKY]
    expected = port.reward(items, variants=16).results
    build(tmp_path / "port" / "port.db", PORT)
    with (
        running_server("--db", tmp_path, "--variant-cache-mb=1") as server,
        Client(server.url) as client,
    ):
        assert client.reward(items[::-1], variants=16).results[::-1] == expected
        assert client.variant("port", items[3]["gold_sql"], 9) == port.variant(
            "port", items[3]["gold_sql"], 9
        )
        with pytest.raises(DatabaseError, match="there is no variant 1: the gold query reads no"):
            client.variant("port", "SELECT 1", 1)


@pytest.mark.slow
def test_building_reads_no_more_of_a_large_database(tmp_path):
    rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500000) SELECT"
    script = "CREATE TABLE t (id INTEGER PRIMARY KEY, x);"
    script += f"INSERT INTO t {rows} i, printf('%80d', i) FROM n"
    size = build(tmp_path / "big.db", script).stat().st_size
    lucky = item("SELECT x FROM t WHERE id = 7", "SELECT printf('%80d', 7)", "big")
    with running_server("--db", tmp_path, "--workers=1") as server, Client(server.url) as client:
        (worker,) = server.workers()
        before = worker.io_counters().read_chars
        assert statuses(client.reward([lucky], variants=16)) == ["coincidence"]
        assert worker.io_counters().read_chars - before < size / 10


def test_the_audit_keeps_an_empty_result_that_variants_can_teach(port):
    golds = [f"{SHIPS} WHERE cents > 99000000", f"{SHIPS} WHERE 0"]
    tasks = [Task("port", gold, (gold,)) for gold in golds]
    assert audit_tasks(tasks, port).usable() == []
    report = audit_tasks(tasks, port, variants=16)
    assert list(map(set, report.findings)) == [{"needs_variants"}, {"empty_result", "unchecked"}]
    assert report.usable() == tasks[:1]


@pytest.mark.slow
def test_from_score_to_the_counterexample_file(folder, tmp_path):
    gold = "SELECT count(*) FROM ship"
    (tmp_path / "gold.sql").write_text(f"{gold}\tport\n")
    (tmp_path / "predicted.sql").write_text("SELECT 4\n")
    files = tmp_path / "gold.sql", tmp_path / "predicted.sql"
    run_cli("score", *files, "--db", folder, "--variants=16", "--out", tmp_path / "items.jsonl")
    number = json.loads((tmp_path / "items.jsonl").read_text())["counterexample"]
    command = "variant", "port", gold, number, "--db", folder, "--out", tmp_path / "v.sqlite"
    assert run_cli(*command).returncode == 0
    assert apsw.Connection(str(tmp_path / "v.sqlite")).execute(gold).get != 4
    assert "File exists" in run_cli(*command).stderr


@pytest.mark.slow
def test_the_model_labelled_lucky_matches(shared, shared_cases):
    cases = shared_cases("lucky_matches")
    items = [item(case["gold_sql"], case["sql"], case["db_id"]) for case in cases]
    with Verifier(shared / "data" / "spider" / "database") as verifier:
        got = statuses(verifier.reward(items, variants=16))
    wrong, right = (
        [s == "coincidence" for case, s in zip(cases, got, strict=True) if case["label"] == label]
        for label in ("wrong", "right")
    )
    assert sum(wrong) >= 0.9 * len(wrong) > 0
    assert sum(right) <= 0.05 * len(right)
