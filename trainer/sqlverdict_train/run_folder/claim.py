"""Taking a folder for a run, without ever writing over someone's files or another run.

A folder with training in it takes only a recipe that gives the same result. Starting afresh
removes only the files that a run wrote.
"""

import fcntl
import json
import re
import shlex
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_args

import tomli_w

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.files import make_folder, sync
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.loading import saved_tables
from sqlverdict_train.config.sections import Training
from sqlverdict_train.kinds.base import DATA_KEYS
from sqlverdict_train.run_folder import control, storage
from sqlverdict_train.run_folder.changes import (
    as_begun,
    describe_changes,
    describe_control_changes,
    flatten,
    keep_bundled,
)
from sqlverdict_train.run_folder.checkpoints import (
    last_checkpoint,
    model_card,
    remove,
    weight_files,
)
from sqlverdict_train.run_folder.layout import FORMAT, MODEL_MARKERS, RunFolder, holds_model
from sqlverdict_train.run_folder.saved_models import predated_keys
from sqlverdict_train.run_folder.state import logging_to

_WEIGHT_FOLDERS = re.compile(r"(checkpoint-[0-9]+|model)(\.partial)?")
_STAGE_LOGS = (
    "tensorboard/events.out.tfevents.*",
    "runs/*/events.out.tfevents.*",
    "completions/completions_*.parquet",
)


def has_training(folder: RunFolder) -> bool:
    """Whether the folder holds work worth keeping. Until it does, any recipe may start there."""
    stages = map(folder.stage, get_args(Training))
    return (
        folder.summary.exists()
        or holds_model(folder.model)
        or any(holds_model(stage / "model") or last_checkpoint(stage) for stage in stages)
    )


def is_finished(folder: RunFolder, *, with_control: bool = False) -> bool:
    if with_control:
        return control.is_summarised(folder) and control.has_begun(folder)
    return not storage.is_blank(folder.summary)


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
        if fresh:
            _check_links(folder)
    # A new RunFolder, so that the caller's does not remember a recipe that is about to change.
    elif changes := describe_changes(RunFolder(folder.path).recipe, as_begun(folder, recipe)):
        resume = shlex.join(["sqlverdict", "train", str(folder.config), "--out", str(folder.path)])
        raise InputError(
            f"{folder.path} holds a run of a different recipe:\n{changes}\n"
            f"Its own config.toml resumes it: {resume}\n"
            f"To discard it, add --fresh; to keep it, choose another --out.{_reuse(folder)}"
        )
    elif control.has_begun(folder):
        saved = RunFolder(folder.path).recipe
        if changes := describe_control_changes(saved, as_begun(folder, recipe)):
            raise InputError(
                f"{folder.path} holds a control with other options:\n{changes}\n"
                f"Give it the options that it began with, or {control.how_to_redo(folder)}."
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
        with _refusal_explained(folder):
            make_folder(folder.path)
            # Never replaced, or two runs that start together could each lock a file of their own.
            marker = stack.enter_context(folder.marker.open("ab", buffering=0))
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if storage.is_blank(folder.marker):
            marker.truncate(0)
            marker.write(f"{json.dumps({'format': FORMAT}, indent=2)}\n".encode())
            sync(folder.marker)
            sync(folder.path)
        yield


def check_lock(folder: RunFolder) -> None:
    """Raise what `lock_folder` would, and leave nothing behind."""
    with _refusal_explained(folder):
        if folder.marker.exists():
            with folder.marker.open("ab") as marker:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        else:
            nearest = next(filter(Path.exists, (folder.path, *folder.path.parents)))
            tempfile.TemporaryFile(dir=nearest).close()


@contextmanager
def _refusal_explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except BlockingIOError:
        raise InputError(
            f"another run is using {folder.path}: wait for it, or choose another --out"
        ) from None
    except OSError as error:
        raise _unusable(folder, error) from None


def adopt_recipe(folder: RunFolder, recipe: Recipe) -> None:
    """Save the recipe for the stages to read, in a folder that we hold."""
    recipe = folder.relocated(recipe)
    check_folder(folder, recipe)
    if not has_training(folder):
        remove(results(folder), below=folder.path)
        storage.write_text(folder.metrics, "")
        keep_bundled(folder, recipe)
        storage.write_text(folder.config, tomli_w.dumps(saved_tables(recipe)))
    elif (saved := RunFolder(folder.path).recipe) != (recipe := as_begun(folder, recipe)):
        tables = saved_tables(recipe)
        for key in predated_keys(saved.prompt):
            del tables["prompt"][key]  # Its prompts were written without them.
        if "merge" not in saved.lora.model_fields_set:
            del tables["lora"]["merge"]  # It was begun when every run merged its adapters.
        storage.write_text(folder.config, tomli_w.dumps(tables))


def _check_inputs_survive(folder: RunFolder, recipe: Recipe) -> None:
    removed = {*results(folder)}
    if holds_model(folder.model):
        removed.add(folder.path / MODEL_MARKERS[0])  # A run folder stands for its model.
    for key, value in flatten(recipe.model_dump(mode="json")):
        if isinstance(value, str) and removed & {Path(value, one) for one in ("", *MODEL_MARKERS)}:
            raise InputError(
                f"starting afresh in {folder.path} would remove {value}, which {key} names: "
                "choose another --out"
            )


def _check_links(folder: RunFolder) -> None:
    places = [folder.model]
    for stage in map(folder.stage, get_args(Training)):
        places += [stage / "model", *stage.glob("checkpoint-*")]
    if any(place.is_symlink() and holds_model(place) for place in places):
        raise linked_elsewhere(folder)


def linked_elsewhere(folder: RunFolder) -> InputError:
    return InputError(
        f"{folder.path} links to a model or checkpoint elsewhere, which --fresh leaves alone: "
        "remove the link, or choose another --out"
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
    if storage.is_blank(folder.marker):  # Just made, or on a full disk, or before a power cut.
        return
    try:
        found = storage.read_json(folder.marker, dict).get("format")
    except storage.DamagedFileError:  # Not even --fresh can tell that the folder is ours.
        found = None
    if not isinstance(found, int):
        raise InputError(f"{folder.marker} is damaged: choose another --out")
    folder.require_format(found, ", or choose another --out")


def results(folder: RunFolder) -> list[Path]:
    """All that we wrote but the marker, recipe, log, times and state. The latest comes first."""
    splits = _splits(folder)
    stages: tuple[Training, ...] = get_args(Training)
    files = [folder.summary, folder.report, folder.spare_card, folder.node_status]
    files += [folder.predictions(model, split) for model in ("base", *stages) for split in splits]
    files += [*weight_files(folder.model), *weight_files(storage.partial(folder.model))]
    for stage in reversed(stages):
        files += _stage_files(folder.stage(stage))
    files += [folder.metrics, folder.samples, folder.task_counts, *map(folder.tasks, splits)]
    files += [*map(folder.left_out, splits), folder.overlap, folder.longest_prompt, folder.bundled]
    files.append(folder.control_times)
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
