"""`eval` and `ask` with `--base-url`, against a real reward server and a scripted model."""

import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict.evaluation.generator import Reply
from sqlverdict.evaluation.hosted import HostedGenerator
from sqlverdict.evaluation.journal import Journal
from sqlverdict_train.cli.ask import ask
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.kinds import SQL
from tests.chat_servers import choice, error, mock_chat

TABLES = ("customers", "products", "orders", "order_items")
TASKS = [
    {"id": f"q{at}", "db_id": "shop", "question": name, "gold_sql": f"SELECT count(*) FROM {name}"}
    for at, name in enumerate(TABLES)
]
TOO_LONG = error(400, "maximum context length is 8 tokens", code="context_length_exceeded")


def table_of(request):
    return request.prompt.rpartition("Question: ")[2]


def right(request):
    return f"```sql\nSELECT count(*) FROM {table_of(request)}\n```"


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, sample_server):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "sqlverdict" / "answers"


@pytest.fixture
def tasks(tmp_path):
    return write(tmp_path / "tasks.jsonl", TASKS)


@pytest.fixture
def figures(tasks, sample_server, capsys):
    def run(chat, model="m", **options):
        options = {"base_url": chat.url, "server": sample_server, "as_json": True} | options
        evaluate(model, str(tasks), **options)
        printed = capsys.readouterr().out
        return json.loads(printed) if options["as_json"] else printed

    return run


def test_every_task_has_a_record_and_a_place_in_the_figures(figures, tasks, tmp_path):
    write(tasks, [*TASKS, TASKS[0] | {"id": "bad", "question": "?", "gold_sql": "SELECT nope"}])
    replies = {
        "customers": [choice("SELECT count(*) FROM customers", reasoning_content="SELECT 1")],
        "products": [choice("SELECT count(*) FROM", "length")],
        "orders": [choice(None)],
        "order_items": TOO_LONG,
    }
    with mock_chat(lambda request: replies[table_of(request)]) as chat:
        found = figures(chat, out=(out := tmp_path / "items.jsonl"))
        text = figures(chat, as_json=False)
    assert (found["total"], found["scored"], found["matches"]) == (5, 3, 1)
    assert (found["accuracy"], found["accuracy_all"]) == (1 / 3, 1 / 5)
    assert found["left_out"] == {"too_long": 1, "gold_error": 1}
    assert (found["tasks"]["too_long"], found["tasks"]["used"]) == (1, 3)
    assert found["failures"].keys() == {"cut_off", "no_sql", "too_long"}
    assert [(one["id"], one["status"]) for one in read(out)] == [
        ("q0", "match"),
        ("q1", "error"),
        ("q2", "no_sql"),
        ("q3", "too_long"),
        ("bad", "gold_error"),
    ]
    assert (read(out)[0]["reasoning"], read(out)[1]["cut_off"]) == ("SELECT 1", True)
    first, second, *_ = text.splitlines()
    assert "33.3% (1/3), 95% interval 6.1% to 79.2%" in first
    assert "over all 5 tasks 20.0%" in second
    assert "1 with a prompt too long" in second


def test_samples_give_a_mean_pass_at_k_and_a_vote(figures, tmp_path):
    wrong = ["SELECT max(id) + 1 FROM orders"] * 2

    def reply(request):
        good = right(request)
        return {
            "customers": [good] * 3,
            "products": ["SELECT nope", "SELECT nope", good],
            "orders": [good, *wrong],
            "order_items": ["no", *wrong],
        }[table_of(request)]

    with mock_chat(reply) as chat:
        found = figures(chat, samples=3, out=(out := tmp_path / "items.jsonl"))
    assert {request.body["temperature"] for request in chat.requests} == {0.8}
    assert (found["total"], found["accuracy"], found["vote_accuracy"]) == (4, 5 / 12, 0.5)
    assert found["pass_at_k"] == pytest.approx({"1": 5 / 12, "2": 7 / 12, "3": 0.75})
    assert [one["sample"] for one in read(out)] == [0, 1, 2] * 4
    assert [one["sample"] for one in read(out) if one["voted"]] == [0, 2, 1, 1]


@pytest.mark.parametrize("name", [None, "items.jsonl", "items.csv"])
def test_an_outage_gives_no_figure_and_loses_no_answer(figures, tmp_path, cache, name, capsys):
    options = {"out": name and tmp_path / name, "concurrency": 1, "deadline_s": 0.05}
    with mock_chat(lambda request: right(request) if request.number < 2 else error(503)) as chat:
        with pytest.raises(ServiceError):
            figures(chat, **options)
        assert capsys.readouterr().out == ""
        chat.requests.clear()
        chat.reply = right
        assert figures(chat, **options | {"deadline_s": 60})["matches"] == 4
    assert list(map(table_of, chat.requests)) == ["orders", "order_items"]
    assert list(cache.iterdir()) == []


