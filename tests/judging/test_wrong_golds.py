"""Golds that run and are still wrong, each beside sound ones that look much the same."""

import pytest

from sqlverdict import Verifier
from tests.databases import build

GARAGE = """
CREATE TABLE maker (id INTEGER PRIMARY KEY, name TEXT, land TEXT, port TEXT, code TEXT);
CREATE TABLE car (
  id INTEGER PRIMARY KEY, maker_id INTEGER REFERENCES maker, model TEXT, fuel TEXT, hp TEXT,
  price TEXT, year TEXT, seats INTEGER, weight INTEGER, score REAL, built DATE, sold TEXT
);
INSERT INTO maker VALUES
  (1, 'Mary', 'Peru', ' LIM', 'A101'), (2, 'Bolt', 'Peru', ' CUZ', 'A101'),
  (3, 'Thunderbird', 'Chad', ' NDJ', 'B7');
INSERT INTO car VALUES
  (1, 1, 'Ant', 'diesel', '90', '9,500', '1999', 2, 900, 4.5, '2020-01-05', '2020-03-01'),
  (2, 1, 'Bee', 'diesel', '150', '12,000', '2004', 4, '', NULL, '2020-06-01', '2020-06-03'),
  (3, 2, 'Cat', 'petrol', '200', '31,000', '2004', 4, 1500, 2.5, '2020-12-30', '2021-01-02'),
  (4, 2, 'Dog', 'petrol', 'null', '8,000', '2011', 7, 2100, 3.5, '2021-02-01', '2021-09-09'),
  (5, 3, 'Eel', 'steam', '75.50', '700', '2015', 7, 800, 5.0, '2022-07-07', NULL);
CREATE TABLE driver (who TEXT, born DATE, hired DATE, zip_code TEXT, phone TEXT);
INSERT INTO driver VALUES
  ('Al', '1971-04-02', '2019-05-01', '02134', '99123'),
  ('Bo', '1988-11-30', '2021-02-03', '9410', '5550100'),
  ('Cy', '1990-06-06', '2012-08-09', '10001', '700');
CREATE VIEW power (what, horses) AS SELECT model, hp FROM car;
CREATE VIEW strong AS SELECT * FROM power WHERE horses > 100;
CREATE VIEW one_each AS SELECT fuel, model FROM car GROUP BY fuel;
CREATE VIEW broken AS SELECT * FROM gone;
CREATE VIRTUAL TABLE memo USING fts5(body);
INSERT INTO memo VALUES ('red fox'), ('blue jay');
"""
CARS = "SELECT model FROM car"

