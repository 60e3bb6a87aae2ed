import pytest

from sqlverdict import Client, Verifier
from sqlverdict.samples import ENGLISH_SPLITS, SPLITS, sample_tasks
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.records import Task
from tests.databases import build, counting_to


@pytest.mark.parametrize(
    ("gold", "findings", "usable"),
    [
        ("SELECT title FROM book ORDER BY id LIMIT 1", set(), True),
        ("SELECT title FROM book ORDER BY stars DESC LIMIT 2", set(), True),
        ("SELECT title FROM book WHERE stars = 5 ORDER BY stars LIMIT 2", set(), True),
        ("SELECT title FROM book WHERE id = 1 LIMIT 1", set(), True),
        ("SELECT date('2020-02-02'), 'now', NULL", set(), True),
        ("SELECT title FROM book ORDER BY stars DESC LIMIT 1", {"cut_tie"}, True),
        (["SELECT nothing", "SELECT 1"], {"broken_alternative"}, True),
        ("SELECT title FROM book WHERE stars = 4 ORDER BY stars LIMIT 1", {"all_rows_tie"}, False),
        ("SELECT title FROM book LIMIT 1", {"all_rows_tie"}, False),
        ("SELECT title FROM book WHERE 0", {"empty_result"}, False),
        ("SELECT max(id), NULL FROM book WHERE 0", {"only_null"}, False),
        ("SELECT count(*) FROM book WHERE year < strftime('%Y')", {"reads_clock"}, False),
        ("SELECT count(*) FROM book WHERE year > 3000", {"only_zero"}, False),
        ("SELECT count(*) FROM book WHERE title <> 'ash'", {"mistyped_value"}, False),
        ("SELECT count(*) FROM book WHERE title <> 'Zeal'", {"absent_value"}, True),
        ("SELECT title FROM book ORDER BY year LIMIT 1", {"null_sorts_first"}, False),
        ("SELECT title FROM book GROUP BY stars", {"bare_column"}, False),
        (["SELECT 1", "SELECT group_concat(title) FROM book"], {"unordered_list"}, False),
        ("SELECT CURRENT_DATE", {"reads_clock"}, False),
        ("SELECT nothing", {"gold_error"}, False),
        ("SELECT random()", {"gold_error"}, False),
    ],
)
def test_findings(verifier, gold, findings, usable):
    task = Task("library", "?", tuple(gold) if isinstance(gold, list) else (gold,))
    report = audit_tasks([task], verifier)
    assert set(report.findings[0]) == findings
    assert report.usable() == [task] * usable
    assert report.runnable() == [task] * ("gold_error" not in findings)


def test_a_slow_gold_can_still_be_scored(verifier):
    task = Task("library", "?", (counting_to(500_000),))
    report = audit_tasks([task], verifier, slow_s=1e-6)
    assert (report.counts(), report.usable(), report.runnable()) == (
        {"gold_too_slow": 1},
        [],
        [task],
    )


def test_absent_and_empty_databases(tmp_path):
    build(tmp_path / "bare.sqlite", "CREATE TABLE t (x); CREATE VIEW v AS SELECT 1")
    tasks = [Task(db_id, "?", ("SELECT count(*) FROM t",)) for db_id in ("bare", "absent")]
    with Verifier(tmp_path, workers=1) as verifier:
        report = audit_tasks(tasks, verifier)
    assert list(map(set, report.findings)) == [{"empty_db"}, {"unknown_db"}]
    assert (report.usable(), report.runnable()) == ([], tasks[:1])


def test_of_duplicates_the_first_usable_one_stays(verifier):
    tasks = [
        Task("library", "How many books?", ("SELECT nothing",)),
        Task("library", "how  many books", ("SELECT count(*) FROM book",), source="second"),
        Task("library", "How many books ?", ("SELECT count(id) FROM book",)),
        Task("library", "How many books?", ("SELECT count(*) FROM author",)),
        Task("library", "How many books?", ("SELECT 1",), evidence="Count only the first."),
    ]
    report = audit_tasks(tasks, verifier)
    assert list(map(set, report.findings)) == [
        {"gold_error", "duplicate"},
        {"conflicting_gold"},
        {"duplicate"},
        {"duplicate", "conflicting_gold"},
        set(),
    ]
    assert report.findings[2]["duplicate"] == "same question as second"
    assert report.usable() == [tasks[1], tasks[4]]


@pytest.mark.parametrize("splits", [SPLITS, ENGLISH_SPLITS])
def test_the_samples_have_nothing_to_find(sample_server, splits):
    tasks = [task for split in splits for task in read_tasks(sample_tasks(split))]
    with Client(sample_server) as client:
        assert audit_tasks(tasks, client).counts() == {}
    assert len(tasks) > 1000
