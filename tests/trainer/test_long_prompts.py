"""Shrinking and values in `train`, `eval`, `ask` and `prompt`, and in earlier runs."""

import json
import shutil
import tomllib

import pytest
import tomli_w

from sqlverdict.errors import InputError
from sqlverdict.samples import sample_tasks
from sqlverdict.tasks.files import read_tasks
from sqlverdict_train.cli import prompt_limits
from sqlverdict_train.cli.ask import ask
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.cli.prompt import prompt
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds import SQL
from sqlverdict_train.kinds.sql import database_paths
from sqlverdict_train.modeling.generation import SavedModelGenerator
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import save_settings, saved_settings
from sqlverdict_train.run_folder.storage import read_json
from tests.chat_servers import mock_chat

QUESTION = "Which customers live in berlin?"
LONG = ("prompt.schema_style=ddl", "prompt.sample_values=3", "prompt.question_values=2")


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def tasks(tmp_path):
    task = {"db_id": "shop", "question": QUESTION, "gold_sql": "SELECT name FROM customers"}
    (path := tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    return str(path)


def with_model(folder, tiny):
    shutil.copytree(tiny / "model", folder.model)
    save_settings(folder.model, folder.recipe)
    return str(folder.path)


@pytest.mark.slow
def test_every_command_gives_the_prompt_of_training(
    prepared, tiny, tasks, sample_server, capsys, caplog, monkeypatch, tmp_path
):
    with caplog.at_level("INFO", "sqlverdict_train"):
        folder = prepared(*LONG, f"data.test={tasks}", "eval.max_new_tokens=2")
    (example,), counts = folder.examples("test"), read_json(folder.task_counts)
    assert "customers.city = 'Berlin'" in example["prompt"][-1]["content"]
    assert (counts["train"]["shrunk"], counts["train"]["too_long"]) == (4, 1)
    assert counts["train"]["shrunk_by"]["sample_values"] == 4
    assert "4 shrunk to fit (losing sample_values 4" in caplog.text

    run, seen, stream = with_model(folder, tiny), [], SavedModelGenerator.stream

    def watched(self, prompts, *more):
        seen.extend(prompts)
        return stream(self, prompts, *more)

    monkeypatch.setattr(SavedModelGenerator, "stream", watched)
    evaluate(run, tasks, sample_server, as_json=True, out=tmp_path / "out.jsonl")
    assert json.loads(capsys.readouterr().out)["tasks"] == counts["test"]
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert record["shrunk"].split(",") == list(counts["test"]["shrunk_by"])
    with pytest.raises(Exception, match="gave no rows"):
        ask(run, QUESTION, sample_server)
    assert "shrunk to fit, losing sample_values" in capsys.readouterr().err
    prompt(run, QUESTION, sample_server)
    seen.append(json.loads(capsys.readouterr().out))
    with mock_chat(lambda request: "SELECT 1") as chat:
        hosted = {"base_url": chat.url, "prompt_from": run, "max_new_tokens": 500}
        evaluate("m", tasks, sample_server, **hosted)
        assert "Prompts: 1 shrunk to fit" in capsys.readouterr().out
        ask("m", QUESTION, sample_server, **hosted)
    seen += [request.body["messages"] for request in chat.requests]
    assert seen == [example["prompt"]] * 5


def test_a_hosted_model_gets_whole_prompts_unless_a_limit_is_given(tasks, sample_server, capsys):
    with mock_chat(lambda request: "SELECT 1") as chat:
        for more in (
            ["prompt.sample_values=100"],
            ["prompt.max_tokens=150"],
            ["prompt.max_tokens=9"],
        ):
            overrides = [*LONG, *more]
            evaluate(
                "m", tasks, sample_server, base_url=chat.url, overrides=overrides, as_json=True
            )
    sizes = [prompt_limits.estimate_tokens(one.body["messages"]) for one in chat.requests]
    assert sizes[0] > 2048
    assert 100 < sizes[1] <= 150 < sizes[2]
    printed = capsys.readouterr()
    counts = [json.loads(line)["tasks"] for line in printed.out.splitlines()]
    assert [one.get("shrunk") for one in counts] == [None, 1, None]
    assert "by an estimate" in printed.err


def test_prompt_says_when_it_has_no_tokenizer_and_when_nothing_fits(
    tiny, sample_server, capsys, monkeypatch
):
    monkeypatch.setattr("sqlverdict_train.libraries.find_spec", lambda name: None)
    prompt(str(tiny / "recipe.toml"), QUESTION, sample_server, overrides=list(LONG))
    printed = capsys.readouterr()
    assert prompt_limits.estimate_tokens(json.loads(printed.out)) <= 200
    assert "needs the training libraries" in printed.err
    assert "may differ" in printed.err
    prompt(str(tiny / "recipe.toml"), "long " * 300, sample_server)
    assert "over the limit of 200" in capsys.readouterr().err


def test_too_many_sample_values_stop_a_run_and_a_command(prepared, sample_server):
    with pytest.raises(InputError, match="sample_values is 1000, and a server gives at most"):
        prepared("prompt.sample_values=1000")
    with pytest.raises(InputError, match="sample_values is 1000"):
        prompt("shop", QUESTION, sample_server, overrides=["prompt.sample_values=1000"])


@pytest.mark.parametrize("asked", [10, 1000])
def test_a_run_for_which_more_values_meant_three_keeps_its_prompts(
    tiny, tmp_path, sample_server, capsys, asked
):
    def shown(source, *overrides):
        prompt(str(source), QUESTION, sample_server, overrides=list(overrides))
        return json.loads(capsys.readouterr().out)

    source, folder = tiny / "recipe.toml", RunFolder(tmp_path / "run")
    keys = [f"prompt.sample_values={asked}"]
    with claim_folder(folder, load_recipe(str(source), keys)):
        tables = tomllib.loads(folder.config.read_text())
    del tables["prompt"]["shrink"], tables["prompt"]["question_values"]
    folder.config.write_text(tomli_w.dumps(tables))
    three = shown(source, "prompt.sample_values=3", "prompt.shrink=false")
    assert shown(folder.path) == three

    with_model(folder := RunFolder(folder.path), tiny)
    # Resuming with a key that may change writes the recipe again.
    with claim_folder(folder, load_recipe(str(source), [*keys, "retry.limit=1"])):
        save_settings(folder.model, RunFolder(folder.path).recipe)
    assert shown(folder.model) == three

    (file := folder.model / "sqlverdict.json").write_text(json.dumps({"prompt": tables["prompt"]}))
    assert saved_settings(str(file.parent)).prompt.sample_values == 3
    assert shown(folder.model) == three
    assert len(str(shown(folder.model, "prompt.sample_values=10"))) > len(str(three))


@pytest.mark.parametrize("split", ["en_test", "test"])
def test_eval_asks_a_model_of_english_tasks_in_english(tmp_path, sample_server, split):
    (recipe := tmp_path / "recipe.toml").write_text(f'data.test = "samples:{split}"')
    with mock_chat(lambda request: "SELECT 1") as chat:
        evaluate(
            "m", server=sample_server, base_url=chat.url, prompt_from=str(recipe), max_tasks=12
        )
    is_english = [one.prompt.isascii() for one in chat.requests]
    assert len(is_english) == 12
    assert all(is_english) == (split == "en_test")


def test_eval_of_a_run_folder_takes_its_own_english_test_set(tiny, tmp_path, sample_server):
    keys = ["data.test=samples:en_validation", "eval.max_new_tokens=1"]
    folder, out = RunFolder(tmp_path / "run"), tmp_path / "out.jsonl"
    with claim_folder(folder, load_recipe(str(tiny / "recipe.toml"), keys)):
        run = with_model(folder, tiny)
    evaluate(run, server=sample_server, max_tasks=3, as_json=True, out=out)
    tasks = read_tasks(sample_tasks("en_validation"))
    records = [json.loads(line) for line in out.read_text().splitlines()]
    assert len(records) == 3
    assert [one["question"] for one in records] == [tasks[one["index"]].question for one in records]


def test_only_the_recipes_for_real_schemas_show_a_questions_values():
    shown = {n: load_recipe(n).prompt.question_values for n in ("shop", "smoke", "spider", "bird")}
    assert shown == {"shop": 0, "smoke": 0, "spider": 10, "bird": 10}


@pytest.mark.parametrize(
    ("train", "dev", "inner"),
    [("", "", ""), ("train", "dev_20240627", ""), ("train", "dev", "train_databases")],
)
def test_bird_reads_birds_own_layout(tmp_path, train, dev, inner):
    databases = [tmp_path / train / "train_databases" / inner, tmp_path / dev / "dev_databases"]
    for path in databases:
        path.mkdir(parents=True)
    for name, home in (("train", train), ("dev", dev)):
        task = {"db_id": "x", "question": name, "evidence": "a hint", "SQL": "SELECT 1"}
        (tmp_path / home / f"{name}.json").write_text(json.dumps([task]))
    recipe = load_recipe("bird", [f"data.folder={tmp_path}"])
    sets = SQL.read_sets(recipe)
    assert [(one.question, one.evidence) for one in sets["train"] + sets["test"]] == [
        ("train", "a hint"),
        ("dev", "a hint"),
    ]
    assert database_paths(recipe.data) == databases
    assert recipe.eval.compare == "bird"


def test_of_two_releases_of_bird_neither_is_guessed(tmp_path):
    for name in ("train/train.json", "dev/dev.json", "dev_20240627/dev.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text('[{"db_id": "x", "question": "?", "SQL": "SELECT 1"}]')
    with pytest.raises(InputError, match=r"dev\.json does not exist"):
        SQL.read_sets(load_recipe("bird", [f"data.folder={tmp_path}"]))
