"""Parquet files, whose own types hold."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.importing.cells import StoredNumber
from sqlverdict.importing.choices import Choices
from sqlverdict.importing.column_types import Column, Profile
from sqlverdict.importing.grids import Advance
from sqlverdict.importing.keys import is_id_like
from sqlverdict.importing.sources import ParquetTable
from sqlverdict.importing.tables import ROWS_A_BATCH, Batch, Table, check_distinct
from sqlverdict.tasks.formats.parquet import import_extra


@contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    purpose = f"the Parquet file {path}"
    arrow, parquet = import_extra("pyarrow", purpose), import_extra("pyarrow.parquet", purpose)
    try:
        # Else whole row groups would be held, and Spark's 9999-12-31 would overflow nanoseconds.
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        with parquet.ParquetFile(path, **options) as file:
            yield file
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}); write it again") from None


def parquet_kinds(source: ParquetTable) -> dict[str, str]:
    """By column. Those that only the folders' names hold come last."""
    first, kinds = None, {}
    for path in source.paths:
        with _parquet_file(path) as file:
            fields = [(f.name, f.type) for f in file.schema_arrow if not _is_row_number(f)]
        stored = {name.lower() for name, _ in fields}
        keys = [key for key in source.folder_values(path) if key.lower() not in stored]
        if first is None:
            first = fields, keys
            check_distinct(path, [*(name for name, _ in fields), *keys])
            kinds = {name: _kind(one) for name, one in fields} | dict.fromkeys(keys, "inferred")
        elif (fields, keys) != first:
            raise InputError(f"{path} has other columns than {source.paths[0]}; write both again")
    return kinds


def _is_row_number(field: Any) -> bool:
    """As pandas saves a data frame's index."""
    return bool(field.name == "__index_level_0__" and _kind(field.type) == "INTEGER")


def _parquet_batches(
    source: ParquetTable, as_text: Mapping[str, bool], advance: Advance
) -> Iterator[Batch]:
    """`as_text` has the columns to read, and whether each is wanted as a CSV file would have it."""
    for path in source.paths:
        with _parquet_file(path) as file:
            size, total, done = path.stat().st_size, file.metadata.num_rows, 0
            stored = [name for name in as_text if name in file.schema_arrow.names]
            given = source.folder_values(path)
            for batch in file.iter_batches(ROWS_A_BATCH, columns=stored, use_threads=False):
                read = {name: _values(batch.column(name), as_text[name]) for name in stored}
                yield [
                    read[name] if name in read else [given[name]] * len(batch) for name in as_text
                ]
                advance(size * (done + len(batch)) // total - size * done // total)
                done += len(batch)


def _values(array: Any, as_text: bool) -> list[Any]:
    kind = _kind(array.type)
    if kind == "nested":
        dump = partial(json.dumps, ensure_ascii=False, default=str)
        values = [None if one is None else dump(one) for one in array.to_pylist()]
    elif "uuid" in str(array.type) or "duration" in str(array.type):
        values = [None if one is None else str(one) for one in array.to_pylist()]
    elif as_text or kind == "other":  # Arrow's own text keeps nanoseconds and long decimals.
        values = array.cast("large_string").to_pylist()
    else:
        values = array.to_pylist()
    if not as_text:
        return values
    return [(str if kind == "TEXT" else StoredNumber)(one or "") for one in values]


def _kind(arrow_type: Any) -> str:
    name = str(
        getattr(arrow_type, "value_type", arrow_type)
        if "dictionary" in str(arrow_type)[:10]
        else arrow_type
    )
    if name.startswith(("list", "large_list", "fixed_size_list", "struct", "map")):
        return "nested"
    if name.startswith(("date", "timestamp", "decimal", "uint64", "float")):
        # Read from their text: 0.1 in 32 bits is then 0.1, and what would lose digits stays text.
        return "inferred"
    kinds = {"int": "INTEGER", "uint": "INTEGER", "bool": "INTEGER", "double": "REAL"}
    kinds |= dict.fromkeys(("binary", "large_binary", "fixed_size_binary"), "BLOB")
    kinds |= dict.fromkeys(("string", "large_string", "null", "extension<arrow.json"), "TEXT")
    return next((kind for start, kind in kinds.items() if name.startswith(start)), "other")


def parquet_table(
    source: ParquetTable, types: Mapping[str, str], choices: Choices, advance: Advance
) -> Table:
    """Its own types hold. Text stays text, unless the user says otherwise."""
    kinds = parquet_kinds(source)
    # pandas holds ids as floats if some are missing.
    inferred = [
        name
        for name, kind in kinds.items()
        if kind == "inferred" or name in types or (kind == "REAL" and is_id_like(name))
    ]
    profiles = [
        Profile(name, types.get(name), replace(choices, verbatim=True)) for name in inferred
    ]
    row = 1
    for batch in (
        _parquet_batches(source, dict.fromkeys(inferred, True), advance) if inferred else ()
    ):
        for profile, cells in zip(profiles, batch, strict=True):
            profile.add(cells, range(row, row + len(cells)))
        row += len(batch[0])
    if not inferred:
        advance(source.size)
    place = f"{source.paths[0]}, row"
    found = {one.name: one.settle(source.name, place, choices, {"usual"}) for one in profiles}
    columns = [
        found.get(name)
        or Column(name, kind if kind.isupper() else "TEXT", notes=["JSON"] * (kind == "nested"))
        for name, kind in kinds.items()
    ]
    as_text = {name: name in found for name in kinds}
    return Table(source.name, columns, partial(_parquet_batches, source, as_text))
