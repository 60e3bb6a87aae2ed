"""Hugging Face data sets, by name or folder. `datasets` is optional, so it is imported on use."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.tasks.formats.parquet import import_extra

log = logging.getLogger(__name__)

#: Starts the name of a data set, as in `hf:xlangai/spider:validation`.
HUB = "hf:"

_OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Version numbers aside, a name with a dot in it is more likely a file's.
_FILE_SUFFIX = re.compile(r"\.[a-z]\w*$", re.IGNORECASE)
_SAVED_MARKS = ("dataset_dict.json", "state.json")
_OWN_READERS = (".json", ".jsonl", ".csv", ".tsv", ".parquet")


class DataSet(NamedTuple):
    name: str
    config: str | None = None
    split: str | None = None


def is_hub_name(source: str, base: Path = Path()) -> bool:
    """Whether it names a data set on the hub, and not a path that starts at `base`."""
    name = source.partition(":")[0]
    # A path is taken to be mistyped if it ends like a file or its first folder exists.
    return source.startswith(HUB) or bool(
        _OWNER_AND_NAME.fullmatch(name)
        and not _FILE_SUFFIX.search(name)
        and not os.path.lexists(base / name.partition("/")[0])
    )


def find_data_set(source: str) -> DataSet | None:
    """None for what can only be a file."""
    if os.path.exists(source):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return DataSet(source) if Path(source).is_dir() else None
    whole = source.removeprefix(HUB)
    for cuts in range(3):
        name, *parts = whole.rsplit(":", cuts)
        if os.path.isdir(name) or (is_hub_name(source) and name and ":" not in name):  # noqa: PTH112
            config, split = [None, None, *parts][-2:]
            if not source.startswith(HUB) and not Path(name).is_dir():
                log.warning(
                    "there is no file %s, so it is looked for on the Hugging Face hub", name
                )
            return DataSet(name, config or None, split or None)
    if source.startswith(HUB):
        raise InputError(f"{source}: expected hf:NAME, hf:NAME:SPLIT or hf:NAME:CONFIG:SPLIT")
    return None


def open_data_set(
    wanted: DataSet, default_split: str | None
) -> list[Path] | list[tuple[str, dict[str, Any]]]:
    """The split's files where our own readers know their format, or else its records."""
    if os.environ.get("HF_ENDPOINT") == "":  # The hub's client would take it for an address.
        del os.environ["HF_ENDPOINT"]
    datasets = import_extra("datasets", f"the Hugging Face data set {wanted.name}")
    folder = Path(wanted.name)
    try:
        if any((folder / mark).exists() for mark in _SAVED_MARKS):
            splits = datasets.load_from_disk(wanted.name)
            is_one = not isinstance(splits, Mapping)
            if wanted.config or (is_one and wanted.split not in (None, str(splits.split))):
                raise InputError(f"{wanted.name} has no such part; give the folder alone")
            if is_one:
                return _records(wanted.name, splits)
        else:
            if folder.is_dir():
                # `datasets` guesses types: it would read the text NA as null, and 007 as 7.
                files = datasets.load_dataset_builder(wanted.name, wanted.config).config.data_files
                paths = list(map(Path, files[_choose(wanted, files, default_split)]))
                if all(path.name.removesuffix(".gz").endswith(_OWN_READERS) for path in paths):
                    log.warning("%s: reading %s", folder, ", ".join(path.name for path in paths))
                    return paths
            splits = datasets.load_dataset(wanted.name, wanted.config)
        split = _choose(wanted, splits, default_split)
        return _records(f"{wanted.name}:{split}", splits[split])
    except InputError:
        raise
    except Exception as error:  # those of the hub's client, of Arrow and of YAML share no base
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        if folder.is_dir():
            problem, cure = "is a folder, but not a data set that loads", "name a task file in it"
        else:
            problem = "is no file or folder, and cannot be loaded from the Hugging Face hub"
            cure = "check the name and the connection, or download it and give its folder"
        raise InputError(f"{wanted.name} {problem} ({cause}); {cure}") from None


def _choose(wanted: DataSet, splits: Mapping[Any, Any], default: str | None) -> str:
    names = list(map(str, splits))
    split = wanted.split or (names[0] if len(names) == 1 else default)
    if split is None or split not in names:
        prefix = "" if Path(wanted.name).is_dir() else HUB
        example = ":".join(filter(None, (wanted.name, wanted.config, names[-1])))
        raise InputError(
            f"{wanted.name} has the splits {', '.join(names)}; name one, as in {prefix}{example}"
        )
    if not wanted.split and default not in (None, split):
        log.warning("%s has no %s split, so its only one, %s, is used", wanted.name, default, split)
    return split


def _records(name: str, rows: Any) -> list[tuple[str, dict[str, Any]]]:
    # A saved format would hide columns, or turn lists into tensors.
    return [(f"{name}, row {at}", row) for at, row in enumerate(rows.with_format(None), start=1)]
