"""A stage that no longer advances. The watch's clock is the test's, so no test depends on speed."""

import json
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import psutil
import pytest

from sqlverdict_train import progress
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.state import logging_to
from sqlverdict_train.run_folder.storage import write_text
from sqlverdict_train.supervisor import stalls
from sqlverdict_train.supervisor.commands import Command
from sqlverdict_train.supervisor.nodes import StatusWriter
from sqlverdict_train.supervisor.processes import run_child
from sqlverdict_train.supervisor.run import StageRunner
from sqlverdict_train.supervisor.stalls import StallError, watching
from tests.trainer.runs.running import HOOKS, all_gone, history, weights

PROGRAM = """
import ctypes, logging, os, pathlib, signal, subprocess, sys, threading, time
from sqlverdict_train import progress

def ready():
    pathlib.Path(sys.argv[2]).touch()

def holding_the_gil():
    ready()
    ctypes.PyDLL(None).pause()

def chattering():
    logging.basicConfig(level="INFO")
    progress._SECONDS_BETWEEN_HEARTBEATS = 0.01
    with progress.working_on("still working"):
        ready()
        while True:
            print("busy")
            time.sleep(0.01)

def stopped():
    ready()
    os.kill(os.getpid(), signal.SIGSTOP)

def one_of_several():
    rank = [sys.executable, __file__, "holding_the_gil", sys.argv[2]]
    subprocess.run(rank, start_new_session=True)

def bystander(started):
    started.set()
    threading.Event().wait()

threading.Thread(target=bystander, args=[started := threading.Event()], daemon=True).start()
started.wait()
globals()[sys.argv[1]]()
"""


@pytest.fixture
def folder(tmp_path):
    with claim_folder(folder := RunFolder(tmp_path / "run"), load_recipe("smoke")):
        return folder


@pytest.fixture
def clock(monkeypatch):
    """Each reading is five seconds after the last, but only while `runs()`."""
    clock = SimpleNamespace(now=0.0, runs=lambda: True)

    def read():
        clock.now += 5 * clock.runs()
        return clock.now

    monkeypatch.setattr(stalls, "time", SimpleNamespace(monotonic=read, sleep=time.sleep))
    return clock


@pytest.mark.slow
@pytest.mark.parametrize("hang", ["holding_the_gil", "chattering", "stopped", "one_of_several"])
def test_a_hang_is_noticed_and_each_threads_stack_is_logged(hang, folder, clock, tmp_path, caplog):
    caplog.set_level("INFO", "sqlverdict_train")
    (program := tmp_path / "program.py").write_text(PROGRAM)
    clock.runs, family = (ready := tmp_path / "ready").exists, []
    earlier = set(psutil.Process().children(recursive=True))

    def note_family():
        family.extend(set(psutil.Process().children(recursive=True)) - earlier)

    with watching("sft", folder, 10, note_family) as watch, logging_to(folder):
        variables = {progress.PROGRESS_FILE: str(watch.signs)}
        arguments = [sys.executable, str(program), hang, str(ready)]
        with pytest.raises(
            StallError, match=r"sft stage made no progress for 10 s \(retry\.stall_s"
        ):
            run_child("sft", Command(arguments, variables, hang == "one_of_several"), [watch])
    all_gone(family)
    log, processes = folder.log.read_text(), 1 + (hang == "one_of_several")
    assert re.search(rf'program.py", line \d+ in {hang}\n', log)
    assert log.count("Stacks of process") == log.count(" in bystander") == processes
    assert not re.search(r"Current thread.*\n.*threading\.py", log)  # The main thread did not move.


