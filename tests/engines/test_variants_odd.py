"""Variants of unusual schemas and golds, and candidates that try to get round them."""

import apsw
import pytest

from sqlverdict import Verifier
from sqlverdict.engines.sqlite.variants.mutants import without_a_tied_extreme
from tests.databases import ENDLESS, build, item, statuses

ODD = """
CREATE TABLE t (id INTEGER PRIMARY KEY, big, far, word TEXT, doc TEXT, twice AS (id * 2) STORED);
INSERT INTO t (id, big, far, word, doc) VALUES
  (1, 9223372036854775807, 9e999, 'ash', '[1]'), (2, 9223372036854775000, 1e300, 'bay', '[20]'),
  (3, -9223372036854775808, -9e999, 'elm', json_array(printf('%3000d', 1)));
CREATE TABLE "Ärzte" ("Ü" INTEGER PRIMARY KEY, "ü" TEXT, "Öl" INTEGER REFERENCES "Öfen");
CREATE TABLE "Öfen" ("É" INTEGER PRIMARY KEY, "Ä" INTEGER REFERENCES "Ärzte");
INSERT INTO "Ärzte" VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3);
INSERT INTO "Öfen" VALUES (1, 1), (2, 2), (3, 3);
CREATE TABLE base (x INTEGER, k INTEGER AS (x + 1) UNIQUE);
CREATE TABLE leaf (k INTEGER REFERENCES base (k));
INSERT INTO base (x) VALUES (1), (2);
INSERT INTO leaf VALUES (2), (3);
CREATE TABLE bare (update_date INTEGER) STRICT;
CREATE VIRTUAL TABLE log USING fts5(line);
INSERT INTO log VALUES ('calm');
"""
COUNT = "SELECT count(*) FROM t"


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    with Verifier(build(tmp_path_factory.mktemp("odd") / "odd.db", ODD), workers=1) as verifier:
        yield verifier


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        (COUNT, "SELECT 3 FROM log"),
        (COUNT, f"SELECT iif(count(*) = 3, 3, ({ENDLESS})) FROM t"),
        (COUNT, "SELECT 3 + length(zeroblob(iif(count(*) = 3, 0, 900000000))) FROM t"),
        (f"{COUNT} HAVING count(*) < {'9' * 5000}", "SELECT 3"),
        ('SELECT count("ü") FROM "Ärzte"', "SELECT 3"),
        ("SELECT count(*) FROM bare", "SELECT 0"),
        ("SELECT id FROM t WHERE twice > 500", "SELECT id FROM t WHERE twice >= 500"),
        ("SELECT json(iif(count(*), count(*), '{')) FROM t", "SELECT '3'"),
    ],
    ids=lambda sql: sql[:40],
)
def test_luck_is_refuted(odd, gold, sql):
    assert statuses(odd.reward([item(gold, sql, "odd")], variants=16)) == ["coincidence"]


def test_variants_on_which_gold_finds_nothing_are_no_check(odd):
    pair = item("SELECT id FROM t WHERE id <> id", "SELECT 1 WHERE 0", "odd")
    (result,) = odd.reward([pair], variants=16).results
    assert (result.status, result.variants_checked) == ("match", 0)
    assert result.detail.startswith("not checked on variants: ")


@pytest.mark.parametrize(
    "gold", ["SELECT big FROM t UNION SELECT word FROM t", 'SELECT "Öl" FROM "Ärzte", leaf']
)
def test_variants_keep_what_is_true(odd, gold):
    untrue = [
        "pragma_foreign_key_check",
        "t WHERE typeof(big) <> 'integer' OR typeof(far) <> 'real' OR NOT json_valid(doc)",
        "t WHERE word GLOB '*[0-9]*'",
        '"Ärzte" HAVING count(*) > count(DISTINCT "Öl")',
        '"Öfen" HAVING count(*) > count(DISTINCT "Ä")',
    ]
    for number in range(1, 7):
        db = apsw.Connection(":memory:")
        db.deserialize("main", odd.variant("odd", gold, number))
        assert [sql for sql in untrue if db.execute(f"SELECT count(*) FROM {sql}").get] == []


def test_a_low_row_limit_only_shrinks_the_sample(tmp_path):
    rows = ", ".join(f"('name {n}')" for n in range(300))
    path = build(tmp_path / "d.db", f"CREATE TABLE t (x); INSERT INTO t VALUES {rows}")
    with Verifier(path, workers=1, max_rows=100) as verifier:
        good = item(COUNT, "SELECT count(DISTINCT x) FROM t", "d")
        assert statuses(verifier.reward([good], variants=16)) == ["match"]


def test_a_tie_for_the_extreme_leaves_a_bare_column_open():
    db = apsw.Connection(":memory:")
    db.execute("CREATE TABLE t (name, x); INSERT INTO t VALUES ('a', 1), ('b', 1), ('c', 2)")
    for extreme, rows in ("min", []), ("max", [("c", 2)]):
        (sql,) = without_a_tied_extreme(f"SELECT name, {extreme}(x) FROM t")
        assert db.execute(sql).fetchall() == rows


@pytest.mark.parametrize(
    ("gold", "hedge"),
    [
        ("first = 'Bo' AND last = 'Ek'", "'Bo' IN (first, nick) AND last = 'Ek'"),
        ("first = 'Bo' AND last = 'Ek'", "first = 'Bo' AND 'Ek' IN (last, nick)"),
    ],
)
def test_a_hedge_on_one_of_two_names_of_a_row(tmp_path, gold, hedge):
    script = """
    CREATE TABLE person (id INTEGER PRIMARY KEY, first TEXT, last TEXT, nick TEXT, age INTEGER);
    CREATE TABLE pet (owner INTEGER REFERENCES person);
    INSERT INTO person VALUES (1, 'Al', 'Ay', 'ace', 30), (2, 'Bo', 'Ek', 'bee', 41);
    """
    ages = "SELECT age FROM person WHERE "
    with Verifier(build(tmp_path / "d.db", script), workers=1) as verifier:
        reply = verifier.reward([item(ages + gold, ages + hedge, "d")], variants=16)
    assert statuses(reply) == ["coincidence"]


def test_a_large_group_forms_under_a_composite_key(tmp_path):
    script = """
    CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (id INTEGER PRIMARY KEY);
    CREATE TABLE pair (a REFERENCES a, b REFERENCES b, PRIMARY KEY (a, b));
    INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1), (2);
    INSERT INTO pair VALUES (1, 1), (1, 2), (2, 1);
    """
    gold = "SELECT a FROM pair GROUP BY a HAVING count(*) > 400"
    with Verifier(build(tmp_path / "d.db", script), workers=1) as verifier:
        lucky = item(gold, "SELECT 1 WHERE 0", "d")
        assert statuses(verifier.reward([lucky], variants=2)) == ["coincidence"]
