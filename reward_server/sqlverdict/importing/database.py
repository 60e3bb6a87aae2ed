"""The import itself: find the types, load the rows, find the keys, and write the file."""

import errno
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apsw

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.files import atomic_write, make_folder
from sqlverdict.importing.choices import Choices, column_named, named
from sqlverdict.importing.grids import Advance
from sqlverdict.importing.keys import KeyFinder, Keys, Overlap, Place, given_keys
from sqlverdict.importing.reading import column_names, read_table
from sqlverdict.importing.sources import find_tables
from sqlverdict.importing.tables import Table
from sqlverdict.importing.totals import Ending, is_total
from sqlverdict.tasks.prompts import spell_name

#: Given a label and a total, as `cli.output.progress` is.
Progress = Callable[[str, int], AbstractContextManager[Advance]]

_COLUMNS_A_PASS = 500
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass
class Imported:
    tables: list[Table]
    rows: dict[str, int]
    keys: Keys
    #: Keys that were in doubt, and then what was skipped.
    notes: list[str]


def import_tables(
    paths: Sequence[Path], out: Path, choices: Choices, progress: Progress
) -> Imported:
    """`out` is replaced only by a whole database."""
    notes: list[str] = []
    sources = find_tables(paths, choices, notes.append)
    for option, by_table in (
        ("--header-line", choices.header_lines),
        ("--encoding", choices.encodings),
    ):
        for name in filter(None, by_table):
            named(option, name, [source.name for source in sources])
    names = {source.name: column_names(source, choices) for source in sources}
    given_keys(choices, names)  # A mistyped name should not wait for a gigabyte to be read.
    types: dict[str, dict[str, str]] = {name: {} for name in names}
    for given, kind in choices.types.items():
        name, column = column_named("--type", given, names)
        types[name][column] = kind
    size = sum(source.size for source in sources)
    with _scratch(out) as folder:
        with progress("finding types, bytes", size) as advance:
            read = (
                read_table(one, types[one.name], choices, advance, notes.append, folder / str(at))
                for at, one in enumerate(sources)
            )
            tables = list(filter(None, read))
        if not tables:
            raise InputError(
                f"every table in {', '.join(map(str, paths))} is empty; check the export"
            )
        with (
            atomic_write(out, folder / "whole") as draft,
            closing(_Loaded(draft, folder)) as loaded,
        ):
            with progress("loading, bytes", size) as advance:
                rows = {table.name: loaded.load(table, advance) for table in tables}
            for table in tables:
                total = (
                    is_total(loaded.endings(table, rows[table.name])) if table.last_row else "no"
                )
                if total == "yes" and not choices.verbatim:
                    loaded.remove_row(table, rows[table.name])
                    rows[table.name] -= 1
                    notes.append(f"{table.last_row}: skipped, the sums of the rows above")
                elif total != "no":
                    notes.append(
                        f"{table.last_row}: kept, but is it a total? It has a column's sum"
                    )
            sql_types = {t.name: {c.name: c.sql_type for c in t.columns} for t in tables}
            on_keys: list[str] = []
            keys = KeyFinder(sql_types, loaded, on_keys.append).find(choices)
            with progress("writing, rows", sum(rows.values())) as advance:
                for table in tables:
                    loaded.write(table, keys)
                    advance(rows[table.name])
    return Imported(tables, rows, keys, on_keys + notes)


