"""GSM8K, mixed and rows-only runs on a tiny model, with `eval` and `ask`, in this process."""

import json
import shutil

import pytest

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.cli import startup
from sqlverdict_train.cli.ask import ask, ask_generator
from sqlverdict_train.cli.evaluate import evaluate as eval_command
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds import KINDS
from sqlverdict_train.kinds.base import Question
from sqlverdict_train.kinds.grading import judge, score
from sqlverdict_train.modeling import generation
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.integrity import summarise
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import locate_model, saved_settings
from sqlverdict_train.run_folder.storage import read_json, read_jsonl, write_jsonl
from sqlverdict_train.stages import evaluate, grpo, prepare, sft
from tests.trainer.generators import Scripted

pytestmark = pytest.mark.slow

PROBLEMS = [
    {"question": "Twice 2?", "answer": "2*2=<<2*2=4>>4\n#### 4"},
    {"question": "One less than 9?", "answer": "9-1=<<9-1=8>>8\n#### 8"},
]
ROWS_ONLY = [
    {"Frage": "Who is first?", "Ergebnis": [[1, "a", None]]},
    {"Frage": "Who is second?", "Ergebnis": [[2.5]]},
]
COLUMNS = 'data.columns={question="Frage", gold_rows="Ergebnis"}'
ONE_STEP = ("grpo.max_steps=1", "grpo.num_generations=2", "grpo.max_completion_length=4")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    write_jsonl(folder / "problems.jsonl", PROBLEMS)
    write_jsonl(folder / "rows.jsonl", ROWS_ONLY)
    return folder


@pytest.fixture(scope="module")
def problem_keys(files):
    return [f"gsm8k.{name}={files / 'problems.jsonl'}" for name in ("train", "test")]


@pytest.fixture(scope="module")
def solved(tiny, files, problem_keys):
    """A finished GSM8K run, which had no client."""
    keys = ["data.train=", "data.test=", "gsm8k.system=Solve.", "sft.max_steps=40"]
    keys += ["sft.save_steps=30", "grpo.max_steps=1", "grpo.temperature=0.5"]
    folder = RunFolder(files / "run")
    with claim_folder(folder, load_recipe(str(tiny / "recipe.toml"), [*problem_keys, *keys])):
        for stage in (prepare, sft, grpo, evaluate):
            stage.run(folder, None)
    return folder


@pytest.fixture
def no_server(monkeypatch):
    monkeypatch.setattr(startup, "connect", lambda *_: pytest.fail("a server was wanted"))


def test_a_gsm8k_run_learns_and_logs_each_reward(solved):
    summary = summarise(solved)
    assert summary["accuracy"] == {"base": 0.0, "sft": 1.0, "grpo": 1.0}
    assert list(summary["scores"]) == ["test"]
    step = read_jsonl(solved.metrics)[-1]
    weights = {"gsm8k_accuracy": 1.0, "gsm8k_format": 0.2, "soft_length": 0.1}
    parts = [step[f"rewards/{name}/mean"] * weight for name, weight in weights.items()]
    assert min(parts) > 0
    assert step["reward"] == pytest.approx(sum(parts))


@pytest.mark.parametrize("place", ["run", "copy", "checkpoint"])
def test_ask_solves_a_problem_as_trained(solved, place, no_server, tmp_path, capsys):
    model = solved.path if place == "run" else solved.stage("sft") / "checkpoint-30"
    if place == "copy":
        model = shutil.copytree(solved.model, tmp_path / "copy")
    ask(str(model), "Twice 2?", as_json=True)
    assert json.loads(capsys.readouterr().out) == {"completion": "2*2=4\n#### 4", "number": "4"}
    trained = saved_settings(locate_model(str(model)))
    seen = Scripted(lambda prompt: "4")
    ask_generator(lambda: seen, trained, KINDS[trained.kinds[0]], Question("Twice 2?"))
    assert seen.prompts == [solved.examples("train")[0]["prompt"]]


