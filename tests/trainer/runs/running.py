"""Driving a run from outside: starting it, holding it at a step, and comparing what it made."""

import json
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.servers import is_gone, wait_for

HOOKS = Path(__file__).with_name("planted_hooks.py")
PATIENCE_S = 900


def planted(gates=None):
    """The override that adds the stateful hook, and the gates if they have a folder."""
    hooks = [f"{{path={json.dumps(f'{HOOKS}:Drift')}}}"]
    if gates:
        options = f"{{folder={json.dumps(str(gates))}}}"
        hooks.append(f"{{path={json.dumps(f'{HOOKS}:Gates')}, options={options}}}")
    return f"hooks.custom=[{', '.join(hooks)}]"


def history(folder):
    """Each line of the metrics, without its times."""
    names = ("stage", "step", "loss", "grad_norm", "learning_rate", "reward", "kl")
    return [tuple(map(row.get, names)) for row in read_jsonl(folder.metrics)]


def weights(path):
    return (path / "model.safetensors").read_bytes()


def checkpoints(folder, stage):
    return sorted(int(path.name.split("-")[1]) for path in folder.stage(stage).glob("checkpoint-*"))


def cut_back(folder, stage, step, to):
    """A copy of the run as it was when `stage` had saved `step`, but with the later metrics."""
    copy = RunFolder(shutil.copytree(folder.path, to))
    for later in copy.recipe.stages[copy.recipe.stages.index(stage) :]:
        shutil.rmtree(copy.model_after(later))
        for number in checkpoints(copy, later):
            if later != stage or number > step:
                shutil.rmtree(copy.stage(later) / f"checkpoint-{number}")
    return copy


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def _heed_signals():
    """The tests may be running under nohup, or in a shell's background."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Started:
    """A `sqlverdict train` in the background."""

    def __init__(self, arguments, environment, output):
        self._output = output
        with output.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, arguments)),
                env=environment,
                stdout=file,
                stderr=file,
                preexec_fn=_heed_signals,
            )

    def output(self):
        return self._output.read_text()

    def until(self, condition):
        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.output()
            return value

        return wait_for(met, PATIENCE_S)

    def at(self, gate):
        """The process that has come to the gate."""
        self.until(lambda: gate.read_text().endswith("\n"))
        return psutil.Process(int(gate.read_text()))

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def child(self, word):
        def find():
            try:
                return next((one for one in self.family() if word in one.cmdline()), None)
            except psutil.Error:
                return None

        return self.until(find)

    def wait(self):
        return self.process.wait(PATIENCE_S)


def kill(process):
    process.kill()
    all_gone([process])


def all_gone(processes):
    assert processes
    wait_for(lambda: all(map(is_gone, processes)), PATIENCE_S)
