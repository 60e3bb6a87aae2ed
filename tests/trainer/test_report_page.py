import base64
import errno
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from sqlverdict import Status
from sqlverdict_train.reports import describe_stage, page, write_report
from sqlverdict_train.reports.charts import STATUS_COLOURS, is_reported, stage_charts
from sqlverdict_train.reports.page import MOST_POINTS, thin
from sqlverdict_train.reports.run_report import RunReport
from tests.trainer.report_runs import TIME, answers, evaluated, finish, make_run, steps, write_lines

AWKWARD = '</pre><script>alert(1)</script><img src="x.png"> $\\nope{$ {{ 7*7 }} &amp; 有多少客户？'


@pytest.fixture
def opened(browser):
    """Writes a run's report and opens it without scripts. It may ask for nothing but itself."""
    context = browser.new_context(java_script_enabled=False, offline=True)

    def open_report(folder):
        write_report(folder)
        tab, requests = context.new_page(), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: requests.append(message.text))
        tab.goto(folder.report.as_uri(), timeout=300_000)
        assert [url for url in requests if not url.startswith("data:")] == [folder.report.as_uri()]
        return tab

    yield open_report
    context.close()


def grpo_metrics(step):
    return {
        "entropy": 0.5,
        "kl": step / 1000,
        "sql/match": 0.75,
        "sql/error": 0.25,
        "sql/timeout": 0.0,
        "time/rollout": step / 2,
        "time/update": step / 4,
        **({"validation/accuracy": {4: 0.75, 8: 0.5}[step]} if step % 4 == 0 else {}),
    }


def sample(step, status, **more):
    record = {"stage": "grpo", "step": step, "question": "How many?", "completion": "SELECT 1"}
    return record | {"reward": float(status == "match"), "status": status, "detail": None} | more


def charts(folder, stage="grpo"):
    run = RunReport(folder, wanted=is_reported)
    return {chart.title: chart for chart in stage_charts(stage, run.histories[stage], run.recipe)}


def rows_of(tab, selector):
    return [row.split() for row in tab.locator(f"{selector} tr").all_inner_texts()]


def test_a_finished_run(tmp_path, opened):
    folder = make_run(tmp_path, steps("sft", 3) + steps("grpo", 8, grpo_metrics))
    finish(folder)
    write_lines(folder.samples, [sample(8, "error", detail="no such table")] * 20)
    with folder.samples.open("a") as file:
        file.write(json.dumps(sample(8, "match")) + '\n{"stage": "gr')
    for model, status in {"base": "no_sql", "grpo": "match"}.items():
        answer = sample(0, status, completion=f"from {model}", gold_sql=["SELECT 2"])
        write_lines(folder.predictions(model, "test"), [answer])
    tab = opened(folder)

    assert tab.inner_text("#state") == "The run is finished."
    assert rows_of(tab, "#accuracy")[-1] == [
        "grpo",
        "75.0%",
        "(6/8)",
        "40.9%",
        "to",
        "92.9%",
        "-",
        "-",
    ]
    drawn = tab.eval_on_selector_all(
        "#grpo img", "all => all.filter(one => one.naturalWidth).map(one => one.alt)"
    )
    assert drawn == [
        "Mean reward",
        "Mix of SQL statuses",
        "Loss",
        "Entropy",
        "KL from the reference model",
        "Validation accuracy",
    ]
    assert "Last: 50.0% at step 8. Best: 75.0% at step 4." in tab.inner_text("#grpo")
    assert tab.locator("#grpo .key").all_inner_texts() == ["match", "error"]
    assert list(map(" ".join, rows_of(tab, "#time"))) == [
        "The whole run 42.0 s 100.0%",
        *("SFT 6.0 s 14.3%", "steps 6.0 s 14.3%"),
        *("GRPO 36.0 s 85.7%", "rollouts 18.0 s 42.9%", "updates 9.0 s 21.4%"),
        "batching, hooks and logging 9.0 s 21.4%",
    ]
    shown = tab.locator("#samples article").all_inner_texts()
    training, held_out = (" ".join(text.split()) for text in shown)
    assert "error reward 0 SELECT 1 no such table match reward 1 SELECT 1" in training
    assert held_out == (
        "How many? gold SELECT 2 base no_sql reward 0 from base grpo match reward 1 from grpo"
    )
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.filterwarnings("error")
def test_a_failed_run_whose_text_stays_text(tmp_path, opened):
    parts = {f"rewards/{AWKWARD}/mean": 1, "rewards/_b/mean": 0, f"time/{AWKWARD}": 1}
    rows = steps("grpo", 2, lambda step: parts)
    folder = make_run(tmp_path / "<b>运行", rows, model={"name": AWKWARD})
    texts = {"question": AWKWARD, "completion": f"{AWKWARD}\0\ud800", "detail": AWKWARD}
    write_lines(folder.samples, [sample(1, AWKWARD, **texts)])
    log = ["Warning: retry 1", f"grpo: warning at step 1: {AWKWARD}", f"error: {AWKWARD}"]
    folder.log.write_text("".join(f"{TIME} {entry}\n" for entry in log))
    with matplotlib.rc_context({"text.usetex": True}):
        tab = opened(folder)

    assert tab.locator("script, img:not(figure img)").count() == 0
    assert tab.inner_text("h1") == "<b>运行"
    assert tab.inner_text("#state b") == "The run failed."
    assert tab.inner_text("#error") == f"Error: {AWKWARD}"
    assert "Warning: retry 1" in tab.inner_text("#warnings")
    assert tab.inner_text(".completion") == f"{AWKWARD}\\x00\\ud800"
    for place in ("header", "#warnings", ".key", ".time", ".question", ".verdict", ".detail"):
        assert AWKWARD in tab.locator(place).first.inner_text()