def test_eval_takes_the_runs_problems_or_tells_a_files_kind(solved, tiny, files, no_server, capsys):
    eval_command(str(solved.path), as_json=True)
    summary = summarise(solved)
    expected = {**summary["scores"]["test"]["grpo"], "tasks": summary["tasks"]["test"]}
    del expected["comparison"]  # with the model before it
    figures = json.loads(capsys.readouterr().out)
    assert {key: figures[key] for key in [*expected, "compare"]} == {**expected, "compare": None}
    eval_command(str(tiny / "model"), str(files / "problems.jsonl"), max_new_tokens=1)
    assert "Accuracy of the final number: 0.0% (0/2)" in capsys.readouterr().out


def test_a_gsm8k_model_can_be_tried_on_sql(solved, files, sample_server, capsys):
    mapped = ["question=Frage", "gold_rows=Ergebnis"]
    eval_command(str(solved.path), str(files / "rows.jsonl"), sample_server, columns=mapped)
    assert "Execution accuracy (fair): 0.0% (0/2)" in capsys.readouterr().out
    with pytest.raises(SqlVerdictError, match="gave no rows"):
        ask(str(solved.path), "How many orders?", server=sample_server)


def test_the_runs_precision_is_used_where_it_can_be(solved, tmp_path, monkeypatch):
    asked, choose = [], generation.choose_device
    monkeypatch.setattr(generation, "choose_device", lambda p: asked.append(p) or choose("fp32"))
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: None)
    copy = shutil.copytree(solved.model, tmp_path / "copy")
    eval_command(str(copy))
    ask(str(copy), "Twice 2?", precision="bf16")
    settings = copy / "sqlverdict.json"
    settings.write_text(settings.read_text().replace("fp32", "fp16"))
    ask(str(copy), "Twice 2?")
    assert asked == ["fp32", "bf16", "auto"]


def test_ask_fails_when_the_model_writes_no_number(tiny, no_server, tmp_path):
    copy = shutil.copytree(tiny / "model", tmp_path / "copy")
    (copy / "sqlverdict.json").write_text('{"kinds": ["gsm8k"], "eval": {"max_new_tokens": 1}}')
    with pytest.raises(SqlVerdictError, match="holds no number"):
        ask(str(copy), "Twice 2?")


def test_a_mixed_run_reports_each_kind_apart(prepared, problem_keys, tiny, client):
    keys = [*problem_keys, *ONE_STEP, "sft.max_steps=1", "grpo.per_device_train_batch_size=12"]
    folder = prepared(*keys, f"data.validation={tiny / 'tasks.jsonl'}", "eval.max_new_tokens=2")
    assert len(sft.build_trainer(folder).train_dataset) == 4 + 2
    assert folder.examples("validation") == folder.examples("test")[:-2]
    for stage in (sft, grpo, evaluate):
        stage.run(folder, client)
    summary = summarise(folder)
    totals = {name: by_model["grpo"]["total"] for name, by_model in summary["scores"].items()}
    assert totals == {"test": 10, "test/sql": 8, "test/gsm8k": 2}
    assert list(summary["accuracy"]) == ["base", "sft", "grpo"]
    step = read_jsonl(folder.metrics)[-1]
    assert (step["sql/no_sql"], step["rewards/sql/mean"]) == (1, pytest.approx(-0.2))
    assert step["rewards/soft_length/mean"] == pytest.approx(0.1)


def test_judging_keeps_the_order_of_mixed_examples(prepared, problem_keys, client):
    task, *_, first, second = prepared(*problem_keys).examples("train")
    examples = [first, task, second, task, first]
    records = judge(client, examples, ["4", task["gold_sql"][0], "7", "No.", "No."], "fair")
    statuses = [record["status"] for record in records]
    assert statuses == ["match", "match", "mismatch", "no_sql", "no_answer"]
    assert (score(records)["accuracy"], score(records)["statuses"]["no_answer"]) == (0.4, 1)


