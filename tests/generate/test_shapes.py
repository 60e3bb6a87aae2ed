"""What is generated from a schema: sound, sensible, varied and repeatable."""

import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from sqlverdict import Verifier
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.generate import generate_tasks
from sqlverdict.tasks.generate.columns import Role, column_phrases, role_of
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.english import plural, singular, words_of
from sqlverdict.tasks.generate.near_misses import near_misses
from sqlverdict.tasks.generate.screening import faults_of
from sqlverdict.tasks.records import Task
from tests.databases import build, item


def test_every_task_passes_the_audit_with_no_finding(firm, firm_tasks):
    tasks = [Task("firm", task.question, (task.gold_sql,)) for task in firm_tasks]
    assert len(tasks) == 400
    assert audit_tasks(tasks, firm).counts() == {}


def test_golds_and_questions_are_distinct(firm_tasks):
    phrasings = [text for task in firm_tasks for text in task.phrasings]
    assert len(set(phrasings)) == len(phrasings) > 3 * len(firm_tasks)
    assert len({task.gold_sql for task in firm_tasks}) == len(firm_tasks)


@pytest.mark.parametrize(
    "feature",
    [
        r"WHERE .* AND ",
        r"WHERE .* OR ",
        r" LIKE ",
        r" BETWEEN ",
        r"( JOIN .*){3}",
        r"LEFT JOIN",
        r"GROUP BY",
        r"HAVING count",
        r"HAVING (avg|sum|min|max)",
        r"LIMIT [2-9]",
        r"> \(SELECT avg",
        r"NOT IN \(SELECT",
        r"INTERSECT",
        r"EXCEPT",
        r"strftime",
        r"julianday",
        r"100\.0 \*",
        r"quantity \* (line\.)?unit_price",
        r"rank\(\) OVER",
        r"PARTITION BY",
        r"sum\(.*\) OVER",
        r"staff\.region_id = regions\.id",
    ],
)
def test_the_queries_have(firm_tasks, feature):
    assert any(re.search(feature, task.gold_sql) for task in firm_tasks)


def test_all_difficulties_occur(firm_tasks):
    levels = Counter(task.difficulty for task in firm_tasks)
    assert levels.keys() == {"easy", "medium", "hard"}
    assert min(levels.values()) > 40
    assert {task.difficulty for task in firm_tasks if task.shape == "count"} == {"easy"}
    assert {task.difficulty for task in firm_tasks if "OVER" in task.gold_sql} == {"hard"}


@pytest.mark.parametrize("count", [5, 12, 30])
def test_a_fifth_have_a_join(firm, count):
    tasks = generate_tasks(firm, ["firm"], count, seed=count).tasks
    assert sum(" JOIN " in task.gold_sql for task in tasks) >= count / 5


def test_only_measures_are_computed_with(firm_tasks):
    calls = Counter(
        call
        for task in firm_tasks
        for call in re.findall(r'(sum|avg)\((?:\S+?\.)?(\w+|"[^"]+")\)', task.gold_sql)
    )
    additive = {"salary", '"net {amount}"', "tax", "quantity"}
    assert {column for function, column in calls if function == "sum"} == additive
    assert {column for _, column in calls} == additive | {"age", "unit_price"}


def test_secrets_and_blobs_are_left_alone(firm_tasks):
    text = " ".join(f"{task.gold_sql} {task.phrasings}" for task in firm_tasks)
    assert not re.search(r"hunter|password|scan|\* FROM (staff|line)", text)


def test_a_question_names_each_value_of_its_gold(firm_tasks):
    for task in firm_tasks:
        sql = re.sub(r"strftime\('[^']+', [^)]+\)( = '\d+-\d+')?", "", task.gold_sql)
        for value in re.findall(r"'((?:[^']|'')*)'", sql):
            said = {"F": "female|F", "M": "male|M"}.get(value)
            said = said or re.escape(value.replace("''", "'").strip("%"))
            assert all(re.search(f"(?i){said}", text) for text in task.phrasings), task


def test_no_template_shows_through(firm_tasks):
    for text in (text for task in firm_tasks for text in task.phrasings):
        text = text.replace("[a|b] {c}", "x")
        assert re.fullmatch(r"[A-Z][^\[\]{}|]*[.?]", text), text
        assert not re.search(r"  | [,.?]|\b(\w+) \1\b", text.replace("order order", "")), text


