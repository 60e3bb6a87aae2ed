import json
from collections import Counter

import pytest

from sqlverdict import InputError
from sqlverdict.tasks.files import read_tasks, write_tasks
from sqlverdict.tasks.records import Task

RECORDS = [
    {"db_id": "shop", "question": "多少\u2028客户?", "gold_sql": "SELECT 1", "note": [1]},
    {"db_id": "shop", "question": "Which?", "gold_sql": ["SELECT 2", "SELECT 3"], "ordered": False},
]
TASKS = [
    Task("shop", "多少\u2028客户?", ("SELECT 1",)),
    Task("shop", "Which?", ("SELECT 2", "SELECT 3"), ordered=False),
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def saved(tmp_path, content, name="tasks.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", ["tasks.jsonl", "tasks.json", "tasks.txt"])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.rstrip("\n"),
        LINES.replace("\n", "\r\n\r\n"),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.encode("utf-16-le"),
        ("\ufeff" + LINES).encode("utf-16-be"),
        LINES.encode("utf-32"),
        LINES.replace("false", '"FALSE"'),
        LINES.replace("gold_sql", "SQL").replace("db_id", "DB_ID"),
        json.dumps(RECORDS, indent=2),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=lambda content: "",
)
def test_however_it_was_saved(tmp_path, content, name):
    assert read_tasks(saved(tmp_path, content, name)) == TASKS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no tasks"),
        (LINES + "{oops}\n", "line 3, column 2: not valid JSON"),
        (LINES + "7\n", "line 3: expected an object"),
        (LINES.replace('"question": "Which?", ', ""), "line 2: `question` is missing"),
        (
            LINES.replace("gold_sql", "Antwort"),
            "line 1: expected a query.*has db_id, question, Antwort",
        ),
        (LINES.replace("false", '"maybe"'), "line 2: `ordered` is 'maybe'"),
        (LINES.replace('"note"', '"gold_sql"'), "'gold_sql' stands twice"),
        (b'\n{"question": "caf\xe9"}', "line 2: the text is not UTF-8"),
        (b"\xef\xbb\xbf\n\n\xe9", "line 3: the text is not UTF-8"),
        (LINES.encode("utf-16")[:-1], "line 2: the text is not UTF-16"),
        (b"SQLite format 3\0\x10\0", "not a text file"),
    ],
)
def test_errors_name_the_place_and_the_cause(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        read_tasks(saved(tmp_path, content))


@pytest.mark.parametrize("name", ["out.json", "out.jsonl"])
def test_written_tasks_lose_nothing(tmp_path, name):
    odd = {"db_id": "shop", "question": "\ud800?", "query": "SELECT 1"}
    write_tasks(tmp_path / name, read_tasks(saved(tmp_path, LINES + json.dumps(odd))))
    assert [task.record for task in read_tasks(tmp_path / name)] == [*RECORDS, odd]


def test_a_written_file_keeps_its_permissions_and_its_links(tmp_path):
    tasks = read_tasks(saved(tmp_path, LINES))
    private, link = saved(tmp_path, "", "private.jsonl"), tmp_path / "link.jsonl"
    private.chmod(0o600)
    link.symlink_to(private)
    for path, some in ((private, tasks), (link, tasks[:1])):
        write_tasks(path, some)
        assert read_tasks(private) == some
    assert (private.stat().st_mode & 0o777, link.is_symlink()) == (0o600, True)
    assert len(list(tmp_path.iterdir())) == 3


def test_spider_with_its_published_difficulty_counts(shared):
    tasks = read_tasks(shared / "data/spider/dev.json")
    levels = Counter(task.difficulty for task in tasks)
    assert levels == {"easy": 248, "medium": 446, "hard": 174, "extra": 166}
    golds = read_tasks(shared / "data/spider/dev_gold.sql", need_questions=False)
    assert [task.db_id for task in golds] == [task.db_id for task in tasks]
    assert golds[0].golds == tasks[0].golds == ("SELECT count(*) FROM singer",)


def test_bird(shared):
    task = read_tasks(shared / "data/bird/dev.json")[0]
    assert (task.db_id, task.difficulty) == ("california_schools", "simple")
    assert task.evidence.startswith("Eligible free rate")
    assert task.golds[0].startswith("SELECT `Free Meal Count")
