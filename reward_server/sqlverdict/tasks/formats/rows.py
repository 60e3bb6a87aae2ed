"""A file of records that are no tasks, in any of the formats that `write_records` writes."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sqlverdict.tasks.formats.parquet import PARQUET_MARK, parquet_records
from sqlverdict.tasks.formats.tables import header_with, table_records
from sqlverdict.tasks.formats.text import (
    decode_text,
    json_records,
    looks_like_json,
    read_bytes,
    without_fence,
)

# A query, even a broken one, may list columns with known names.
_SQL_WORDS = re.compile(r"\b(?:select|from)\s|^\s*--", re.IGNORECASE)


class Rows(NamedTuple):
    #: Each with where it stands.
    records: list[tuple[str, Any]]
    #: A table or Parquet, where a list or an object may stand as JSON text.
    has_cells: bool


def is_named_as_table(path: Path) -> bool:
    return not {".csv", ".tsv"}.isdisjoint(map(str.lower, path.suffixes))


def read_rows(path: Path, is_known: Callable[[str], bool]) -> Rows | str:
    """Or its text, if it is neither JSON, Parquet nor a table with known names in its header."""
    raw = read_bytes(path)
    if raw.startswith(PARQUET_MARK):
        return Rows(list(parquet_records(path, raw)), has_cells=True)
    text = decode_text(path, raw)
    # Several fences are each one answer's, and not the file's.
    if is_named_as_table(path) or text.count("\n```") == 1:
        text = without_fence(text)
    if looks_like_json(path, text):
        return Rows(json_records(path, text), has_cells=False)
    if header := header_with(text, is_known, 1 if is_named_as_table(path) else 2):
        line = text.split("\n")[header.line - 1]
        if _SQL_WORDS.search(line) and not is_named_as_table(path):
            return text
        if header.delimiter not in line and ".tsv" in path.suffixes:
            header = header._replace(delimiter="\t")  # one column does not show it
        return Rows(list(table_records(path, text, header)), has_cells=True)
    return text
