"""Checkpoints and saved models: which can be resumed from, and which of their files are ours.

The last file written in each is its manifest, which lists the others with their sizes. They are
on the disk before it is begun. No file but ours is ever removed.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter

from sqlverdict.files import sync
from sqlverdict_train.progress import advanced
from sqlverdict_train.run_folder.layout import MODEL_MARKERS, holds_model
from sqlverdict_train.run_folder.storage import (
    END_BYTES,
    DamagedFileError,
    partial,
    read_json,
    write_json,
    write_text,
)

#: A key that we add to `trainer_state.json`, to say that a manifest is to follow it.
MANIFEST_FOLLOWS = "sqlverdict_seal_follows"
MANIFEST = "sqlverdict-files.json"
_SIZES = TypeAdapter(dict[str, int])

# Without these a folder is neither a checkpoint nor a model, so they are removed first.
_MARKERS = ("trainer_state.json", *MODEL_MARKERS)
# People edit the model card and the prompt settings, and resuming reads neither.
_CARD = "README.md"
_EDITABLE = (_CARD, "sqlverdict.json")
# What the libraries and we write into a folder of weights, for one that has no manifest to ask.
_WEIGHT_FILES = re.compile(
    r"(config|generation_config|adapter_config|trainer_state|entropy_ctrl_state)\.json"
    r"|(adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|\.tmp\w{6}"
    r"|(tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab)\.json"
    r"|(tokenizer|spiece)\.model|(merges|vocab)\.txt|chat_template\.jinja"
    r"|(training_args|optimizer|pytorch_model_fsdp)\.bin|(optimizer|scheduler|scaler)\.pt"
    r"|rng_state(_\d+)?\.pth|sqlverdict(-[\w-]+)?\.(json|pt)(\.partial)?"
)
_MODEL_CARD = re.compile(rb"\A---\n.*?^- trl$.*?^---$", re.DOTALL | re.MULTILINE)
# Ends our own model card, with the digest of all before it.
_SIGNATURE = "\n<!-- sqlverdict rewrites this card until you edit it. {} -->\n"


@dataclass(frozen=True, order=True)
class Checkpoint:
    step: int
    path: Path

    def is_complete(self) -> bool:
        """Transformers' own search accepts any folder of the right name."""
        try:
            state = read_json(self.path / "trainer_state.json", dict)
            if state["global_step"] != self.step:
                return False
            if listed := manifest_files(self.path):
                needed = [path for path in listed if path.name not in _EDITABLE]
                fits = all(path.stat().st_size == listed[path] for path in needed)
                return fits and not any(map(_is_zeroed, needed))
            # An earlier release used one process, which wrote the state last.
            is_older = MANIFEST_FOLLOWS not in state.get("stateful_callbacks", {})
            return is_older and not any(map(_is_zeroed, weight_files(self.path)))
        except (FileNotFoundError, DamagedFileError, KeyError, TypeError):
            return False


def _is_zeroed(path: Path) -> bool:
    """An earlier release did not flush, and some disks only claim to. The size is right then."""
    is_ours = _WEIGHT_FILES.fullmatch(path.name) and path.name not in _EDITABLE
    if not is_ours or path.suffix not in (".safetensors", ".pt", ".pth", ".bin", ".json"):
        return False
    with path.open("rb") as file:
        start = file.read(END_BYTES)
        file.seek(-len(start), os.SEEK_END)
        return not any(start) or (path.suffix != ".safetensors" and not any(file.read()))


def _checkpoints(stage_folder: Path) -> list[Checkpoint]:
    return [
        Checkpoint(int(match[1]), path)
        for path in stage_folder.glob("checkpoint-*")
        if (match := re.fullmatch(r"checkpoint-([0-9]+)", path.name)) and path.is_dir()
    ]


def last_checkpoint(stage_folder: Path) -> Checkpoint | None:
    return next(filter(Checkpoint.is_complete, sorted(_checkpoints(stage_folder))[::-1]), None)


def remove_incomplete(stage_folder: Path) -> None:
    for checkpoint in _checkpoints(stage_folder):
        if not checkpoint.is_complete():
            remove_weights(checkpoint.path)