def test_rows_only_tasks_with_mapped_columns_and_no_db_id(prepared, files, client):
    keys = [f"data.{name}={files / 'rows.jsonl'}" for name in ("train", "test")]
    keys += [COLUMNS, *ONE_STEP, "grpo.per_device_train_batch_size=4"]
    with pytest.raises(InputError, match=r"no training task has gold SQL.*stages=grpo"):
        prepared(*keys)
    folder = prepared(*keys, "stages=grpo")
    trainer = grpo.build_trainer(folder, client)
    answers = ["SELECT 1, 'a', NULL", "SELECT 2.4"]
    assert trainer.reward_funcs[0](completions=answers, **trainer.train_dataset[:]) == [1.0, 0.2]
    records = judge(client, folder.examples("test"), answers, "fair")
    assert [record["status"] for record in records] == ["match", "mismatch"]

    warmed = prepared(*keys, "data.sft=samples:validation", "prompt.max_tokens=400", name="warmed")
    counts = read_json(warmed.task_counts)
    assert counts["train"]["used"] == 2
    assert len(sft.build_trainer(warmed).train_dataset) == counts["train.sft"]["used"] > 100


def test_sft_leaves_out_and_counts_tasks_without_gold_sql(prepared, tmp_path, caplog):
    tasks = [{"question": "A?", "gold_rows": [[7]]}, {"question": "B?", "sql": "SELECT 7"}]
    write_jsonl(tmp_path / "some.jsonl", tasks)
    folder = prepared(f"data.train={tmp_path / 'some.jsonl'}", "data.keep=runnable", "stages=sft")
    with caplog.at_level("INFO", "sqlverdict_train"):
        assert len(sft.build_trainer(folder).train_dataset) == 1
    assert "left out 1 tasks that have no gold SQL" in caplog.text


def test_whole_prompts_and_column_descriptions_reach_the_examples(prepared, tmp_path):
    whole, gold = "CREATE TABLE orders (id)\nHow many?", "SELECT count(*) FROM orders"
    tasks = [{"instruction": whole, "output": gold}, {"question": "How many?", "sql": gold}]
    write_jsonl(tmp_path / "own.jsonl", tasks)
    described = tmp_path / "served" / "shop" / "database_description"
    described.mkdir(parents=True)
    (described / "orders.csv").write_text("original_column_name,column_description\nid,A receipt\n")
    keys = [f"data.train={tmp_path / 'own.jsonl'}", f"data.databases={tmp_path / 'served'}"]
    first, second = prepared(*keys).examples("train")
    assert first["prompt"][-1]["content"] == whole
    assert "A receipt" in second["prompt"][-1]["content"]


def test_a_run_folder_without_the_newer_columns_still_trains(prepared, client):
    folder = prepared("sft.max_steps=1", "length.sql=true", "eval.max_new_tokens=2", *ONE_STEP)
    for name in ("train", "test"):
        rows = folder.examples(name)
        for row in rows:
            del row["kind"], row["answer"], row["gold_rows"]
        write_jsonl(folder.tasks(name), rows)
    for stage in (sft, grpo, evaluate):
        stage.run(folder, client)
    assert read_jsonl(folder.metrics)[-1]["rewards/soft_length/mean"] == pytest.approx(0.1)
    assert summarise(folder)["scores"]["test"]["grpo"]["scored"] == 5


def test_a_mixed_folder_that_stores_no_kinds_is_judged_by_its_columns(
    prepared, problem_keys, client
):
    folder = prepared(*problem_keys)
    rows = folder.examples("test")
    assert [row.pop("kind") for row in rows] == ["sql"] * 5 + ["gsm8k"] * 2
    write_jsonl(folder.tasks("test"), rows)
    replies = {"Twice 2?": "#### 4", "How many orders?": "SELECT count(*) FROM orders"}

    def reply(prompt):
        return next((a for q, a in replies.items() if prompt[-1]["content"].endswith(q)), "No.")

    evaluate.run(folder, client, lambda name, recipe: Scripted(reply))
    for model in folder.models():
        records = read_jsonl(path := folder.predictions(model, "test"))
        write_jsonl(path, [{k: v for k, v in one.items() if k != "kind"} for one in records])
    scores = {name: by_model["sft"] for name, by_model in summarise(folder)["scores"].items()}
    left_out = {"gold_error": 1, "too_long": 1, "unknown_db": 1}
    assert scores["test/sql"]["statuses"] == {"no_sql": 4, "match": 1, **left_out}
    assert scores["test/gsm8k"]["statuses"] == {"match": 1, "no_answer": 1}
