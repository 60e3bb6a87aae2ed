"""A log of real queries becomes tasks."""

import re
from random import Random

import pytest
import sqlglot

from sqlverdict import InputError
from sqlverdict.tasks.generate import generate_tasks
from sqlverdict.tasks.generate.conditions import UnfitError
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
        ("2024-01-01 10:00 LOG: statement: SELECT 1", "remove any times"),
        ("SELECT 1;\nSELECT 'a;\nSELECT 2;", "line 2: a quote is never closed"),
    ],
)
def test_a_log_that_cannot_be_read(log_of, text, words):
    with pytest.raises(InputError, match=words):
        log_of(text)


def test_only_values_that_a_comment_names_are_varied(tasks_of):
    tasks, _ = tasks_of("""
        -- How many women are over 30 (as of 30.5)?
        SELECT count(*) FROM staff s WHERE s.gender = 'F' AND s.age > 30
    """)
    assert len(tasks) > 5
    for task in tasks:
        age = re.fullmatch(r".*gender = 'F' AND s.age > (\d+)", task.gold_sql)[1]
        assert task.question == f"How many women are over {age} (as of 30.5)?"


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
    ("sql", "phrases"),
    [
        (
            "SELECT count(*) FROM cars WHERE NOT make IN ('a', 'b')",
            ["number of cars", "not one of"],
        ),
        ("SELECT a FROM t WHERE b IS NOT NULL AND c != 1", ["the b is not", "the c is not 1"]),
        ("SELECT a FROM t WHERE b NOT LIKE 'x%'", ["not text that starts with 'x'"]),
        (
            "SELECT c.name, sum(o.total) s FROM clients c JOIN orders o ON o.c = c.id "
            "GROUP BY 1 HAVING s > 5 ORDER BY s DESC LIMIT 3",
            ["clients with their orders", "client name", "order total in descending", "first 3"],
        ),
        ("SELECT a FROM t WHERE strftime('%Y', sold) = '2024'", ["year of the sold is 2024"]),
        ("SELECT a FROM t WHERE b > (SELECT avg(b) FROM t)", ["(the ", " b of "]),
    ],
)
def test_a_query_is_put_into_words(sql, phrases):
    question = describe(sqlglot.parse_one(sql, dialect="sqlite"))(Random(0))
    assert [phrase for phrase in phrases if phrase not in question] == [], question


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a FROM t LIMIT 1 OFFSET 2",
        "SELECT a FROM t JOIN u ON t.a = u.a AND u.b = 1",
        "SELECT a FROM t, u",
        "SELECT a FROM t WHERE NOT (a = 1 AND b = 2)",
        "SELECT sum(DISTINCT a) FROM t",
        "SELECT a FROM t WHERE a > (SELECT avg(a) FROM t u WHERE u.b = t.b)",
        "WITH x AS (SELECT 1 a) SELECT a FROM x",
    ],
)
def test_no_clause_is_left_out_of_a_question(sql):
    with pytest.raises(UnfitError):
        describe(sqlglot.parse_one(sql, dialect="sqlite"))
