"""A run's held-out figures, in its summary and in the terminal, for today's and earlier runs."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from sqlverdict.cli.main import build_app
from sqlverdict.errors import InputError
from sqlverdict_train.cli.figures import print_wrapped
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.integrity import check_files
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_json, read_jsonl, write_json
from sqlverdict_train.supervisor.notes import notes_at_start
from tests.trainer.report_runs import answers, evaluated, make_run, write_lines

NO_COLUMN = {"status": "error", "cause": "unknown_column", "detail": "no such column: x"}
CUT_OFF = {"status": "error", "cause": "syntax", "cut_off": True, "detail": "incomplete input"}
UNASKED = ("too_long", "gold_error")
BY_MODEL = {
    "base": answers(CUT_OFF, CUT_OFF, "no_sql", "no_sql", *UNASKED),
    "sft": answers("match", "match", NO_COLUMN, NO_COLUMN, *UNASKED),
    "grpo": answers(NO_COLUMN, "match", "match", "match", *UNASKED),
}
COUNTS = {"read": 6, "findings": {"gold_error": 1}, "dropped": 1, "too_long": 1, "used": 4}


def cli(*arguments):
    done = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def reported(folder):
    return json.loads(cli("report", folder.path, "--json", "--no-html"))


def earlier_run(path, counts):
    """With no record of what was left out, no index or cause, and a summary of bare figures."""
    kept = ("question", "db_id", "completion", "status", "detail")
    old = {m: [{key: r[key] for key in kept} for r in some[:4]] for m, some in BY_MODEL.items()}
    folder = evaluated(make_run(path), counts, **old)
    summary = read_json(folder.summary)
    scores = {
        model: {key: score[key] for key in ("scored", "matches", "accuracy", "statuses")}
        | {"total": 4}
        for model, score in summary["scores"]["test"].items()
    }
    write_json(folder.summary, {"accuracy": summary["accuracy"], "scores": {"test": scores}})
    return folder


def test_the_summary_and_the_report_have_every_figure(tmp_path):
    folder = evaluated(make_run(tmp_path), COUNTS, **BY_MODEL)
    for figures in (read_json(folder.summary), reported(folder)):
        assert figures["accuracy"] == {"base": 0, "sft": 0.5, "grpo": 0.75}
        assert figures["interval"]["grpo"] == pytest.approx([0.3006, 0.9544], abs=1e-4)
        assert figures["accuracy_all"]["grpo"] == 0.5
        assert figures["left_out"]["grpo"] == {"too_long": 1, "gold_error": 1}
        causes = {cause: one["count"] for cause, one in figures["failures"]["base"].items()}
        assert causes == {"cut_off": 2, "no_sql": 2, "too_long": 1}
        change = figures["comparison"]["grpo"]
        assert [change[key] for key in ("against", "paired", "fixed", "broken")] == ["sft", 5, 2, 1]
    assert "Question" not in folder.summary.read_text()


def test_the_terminal_has_them_within_80_columns(tmp_path):
    many = answers(*["match"] * 1000, *[CUT_OFF] * 100, *UNASKED)
    text = cli(
        "report", evaluated(make_run(tmp_path), base=many, sft=many, grpo=many).path, "--no-html"
    )
    assert max(map(len, text.splitlines())) <= 80
    words = " ".join(text.split())
    assert "grpo 90.9% (1000/1100) 89.1% to 92.5% 90.7% (1000/1102) 88.9% to 92.3%" in words
    assert "1 with a prompt too long for the model, 1 with a gold that cannot run" in words
    assert "Against sft, grpo fixed 0 and broke 0 of 1,101 tasks" in words
    assert "a prompt that is too long is wrong for both models" in words
    assert "cut off 100 100 100" in words


def test_a_time_is_not_parted_from_its_unit(capsys):
    print_wrapped(f"{'x' * 70} GRPO 22.3 s; done")
    assert capsys.readouterr().out.splitlines()[1] == "  22.3 s; done"


def test_an_earlier_run_gives_the_same_figures_from_its_counts(tmp_path):
    today = reported(evaluated(make_run(tmp_path / "new"), COUNTS, **BY_MODEL))
    earlier = reported(earlier_run(tmp_path / "old", COUNTS))
    for key in ("accuracy", "interval", "accuracy_all", "interval_all", "left_out"):
        assert earlier[key] == today[key]
    assert earlier["scores"]["test"]["grpo"]["total"] == 6
    assert "cut_off" not in earlier["scores"]["test"]["base"]
    assert list(earlier["failures"]["base"]) == ["no_sql", "syntax"]
    assert (earlier["comparison"]["grpo"]["fixed"], earlier["problems"]) == (2, [])


def test_an_unknown_number_of_cut_off_answers_is_not_taken_for_none(tmp_path):
    folder = earlier_run(tmp_path, COUNTS)
    assert RunReport(folder).held_out[0].notes()[-1].endswith(": not recorded for base, sft, grpo.")
    evaluated(folder, COUNTS, grpo=answers(*[CUT_OFF] * 4))
    assert RunReport(folder).held_out[0].notes()[-1].endswith("grpo 4; not recorded for base, sft.")


@pytest.mark.parametrize("counts", [COUNTS | {"read": 100}, {"too_long": "some"}])
def test_what_an_earlier_run_cannot_tell_is_not_invented(tmp_path, counts):
    folder = earlier_run(tmp_path, counts)
    figures = reported(folder)
    assert (figures["accuracy_all"]["grpo"], figures["left_out"]["grpo"]) == (None, None)
    assert figures["interval"]["grpo"] == pytest.approx([0.3006, 0.9544], abs=1e-4)
    assert "did not record" in cli("report", folder.path, "--no-html")


def test_a_run_that_is_being_evaluated_shows_the_models_so_far(tmp_path):
    folder = make_run(tmp_path)
    write_lines(folder.predictions("base", "test"), BY_MODEL["base"])
    figures = reported(folder)
    assert (figures["accuracy"], list(figures["scores"]["test"])) == (None, ["base"])


def test_a_file_that_lost_a_line_is_not_paired_with_other_tasks(tmp_path):
    folder = evaluated(make_run(tmp_path), COUNTS, **BY_MODEL)
    write_lines(folder.predictions("grpo", "test"), [{"status": 1}, *BY_MODEL["grpo"][1:]])
    run = RunReport(folder)
    assert list(run.held_out[0].comparisons) == [("base", "sft")]
    assert "left out 1 of the lines" in run.reader.problems[0]


@pytest.mark.slow
def test_a_real_run_has_a_record_of_every_task(trained, tmp_path):
    folder, _ = trained
    records = read_jsonl(folder.predictions("sft", "test"))
    assert [(one["index"], one["id"]) for one in records] == [(at, at) for at in range(8)]
    assert [one["status"] for one in records] == [
        *["match"] * 4,
        *("gold_error", "unknown_db", "mismatch", "too_long"),
    ]
    assert (records[6]["cause"], records[6]["cut_off"]) == ("row_count", False)
    assert read_json(folder.summary)["accuracy_all"] == {"base": 0, "sft": 0.5, "grpo": 0.5}

    copy = RunFolder(shutil.copytree(folder.path, tmp_path / "run"))
    copy.left_out("test").unlink()
    with pytest.raises(InputError, match=r"test\.left-out\.jsonl is damaged \(missing"):
        check_files(copy)


@pytest.mark.parametrize(
    ("name", "overrides", "server", "start"),
    [
        ("shop", [], None, "Using the bundled sample database `shop`"),
        ("smoke", [], None, "Using the bundled sample database `shop`"),
        ("shop", ["data.test=mine.jsonl"], None, "Warning: your tasks in data.test are judged on"),
        ("shop", ["data.test=mine.jsonl", "data.databases=mine.db"], None, None),
        ("shop", ["data.test=mine.jsonl"], "http://127.0.0.1:8000", None),
        ("gsm8k", [], None, None),
    ],
)
def test_a_fall_back_on_the_samples_is_said_with_its_cure(name, overrides, server, start):
    recipe = load_recipe(name, overrides)
    said = [text for _, text in notes_at_start(recipe, recipe, server) if "sample" in text]
    assert [text.startswith(start) and "data.databases=PATH" in text for text in said] == (
        [True] if start else []
    )
