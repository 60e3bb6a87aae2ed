"""`eval`, `ask` and `prompt` with episodes: a scripted model on a server, and a real local one."""

import json

import pytest

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.tasks.files import read_tasks
from sqlverdict_train.cli.ask import ask
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.cli.prompt import prompt
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.chat_servers import choice, error, mock_chat
from tests.episodes.towns import COUNT, TASKS, probe, solution

TOO_LONG = error(400, "maximum context length is 8 tokens", code="context_length_exceeded")
SCRIPTS = {
    "Ives": [probe("SELECT nope"), probe("SELECT name FROM towns"), solution(TASKS[0]["gold_sql"])],
    "York": [probe(TASKS[1]["gold_sql"])] * 3,
    "Bath": [probe("SELECT body FROM notes"), TOO_LONG],
    "many towns": [f"```sql\n{COUNT}\n```", choice("<solution>SEL", "length")],
}


def scripted(request):
    messages = request.body["messages"]
    script = next(turns for word, turns in SCRIPTS.items() if word in messages[1]["content"])
    return script[len(messages) // 2 - 1]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch, towns_server):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def figures(workshop, towns_server, capsys):
    def run(model="m", as_json=True, **options):
        evaluate(
            model, str(workshop / "tasks.jsonl"), server=towns_server, as_json=as_json, **options
        )
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return run


def test_a_hosted_model_plays_episodes_and_every_ending_is_counted(figures, tmp_path):
    out = tmp_path / "out.jsonl"
    with mock_chat(scripted) as chat:
        result = figures(base_url=chat.url, max_turns=3, out=out)
        asked = len(chat.requests)
        assert figures(base_url=chat.url, max_turns=3, out=out) == result
        assert len(chat.requests) == asked == 10
        with pytest.raises(InputError, match="other tasks or settings"):
            figures(base_url=chat.url, max_turns=3, out=out, overrides=["episodes.max_rows=1"])
        assert "1 of 4 met an error and 1 recovered" in figures(
            as_json=False, base_url=chat.url, max_turns=3
        )
    records = sorted(read_jsonl(out), key=lambda record: record["index"])
    assert [(one["status"], one["ending"]) for one in records] == [
        ("match", "answered"),
        ("no_sql", "out_of_turns"),
        ("no_sql", "out_of_context"),
        ("no_sql", "cut_off"),
    ]
    assert (result["accuracy"], result["max_turns"]) == (0.25, 3)
    assert result["episodes"] == {
        **{"episodes": 4, "turns": 2.25, "probes": 1.25, "errors": 0.25},
        **{"with_error": 1, "recoveries": 1, "out_of_turns": 1, "cut_off": 2},
    }
    sent = json.dumps([request.body for request in chat.requests])
    assert "Within 3 turns" in sent
    assert "<|im_end|>" not in sent
    assert TASKS[2]["gold_sql"] not in sent
    # So that a large model's episodes can be a small one's SFT.
    assert {task.golds[0] for task in read_tasks(out)} == {task["gold_sql"] for task in TASKS}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
def test_transcripts_survive_every_kind_of_output_file(figures, tmp_path, suffix):
    from sqlverdict.episodes.own_transcripts import own_turns

    with mock_chat(scripted) as chat:
        figures(base_url=chat.url, max_turns=3, out=(out := tmp_path / f"out.{suffix}"))
    task = next(task for task in read_tasks(out) if "Ives" in task.question)
    assert [turn.text for turn in own_turns(task)] == SCRIPTS["Ives"]


def test_an_empty_turn_is_never_sent_back_and_a_failure_shows_the_last_turn(figures):
    def strict(request):
        messages = request.body["messages"]
        if not all(message["content"] for message in messages):
            return error(400, "messages must have content")
        return choice(None) if len(messages) == 2 else f"```sql\n{COUNT}\n```"

    with mock_chat(strict) as chat:
        printed = figures(as_json=False, base_url=chat.url, max_turns=2)
        with pytest.raises(InputError, match="add --max-turns"):
            figures(base_url=chat.url, overrides=["episodes.max_turns=2"])
    assert f"answer: ```sql {COUNT} ```\n    no_sql: no turn gave a <solution>" in printed


def test_each_sample_is_an_episode_of_its_own(figures):
    with mock_chat(scripted) as chat:
        result = figures(base_url=chat.url, max_turns=3, samples=3, concurrency=1)
    assert (result["episodes"]["episodes"], result["vote_accuracy"]) == (12, 0.25)


def test_a_prompt_that_the_server_refuses_is_too_long_and_no_episode(figures):
    with mock_chat(lambda request: TOO_LONG) as chat:
        result = figures(base_url=chat.url, max_turns=3)
    assert result["left_out"] == {"too_long": 4}
    assert "episodes" not in result


def test_ask_shows_the_way_to_the_answer_apart_from_it(towns_server, capsys):
    with mock_chat(scripted) as chat:
        options = {"server": towns_server, "base_url": chat.url, "max_turns": 3}
        ask("m", TASKS[0]["question"], **options)
        printed = capsys.readouterr()
        assert printed.out.startswith(TASKS[0]["gold_sql"])
        assert "Error: no such column: nope" in printed.err
        with pytest.raises(SqlVerdictError, match="no <solution> in its turns"):
            ask("m", TASKS[1]["question"], as_json=True, **options)
        fields = json.loads(capsys.readouterr().out)
        assert (fields["rows"], len(fields["transcript"])) == ([], 5)
        with pytest.raises(InputError, match="leave out --answer-in"):
            ask("m", "Why?", answer_in="<answer>", **options)
        with pytest.raises(InputError, match="no database to query"):
            ask("m", "Why?", kind="gsm8k", **options)


@pytest.mark.slow
@pytest.mark.parametrize("shares", [True, False])
def test_a_local_model_is_asked_as_it_was_trained(
    prober, figures, towns_server, capsys, shares, tmp_path
):
    import shutil

    model = shutil.copytree(prober.model, tmp_path / "model")
    saved = json.loads((model / "sqlverdict.json").read_text())
    (model / "sqlverdict.json").write_text(json.dumps(saved | {"share_prompts": shares}))
    result = figures(str(model))
    assert (result["accuracy"], result["episodes"]["probes"]) == (1.0, 0.75)
    assert figures(str(model), max_turns=1)["episodes"]["probes"] == 0
    assert "episodes" not in figures(str(model), overrides=["episodes.enabled=false"])
    ask(str(model), TASKS[1]["question"], server=towns_server, as_json=True)
    assert json.loads(capsys.readouterr().out)["rows"] == [[200]]
    prompt(str(model), TASKS[1]["question"], server=towns_server)
    assert json.loads(capsys.readouterr().out) == prober.examples("train")[1]["prompt"]
