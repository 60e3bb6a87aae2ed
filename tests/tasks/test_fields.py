import json
from decimal import Decimal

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
    [
        "```sql\nSELECT 1\n```",
        "<think>SELECT 2?</think><answer>SELECT 1</answer>",
        "SELECT 1",
        "SELECT 1<|im_end|>",
        "SELECT 1;\n\nThis query returns the number one.",
        "With this schema, the answer is:\nSELECT 1",
        '{"sql": "SELECT 1"}',
        ["```sql\nSELECT 1\n```"],
    ],
)
def test_an_alpaca_output_is_a_reply(read, output):
    (gold,) = read({"instruction": "A?", "output": output})[0].golds
    assert gold.removesuffix(";") == "SELECT 1"


def test_a_published_query_in_an_alpaca_output_stays_whole(shared, read):
    files = ("spider/dev.json", "bird/dev.json")
    golds = [task.golds for name in files for task in read_tasks(shared / "data" / name)]
    tasks = read(*({"instruction": "A?", "output": sql} for (sql,) in golds))
    assert [task.golds for task in tasks] == golds


def test_a_fenced_gold(read):
    assert read({"question": "A?", "sql": "```sql\nSELECT 1\n```"})[0].golds == ("SELECT 1",)


def test_alpacas_word_for_no_input(read):
    (task,) = read({"instruction": "A?", "input": "<noinput>", "output": "x", "ordered": "ЛОЖЬ"})
    assert (task.question, task.ordered) == ("A?", False)


def test_another_programs_input_does_not_stop_scoring(read):
    record = {"db_id": "shop", "sql": "SELECT 1", "input": {"tokens": [1]}}
    assert read(record, need_questions=False) == [Task("shop", "", ("SELECT 1",))]


def test_an_unused_instruction_is_warned_of(read, caplog):
    record = {"instruction": "t(a)\nA?", "question": "A?", "output": "SELECT 1"}
    assert read(record, columns={"instruction": "instruction"})[0].question == "t(a)\nA?"
    assert not caplog.text
    assert read(record)[0].question == "A?"
    assert "line 1: `question` is used and `instruction` is not" in caplog.text


def test_rows_are_read_as_the_server_reads_them(read):
    (task,) = read({"question": "A?", "gold_rows": [[float("nan"), float("-inf")]]})
    assert task.gold_rows == ((None, "-Inf"),)
    for given, cell in ((b"\xff", "x'ff'"), (Decimal(2**60 + 1), 2**60 + 1)):
        (task,) = read({"question": "A?", "gold_rows": [[given]]}, name="t.parquet")
        assert task.gold_rows == ((cell,),)


def test_a_data_frames_gaps_and_floats(read):
    (task,) = read({"question": "A?", "sql": "SELECT 1", "evidence": float("nan"), "ordered": 1.0})
    assert (task.evidence, task.ordered) == (None, True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gold_rows": [1, 2]}, r"`gold_rows` is \[1, 2\]; expected a JSON list of rows"),
        ({"gold_rows": '[{"name": 1, "name": 2}]'}, "expected a JSON list of rows"),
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


def test_a_label_that_is_no_query_is_warned_of(read, caplog):
    read({"question": "A?", "label": "select 1"})
    assert not caplog.text
    read({"question": "A?", "answer": "SELECT 1", "label": "easy"})
    assert "line 1: the label is taken for the gold, but is no query; name its" in caplog.text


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
