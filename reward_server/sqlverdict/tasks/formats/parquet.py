"""Parquet files. pyarrow is optional, so it is imported on use."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlverdict.answer import printable
from sqlverdict.errors import InputError
from sqlverdict.tasks.formats.text import as_text, check_distinct

PARQUET_MARK = b"PAR1"


def import_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs the `data` extra: run pip install '.[data]' in sqlverdict's "
            "folder, or use CSV or JSON Lines"
        ) from None


def parquet_records(path: Path, raw: bytes) -> list[tuple[str, dict[str, Any]]]:
    arrow, parquet = _libraries(path)
    try:
        table = parquet.ParquetFile(arrow.BufferReader(raw)).read(use_threads=False)
        rows = table.to_pylist()
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}); write it again") from None
    check_distinct(path, table.column_names)
    return [(f"{path}, row {at}", row) for at, row in enumerate(rows, start=1)]


def parquet_bytes(path: Path, records: Sequence[Mapping[str, Any]]) -> bytes:
    arrow, parquet = _libraries(path)
    names = dict.fromkeys(name for record in records for name in record)
    table = {name: _column(arrow, [record.get(name) for record in records]) for name in names}
    buffer = arrow.BufferOutputStream()
    parquet.write_table(arrow.table(table), buffer)
    return bytes(buffer.getvalue())


def _column(arrow: Any, values: list[Any]) -> Any:
    """A Parquet column has one type, so values that no one type holds become JSON text."""
    try:
        column = arrow.array(values)
        if repr(column.to_pylist()) == repr(values) and "struct<>" not in str(column.type):
            return column
    except (arrow.ArrowException, OverflowError, ValueError):
        pass
    return arrow.array([None if value is None else printable(as_text(value)) for value in values])


def _libraries(path: Path) -> tuple[Any, Any]:
    purpose = f"the Parquet file {path}"
    return import_extra("pyarrow", purpose), import_extra("pyarrow.parquet", purpose)
