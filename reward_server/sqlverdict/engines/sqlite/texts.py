"""Reads a SQLite database's text a page at a time, in the sandbox, for the index of values."""

import contextlib

import apsw

from sqlverdict.answer import Row
from sqlverdict.engines.base import TextSource
from sqlverdict.engines.limits import MEGABYTE, Budget, Limits, Phase
from sqlverdict.engines.sqlite.connection import Snapshot
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.schema import relations, trusted_connection
from sqlverdict.sql.statement import quote_name

_COLUMNS_A_SOURCE = 100
_ROW_NUMBERS = ("rowid", "_rowid_", "oid")
# A view can be as dear as any query, and its worker is needed for rewards.
_VIEW_STEPS = 10_000_000


def text_sources(snapshot: Snapshot, limits: Limits) -> list[TextSource]:
    """Any column may hold text, whatever its declared type."""
    sources = []
    with trusted_connection(snapshot, limits) as connection:
        for table, columns, view in relations(snapshot, limits).values():
            key = None if view else _row_number(connection, table, columns)
            wanted = _computed(connection, table, columns) if view else columns
            sources += [
                TextSource(table, wanted[at : at + _COLUMNS_A_SOURCE], key, bool(view))
                for at in range(0, len(wanted), _COLUMNS_A_SOURCE)
            ]
    return sources


def read_text(
    sandbox: Sandbox,
    limits: Limits,
    snapshot: Snapshot,
    source: TextSource,
    after: int | None,
    count: int,
    chars: int,
) -> tuple[list[Row], int | None]:
    # `octet_length` does not load a cell, so one over the limit cannot fail its table.
    cells = ", ".join(
        f"CASE WHEN typeof({name}) <> 'text' THEN NULL "
        f"WHEN octet_length({name}) <= {chars} THEN {name} "
        f"WHEN octet_length({name}) >= {limits.max_value_mb * MEGABYTE // 2} THEN 1 "
        f"ELSE substr({name}, 1, {chars}) END"
        for name in map(quote_name, source.columns)
    )
    query = f"SELECT {source.key or 'NULL'}, {cells} FROM {quote_name(source.table)}"
    if source.key:
        query += "" if after is None else f" WHERE {source.key} > {after}"
        query += f" ORDER BY {source.key} LIMIT {count}"
    else:
        query += f" LIMIT {count} OFFSET {after or 0}"
    budget = limits.lone_budget
    if source.is_view:
        budget = Budget(_VIEW_STEPS, min(limits.cpu_floor_s, limits.max_cpu_s))
    rows = sandbox.run(snapshot, query, budget, Phase.GOLD).rows
    if len(rows) < count:
        return [row[1:] for row in rows], None
    return [row[1:] for row in rows], rows[-1][0] if source.key else (after or 0) + count


def _row_number(connection: apsw.Connection, table: str, columns: list[str]) -> str | None:
    """A name for it that no column has taken. None for a table WITHOUT ROWID."""
    taken = {name.lower() for name in columns}
    for name in _ROW_NUMBERS:
        if name not in taken:
            with contextlib.suppress(apsw.SQLError):
                connection.execute(f"SELECT {name} FROM {quote_name(table)} LIMIT 0")
                return name
    return None


def _computed(connection: apsw.Connection, view: str, columns: list[str]) -> list[str]:
    """A view's other columns only repeat a table's."""
    origins: list[str | None] = []

    def note(cursor: apsw.Cursor, *_: object) -> bool:
        origins.extend(column[-1] for column in cursor.description_full)
        return False

    cursor = connection.cursor()
    cursor.exec_trace = note
    with contextlib.suppress(apsw.ExecTraceAbort, apsw.SQLError):
        cursor.execute(f"SELECT * FROM {quote_name(view)}")
    return [name for name, origin in zip(columns, origins, strict=False) if origin is None]
