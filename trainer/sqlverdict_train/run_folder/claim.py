"""Taking a folder for a run, without ever writing over someone's files or another run."""

import fcntl
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import tomli_w

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.run_folder.changes import as_begun, describe_changes, flatten
from sqlverdict_train.run_folder.checkpoints import last_checkpoint
from sqlverdict_train.run_folder.full_disk import lack_of_room, no_room_left
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder, holds_model
from sqlverdict_train.run_folder.ownership import remove, results
from sqlverdict_train.run_folder.saved_models import predates_descriptions
from sqlverdict_train.run_folder.storage import DamagedFileError, read_json, write_text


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
    elif changes := describe_changes(RunFolder(folder.path).recipe, recipe):
        resume = shlex.join(["sqlverdict", "train", str(folder.config), "--out", str(folder.path)])
        raise InputError(
            f"{folder.path} holds a run of a different recipe:\n{changes}\n"
            f"Its own config.toml resumes it, even if a bundled recipe has changed: {resume}\n"
            f"To discard it, add --fresh; to keep it, choose another --out.{_reuse(folder)}"
        )


@contextmanager
def claim_folder(folder: RunFolder, recipe: Recipe) -> Iterator[None]:
    """Hold the folder for this process, with `recipe` saved in it."""
    with lock_folder(folder):
        adopt_recipe(folder, recipe)
        yield


@contextmanager
def lock_folder(folder: RunFolder) -> Iterator[None]:
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        # Never replaced, or two runs that start together could each lock a file of their own.
        lock = os.open(folder.marker, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise _unusable(folder, error) from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another run is using {folder.path}: wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise _unusable(folder, error) from None
        if not os.fstat(lock).st_size:
            os.write(lock, f"{json.dumps({'format': FORMAT}, indent=2)}\n".encode())
        yield
    finally:
        os.close(lock)


def adopt_recipe(folder: RunFolder, recipe: Recipe) -> None:
    """Save the recipe for the stages to read, in a folder that we hold."""
    check_folder(folder, recipe)
    if has_training(folder):
        recipe = as_begun(RunFolder(folder.path).recipe, recipe)
    tables = recipe.model_dump(mode="json")
    if not has_training(folder):
        remove(results(folder), below=folder.path)
        write_text(folder.metrics, "")
    elif (saved := RunFolder(folder.path).recipe) == recipe:
        return
    elif predates_descriptions(saved.prompt):
        del tables["prompt"]["descriptions"]  # Its prompts were written without them.
    write_text(folder.config, tomli_w.dumps(tables))


def _check_inputs_survive(folder: RunFolder, recipe: Recipe) -> None:
    doomed = {*results(folder)}
    if holds_model(folder.model):
        doomed.add(folder.path / "config.json")  # A run folder stands for its model.
    for key, value in flatten(recipe.model_dump(mode="json")):
        if isinstance(value, str) and doomed & {Path(value), Path(value, "config.json")}:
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
    if cause := lack_of_room(error):
        return no_room_left(folder.path, cause)
    return InputError(f"cannot use {folder.path} ({error.strerror}): choose another --out")


def _check_format(folder: RunFolder) -> None:
    if not folder.marker.stat().st_size:  # Just made, or made on a full disk.
        return
    try:
        found = read_json(folder.marker, dict).get("format")
    except DamagedFileError:  # Not even --fresh can tell that the folder is ours.
        found = None
    if not isinstance(found, int):
        raise InputError(f"{folder.marker} is damaged: choose another --out")
    if found != FORMAT:
        raise InputError(
            f"{folder.path} is a run of format {found}, and this version reads format {FORMAT}: "
            "use the sqlverdict that wrote it, or choose another --out"
        )
