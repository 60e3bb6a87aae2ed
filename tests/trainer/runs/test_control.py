"""`--control`, under the real supervisor with a tiny model."""

import json
import shutil
from itertools import pairwise

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config.control import control_recipe
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.hooks.runtime.equal_time import EqualTime
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder import claim
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_json, read_jsonl, write_jsonl
from sqlverdict_train.run_folder.times import read_spans
from sqlverdict_train.supervisor.commands import describe_run, free_port, stage_command
from sqlverdict_train.supervisor.control import set_time
from sqlverdict_train.supervisor.processes import run_child
from tests.trainer.hooks.training import custom
from tests.trainer.runs.released.write import HERE, PLACE
from tests.trainer.runs.running import weights
from tests.trainer.runs.test_released_run import SETTINGS, cli, edit

SHORT = ["sft.max_steps=2", "grpo.max_steps=2", "eval.max_new_tokens=4"]


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    """Drawing it takes longer than the training. test_control_report.py looks at it."""
    monkeypatch.setattr("sqlverdict_train.reports.write_report", lambda folder: None)


@pytest.fixture
def finished(trained, tmp_path):
    """With GRPO's times rewritten to half a second of training, whatever the machine."""
    folder = RunFolder(shutil.copytree(trained[0].path, tmp_path / "run"))
    times = {"time/step": 0.625, "time/evaluation": 0.25, "time/checkpoint": 0.25}
    rows = read_jsonl(folder.metrics)
    write_jsonl(folder.metrics, (row | times if row["stage"] == "grpo" else row for row in rows))
    return folder


def rows_of(folder, stage):
    return [row for row in read_jsonl(folder.metrics) if row["stage"] == stage]


def step_seconds(folder, stage):
    rows = rows_of(folder, stage)
    return [row["time/step"] - row["time/evaluation"] - row["time/checkpoint"] for row in rows]


def assert_equal_time(folder):
    control, own = read_json(folder.summary)["control"], step_seconds(folder, "control")
    assert control["grpo_seconds"] == pytest.approx(sum(step_seconds(folder, "grpo")))
    assert control["grpo_seconds"] <= control["seconds"] <= sum(own)
    # It reads its clock a moment before a step's line is written, so the line may be past it.
    assert sum(own[:-2]) < control["grpo_seconds"]
    assert [row["step"] for row in rows_of(folder, "control")] == [*range(1, control["steps"] + 1)]


class Marks(Hook):
    def __init__(self, name):
        self._name = name

    def on_step_end(self, *arguments, **kwargs):
        self.run.record(self._name, 1)


def marks(name, more=""):
    return f'{{path="{__name__}:Marks", options={{name="{name}"}}{more}}}'


def files(folder):
    return {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}


@pytest.fixture
def steps_take(monkeypatch):
    """Sets the control's clock: each of its steps then takes the next of these seconds."""

    def script(*seconds, stop_at=None):
        def total(clock, without=()):
            step = running[-1].run.trainer.state.global_step
            if step == stop_at:
                raise KeyboardInterrupt
            return sum(seconds[:step])

        monkeypatch.setattr("sqlverdict_train.hooks.base.SegmentClock.total", total)

    running = []
    monkeypatch.setattr(EqualTime, "on_train_begin", lambda hook, *_, **__: running.append(hook))
    return script


@pytest.mark.slow
def test_a_finished_run_gets_only_the_control(finished, train_here, changed_weights, caplog):
    before, earlier = files(finished), read_json(finished.summary)
    assert "control" not in earlier
    assert not [path for path in before if "control" in path.name]
    summary = train_here(finished, "control.learning_rate=1e-3", control=True)

    assert_equal_time(finished)
    assert summary["control"]["grpo_seconds"] == 0.5
    assert (
        list(summary["accuracy"]) == list(summary["interval"]) == ["base", "sft", "control", "grpo"]
    )
    assert summary["comparison"]["grpo"] == earlier["comparison"]["grpo"]
    assert summary["comparison"]["control"]["against"] == "sft"
    assert summary["control"]["comparison"]["against"] == "control"
    kept = [path for path in before if path.parent != finished.path and path.name != "README.md"]
    assert [path for path in kept if path.read_bytes() != before[path]] == []
    assert changed_weights(finished.model_before("grpo"), finished.model_after("control"))
    assert rows_of(finished, "control")[0]["learning_rate"] == 1e-3
    # It starts where SFT ended, and not from the untrained model.
    assert rows_of(finished, "control")[0]["loss"] < rows_of(finished, "sft")[0]["loss"] / 10
    assert "Against control, grpo fixed" in (finished.model / "README.md").read_text()

    time = RunReport(finished).time_use()
    assert time.seconds["control"]["update"] > 0
    assert time.lost == 0

    after = files(finished)
    train_here(finished, "control.learning_rate=1e-3", control=True)
    with pytest.raises(InputError, match=r"control.learning_rate: 0.001 -> 0.002\n.*remove "):
        train_here(finished, "control.learning_rate=2e-3", control=True)
    assert files(finished) == after
    assert {path for path in after if "control" in path.relative_to(finished.path).as_posix()} <= {
        *claim.results(finished)
    }


