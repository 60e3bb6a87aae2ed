"""What a real database declares: its tables, keys and views."""

import contextlib
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import apsw

from sqlverdict.answer import Row
from sqlverdict.engines.sqlite.schema import foreign_keys, stored_objects
from sqlverdict.sql.statement import QUOTED, without_comments

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """A name as SQLite compares it: only ASCII letters have a case."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def names_in(sql: str) -> list[str]:
    """Every word and quoted text, folded: all that could name a table or a column."""
    words = re.findall(rf"(?:{QUOTED})+|[\w$]+", without_comments(sql))
    return [
        fold(word[1:-1].replace(word[-1] * 2, word[-1]) if word[0] in "'\"`[" else word)
        for word in words
    ]


class Place(NamedTuple):
    """A column. Both names are folded, as are all names that are used as keys."""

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


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Column]
    #: CREATE TABLE, then its indexes.
    statements: list[str]
    links: list[Link]
    unique: list[tuple[str, ...]]

    @cached_property
    def primary_key(self) -> tuple[str, ...]:
        return tuple(name for name, column in self.columns.items() if column.in_primary_key)

    @cached_property
    def checks(self) -> list[str]:
        """The expressions of its CHECK constraints."""
        definition = without_comments(self.statements[0])
        checks, depth, start = [], 0, None
        for found in re.finditer(rf"{QUOTED}|\bCHECK\s*\(|[()]", definition, re.IGNORECASE):
            if found[0].endswith("(") and found[0][0] in "cC(":
                depth += 1
                if start is None and len(found[0]) > 1:
                    start = found.end(), depth
            elif found[0] == ")":
                if start and start[1] == depth:
                    checks.append(definition[start[0] : found.start()])
                    start = None
                depth -= 1
        return checks


@dataclass(frozen=True)
class Layout:
    tables: dict[str, Table]
    views: dict[str, str]
    virtual: set[str]


def read_layout(connection: apsw.Connection) -> Layout:
    """Ordinary tables and views. A virtual table has no variant."""
    tables, views, virtual = {}, {}, set()
    for name, kind, sql in stored_objects(connection):
        if kind == "view":
            views[fold(name)] = sql
        elif kind == "virtual":
            virtual.add(fold(name))
        elif kind == "table":
            # One that cannot be described, for a name that is not UTF-8, must not stop the others.
            with contextlib.suppress(apsw.SQLError, UnicodeDecodeError):
                if (table := _table(connection, name, sql)).columns:
                    tables[fold(name)] = table
    for table in tables.values():
        table.links[:] = [
            link
            for link in table.links
            if link.parent in tables
            and len(link.columns) == len(link.references)
            and set(link.references) <= tables[link.parent].columns.keys()
        ]
    return Layout(tables, views, virtual)


def _table(connection: apsw.Connection, name: str, sql: str) -> Table:
    def ask(query: str, about: str = name) -> list[Row]:
        return connection.execute(query, (about,)).fetchall()

    def folded(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(fold, names))

    columns = {
        fold(column): Column(column, kind.upper(), hidden > 1, key > 0)
        for column, kind, hidden, key in ask(
            "SELECT name, type, hidden, pk FROM pragma_table_xinfo(?)"
        )
    }
    links = [
        Link(fold(name), folded(key["columns"]), fold(key["table"]), folded(key["references"]))
        for key in foreign_keys(connection, name)
    ]
    encoding = str(connection.pragma("encoding"))
    indexes = [
        index.decode(encoding, "replace")
        for (index,) in ask(
            "SELECT CAST(sql AS BLOB) FROM sqlite_schema "
            "WHERE type = 'index' AND tbl_name = ? AND sql NOTNULL"
        )
    ]
    table = Table(name, columns, [sql, *indexes], links, [])
    table.unique.extend([table.primary_key] if table.primary_key else [])
    for (index,) in ask('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial'):
        parts = [part for (part,) in ask("SELECT name FROM pragma_index_info(?)", index)]
        if None not in parts:  # SQLite itself upholds an index on an expression
            table.unique.append(folded(parts))
    return table
