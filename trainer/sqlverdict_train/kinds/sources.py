"""From the names in a recipe's `[data]` and `[gsm8k]` to tasks, problems and database paths."""

import math
import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.samples import sample_tasks
from sqlverdict.tasks.files import local_path, read_tasks
from sqlverdict.tasks.records import Task
from sqlverdict_train.config import FOLDER, SAMPLES, DataSettings, Recipe
from sqlverdict_train.kinds.problems import Problem, read_problems

#: The set that SFT takes in place of `train`. No name in `data.extra_tests` has a dot.
SFT_SET = "train.sft"
_SPLITS = {"train": "train", SFT_SET: "train", "validation": "validation", "test": "test"}


@dataclass(frozen=True)
class TaskSet:
    """One set of a run, such as `train`. Either kind may be absent."""

    #: The recipe key that names the tasks.
    key: str
    tasks: list[Task]
    problems: list[Problem]


def needs_server(recipe: Recipe) -> bool:
    """Whether any of the run's tasks is text-to-SQL."""
    return bool(_sql_sources(recipe.data))


def has_validation(recipe: Recipe) -> bool:
    """Whether the run has `tasks/validation.jsonl`."""
    return "validation" in set_names(recipe)


def held_out_sets(recipe: Recipe) -> list[str]:
    """The sets that the last stage evaluates on: `test`, then `data.extra_tests`."""
    return ["test", *recipe.data.extra_tests]


def set_names(recipe: Recipe) -> list[str]:
    """Every set that `prepare` writes, each as `tasks/NAME.jsonl`."""
    return list(dict.fromkeys([*_sql_sources(recipe.data), *_gsm8k_sources(recipe)]))


def sft_set(recipe: Recipe) -> str:
    return SFT_SET if recipe.data.sft else "train"


def read_sets(recipe: Recipe) -> dict[str, TaskSet]:
    """Every set of the recipe, of both kinds. It needs neither a server nor torch."""
    for name in ("train", "test"):
        if name not in set_names(recipe):
            raise InputError(f"bad recipe: no {name} set: set data.{name} or gsm8k.{name}")
    tasks, problems = read_splits(recipe.data), _read_problems(recipe)
    if SFT_SET in tasks:
        problems[SFT_SET] = problems.get("train", [])
    return {
        name: TaskSet(_key(name), tasks.get(name, []), problems.get(name, []))
        for name in set_names(recipe)
    }


def task_file(source: str) -> Path:
    """A path, or the bundled file that `samples:SPLIT` names."""
    return (
        sample_tasks(source.removeprefix(SAMPLES)) if source.startswith(SAMPLES) else Path(source)
    )


def read_splits(data: DataSettings) -> dict[str, list[Task]]:
    """The SQL tasks for training under `train`, and each other set under its name."""
    return {
        name: read_source(_expand(data, source), data.columns, _SPLITS.get(name, "test"))
        for name, source in _sql_sources(data).items()
    }


def read_source(source: str, columns: Mapping[str, str], split: str) -> list[Task]:
    """`split` is taken from a data set that has several, unless `source` names another."""
    if source.startswith(SAMPLES):
        return read_tasks(task_file(source))  # The user's columns are not the samples'.
    return read_tasks(source, columns, default_split=split)


def database_paths(data: DataSettings) -> list[Path]:
    return [Path(_expand(data, path)) for path in data.databases]


def local_databases(data: DataSettings) -> list[Path]:
    """Where to look for column descriptions. With `--server`, the databases may be elsewhere."""
    with suppress(InputError):
        return database_paths(data)
    return []


def expand_folder(data: DataSettings, path: str) -> str:
    """With `data.folder` in place of `{folder}`, whether or not the result exists."""
    return str(Path(data.folder) / _within(path)) if path.startswith(FOLDER) else path


def _sql_sources(data: DataSettings) -> dict[str, str]:
    sources = {"train": data.train, SFT_SET: data.sft, "validation": data.validation}
    return {name: source for name, source in (sources | data.held_out()).items() if source}


def _gsm8k_sources(recipe: Recipe) -> dict[str, str]:
    sources = {name: getattr(recipe.gsm8k, name) for name in ("train", "validation", "test")}
    return {name: source for name, source in sources.items() if source}


def _key(name: str) -> str:
    return f"data.{name.removeprefix('train.')}" if name in _SPLITS else f"data.extra_tests.{name}"


def _read_problems(recipe: Recipe) -> dict[str, list[Problem]]:
    settings, sources = recipe.gsm8k, _gsm8k_sources(recipe)
    # GSM8K has no validation split of its own.
    held_back = settings.validation_size if settings.validation == settings.train else 0
    sets = {
        name: read_problems(_expand(recipe.data, source, f"gsm8k.{name}"), name)
        for name, source in sources.items()
        if not (name == "validation" and held_back)
    }
    if train := sets.get("train"):
        if held_back >= len(train):
            raise InputError(
                f"gsm8k.validation_size is {held_back} and gsm8k.train has only {len(train)} "
                "problems: lower it, or give gsm8k.validation a file of its own"
            )
        order = random.Random(recipe.seed).sample(range(len(train)), len(train))
        if held_back:
            sets["validation"] = [train[index] for index in sorted(order[:held_back])]
        # Rounded first, because 0.07 * 100 is a little over 7.
        count = max(1, math.ceil(round(settings.share * (len(train) - held_back), 6)))
        sets["train"] = [train[index] for index in sorted(order[held_back:][:count])]
    return sets


def _expand(data: DataSettings, path: str, wanted: str = "") -> str:
    if not path.startswith(FOLDER):
        return path
    cure = f"add --set data.folder=PATH, naming the folder that holds {wanted or _expected(data)}"
    if not data.folder:
        raise InputError(f"data.folder is not set: {cure}")
    expanded = expand_folder(data, path)
    if not local_path(expanded).exists():
        raise InputError(f"{expanded} does not exist: {cure}")
    return expanded


def _within(path: str) -> str:
    return path.removeprefix(FOLDER).lstrip("/")


def _expected(data: DataSettings) -> str:
    paths = [*_sql_sources(data).values(), *data.databases]
    return ", ".join(_within(path) for path in paths if path.startswith(FOLDER))