WRONG = {
    "mistyped_value": [
        f"{CARS} WHERE fuel = 'deisel'",
        f'{CARS} WHERE fuel = "Diesel"',
        f"{CARS} WHERE fuel <> 'petro1'",
        f"{CARS} WHERE fuel IN ('steam', 'petrl')",
        f"{CARS} WHERE fuel LIKE 'diesell'",
        f"{CARS} WHERE upper(fuel) = 'diesel'",
        f"{CARS} WHERE fuel = 'Steam' AND model = 'eel'",
        "SELECT sum(CASE fuel WHEN 'Petrol' THEN 2 ELSE 1 END) FROM car",
        "SELECT name FROM maker WHERE 'LIM' = port",
        "SELECT id FROM maker WHERE name = 'Thunderbirb'",
        "SELECT id FROM maker WHERE name <> 'Thunder  bird'",
        "WITH c(f) AS (SELECT fuel FROM car) SELECT count(*) FROM c WHERE f = 'disel'",
        "SELECT horses FROM power WHERE what = 'ant'",
    ],
    "mistyped_column": [
        f"{CARS} WHERE \"feul\" = 'diesel'",
        f'{CARS} WHERE "engine" <> "diesel"',
        f"{CARS} WHERE lower(\"feul\") LIKE 'd%'",
        f'{CARS} WHERE "rating" IS NOT NULL',
        f'{CARS} WHERE "saets" > (SELECT avg(seats) FROM car)',
        f'{CARS} WHERE sold > "biult"',
        f"{CARS} WHERE 'fuel' = 'diesel'",
        f'{CARS} ORDER BY "points" DESC',
        'SELECT "full name" FROM car',
        'SELECT "modle" AS m FROM car',
        'SELECT count(DISTINCT "colour") FROM car',
        'SELECT seats * "cost" + 1 FROM car',
    ],
    "date_as_number": [
        f"{CARS} WHERE sold - built > 0",
        f"{CARS} WHERE date(sold) - date(built) < 3",
        "SELECT max(built) - min(built) FROM car",
        "SELECT avg(built) FROM car",
        "SELECT built + 7 FROM car",
        "SELECT b - a FROM (SELECT built AS a, sold AS b FROM car)",
        f"{CARS} WHERE sold >= CAST('2020-06-01' AS DATE)",
        f"{CARS} WHERE CAST(built AS datetime) > '2020-06-01'",
        "SELECT CAST(sold AS TIMESTAMP) FROM car",
        f"{CARS} WHERE built >= 2020-06-01",
        f"{CARS} WHERE built > 2020",
        f"{CARS} WHERE built BETWEEN 20200101 AND 20201231",
    ],
    "numbers_as_text": [
        f"{CARS} WHERE hp > 100",
        f"{CARS} WHERE '100' < hp",
        f"{CARS} WHERE hp BETWEEN 80 AND 160",
        f"{CARS} WHERE hp = 75.5",
        "SELECT who FROM driver WHERE zip_code = 2134",
        f"{CARS} ORDER BY hp",
        f"{CARS} ORDER BY price DESC LIMIT 1",
        f"{CARS} WHERE hp = (SELECT min(hp) FROM car)",
        f"{CARS} WHERE weight > 1000",
        f"{CARS} WHERE strftime('%Y', built) = 2020",
        "SELECT max(hp) FROM car",
        "SELECT fuel, min(DISTINCT price) FROM car GROUP BY fuel",
        "SELECT model, hp AS h FROM car ORDER BY h",
        "SELECT * FROM power ORDER BY 2",
        "SELECT what FROM power WHERE horses < 100",
        "SELECT count(*) FROM strong",
        "WITH c AS (SELECT c.* FROM car c) SELECT model FROM (SELECT * FROM c) WHERE hp >= 100",
        "SELECT model, rank() OVER (ORDER BY price) FROM car",
        "SELECT count(*) FROM car a, car b WHERE a.price > b.price AND a.id = 1",
    ],
    "null_sorts_first": [
        f"{CARS} ORDER BY score LIMIT 1",
        "SELECT model, score AS s FROM car ORDER BY s ASC, id LIMIT 2",
        f"{CARS} WHERE id = (SELECT id FROM car ORDER BY sold LIMIT 1)",
        "SELECT model FROM (SELECT model, rank() OVER (ORDER BY score) r FROM car) WHERE r = 1",
    ],
    "bare_column": [
        "SELECT model, count(*) FROM car GROUP BY fuel",
        "SELECT model, count(*) FROM car",
        "SELECT * FROM car GROUP BY maker_id",
        "SELECT fuel, sum(seats) / seats FROM car GROUP BY 1",
        "SELECT fuel, CASE WHEN count(*) > 1 THEN model END FROM car GROUP BY fuel",
        "SELECT fuel FROM car GROUP BY fuel HAVING seats > 2",
        "SELECT fuel FROM car WHERE id < 5 GROUP BY fuel ORDER BY id % 4",
        "SELECT score FROM car WHERE id < 3 GROUP BY fuel",
        "SELECT model, max(seats) FROM car",
        "SELECT model, min(id), max(id) FROM car",
        "SELECT model FROM one_each",
        "SELECT land, (SELECT min(id) FROM car WHERE maker_id = m.id) FROM maker m GROUP BY land",
    ],
    "inner_tie": [
        f"{CARS} WHERE id = (SELECT id FROM car ORDER BY seats DESC LIMIT 1)",
        f"{CARS} WHERE id IN (SELECT id FROM car ORDER BY seats LIMIT 1 OFFSET 1)",
        f"{CARS} WHERE maker_id = (SELECT id FROM maker WHERE land = 'Peru')",
        "WITH top AS (SELECT * FROM car ORDER BY seats LIMIT 2) SELECT sum(id) FROM top",
        "SELECT sum(id) FROM (SELECT id FROM car LIMIT 2)",
        "SELECT model FROM (SELECT *, row_number() OVER (ORDER BY seats) n FROM car) WHERE n = 2",
        "SELECT model, lag(model) OVER w FROM car WINDOW w AS (ORDER BY seats)",
        "SELECT id, sum(id) OVER (ORDER BY seats ROWS UNBOUNDED PRECEDING) FROM car",
    ],
    "unordered_list": [
        "SELECT group_concat(model) FROM car",
        "SELECT fuel, group_concat(model, '; ') FROM car GROUP BY fuel ORDER BY fuel",
        "SELECT group_concat(DISTINCT fuel) FROM car",
        "SELECT string_agg(model || ')', '(') FILTER (WHERE id > 1) FROM car",
        "SELECT group_concat(model ORDER BY seats) FROM car",
        "SELECT group_concat(model, ', ' ORDER BY seats DESC) FROM car",
        "SELECT json_group_array(model) FROM car",
        "SELECT json_group_object(model, seats) FROM car",
        "SELECT group_concat(what) FROM power",
    ],
    "only_zero": [
        "SELECT count(*) FROM car WHERE seats > 99",
        "SELECT total(seats), max(seats) FROM car WHERE seats > 99",
        "SELECT seats > 99 FROM car",
    ],
    "absent_value": [
        f"{CARS} WHERE fuel IN ('steam', 'electric')",
        "SELECT id FROM maker WHERE name <> 'Mark'",
        "SELECT id FROM maker WHERE code <> 'A102'",
    ],
}

