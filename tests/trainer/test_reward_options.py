"""A recipe's `[reward]`: its warnings, `answer_in`, and the matches that could not be checked."""

import json
import logging

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.cli.report import report
from sqlverdict_train.cli.train import train
from sqlverdict_train.config.loading import bundled_names, load_recipe
from sqlverdict_train.kinds.grading import describe_accuracy, held_out_options, judge, score
from sqlverdict_train.kinds.sets import taught
from sqlverdict_train.kinds.sql import run_completion
from sqlverdict_train.reports.charts import is_reported, stage_charts
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.claim import check_folder, claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import save_settings, saved_settings
from sqlverdict_train.supervisor import run as supervisor
from tests.trainer.report_runs import make_run, steps, write_lines

GOLD = "SELECT count(*) FROM customers"


@pytest.mark.parametrize("name", bundled_names())
def test_no_bundled_recipe_inverts_the_ranking(name):
    assert load_recipe(name).warnings() == []


def test_a_run_warns_of_its_scores_as_it_starts(tmp_path, sample_server, monkeypatch, capsys):
    def refuse(*_):
        raise InputError("far enough")

    monkeypatch.setattr(supervisor, "_prepare", refuse)
    options = {"server": sample_server, "overrides": ["reward.scores={mismatch=-1}"]}
    with pytest.raises(InputError, match="far enough"):
        train(tmp_path, "smoke", dry_run=True, **options)
    assert "Warning: reward.scores pay no_sql (0)" in capsys.readouterr().err
    with pytest.raises(InputError, match="far enough"):
        train(tmp_path, "smoke", **options)
    assert "DROP TABLE" in capsys.readouterr().err
    assert ["DROP TABLE" in one for one in RunReport(RunFolder(tmp_path)).state.warnings] == [True]


def test_a_smoke_run_of_the_release_resumes_with_its_own_scores(tmp_path):
    released = load_recipe("smoke", ["reward.scores.coincidence=0.2"])
    with claim_folder(folder := RunFolder(tmp_path), released):
        (folder.stage("sft") / "model").mkdir(parents=True)
        (folder.stage("sft") / "model" / "config.json").write_text("{}")
    with claim_folder(folder, load_recipe("smoke", ["retry.limit=1"])):
        assert RunFolder(tmp_path).recipe.reward == released.reward
    with pytest.raises(InputError, match=r"reward\.scores\.coincidence"):
        check_folder(folder, load_recipe("smoke", ["reward.scores.coincidence=0.3"]))


def test_the_prompt_asks_once_for_the_mark_that_is_paid(tmp_path):
    recipe = load_recipe("smoke", ["reward.answer_in=<final>"])
    assert recipe.prompt.system.endswith("query. Put the query between <final> and </final>.")
    with claim_folder(folder := RunFolder(tmp_path), recipe):
        assert load_recipe(str(folder.config)) == recipe
    fenced = load_recipe(str(folder.config), ["reward.answer_in=```sql"])
    assert fenced.prompt.system.endswith("query. Put the query between ```sql and ```.")
    own = load_recipe("smoke", ["reward.answer_in=<final>", "prompt.system=Use <FINAL>tags."])
    assert own.prompt.system == "Use <FINAL>tags."
    bare = load_recipe("smoke", ["reward.answer_in=<final>", "prompt.system=''"])
    assert (bare.prompt.system, bare.prompt.template.count("<final>")) == ("", 1)
    save_settings(tmp_path, recipe)
    assert saved_settings(str(tmp_path)).answer_in == "<final>"


@pytest.mark.parametrize("mark", ["<final>", "```query"])
def test_what_sft_teaches_is_paid_and_can_be_asked(prepared, client, mark):
    folder = prepared(f"reward.answer_in={mark}")
    examples = folder.examples("train")
    assert all(mark in one["prompt"][0]["content"] for one in examples)
    options = held_out_options(folder.recipe.eval, mark)
    for taught_in, accuracy in [(None, 0), (mark, 1)]:
        answers = [answer[0]["content"] for _, answer in taught(examples, taught_in)]
        assert score(judge(client, examples, answers, **options))["accuracy"] == accuracy
    sql, result = run_completion(client, "shop", answers[0], 1, mark)
    assert (sql, result.status) == (examples[0]["gold_sql"][0], "ok")


def test_tasks_with_their_own_words_are_counted(prepared, tmp_path, caplog):
    task = {"db_id": "shop", "instruction": "How many?", "output": GOLD, "system": "Be brief."}
    write_lines(tmp_path / "own.jsonl", [task])
    with caplog.at_level(logging.WARNING):
        prepared("reward.answer_in=<final>", f"data.test={tmp_path / 'own.jsonl'}")
    assert ["1 prompts of test do not" in one for one in caplog.messages] == [True]


def test_accuracy_counts_unchecked_matches_only_with_variants(client):
    task = {"question": "?", "db_id": "shop", "gold_sql": [GOLD], "ordered": None}
    rows = json.dumps(client.execute("shop", GOLD).rows)
    examples, answers = [task, task | {"gold_rows": rows}], [f"{GOLD} WHERE 1"] * 2
    assert "unchecked" not in score(judge(client, examples, answers, "fair"))
    result = score(judge(client, examples, answers, "fair", variants=4))
    assert describe_accuracy(result) == "100.0% (2/2, 1 unchecked), 95% interval 34.2% to 100.0%"


def test_eval_takes_variants(trained, sample_server, client, tmp_path, capsys):
    task = {"question": "How many customers?", "gold_rows": client.execute("shop", GOLD).rows}
    write_lines(tasks := tmp_path / "rows.jsonl", [task])
    evaluate(str(trained[0].path), str(tasks), sample_server, variants=4, as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert (result["matches"], result["unchecked"]) == (1, 1)


@pytest.mark.parametrize("counted", [False, True])
def test_the_report_adds_them_up(tmp_path, capsys, counted):
    rows = steps("grpo", 4, lambda step: {"sql/unchecked_count": step} if counted else {})
    run = RunReport(make_run(tmp_path, rows), wanted=is_reported)
    report(tmp_path, html=False)
    assert ("; unchecked matches: 10" in capsys.readouterr().out) == counted
    assert run.as_json()["stages"]["grpo"].get("unchecked") == (10 if counted else None)
    titles = [chart.title for chart in stage_charts("grpo", run.histories["grpo"], run.recipe)]
    assert ("Unchecked matches" in titles) == counted
