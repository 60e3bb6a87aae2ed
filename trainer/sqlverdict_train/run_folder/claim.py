"""Taking a folder for a run, without ever writing over someone's files or another run.

A folder with training in it takes only a recipe that gives the same result. Starting afresh
removes only the files that a run wrote.
"""

import fcntl
import json
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

import tomli_w

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.config.loading import saved_tables
from sqlverdict_train.kinds.base import DATA_KEYS
from sqlverdict_train.run_folder import storage
from sqlverdict_train.run_folder.checkpoints import (
    last_checkpoint,
    model_card,
    remove,
    weight_files,
)
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder, holds_model
from sqlverdict_train.run_folder.saved_models import predates_descriptions
from sqlverdict_train.run_folder.state import logging_to

_WEIGHT_FOLDERS = re.compile(r"(checkpoint-[0-9]+|model)(\.partial)?")
_STAGE_LOGS = (
    "tensorboard/events.out.tfevents.*",
    "runs/*/events.out.tfevents.*",
    "completions/completions_*.parquet",
)

#: These cannot alter a run's result.
_CHANGEABLE_TABLES = ("retry.", "report.", "launch.", "hooks.warnings.", "hooks.dead_run.")
_CHANGEABLE_OPTIONS = (
    "report_to",
    "run_name",
    "save_total_limit",
    "vllm_group_port",
    "vllm_server_base_url",
    "vllm_server_host",
    "vllm_server_port",
    "vllm_server_timeout",
)
_SMOKE_SCORES = {"no_sql": -0.2, "rejected": -0.1, "mismatch": 0.2}
#: What the bundled `smoke` scored in an earlier release. Its command still resumes such a run.
_EARLIER_SMOKE_SCORES = _SMOKE_SCORES | {"coincidence": 0.2}


def has_training(folder: RunFolder) -> bool:
    """Whether the folder holds work worth keeping. Until it does, any recipe may start there."""
    stages = map(folder.stage, get_args(Stage))
    return (
        folder.summary.exists()
        or holds_model(folder.model)
        or any(holds_model(stage / "model") or last_checkpoint(stage) for stage in stages)
    )


def check_folder(folder: RunFolder, recipe: Recipe, *, fresh: bool = False) -> None:
    """Raise unless this recipe may start or resume here. Writes nothing."""
    try:
        if not folder.path.exists():
            return
        if folder.marker.exists():
            _check_format(folder)
        elif any(folder.path.iterdir()):
            raise InputError(
                f"{folder.path} is not empty and is not a sqlverdict run: choose another --out"
            )
    except OSError as error:
        raise _unusable(folder, error) from None
    if fresh or not has_training(folder):
        _check_inputs_survive(folder, recipe)
    # A new RunFolder, so that the caller's does not remember a recipe that is about to change.
    elif changes := describe_changes(RunFolder(folder.path).recipe, folder.relocated(recipe)):
        resume = shlex.join(["sqlverdict", "train", str(folder.config), "--out", str(folder.path)])
        raise InputError(
            f"{folder.path} holds a run of a different recipe:\n{changes}\n"
            f"Its own config.toml resumes it, even if a bundled recipe has changed: {resume}\n"
            f"To discard it, add --fresh; to keep it, choose another --out.{_reuse(folder)}"
        )


@contextmanager
def claim_folder(folder: RunFolder, recipe: Recipe) -> Iterator[None]:
    """Hold the folder for this process, with `recipe` saved in it and its log kept."""
    with lock_folder(folder):
        adopt_recipe(folder, recipe)
        with logging_to(folder):
            yield


@contextmanager
def lock_folder(folder: RunFolder) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            # Never replaced, or two runs that start together could each lock a file of their own.
            marker = stack.enter_context(folder.marker.open("ab", buffering=0))
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another run is using {folder.path}: wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise _unusable(folder, error) from None
        if not folder.marker.stat().st_size:
            marker.write(f"{json.dumps({'format': FORMAT}, indent=2)}\n".encode())
        yield


def adopt_recipe(folder: RunFolder, recipe: Recipe) -> None:
    """Save the recipe for the stages to read, in a folder that we hold."""
    recipe = folder.relocated(recipe)
    check_folder(folder, recipe)
    if not has_training(folder):
        remove(results(folder), below=folder.path)
        storage.write_text(folder.metrics, "")
        storage.write_text(folder.config, tomli_w.dumps(saved_tables(recipe)))
    elif (saved := RunFolder(folder.path).recipe) != (recipe := as_begun(saved, recipe)):
        tables = saved_tables(recipe)
        if predates_descriptions(saved.prompt):
            del tables["prompt"]["descriptions"]  # Its prompts were written without them.
        storage.write_text(folder.config, tomli_w.dumps(tables))


