"""A run's files: writes that a crash cannot leave half done, and failures that name the file."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError


class DamagedFileError(InputError):
    """A file that a run wrote no longer holds what it wrote."""


def damaged(path: Path, problem: object) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is damaged ({problem}): restore it, start again with --fresh, or choose another "
        "--out"
    )


@contextmanager
def file_errors_explained() -> Iterator[None]:
    """Even asking whether a path exists raises, if it is too long or in a closed folder."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(f"cannot use {error.filename}: {error.strerror}") from None


def partial(path: Path) -> Path:
    """Where `path` is built before it is renamed into place."""
    return path.with_name(f"{path.name}.partial")


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A lone surrogate becomes its escape, which is valid JSON.
    partial(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    partial(path).replace(path)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def read_json(path: Path, kind: type = object) -> Any:
    return _parse(path, path.read_bytes(), kind)


def read_jsonl(path: Path) -> list[Any]:
    """The whole lines of a file. One that a crash cut short has no newline, and is left out."""
    return [_parse(path, line, dict) for line in path.read_bytes().split(b"\n")[:-1]]


def _parse(path: Path, text: bytes, kind: type) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    if not isinstance(value, kind):
        raise damaged(path, f"expected a {kind.__name__}, found {type(value).__name__}")
    return value
