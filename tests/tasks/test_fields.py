import json

import pytest

from sqlverdict import InputError
from sqlverdict.tasks.files import read_tasks, write_records
from sqlverdict.tasks.records import Task


@pytest.fixture
def read(tmp_path):
    def read(*records, name="tasks.jsonl", **options):
        write_records(tmp_path / name, records)
        return read_tasks(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.csv", "t.tsv", "t.parquet"])
def test_every_kind_of_task_in_every_format(read, name):
    assert read(
        {"question": "A?", "gold_rows": [["007", 1, 2.5, None, True]], "ordered": True},
        {"question": "B?", "gold_rows": []},
        {"question": "C?", "gold_sql": ["SELECT 1", "SELECT 2"], "system": "some model"},
        {"question": "D?", "gold_sql": "SELECT 3", "gold_rows": [[3]]},
        {"instruction": "Write SQL.", "input": "E?", "output": "SELECT 4", "ordered": "FALSE"},
        {"instruction": "F?", "input": "", "output": "SELECT 5", "system": "Be brief."},
        name=name,
    ) == [
        Task("", "A?", (), ordered=True, gold_rows=(("007", 1, 2.5, None, 1),)),
        Task("", "B?", (), gold_rows=()),
        Task("", "C?", ("SELECT 1", "SELECT 2")),
        Task("", "D?", ("SELECT 3",)),
        Task("", "Write SQL.\nE?", ("SELECT 4",), ordered=False, instruction="Write SQL."),
        Task("", "F?", ("SELECT 5",), system="Be brief.", instruction="F?"),
    ]


def test_rows_as_objects_keep_their_columns_together(read):
    (task,) = read({"question": "A?", "gold_rows": [{"a": 1, "b": 2}, {"b": 4, "a": 3}]})
    assert task.gold_rows == ((1, 2), (3, 4))


@pytest.mark.parametrize(
    "output",
    ["```sql\nSELECT 1\n```", "<think>SELECT 2?</think><answer>SELECT 1</answer>", "SELECT 1"],
)
def test_an_alpaca_output_is_a_reply(read, output):
    assert read({"instruction": "A?", "output": output})[0].golds == ("SELECT 1",)


def test_a_data_frames_gaps_and_floats(read):
    (task,) = read({"question": "A?", "sql": "SELECT 1", "evidence": float("nan"), "ordered": 1.0})
    assert (task.evidence, task.ordered) == (None, True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gold_rows": [1, 2]}, r"`gold_rows` is \[1, 2\]; expected a JSON list of rows"),
        ({"gold_rows": 0}, "`gold_rows` is 0"),
        ({"gold_rows": "[('a', 1)]"}, "expected a JSON list of rows"),
        ({"gold_rows": [[1], [2, 3]]}, "the rows of `gold_rows` differ in length"),
        ({"gold_rows": [[[1]]]}, r"`gold_rows` holds \[1\]"),
        ({"output": "SELECT 1", "history": [["B?", "SELECT 2"]]}, "it has a `history`"),
        ({"output": "SELECT 1", "input": ["B?"]}, "`input` is not text"),
    ],
)
def test_bad_fields_are_named(read, fields, words):
    with pytest.raises(InputError, match=f"line 1: .*{words}"):
        read({"instruction": "A?", **fields})


def test_doubts_are_warned_of(read, caplog):
    asked = {"instruction": "Write SQL.", "input": "A?", "output": "SELECT 'Köln'"}
    read(asked, {"instruction": "B?", "output": "SELECT 1"})
    assert not caplog.text
    read(asked, {**asked, "input": None}, {**asked, "output": "SELECT 'Ko\u0308ln'"})
    assert "line 2: `input` is empty" in caplog.text
    assert "line 3: the gold has accents as separate characters" in caplog.text


def test_cspider(shared):
    path = shared / "data/cspider/dev.json"
    published = json.loads(path.read_text())
    assert [(task.db_id, task.question, *task.golds) for task in read_tasks(path)] == [
        (row["db_id"], row["question"].strip(), row["query"]) for row in published
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["spider", "bird"])
def test_published_tasks_survive_another_format(shared, read, name, suffix):
    tasks = read_tasks(shared / "data" / name / "dev.json")
    assert read(*(task.record for task in tasks), name=f"tasks.{suffix}") == tasks