@contextmanager
def _scratch(out: Path) -> Iterator[Path]:
    """Beside `out`, since a system's temporary folder is often small, or held in memory."""
    try:
        make_folder(out.parent)
        with tempfile.TemporaryDirectory(prefix=f".{out.name[:100]}.", dir=out.parent) as folder:
            yield Path(folder)
    except (apsw.FullError, apsw.IOError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_ROOM:
            raise InputError(
                f"{out} cannot be written: {error.strerror}; choose another --out"
            ) from None
        raise SqlVerdictError(
            f"{out} cannot be written ({error}); an import needs free disk for about three times "
            "the tables' size as CSV"
        ) from None


class _Loaded:
    """Rows wait in a second file, since SQLite cannot add a key to a table."""

    def __init__(self, draft: Path, folder: Path) -> None:
        self._db = db = apsw.Connection(str(draft))
        db.execute("ATTACH ? AS loaded", (str(folder / "loaded"),))
        for name in ("main", "loaded"):
            db.pragma("journal_mode", "off", schema=name)
            db.pragma("synchronous", "off", schema=name)
        self._indexes: set[tuple[str, ...]] = set()

    def close(self) -> None:
        self._db.close(True)

    def load(self, table: Table, advance: Advance) -> int:
        name, columns = _loaded(table.name), table.columns
        listed = ", ".join(f"{_quoted(one.name)} {one.sql_type}" for one in columns)
        before = self._db.total_changes()
        self._db.execute(f"BEGIN; CREATE TABLE {name} ({listed})")
        insert = f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})"
        try:
            self._db.executemany(insert, table.rows(advance))
        except ValueError as error:
            raise InputError(
                f"{table.name} changed while it was read ({error!s:.60}); import again"
            ) from None
        self._db.execute("COMMIT")
        return self._db.total_changes() - before

    def endings(self, table: Table, count: int) -> list[Ending]:
        name, endings = _loaded(table.name), []
        if (rowid := _rowid(table)) is None:
            return []
        last = self._one(f"SELECT * FROM {name} WHERE {rowid} = {count}")
        pairs = list(zip(table.columns, last, strict=True))
        # In one pass over the rows, but for tables so wide that SQLite would refuse that.
        for start in range(0, len(pairs), _COLUMNS_A_PASS):
            some = pairs[start : start + _COLUMNS_A_PASS]
            listed = ", ".join(_figures(_quoted(column.name), value) for column, value in some)
            figures = self._one(f"SELECT count(*), {listed} FROM {name} WHERE {rowid} < {count}")
            for (column, value), terms, total in zip(
                some, figures[1::2], figures[2::2], strict=True
            ):
                endings.append(Ending(column.name, value, terms == figures[0], total, terms))
        return endings

    def remove_row(self, table: Table, number: int) -> None:
        self._db.execute(f"DELETE FROM {_loaded(table.name)} WHERE {_rowid(table)} = {number}")

    def fault_as_key(self, table: str, columns: Sequence[str]) -> str | None:
        for column in columns:
            if self._one(f"SELECT 1 FROM {_loaded(table)} WHERE {_quoted(column)} IS NULL"):
                return f"{column} is empty in some rows"
        listed = self._index(table, columns)
        twice = self._one(
            f"SELECT {listed} FROM {_loaded(table)} GROUP BY {listed} HAVING count(*) > 1"
        )
        shown = ", ".join(map(repr, twice or ()))
        return f"{', '.join(columns)} has {shown:.60} more than once" if twice else None

    def overlap(self, child: Place, parent: Place) -> Overlap:
        own, key = self._index(child[0], child[1:]), self._index(parent[0], parent[1:])
        # Without the types, the text '007' would be found among numbers as 7.
        same = f"p.{key} = +c.v AND typeof(p.{key}) = typeof(c.v)"
        lacks = f"NOT EXISTS (SELECT 1 FROM {_loaded(parent[0])} AS p WHERE {same})"
        values = f"SELECT DISTINCT {own} AS v FROM {_loaded(child[0])} WHERE {own} IS NOT NULL"
        marked = f"SELECT v, {lacks} AS lost FROM ({values}) AS c"
        figures = "count(*), count(*) FILTER (WHERE lost), min(v) FILTER (WHERE lost)"
        return Overlap(*self._one(f"SELECT {figures} FROM ({marked})"))

    def first_is_in(self, child: Place, parent: Place) -> bool:
        """A quick look, which spares most columns an index."""
        own, key = _quoted(child[1]), self._index(parent[0], parent[1:])
        first = f"SELECT {own} FROM {_loaded(child[0])} WHERE {own} IS NOT NULL LIMIT 1"
        return bool(self._one(f"SELECT 1 FROM {_loaded(parent[0])} WHERE {key} = ({first})"))

    def write(self, table: Table, keys: Keys) -> None:
        primary, name = keys.primary[table.name], spell_name(table.name)
        parts, indexes = [], []
        for column in table.columns:
            place, spelt = (table.name, column.name), spell_name(column.name)
            words = [spelt, column.sql_type, *["PRIMARY KEY"] * (primary == [column.name])]
            if place in keys.foreign.values() and primary != [column.name]:
                words.append("UNIQUE")  # SQLite wants that of a column that is referred to.
            if parent := keys.foreign.get(place):
                words.append(f"REFERENCES {spell_name(parent[0])} ({spell_name(parent[1])})")
                if primary[:1] != [column.name]:  # So that a join stays within a query's budget.
                    indexes.append(
                        f"CREATE INDEX main.{_quoted('.'.join(place))} ON {name} ({spelt})"
                    )
            parts.append(" ".join(words))
        if len(primary) > 1:
            parts.append(f"PRIMARY KEY ({', '.join(map(spell_name, primary))})")
        self._db.execute(f"CREATE TABLE {name} (\n  " + ",\n  ".join(parts) + "\n)")
        self._db.execute(f"INSERT INTO main.{name} SELECT * FROM {_loaded(table.name)}")
        for statement in indexes:
            self._db.execute(statement)

    def _index(self, table: str, columns: Sequence[str]) -> str:
        """Gives the columns as a query lists them."""
        listed = ", ".join(map(_quoted, columns))
        if (table, *columns) not in self._indexes:
            self._indexes.add((table, *columns))
            name = _quoted(f".{len(self._indexes)}")
            self._db.execute(f"CREATE INDEX loaded.{name} ON {_quoted(table)} ({listed})")
        return listed

    def _one(self, query: str) -> Any:
        return next(iter(self._db.execute(f"{query} LIMIT 1").fetchall()), None)


def _rowid(table: Table) -> str | None:
    """A name for the row's number that no column has taken."""
    taken = {column.name.lower() for column in table.columns}
    return next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)


def _figures(column: str, last: object) -> str:
    """A count and a sum, as far as a column with this last value needs them."""
    if last is None:
        return f"count({column}), 0"
    return "0, 0" if isinstance(last, str) else f"count(nullif({column}, 0)), total({column})"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _loaded(table: str) -> str:
    return f"loaded.{_quoted(table)}"
