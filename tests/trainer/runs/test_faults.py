"""One run that suffers every fault in turn, against the same run left in peace."""

import os
import signal
import subprocess
import sys

import pytest

from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages import grpo, sft
from tests.servers import running_server
from tests.trainer.runs.running import all_gone, checkpoints, history, kill, planted, weights

pytestmark = pytest.mark.slow

OPTIONS = [
    *("sft.max_steps=8", "sft.save_steps=2", "sft.per_device_train_batch_size=2"),
    *("sft.learning_rate=1e-4", "sft.save_total_limit=1"),
    *("grpo.max_steps=8", "grpo.save_steps=1", "grpo.beta=0.1", "grpo.entropy_coef=0.01"),
    *("retry.wait_s=0", "retry.limit=5"),
]


@pytest.fixture
def bystander():
    """Not the run's, though it looks like one of its stages."""
    program = [sys.executable, "-c", "input()", "-m", "sqlverdict_train.stages", "sft"]
    with subprocess.Popen(program, stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


@pytest.mark.timeout(1200)
def test_a_run_survives_every_fault_and_ends_as_an_unbroken_one(
    start, gates, prepared, client, trained, tiny, tmp_path, one_thread, bystander
):
    options = [*OPTIONS, f"model.name={trained[0].path}", planted(gates)]
    unbroken = prepared(*options, name="unbroken")
    sft.run(unbroken, client)
    grpo.run(unbroken, client)
    folder, recipe = RunFolder(tmp_path / "run"), (tiny / "recipe.toml").read_bytes()
    names = ("sft-4", "sft-6", "sft-7", "grpo-2", "grpo-3", "grpo-6", "grpo-7")
    gate = {name: gates / f"{name}-0" for name in names}
    for path in gate.values():
        path.touch()

    # SIGKILL while preparing.
    run = start(folder.path, options)
    kill(run.child("prepare"))

    # SIGKILL in the middle of a save: the weights are written, and the optimizer never is.
    stage = run.at(gate["sft-4"])
    (half := folder.stage("sft") / "checkpoint-4").mkdir()
    os.mkfifo(half / "optimizer.pt")
    gate["sft-4"].unlink()
    run.until((half / "training_args.bin").exists)
    kill(stage)

    # A full disk, which no retry can mend. The one checkpoint that may be kept is not lost.
    run.at(gate["sft-6"])
    (half := folder.stage("sft") / "checkpoint-6").mkdir()
    (half / "optimizer.pt").symlink_to("/dev/full")
    gate["sft-6"].unlink()
    assert run.wait() == 1
    assert "sft: resuming after step 2" in run.output()
    assert "error: the disk is full" in run.output()
    assert run.output().count("was killed, perhaps for lack of memory. Retry") == 2
    assert "Traceback" not in run.output()
    assert checkpoints(folder, "sft") == [4]
    assert "the disk is full" in folder.report.read_text()
    state = RunReport(folder).state
    assert (state.name, state.stage, state.error_code) == ("failed", "sft", "disk_full")

    # Ctrl-C. Meanwhile, a second run is turned away.
    run = start(folder.path, options)
    run.at(gate["sft-7"])
    second = start(folder.path, options, "--fresh", "--server", client.url)
    assert (second.wait(), "another run is using" in second.output()) == (2, True)
    family = run.family()
    run.process.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert "The same command resumes" in run.output()
    assert RunReport(folder).state.name == "stopped"
    all_gone(family)
    gate["sft-7"].unlink()

    # The run's own server is killed.
    run = start(folder.path, options)
    stage = run.at(gate["grpo-2"])
    sft_saved = (folder.stage("sft") / "model" / "model.safetensors").stat().st_mtime_ns
    kill(run.child("serve"))
    all_gone([stage])
    gate["grpo-2"].unlink()

    # The supervisor itself is killed.
    run.at(gate["grpo-3"])
    assert run.output().count("Started a reward server") == 2
    family = run.family()
    assert RunReport(folder).state.name == "running"
    run.process.kill()
    all_gone(family)
    assert (RunReport(folder).state.name, RunReport(folder).state.stage) == ("unfinished", "grpo")
    gate["grpo-3"].unlink()

    # The user's server goes away for longer than a request waits, and comes back.
    with running_server("--workers=1") as server:
        patient = [*options, "retry.limit=1000"]
        run = start(folder.path, patient, "--server", server.url, SQLVERDICT_DEADLINE_S="4")
        run.at(gate["grpo-6"])
    gate["grpo-6"].unlink()
    run.until(lambda: "gave no answer" in run.output())
    with running_server("--workers=1", f"--port={server.url.rpartition(':')[2]}"):
        # SIGKILL in GRPO, then in the evaluation.
        kill(run.at(gate["grpo-7"]))
        gate["grpo-7"].unlink()
        kill(run.child("evaluate"))
        assert run.wait() == 0, run.output()

    assert "sft: already finished" in run.output()
    assert (folder.stage("sft") / "model" / "model.safetensors").stat().st_mtime_ns == sft_saved
    assert weights(folder.model) == weights(unbroken.model) != weights(trained[0].model)
    assert history(folder) == history(unbroken)
    assert [row[:2] for row in history(folder)] == [
        (name, step) for name in ("sft", "grpo") for step in range(1, 9)
    ]
    assert (checkpoints(folder, "sft"), checkpoints(folder, "grpo")) == ([6], [6, 7])
    assert "Traceback" not in folder.log.read_text()
    assert (tiny / "recipe.toml").read_bytes() == recipe
    assert bystander.poll() is None


def test_when_the_retries_run_out_the_command_fails(start, tmp_path, sample_server):
    run = start(tmp_path / "run", ["retry={limit=1, wait_s=0}"], "--server", sample_server)
    kill(run.child("prepare"))
    kill(run.child("prepare"))
    assert run.wait() == 1
    assert run.output().count("Retry 1 of 1") == run.output().count("No retries are left") == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_stage_and_the_server(start, tmp_path, number):
    run = start(tmp_path / "run", [])
    run.child("prepare")
    family = run.family()
    run.process.send_signal(number)
    assert run.wait() == 128 + number
    assert "Retry" not in run.output()
    all_gone(family)