@pytest.mark.slow
def test_an_interrupted_control_resumes_to_the_same_weights(
    finished, train_here, steps_take, tmp_path
):
    unbroken = RunFolder(shutil.copytree(finished.path, tmp_path / "unbroken"))
    seconds = (0.125, 0.03125, 0.03125, 0.125, 0.0625, 0.0625, 0.125, 9)
    options = "control.save_steps=0.25", "control.per_device_train_batch_size=2"
    steps_take(*seconds)
    train_here(unbroken, *options, control=True)
    # A linear schedule, by the share of the half second that is left when the step begins.
    rates = [row["learning_rate"] for row in rows_of(unbroken, "control")]
    assert rates == pytest.approx([3e-3 * (1 - sum(seconds[:n]) / 0.5) for n in range(7)])

    steps_take(*seconds, stop_at=6)
    with pytest.raises(KeyboardInterrupt):
        train_here(finished, *options, control=True)
    run = RunReport(finished)
    assert (run.state.name, "not finished" in run.describe_control()) == ("stopped", True)
    assert list(train_here(finished, *options)["accuracy"]) == ["base", "sft", "grpo"]

    steps_take(*seconds)
    control = train_here(finished, *options, control=True)["control"]
    assert "control: resuming after step 5" in finished.log.read_text()
    assert (control["steps"], control["seconds"]) == (7, 0.5625)
    assert weights(finished.model_after("control")) == weights(unbroken.model_after("control"))
    assert RunReport(finished).state.name == "finished"


@pytest.mark.slow
def test_one_command_with_adapters_validation_and_hooks(train_here, tiny, tmp_path, caplog):
    folder = RunFolder(tmp_path / "run")
    (few := tmp_path / "few.jsonl").write_text(json.dumps(read_jsonl(tiny / "tasks.jsonl")[0]))
    options = [*SHORT, "lora={enabled=true, merge=false}", f"data.sft={few}"]
    options += [custom(marks("usual"), marks("own", ', stages="control"'))]
    options += [f"data.validation={few}", f"data.extra_tests.few={few}"]
    options += ["hooks.validation={enabled=true, every_steps=1, load_best=true}"]
    summary = train_here(folder, *options, control=True)

    assert_equal_time(folder)
    assert (folder.model_after("control") / "adapter_model.safetensors").exists()
    assert "against_control" in summary["scores"]["few"]["grpo"]
    rows = rows_of(folder, "control")
    assert rows[0]["num_tokens"] == rows_of(folder, "sft")[0]["num_tokens"]  # The one query.
    assert sum("validation/accuracy" in row for row in rows) == min(2, len(rows))
    assert "control: best validation accuracy" in caplog.text
    for stage, mark in (("sft", "usual"), ("grpo", "usual"), ("control", "own")):
        assert rows_of(folder, stage)[0].keys() & {"usual", "own"} == {mark}
    assert "control needs" in caplog.text
    time = RunReport(folder).time_use()
    assert time.total == pytest.approx(sum(span.seconds for span in read_spans(folder)), abs=0.01)


@pytest.mark.slow
def test_without_sft_or_step_times_and_then_afresh(train_here, tmp_path):
    folder, options = (
        RunFolder(tmp_path / "run"),
        [*SHORT, "stages=grpo", "hooks.timing.enabled=false"],
    )
    control = train_here(folder, *options, control=True)["control"]
    assert (control["start"], control["grpo_timed_by"]) == ("base", "stage")
    assert control["seconds"] >= control["grpo_seconds"] > 0

    assert "control" not in train_here(RunFolder(folder.path), *options, fresh=True)
    assert not [*folder.path.rglob("*control*")]
    assert not rows_of(folder, "control")


