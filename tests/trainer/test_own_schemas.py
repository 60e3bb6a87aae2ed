"""Tasks that bring their own schemas, through every command and with no database given."""

import asyncio
import json

import pytest
import skyrl_gym
from websockets.sync.client import connect

from sqlverdict.cli.audit import audit
from sqlverdict.cli.score import score
from sqlverdict.tasks.files import write_records
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.rewards import SqlReward
from sqlverdict_train.rewards.environment import SqlEnvironment
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.chat_servers import mock_chat

TABLES = ("customers", "products", "orders", "order_items")
SCHEMAS = (
    "CREATE TABLE customers (id INT)",
    "CREATE TABLE products (id INT); INSERT INTO products VALUES (7), (8)",
    "CREATE TABLE shop.orders (id INT)",
    "CREATE TABLE order_items (id SERIAL PRIMARY KEY,)",
)
ROWS = [
    {
        "sql_prompt": f"How many {name}?",
        "sql_context": schema,
        "sql": f"SELECT count(*) FROM {name}",
    }
    for name, schema in zip(TABLES, SCHEMAS, strict=True)
]
ROWS[2]["sql"] = "SELECT count(*) FROM shop.orders"
BROKEN = ROWS[0] | {"sql_prompt": "Broken?", "sql_context": "CREATE TABLE customers ("}


@pytest.fixture
def tasks(tmp_path, monkeypatch, sample_server):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_records(tmp_path / "tasks.jsonl", [*ROWS, BROKEN])
    return tmp_path / "tasks.jsonl"


def right(request):
    name = request.body["messages"][1]["content"].rpartition("How many ")[2].rstrip("?")
    return f"SELECT count(id) FROM {name}"


def test_audit_and_score(tasks, tmp_path, capsys):
    usable, answers = tmp_path / "usable.csv", tmp_path / "answers.jsonl"
    audit(str(tasks), out=usable)
    printed = capsys.readouterr()
    assert printed.out.startswith("4 of 5 tasks are usable.")
    assert "bundled sample" not in printed.err
    write_records(answers, [row | {"sql": [row["sql"]] * 2 + ["SELECT 0"]} for row in ROWS])
    score(str(usable), answers, as_json=True)
    figures = json.loads(capsys.readouterr().out)
    assert (figures["accuracy"], figures["vote_accuracy"]) == (pytest.approx(2 / 3), 1)
    assert list(figures["by_database"]) == ["db_sql"]


def test_eval_with_samples_and_with_episodes(tasks, sample_server, tmp_path, capsys):
    def plays(request):
        is_first = len(request.body["messages"]) == 2
        return "<sql>SELECT * FROM products</sql>" if is_first else f"<solution>{right(request)}"

    with mock_chat(right) as chat:
        evaluate("m", str(tasks), base_url=chat.url, samples=2, as_json=True)
    figures = json.loads(capsys.readouterr().out)
    assert (figures["scored"], figures["accuracy"], figures["vote_accuracy"]) == (4, 1, 1)
    with mock_chat(plays) as chat:
        options = {"server": sample_server, "max_turns": 2, "out": tmp_path / "out.jsonl"}
        evaluate("m", str(tasks), base_url=chat.url, **options)
    played = sorted(read_jsonl(tmp_path / "out.jsonl"), key=lambda record: record["index"])[:4]
    assert [(one["status"], one["errors"]) for one in played] == [
        ("match", n) for n in (1, 0, 1, 1)
    ]


def test_other_frameworks_episodes(sample_server):
    row, probe = ROWS[1], "SELECT sum(id) FROM products"
    turns = f"<sql>{probe}</sql>", f"<solution>{row['sql']}</solution>"
    skyrl_gym.register(id="own", entry_point="sqlverdict.adapters.skyrl:SqlEnv")
    first, last = map(
        skyrl_gym.make("own", env_config={"url": sample_server}, extras=row).step, turns
    )
    assert ("15" in first["observations"][0]["content"], last["reward"]) == (True, 1)

    tool = SqlEnvironment(sample_server)
    tool.reset(sql_context=row["sql_context"], Antwort=row["sql"])
    assert "15" in asyncio.run(tool.sql(probe))

    with connect(f"{sample_server.replace('http', 'ws')}/ws") as socket:
        replies = []
        for kind, data in (("reset", row), *(("step", {"text": turn}) for turn in turns)):
            socket.send(json.dumps({"type": kind, "data": data}))
            replies.append(json.loads(socket.recv(60))["data"])
    shown = [reply["observation"]["messages"] for reply in replies]
    assert shown[0][-1]["content"].startswith("products(id int)\n")
    assert ("15" in shown[1][0]["content"], replies[2]["reward"]) == (True, 1)


def test_transcripts_run_on_the_tasks_own_schema(prepared, tasks):
    turns = ["<sql>SELECT sum(id) FROM products</sql>", f"<solution>{ROWS[1]['sql']}</solution>"]
    write_records(tasks, [ROWS[0], ROWS[1] | {"transcript": turns}, *ROWS[2:]])
    sets = f"data.train={tasks}", f"data.test={tasks}"
    limits = "prompt.max_tokens=600", "episodes.max_turns=2", "episodes.max_observation_tokens=64"
    examples = prepared(*sets, *limits, "episodes.enabled=true", "stages=sft").examples("train")
    assert "15" in json.loads(examples[1]["demonstration"])[1]["content"]
    assert examples[2]["gold_sql"] == ["SELECT count(*) FROM orders"]


@pytest.mark.slow
def test_sft_and_grpo(tiny, command, tasks, tmp_path):
    sets = [f"--set=data.{name}={tasks}" for name in ("train", "test")]
    sets.append("--set=grpo.temperature=1.0")
    done = command("train", tiny / "recipe.toml", "--out", tmp_path / "run", *sets)
    assert done.returncode == 0, done.stderr
    run = RunFolder(tmp_path / "run")
    assert [one["db_sql"] for one in run.examples("train")] == list(SCHEMAS)
    steps = [row for row in read_jsonl(run.path / "metrics.jsonl") if "sql/match" in row]
    assert any(row["sql/match"] for row in steps)
    assert not any(row["sql/gold_error"] or row["sql/unknown_db"] for row in steps)
    again = command("eval", run.path, "--json")
    assert again.returncode == 0, again.stderr
    assert (json.loads(again.stdout)["total"], json.loads(again.stdout)["scored"]) == (5, 4)
    assert json.loads(again.stdout)["accuracy"] > 0


def test_sql_reward_takes_a_schema_over_a_name_if_told(client):
    columns = {
        "db_id": ["shop"],
        "context": [SCHEMAS[1]],
        "answer": ["SELECT sum(id) FROM products"],
    }
    named = SqlReward(client, gold_column="answer")
    own = SqlReward(client, gold_column="answer", script_column="context")
    assert (named(["SELECT 15"], **columns), own(["SELECT 15"], **columns)) == ([0], [1])
