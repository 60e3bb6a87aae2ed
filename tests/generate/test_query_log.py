"""A log of real queries becomes tasks."""

import re
from random import Random

import pytest
import sqlglot

from sqlverdict import InputError
from sqlverdict.tasks.generate import generate_tasks
from sqlverdict.tasks.generate.conditions import UnfitError
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.describing import describe
from sqlverdict.tasks.generate.query_log import read_query_log

ONE, TWO = "SELECT a FROM t WHERE b = 'x;  -- y'", "SELECT 2"


@pytest.fixture
def log_of(tmp_path):
    def read(text):
        (path := tmp_path / "log.sql").write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
        return read_query_log(path)

    return read


@pytest.fixture
def tasks_of(log_of, firm):
    def make(text, count=12):
        log = log_of(text)
        return generate_tasks(firm, ["firm"], count, log=log, log_share=1).tasks, log.skipped

    return make


def test_the_shared_log(run, shared):
    records, printed = run(db=None, log=shared / "cases/files/query-log.sql", count=40)
    logged = [one for one in records if one["origin"] == "log"]
    assert (len(records), len(logged), len({one["shape"] for one in logged})) == (40, 20, 2)
    assert "skipped 1 that are writes, the first on line 6" in printed.err
    cities = {
        re.search("'(.*)'", one["gold_sql"])[1]: one["question"]
        for one in logged
        if "city" in one["gold_sql"]
    }
    assert "Berlin" in cities
    assert len(cities) > 5
    assert cities == {city: f"How many customers live in {city}?" for city in cities}
    assert sum(" JOIN " in one["gold_sql"] for one in records) >= 8


@pytest.mark.parametrize(
    "text",
    [
        f"-- Which one?\n{ONE};\n{TWO};",
        f"-- Which one?\n{ONE}\n{TWO}",
        f"-- Which one?\n{ONE}\nGO\n{TWO} -- really?\n;",
        f"-- Which one?\r\n{ONE};;\r\n\r\n{TWO}\r\n".encode("utf-16"),
        f"\ufeff-- Weekly report\n\n/* Which\n * one? */ {ONE}; {TWO}",
        f"{ONE}; -- Which one?\n{TWO}",
        f"```sql\n-- ======\n-- Q1: Which one?\n-- ======\n{ONE};\n-- Time: 3 ms\n{TWO}\n```",
        f"-- Which one?\nSELECT a -- the name\n  FROM t\n  WHERE b = 'x;  -- y';\n"
        f"/* app='crm' */ {TWO}",
        f"-- Which one?\n{ONE};\n-- SELECT count(*) FROM t\n{TWO}",
    ],
)
def test_a_log_as_people_save_it(log_of, text):
    assert [one[:2] for one in log_of(text).queries] == [(ONE, "Which one?"), (TWO, None)]


def test_no_part_of_a_write_is_taken_for_a_query(log_of):
    log = log_of("""
        BEGIN
        INSERT INTO t
        SELECT 1
        WITH x AS (SELECT 1)
        DELETE FROM t;
        CREATE VIEW v AS
        SELECT 1;
        CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT 1; SELECT 2; END;
        WITH x AS (
          SELECT 1
        )
        SELECT * FROM x UNION ALL
        SELECT 2
    """)
    assert [one.sql for one in log.queries] == [
        "WITH x AS ( SELECT 1 ) SELECT * FROM x UNION ALL SELECT 2"
    ]
    assert log.skipped == {"are writes": 4, "are not queries": 1}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no SELECT"),
        ("\x1b[1mSELECT 1;", "colour codes"),
        ("SELECT 'O\\'Neil';\nSELECT 'O\\'Hara';", "line 1: SQLite has no"),
        ("SELECT 1\nSELECT max(2\nSELECT 3", "line 2: a bracket"),
        ("2024-01-01 10:00 LOG: statement: SELECT 1", "remove any times"),
        ("SELECT 1;\nSELECT 'a;\nSELECT 2;", "line 2: a quote is never closed"),
    ],
)
def test_a_log_that_cannot_be_read(log_of, text, words):
    with pytest.raises(InputError, match=words):
        log_of(text)


def test_only_values_that_a_comment_names_are_varied(tasks_of):
    tasks, _ = tasks_of("""
        -- How many women are over 30, as of 30.5?
        SELECT count(*) FROM staff s WHERE s.gender = 'F' AND s.age > 30
    """)
    assert len(tasks) > 5
    for task in tasks:
        age = re.fullmatch(r".*gender = 'F' AND s.age > (\d+)", task.gold_sql)[1]
        assert task.question == f"How many women are over {age}, as of 30.5?"


@pytest.mark.parametrize(
    ("comment", "test", "is_varied"),
    [
        ("How many Regions are named North? Count them.", "name = 'North'", True),
        ("How many regions are named North, Norway?", "name = 'North'", False),
        ("How many Arctic regions are named North?", "name = 'North'", False),
        ("How many regions are named 'North' (the top one)?", "name = 'North'", False),
        ("How many regions come after number 4 (four)?", "id > 4", False),
    ],
)
def test_a_value_that_the_comment_says_more_about_stays(tasks_of, comment, test, is_varied):
    tasks, _ = tasks_of(f"-- {comment}\nSELECT count(*) FROM regions WHERE {test}")
    assert comment in [task.question for task in tasks]
    assert (len(tasks) > 1) == is_varied