SOUND = [
    f'{CARS} WHERE fuel = "diesel"',
    f"{CARS} WHERE fuel IN ('diesel', 'Diesel')",
    f"{CARS} WHERE fuel LIKE 'DIESEL'",
    f'{CARS} WHERE sold != "null"',
    f"{CARS} WHERE fuel = 'DIESEL' COLLATE NOCASE",
    f"{CARS} WHERE lower(model) = 'ant'",
    f'{CARS} WHERE "Ant" IN (fuel, model)',
    'SELECT "model", "rowid" FROM "car" ORDER BY "Seats", "rowid"',
    'SELECT seats AS n FROM car WHERE "n" > 2',
    'SELECT "cars", count(*) FROM car UNION SELECT "makers", count(*) FROM maker',
    'SELECT model || " by " || fuel, CASE WHEN seats > 2 THEN "seat" ELSE "no" END FROM car',
    "SELECT 'model' AS kind, model FROM car",
    "SELECT 'seats', sum(seats) FROM car",
    "SELECT hired - born, date('2025-01-01') - born, born / 10 * 10 FROM driver",
    "SELECT who FROM driver ORDER BY zip_code",
    "SELECT who FROM driver WHERE phone > '6'",
    "SELECT \"value\" FROM json_each('[1, 2]')",
    'SELECT body FROM memo WHERE "memo" MATCH \'fox\' ORDER BY "rank"',
    f"{CARS} WHERE julianday(sold) - julianday(built) > 3",
    f"{CARS} WHERE built > '2020-06-01' AND sold BETWEEN '2020' AND '2022'",
    "SELECT strftime('%Y', sold) - strftime('%Y', built), 2025 - built, built + 0 FROM car",
    "SELECT CAST(built AS INTEGER), CAST(year AS DATE), CAST(seats AS NUMERIC) / 3 FROM car",
    f"{CARS} WHERE strftime('%Y', built) = '2020'",
    f"{CARS} WHERE year > 2000 ORDER BY year",
    f"{CARS} WHERE CAST(hp AS REAL) > 100 ORDER BY hp + 0",
    f"{CARS} WHERE hp <> 150",
    f"{CARS} WHERE hp = (SELECT min(hp) FROM car WHERE id = 5)",
    f"{CARS} WHERE price IN (SELECT max(price) FROM car WHERE id IN (2, 3))",
    "SELECT min(year), max(year), avg(hp) FROM car",
    "SELECT max(year) FROM car UNION SELECT year FROM car",
    "SELECT name FROM maker ORDER BY code",
    f"{CARS} ORDER BY score",
    f"{CARS} ORDER BY score DESC LIMIT 1",
    f"{CARS} ORDER BY score NULLS FIRST LIMIT 1",
    f"{CARS} WHERE score NOTNULL ORDER BY score LIMIT 1",
    f"{CARS} ORDER BY score LIMIT 10",
    "SELECT name, count(*) FROM maker m JOIN car ON maker_id = m.id GROUP BY m.id",
    "SELECT fuel, count(*) FROM car GROUP BY maker_id",
    "SELECT model, max(score) FROM car",
    "SELECT model, min(score), count(*) FROM car GROUP BY fuel",
    "SELECT substr(built, 1, 4) AS y, count(*) n FROM car GROUP BY y HAVING n > 0 ORDER BY 2, y",
    "SELECT model, count(*) OVER (), sum(id) OVER (ORDER BY seats) FROM car",
    "SELECT fuel, rank() OVER (ORDER BY count(*)) FROM car GROUP BY fuel",
    f"{CARS} WHERE seats = (SELECT seats FROM car ORDER BY seats DESC LIMIT 1)",
    f"{CARS} WHERE EXISTS (SELECT id FROM maker LIMIT 1)",
    "SELECT (SELECT name FROM maker WHERE id = maker_id) FROM car",
    "SELECT seats, row_number() OVER (ORDER BY seats) FROM car",
    "SELECT model, row_number() OVER () FROM (SELECT model FROM car ORDER BY id DESC)",
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3) "
    "SELECT group_concat(i) FROM n",
    "SELECT group_concat(model ORDER BY id DESC) FROM car",
    "SELECT group_concat(model) FROM (SELECT model FROM car ORDER BY id DESC)",
    "SELECT length(group_concat(model)) FROM car",
    "SELECT group_concat(model) FROM car GROUP BY id",
    "SELECT * FROM (SELECT id AS maker_id, name FROM maker) JOIN car USING (maker_id) ORDER BY id",
    "SELECT count(*), 0 FROM car -- a remark",
    "VALUES (1, 'a')",
]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    path = build(tmp_path_factory.mktemp("garage") / "garage.sqlite", GARAGE)
    with Verifier(path, workers=1) as verifier:
        yield lambda gold, **options: verifier.audit(
            [{"db_id": "garage", "gold_sql": gold}], **options
        )[0]


