"""What is true of a real database: its declarations, and what a bounded sample of it shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import apsw

from sqlverdict.verify.connection import quote_name
from sqlverdict.verify.sandbox import Row
from sqlverdict.verify.schema import foreign_keys, stored_objects

_CELLS_SAMPLED = 60_000
_FEWEST_ROWS, _MOST_ROWS = 200, 5000
_LONGEST_VALUE = 2000
_VALUES_KEPT, _ROWS_KEPT = 64, 16
_COLUMNS_PAIRED = 12


class Place(NamedTuple):
    """A column. Both names are in lower case, as all names that are used as keys."""

    table: str
    column: str


class Link(NamedTuple):
    """The values of `columns` are among those of the parent's `references`."""

    table: str
    columns: tuple[str, ...]
    parent: str
    references: tuple[str, ...]
    #: A loose link only shares some values, so that a join on it finds something.
    strict: bool = True


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    generated: bool
    in_primary_key: bool
    not_null: bool


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Column]
    #: CREATE TABLE, then its indexes.
    statements: list[str]
    links: list[Link]
    unique: list[tuple[str, ...]]

    @property
    def primary_key(self) -> tuple[str, ...]:
        return tuple(name for name, column in self.columns.items() if column.in_primary_key)


@dataclass(frozen=True)
class Layout:
    tables: dict[str, Table]
    views: dict[str, str]


@dataclass(frozen=True)
class Sample:
    """A table's data, boiled down to a size that does not depend on the table's."""

    #: Distinct values that are not NULL, spread over the sample.
    values: dict[str, list[Any]]
    rows: list[dict[str, Any]]
    with_nulls: frozenset[str]
    #: Columns and sets of columns in which nothing repeats.
    unique: list[tuple[str, ...]]
    #: Columns whose few values all repeat, such as a status or a flag.
    closed: frozenset[str]
    #: Pairs of columns that refer to the same table and never to the same row.
    apart: list[tuple[str, str]]


def read_layout(connection: apsw.Connection) -> Layout:
    """Ordinary tables and views. A virtual table has no variant."""
    tables, views = {}, {}
    for name, kind, sql in stored_objects(connection):
        if kind == "view":
            views[name.lower()] = sql
        elif kind == "table":
            tables[name.lower()] = _table(connection, name, sql)
    for table in tables.values():
        table.links[:] = [
            link
            for link in table.links
            if link.parent in tables
            and len(link.columns) == len(link.references)
            and set(link.references) <= tables[link.parent].columns.keys()
        ]
    return Layout(tables, views)


def _table(connection: apsw.Connection, name: str, sql: str) -> Table:
    def ask(query: str, about: str = name) -> list[Row]:
        return connection.execute(query, (about,)).fetchall()

    def lower(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name.lower() for name in names)

    columns = {
        column.lower(): Column(column, kind.upper(), hidden > 1, key > 0, bool(not_null))
        for column, kind, hidden, key, not_null in ask(
            'SELECT name, type, hidden, pk, "notnull" FROM pragma_table_xinfo(?)'
        )
    }
    links = [
        Link(name.lower(), lower(key["columns"]), key["table"].lower(), lower(key["references"]))
        for key in foreign_keys(connection, name)
    ]
    indexes = ask(
        "SELECT sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = ? AND sql NOTNULL"
    )
    table = Table(name, columns, [sql, *(index for (index,) in indexes)], links, [])
    table.unique.extend([table.primary_key] if table.primary_key else [])
    for (index,) in ask('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial'):
        parts = [part for (part,) in ask("SELECT name FROM pragma_index_info(?)", index)]
        if None not in parts:  # SQLite itself upholds an index on an expression
            table.unique.append(lower(parts))
    return table


def sampling_query(table: Table) -> str:
    """The first rows, with long values cut before they are read."""
    cells = ", ".join(
        f"iif(octet_length({name}) > {_LONGEST_VALUE}, "
        f"iif(typeof({name}) = 'blob', x'00', 'long text ' || octet_length({name})), {name})"
        for name in (quote_name(column.name) for column in table.columns.values())
    )
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS_SAMPLED // len(table.columns)))
    return f"SELECT {cells} FROM {quote_name(table.name)} LIMIT {count}"


def observe(table: Table, rows: list[Row]) -> Sample:
    """A sample can only miss a repeat or a NULL, which makes variants stricter and never wrong."""
    cells = {name: [row[at] for row in rows] for at, name in enumerate(table.columns)}
    values, with_nulls, closed = {}, set(), set()
    unique: list[tuple[str, ...]] = []
    for name, column in cells.items():
        present = [value for value in column if value is not None]
        distinct = list(dict.fromkeys(present))
        values[name] = _spread([value for value in distinct if _can_be_bound(value)], _VALUES_KEPT)
        if len(present) < len(column):
            with_nulls.add(name)
        if len(distinct) == len(present) > 1:
            unique.append((name,))
        elif 1 < len(distinct) <= len(present) // 2:
            closed.add(name)
    repeating = [name for name in cells if (name,) not in unique and values[name]]
    for names in _possible_keys(table, repeating, values):
        if len(set(zip(*(cells[name] for name in names), strict=True))) == len(rows) > 1:
            unique.append(names)
    single = [link for link in table.links if len(link.columns) == 1]
    apart = [
        (one.columns[0], other.columns[0])
        for one, other in combinations(single, 2)
        if rows
        and one[2:] == other[2:]
        and all(map(_differ, cells[one.columns[0]], cells[other.columns[0]]))
    ]
    kept = [row for row in _spread(rows, _ROWS_KEPT) if all(map(_can_be_bound, row))]
    examples = [dict(zip(cells, row, strict=True)) for row in kept]
    return Sample(values, examples, frozenset(with_nulls), unique, frozenset(closed), apart)


def _possible_keys(
    table: Table, repeating: list[str], values: dict[str, list[Any]]
) -> Iterator[tuple[str, ...]]:
    """Two references, two neighbouring texts such as a first and a last name, or the whole row."""
    linked = {name for link in table.links for name in link.columns}
    keys = [name for name in repeating if name in linked or name.endswith("id")]
    yield from combinations(keys[:_COLUMNS_PAIRED], 2)
    texts = [name for name in repeating if name not in keys and isinstance(values[name][0], str)]
    yield from pairwise(texts)
    if len(repeating) == len(table.columns):
        yield tuple(repeating)


def _spread(items: list[Any], count: int) -> list[Any]:
    return items[:: max(1, -(-len(items) // count))]


def _differ(one: Any, other: Any) -> bool:
    return one is None or one != other


def _can_be_bound(value: Any) -> bool:
    """Text that was not UTF-8 cannot be written back."""
    return not isinstance(value, str) or not any("\ud800" <= char <= "\udfff" for char in value)
