"""Chooses the rows of each variant, once, when a dump is restored.

A variant is not a copy. Row security shows the variants' role only the chosen rows of the real
tables, so it holds under any name and through any view or function, and no query is rewritten.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from random import Random

import psycopg

from sqlverdict.engines.postgres.address import (
    FIRST_USER_OID,
    READER,
    VARIANT_COUNT,
    VARIANT_READER,
)
from sqlverdict.engines.postgres.cluster import Connection
from sqlverdict.engines.postgres.references import Reference, references

_ROWS_A_TABLE, _FEWEST_ROWS_A_TABLE = 1000, 50
_ROWS_IN_ALL = 50_000
# A chain of rows that each refer to the one before could lead through a whole table.
_MOST_GENERATIONS = 30
_SHARES_KEPT = (0.5, 0.75, 0.25, 0.1, 0.35, 0.03)
_PARTS_DROPPED = VARIANT_COUNT - 2 - len(_SHARES_KEPT)

# A partition's rows are also read through the table at the top, whose choice it therefore shares.
_TABLES = f"""
    WITH RECURSIVE tree(oid, top) AS (
        SELECT oid, oid FROM pg_class
        WHERE oid >= {FIRST_USER_OID} AND relkind IN ('r', 'p') AND relpersistence <> 't'
            AND relnamespace <> 'sqlverdict'::regnamespace
            AND oid NOT IN (SELECT inhrelid FROM pg_inherits)
        UNION SELECT inhrelid, top FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT oid::regclass::text, min(top::regclass::text) FROM tree GROUP BY 1 ORDER BY 1
"""
# Declared immutable, so that the planner sees the rows themselves, and fetches them by position.
_KEPT = """
    CREATE TABLE sqlverdict.kept (
        variant int, top regclass, positions tid[], PRIMARY KEY (variant, top));
    CREATE FUNCTION sqlverdict.positions(regclass) RETURNS tid[] LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        RETURN coalesce((SELECT positions || '{}'::tid[] FROM sqlverdict.kept WHERE top = $1
                         AND variant = current_setting('sqlverdict.variant')::int), '{}');
    END $$
"""

#: A table at the top of its tree, and a position in it.
Row = tuple[str, str]
Links = Mapping[Row, list[Row]]


def choose_rows(owner: Connection) -> list[set[Row]]:
    """Those of each variant. The rows are read as their owner, since `=` may be the dump's own."""
    tops: dict[str, str] = dict(owner.execute(_TABLES).fetchall())
    tables = sorted(set(tops.values()))
    most = min(max(_ROWS_IN_ALL // max(len(tables), 1), _FEWEST_ROWS_A_TABLE), _ROWS_A_TABLE)
    sample = {table: _sample(owner, table, most) for table in tables}
    usable = [one for one in references(owner) if one.child in tops and one.parent in tops]
    parents = _add_parents(owner, sample, usable, tops)
    return list(_subsets(sample, parents))


def store_rows(admin: Connection, variants: list[set[Row]]) -> None:
    """They are numbered from 1. Any other number has no rows."""
    admin.execute(_KEPT)
    admin.execute(f"GRANT SELECT ON sqlverdict.kept TO {VARIANT_READER}")
    with admin.cursor().copy("COPY sqlverdict.kept FROM STDIN") as copy:
        for number, rows in enumerate(variants, start=1):
            for table, positions in _by_table(sorted(rows)).items():
                copy.write_row((number, table, _array(positions)))
    for table, top in admin.execute(_TABLES).fetchall():
        kept = f"sqlverdict.positions({psycopg.sql.quote(top)}::regclass)"
        admin.execute(
            f"""
            ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
            CREATE POLICY every_row ON {table} TO {READER} USING (true);
            CREATE POLICY variant ON {table} TO {VARIANT_READER} USING (ctid = ANY ({kept}))
            """
        )


def _sample(owner: Connection, table: str, most: int) -> list[Row]:
    """Spread over the whole table, whose first rows are often its oldest."""
    ((count,),) = owner.execute(f"SELECT count(*) FROM {table}").fetchall()
    share = min(100.0, 100.0 * most / max(count, 1))
    query = f"SELECT DISTINCT ctid FROM {table} TABLESAMPLE BERNOULLI ({share}) REPEATABLE (0)"
    return [(table, position) for (position,) in owner.execute(f"{query} ORDER BY 1")]


def _add_parents(
    owner: Connection, sample: dict[str, list[Row]], links: list[Reference], tops: dict[str, str]
) -> Links:
    """Adds the rows that the sample refers to, and says which they are for each row."""
    parents: defaultdict[Row, list[Row]] = defaultdict(list)
    known = {row for rows in sample.values() for row in rows}
    new = sorted(known)
    for _ in range(_MOST_GENERATIONS):
        positions, new = _by_table(new), []
        for link in links:
            child, parent = tops[link.child], tops[link.parent]
            for own, other in _joined(owner, link, positions.get(child, [])):
                parents[child, own].append(row := (parent, other))
                if row not in known:
                    known.add(row)
                    new.append(row)
                    sample[parent].append(row)
    return parents


def _joined(owner: Connection, link: Reference, positions: list[str]) -> list[tuple[str, ...]]:
    # One parent for each, as a column that was guessed to be unique may not be.
    query = f"""
        SELECT DISTINCT ON (c.ctid, c.tableoid) c.ctid, p.ctid
        FROM {link.child} c JOIN {link.parent} p ON {link.condition}
        WHERE c.ctid = ANY ('{_array(positions)}') ORDER BY c.ctid, c.tableoid, p.ctid
    """
    with contextlib.suppress(psycopg.ProgrammingError):  # a type whose `=` is off the search path
        return owner.execute(query).fetchall() if positions else []
    return []


def _subsets(sample: Mapping[str, list[Row]], parents: Links) -> Iterator[set[Row]]:
    """In none does a reference lead nowhere, unless it does in the real data."""
    children: defaultdict[Row, list[Row]] = defaultdict(list)
    for row, referred in parents.items():
        for parent in referred:
            children[parent].append(row)
    everything = {row for rows in sample.values() for row in rows}
    chance = Random(0)

    def shuffled() -> list[list[Row]]:
        return [chance.sample(rows, len(rows)) for rows in sample.values()]

    def without_each_part(parts: int) -> Iterator[set[Row]]:
        # Each table starts at another part, or the last parts would miss all the small ones.
        tables = [(rows, chance.randrange(parts)) for rows in shuffled()]
        for part in range(parts):
            dropped = (
                row for rows, first in tables for row in rows[(first + part) % parts :: parts]
            )
            yield everything - _reached(dropped, children)

    # Every row is missing from one of the first two, so a constant fails there.
    yield from without_each_part(2)
    for share in _SHARES_KEPT:
        kept = (row for rows in shuffled() for row in rows[: max(round(share * len(rows)), 1)])
        yield _reached(kept, parents)
    yield from without_each_part(_PARTS_DROPPED)


def _reached(start: Iterable[Row], links: Links) -> set[Row]:
    found = set(start)
    waiting = list(found)
    while waiting:
        for row in links.get(waiting.pop(), ()):
            if row not in found:
                found.add(row)
                waiting.append(row)
    return found


def _by_table(rows: Iterable[Row]) -> dict[str, list[str]]:
    positions = defaultdict(list)
    for table, position in rows:
        positions[table].append(position)
    return positions


def _array(positions: list[str]) -> str:
    return "{" + ",".join(f'"{position}"' for position in positions) + "}"
