"""Plain random databases: a second opinion on whether a mutant is equivalent to its gold.

They keep declared keys, and the uniqueness and NULLs of the real columns. They know nothing of
the product's generator, so they also find what that one cannot.
"""

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple


class _Column(NamedTuple):
    values: list[Any]
    unique: bool
    parent: tuple[str, str] | None


@cache
def _tables(real: Path) -> dict[str, tuple[str, dict[str, _Column]]]:
    connection = sqlite3.connect(f"{real.as_uri()}?immutable=1", uri=True)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    tables = {}
    listing = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    for table, create in connection.execute(listing).fetchall():
        parents = {
            row[3].lower(): (row[2].lower(), (row[4] or "").lower())
            for row in connection.execute("SELECT * FROM pragma_foreign_key_list(?)", (table,))
        }
        cursor = connection.execute(f'SELECT * FROM "{table}"')
        rows = cursor.fetchall()
        columns = {}
        for at, (name, *_) in enumerate(cursor.description):
            cells = [row[at] for row in rows]
            present = [cell for cell in cells if cell is not None]
            unique = len(set(present)) == len(present) > 1
            values = list(dict.fromkeys(cells)) or list(range(1, 9))
            columns[name.lower()] = _Column(values, unique, parents.get(name.lower()))
        tables[table.lower()] = create, columns
    return tables


def _literals(gold: str, column: str, like: list[Any]) -> Iterator[Any]:
    """What the column is compared with in gold's text, and the integers beside it."""
    pattern = rf"""\b{re.escape(column)}\s*(?:[<>=!]+|like|between)\s*(?:['"]([^'"]*)|(\d+))"""
    for text, number in re.findall(pattern, gold, re.IGNORECASE):
        if number and set(like) != {0, 1}:
            yield from (int(number) + step for step in (-1, 0, 1))
        elif text and not re.match(r"\d{4}-\d\d-\d\d ", str(like[0])):
            yield text.replace("%", "")


def write_random_database(real: Path, gold: str, target: Path, chance: Random) -> None:
    tables = _tables(real)
    connection = sqlite3.connect(":memory:")
    written: dict[str, list[dict[str, Any]]] = {}

    def fill(table: str) -> None:
        create, columns = tables[table]
        written[table] = []
        pools = {}
        for name, column in columns.items():
            parent, key = column.parent or ("", "")
            if parent in tables and parent not in written:
                fill(parent)
            pools[name] = [row[key] for row in written.get(parent, []) if key in row] or [
                *chance.sample(column.values, min(len(column.values), chance.choice((3, 30)))),
                *list(_literals(gold, name, column.values)) * 3,
            ]
        connection.execute(create)
        for _ in range(chance.randint(6, 40)):
            row = {name: chance.choice(pool) for name, pool in pools.items()}
            for name in (name for name in columns if columns[name].unique):
                used = {other[name] for other in written[table]}
                row[name] = chance.choice([v for v in pools[name] if v not in used] or [...])
            with contextlib.suppress(sqlite3.Error):  # also for a unique column that ran out
                marks = ", ".join("?" * len(row))
                connection.execute(f'INSERT INTO "{table}" VALUES ({marks})', list(row.values()))
                written[table].append(row)

    for table in tables:
        if table not in written and table in gold.lower():
            fill(table)
    connection.commit()
    target.write_bytes(connection.serialize())