@pytest.mark.slow
def test_a_run_of_9d94ff6_gets_one(train_here, client, tmp_path):
    folder = RunFolder(shutil.copytree(HERE / "run", tmp_path / "run"))
    edit(folder, PLACE / "base", HERE.resolve() / "base")
    flags = [f"--set={one}" for one in (*SETTINGS, "control.learning_rate=1e-4")]
    output = cli(
        "train", "smoke", "--out", folder.path, "--server", client.url, *flags, "--control"
    )
    assert_equal_time(folder)
    assert "Against control, grpo fixed" in output
    assert "The control starts from the SFT model" in output


@pytest.mark.parametrize(
    ("option", "problem"),
    [
        ("control.learning_rat=1", "control.learning_rat: not an .* control.learning_rate"),
        ("control.learning_rate=-1", "control.learning_rate: Input should be greater"),
        ("control.max_steps=5", "control.max_steps: cannot be set, because the control trains"),
        ("control.lr_scheduler_type=odd", r"bad recipe: \[control\]"),
        ("control.max_length=3", "raise control.max_length"),
    ],
)
def test_bad_options_leave_a_finished_run_as_it_was(finished, train_here, option, problem):
    before = files(finished)
    with pytest.raises(InputError, match=problem):
        train_here(finished, option, control=True)
    assert files(finished) == before


@pytest.mark.parametrize("dry", [False, True])
def test_refusals_come_before_any_training(train_here, tmp_path, dry):
    folder, tasks = RunFolder(tmp_path / "run"), tmp_path / "rows.jsonl"
    write_jsonl(tasks, [{"db_id": "shop", "question": "Which?", "gold_rows": [["Peru"]]}])
    for options, problem in (
        (["stages=sft"], "this recipe has no GRPO"),
        (["stages=grpo", f"data.train={tasks}"], "--control has nothing to teach"),
        (["control.optim=odd"], r"\[control\]"),
        ([custom('{path="json:Absent", stages="control"}')], "it defines no Absent"),
    ):
        with pytest.raises(InputError, match=problem):
            train_here(RunFolder(folder.path), *options, dry=dry, control=True)
        assert not claim.has_training(folder)


@pytest.mark.parametrize("dry", [False, True])
def test_it_needs_disk_the_starting_model_and_grpos_time(finished, train_here, dry):
    with pytest.raises(InputError, match="cannot fit here: the run needs"):
        train_here(finished, "resources.disk_gib=1e-6", dry=dry, control=True)
    for path in (finished.metrics, finished.times, finished.log):
        path.write_text("")
    with pytest.raises(InputError, match="needs the time that GRPO took"):
        train_here(finished, dry=dry, control=True)
    shutil.rmtree(finished.model_after("sft"))
    with pytest.raises(InputError, match=r"starts from the SFT model in .* missing"):
        train_here(finished, dry=dry, control=True)


def test_its_options_are_sfts_with_its_own_on_top():
    sft = "sft={max_steps=9, learning_rate=1.0, weight_decay=0.5, data_seed=3, push_to_hub=true}"
    recipe = load_recipe("smoke", [sft, "control.learning_rate=2.0"])
    options = control_recipe(recipe).sft
    assert (options["learning_rate"], options["weight_decay"]) == (2.0, 0.5)
    assert "push_to_hub" not in options
    assert (
        min(options["seed"] - recipe.seed, options["data_seed"] - 3, options["max_steps"]) > 10**6
    )


def test_a_dry_run_lists_its_command_for_every_process(tmp_path):
    recipe = load_recipe("smoke", ["launch.processes=2", "launch.env={CUDA_VISIBLE_DEVICES=''}"])
    lines = describe_run(recipe, tmp_path / "run", control=True).splitlines()
    assert "--num_processes=2" in dict(pairwise(lines))["# control:"]
    assert "# control:" not in describe_run(recipe, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.cpu_only("two processes would need two GPUs")
def test_two_processes_stop_together(finished, tiny):
    options = ["launch.processes=2", "launch.env={OMP_NUM_THREADS=1, GLOO_SOCKET_IFNAME='lo'}"]
    launch = load_recipe(str(tiny / "recipe.toml"), options).launch
    set_time(finished)
    run_child("control", stage_command(launch, "control", finished.path, None, free_port()))
    times = read_json(finished.control_times)
    assert finished.is_finished("control")
    assert times["seconds"] >= 0.5
    assert times["steps"] == len(rows_of(finished, "control"))
