"""A run's files: durable writes, and errors that name a damaged file or a full disk."""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.files import atomic_write, make_folder, sync

_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
# torch.save drops the system's reason. These are what it says when a write falls short.
_SHORT_WRITE = re.compile(r"PytorchStreamWriter failed writing|unexpected pos \d|iostream error")
_LEAST_FREE_BYTES = 64 << 10
#: No JSON, zip or safetensors file starts with this many zeros, and only the last ends so.
END_BYTES = 64


class DamagedFileError(InputError):
    """A file that a run wrote no longer holds what it wrote."""

    code = "damaged_file"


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


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder. After a power cut, `target` is whole or as it was before."""
    for path in (*source.rglob("*"), source):
        if path.is_file() or path.is_dir():
            sync(path)
    make_folder(target.parent)
    source.replace(target)
    for folder in dict.fromkeys((target.parent, source.parent)):
        sync(folder)


def write_text(path: Path, text: str) -> None:
    make_folder(path.parent)
    # One name for the draft, so that `--fresh` finds one that a kill left.
    with atomic_write(path, partial(path)) as draft:
        # A lone surrogate becomes its escape, which is valid JSON.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def is_blank(path: Path) -> bool:
    """Absent, empty or starting with zeros: what a power cut leaves of a file not yet flushed."""
    try:
        with path.open("rb") as file:
            return not any(file.read(END_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return True


def read_json(path: Path, kind: type = object) -> Any:
    return _parse(path, path.read_bytes(), kind)


def read_jsonl(path: Path) -> list[Any]:
    """The whole lines of a file. One that a crash cut short has no newline, and is left out."""
    return [_parse(path, line, dict) for line in path.read_bytes().split(b"\n")[:-1]]


def read_steps(path: Path) -> list[Any]:
    """As `read_jsonl`, for a file that is appended to, without what a power cut has torn.

    The file grows before its new blocks are written, and they may be written in any order.
    """
    lines = [line for line in path.read_bytes().split(b"\n")[:-1] if b"\0" not in line]
    try:
        json.loads(lines[-1] if lines else b"{}")
    except (ValueError, RecursionError):
        lines.pop()
    return [_parse(path, line, dict) for line in lines]


def _parse(path: Path, text: bytes, kind: type) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    if not isinstance(value, kind):
        raise damaged(path, f"expected a {kind.__name__}, found {type(value).__name__}")
    return value


class FullDiskError(SqlVerdictError):
    """Not retried: only the user can make room."""

    code = "disk_full"


def no_room_left(folder: Path, cause: str = _NO_ROOM[0]) -> FullDiskError:
    return FullDiskError(
        f"the disk is full: cannot write in {folder} ({cause}). Free some space, or move the "
        "folder to a larger disk; the same command then resumes from the last complete checkpoint."
    )


def lack_of_room(error: BaseException | None) -> str | None:
    """The system's words for it, if that is what `error` comes from."""
    # By text: safetensors and tokenizers raise their own classes, with no error number.
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    text = "\n".join(map(str, chain))
    if cause := next((words for words in _NO_ROOM if words in text), None):
        return cause
    return "a write fell short" if _SHORT_WRITE.search(text) else None


def is_full(folder: Path) -> bool:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    # Some network file systems report zero for everything.
    return usage.total > 0 and usage.free < _LEAST_FREE_BYTES


@contextmanager
def full_disk_explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except SqlVerdictError:
        raise
    except Exception as error:
        if cause := lack_of_room(error):
            # It may be another disk, such as that of the hub's cache.
            name = getattr(error, "filename", None)
            place = Path(name).parent if isinstance(name, str) else folder
            raise no_room_left(place, cause) from None
        if is_full(folder):
            raise no_room_left(folder) from None
        raise
