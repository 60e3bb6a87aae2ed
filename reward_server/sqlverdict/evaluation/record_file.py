"""A per-item file that is written as the work goes, so that an interruption loses little."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from sqlverdict.errors import InputError
from sqlverdict.evaluation.records import Record
from sqlverdict.files import make_folder
from sqlverdict.tasks.files import file_content, write_records

_WHOLE_FORMATS = (".json", ".csv", ".tsv", ".parquet")
#: Rewriting takes at most one part in this many of the time.
_REWRITE_SHARE = 20


def is_json_lines(path: Path) -> bool:
    return path.suffix.lower() not in _WHOLE_FORMATS


def is_stream(path: Path) -> bool:
    """A pipe or a device, which can be neither read back nor written twice."""
    return (path.exists() and not path.is_file()) or path.absolute().is_relative_to("/dev")


class RecordFile:
    """JSON Lines grow by each `add`. Other formats are rewritten whole, every so often.

    When the block ends, well or not, the file has every record so far, in the tasks' order. What
    the file held before stays until the first `add`. With no path, the records are only collected.
    """

    def __init__(self, path: Path | None, records: Iterable[Record] = ()) -> None:
        self._path = path
        self.records = list(records)
        self._is_stream = path is not None and is_stream(path)
        self._has_begun = False
        self._rewrite_at = 0.0

    def __enter__(self) -> Self:
        if self._path and not self._is_stream:
            check_writable(self._path)
        return self

    def __exit__(self, *_: object) -> None:
        self.records.sort(key=lambda record: (record["index"], record.get("sample", 0)))
        if self._path and self._has_begun and not (self._is_stream and is_json_lines(self._path)):
            write_records(self._path, self.records)

    def add(self, records: Sequence[Record]) -> None:
        self.records += records
        if not (path := self._path) or (self._has_begun and not records):
            return
        if is_json_lines(path) and (self._has_begun or self._is_stream):
            _append(path, records)
        elif not self._is_stream and (started := time.monotonic()) >= self._rewrite_at:
            write_records(path, self.records)
            if records:
                self._rewrite_at = started + _REWRITE_SHARE * (time.monotonic() - started)
        self._has_begun = True


def check_writable(path: Path) -> None:
    try:
        make_folder(path.parent)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    if not os.access(path.parent, os.W_OK) and not path.is_symlink():
        raise _unwritable(path, "its folder is read-only")


def _append(path: Path, records: Sequence[Record]) -> None:
    try:
        with path.open("ab") as file:
            file.write(file_content(path, records))
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def _unwritable(path: Path, why: str | None) -> InputError:
    return InputError(f"{path} cannot be written: {why}; choose another")
