"""Where a run's time went, on clocks that the tests set."""

import shutil
from itertools import count

import pytest

from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.reports.time_use import time_use
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.times import Timekeeper, read_spans
from tests.servers import wait_for
from tests.trainer.report_runs import make_run, steps, write_lines
from tests.trainer.runs.released.write import HERE


class Sitting:
    """It starts a day after the one before."""

    days = count(0, 86_400)

    def __init__(self):
        self.now = next(self.days)
        self.keeper = Timekeeper(now=lambda: self.now)

    def spend(self, part, seconds, step=0):
        self.keeper.begin(part, step)
        self.now += seconds

    def train(self, *after_checkpoints):
        with self.keeper.attempt("sft"):
            self.spend("imports", 5)
            for step, seconds in after_checkpoints:
                self.spend("steps", seconds, step)


def times(folder):
    return RunReport(folder).time_use()


def two_seconds(step):
    return {"time/step": 2, "time/update": 1.5}


def test_sittings_add_up_and_steps_done_again_are_lost(tmp_path):
    folder, first, second = make_run(tmp_path, steps("sft", 6, two_seconds)), Sitting(), Sitting()
    first.spend("server", 3)  # Before there is a folder to write in.
    with first.keeper.writing_to(folder):
        first.train((0, 4), (2, 4), (4, 1))
        first.spend("retry", 10)
        first.train((4, 3))
    with second.keeper.writing_to(folder):
        second.train((2, 4), (4, 4))  # The checkpoint of step 4 was damaged.
        second.spend("report", 1)
    assert times(folder).seconds == {
        "supervisor": {"server": 3, "retry": 10, "report": 1},
        "sft": {"lost": 5 + 4 + 1 + 5 + 3, "imports": 5, "update": 9, "between_parts": 3},
    }
    assert times(folder).total == 3 + 14 + 10 + 8 + 13 + 1


def test_a_killed_run_has_its_time_so_far_and_its_torn_line_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlverdict_train.run_folder.times._LEAST_S_BETWEEN_LINES", 0.01)
    folder, first, second = make_run(tmp_path / "run"), Sitting(), Sitting()
    with first.keeper.writing_to(folder):
        first.spend("server", 7)
        wait_for(lambda: times(folder).total == 7)
        killed = RunFolder(shutil.copytree(folder.path, tmp_path / "killed"))
    with killed.times.open("a") as file:
        file.write('{"part": "ser')
    with second.keeper.writing_to(killed):
        second.spend("server", 2)
    run = RunReport(killed)
    assert (run.time_use().total, run.reader.problems) == (9, [])


def test_a_line_for_several_steps_counts_for_each(tmp_path):
    found = times(make_run(tmp_path, steps("sft", 10, two_seconds)[4::5]))
    assert found.seconds == {"sft": {"update": 15, "between_parts": 5}}
    assert "less than the whole run" in found.note


def test_steps_whose_parts_were_not_timed_are_one_row(tmp_path):
    folder = make_run(tmp_path, [{"stage": "sft", "step": 1, "loss": 1}])
    write_lines(folder.times, [{"stage": "sft", "part": "steps", "seconds": 8, "attempt": 1}])
    assert times(folder).seconds == {"sft": {"steps": 8}}


def test_the_released_runs_time_is_that_of_its_log(tmp_path):
    folder = RunFolder(shutil.copytree(HERE / "run", tmp_path / "run"))
    before = times(folder)
    # From 12:39:57.431 to 12:40:42.044.
    assert before.total == pytest.approx(44.613, abs=0.01)
    assert "train.log" in before.note
    resumed = Sitting()
    with resumed.keeper.writing_to(folder):
        resumed.spend("server", 2)
    assert times(folder).total == pytest.approx(before.total + 2)


@pytest.mark.parametrize(
    ("between", "seconds"),
    [
        ([], 10),  # It was killed.
        ([("00:00:11", "Stopped. The same command resumes the run")], 11),
        ([("00:00:11", "error: the disk is full")], 11),
        ([("00:00:11", "Warning: the sft stage was killed. Retry 1 of 3 in 10 s")], 60),
        ([("00:00:11", "sft: last step 1, loss 1"), ("00:00:55", "sft: already finished")], 16),
    ],
)
def test_an_earlier_log_does_not_count_the_time_between_sittings(tmp_path, between, seconds):
    log = [("00:00:00", "Loading m"), ("00:00:10", "sft: step 1/9"), *between]
    log += [("00:01:00", "Loading m"), ("00:01:04", "grpo: step 1/9")]
    folder = make_run(tmp_path)
    folder.log.write_text("".join(f"2026-01-02 {at},000 {text}\n" for at, text in log))
    assert times(folder).total == seconds + 4


@pytest.mark.slow
def test_a_real_run_names_all_its_work(trained):
    folder, _ = trained
    found = times(folder)
    assert found.total == pytest.approx(sum(one.seconds for one in read_spans(folder)), abs=0.05)
    assert (found.lost, found.note) == (0, "")
    training = {"imports", "loading", "set_up", "update", "checkpoint", "saving", "exit"}
    expected = {
        "supervisor": {"start_up", "server", "summary", "report"},
        "prepare": {"imports", "checks", "tasks"},
        "sft": training,
        "grpo": training | {"rollout", "reward"},
        "evaluate": {"imports", "base on test", "sft on test", "grpo on test"},
    }
    assert {
        stage: parts & found.seconds[stage].keys() for stage, parts in expected.items()
    } == expected


def test_the_released_split_of_a_stages_steps(tmp_path):
    history = RunReport(make_run(tmp_path, steps("sft", 6, two_seconds))).histories["sft"]
    found = [(part.name, part.seconds, part.share) for part in time_use(history)]
    assert found == [("update", 9, 0.75), ("other", 3, 0.25)]
