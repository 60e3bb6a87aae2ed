"""Makes every reference hold where the filling could not promise it."""

from collections import defaultdict
from collections.abc import Sequence

from sqlverdict.engines.sqlite.variants.layout import Link, Place
from sqlverdict.engines.sqlite.variants.plan import TablePlan
from sqlverdict.engines.sqlite.variants.scratch import Scratch
from sqlverdict.sql.statement import quote_name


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
