"""Variants of tenants' keys, circles, empty and wide tables, and what candidates make of them."""

import apsw
import pytest

from sqlverdict import Verifier
from tests.databases import build, item, statuses

TO_60 = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 59)"
COPIES = [f"c{at}" for at in range(60)]
FIRM = f"""
CREATE TABLE team (org INT, id INT, head INT, PRIMARY KEY (org, id),
  FOREIGN KEY (org, head) REFERENCES staff);
CREATE TABLE staff (org INT, id INT, team INT NOT NULL, boss INT, pay INT, PRIMARY KEY (org, id),
  FOREIGN KEY (org, team) REFERENCES team, FOREIGN KEY (org, boss) REFERENCES staff);
CREATE TABLE job (org INT, id INT, staff INT, hours INT, PRIMARY KEY (org, id),
  FOREIGN KEY (org, staff) REFERENCES staff);
CREATE TABLE folder (org TEXT, id INT, above INT, size INT, PRIMARY KEY (org, id),
  FOREIGN KEY (org, above) REFERENCES folder);
CREATE TABLE login (id INTEGER PRIMARY KEY REFERENCES person, tries INT);
CREATE TABLE person (id INTEGER PRIMARY KEY REFERENCES login, age INT, name TEXT, shown TEXT);
CREATE TABLE unused (
  code TEXT NOT NULL CHECK (length(code) = 3), mail TEXT NOT NULL CHECK (mail LIKE '%@%'),
  phone TEXT NOT NULL CHECK (phone GLOB '+[0-9]*'), doc TEXT NOT NULL CHECK (json_valid(doc)));
CREATE TABLE wide (id INTEGER PRIMARY KEY, {", ".join(COPIES)});
CREATE TABLE copy (wide INT REFERENCES wide, {", ".join(COPIES)});
{TO_60} INSERT INTO team SELECT i % 3, i / 3, i / 3 * 2 FROM n WHERE i < 12;
{TO_60} INSERT INTO staff SELECT i % 3, i / 3, i % 4, iif(i > 2, i / 9, NULL), i * 37 % 101 FROM n;
{TO_60} INSERT INTO job SELECT i % 3, i / 3, iif(i < 9, NULL, i % 7), i FROM n;
{TO_60} INSERT INTO folder SELECT char(97 + i % 3), i / 3, iif(i > 2, i / 9, NULL), i % 11 FROM n;
{TO_60} INSERT INTO login SELECT i, i % 5 FROM n;
{TO_60} INSERT INTO person SELECT i, i * 13 % 61, 'p' || i, 'p' || i FROM n;
{TO_60} INSERT INTO wide SELECT i, {", ".join(f"i * {n + 7} % 997" for n in range(60))} FROM n;
INSERT INTO copy SELECT * FROM wide;
"""
TABLES = ["team", "staff", "job", "folder", "login", "person", "unused", "copy"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build(tmp_path_factory.mktemp("keys") / "firm.db", FIRM)


@pytest.fixture(scope="module")
def firm(path):
    with Verifier(path, workers=1) as verifier:
        yield verifier


def given(rows, sql):
    return {"db_id": "firm", "gold_rows": rows, "sql": sql}


@pytest.mark.parametrize("table", TABLES)
def test_every_table_gets_rows_whose_references_hold(firm, table):
    for number in (1, 2):
        variant = apsw.Connection(":memory:")
        variant.deserialize("main", firm.variant("firm", f"SELECT * FROM {table}", number))
        assert variant.execute(f"SELECT count(*) FROM {table}").get
        assert not variant.execute("PRAGMA foreign_key_check").fetchall()
        untrue = [
            "staff WHERE org ISNULL OR boss = id",
            "folder WHERE org ISNULL OR above = id",
            "copy JOIN wide ON id = wide WHERE copy.c59 <> wide.c59",
        ]
        assert not any(variant.execute(f"SELECT count(*) FROM {rows}").get for rows in untrue)


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        (
            "SELECT count(*) FROM job WHERE hours > 30",
            "SELECT count(staff) FROM job WHERE hours > 30",
        ),
        (
            "SELECT count(*) FROM folder WHERE size > 7.5",
            "SELECT count(*) FROM folder WHERE size > 7.5 AND above NOTNULL",
        ),
        ("SELECT count(*) FROM unused", "SELECT 0"),
        # A subquery's LIMIT picks one of a tie only where gold ranks rows too.
        (
            "SELECT id FROM person WHERE age > 59",
            "SELECT * FROM (SELECT id FROM person WHERE age > 59 ORDER BY NULL LIMIT 1)",
        ),
        (
            "SELECT id FROM person WHERE age > 59",
            "SELECT id FROM (SELECT id, row_number() OVER () n FROM person WHERE age > 59) "
            "WHERE n = 1",
        ),
    ],
)
def test_luck_is_refuted(firm, gold, sql):
    pairs = [item(gold, sql, "firm"), item(gold, gold + ";", "firm")]
    assert statuses(firm.reward(pairs, variants=16)) == ["coincidence", "match"]


@pytest.mark.parametrize(
    ("rows", "sql", "status"),
    [
        ([["p7"]], "SELECT shown FROM person WHERE name = 'p7'", "match"),
        ([[3]], "SELECT id FROM person WHERE id IN (3, 7) ORDER BY age DESC LIMIT 1", "match"),
        ([[4]], "SELECT max(tries) FROM login WHERE tries IN (2, 3, 4)", "match"),
        ([[42]], "SELECT 42 * (count(*) > 9) FROM job", "coincidence"),
        ([[0], [1], [2]], "SELECT tries FROM login WHERE id < 3 ORDER BY id", "match"),
        ([[42]], "SELECT 42 + 0 * count(*) FROM sqlite_schema", "coincidence"),
        ([[42]], "SELECT 0x2a + 0 * count(*) FROM job HAVING sum(hours) = 1770", "coincidence"),
    ],
)
def test_given_rows_tell_a_copied_column_from_a_constant(firm, rows, sql, status):
    assert statuses(firm.reward([given(rows, sql)], variants=16)) == [status]


def test_a_candidate_pays_for_the_conditions_that_it_never_runs(path):
    endless = "instr(printf('%.*c', 9000000 + age, 'a'), printf('%.*c', 4000000, 'a') || 'b') > 0"
    honest = "SELECT max(age) FROM person"
    items = [given([[60]], sql) for sql in (f"{honest} WHERE id < 99 OR {endless}", honest)]
    with Verifier(path, workers=1, cpu_floor_s=0.2, max_cpu_s=2) as verifier:
        assert statuses(verifier.reward(items, variants=16)) == ["timeout", "match"]
