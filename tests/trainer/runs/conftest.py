from pathlib import Path

import pytest

from sqlverdict import Client
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.supervisor import processes
from sqlverdict_train.supervisor.run import check_run, run_recipe
from tests.trainer.runs.running import Started


@pytest.fixture
def one_thread():
    """As in the commands that the tests start: sums depend on how threads split them."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def start(command, tiny, tmp_path):
    """Starts the tiny recipe in the background."""
    started = []

    def run(out, overrides, *options, **variables):
        settings = [f"--set={override}" for override in overrides]
        arguments = [command.path, "train", tiny / "recipe.toml", "--out", out, *settings, *options]
        output = tmp_path / f"output-{len(started)}"
        started.append(Started(arguments, command.environment() | variables, output))
        return started[-1]

    yield run
    for one in started:
        one.process.terminate()
        one.process.wait()


@pytest.fixture
def only_describing(monkeypatch):
    """For tests of what `--dry-run` prints. Its checks take seconds, and need the machine."""
    monkeypatch.setattr("sqlverdict_train.supervisor.run.check_run", lambda *_, **__: None)


@pytest.fixture
def train_here(monkeypatch, tiny, client, caplog, one_thread):
    """The tiny recipe under the real supervisor, with its stages in this process."""
    from sqlverdict_train.stages.__main__ import run_stage

    def run_child(stage, command, watches):
        with monkeypatch.context() as patch:
            patch.setenv(name := "SQLVERDICT_RUN_FOLDER", command.variables[name])
            with Client(command.arguments[-1]) as stages_client:
                run_stage(stage, RunFolder(Path(command.arguments[-2])), stages_client)

    def run(folder, *overrides, dry=False, server=client.url, **flags):
        recipe = load_recipe(str(tiny / "recipe.toml"), overrides)
        return (check_run if dry else run_recipe)(recipe, folder.path, server, **flags)

    caplog.set_level("INFO", "sqlverdict_train")
    monkeypatch.setattr(processes, "run_child", run_child)
    return run


@pytest.fixture
def gates(tmp_path):
    (tmp_path / "gates").mkdir()
    return tmp_path / "gates"