def test_answers_outlast_an_outage_of_the_reward_server(figures, monkeypatch):
    def down(*_):
        raise ServiceError("down")

    with mock_chat(right) as chat:
        with monkeypatch.context() as broken:
            broken.setattr(type(SQL), "judge", down)
            with pytest.raises(ServiceError, match="down"):
                figures(chat, concurrency=1)
        assert figures(chat)["matches"] == 4
    assert Counter(map(table_of, chat.requests))["customers"] == 1


def test_an_interruption_does_not_wait_for_verdicts(figures, monkeypatch):
    judging, released, judged = threading.Event(), threading.Event(), threading.Event()

    def stuck(*_):
        judging.set()
        released.wait(30)
        judged.set()
        raise ServiceError("down")

    def interrupted(*_):
        yield 0, [Reply("SELECT 1")]
        judging.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(type(SQL), "judge", stuck)
    monkeypatch.setattr(HostedGenerator, "stream", interrupted)
    monkeypatch.setattr("sqlverdict_train.kinds.evaluation._LAST_VERDICTS_S", 0)
    with mock_chat(right) as chat, pytest.raises(KeyboardInterrupt):
        figures(chat)
    assert not judged.is_set()
    released.set()


def test_answers_that_fresh_disowned_never_come_back(figures, tmp_path, monkeypatch, capsys):
    def down(*_):
        raise ServiceError("down")

    options = {"out": tmp_path / "items.jsonl", "concurrency": 1}
    with mock_chat(right) as chat:
        figures(chat, **options)
        chat.reply = lambda request: "no" if table_of(request) == "customers" else error(401)
        with monkeypatch.context() as broken:
            broken.setattr(type(SQL), "judge", down)
            with pytest.raises(SqlVerdictError):
                figures(chat, **options, fresh=True)
        assert "The same command without --fresh goes on" in capsys.readouterr().err
        chat.reply = lambda request: "no"
        assert figures(chat, **options)["statuses"] == {"no_sql": 4}


def test_tasks_with_one_prompt_do_not_share_a_sample(tmp_path):
    journal = Journal("m", [[{"role": "user", "content": "q"}]] * 2, 1, out := tmp_path / "o.jsonl")
    journal.keep(1, [Reply("SELECT 1", cut_off=False)])
    write(out, [{"index": 1, "completion": "SELECT 1", "fingerprint": journal.fingerprints[1]}])
    assert journal.earlier() == {1: [Reply("SELECT 1")]}


@pytest.mark.parametrize("name", ["items.json", "items.csv", "items.tsv"])
def test_other_answers_are_kept_in_any_format(figures, tasks, tmp_path, name):
    write(tasks, [*TASKS, TASKS[0] | {"id": "bad", "gold_sql": "SELECT nope"}])
    (out := tmp_path / name).touch()
    with mock_chat(right, models=("m", "other")) as chat:
        assert figures(chat, out=out)["matches"] == figures(chat, out=out)["matches"] == 4
        for content in (out.read_bytes(), b"name,age\nAda,36\n"):
            out.write_bytes(content)
            with pytest.raises(InputError, match="--fresh"):
                figures(chat, "other", out=out)
            assert out.read_bytes() == content


def test_a_file_is_gone_on_from_and_judged_anew(figures, tasks, tmp_path):
    out = tmp_path / "items.jsonl"
    with mock_chat(lambda request: "SELECT 300 -- é") as chat:
        assert figures(chat, out=out, samples=2)["matches"] == 1
        torn = b"".join(out.read_bytes().splitlines(keepends=True)[:6])
        out.write_bytes(torn[: torn.rindex("é".encode()) + 1])
        write(tasks, reversed(TASKS))
        chat.requests.clear()
        found = figures(chat, out=out, samples=2, variants=4)
    assert sorted(map(table_of, chat.requests)) == ["order_items", "orders"]
    assert found["statuses"] == {"mismatch": 6, "coincidence": 2}
    assert [one["id"] for one in read(out)[::2]] == ["q3", "q2", "q1", "q0"]


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"temperature": 0.5},
        {"samples": 2},
        {"max_new_tokens": 9},
        {"max_tasks": 2},
        {"overrides": ["prompt.schema_style=ddl"]},
        {"extra_body": '{"top_k": 1}'},
    ],
    ids=lambda change: next(iter(change)),
)
def test_answers_to_something_else_are_neither_used_nor_lost(figures, tmp_path, change):
    out = tmp_path / "items.jsonl"
    with mock_chat(right, models=("m", "other")) as chat:
        figures(chat, out=out)
        before, chat.reply = out.read_bytes(), lambda request: "no"
        with pytest.raises(InputError, match="--fresh"):
            figures(chat, out=out, **change)
        assert out.read_bytes() == before
        assert figures(chat, out=out, fresh=True, **change)["matches"] == 0


