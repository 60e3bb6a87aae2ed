"""From the names in a recipe's `[data]` to tasks and database paths."""

from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.samples import sample_tasks
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.records import Task
from sqlverdict_train.config import FOLDER, SAMPLES, DataSettings, Recipe


def task_file(source: str) -> Path:
    """A path, or the bundled file that `samples:SPLIT` names."""
    return (
        sample_tasks(source.removeprefix(SAMPLES)) if source.startswith(SAMPLES) else Path(source)
    )


def read_splits(data: DataSettings) -> dict[str, list[Task]]:
    """The training tasks under `train`, and each held-out set under its name."""
    sources = {"train": data.train, **data.held_out()}
    return {split: read_tasks(task_file(_expand(data, path))) for split, path in sources.items()}


def needs_server(recipe: Recipe) -> bool:
    """Whether any of the run's tasks is text-to-SQL."""
    return True


def database_paths(data: DataSettings) -> list[Path]:
    return [Path(_expand(data, path)) for path in data.databases]


def _expand(data: DataSettings, path: str) -> str:
    if not path.startswith(FOLDER):
        return path
    cure = f"add --set data.folder=PATH, naming the folder that holds {_expected(data)}"
    if not data.folder:
        raise InputError(f"data.folder is not set: {cure}")
    expanded = Path(data.folder) / _within(path)
    if not expanded.exists():
        raise InputError(f"{expanded} does not exist: {cure}")
    return str(expanded)


def _within(path: str) -> str:
    return path.removeprefix(FOLDER).lstrip("/")


def _expected(data: DataSettings) -> str:
    paths = [data.train, *data.held_out().values(), *data.databases]
    return ", ".join(_within(path) for path in paths if path.startswith(FOLDER))
