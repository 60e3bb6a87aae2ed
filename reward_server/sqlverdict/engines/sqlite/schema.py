"""Describes a SQLite database: for a prompt, for the judge and for the audit."""

import contextlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any

import apsw
from sqlglot.errors import SqlglotError

from sqlverdict.answer import DEFAULT_SAMPLES, Column, ForeignKey, QueryError, Row, Table, as_json
from sqlverdict.engines.base import Contents, Relation
from sqlverdict.engines.limits import Budget, Limits, Phase
from sqlverdict.engines.sqlite.connection import Snapshot, open_read_only, unreadable
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.sql.outline import NamedQuery, view_of
from sqlverdict.sql.statement import quote_name

_ROWS_SAMPLED = 200
# For samples beyond the default, in a column that its first rows leave short of them.
_ROWS_SEARCHED = 20_000
_LONGEST_SAMPLE = 60
# A view can be as dear as any query; past this it goes without samples.
_SAMPLE_STEPS = 2_000_000

# As bytes, because old schemas hold comments and defaults that are not UTF-8.
_TABLES = r"""
    SELECT CAST(list.name AS BLOB), CAST(list.type AS BLOB), CAST(ifnull(master.sql, '') AS BLOB)
    FROM pragma_table_list AS list JOIN sqlite_schema AS master USING (name)
    WHERE list.schema = 'main' AND list.type <> 'shadow' AND master.type IN ('table', 'view')
      AND list.name NOT LIKE 'sqlite\_%' ESCAPE '\'
    ORDER BY master.rowid
"""

# Below this, comparing every row with every other takes far less than the floor of steps.
_ROWS_OF_A_LARGE_DATABASE = 1000
_OBJECTS = "SELECT type, name, sql FROM sqlite_schema WHERE type = 'view' OR rootpage > 0"


def describe_tables(
    snapshot: Snapshot, sandbox: Sandbox, limits: Limits, count: int = DEFAULT_SAMPLES
) -> list[Table]:
    def run(query: str) -> list[Row]:
        budget = Budget(_SAMPLE_STEPS, limits.max_cpu_s)
        try:
            return sandbox.run(snapshot, query, budget, Phase.GOLD).rows
        except QueryError:
            return []

    tables = []
    with trusted_connection(snapshot, limits) as connection:
        for name, kind, sql in stored_objects(connection):
            try:
                columns = _columns(connection, name)
            except apsw.SQLError:
                continue  # a view of a missing table, or a module that we lack: no query can use it
            samples = _samples(run, name, [column["name"] for column in columns], count)
            for column, values in zip(columns, samples, strict=True):
                column["samples"] = values
            keys = foreign_keys(connection, name)
            tables.append(Table(name=name, kind=kind, sql=sql, columns=columns, foreign_keys=keys))
    return tables


@lru_cache(maxsize=256)
def holds_rows(snapshot: Snapshot, limits: Limits) -> bool:
    with trusted_connection(snapshot, limits) as connection:
        return any(
            kind == "virtual"
            or connection.execute(f"SELECT 1 FROM {quote_name(name)} LIMIT 1").fetchall()
            for name, kind, _ in stored_objects(connection)
            if kind != "view"
        )


@contextlib.contextmanager
def trusted_connection(snapshot: Snapshot, limits: Limits) -> Iterator[apsw.Connection]:
    """A connection with no authorizer, for our own PRAGMAs. It never sees a user's SQL."""
    connection = open_read_only(snapshot, limits)
    try:
        yield connection
    except (apsw.Error, UnicodeDecodeError) as error:
        raise unreadable(snapshot, error, limits) from None
    finally:
        connection.close(True)


def stored_objects(connection: apsw.Connection) -> list[tuple[str, ...]]:
    """Name, kind and CREATE statement of each table and view."""
    encoding = str(connection.pragma("encoding"))
    rows: list[Row] = connection.execute(_TABLES).fetchall()
    return [tuple(cell.decode(encoding, "replace") for cell in row) for row in rows]


def _columns(connection: apsw.Connection, table: str) -> list[Column]:
    query = 'SELECT name, type, pk, "notnull" FROM pragma_table_xinfo(?) WHERE hidden <> 1'
    return [
        Column(name=name, type=kind, primary_key=bool(key), not_null=bool(not_null), samples=[])
        for name, kind, key, not_null in connection.execute(query, (table,))
    ]


def foreign_keys(connection: apsw.Connection, table: str) -> list[ForeignKey]:
    query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
    keys = []
    links: list[Row] = connection.execute(query, (table,)).fetchall()
    for (_, parent), group in groupby(links, key=lambda link: link[:2]):
        columns, references = zip(*(link[2:] for link in group), strict=True)
        if None in references:  # REFERENCES with no columns means the primary key
            primary = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
            references = tuple(name for (name,) in connection.execute(primary, (parent,)))
        keys.append(ForeignKey(columns=list(columns), table=parent, references=list(references)))
    return keys


def _samples(
    run: Callable[[str], list[Row]], table: str, columns: list[str], count: int
) -> list[list[Any]]:
    short = [
        f"iif(typeof({name}) <> 'blob' AND length({name}) <= {_LONGEST_SAMPLE}, {name}, NULL)"
        for name in map(quote_name, columns)
    ]
    source = quote_name(table)
    rows = run(f"SELECT {', '.join(short)} FROM {source} LIMIT {_ROWS_SAMPLED}")
    samples = []
    for at, cell in enumerate(short):
        values = dict.fromkeys(row[at] for row in rows if row[at] is not None)
        if count > max(len(values), DEFAULT_SAMPLES) and len(rows) == _ROWS_SAMPLED:
            cells = f"SELECT {cell} AS cell FROM {source} LIMIT {_ROWS_SEARCHED}"
            more = run(f"SELECT DISTINCT cell FROM ({cells}) WHERE cell NOT NULL LIMIT {count}")
            values |= dict.fromkeys(value for (value,) in more)
        samples.append([as_json(value) for value in list(values)[:count]])
    return samples


@lru_cache(maxsize=64)
def relations(snapshot: Snapshot, limits: Limits) -> dict[str, Relation]:
    found = {}
    with trusted_connection(snapshot, limits) as connection:
        for name, kind, sql in stored_objects(connection):
            with contextlib.suppress(apsw.SQLError, UnicodeDecodeError):  # as in `describe_tables`
                columns = [column["name"] for column in _columns(connection, name)]
                found[name.lower()] = Relation(name, columns, sql if kind == "view" else None)
    return found


def read_contents(run: Callable[[str], list[Row]]) -> Contents:
    views: dict[str, NamedQuery] = {}
    missing = _ROWS_OF_A_LARGE_DATABASE
    with contextlib.suppress(QueryError):
        for kind, name, sql in run(_OBJECTS):
            with contextlib.suppress(QueryError, SqlglotError, StopIteration):
                if kind == "view":
                    views[str(name).lower()] = view_of(str(sql))
                elif kind == "table" and missing:
                    some = f"SELECT 1 FROM {quote_name(str(name))} LIMIT {missing}"
                    missing -= run(f"SELECT count(*) FROM ({some})")[0][0]
    return Contents(views, is_large=not missing)
