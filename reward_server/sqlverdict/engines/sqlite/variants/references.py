"""Keeps foreign keys whole where a population cannot promise it, and in excerpts.

An excerpt is a variant of real rows, for a gold that made-up rows do not satisfy. It holds each
table's first rows, less a share of those that gold reads and all that refers to them.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random

import apsw

from sqlverdict.answer import Row
from sqlverdict.engines.sqlite.variants.drawing import TableSpec
from sqlverdict.engines.sqlite.variants.images import Scratch
from sqlverdict.engines.sqlite.variants.layout import Link, Place
from sqlverdict.engines.sqlite.variants.plan import TablePlan
from sqlverdict.engines.sqlite.variants.sample import Fetch, first_rows
from sqlverdict.sql.statement import quote_name

_MOST_CELLS = 200_000


def start_circles(tables: dict[str, TablePlan]) -> None:
    """Let a column draw its own values if its references never reach one that does.

    Such is the tenant in `FOREIGN KEY (tenant, boss) REFERENCES staff (tenant, id)`.
    """
    parents: defaultdict[Place, list[Place]] = defaultdict(list)
    for table in tables.values():
        for link in (link for link in table.links if link.strict):
            for own, theirs in zip(link.columns, link.references, strict=True):
                parents[Place(link.table, own)].append(Place(link.parent, theirs))
    for place in list(parents):
        reached = list(parents[place])
        for one in reached:
            reached += [other for other in parents.get(one, ()) if other not in reached]
        if place in reached and all(one in parents for one in reached):
            tables[place.table].sources.add(place.column)
            del parents[place]


def drop_dangling(tables: Sequence[TablePlan], scratch: Scratch) -> None:
    """Delete rows that refer to nothing, then those that referred to them, and so on."""
    links = [link for table in tables for link in table.links + table.unsteered if link.strict]
    deletions = list(map(_deletion, links))
    while sum(map(scratch.write, deletions)):
        pass


def _deletion(link: Link) -> str:
    own, theirs = (list(map(quote_name, names)) for names in (link.columns, link.references))
    # As for a foreign key, the parent's affinity and collation decide.
    same = " AND ".join(f"parent.{b} = +child.{a}" for a, b in zip(own, theirs, strict=True))
    present = " AND ".join(f"child.{column} NOTNULL" for column in own)
    return (
        f"DELETE FROM {quote_name(link.table)} AS child WHERE {present} AND NOT EXISTS "
        f"(SELECT 1 FROM {quote_name(link.parent)} AS parent WHERE {same})"
    )


class Excerpts:
    def __init__(self, core: Sequence[TableSpec], rest: Sequence[TableSpec], fetch: Fetch) -> None:
        self._specs = [*core, *rest]
        self._read = [spec for spec in core if spec.plan.read and not spec.plan.is_lookup] or core
        self._rows: dict[str, list[Row]] = {}
        room = _MOST_CELLS
        for plan in (spec.plan for spec in self._specs):
            table = plan.profile.table
            rows = first_rows(table, fetch)[0][: max(room // len(table.columns), 50)]
            room -= len(rows) * len(table.columns)
            positions = list(map(list(table.columns).index, plan.columns))
            self._rows[plan.name] = [
                tuple(row[at] for at in positions) for row in plan.profile.sample.writable(rows)
            ]

    def fill(self, scratch: Scratch, chance: Random) -> None:
        share = chance.choice((0.05, 0.15, 0.4)) / len(self._read)
        for spec in self._specs:
            rows = self._rows[spec.plan.name]
            if spec in self._read and len(rows) > 1:
                gone = set(chance.sample(range(len(rows)), math.ceil(share * len(rows))))
                rows = [row for at, row in enumerate(rows) if at not in gone]
            with contextlib.suppress(apsw.Error):
                scratch.write_each(spec.insert, rows)
        drop_dangling([spec.plan for spec in self._specs], scratch)
        for spec in reversed(self._specs):
            for update in spec.updates:
                scratch.write(update)
