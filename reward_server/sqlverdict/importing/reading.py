"""A source's columns with their types, and then its rows as values of those types."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.importing.cells import StoredNumber
from sqlverdict.importing.choices import Choices
from sqlverdict.importing.column_types import Column, Profile
from sqlverdict.importing.grids import Advance, Grid, TextTable
from sqlverdict.importing.keys import is_id_like
from sqlverdict.importing.sources import ParquetTable, Source
from sqlverdict.tasks.formats.parquet import import_extra

#: Rows, as one sequence for each column.
Batch = Sequence[Sequence[Any]]
Note = Callable[[str], None]

_ROWS_A_BATCH = 4096
_CHARS_A_BATCH = 4 << 20


@dataclass
class Table:
    name: str
    columns: list[Column]
    batches: Callable[[Advance], Iterator[Batch]]

    def rows(self, advance: Advance) -> Iterator[tuple[Any, ...]]:
        for batch in self.batches(advance):
            yield from zip(*map(_converted, self.columns, batch), strict=True)


def _converted(column: Column, cells: Sequence[Any]) -> Sequence[Any]:
    if not (convert := column.convert):
        return cells
    # Most columns repeat themselves.
    return list(map({cell: convert(cell) for cell in set(cells)}.__getitem__, cells))


def size_of(source: Source) -> int:
    """The bytes that one pass reports."""
    if isinstance(source, TextTable):
        return source.size
    return sum(path.stat().st_size for path in source.paths)


def column_names(source: Source, choices: Choices) -> list[str]:
    """Without reading the whole source."""
    if isinstance(source, TextTable):
        return _names(source, Grid(source, choices, _ignore, _ignore).names)
    return [field.name for field in _parquet_fields(source)]


def read_table(
    source: Source, types: Mapping[str, str], choices: Choices, advance: Advance, note: Note
) -> Table | None:
    """The first pass. `types` are the user's, by column. None for a source with no columns."""
    if isinstance(source, TextTable):
        return _text_table(source, types, choices, advance, note)
    return _parquet_table(source, types, choices, advance)


def _ignore(_: object) -> None:
    pass


def _names(source: TextTable, given: Sequence[str]) -> list[str]:
    names = [name or f"column_{at}" for at, name in enumerate(given, 1)]
    _check_distinct(source.place.rpartition(",")[0], names)
    return names


def _check_distinct(where: object, names: Sequence[str]) -> None:
    for name, count in Counter(map(str.lower, names)).items():
        if count > 1:
            raise InputError(f"{where}: two columns are named {name!r}; rename one")


def _in_batches(grid: Grid) -> Iterator[tuple[list[int], Batch]]:
    lines, rows, chars = [], [], 0
    for line, cells in grid:
        lines.append(line)
        rows.append(cells)
        chars += sum(map(len, cells)) + 16 * len(cells)
        if len(rows) == _ROWS_A_BATCH or chars > _CHARS_A_BATCH:
            yield lines, list(zip(*rows, strict=True))
            lines, rows, chars = [], [], 0
    if rows:
        yield lines, list(zip(*rows, strict=True))


def _text_table(
    source: TextTable, types: Mapping[str, str], choices: Choices, advance: Advance, note: Note
) -> Table | None:
    grid = Grid(source, choices, advance, note)
    names = _names(source, grid.names)
    profiles = [Profile(name, types.get(name), choices) for name in names]
    for lines, batch in _in_batches(grid):
        for profile, cells in zip(profiles, batch, strict=True):
            profile.add(cells, lines)
    # An empty column with no name is a margin.
    kept = [at for at, one in enumerate(profiles) if grid.names[at] or one.filled]
    if not kept:
        note(f"{source.place.rpartition(',')[0]}: skipped, empty")
        return None
    hints = {one.evidence or "" for one in profiles} | {
        "usual" if source.delimiter in (None, ",") else ""
    }
    columns = [profiles[at].settle(source.name, source.place, choices, hints) for at in kept]

    def batches(advance: Advance) -> Iterator[Batch]:
        for _, batch in _in_batches(Grid(source, choices, advance, _ignore)):
            yield [batch[at] for at in kept]

    return Table(source.name, columns, batches)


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


def _parquet_fields(source: ParquetTable) -> list[Any]:
    schemas = []
    for path in source.paths:
        with _parquet_file(path) as file:
            schemas.append([one for one in file.schema_arrow if not _is_row_number(one)])
        if [(f.name, f.type) for f in schemas[-1]] != [(f.name, f.type) for f in schemas[0]]:
            raise InputError(f"{path} has other columns than {source.paths[0]}; write both again")
    _check_distinct(source.paths[0], [field.name for field in schemas[0]])
    return schemas[0]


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
            for batch in file.iter_batches(_ROWS_A_BATCH, columns=list(as_text), use_threads=False):
                yield [_values(batch.column(name), text) for name, text in as_text.items()]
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


def _parquet_table(
    source: ParquetTable, types: Mapping[str, str], choices: Choices, advance: Advance
) -> Table:
    """Its own types hold. Text stays text, unless the user says otherwise."""
    kinds = {field.name: _kind(field.type) for field in _parquet_fields(source)}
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
        advance(size_of(source))
    place = f"{source.paths[0]}, row"
    found = {one.name: one.settle(source.name, place, choices, {"usual"}) for one in profiles}
    columns = [
        found.get(name)
        or Column(name, kind if kind.isupper() else "TEXT", notes=["JSON"] * (kind == "nested"))
        for name, kind in kinds.items()
    ]
    as_text = {name: name in found for name in kinds}
    return Table(source.name, columns, partial(_parquet_batches, source, as_text))
