"""Taking a folder for a run, without ever writing over someone's files or another run."""

import fcntl
import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

import tomli_w

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.runs.checkpoints import last_checkpoint
from sqlverdict_train.runs.folder import FORMAT, RunFolder
from sqlverdict_train.runs.storage import read_json, write_json, write_text


def has_training(folder: RunFolder) -> bool:
    """Whether the folder holds work worth keeping. Until it does, any recipe may start there."""
    stages = map(folder.stage, get_args(Stage))
    return (
        folder.summary.exists()
        or folder.model.exists()
        or any((stage / "model").exists() or last_checkpoint(stage) for stage in stages)
    )


def check_folder(folder: RunFolder, recipe: Recipe) -> None:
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
    # A new RunFolder, so that the caller's does not remember a recipe that is about to change.
    if has_training(folder) and (changes := _changes(RunFolder(folder.path).recipe, recipe)):
        raise InputError(
            f"{folder.path} holds a run of a different recipe:\n{changes}\n"
            f"Repeat the first command to resume it, or choose another --out.{_reuse(folder)}"
        )


@contextmanager
def claim_folder(folder: RunFolder, recipe: Recipe) -> Iterator[None]:
    """Hold the folder for this process, with `recipe` saved in it."""
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        if not folder.marker.exists():
            write_json(folder.marker, {"format": FORMAT})
        lock = folder.marker.open("r+")
    except OSError as error:
        raise _unusable(folder, error) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another run is using {folder.path}: wait for it, or choose another --out"
            ) from None
        check_folder(folder, recipe)
        if not has_training(folder):
            write_text(folder.metrics, "")
            write_text(folder.config, tomli_w.dumps(recipe.model_dump(mode="json")))
        yield


def _reuse(folder: RunFolder) -> str:
    """After a failure in GRPO, the changed options must not cost a second SFT."""
    model = folder.stage("sft") / "model"
    if not model.exists():
        return ""
    setting = shlex.quote(f"model.name={model}")
    return f" To go on from this run's SFT model there, add: --set stages=grpo --set {setting}"


def _unusable(folder: RunFolder, error: OSError) -> InputError:
    return InputError(f"cannot use {folder.path} ({error.strerror}): choose another --out")


def _check_format(folder: RunFolder) -> None:
    try:
        found = read_json(folder.marker)["format"]
    except (KeyError, TypeError):
        raise InputError(f"{folder.marker} is damaged: choose another --out") from None
    if found != FORMAT:
        raise InputError(
            f"{folder.path} is a run of format {found}, and this version reads format {FORMAT}: "
            "use the sqlverdict that wrote it, or choose another --out"
        )


def _changes(old: Recipe, new: Recipe) -> str:
    before, after = (dict(_flatten(recipe.model_dump(mode="json"))) for recipe in (old, new))
    return "\n".join(
        f"  {key}: {_show(before.get(key))} -> {_show(after.get(key))}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    )


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _show(value: object) -> str:
    return "(unset)" if value is None else json.dumps(value, ensure_ascii=False)
