import json
import logging
import re
import subprocess
import sys
import tomllib

import pytest

from sqlverdict.cli.main import main
from sqlverdict.errors import InputError, ServiceError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.config.sections import ReportSettings
from sqlverdict_train.reports import describe_stage
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.state import logging_to
from tests.trainer.manual import documented_keys, manual_page
from tests.trainer.report_runs import TIME, finish, make_run, steps

SHORTER = "the run is shorter than the steady window, steps 6 to 15"


@pytest.fixture
def report(monkeypatch, capsys):
    """The command, in this process: its exit status, standard output and standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sqlverdict", "report", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_each_stage_has_its_own_steady_window(tmp_path):
    folder = make_run(tmp_path, steps("sft", 125) + steps("grpo", 20))
    assert describe_stage(folder, "sft") == (
        "sft: last step 125, loss 0.008, mean step time 75.50 s over steps 51 to 100"
    )
    assert describe_stage(folder, "grpo") == (
        "grpo: last step 20, mean reward 0.2, mean step time 10.50 s over steps 6 to 15"
    )


@pytest.mark.parametrize(
    ("rows", "ending"),
    [
        (steps("grpo", 15), "10.50 s over steps 6 to 15"),
        (steps("grpo", 14), f"10.00 s over steps 6 to 14 ({SHORTER})"),
        (steps("grpo", 6), f"6.00 s over step 6 ({SHORTER})"),
        (steps("grpo", 5), f"3.50 s over steps 2 to 5 ({SHORTER})"),
        (steps("grpo", 1), f"1.00 s over step 1 ({SHORTER})"),
        (steps("sft", 3), "grpo: no step recorded"),
        (steps("grpo", 20)[::-1], "0.2, mean step time 10.50 s over steps 6 to 15"),
        (
            steps("grpo", 9, lambda step: {"time/step": 99}) + steps("grpo", 15)[4:],
            "10.50 s over steps 6 to 15",
        ),
        (
            steps("grpo", 40)[19::20],
            "20.00 s over steps 1 to 20 (the recorded times do not line up with the steady "
            "window, steps 6 to 15)",
        ),
        ([steps("grpo", 15)[step - 1] for step in (5, 13, 15)], "13.40 s over steps 6 to 15"),
        (steps("grpo", 1, lambda step: {"step": 0}), "grpo: no step recorded"),
        (
            [{"stage": "grpo", "step": step, "step_time": 0.25} for step in range(1, 16)],
            "0.25 s over steps 6 to 15 (TRL's step_time, which leaves out the optimizer and "
            "saving)",
        ),
        (
            [{"stage": "grpo", "step": 1, "reward": 0.5}, {"stage": "grpo", "step": 2}],
            "last step 2, no finite mean reward, step time not recorded",
        ),
    ],
)
def test_the_line_says_what_its_time_rests_on(tmp_path, rows, ending):
    assert describe_stage(make_run(tmp_path, rows), "grpo").endswith(ending)


@pytest.mark.parametrize("loss", [None, float("nan"), float("inf"), 10**400, "1", True, [1]])
def test_a_diverged_loss_is_not_replaced_by_an_earlier_one(tmp_path, loss):
    rows = [*steps("sft", 2), {"stage": "sft", "step": 3, "loss": loss}]
    assert "last step 3, no finite loss" in describe_stage(make_run(tmp_path, rows), "sft")


def test_a_flag_beats_the_recipes_window(tmp_path, report):
    windows = {"sft_window": [2, 3], "grpo_window": [1, 2]}
    make_run(tmp_path, steps("sft", 9) + steps("grpo", 9), report=windows)
    status, out, _ = report(tmp_path, "--no-html", "--json", "--grpo-window", "4-8")
    sft, grpo = json.loads(out)["stages"].values()
    assert (status, sft["step_time"]["seconds"]) == (0, 2.5)
    assert grpo == {
        "stage": "grpo",
        "last_step": 9,
        "metric": "reward",
        "value": 0.09,
        "window": [4, 8],
        "step_time": {
            "seconds": 6.0,
            "first_step": 4,
            "last_step": 8,
            "steady": True,
            "source": "time/step",
        },
    }
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("window", ["[0, 5]", "[9, 5]", "[5]", "[1, 2, 3]", "[1.5, 2]", "7"])
def test_a_bad_window_in_a_recipe_is_refused(window):
    with pytest.raises(InputError, match=r"report\.sft_window"):
        load_recipe("smoke", [f"report.sft_window={window}"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent does not exist"),
        (["."], "is not a run folder"),
        (["run/config.toml"], "is not a run folder"),
        (["newer"], "is a run of format 2"),
        (["x" * 300], "File name too long"),
        (["run", "--sft-window", "9-5"], "--sft-window 9-5: expected FIRST-LAST"),
        (["run", "--grpo-window", "0-5"], "--grpo-window 0-5: expected FIRST-LAST"),
        (["run", "--grpo-window", "5"], "expected FIRST-LAST"),
        (["run", "--out", "run/metrics.jsonl"], "ends in .html"),
        (["run", "--out", "a.html", "--no-html"], "not both"),
    ],
)
def test_bad_usage_is_explained(tmp_path, monkeypatch, report, arguments, message):
    monkeypatch.chdir(tmp_path)
    make_run(tmp_path / "run")
    make_run(tmp_path / "newer").marker.write_text('{"format": 2}')
    status, out, err = report(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert not list(tmp_path.rglob("*.html"))


def test_a_page_that_cannot_be_written_can_go_elsewhere(tmp_path, report):
    folder = make_run(tmp_path / "run", steps("sft", 1))
    folder.report.mkdir()  # Unlike permissions, this stops root too.
    before = sorted(folder.path.iterdir())
    status, out, err = report(folder.path)
    assert status == 2
    assert "sft: last step 1" in out
    assert "--out FILE" in err
    assert report(folder.path, "--out", tmp_path / "new" / "page.html")[0] == 0
    assert "sft: last step 1" in (tmp_path / "new" / "page.html").read_text()
    assert sorted(folder.path.iterdir()) == before


def test_damage_costs_only_what_is_damaged(tmp_path, report):
    folder = make_run(tmp_path, steps("sft", 2))
    with folder.metrics.open("ab") as file:
        file.write(b'\0\xff\n[1]\n\n{"stage": "sft", "step": "9"}\n')
        file.write(b'{"stage": "sft", "step": 3, "loss": 0.25}\n{"stage": "sft", "step": 4, "lo')
    folder.config.write_text("seed = ")
    folder.summary.write_text('{"accuracy": ')
    folder.samples.mkdir()
    status, out, err = report(tmp_path)
    assert status == 0
    assert "sft: last step 3, loss 0.25" in out
    for text in (err, folder.report.read_text()):
        assert f"left out 2 of the lines of {folder.metrics} (damaged)" in text
        assert f"left out 1 of the lines of {folder.metrics} (no stage and step)" in text
        assert all(str(path) in text for path in (folder.config, folder.summary, folder.samples))


@pytest.mark.parametrize(
    ("log", "finished", "state", "error"),
    [
        ([], False, "unfinished", None),
        (["sft: step 1/9", "error: full:\n  free some"], False, "failed", "full:\n  free some"),
        (["error: first", "sft: step 2/9", "error: second"], False, "failed", "second"),
        (["error: first", "sft: step 2/9"], False, "unfinished", "first"),
        (["OSError: error: of a library"], False, "unfinished", None),
        (["error: first"], True, "finished", None),
    ],
)
def test_the_state_of_a_run_that_is_not_going(tmp_path, report, log, finished, state, error):
    folder = make_run(tmp_path)
    folder.log.write_text("".join(f"{TIME} {entry}\n" for entry in log))
    if finished:
        finish(folder)
    found = json.loads(report(tmp_path, "--json", "--no-html")[1])
    assert (found["state"], found["error"]) == (state, error)


@pytest.mark.parametrize(
    ("ending", "printed"),
    [
        (KeyboardInterrupt(), "The run was stopped."),
        (ServiceError("gone:\n  start it"), "The run failed.\nError: gone:\n  start it\n"),
    ],
)
def test_the_endings_that_a_run_logs_are_understood(tmp_path, report, caplog, ending, printed):
    caplog.set_level(logging.INFO, "sqlverdict_train")
    with pytest.raises(type(ending)), logging_to(make_run(tmp_path)):
        raise ending
    assert report(tmp_path, "--no-html")[1].startswith(printed)


def test_a_going_run_is_seen_without_a_lock_or_the_training_libraries(tmp_path):
    folder = RunFolder(tmp_path)
    program = (
        "import sys, fcntl; fcntl.flock = fcntl.lockf = None\n"
        "sys.modules.update(dict.fromkeys(['torch', 'matplotlib', 'numpy', 'jinja2']))\n"
        "from sqlverdict.cli.main import main; main()"
    )
    with claim_folder(folder, load_recipe("smoke")):
        folder.metrics.write_text(json.dumps(steps("sft", 1)[0]) + "\n")
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        result = subprocess.run(
            [sys.executable, "-c", program, "report", tmp_path], capture_output=True, text=True
        )
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("The run is still going.\nsft: last step 1, loss 1, ")
    assert "pip install matplotlib jinja2" in result.stderr


def test_the_manual_gives_the_settings_and_its_commands_run(tmp_path, monkeypatch, report):
    rows = documented_keys("report.")
    documented = tomllib.loads("\n".join(f"{key} = {value}" for key, value in rows))
    assert documented == {"report": ReportSettings().model_dump()}
    monkeypatch.chdir(tmp_path)
    finish(make_run(tmp_path / "runs" / "shop", steps("sft", 1)))
    commands = re.findall(r"^sqlverdict report (.*)", manual_page("runs"), re.MULTILINE)
    assert [report(*command.split())[0] for command in commands] == [0, 0]
    assert "75.0% (6/8)" in report("runs/shop", "--no-html")[1]