@pytest.mark.slow
def test_failures_and_changes_are_shown_with_examples_that_stay_text(tmp_path, opened):
    odd = dict.fromkeys(("id", "db_id", "difficulty", "question", "completion"), AWKWARD)
    wrong = {"status": "mismatch", "cause": "row_order", "detail": AWKWARD}
    cut = {"status": "no_sql", "cut_off": True, "completion": "Let me think"}
    unasked = {"status": "too_long", "completion": None}
    before = answers(odd | {"status": "match"}, cut, cut, unasked)
    after = answers(odd | wrong, "match", "match", unasked)
    tab = opened(evaluated(make_run(tmp_path), base=before, sft=before, grpo=after))

    assert rows_of(tab, ".causes") == [
        ["failure", "base", "sft", "grpo"],
        ["wrong", "order", "0", "0", "1"],
        ["prompt", "too", "long", "1", "1", "1"],
        ["cut", "off", "2", "2", "0"],
    ]
    assert "It fixed 2 and broke 1 of 4 tasks" in tab.inner_text(".changes")
    while (closed := tab.locator("details:not([open]) > summary")).count():
        closed.first.click()
    assert tab.locator(".fixed .question").all_inner_texts() == ["Question 1?", "Question 2?"]
    assert "Tasks: q1, q2." in tab.inner_text(".cut-off")
    assert "The model was not asked." in tab.inner_text(".left-out")
    assert tab.locator(".groups summary").all_inner_texts() == ["By database", "By difficulty"]
    for place in (".broken .question", ".broken .task", ".broken .detail", ".groups", ".model"):
        assert AWKWARD in tab.locator(place).first.inner_text()
    assert tab.locator("script, img").count() == 0
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_validation_has_its_interval_even_from_an_earlier_release(tmp_path):
    recorded = {"accuracy": 0.5, "accuracy_all": 0.4, "interval_low": 0.15, "interval_high": 0.85}
    by_step = {1: {"accuracy": 0.75}, 2: recorded}
    rows = steps("sft", 2, lambda at: {f"validation/{k}": v for k, v in by_step[at].items()})
    run = RunReport(make_run(tmp_path, rows), wanted=is_reported)
    counts = {"read": 5, "findings": {}, "too_long": 1, "used": 4}
    found = {c.title: c for c in stage_charts("sft", run.histories["sft"], run.recipe, counts)}
    assert found["Validation accuracy"].note == (
        "Last: 50.0% at step 2 (95% interval 15.0% to 85.0%; 40.0% over all tasks). "
        "Best: 75.0% at step 1 (95% interval 30.1% to 95.4%). Left out of accuracy, and counted "
        "as wrong under all tasks: 1 with a prompt too long for the model."
    )


def test_a_run_that_has_only_its_marker(tmp_path, opened):
    folder = make_run(tmp_path)
    folder.config.unlink()
    folder.metrics.unlink()
    text = opened(folder).inner_text("body")
    assert "The run is not finished." in text
    assert "No step is recorded." in text


@pytest.mark.parametrize(
    ("options", "metrics", "reason"),
    [
        ({}, {}, "grpo.beta is 0"),
        ({"beta": 0.0}, {}, "grpo.beta is 0"),
        ({"beta": 0.1}, {}, "metrics.jsonl has no kl"),
        ({"beta": 0.1}, {"kl": None}, "no step has a finite value"),
        ({"beta": 0.1}, {"kl": None, "filter/kept": 0.0}, "the filter emptied every step"),
    ],
)
def test_a_missing_curve_has_its_true_reason(tmp_path, options, metrics, reason):
    folder = make_run(tmp_path, steps("grpo", 2, lambda step: metrics), grpo=options)
    chart = charts(folder)["KL from the reference model"]
    assert not chart.curves
    assert reason in chart.note


