"""A run's state file: what gets into it, and what a report makes of it."""

import json
import logging
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from sqlverdict.errors import InputError, OverloadedError
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.state import logging_to, update_state
from sqlverdict_train.run_folder.storage import (
    FullDiskError,
    no_room_left,
    partial,
    read_json,
    write_json,
)
from sqlverdict_train.supervisor.commands import Command
from sqlverdict_train.supervisor.processes import CrashError, run_child
from tests.servers import is_gone, wait_for
from tests.trainer.report_runs import TIME, finish, make_run
from tests.trainer.runs.released.write import HERE

log = logging.getLogger("sqlverdict_train.test")

STAGE = """
import logging, sys
from sqlverdict.errors import *
from sqlverdict_train.run_folder.storage import no_room_left
from sqlverdict_train.stages.__main__ import serve_parent
log = logging.getLogger("sqlverdict_train.hook")
class Mine(InputError):
    code = "mine"
sys.exit(serve_parent(lambda: exec(sys.argv[1])))
"""


@pytest.fixture
def folder(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sqlverdict_train")
    return make_run(tmp_path / "run")


def stage(folder, work):
    with logging_to(folder):
        update_state(folder, stage="sft")
        run_child("sft", Command([sys.executable, "-c", STAGE, work], {}))


def state(folder):
    return RunReport(folder).state


def test_a_stages_warning_is_known_by_its_level_and_not_its_words(folder):
    work = "log.warning('100%% odd \\udcff\\n%d', 2); log.info('Warning: no'); print('error: no')"
    stage(folder, work)
    [warning] = state(folder).warnings
    assert (warning.endswith(" 100% odd \udcff\n2"), state(folder).error) == (True, None)
    text = folder.log.read_text()
    assert all(words in text for words in ("100% odd", "Warning: no", "error: no"))
    assert "sqlverdict-message" not in text


@pytest.mark.parametrize(
    ("work", "kind", "code"),
    [
        ("raise OverloadedError('busy')", OverloadedError, "overloaded"),
        ("raise no_room_left('.')", FullDiskError, "disk_full"),
        ("raise Mine('a hook says no')", InputError, "bad_input"),
        ("print('sqlverdict-message: {'); sys.exit(3)", CrashError, "crashed"),
    ],
)
def test_a_stages_error_keeps_its_class_and_code(folder, work, kind, code):
    with pytest.raises(kind) as caught:
        stage(folder, work)
    assert type(caught.value) is kind
    folder.log.unlink()
    found = RunReport(folder).as_json()
    assert (found["state"], found["stage"], found["error_code"]) == ("failed", "sft", code)
    assert (found["error"], found["warnings"]) == (str(caught.value), [])


def test_a_disk_that_is_still_full_at_the_end_is_reported(folder):
    def fill():
        partial(folder.state).symlink_to("/dev/full")
        raise no_room_left(folder.path)

    with pytest.raises(FullDiskError), logging_to(folder):
        fill()
    assert (state(folder).name, state(folder).error_code) == ("failed", "disk_full")


def test_an_error_stays_through_a_resume_until_the_run_is_finished(folder):
    with pytest.raises(ZeroDivisionError), logging_to(folder):
        divmod(1, 0)
    assert (state(folder).name, state(folder).error_code) == ("failed", None)
    with logging_to(folder):
        assert (state(folder).name, state(folder).error_label) == ("running", "Earlier error")
        assert state(folder).error.startswith("ZeroDivisionError: ")
        for number in range(12):
            log.warning("number %d", number)
        finish(folder)
    saved = read_json(folder.state)
    assert (saved["state"], saved["error"], saved["process"]) == ("finished", None, None)
    assert [int(one.split()[-1]) for one in saved["warnings"]] == list(range(2, 12))
    folder.summary.unlink()
    assert state(folder).name == "unfinished"


def test_a_killed_run_is_not_running(folder, tmp_path):
    program = (
        "import sys, pathlib; from sqlverdict_train.run_folder.state import RunFolder, logging_to\n"
        "with logging_to(RunFolder(pathlib.Path(sys.argv[1]))): input('ready\\n')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, folder.path], **pipes) as run:
        assert run.stdout.readline() == b"ready\n"
        assert state(folder).name == "running"
        assert state(RunFolder(shutil.copytree(folder.path, tmp_path / "copy"))).name == (
            "unfinished"
        )
        process = psutil.Process(run.pid)
        run.kill()
        wait_for(lambda: is_gone(process))
        assert state(folder).name == "unfinished"  # While it is a zombie.
    assert (state(folder).name, read_json(folder.state)["state"]) == ("unfinished", "running")


@pytest.mark.parametrize("other", [{"host": "elsewhere"}, {"started_s": -1.0}])
def test_another_process_with_the_runs_pid_is_not_the_run(folder, other):
    with logging_to(folder):
        saved = read_json(folder.state)
        assert (saved["process"]["pid"], state(folder).name) == (os.getpid(), "running")
        write_json(folder.state, saved | {"process": saved["process"] | other})
        assert state(folder).name == "unfinished"


@pytest.mark.parametrize("text", ["", "[]", '{"state": "asleep"}', '{"process": {"pid": -1}}'])
def test_a_damaged_state_is_named_and_does_not_stop_a_resume(folder, text):
    folder.log.write_text(f"{TIME} error: earlier\n")
    folder.state.write_text(text)
    found = RunReport(folder).as_json()
    assert (found["state"], found["error"]) == ("failed", "earlier")
    assert [str(folder.state) in problem for problem in found["problems"]] == [True]
    with logging_to(folder):
        assert json.loads(folder.state.read_text())["state"] == "running"


def test_a_released_runs_log_becomes_its_state_as_it_resumes(tmp_path):
    folder = RunFolder(shutil.copytree(HERE / "run", tmp_path / "run"))
    before = state(folder)
    assert (before.name, before.error_code, folder.state.exists()) == ("failed", None, False)
    assert [one.split(": ")[1] for one in before.warnings] == [
        "warning at step 1",
        "warning at step 2",
    ]
    with logging_to(folder):
        folder.log.write_text(f"{TIME} Warning: only text\n{TIME} error: only text\n")
        assert (state(folder).error, state(folder).warnings) == (before.error, before.warnings)


def test_a_released_run_that_was_stopped_says_so(folder):
    folder.log.write_text(f"{TIME} error: first\n{TIME} Stopped. The same command resumes\n")
    assert (state(folder).name, state(folder).error) == ("stopped", "first")