@pytest.mark.parametrize(
    ("growing", "counts"),
    [
        (None, True),
        ("run/grpo/checkpoint-100/optimizer.pt", True),
        ("run/sft/model.partial/model.safetensors", True),
        ("run/model.partial/model.safetensors", True),
        ("hub/models--HuggingFaceTB--SmolLM2-135M-Instruct/blobs/a1.b2.incomplete", True),
        ("hub/datasets--openai--gsm8k/blobs/a1.b2.incomplete", True),
        ("hub/.locks/models--a--b/a1.lock", False),
        ("run/train.log", False),
        ("run/grpo/tensorboard/events.out.tfevents.1", False),
    ],
)
def test_what_counts_as_progress(growing, counts, folder, clock, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(stalls, "_bytes_read", int)

    def is_spared(advance):
        try:
            for call in range(100):
                if not call % 10:
                    advance(call)
                watch()
        except StallError:
            return False
        return True

    def advance(call):
        if growing:
            write_text(tmp_path / growing, "x" * call)
        else:
            os.utime(watch.signs, (call, call))

    with watching("grpo", folder, 100) as watch:
        assert is_spared(advance) is counts
        assert not is_spared(lambda _: None)


def test_the_hubs_client_downloads_where_the_watch_looks(folder, tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in {"ETag": "a1", "X-Repo-Commit": "0" * 40, "Content-Length": 4}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            seen.extend(stalls._files_written(folder))
            self.wfile.write(b"data")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        seen, url = [], f"http://127.0.0.1:{hub.server_port}"
        hf_hub_download("a/b", "model.safetensors", endpoint=url, token=False)
        hub.shutdown()
    assert [path.parts[-3] for path in seen] == ["models--a--b"]


def test_reading_weights_is_progress_and_zero_is_off(folder, clock, monkeypatch):
    monkeypatch.setattr(stalls, "_bytes_read", lambda: int(min(clock.now, 500) * 1e6))
    with watching("sft", folder, 0) as off, watching("sft", folder, 20) as watch:
        with pytest.raises(StallError):
            [(off(), watch()) for _ in range(200)]
        assert 500 < clock.now < 550


def test_the_supervisors_own_pause_is_no_stall(folder, clock):
    with watching("sft", folder, 100) as watch:
        for _ in range(3):
            clock.now += 10_000
            watch()
        with pytest.raises(StallError):
            [watch() for _ in range(30)]


@pytest.mark.slow
def test_a_validation_and_an_audit_give_signs_as_they_go(prepared, client, monkeypatch):
    from sqlverdict_train.hooks.builtin.validation import validate
    from sqlverdict_train.hooks.runtime import runner
    from sqlverdict_train.kinds import SQL, sql
    from sqlverdict_train.stages import sft

    signs = []
    for module in (runner, sql):
        monkeypatch.setattr(module, "advanced", lambda: signs.append(1))
    SQL.audit("train", SQL.read("samples:train", "train", {})[:1] * 600, client, "runnable", 0)
    assert len(signs) == 5

    def counted(run):
        signs.clear()
        metrics = validate(run)
        during.append(len(signs))
        return metrics

    during = []
    monkeypatch.setattr(runner, "validate", counted)
    keys = ["hooks.validation.enabled=true", "hooks.validation.stages=sft", "sft.max_steps=1"]
    sft.run(prepared(*keys, "data.validation=samples:test", "eval.max_tasks=2"), client)
    assert during[0] >= 24  # One for each token.


@pytest.mark.slow
def test_a_hung_run_ends_with_the_weights_of_an_undisturbed_one(
    prepared, client, gates, clock, one_thread, monkeypatch, caplog
):
    from sqlverdict_train.stages import sft

    caplog.set_level("INFO", "sqlverdict_train")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    keys = [
        "stages=sft",
        "sft.max_steps=6",
        "sft.save_steps=2",
        "sft.per_device_train_batch_size=2",
    ]
    keys += ["retry={limit=1, wait_s=0, stall_s=10}"]
    sft.run(undisturbed := prepared(*keys, name="undisturbed"), client)
    options = f"{{folder={json.dumps(str(gates))}, step=5}}"
    folder = prepared(*keys, f"hooks.custom=[{{path='{HOOKS}:Hangs', options={options}}}]")

    def is_hanging():
        return (gates / ("exit" if "Retry 1" in folder.log.read_text() else "step")).exists()

    clock.runs = is_hanging
    service = RewardService(folder.recipe, client.url)
    with logging_to(folder):
        StageRunner(folder.recipe, service, StatusWriter(folder.node_status)).run("sft", folder)

    assert weights(folder.model) == weights(undisturbed.model)
    assert history(folder) == history(undisturbed)
    told = [
        r'planted_hooks.py", line \d+ in on_step_end',
        r"sft stage made no progress for 10 s \(retry.stall_s\). Retry 1 of 1",
        "resuming after step 4",
        " in outlive_the_main_thread",
        "did its work, and hung as it exited",
    ]
    assert re.search(".*".join(told), folder.log.read_text(), re.DOTALL)
