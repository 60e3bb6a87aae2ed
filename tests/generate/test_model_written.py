"""With --base-url, a model's question is kept only if the model can answer it."""

import re

import pytest

from sqlverdict import InputError, ServiceError
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.generate import generate_tasks
from sqlverdict.tasks.generate.model_written import _question_in
from tests.chat_servers import error, mock_chat

NEW = {
    "Who earns most?": "SELECT max(salary) + 1 FROM staff",
    "What is lost here?": "SELECT max(age) + 1 FROM staff",
    "Who is ancient?": "SELECT age FROM staff WHERE age > 500",
}
LOGGED = "SELECT iif(is_remote, 'far', 'near') FROM staff"


@pytest.fixture(scope="module")
def model(firm):
    """It can answer a reworded question only if that is about staff, and one of its own."""
    tasks = [task for n in (9, 12) for task in generate_tasks(firm, ["firm"], n).tasks]
    known = {task.question: task.gold_sql for task in tasks if "staff" in task.gold_sql}
    known |= {"Who earns most?": NEW["Who earns most?"], "Who is far?": LOGGED}
    known["Who is ancient?"] = NEW["Who is ancient?"]

    def reply(request):
        question = request.prompt.rpartition("Question: ")[2]
        if request.prompt.startswith("Reword"):
            return f'<think>Hm.</think>Here you are:\n"Please: {question}"'
        if "Write the question" in request.prompt:
            return "Who is far?"
        if "Write one new" in request.prompt:
            question, sql = list(NEW.items())[request.number % len(NEW)]
            return f"**Question:** {question}\n```sql\n{sql}\n```"
        return known.get(question.removeprefix("Please: "), "SELECT 1")

    return reply


def test_only_what_the_model_can_answer_is_kept_and_marked(run, model):
    with mock_chat(model) as server:
        records, printed = run(count=12, base_url=server.url, concurrency=1)
    assert len(records) == 12
    assert [one["question"] for one in records if one["origin"] == "model"] == ["Who earns most?"]
    reworded = [one for one in records if one["question"].startswith("Please: ")]
    assert reworded
    assert all("staff" in one["gold_sql"] for one in reworded)
    assert sum(one["model_written"] for one in records) == len(reworded) + 1 < 12
    assert f"{len(reworded)} reworded" in printed.err
    answering = [one.prompt for one in server.requests if one.body["temperature"] == 0]
    assert answering
    assert not any(re.search("SELECT", prompt) for prompt in answering)
    assert not any("hunter" in one.prompt for one in server.requests)


def test_the_model_words_a_logged_query_and_leaves_a_comment_alone(run, model, tmp_path):
    (log := tmp_path / "log.sql").write_text(
        f"{LOGGED};\n-- Head count\nSELECT count(*) FROM staff"
    )
    with mock_chat(model) as server:
        records, _ = run(log=log, log_share=1, base_url=server.url)
    marks = {one["question"]: one["model_written"] for one in records}
    assert marks == {"Who is far?": True, "Head count": False}


@pytest.mark.parametrize(("status", "kind"), [(503, ServiceError), (400, InputError)])
def test_a_failure_loses_no_task(run, model, tmp_path, status, kind):
    with (
        mock_chat(
            lambda request: model(request) if request.number < 3 else error(status)
        ) as server,
        pytest.raises(kind, match=str(status)),
    ):
        run(count=12, base_url=server.url, deadline_s=0.2)
    assert len(read_tasks(tmp_path / "tasks.jsonl")) == 12


def test_a_server_with_several_models_needs_a_name(run):
    with mock_chat(str, models=["a", "b"]) as server, pytest.raises(InputError, match="--model"):
        run(base_url=server.url)


@pytest.mark.parametrize(
    ("reply", "question"),
    [
        ("Reworded question: Who is it?", "Who is it?"),
        ("Sure!\nQuestion: Who is it?\n```sql\nSELECT 1\n```", "Who is it?"),
        ("How many are there? Give the count.", "How many are there? Give the count."),
        ("Run SELECT a FROM t.", None),
        ("<think>Never ending", None),
        ("?", None),
        ("SELECT 1", None),
        ("select name from products where stock < 40", None),
    ],
)
def test_the_question_in_a_reply(reply, question):
    assert _question_in(reply) == question
