"""A task's `reasoning` and `external_knowledge` are read, or the reader says why not."""

import json

import pytest

from sqlverdict.tasks.files import read_tasks

TASK = {"db_id": "shop", "question": "How many?", "sql": "SELECT 1"}


@pytest.fixture
def read(tmp_path):
    def one(columns=None, **fields):
        (path := tmp_path / "tasks.jsonl").write_text(json.dumps(TASK | fields))
        return read_tasks(path, columns)[0]

    return one


@pytest.mark.parametrize("name", ["reasoning", "cot", "CoT", "Reasoning"])
def test_reasoning_is_read_under_each_name(read, caplog, name):
    assert read(**{name: " Count. "}).reasoning == "Count."
    assert read(**{name: ["Look.", "Count."]}).reasoning == "Look.\nCount."
    assert [read(**{name: gap}).reasoning for gap in (None, "", [])] == [None] * 3
    assert not caplog.messages


def test_external_knowledge_is_evidence(read, caplog):
    assert read(external_knowledge="In cents.").evidence == "In cents."
    assert read(evidence="", external_knowledge=["A.", "B."]).evidence == "A.\nB."
    assert read(evidence="A.", external_knowledge="A.").evidence == "A."
    assert read(evidence=7).evidence == "7"
    assert not caplog.messages


@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        ({"evidence": "A.", "external_knowledge": "B."}, "another column is the evidence"),
        ({"reasoning": "A.", "cot": "B."}, "'cot' is not read, as another column is the reasoning"),
        ({"cot": True}, "'cot' is not read, as it is not text"),
        ({"reasoning": {"steps": 3}}, "it is not text"),
    ],
)
def test_nothing_is_dropped_without_a_word(read, caplog, fields, doubt):
    read(**fields)
    assert [doubt in message for message in caplog.messages] == [True]


def test_other_columns_can_be_named(read, caplog):
    assert read({"reasoning": "why"}, why="Count.", cot="Other.").reasoning == "Count."
    reply = "Count.\n```sql\nSELECT 2\n```"
    task = read({"reasoning": "output", "output": "output"}, output=reply)
    assert (task.reasoning, task.golds) == (reply, ("SELECT 2",))
