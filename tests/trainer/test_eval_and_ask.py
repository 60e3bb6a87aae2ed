"""The two commands, called in this process to save importing torch each time."""

import json
import shutil
from contextlib import suppress

import pytest

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.tasks.prompts import PromptBuilder
from sqlverdict_train.cli.ask import ask, ask_generator
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.config import EvalSettings
from sqlverdict_train.kinds import SQL
from sqlverdict_train.kinds.base import Question
from sqlverdict_train.modeling.generation import SavedModelGenerator
from sqlverdict_train.run_folder.saved_models import saved_settings
from tests.trainer.generators import Scripted

pytestmark = pytest.mark.slow


@pytest.fixture
def run(trained):
    return str(trained[0].path)


def test_eval_agrees_with_the_runs_own_figure(trained, command, tiny):
    folder, _ = trained
    result = command("eval", folder.path, tiny / "tasks.jsonl", "--json")
    assert result.returncode == 0, result.stderr
    summary = json.loads(folder.summary.read_text())
    expected = {**summary["scores"]["test"]["grpo"], "tasks": summary["tasks"]["test"]}
    del expected["comparison"]  # with the model before it
    figures = json.loads(result.stdout)
    for group in figures["failures"].values():
        del group["examples"]  # A summary quotes no task.
    assert {key: figures[key] for key in expected} == expected
    assert (figures["compare"], figures["total"], figures["scored"]) == ("fair", 8, 5)
    assert figures["left_out"] == {"gold_error": 1, "unknown_db": 1, "too_long": 1}
    assert figures["accuracy_all"] == figures["matches"] / 8
    assert figures["failures"]["too_long"]["count"] == 1


def test_eval_defaults_to_the_samples(run, sample_server, capsys):
    evaluate(run, server=sample_server, max_tasks=3)
    assert "Execution accuracy (fair): 0.0% (0/3)" in capsys.readouterr().out


def test_a_copied_model_is_asked_as_it_was_trained(
    trained, sample_server, client, tmp_path, capsys
):
    folder, _ = trained
    copy = shutil.copytree(folder.model, tmp_path / "copy")
    ask(str(copy), "How many customers?", server=sample_server, as_json=True)
    result = json.loads(capsys.readouterr().out)
    seen, question = Scripted(lambda prompt: "No."), Question("How many customers?")
    ask_generator(lambda: seen, saved_settings(str(copy)), SQL, question, sample_server)
    assert seen.prompts == [folder.examples("train")[0]["prompt"]]
    assert result["sql"] == "SELECT count(*) FROM customers"
    assert result["rows"] == client.execute("shop", result["sql"]).rows


def test_ask_prints_the_query_and_its_rows(run, sample_server, client, capsys):
    ask(run, "How many orders?", server=sample_server)
    query, *table = capsys.readouterr().out.splitlines()
    assert query == "SELECT count(*) FROM orders"
    assert str(client.execute("shop", query).rows[0][0]) in "".join(table)


def test_ask_fails_when_the_model_writes_no_query(tiny, sample_server, tmp_path):
    copy = shutil.copytree(tiny / "model", tmp_path / "copy")
    settings = {"prompt": {"schema_style": "names"}, "eval": {"max_new_tokens": 3}}
    (copy / "sqlverdict.json").write_text(json.dumps(settings))
    with pytest.raises(SqlVerdictError, match=r"gave no rows \(no_sql\)"):
        ask(str(copy), "How many orders?", server=sample_server)


def test_batching_changes_neither_answers_nor_their_order(trained, client):
    folder, _ = trained
    builder = PromptBuilder(client.schema, folder.recipe.prompt)
    questions = ["How many orders?", "How many order_items?", "How many products?"]
    prompts = [builder.messages("shop", question) for question in questions]
    generator = SavedModelGenerator(
        str(folder.model), folder.recipe.prompt, EvalSettings(max_new_tokens=24)
    )
    singly = [generator.answer([prompt], "")[0] for prompt in prompts]
    assert len(set(singly)) == 3
    assert generator.answer(prompts, "") == singly


def test_mistakes_are_explained(run, sample_server, prepared, tmp_path):
    with pytest.raises(InputError, match="this model's limit is 200"):
        ask(run, "long " * 300, server=sample_server)
    with pytest.raises(InputError, match="shop"):
        ask(run, "Why?", server=sample_server, db_id="shoop")
    with pytest.raises(InputError, match="question is empty"):
        ask(run, " ", server=sample_server)
    with pytest.raises(InputError, match="has no database"):
        ask(run, "Why?", databases=[tmp_path])
    with pytest.raises(InputError, match="not both"):
        evaluate(run, server=sample_server, databases=[tmp_path])
    with pytest.raises(InputError, match="has no model yet"):
        evaluate(str(prepared().path))
    for absent in (str(tmp_path / "absent"), "absent/sft/model", "./absent", "~/absent"):
        with pytest.raises(InputError, match="no model folder"):
            evaluate(absent)
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="only LoRA adapters"):
        evaluate(str(tmp_path))


def test_a_local_model_is_sampled_and_goes_on_from_its_file(
    trained, tiny, sample_server, tmp_path, capsys
):
    model, out = shutil.copytree(trained[0].model, tmp_path / "model"), tmp_path / "items.jsonl"
    options = {"server": sample_server, "samples": 3, "temperature": 0.1, "batch_size": 2}

    def figures():
        evaluate(str(model), str(tiny / "tasks.jsonl"), out=out, as_json=True, **options)
        printed = capsys.readouterr()
        return json.loads(printed.out), printed.err

    whole, _ = figures()
    assert whole["vote_accuracy"] == whole["pass_at_k"]["3"] >= 0.8
    lines = out.read_text().splitlines(keepends=True)
    assert len(lines) == 5 * 3 + 3
    out.write_text("".join(lines[:7]))
    resumed, notes = figures()
    assert "earlier answers to 2 of 5" in notes
    assert (resumed["vote_accuracy"], len(out.read_text().splitlines())) == (
        whole["vote_accuracy"],
        len(lines),
    )
    (model / "model.safetensors").touch()  # as if it had been trained again
    with pytest.raises(InputError, match="another model"):
        figures()


def test_an_answer_that_was_cut_off_is_marked(run, tiny, sample_server, capsys):
    evaluate(run, str(tiny / "tasks.jsonl"), server=sample_server, max_new_tokens=3, as_json=True)
    assert json.loads(capsys.readouterr().out)["failures"]["cut_off"]["count"] == 5
    with suppress(SqlVerdictError):
        ask(run, "How many orders?", server=sample_server, max_new_tokens=1)
    assert capsys.readouterr().err.count("cut off") == 1
