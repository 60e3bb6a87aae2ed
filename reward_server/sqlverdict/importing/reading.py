"""A source's columns with their types, and then its rows as values of those types."""

import marshal
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlverdict.importing.choices import Choices
from sqlverdict.importing.column_types import Profile
from sqlverdict.importing.grids import Advance, Grid, TextTable
from sqlverdict.importing.parquet import parquet_kinds, parquet_table
from sqlverdict.importing.sources import Source
from sqlverdict.importing.tables import ROWS_A_BATCH, Batch, Table, check_distinct

Note = Callable[[str], None]

_CHARS_A_BATCH = 4 << 20


def column_names(source: Source, choices: Choices) -> list[str]:
    """Without reading the whole source."""
    if isinstance(source, TextTable):
        return _names(source, Grid(source, choices, _ignore, _ignore).names)
    return list(parquet_kinds(source))


def read_table(
    source: Source,
    types: Mapping[str, str],
    choices: Choices,
    advance: Advance,
    note: Note,
    spool: Path,
) -> Table | None:
    """The first pass. `types` are the user's, by column. None for a source with no columns.

    Parsed cells wait in the new file `spool`, which goes once the table's rows have been read.
    """
    if not isinstance(source, TextTable):
        return parquet_table(source, types, choices, advance)
    grid = Grid(source, choices, advance, note)
    names = _names(source, grid.names)
    profiles = [Profile(name, types.get(name), choices) for name in names]
    sizes, last_row = [], None
    with spool.open("wb") as file:
        for lines, batch in _in_batches(grid):
            for profile, cells in zip(profiles, batch, strict=True):
                profile.add(cells, lines)
            # A sheet's cells may be of subclasses of str, which marshal refuses.
            texts: Any = batch if source.delimiter else [list(map(str, cells)) for cells in batch]
            sizes.append(file.write(marshal.dumps(texts)))
            last_row = f"{source.place} {lines[-1]}"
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
        with spool.open("rb") as file:
            for done, size in enumerate(sizes):
                batch = marshal.loads(file.read(size))
                yield [batch[at] for at in kept]
                advance(source.size * (done + 1) // len(sizes) - source.size * done // len(sizes))
        spool.unlink()

    return Table(source.name, columns, batches, last_row)


def _ignore(_: object) -> None:
    pass


def _names(source: TextTable, given: Sequence[str]) -> list[str]:
    names = [name or f"column_{at}" for at, name in enumerate(given, 1)]
    check_distinct(source.place.rpartition(",")[0], names)
    return names


def _in_batches(grid: Grid) -> Iterator[tuple[list[int], Batch]]:
    lines, rows, chars, overhead = [], [], 0, 16 * len(grid.names)
    for line, cells in grid:
        lines.append(line)
        rows.append(cells)
        chars += len("".join(cells)) + overhead
        if len(rows) == ROWS_A_BATCH or chars > _CHARS_A_BATCH:
            yield lines, list(zip(*rows, strict=True))
            lines, rows, chars = [], [], 0
    if rows:
        yield lines, list(zip(*rows, strict=True))