def test_a_file_of_the_users_is_not_written_over(figures, tasks, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with mock_chat(right) as chat:
        for out in (notes, tasks):
            with pytest.raises(InputError, match="name another file"):
                figures(chat, out=out)
    assert (notes.read_text(), chat.requests) == ("mine", [])


def test_a_baseline_is_prompted_and_judged_as_a_recipe_says(figures, tmp_path, tasks):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        '[prompt]\nsystem = "Be brief."\nchat_template_kwargs = { enable_thinking = false }\n'
        '[reward]\nanswer_in = "<sql>"\n[eval]\nmax_new_tokens = 33\ncompare = "spider"\n'
    )
    gold = "SELECT DISTINCT status FROM orders"
    write(tasks, [TASKS[0] | {"gold_sql": gold}])
    with mock_chat(lambda request: "<sql>SELECT status FROM orders</sql>") as chat:
        options = {"prompt_from": str(recipe), "overrides": ["prompt.schema_style=ddl"]}
        assert figures(chat, **options)["matches"] == 1
        assert figures(chat, **options, keep_distinct=True)["matches"] == 0
        figures(chat)
    asked, _, plain = (request.body for request in chat.requests)
    assert asked["messages"][0]["content"] == "Be brief. Put the query between <sql> and </sql>."
    assert "CREATE TABLE" in asked["messages"][1]["content"]
    assert (asked["max_tokens"], asked["chat_template_kwargs"]) == (33, {"enable_thinking": False})
    assert "max_tokens" not in plain


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"overrides": ["grpo.max_steps=1"]}, "only the keys under prompt and eval"),
        ({"overrides": ["prompt.schema_stile=ddl"]}, "did you mean prompt.schema_style"),
        ({"prompt_from": "absent"}, "no run, model or recipe"),
        ({"extra_body": "{top_k: 1}"}, "single quotes"),
        ({"temperature": -1.0}, "temperature is -1"),
        ({"precision": "bf16"}, "for local models"),
    ],
)
def test_mistakes_are_refused_before_any_request(figures, options, cure):
    with mock_chat(right) as chat, pytest.raises(InputError, match=cure):
        figures(chat, **options)
    assert chat.requests == []


def test_a_submission_has_every_task(figures, tmp_path):
    path = tmp_path / "predict.txt"
    with mock_chat(right) as chat:
        with pytest.raises(InputError, match="--max-tasks"):
            figures(chat, submission=path, max_tasks=2)
        figures(chat, submission=path)
    assert path.read_text().splitlines() == [task["gold_sql"] for task in TASKS]


def test_word_problems_are_voted_on_by_their_number(figures, tasks):
    write(tasks, [{"question": "Twice 2?", "answer": "#### 4"}])
    with mock_chat(lambda request: ["5", "no idea", "no idea", "#### 4", "4.0"]) as chat:
        found = figures(chat, samples=5)
    assert (found["accuracy"], found["vote_accuracy"]) == (0.4, 1)


def test_ask_shows_the_winner_of_a_vote(sample_server, capsys):
    counts = [f"SELECT count({what}) FROM customers" for what in ("*", "id")]
    with mock_chat(lambda request: ["SELECT nope", "SELECT count(*) FROM orders", *counts]) as chat:
        ask("m", "Buyers?", server=sample_server, base_url=chat.url, samples=4)
        printed = capsys.readouterr()
        assert printed.out.splitlines()[0] in counts
        assert "300" in printed.out
        assert "2 of 4 samples" in printed.err
        chat.reply = lambda request: TOO_LONG
        with pytest.raises(InputError, match="too long for the model"):
            ask("m", "Buyers?", server=sample_server, base_url=chat.url)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_goes_on_and_loads_no_torch(tasks, tmp_path, sample_server, stop):
    program = (
        "import sys; sys.modules['torch'] = None; from sqlverdict.cli.main import main; main()"
    )
    out = tmp_path / "items.jsonl"
    with mock_chat(
        lambda request: right(request) if request.number < 3 else request.hang()
    ) as chat:
        command = [sys.executable, "-c", program, "eval", "m", tasks, "--json", "--out", out]
        command += ["--base-url", chat.url, "--server", sample_server]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
            while first.poll() is None and (not out.exists() or out.read_text().count("\n") < 3):
                time.sleep(0.02)
            first.send_signal(stop)
            assert "Traceback" not in first.stderr.read()
        chat.reply = right
        asked = len(chat.requests)
        again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(again.stdout)["matches"] == 4
    assert len(chat.requests) == asked + 1
    assert "earlier answers to 3 of 4" in again.stderr
