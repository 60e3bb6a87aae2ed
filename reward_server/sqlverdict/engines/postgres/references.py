"""Which columns refer to which: as declared, or as their names and values show."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import psycopg

from sqlverdict.engines.postgres.address import FIRST_USER_OID
from sqlverdict.engines.postgres.cluster import Connection

_DECLARED = """
    SELECT conrelid::regclass::text, confrelid::regclass::text,
        (SELECT string_agg(format('c.%I = p.%I', c.attname, p.attname), ' AND ')
         FROM unnest(conkey, confkey) AS pair(own, other)
         JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, own)
         JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, other))
    FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 ORDER BY 1, 2, 3
"""
# Integers, text and UUIDs, outside any foreign key.
_COLUMNS = f"""
    SELECT c.oid::regclass::text, lower(relname), quote_ident(attname), lower(attname),
        CASE WHEN typcategory = 'S' THEN 'text' WHEN typname = 'uuid' THEN 'uuid' ELSE 'int' END,
        attnum = 1,
        EXISTS (SELECT FROM pg_constraint
                WHERE conrelid = c.oid AND contype = 'f' AND attnum = ANY (conkey))
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
    WHERE c.oid >= {FIRST_USER_OID} AND relkind IN ('r', 'p') AND NOT relispartition
        AND relnamespace <> 'sqlverdict'::regnamespace AND relpersistence <> 't' AND attnum > 0
        AND (typcategory = 'S' OR typname IN ('int2', 'int4', 'int8', 'uuid'))
    ORDER BY 1, attnum
"""
_KEY_ENDING = re.compile(r"(?:id|code|key|name|no|number)$")
_ROWS_TESTED = 2000
_MOST_PARENTS_TESTED = 8
# Real data has a few references that lead nowhere.
_LEAST_SHARE_FOUND = 0.9


class Reference(NamedTuple):
    """All three are SQL. The condition calls the child `c` and the parent `p`."""

    child: str
    parent: str
    condition: str


class _Column(NamedTuple):
    table: str
    table_name: str
    sql: str
    name: str
    kind: str
    is_first: bool
    is_declared: bool


def references(owner: Connection) -> list[Reference]:
    """A wrong guess only makes variants smaller. A missed one can refuse a needless join."""
    columns = [_Column(*row) for row in owner.execute(_COLUMNS)]
    keys = defaultdict(list)
    for column in columns:
        for name in _names_for(column):
            keys[name, column.kind].append(column)
    found = [Reference(*row) for row in owner.execute(_DECLARED)]
    for child in columns:
        name = child.name.replace("_", "")
        parents = [key for at in range(len(name)) for key in keys.get((name[at:], child.kind), ())]
        others = [parent for parent in dict.fromkeys(parents) if parent.table != child.table]
        for parent in [] if child.is_declared else others[:_MOST_PARENTS_TESTED]:
            if _holds(owner, child, parent):
                found.append(
                    Reference(child.table, parent.table, f"c.{child.sql} = p.{parent.sql}")
                )
    return found


def _names_for(key: _Column) -> Iterator[str]:
    """How the name of a column that refers to this one may end, without underscores."""
    name, table = key.name.replace("_", ""), key.table_name.replace("_", "")
    if not key.is_first and not _KEY_ENDING.search(name):
        return
    if not _KEY_ENDING.fullmatch(name):
        yield name
    for stem in dict.fromkeys([table, re.sub("s$", "", table), re.sub("ies$", "y", table)]):
        yield from (stem, stem + name, stem + "id")


def _holds(owner: Connection, child: _Column, parent: _Column) -> bool:
    """Whether the parent's values are unique, and nearly all of the child's are among them."""
    query = f"""
        WITH c AS (SELECT {child.sql} AS v FROM {child.table} LIMIT {_ROWS_TESTED}),
            k AS (SELECT {parent.sql} AS v FROM {parent.table} LIMIT {_ROWS_TESTED})
        SELECT CASE WHEN (SELECT count(v) = count(DISTINCT v) FROM k) THEN
            (SELECT count(*) FROM c WHERE v IN (SELECT p.{parent.sql} FROM {parent.table} p))
            >= (SELECT greatest({_LEAST_SHARE_FOUND} * count(v), 1) FROM c) END
    """
    try:
        return bool(owner.execute(query).fetchall()[0][0])
    except psycopg.ProgrammingError:  # two kinds of text that have no `=` between them
        return False
