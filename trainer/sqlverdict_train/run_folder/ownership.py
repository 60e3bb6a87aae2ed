"""Which files in a run folder are ours. Nothing else there is ever removed."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

from sqlverdict_train.config import Stage
from sqlverdict_train.kinds.sources import SFT_SET
from sqlverdict_train.run_folder.layout import RunFolder, holds_model
from sqlverdict_train.run_folder.manifest import SEAL, sealed_files
from sqlverdict_train.run_folder.storage import DamagedFileError, partial, read_json

# Without these a folder is neither a checkpoint nor a model, so they are removed first.
_VOUCHERS = ("trainer_state.json", "config.json")
# What the libraries and we write into a folder of weights, for one that has no seal to ask.
_WEIGHT_FILES = re.compile(
    r"(config|generation_config|adapter_config|trainer_state|entropy_ctrl_state)\.json"
    r"|(adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|\.tmp\w{6}"
    r"|(tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab)\.json"
    r"|(tokenizer|spiece)\.model|(merges|vocab)\.txt|chat_template\.jinja"
    r"|(training_args|optimizer|pytorch_model_fsdp)\.bin|(optimizer|scheduler|scaler)\.pt"
    r"|rng_state(_\d+)?\.pth|sqlverdict(-[\w-]+)?\.(json|pt)(\.partial)?"
)
_WEIGHT_FOLDERS = re.compile(r"(checkpoint-[0-9]+|model)(\.partial)?")
_MODEL_CARD = re.compile(rb"\A---\n.*?^- trl$.*?^---$", re.DOTALL | re.MULTILINE)
_STAGE_LOGS = (
    "tensorboard/events.out.tfevents.*",
    "runs/*/events.out.tfevents.*",
    "completions/completions_*.parquet",
)


def weight_files(folder: Path) -> list[Path]:
    """Our files in a checkpoint or a model."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    if sealed := sealed_files(folder):
        files = [*sealed, folder / SEAL]
    elif folder.name == "model" and not holds_model(folder):
        files = []  # What is left after an earlier removal.
    else:
        files = [path for path in folder.iterdir() if _WEIGHT_FILES.fullmatch(path.name)]
        files += _model_card(folder)
    return sorted(files, key=lambda path: path.name not in _VOUCHERS)


def remove_weights(folder: Path) -> None:
    remove(weight_files(folder), below=folder.parent)
    with suppress(OSError):
        folder.rmdir()


def results(folder: RunFolder) -> list[Path]:
    """All that we wrote but the marker, the recipe and the log. The latest work comes first."""
    splits = _splits(folder)
    stages: tuple[Stage, ...] = get_args(Stage)
    files = [folder.summary, folder.report, folder.orders]
    files += [folder.predictions(model, split) for model in ("base", *stages) for split in splits]
    files += [*weight_files(folder.model), *weight_files(partial(folder.model))]
    for stage in reversed(stages):
        files += _stage_files(folder.stage(stage))
    files += [folder.metrics, folder.samples, folder.task_counts, *map(folder.tasks, splits)]
    return [path for file in files for path in (file, partial(file)) if path.is_file()]


def remove(files: Iterable[Path], *, below: Path) -> None:
    """Remove `files`, and the folders under `below` that this leaves empty."""
    for path in files:
        if not path.is_dir():
            path.unlink(missing_ok=True)
        with suppress(OSError):
            for parent in path.relative_to(below).parents[:-1]:
                (below / parent).rmdir()


def _stage_files(stage_folder: Path) -> Iterator[Path]:
    for path in sorted(stage_folder.glob("*"), reverse=True):
        if _WEIGHT_FOLDERS.fullmatch(path.name):
            yield from weight_files(path)
    for pattern in _STAGE_LOGS:
        yield from stage_folder.glob(pattern)
    yield from _model_card(stage_folder)


def _model_card(folder: Path) -> list[Path]:
    """TRL and PEFT write one, under a name that people use too."""
    path = folder / "README.md"
    return [path] if path.is_file() and _MODEL_CARD.match(path.read_bytes()) else []


def _splits(folder: RunFolder) -> list[str]:
    """Read leniently: starting afresh is the cure for a damaged file."""
    names = {"train", SFT_SET, "validation", "test"}
    with suppress(OSError, DamagedFileError):
        names.update(read_json(folder.task_counts, dict))
    with suppress(OSError, ValueError, LookupError, TypeError):
        names.update(tomllib.loads(folder.config.read_text("utf-8"))["data"]["extra_tests"])
    return sorted(name for name in map(str, names) if re.fullmatch(r"[\w.-]+", name))
