"""Writes records in the format that a file's name asks for."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.tasks.parquet import parquet_bytes
from sqlverdict.tasks.records import Task
from sqlverdict.tasks.tables import table_text
from sqlverdict.tasks.text import as_json

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def write_tasks(path: Path, tasks: Iterable[Task]) -> None:
    """Their records as they were read, with every column under its own name."""
    write_records(path, [task.record for task in tasks])


def write_records(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """A JSON array, CSV, TSV or Parquet by the file's suffix, or else JSON Lines."""
    content = file_content(path, list(records))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}; choose another") from None


def file_content(path: Path, records: Sequence[Mapping[str, Any]]) -> bytes:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return parquet_bytes(path, records)
    if suffix in _DELIMITERS:
        # Without the mark, Excel reads UTF-8 as the local code page.
        text = "\ufeff" + table_text(records, _DELIMITERS[suffix])
    elif suffix == ".json":
        text = "[\n" + ",\n".join(map(as_json, records)) + "\n]\n"
    else:
        text = "".join(f"{as_json(record)}\n" for record in records)
    # A lone surrogate comes out as the JSON escape that it came in as.
    return text.encode(errors="backslashreplace")
