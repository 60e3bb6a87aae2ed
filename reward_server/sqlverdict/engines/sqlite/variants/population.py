"""Fills the tables once, by chance, within the plan.

A "hot" row aims to pass all of gold's conditions and to refer to hot rows, so that gold returns
something. Others are spoilt in exactly one respect, so that each condition matters.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from random import Random
from typing import Any

import apsw

from sqlverdict.answer import Row
from sqlverdict.engines.sqlite.variants.drawing import Style, TableSpec, draw, draw_aimed
from sqlverdict.engines.sqlite.variants.images import Scratch
from sqlverdict.engines.sqlite.variants.layout import Link
from sqlverdict.sql.statement import quote_name

_SPOILT_SHARE = 0.65
_LOOSE_SHARE = 0.7
# Rarer NULLs than this in a reference are flaws of the data, unless gold looks for them.
_OPTIONAL_SHARE = 0.02

#: Changes the values that were drawn for each domain of a table.
Edit = Callable[[TableSpec, list[list[Row]]], None]


@dataclass
class _Draft:
    count: int
    #: For each respect in which a row can fail gold, whether each row is to pass.
    wants: dict[object, list[bool]]
    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    #: For each row, how many of gold's conditions it and its parents pass.
    heat: list[int] = field(default_factory=list)
    dropped: set[int] = field(default_factory=set)
    #: The references that have been followed, and the columns that they may not change any more.
    followed: set[Link] = field(default_factory=set)
    settled: set[str] = field(default_factory=set)
    crowd: int = 0
    is_done: bool = False


class Population:
    def __init__(
        self, scratch: Scratch, style: Style, chance: Random, edit: Edit | None = None
    ) -> None:
        self._scratch = scratch
        self._style = style
        self._chance = chance
        self._edit = edit
        self._drafts: dict[str, _Draft] = {}
        self._specs: list[TableSpec] = []
        self._last_joining: TableSpec | None = None
        self._may_dangle = False

    def fill(self, specs: Sequence[TableSpec], rows: int | None = None) -> None:
        """Parents come first, but for circles."""
        self._specs += specs
        self._last_joining = next((one for one in specs[::-1] if one.plan.aimed_links), None)
        in_circle: set[str] = set()
        waiting = {spec.plan.name for spec in specs}
        for spec in specs:
            waiting.remove(spec.plan.name)
            for link in spec.links:
                in_circle.update((link.table, link.parent) * (link.parent in waiting))
        most = rows or self._style.rows
        # All keys are drawn before any reference, so that a circle can close.
        for spec in specs:
            count = most if spec.plan.name in in_circle else self._count(spec, most)
            self._drafts[spec.plan.name] = self._draft(spec, count)
        for spec in specs:
            for link in spec.links:
                self._refer(spec, link)
            self._insert(spec, self._drafts[spec.plan.name])
            self._may_dangle |= bool(spec.plan.unsteered) or spec.plan.name in in_circle
        settle(self._specs, self._scratch, may_dangle=self._may_dangle)

    def _count(self, spec: TableSpec, most: int) -> int:
        plan, random = spec.plan, self._chance.random
        count = max(1, round(most * (0.67 + random() / 3) * (1.5 if plan.links else 1)))
        count = max(count + count // 3 * bool(spec.keys), plan.fewest_rows)
        is_sparse = self._style.has_single_children
        for link in plan.links:
            if link.strict and link.parent in self._drafts:
                parents = self._drafts[link.parent].count
                if link == plan.covering:
                    return parents + int(count * random()) * (not is_sparse)
                if link.columns in plan.unique:  # some parents are to stay without a child
                    count = min(count, max(1, parents - round(parents * random() / 2)))
                elif is_sparse:
                    count = min(count, max(parents, most))
        return count

    def _draft(self, spec: TableSpec, count: int) -> _Draft:
        style, chance, plan = self._style, self._chance, spec.plan
        crowd = style.crowd
        extra = crowd.size if crowd and plan.name in style.crowded else 0
        is_crowded = crowd is not None and crowd.place.table == plan.name
        wants = self._wants(spec, count, extra)
        count += extra
        drawn = []
        for at, (domain, aim) in enumerate(zip(spec.domains, spec.aims, strict=True)):
            unique = bool(domain.unique)
            distinct = unique or bool(extra and self._is_spread(spec, domain.columns))
            if aim:
                rows = draw_aimed(aim, wants[at], style, chance, distinct=distinct, unique=unique)
            else:
                rows = draw(domain, count, style, chance, distinct=distinct)
            drawn.append(rows)
        count = min([count, *map(len, drawn)])
        draft = _Draft(count, wants, heat=[0] * count, crowd=min(extra, count) * is_crowded)
        for at, (domain, aim) in enumerate(zip(spec.domains, spec.aims, strict=True)):
            rows = drawn[at] = drawn[at][:count]
            if crowd and draft.crowd and crowd.place.column in domain.columns and not domain.unique:
                rows[: draft.crowd] = rows[:1] * draft.crowd
            if aim:
                passing = aim.passing
                draft.heat = [h + (row in passing) for h, row in zip(draft.heat, rows, strict=True)]
        draft.settled.update(plan.sources)
        if self._edit:
            self._edit(spec, drawn)
        for domain, rows in zip(spec.domains, drawn, strict=True):
            draft.columns.update(zip(domain.columns, zip(*rows, strict=True), strict=True))
        return draft

    def _wants(self, spec: TableSpec, count: int, extra: int) -> dict[object, list[bool]]:
        """Hot rows come first."""
        respects, random, share = spec.respects, self._chance.random, self._style.hot_share
        if not respects:
            return {}
        if self._style.is_unjoined and spec is self._last_joining:
            share = 0
        hot = max(round(count * share), spec.fewest_hot * (share > 0))
        hot = max(0, min(hot, count - (count > spec.fewest_hot)))
        spoilt = round((count - hot) * _SPOILT_SHARE) if len(respects) > 1 else count - hot
        turn = int(random() * len(respects))
        return {
            respect: [True] * (extra + hot)
            + [(turn + row) % len(respects) != at for row in range(spoilt)]
            + [share > 0 and random() < 0.3 for _ in range(count - hot - spoilt)]
            for at, respect in enumerate(respects)
        }

    def _complete_key(self, link: Link, parent: _Draft) -> None:
        """In a circle, the parent's key may hold references that it has yet to follow."""
        spec = next(one for one in self._specs if one.plan.name == link.parent)
        for own in spec.links:
            if any(name in own.columns and name not in parent.columns for name in link.references):
                self._refer(spec, own)

    def _refer(self, spec: TableSpec, link: Link) -> None:
        """Point each row at a parent."""
        parent, plan, random = self._drafts.get(link.parent), spec.plan, self._chance.random
        draft = self._drafts[plan.name]
        settled = draft.settled
        if link in draft.followed:
            return
        draft.followed.add(link)
        if parent and not parent.is_done:
            self._complete_key(link, parent)
        if parent is None or not parent.count or not parent.columns.keys() >= set(link.references):
            for name in link.columns:
                draft.columns.setdefault(name, [None] * draft.count)
            return
        keys = [parent.columns[name] for name in link.references]
        is_a_tree = link.parent == link.table and link.strict
        if is_a_tree:
            chosen = self._ancestors(spec, draft, link)
        else:
            chosen = self._parents(spec, draft, link, parent)
        if common := [at for at, name in enumerate(link.columns) if name in settled]:
            fitting = defaultdict(list)
            for at in range(parent.count):
                fitting[tuple(keys[n][at] for n in common)].append(at)
            own = zip(*(draft.columns[link.columns[n]] for n in common), strict=True)
            choices = [fitting[values] for values in own]
            if is_a_tree:
                choices = [
                    [at for at in some if at < row] or [row] * (chosen[0] is not None)
                    for row, some in enumerate(choices)
                ]
            chosen = [
                at if at in some else some[int(random() * len(some))] if some else None
                for at, some in zip(chosen, choices, strict=True)
            ]
            self._may_dangle |= None in chosen
        if rivals := [name for name in spec.apart.get(link.columns[0], ()) if name in settled]:
            used = zip(*(draft.columns[name] for name in rivals), strict=True)
            for row, taken in enumerate(used):
                if (own_parent := chosen[row]) is not None and keys[0][own_parent] in taken:
                    free = [at for at, key in enumerate(keys[0]) if key not in taken]
                    # The first are the hottest.
                    chosen[row] = free[int(random() ** 2 * len(free))] if free else None
        wants = draft.wants.get(link)
        named = chosen.copy()
        least = 0 if plan.seeks_absence else _OPTIONAL_SHARE
        optional = [name for name in link.columns if plan.profile.sample.null_share[name] > least]
        if not link.strict:
            chosen = [at if random() < _LOOSE_SHARE else None for at in chosen]
        elif link != plan.covering and not settled.issuperset(optional):
            chosen[draft.crowd :] = [
                None if random() < (0.03 if wants and wants[row] else 0.15) else chosen[row]
                for row in range(draft.crowd, draft.count)
            ]
        if wants:
            heat = parent.heat
            draft.heat = [
                h if at is None else h + heat[at] for h, at in zip(draft.heat, chosen, strict=True)
            ]
        for name, key in zip(link.columns, keys, strict=True):
            if not link.strict:
                draft.columns[name] = [
                    own if at is None or key[at] is None else key[at]
                    for own, at in zip(draft.columns[name], chosen, strict=True)
                ]
            elif name not in settled:
                # A row with no parent keeps the rest of its key, such as the tenant.
                picks = chosen if name in optional else named
                draft.columns[name] = [None if at is None else key[at] for at in picks]
        settled.update(link.columns)

    def _ancestors(self, spec: TableSpec, draft: _Draft, link: Link) -> list[int | None]:
        """Each row refers to an earlier one. With no NULL root, the first refers to itself."""
        random, plan = self._chance.random, spec.plan
        root = None if any(map(plan.profile.sample.null_share.get, link.columns)) else 0
        if link.columns in plan.unique:
            return [None if root is None else draft.count - 1, *range(draft.count - 1)]
        below = [
            0 if at <= draft.crowd else int(random() ** 2 * at) for at in range(1, draft.count)
        ]
        return [root, *below]

    def _parents(
        self, spec: TableSpec, draft: _Draft, link: Link, parent: _Draft
    ) -> list[int | None]:
        chance, style, plan = self._chance, self._style, spec.plan
        random, everyone = chance.random, list(range(parent.count))
        wants = draft.wants.get(link)
        hot = cold = everyone
        if wants:
            top = max(parent.heat)
            hot = [at for at in everyone if parent.heat[at] == top]
            cold = [at for at in everyone if parent.heat[at] < top] or hot
        wants = wants[: draft.count] if wants else [True] * draft.count
        chosen: list[int | None]
        if link.columns in plan.unique:
            left = [chance.sample(cold, len(cold)), chance.sample(hot, len(hot))]
            if cold is hot:
                left[0] = left[1]
            chosen = [
                some.pop() if (some := left[want] or left[not want]) else None for want in wants
            ]
            draft.dropped.update(row for row, at in enumerate(chosen) if at is None)
            return chosen
        if link not in plan.aimed_links:
            # Two references to one table are not to favour the same parents.
            start = int(random() * len(hot)) * (random() < 0.5)
            hot = hot[start:] + hot[:start]
        pools = [some + some[: style.focus] * (len(some) // style.focus) for some in (cold, hot)]
        chosen = [pools[want][int(random() * len(pools[want]))] for want in wants]
        if draft.crowd and style.crowd:
            if style.crowd.place.column in link.columns:
                chosen[: draft.crowd] = chosen[:1] * draft.crowd
            elif self._is_spread(spec, link.columns):
                chosen[: draft.crowd] = (hot * draft.crowd)[: draft.crowd]
        if link == plan.covering and parent.is_done:
            childless = sorted(
                set(everyone).difference(chosen[: draft.crowd]), key=lambda at: -parent.heat[at]
            )
            for row, at in zip(range(draft.crowd, draft.count), childless, strict=False):
                chosen[row] = at
        return chosen

    def _insert(self, spec: TableSpec, draft: _Draft) -> None:
        plan, scratch, columns = spec.plan, self._scratch, draft.columns
        dropped, crowd = draft.dropped, self._style.crowd
        for key in plan.unique if self._edit else spec.keys:
            values = list(zip(*(columns[name] for name in key), strict=True))
            if len(set(values)) < len(values):
                first: dict[Row, int] = {}
                dropped.update(
                    at
                    for at, value in enumerate(values)
                    if first.setdefault(value, at) != at and None not in value
                )
        for one, other in plan.profile.sample.apart:
            if one in columns and other in columns:
                pairs = enumerate(zip(columns[one], columns[other], strict=True))
                dropped.update(at for at, (a, b) in pairs if a == b and a is not None)
        for link in spec.links:
            for name in link.columns:
                if None in columns[name] and not plan.profile.sample.null_share[name]:
                    dropped.update(at for at, value in enumerate(columns[name]) if value is None)
        if draft.crowd and crowd and (shared := columns.get(crowd.place.column)):
            dropped.update(
                at
                for at in range(draft.crowd, draft.count)
                if shared[at] == shared[0] and draft.heat[at] >= draft.heat[0]
            )
        rows = list(zip(*(columns[name] for name in plan.columns), strict=True))
        order = [at for at in range(draft.count) if at not in dropped]
        random = self._chance.random
        order.sort(key=lambda _: random())
        if not insert_rows(scratch, spec, [rows[at] for at in order]):
            scratch.write(f"DELETE FROM {quote_name(plan.name)}")
            dropped.update(at for at in order if not insert_rows(scratch, spec, [rows[at]]))
        if dropped:
            kept = [at not in dropped for at in range(draft.count)]
            draft.columns = {name: list(compress(cells, kept)) for name, cells in columns.items()}
            draft.heat = list(compress(draft.heat, kept))
            draft.count = len(draft.heat)
            self._may_dangle |= any(link.parent == link.table for link in spec.links)
        draft.is_done = True

    def _is_spread(self, spec: TableSpec, columns: Sequence[str]) -> bool:
        """Whether each row of a crowd gets a value of its own in these columns."""
        return self._style.variety > 1 or any(name in key for key in spec.keys for name in columns)


def insert_rows(scratch: Scratch, spec: TableSpec, rows: Sequence[Row]) -> bool:
    """Whether the table took them all."""
    try:
        return scratch.write_each(spec.insert, rows) == len(rows)
    except apsw.Error:
        return False


def settle(specs: Sequence[TableSpec], scratch: Scratch, *, may_dangle: bool) -> None:
    """Delete rows that refer to nothing, and those that referred to them. Then compute rollups."""
    if may_dangle:
        links = [link for spec in specs for link in spec.plan.links + spec.plan.unsteered]
        deletions = [_deletion(link) for link in links if link.strict]
        while sum(map(scratch.write, deletions)):
            pass
    for spec in reversed(specs):
        for update in spec.updates:
            scratch.write(update)


def _deletion(link: Link) -> str:
    own, theirs = (list(map(quote_name, names)) for names in (link.columns, link.references))
    # As for a foreign key, the parent's affinity and collation decide.
    same = " AND ".join(f"parent.{b} = +child.{a}" for a, b in zip(own, theirs, strict=True))
    present = " AND ".join(f"child.{column} NOTNULL" for column in own)
    return (
        f"DELETE FROM {quote_name(link.table)} AS child WHERE {present} AND NOT EXISTS "
        f"(SELECT 1 FROM {quote_name(link.parent)} AS parent WHERE {same})"
    )
