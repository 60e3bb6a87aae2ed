import json
import sqlite3
from contextlib import closing

import pytest

from sqlverdict import InputError
from sqlverdict.cli.options import check_submission
from sqlverdict.evaluation.submission import NO_ANSWER, write_submission
from sqlverdict.tasks.predictions import read_predictions
from sqlverdict.tasks.records import Task

QUERIES = [
    "-- first\nSELECT 1 -- one\n,\t2; -- done",
    "SELECT 'a\nb''c\t', '--  é' /* and\n */",
    "SELECT 'x\t----- bird -----\ty'",
]
FAULTY = [("no_sql", None), ("rejected", "DROP TABLE t"), ("gold_error", "-- nothing")]
RECORDS = [
    {"index": at, "id": 5 - at, "db_id": "db", "status": status, "sql": sql}
    for at, (status, sql) in enumerate([*(("match", sql) for sql in QUERIES), *FAULTY])
]


def rows(sql):
    with closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute(sql).fetchall()


def as_bird_reads(path):
    pairs = [line.split("\t----- bird -----\t") for line in json.loads(path.read_text()).values()]
    return [sql for sql, _ in pairs]


def as_spider_reads(path):
    with path.open(encoding="utf-8") as file:
        return [line.strip().split("\t")[0] for line in file]


@pytest.mark.parametrize(
    ("name", "form", "read"),
    [
        ("s.json", None, as_bird_reads),
        ("s.sql", None, as_spider_reads),
        ("s.txt", "bird", as_bird_reads),
    ],
)
def test_the_evaluators_read_the_same_queries(tmp_path, name, form, read):
    write_submission(tmp_path / name, RECORDS[::-1], form)
    written = read(tmp_path / name)
    assert list(map(rows, written[:3])) == list(map(rows, QUERIES))
    assert written[3:] == [NO_ANSWER] * 3
    with pytest.raises(sqlite3.OperationalError):
        rows(NO_ANSWER)
    tasks = [Task("db", "", (), record={"id": one["id"]}) for one in RECORDS]
    assert [one["sql"] for one in read_predictions(tmp_path / name, tasks)] == written


def test_the_winner_is_submitted(tmp_path):
    records = [
        RECORDS[0] | {"index": n // 2, "sql": f"SELECT {n}", "voted": n == 1} for n in range(4)
    ]
    write_submission(tmp_path / "s.sql", records)
    assert as_spider_reads(tmp_path / "s.sql") == ["SELECT 1", "SELECT 2"]


def test_a_gap_would_shift_every_later_answer(tmp_path):
    with pytest.raises(InputError, match="task 0 has no answer"):
        write_submission(tmp_path / "s.sql", RECORDS[1:])


def test_slips_are_refused_before_the_work(tmp_path):
    tasks, out = tmp_path / "tasks.json", tmp_path / "out.json"
    tasks.touch()
    for submission, form, words in [
        (tasks, None, "one of the inputs"),
        (out, None, "name two files"),
        (tasks / "s.sql", None, "cannot be written"),
        (None, "bird", "needs --submission"),
    ]:
        with pytest.raises(InputError, match=words):
            check_submission(submission, form, out, str(tasks))