@pytest.mark.parametrize(
    ("slip", "by"),
    [
        (r" >= (?=\d)", " > "),
        (r" < (?=\d)", " <= "),
        (r" DESC\b", " ASC"),
        (r"\bDISTINCT ", ""),
        (r"\bmax\(", "min("),
        (r"NOT IN", "IN"),
        (r"^(SELECT [^()]+ FROM \S+) WHERE [^()]+$", r"\1"),
    ],
)
def test_a_slip_changes_the_result_in_plain_sqlite(firm_file, firm_tasks, slip, by):
    golds = [task.gold_sql for task in firm_tasks if re.search(slip, task.gold_sql)]
    assert golds
    with closing(sqlite3.connect(firm_file)) as db:
        for gold in golds:
            wrong = re.sub(slip, by, gold, count=1)
            assert db.execute(wrong).fetchall() != db.execute(gold).fetchall(), gold


def test_every_near_miss_runs(firm, firm_tasks):
    misses = [(task.gold_sql, miss) for task in firm_tasks for miss in near_misses(task.gold_sql)]
    results = firm.reward([item(gold, miss, "firm") for gold, miss in misses]).results
    assert {result.status for result in results} == {"mismatch"}


def test_screening_says_why(verifier):
    golds = {
        "SELECT title FROM book WHERE year > 2004": None,
        "SELECT title FROM book WHERE year > 2005": "near miss",
        "SELECT DISTINCT title FROM book": "near miss",
        "SELECT title FROM book ORDER BY id LIMIT 1": "near miss",
        "SELECT title FROM book WHERE year BETWEEN 1999 AND 2005": "near miss",
        "SELECT title FROM book WHERE year = 1999 AND stars = 5": "near miss",
        "SELECT title FROM book WHERE year > 3000": "no rows",
        "SELECT title FROM book ORDER BY year LIMIT 1": "null_sorts_first",
        "SELECT nothing FROM book": "cannot run",
    }
    faults = faults_of(verifier, "library", list(golds))
    for (gold, wanted), fault in zip(golds.items(), faults, strict=True):
        assert wanted in fault if wanted else fault is None, gold


def test_a_seed_decides_the_tasks(firm):
    first, again, other = (generate_tasks(firm, ["firm"], 30, seed=n).tasks for n in (1, 1, 2))
    assert first == again
    assert len({task.gold_sql for task in first} & {task.gold_sql for task in other}) < 10


def test_keys_that_would_mislead_are_not_followed(tmp_path):
    script = """
        CREATE TABLE team (id INTEGER PRIMARY KEY, name TEXT, code TEXT);
        INSERT INTO team VALUES (1, 'Ants', 'x'), (2, 'Bees', 'x'), (3, 'Cats', 'y');
        CREATE TABLE game (home_team_id REFERENCES team, away_team_id REFERENCES team, goals INT);
        INSERT INTO game VALUES (1, 2, 3), (2, 3, 1), (1, 3, 0);
        CREATE TABLE fan (name TEXT, team_id INTEGER, code REFERENCES team (code));
        INSERT INTO fan VALUES ('Ada', 70, 'x'), ('Bo', 80, 'y');
    """
    with Verifier(build(tmp_path / "cup.sqlite", script), workers=1) as verifier:
        db = Database(verifier, "cup")
        paths = {table.name: [path[-1].role for path in db.paths(table)] for table in db.tables}
        assert paths == {"team": [], "game": ["home team", "away team"], "fan": []}
        joined = [task for task in generate_tasks(verifier, ["cup"], 60).tasks if task.has_join]
    assert joined
    for task in joined:
        assert ("home team" if "home_team_id" in task.gold_sql else "away team") in task.question