def _check_inputs_survive(folder: RunFolder, recipe: Recipe) -> None:
    removed = {*results(folder)}
    if holds_model(folder.model):
        removed.add(folder.path / "config.json")  # A run folder stands for its model.
    for key, value in flatten(recipe.model_dump(mode="json")):
        if isinstance(value, str) and removed & {Path(value), Path(value, "config.json")}:
            raise InputError(
                f"starting afresh in {folder.path} would remove {value}, which {key} names: "
                "choose another --out"
            )


def _reuse(folder: RunFolder) -> str:
    """After a failure in GRPO, the changed options must not cost a second SFT."""
    model = folder.stage("sft") / "model"
    if not holds_model(model):
        return ""
    setting = shlex.quote(f"model.name={model}")
    return f" To go on from this run's SFT model there, add: --set stages=grpo --set {setting}"


def _unusable(folder: RunFolder, error: OSError) -> SqlVerdictError:
    if cause := storage.lack_of_room(error):
        return storage.no_room_left(folder.path, cause)
    return InputError(f"cannot use {folder.path} ({error.strerror}): choose another --out")


def _check_format(folder: RunFolder) -> None:
    if not folder.marker.stat().st_size:  # Just made, or made on a full disk.
        return
    try:
        found = storage.read_json(folder.marker, dict).get("format")
    except storage.DamagedFileError:  # Not even --fresh can tell that the folder is ours.
        found = None
    if not isinstance(found, int):
        raise InputError(f"{folder.marker} is damaged: choose another --out")
    folder.require_format(found, ", or choose another --out")


def results(folder: RunFolder) -> list[Path]:
    """All that we wrote but the marker, recipe, log and state. The latest work comes first."""
    splits = _splits(folder)
    stages: tuple[Stage, ...] = get_args(Stage)
    files = [folder.summary, folder.report, folder.node_status]
    files += [folder.predictions(model, split) for model in ("base", *stages) for split in splits]
    files += [*weight_files(folder.model), *weight_files(storage.partial(folder.model))]
    for stage in reversed(stages):
        files += _stage_files(folder.stage(stage))
    files += [folder.metrics, folder.samples, folder.task_counts, *map(folder.tasks, splits)]
    return [path for file in files for path in (file, storage.partial(file)) if path.is_file()]


def _stage_files(stage_folder: Path) -> Iterator[Path]:
    for path in sorted(stage_folder.glob("*"), reverse=True):
        if _WEIGHT_FOLDERS.fullmatch(path.name):
            yield from weight_files(path)
    for pattern in _STAGE_LOGS:
        yield from stage_folder.glob(pattern)
    yield from model_card(stage_folder)


def _splits(folder: RunFolder) -> list[str]:
    """Read leniently: starting afresh is the cure for a damaged file."""
    names = set(DATA_KEYS)
    with suppress(OSError, storage.DamagedFileError):
        names.update(storage.read_json(folder.task_counts, dict))
    with suppress(OSError, ValueError, LookupError, TypeError):
        names.update(tomllib.loads(folder.config.read_text("utf-8"))["data"]["extra_tests"])
    return sorted(name for name in map(str, names) if re.fullmatch(r"[\w.-]+", name))


def as_begun(old: Recipe, new: Recipe) -> Recipe:
    """`new`, with the scores of `old` where they differ only as two releases of `smoke` do."""
    if (dict(old.reward.scores), dict(new.reward.scores)) != (_EARLIER_SMOKE_SCORES, _SMOKE_SCORES):
        return new
    reward = new.reward.model_copy(update={"scores": old.reward.scores})
    return new.model_copy(update={"reward": reward})


def describe_changes(old: Recipe, new: Recipe) -> str:
    """A line for each key, or nothing if `new` can carry on the work of `old`."""
    before, after = _fixed_keys(old), _fixed_keys(as_begun(old, new))
    return "\n".join(
        f"  {key}: {_show(before.get(key))} -> {_show(after.get(key))}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    )


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _fixed_keys(recipe: Recipe) -> dict[str, object]:
    everything = flatten(recipe.model_dump(mode="json"))
    values = {key: value for key, value in everything if not key.startswith(_CHANGEABLE_TABLES)}
    for option in _CHANGEABLE_OPTIONS:
        values.pop(f"sft.{option}", None)
        values.pop(f"grpo.{option}", None)
    launch = recipe.launch
    return values | {
        # The batch and the checkpoints depend on how many processes there are, but not on where.
        "launch.processes (on all nodes)": launch.world_size,
        "launch.strategy": launch.strategy,
        "launch.rollout.vllm": launch.rollout.vllm,
    }


def _show(value: object) -> str:
    return "(unset)" if value is None else json.dumps(value, ensure_ascii=False)
