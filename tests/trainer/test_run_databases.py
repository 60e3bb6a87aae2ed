"""A run's model is asked about the run's databases, and with the run's prompt."""

import json
import shutil

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.cli.ask import ask
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.cli.model_setup import Setup, setup_from
from sqlverdict_train.cli.prompt import prompt
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import save_settings
from sqlverdict_train.run_folder.storage import write_jsonl
from tests.chat_servers import mock_chat
from tests.databases import LIBRARY, build

RECIPE = """
[data]
databases = "library.sqlite"
train = "tasks.csv"
test = "tasks.csv"
columns = { question = "Frage" }

[prompt]
system = "Schreibe SQL."
schema_style = "names"
"""
COUNT = "SELECT count(*) FROM book"


@pytest.fixture
def run(tmp_path):
    """A run on the library, whose model has all but its weights."""
    build(tmp_path / "library.sqlite", LIBRARY)
    (tmp_path / "tasks.csv").write_text(f"Frage,gold_sql\nWie viele?,{COUNT}\n")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    folder = RunFolder(tmp_path / "run")
    with claim_folder(folder, load_recipe(str(tmp_path / "recipe.toml"))):
        write_jsonl(folder.tasks("train"), [{"db_id": "library"}])
        folder.model.mkdir()
        (folder.model / "config.json").write_text("{}")
        save_settings(folder.model, folder.recipe)
    return folder


@pytest.mark.slow
def test_eval_ask_and_prompt_agree_and_need_no_db(run, capsys):
    with mock_chat(lambda request: COUNT) as chat:
        options = {"base_url": chat.url, "prompt_from": str(run.path), "as_json": True}
        evaluate("m", **options)
        assert json.loads(capsys.readouterr().out)["by_database"]["library"]["matches"] == 1
        ask("m", "Wie viele?", **options)
        printed = capsys.readouterr()
    assert json.loads(printed.out)["rows"] == [[7]]
    assert "Using the run's databases" in printed.err
    prompt(str(run.path), "Wie viele?")
    messages = json.loads(capsys.readouterr().out)
    assert [request.body["messages"] for request in chat.requests] == [messages] * 2
    assert messages[0]["content"] == "Schreibe SQL."
    assert "author(id, name, land)" in messages[1]["content"]


def test_a_whole_request_is_json_whatever_the_question_holds(run, library_server, capsys):
    question = "李白\x1b[2J\x7f\x9b?"
    prompt(str(run.path), question, server=library_server.url, request="mine")
    body = json.loads(capsys.readouterr().out)
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("mine", 0, 256)
    assert body["messages"][1]["content"].endswith(question)


def test_a_run_of_an_earlier_release_remembers_too(run, tmp_path):
    saved = json.loads((path := run.model / "sqlverdict.json").read_text())
    assert str(tmp_path) not in path.read_text()
    assert saved.pop("db_ids") == ["library"]
    path.write_text(json.dumps(saved))
    assert setup_from(str(run.model)).databases(None, None) == [tmp_path / "library.sqlite"]


def test_the_samples_never_stand_in_for_a_models_own_databases(run, tmp_path):
    copy = shutil.copytree(run.model, tmp_path / "elsewhere" / "copy")
    with pytest.raises(InputError, match=r"trained on .?library.*--db PATH"):
        setup_from(str(copy)).databases(None, None)
    (tmp_path / "library.sqlite").unlink()
    with pytest.raises(InputError, match=r"library.sqlite is not there.*--db PATH"):
        setup_from(str(run.path)).databases(None, None)


def test_a_fall_back_to_the_samples_is_said_aloud(run, capsys, tmp_path):
    for setup, named in ((Setup(), ()), (setup_from(str(run.path)), ["shop"])):
        assert setup.databases(None, None, named) == []
        assert "sample database `shop`. For your own, give --db" in capsys.readouterr().err
    assert Setup().databases([tmp_path], None) == [tmp_path]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("given", ["data", "data/shop.sqlite"])
def test_a_recipes_own_shop_is_not_the_sample(tmp_path, given):
    (tmp_path / "data").mkdir()
    build(tmp_path / "data" / "shop.sqlite", LIBRARY)
    (recipe := tmp_path / "recipe.toml").write_text(RECIPE.replace("library.sqlite", given))
    assert setup_from(str(recipe)).databases(None, None, ["shop"]) == [tmp_path / given]


def test_a_recipe_without_its_folder_names_a_cure_that_the_command_has(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "database").mkdir()
    with pytest.raises(InputError, match="where its databases lie: give --db"):
        prompt("spider", "Why?")
    with mock_chat() as chat, pytest.raises(InputError, match="give TASKS and --db"):
        evaluate("m", base_url=chat.url, prompt_from="spider")


def test_asking_another_database_than_the_models_is_said_aloud(run, sample_server, capsys):
    prompt(str(run.path), "Why?", server=sample_server)
    assert "asking shop; the model was trained on" in capsys.readouterr().err