def test_codes_blank_names_and_rare_nulls(tmp_path):
    script = """
        CREATE TABLE stores (name); INSERT INTO stores VALUES ('a');
        CREATE TABLE t ("", part, piece, store, plz, goals, pin, colour, PRIMARY KEY (part, piece));
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 9000)
        INSERT INTO t SELECT i, i / 9, i % 9, i % 7, i * 7 % 90, i % 5, i, nullif(i, 7) % 3 FROM n;
    """
    with Verifier(build(tmp_path / "odd.sqlite", script), workers=1) as verifier:
        columns = Database(verifier, "odd").tables[1].columns
    assert [one.name for one in columns] == ["part", "piece", "store", "plz", "goals", "colour"]
    assert [one.name for one in columns if one.is_quantity] == ["goals"]
    assert None not in columns[-1].cells
    assert [one.name for one in columns if one.has_nulls] == ["colour"]


def test_a_question_says_that_a_join_leaves_rows_out(firm_tasks):
    each = [task for task in firm_tasks if task.shape in ("children_count", "children_aggregate")]
    assert each
    assert all(task.question.endswith("those with none.") for task in each)


def test_a_large_table_is_sampled_throughout(tmp_path):
    script = """
        CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT 9000)
        SELECT 'part ' || (i / 1000) AS kind FROM n; CREATE VIEW v AS SELECT * FROM t;
    """
    with Verifier(build(tmp_path / "big.sqlite", script), workers=1) as verifier:
        table, view = Database(verifier, "big").tables
    assert (len(table.columns[0].values), len(view.columns[0].cells)) == (9, 1000)


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("customer id", [5, 9, 9], Role.ID),
        ("custid", [5, 9, 9], Role.ID),
        ("amount paid", [5, 9, 9], Role.MEASURE),
        ("phone", [5551234, 5554321], Role.ID),
        ("row", list(range(10)), Role.ID),
        ("year", ["2014", "2015"], Role.YEAR),
        ("debut", [1990, 2004, 2011], Role.YEAR),
        ("year", [98, 99, 3], Role.OTHER),
        ("years of service", [3, 10], Role.MEASURE),
        ("month", [1, 12, 12], Role.CATEGORY),
        ("created date", [1700000000, 1700000500], Role.OTHER),
        ("created date", ["2024-01-31 10:00:00", None], Role.DATE),
        ("created date", ["31/01/2024", "01/02/2024"], Role.OTHER),
        ("created by", [4, 9, 4], Role.ID),
        ("signup", [1700000000, 1700000500], Role.OTHER),
        ("period", [202301, 202307], Role.OTHER),
        ("seen", ["2023-01-05T10:00:00Z"], Role.DATE),
        ("seen", ["2023-01-05T10:00:00+02:00"], Role.OTHER),
        ("weight", [1.5, "", 3], Role.OTHER),
        ("active", ["Y", "N"], Role.FLAG),
        ("sex", ["F", "M"], Role.CATEGORY),
    ],
)
def test_roles(name, cells, role):
    assert role_of(name, cells, is_key=False) is role


def test_words():
    names = ("UnitPrice", "UNIT_PRICE", "unit price")
    assert {" ".join(words_of(name)) for name in names} == {"unit price"}
    assert words_of("StuID") == ["stu", "id"]
    assert words_of("价格") == ["价格"]
    assert column_phrases("pet_age", "pet", ["pet_age"]) == ("age", "pet age")
    assert column_phrases("pet_age", "pet", ["pet_age", "age"]) == ("pet age",)
    pairs = {"status": "statuses", "city": "cities", "house": "houses", "person": "people"}
    pairs |= {"address": "addresses", "date of birth": "dates of birth", "staff": "staff"}
    assert {one: plural(one) for one in pairs} == pairs
    assert [singular(word) for word in (*pairs, *pairs.values())] == [*pairs, *pairs]


def test_nobody_is_named_after_a_job(tmp_path):
    rows = ", ".join(f"('P{n}', '{('Clerk', 'Driver', 'Cook')[n % 3]}')" for n in range(10))
    script = f"CREATE TABLE staff (name TEXT, title TEXT); INSERT INTO staff VALUES {rows}"
    build(tmp_path / "jobs.sqlite", script)
    with Verifier(tmp_path / "jobs.sqlite", workers=1) as verifier:
        text = " ".join(str(one.phrasings) for one in generate_tasks(verifier, ["jobs"], 30).tasks)
    assert set(re.findall(r"(named|called|titled) \W*(?:Clerk|Driver|Cook)", text)) == {"titled"}