def prune(stage_folder: Path, keep: int, best_step: int | None = None) -> None:
    """Leave `keep` complete checkpoints, among them always the newest and the best."""
    complete = sorted(filter(Checkpoint.is_complete, _checkpoints(stage_folder)))
    spare = [checkpoint for checkpoint in complete[:-1] if checkpoint.step != best_step]
    for checkpoint in spare[: max(len(complete) - keep, 0)]:
        remove_weights(checkpoint.path)


def snapshot(folder: Path) -> dict[Path, int]:
    """The files below `folder`, each with the time at which it was written."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def write_manifest(folder: Path, earlier: Mapping[Path, int]) -> None:
    """List the files in `folder`, but for those of an `earlier` snapshot, which are not ours."""
    ours = sorted(path for path, time in snapshot(folder).items() if earlier.get(path) != time)
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in ours}
    sizes.pop(MANIFEST, None)
    folders = {folder / parent for name in sizes for parent in Path(name).parents}
    for path in (*ours, *sorted(folders, reverse=True), folder.parent):
        sync(path)
        advanced()
    write_json(folder / MANIFEST, sizes)


def manifest_files(folder: Path) -> dict[Path, int] | None:
    """Each listed file with its size. None without a manifest, or with a damaged one."""
    try:
        sizes = _SIZES.validate_json((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    names = map(PurePosixPath, sizes)
    if not sizes or any(name.is_absolute() or ".." in name.parts for name in names):
        return None
    return {folder / name: size for name, size in sizes.items()}


def weight_files(folder: Path) -> list[Path]:
    """Our files in a checkpoint or a model."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    if listed := manifest_files(folder):
        files = [*listed, folder / MANIFEST]
        if folder.name == "model":
            files = [path for path in files if path != folder / _CARD] + model_card(folder)
            files += filter(Path.exists, [partial(folder / _CARD)])
    elif folder.name == "model" and not holds_model(folder):
        files = []  # What is left after an earlier removal.
    else:
        files = [path for path in folder.iterdir() if _WEIGHT_FILES.fullmatch(path.name)]
        files += model_card(folder)
    return sorted(files, key=lambda path: path.name not in _MARKERS)


def remove_weights(folder: Path) -> None:
    remove(weight_files(folder), below=folder.parent)
    with suppress(OSError):
        folder.rmdir()


def remove(files: Iterable[Path], *, below: Path) -> None:
    """Remove `files` for good, and the folders under `below` that this leaves empty."""
    folders: set[Path] = set()
    for path in files:
        folders.update(parent for parent in path.parents if parent.is_relative_to(below))
        if not path.is_dir():
            path.unlink(missing_ok=True)
        with suppress(OSError):
            for parent in path.relative_to(below).parents[:-1]:
                (below / parent).rmdir()
    # Else a power cut could bring an old run's checkpoint back under a new run's recipe.
    for folder in filter(Path.is_dir, folders):
        sync(folder)


def model_card(folder: Path) -> list[Path]:
    """The card as TRL, PEFT or we wrote it. People edit it, and use its name for their own."""
    path = folder / _CARD
    if not path.is_file():
        return []
    text = path.read_bytes()
    if text.endswith(_signature(text[: -len(_signature(b""))])):
        return [path]
    if listed := manifest_files(folder):
        return [path] if listed.get(path) == len(text) else []
    return [path] if _MODEL_CARD.match(text) else []


def replace_model_card(folder: Path, text: str) -> bool:
    """False, with nothing changed, if the card there is the user's."""
    path = folder / _CARD
    if os.path.lexists(path) and not model_card(folder):
        return False
    write_text(path, text + _signature(text.encode(errors="backslashreplace")).decode())
    if (listed := manifest_files(folder)) and listed.pop(path, None) is not None:
        sizes = {one.relative_to(folder).as_posix(): size for one, size in listed.items()}
        write_json(folder / MANIFEST, sizes)
    return True


def _signature(text: bytes) -> bytes:
    return _SIGNATURE.format(hashlib.sha256(text).hexdigest()[:16]).encode()
