"""Makes every reference hold once the tables are filled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from sqlverdict.verify.connection import quote_name
from sqlverdict.verify.variants.layout import Link
from sqlverdict.verify.variants.plan import TablePlan
from sqlverdict.verify.variants.scratch import Scratch

Record = dict[str, Any]

_PARENTS_TRIED = 12


@dataclass
class Filled:
    rows: list[Record] = field(default_factory=list)
    #: For each row, how many of gold's conditions it and its parents pass.
    heat: list[int] = field(default_factory=list)


def settle_references(
    tables: Sequence[TablePlan],
    postponed: Sequence[Link],
    filled: dict[str, Filled],
    scratch: Scratch,
    chance: Random,
) -> None:
    """Point references at rows that did not exist yet, and drop rows that still dangle."""
    links = [
        (table, link) for table in tables for link in table.links + table.unsteered if link.strict
    ]
    referenced = {(link.parent, name) for _, link in links for name in link.references}
    for table, link in links:
        if link in postponed and all((link.table, name) not in referenced for name in link.columns):
            _close_circle(table, link, filled, scratch, chance)
    while any([_drop_dangling(table, link, filled, scratch) for table, link in links]):  # noqa: C419
        pass


def _close_circle(
    table: TablePlan, link: Link, filled: dict[str, Filled], scratch: Scratch, chance: Random
) -> None:
    rows, parents = filled[link.table].rows, filled[link.parent].rows
    keys = [key for key in table.unique if not set(key).isdisjoint(link.columns)]
    taken = {(key, *map(row.get, key)) for row in rows for key in keys}
    changes = ", ".join(f"{quote_name(name)} = ?" for name in link.columns)
    same = " AND ".join(f"{quote_name(name)} IS ?" for name in table.columns)
    update = f"UPDATE OR IGNORE {quote_name(link.table)} SET {changes} WHERE {same} RETURNING 1"
    for row in rows:
        if any(row[name] is None for name in link.columns):
            continue
        for parent in chance.sample(parents, min(len(parents), _PARENTS_TRIED)):
            values = [parent[name] for name in link.references]
            new = row | dict(zip(link.columns, values, strict=True))
            claims = {(key, *map(new.get, key)) for key in keys}
            is_apart = all(
                new.get(a) is None or new[a] != new.get(b) for a, b in table.sample.apart
            )
            if None in values or claims & taken or not is_apart:
                continue
            if scratch.write(update, [*values, *row.values()]):
                taken |= claims
                row.update(new)
                break


def _drop_dangling(
    table: TablePlan, link: Link, filled: dict[str, Filled], scratch: Scratch
) -> bool:
    name = quote_name(link.table)
    own, theirs = (list(map(quote_name, names)) for names in (link.columns, link.references))
    # As for a foreign key, the parent's affinity and collation decide.
    same = " AND ".join(f"parent.{b} = +child.{a}" for a, b in zip(own, theirs, strict=True))
    present = " AND ".join(f"child.{column} NOTNULL" for column in own)
    if not scratch.write(
        f"DELETE FROM {name} AS child WHERE {present} AND NOT EXISTS "
        f"(SELECT 1 FROM {quote_name(link.parent)} AS parent WHERE {same}) RETURNING 1"
    ):
        return False
    left = scratch.write(f"SELECT {', '.join(map(quote_name, table.columns))} FROM {name}")
    before = filled[link.table]
    heat = {tuple(row.values()): h for row, h in zip(before.rows, before.heat, strict=True)}
    before.rows = [dict(zip(table.columns, row, strict=True)) for row in left]
    before.heat = [heat.get(row, 0) for row in left]
    return True