def test_a_threshold_needs_no_real_row_on_it(tasks_of, firm):
    gold = "SELECT count(*) FROM staff WHERE salary > 50001"
    (task,), skipped = tasks_of(f"-- How many are well paid?\n{gold}")
    assert (task.gold_sql, skipped) == (gold, {})
    slip = {"db_id": "firm", "gold_sql": gold, "sql": gold.replace(">", ">=")}
    assert [firm.reward([slip], variants=n).rewards for n in (0, 16)] == [[1], [0]]


def test_parameters_get_real_values(tasks_of):
    tasks, _ = tasks_of('SELECT count(*) FROM "order" WHERE status = ? AND month = $2')
    assert len(tasks) == 12
    for task in tasks:
        status, month = re.search(r"= '(.*)' AND month = (\d+)", task.gold_sql).groups()
        assert status.replace("''", "'") in task.question
        assert f"month is {month}" in task.question


def test_each_statement_that_gives_no_task_is_counted(tasks_of):
    tasks, skipped = tasks_of("""
        SELECT count(*) FROM staff;
        select count(*)  from staff;
        SELECT nothing FROM staff;
        SELECT age FROM staff WHERE password_hash = 'hunter2';
        SELECT CASE WHEN is_remote THEN 'far' END FROM staff;
    """)
    assert [task.gold_sql for task in tasks] == ["SELECT count(*) FROM staff"]
    assert sorted(why.split()[0] for why in skipped.elements()) == [
        "cannot",
        "need",
        "repeat",
        "test",
    ]


@pytest.mark.parametrize(
    ("comment", "question"),
    [
        ("-- Staff with zip=5 and\n-- an age", "Staff with zip=5 and an age"),
        ("-- Staff ages\n-- Note that some left", "Staff ages Note that some left"),
        ("-- SELECT zip FROM staff;\n-- How old?", "How old?"),
        ("# Select ages from everyone", "Select ages from everyone"),
        ("-- Query 3\n-- 12 rows returned\n-- Executed in 12 ms", None),
        ("-- name: GetAge :one", None),
        ("-- AND age > 5", None),
        ("-- slow, fix this", None),
    ],
)
def test_which_comments_are_questions(log_of, comment, question):
    assert log_of(f"{comment}\nSELECT age FROM staff").queries[0].comment == question


def test_a_named_parameter_has_one_value(tasks_of):
    tasks, _ = tasks_of(
        "SELECT age FROM staff WHERE age = :a UNION SELECT 1 FROM staff WHERE age < :a"
    )
    assert tasks
    assert all(re.search(r"= (\d+) .* < \1$", task.gold_sql) for task in tasks)


@pytest.fixture(scope="module")
def described(firm):
    db = Database(firm, "firm")
    return lambda sql: describe(sqlglot.parse_one(sql, dialect="sqlite"), db)(Random(0))


@pytest.mark.parametrize(
    ("sql", "phrases"),
    [
        ("SELECT count(*) FROM line WHERE NOT note IN ('a', 'b')", ["number of lines", "not one"]),
        ("SELECT age FROM staff WHERE zip IS NOT NULL AND age != 1", ["zip is not", "is not 1"]),
        ("SELECT age FROM staff WHERE gender NOT LIKE 'x%'", ["not text that starts with 'x'"]),
        (
            "SELECT r.name, sum(s.salary) t FROM regions r JOIN staff s ON s.region_id = r.id "
            "GROUP BY 1 HAVING t > 5 ORDER BY t DESC LIMIT 3",
            ["staff with their regions,", "region name", "salary in descending", "first 3"],
        ),
        ("SELECT count(*) FROM staff JOIN `order` USING (staff_no)", ["number of orders with"]),
        ("SELECT age FROM staff JOIN regions ON age = id", ["(matching staff age to region id)"]),
        ("SELECT tax FROM `order` WHERE strftime('%Y', placed_on) = '2024'", ["year of the"]),
        ("SELECT sum(quantity * unit_price) FROM line", ["total (quantity times unit price)"]),
        ("SELECT round(age, 1), round(zip, 2) FROM staff", ["1 place ", "2 places"]),
        ("SELECT age FROM staff LEFT JOIN regions ON region_id = id", ["regions (if any)"]),
        ("SELECT age FROM staff WHERE zip = 1 AND age = 2 OR age = 3", ["(the zip", "2) or"]),
        ("SELECT age FROM staff WHERE age > (SELECT avg(age) FROM staff)", ["(the ", " age of "]),
    ],
)
def test_a_query_is_put_into_words(described, sql, phrases):
    assert [phrase for phrase in phrases if phrase not in described(sql)] == [], described(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT age FROM staff LIMIT 1 OFFSET 2",
        "SELECT age FROM staff ORDER BY age NULLS LAST",
        "SELECT age FROM staff JOIN regions ON id = region_id AND age = 1",
        "SELECT age FROM staff, regions",
        "SELECT age FROM staff WHERE NOT (age = 1 AND zip = 2)",
        'SELECT age FROM staff WHERE gender = "F"',
        "SELECT sum(DISTINCT age) FROM staff",
        "SELECT DISTINCT count(*) FROM staff GROUP BY age",
        "SELECT age FROM staff s WHERE age > (SELECT avg(age) FROM staff u WHERE u.zip = s.zip)",
        "WITH staff AS (SELECT 1 age) SELECT age FROM staff",
    ],
)
def test_no_clause_is_left_out_of_a_question(described, sql):
    with pytest.raises(UnfitError):
        described(sql)
