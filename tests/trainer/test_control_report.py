"""The control beside GRPO, in runs written by hand."""

import json

import pytest

from sqlverdict_train.reports import write_report
from sqlverdict_train.reports.control import HOW_TO_GET_ONE
from sqlverdict_train.reports.model_card import model_card
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.control import ControlTimes, write_times
from sqlverdict_train.run_folder.storage import read_json, write_json
from tests.trainer.report_runs import answers, evaluated, make_run, steps
from tests.trainer.runs.test_released_run import cli


def right(count):
    return answers(*["match"] * count, *["mismatch"] * (20 - count))


def controlled(path, grpo, control):
    folder = make_run(path, [*steps("sft", 3), *steps("grpo", 4), *steps("control", 5)])
    write_json(folder.model_after("control") / "config.json", {})
    own = {"seconds": 15, "steps": 5}
    write_times(folder, ControlTimes(grpo_seconds=10, grpo_steps=4, grpo_timed_by="steps", **own))
    return evaluated(folder, base=right(0), sft=right(5), grpo=right(grpo), control=right(control))


def printed(folder):
    return " ".join(cli("report", folder.path, "--no-html").split())


@pytest.mark.parametrize(
    ("grpo", "control", "outcome"),
    [
        (16, 6, "GRPO beats the control by 50.0 points: here, the time was better spent on GRPO."),
        (6, 16, "The control beats GRPO by 50.0 points: here, the time was better spent on more"),
        (8, 6, "GRPO is 10.0 points ahead of the control, which chance could explain."),
        (6, 7, "The control is 5.0 points ahead of GRPO, which chance could explain."),
        (6, 6, "GRPO and the control are level"),
    ],
)
def test_it_is_said_plainly_whichever_wins(tmp_path, grpo, control, outcome):
    folder = controlled(tmp_path, grpo, control)
    for text in (printed(folder), model_card(folder)):
        assert outcome in text
        assert f"Against control, grpo fixed {max(grpo - control, 0)} and broke" in text
        assert f"Against sft, grpo fixed {grpo - 5} and broke 0" in text
        assert "5 steps in 15.0 s, beside GRPO's 4 steps in 10.0 s" in text
        assert HOW_TO_GET_ONE not in text
    summary = read_json(folder.summary)
    assert summary["control"]["comparison"]["difference"] == pytest.approx((grpo - control) / 20)
    assert (
        json.loads(cli("report", folder.path, "--no-html", "--json"))["control"]
        == summary["control"]
    )


def test_only_a_run_with_grpo_is_told_how_to_get_one(tmp_path):
    both = evaluated(make_run(tmp_path / "both"), base=right(0), sft=right(5), grpo=right(6))
    assert HOW_TO_GET_ONE in cli("report", both.path, "--no-html").splitlines()
    assert "control" not in model_card(both)
    alone = evaluated(make_run(tmp_path / "sft", stages="sft"), base=right(0), sft=right(5))
    assert RunReport(alone).describe_control() == ""


@pytest.mark.slow
def test_the_page_has_it_beside_grpo_and_counts_shrunk_prompts(tmp_path, browser):
    folder = controlled(tmp_path, 16, 6)
    counts = {"train": {"shrunk": 3, "shrunk_by": {"descriptions": 3}}, "test": {"shrunk_by": 1}}
    write_json(folder.task_counts, counts)
    write_report(folder)
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        tab = context.new_page()
        tab.goto(folder.report.as_uri())
        assert tab.locator(".figures td:first-child").all_inner_texts()[-2:] == ["control", "grpo"]
        outcome = tab.locator("#accuracy .outcome").inner_text()
        assert "GRPO beats the control" in outcome
        assert "fixed 10 and broke 0 of 20 tasks: +50.0 points" in outcome
        assert "p = 0.002" in outcome
        assert tab.locator("#control img[alt=Loss]").is_visible()
        (shrunk,) = tab.locator(".shrunk").all_inner_texts()
    assert shrunk == "Prompts of train: 3 shrunk to fit (losing descriptions 3)."
    assert shrunk in printed(folder)


def test_the_card_shows_made_up_values_for_a_question(tmp_path):
    folder = make_run(tmp_path, prompt={"question_values": 5})
    card = model_card(evaluated(folder, base=right(0), sft=right(5), grpo=right(6)))
    assert "came out after Emma?" in card
    assert "'Emma'" in card
