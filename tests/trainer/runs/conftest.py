import pytest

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
def gates(tmp_path):
    (tmp_path / "gates").mkdir()
    return tmp_path / "gates"