@pytest.mark.parametrize(
    ("kind", "gold"), [(kind, gold) for kind, golds in WRONG.items() for gold in golds]
)
def test_a_wrong_gold_is_named_with_its_cure(audit, kind, gold):
    found = audit(gold)
    assert set(found) - ({"empty_result", "only_zero"} - {kind}) == {kind}
    assert "; " in found[kind]


@pytest.mark.parametrize("gold", SOUND)
def test_a_sound_gold_is_left_alone(audit, gold):
    assert audit(gold) == {}


@pytest.mark.parametrize(
    ("gold", "words"),
    [
        ("SELECT count(*) FROM power WHERE horses > 100", ["car.hp", "5 against 2", "CAST(hp AS"]),
        ("SELECT max(price) FROM car", ["9500 against 31000", "replace(price, ',', '')"]),
        (f"{CARS} WHERE fuel <> 'deisel'", ["car.fuel = 'deisel'", "'diesel'", "5 rows against 3"]),
        (f"{CARS} WHERE \"feul\" <> 'steam'", ['"feul"', "write fuel"]),
        ("SELECT CAST(sold AS DATE) FROM car WHERE id = 1", ["2020 against '2020-03-01'", "DATE("]),
        ("SELECT fuel, model FROM car GROUP BY maker_id", ["model is neither", "'Ant' against"]),
    ],
)
def test_a_detail_shows_the_evidence(audit, gold, words):
    (detail,) = audit(gold).values()
    assert [word for word in words if word not in detail] == []


def test_variants_cure_a_zero_but_not_its_wrong_cause(audit):
    count = "SELECT count(*) FROM car WHERE"
    assert set(audit(f"{count} seats > 99", variants=8)) == {"needs_variants"}
    assert "mistyped_value" in audit(f"{count} fuel = 'deisel'", variants=8)
    assert set(audit(f"{count} 0", variants=8)) == {"only_zero", "unchecked"}


def test_checks_that_would_be_dear_are_given_up_and_blame_nothing(tmp_path):
    script = """
        CREATE TABLE t (id INTEGER PRIMARY KEY, word TEXT);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
        INSERT INTO t SELECT i, iif(i % 2, 'apple', 'melon') FROM n;
    """
    path = build(tmp_path / "big.sqlite", script)
    items = [{"db_id": "big", "gold_sql": "SELECT id FROM t WHERE id = 1 AND word <> 'aple'"}]
    # Enough steps for every row, for the first rows, and for none.
    named = {"mistyped_value"}
    for step_floor, found in [(30_000_000, named), (2_400_000, named), (100_000, set())]:
        with Verifier(path, workers=1, step_floor=step_floor) as verifier:
            assert set(verifier.audit(items)[0]) == found


def test_a_gold_that_sqlglot_cannot_read_is_still_audited(audit):
    assert set(audit(f"SELECT {'(' * 90}0{')' * 90} FROM car")) == {"only_zero"}


def test_the_shared_weak_golds(shared_cases):
    items = [
        {"db_id": case["db_id"], "gold_sql": case["gold_sql"]}
        for case in shared_cases("files/weak-golds")
    ]
    causes = ["mistyped_value", "mistyped_column", *["date_as_number"] * 2, "null_sorts_first"]
    with Verifier(workers=1) as verifier:
        findings = verifier.audit(items, variants=8)
    assert [cause in found for cause, found in zip(causes, findings, strict=True)] == [True] * 5