@pytest.mark.parametrize(
    ("validation", "reason"),
    [
        ({}, "hooks.validation.enabled is off"),
        ({"enabled": True, "stages": ["sft"]}, "hooks.validation.stages leaves out grpo"),
        ({"enabled": True}, "has not reached its first validation"),
    ],
)
def test_missing_validation_has_its_true_reason(tmp_path, validation, reason):
    recipe = {"hooks": {"validation": validation}, "data": {"validation": "samples:validation"}}
    folder = make_run(tmp_path, steps("grpo", 2), **recipe)
    assert reason in charts(folder)["Validation accuracy"].note


def test_a_gsm8k_run_has_its_rewards_and_no_statuses(tmp_path):
    names = ["gsm8k_accuracy", "gsm8k_format", "soft_length"]
    parts = {f"rewards/{name}/mean": 0.5 for name in names} | {"rewards/sql/mean": None}
    found = charts(make_run(tmp_path, steps("grpo", 2, lambda step: parts)))
    assert [curve.name for curve in found["Each reward, before weighting"].curves] == names
    assert "for SQL tasks only" in found["Mix of SQL statuses"].note


def test_steps_without_a_finite_loss_are_counted(tmp_path):
    rows = steps("sft", 5, lambda step: {"loss": None} if step > 3 else {})
    note = charts(make_run(tmp_path, rows), "sft")["Loss"].note
    assert note == "Last: 0.3333 at step 3. No finite value on 2 of the steps, first on step 4."


def test_a_step_that_the_filter_emptied_is_not_taken_for_divergence(tmp_path):
    by_step = {1: (1, 0.5), 2: (0, None), 3: (1, None)}
    rows = [
        {"stage": "grpo", "step": step, "filter/kept": kept, "entropy": entropy}
        for step, (kept, entropy) in by_step.items()
    ]
    assert "on 1 of the steps, first on step 3" in charts(make_run(tmp_path, rows))["Entropy"].note


def test_retrieval_accuracy_is_drawn_beside_chance(tmp_path):
    rows = steps("grpo", 1, lambda step: {"mi/retrieval_accuracy": 0.5, "mi/chance": 0.25})
    curves = charts(make_run(tmp_path, rows))["Prompt retrieval accuracy"].curves
    assert {one.name: one.values for one in curves} == {"measured": {1: 0.5}, "chance": {1: 0.25}}


def test_every_status_has_a_colour_of_its_own():
    assert len({STATUS_COLOURS[status] for status in Status}) == len(Status)


def test_thinning_keeps_a_spike():
    values = np.ones(100_000)
    values[[777, 99_999]] = 50, -9
    means, lows, highs = thin(values)
    assert (len(means), highs.max(), lows[-1]) == (MOST_POINTS, 50, -9)


def test_a_long_run_gives_a_small_page(tmp_path):
    folder = make_run(tmp_path, steps("grpo", 100_000, lambda step: {"sql/match": step % 7 / 7}))
    long_one = sample(5000, "no_sql", completion="x" * 1_000_000 + "the end")
    write_lines(folder.samples, [*(sample(step, "match") for step in range(1, 5000)), long_one])
    write_report(folder)
    text = folder.report.read_text()
    assert len(text) < 300_000
    assert "x" * 100 + "the end" in text
    first, second, third, last = map(int, re.findall(r"grpo, step (\d+)", text))
    assert (first, round(second / 1667), round(third / 1667), last) == (1, 1, 2, 5000)
    image = base64.b64decode(re.search(r"base64,([^\"]+)", text)[1]).decode()
    assert ">100,000<" in image


def test_two_writers_at_once_leave_one_whole_page(tmp_path, monkeypatch):
    folder, both_written, replace = make_run(tmp_path), threading.Barrier(2), Path.replace

    def replace_together(self, target):
        both_written.wait(timeout=300)
        return replace(self, target)

    before = set(tmp_path.iterdir())
    monkeypatch.setattr(Path, "replace", replace_together)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: page.write_page(RunReport(folder), folder.report), range(2)))
    assert set(tmp_path.iterdir()) == before | {folder.report}
    assert folder.report.read_text().endswith("</html>")


def test_a_full_disk_keeps_the_old_page_and_does_not_fail_the_run(tmp_path, monkeypatch, caplog):
    def fill(self, data):
        self.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = make_run(tmp_path)
    folder.report.write_text("old")
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(Path, "write_bytes", fill)
    write_report(folder)
    assert (set(tmp_path.iterdir()), folder.report.read_text()) == (before, "old")
    assert "No space left on device" in caplog.text


@pytest.mark.slow
def test_the_report_reads_what_a_real_run_writes(trained, tmp_path):
    folder, _ = trained
    assert re.search(
        r"last step 80, loss \d.* s over steps 51 to 80", describe_stage(folder, "sft")
    )
    drawn = {title for title, chart in charts(folder).items() if chart.curves}
    assert drawn >= {"Mean reward", "Mix of SQL statuses", "Loss", "Entropy", "Learning rate"}
    run = RunReport(folder, wanted=is_reported)
    page.write_page(run, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    assert ("How many" in text, "None recorded" in text) == (True, False)
    assert run.reader.problems == []
