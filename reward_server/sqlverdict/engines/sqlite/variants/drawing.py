"""Chooses the size and the shape of each population, and draws its values."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from sqlverdict.answer import Row
from sqlverdict.engines.sqlite.variants.aims import Aim, Side
from sqlverdict.engines.sqlite.variants.analysis import Analysis
from sqlverdict.engines.sqlite.variants.domains import Domain
from sqlverdict.engines.sqlite.variants.layout import Place
from sqlverdict.engines.sqlite.variants.plan import TablePlan

_VARIETIES = (0.15, 0.3, 0.6, 1.0, 3.0)
_NULL = (None,)

#: For one variant, while gold finds nothing or is ambiguous.
TRIES = 10

_ROWS = (3, 4, 6, 8, 8, 10, 12, 16)
_LARGEST_CROWD = 500
_LONGEST_REACH = 200
# Of every sixteen variants: those that hold extreme values, and the one with many rows.
_EXTREMES = {2: 0, 3: 3, 5: 2, 7: 1, 9: 0, 10: 3, 12: 2, 14: 0}
_LAST_RESORT = TRIES - 1
_LARGE, _LARGE_ROWS = 6, 32


class TableSpec:
    """A table's plan, with the values to draw from."""

    def __init__(self, plan: TablePlan, domains: list[Domain], aims: list[Aim | None]) -> None:
        self.plan = plan
        self.domains = domains
        self.aims = aims
        self.insert = plan.insert()
        self.updates = plan.updates()
        # Last, since a first row refers to its own key, which may come from another table.
        self.links = sorted(plan.links, key=lambda link: link.parent == link.table)
        self.respects: list[object] = [at for at, aim in enumerate(aims) if aim]
        self.respects += plan.aimed_links
        self.fewest_hot = max((len(aim.hits) for aim in aims if aim), default=1)
        #: For each reference, the others that never point at the same row.
        self.apart = defaultdict(list)
        for one, other in plan.profile.sample.apart:
            self.apart[one].append(other)
            self.apart[other].append(one)
        shared = {link.columns for link in plan.links if not link.strict}
        self.keys = [key for key in plan.unique if len(key) > 1 or key in shared]


class Crowd(NamedTuple):
    """Exactly this many rows share a value, for a gold that compares a count with a number."""

    place: Place
    size: int


class Style(NamedTuple):
    """What sets one population apart from another, besides chance."""

    rows: int
    #: The share of rows that aim to pass all of gold's conditions.
    hot_share: float
    #: Distinct values in a column, as a share of its rows.
    variety: float
    #: How few of the parents most children refer to.
    focus: int
    crowd: Crowd | None = None
    #: The tables that get as many more hot rows as the crowd has.
    crowded: frozenset[str] = frozenset()
    #: Whether no row is to pass in the last table that joins others.
    is_unjoined: bool = False
    #: Whether most parents are to get just one child.
    has_single_children: bool = False
    #: Gives many rows one of each column's `Domain.extremes`.
    extreme: int | None = None


def draw(domain: Domain, count: int, style: Style, chance: Random, *, distinct: bool) -> list[Row]:
    """For a domain that gold has no condition on. A unique one may run out before `count`."""
    random, stock, form = chance.random, domain.stock, domain.forms[0]
    is_single = len(domain.columns) == 1
    size = count
    if not distinct:
        variety = style.variety if random() < 0.6 else _VARIETIES[int(random() * len(_VARIETIES))]
        variety = max(variety, 0.7) if domain.is_sorted else variety
        size = max(2, round(count * variety * (0.5 + random())))
    start = int(random() * len(stock))
    pool = stock[start : start + size]
    if len(pool) < size:
        pool += stock[: min(start, size - len(pool))]
    if domain.is_averaged and is_single and form.scale and random() < 0.25:
        pool = [(value,) for value in form.evenly_spaced(chance, size | 1 if distinct else 3)]
    if distinct:
        if len(stock) < 2 * count:
            chance.shuffle(pool)
        rows = pool[:count]
        if not domain.unique:
            rows += chance.choices(pool, k=count - len(rows))
    else:
        size = len(pool)
        rows = [pool[int(random() * size)] for _ in range(count)]
    if share := domain.null_share:
        rows = [_NULL if random() < share else row for row in rows]
    if (
        style.extreme is not None
        and domain.extremes
        and (style.has_single_children or random() < 0.8)
    ):
        extreme = domain.extremes[style.extreme]
        if not (distinct or domain.is_sorted):
            share = 0.9 if style.has_single_children else 0.5
            rows = [extreme if random() < share else row for row in rows]
        if not distinct or extreme not in rows:
            rows[0] = extreme
    return rows


def draw_aimed(
    aim: Aim, wants: list[bool], style: Style, chance: Random, *, distinct: bool, unique: bool
) -> list[Row]:
    """A hit where `wants` says so, and a miss elsewhere. A unique domain may run out early."""
    random = chance.random
    size = max(1, round(len(wants) * style.variety * random()))
    pools = [
        [_pool(side, len(wants) if distinct else size, style, chance, distinct) for side in sides]
        for sides in (aim.misses or aim.hits, aim.hits)
    ]
    if not aim.misses:
        pools[0] = pools[1]
    turn = int(random() * len(aim.hits))
    rows: list[Row] = []
    for wants_hit in wants:
        sides = pools[wants_hit]
        # The first rows take each kind of hit in turn.
        is_first = wants_hit and len(rows) < len(sides)
        pool = sides[(turn + len(rows)) % len(sides) if is_first else int(random() * len(sides))]
        if not distinct or pool == [_NULL]:
            rows.append(pool[int(random() * len(pool))])
        elif pool := pool or next(filter(None, sides + pools[not wants_hit] * unique), []):
            rows.append(pool.pop())
        elif unique:
            break
        else:
            side = chance.choice(aim.hits if wants_hit else aim.misses or aim.hits)
            rows.append(chance.choice(side.values))
    for rows_with_it in aim.once if not unique else ():
        repeats = [at for at, row in enumerate(rows) if row in rows_with_it][1:]
        spare = [
            row
            for side in aim.misses
            for row in side.values[:20]
            if not any(row in once for once in aim.once)
        ]
        for at in repeats if spare else ():
            rows[at] = spare[int(random() * len(spare))]
    return rows


def _pool(side: Side, size: int, style: Style, chance: Random, distinct: bool) -> list[Row]:
    """Half from the boundaries. If `distinct`, each once, and those to use first come last."""
    random, (edges, values, extremes) = chance.random, side
    if len(values) == 1:
        return list(values)
    picks = [
        edges[int(random() * len(edges))] if random() < 0.5 else values[int(random() * len(values))]
        for _ in range(size)
    ]
    if extremes and style.extreme is not None:
        picks.insert(0, extremes[int(random() * len(extremes))])
    return list(dict.fromkeys(picks + values[:size]))[::-1] if distinct else picks


def most_rows(analysis: Analysis) -> int:
    """No table of a variant gets more, which is how many values a unique column needs."""
    crowd = max((count for count in analysis.counts if count <= _LARGEST_CROWD), default=0)
    needed = 2 * _LARGE_ROWS + crowd + 4 * analysis.reach * (1 < analysis.reach <= _LONGEST_REACH)
    return next(size for size in (80, 160, 320, 640, 1400) if size >= needed)


class Styles:
    plain = Style(8, 0.5, 1.0, 2)
    cold = plain._replace(is_unjoined=True)

    def __init__(self, analysis: Analysis, core: Sequence[TableSpec]) -> None:
        self._analysis = analysis
        self._tables = {spec.plan.name: spec.plan for spec in core}
        self._counts = [count for count in analysis.counts if count <= _LARGEST_CROWD]
        rollups = {
            Place(plan.name, name)
            for plan in self._tables.values()
            for name, formula in plan.formulas.items()
            if formula.is_rollup
        }
        tests_a_rollup = any(rollups.intersection(one.places) for one in analysis.conditions)
        self._single_share = 0.6 if tests_a_rollup else 0.3 * analysis.tests_totals
        self._places = self._crowd_places() if self._counts else []

    def choose(self, number: int, attempt: int, chance: Random, *, is_cold: bool) -> Style:
        """`is_cold` asks for rows on which gold may find nothing."""
        analysis, turn = self._analysis, number % 16
        rows = chance.choice(_ROWS) + attempt // 4 * 8
        if turn == _LARGE and attempt < 2:
            rows = _LARGE_ROWS
        if 1 < analysis.reach <= _LONGEST_REACH and chance.random() < 0.8:
            rows += 2 * analysis.reach
        style = Style(
            rows,
            hot_share=chance.choice((0.2, 0.4, 0.6, 0.8)),
            variety=chance.choice(_VARIETIES),
            focus=chance.choice((1, 2, 3, 5)),
            extreme=_EXTREMES.get(turn),
        )
        if turn == _LARGE and attempt < 2:
            style = style._replace(hot_share=0.8, variety=3.0, focus=rows)
        elif analysis.ranks and chance.random() < 0.5:
            style = style._replace(focus=rows)  # a close race is easily decided by a mistake
        if chance.random() < self._single_share:
            # Only a group of one row puts its total on the boundary.
            style = style._replace(variety=3.0, focus=rows, extreme=0, has_single_children=True)
        if attempt == _LAST_RESORT:
            return style._replace(rows=1, hot_share=1)  # one row leaves SQLite no choices
        if is_cold and attempt % 2 == 0:
            return style._replace(rows=chance.choice((1, 2, 3)), hot_share=chance.choice((0, 1)))
        if self._places and chance.random() < (0.85 if max(self._counts) > 3 else 0.3):
            size = chance.choice(self._counts) + (0, 1, -1, 1, 0, 2)[(number + attempt) % 6]
            place = chance.choice(self._places)
            if analysis.counts_distinct and chance.random() < 0.7:
                style = style._replace(variety=3.0)
            return style._replace(crowd=Crowd(place, size), crowded=self._crowded(place, style))
        return style

    def _crowd_places(self) -> list[Place]:
        """Columns on which many rows can agree: what gold groups by, and references to that."""
        grouped = self._analysis.grouped
        followed = [
            (link.parent, Place(table.name, link.columns[0]))
            for table in self._tables.values()
            for link in table.links
            if link.columns[0] in table.read
        ]
        places = grouped + [
            place
            for parent, place in followed
            if not grouped or any(parent == key.table for key in grouped)
        ]
        # A table further down may be the one that is counted.
        above = {place.table for place in places}
        places += [place for parent, place in followed if parent in above]
        return [
            place
            for place in places
            if (table := self._tables.get(place.table))
            and place.column in table.columns
            and (place.column,) not in table.unique
        ]

    def _crowded(self, place: Place, style: Style) -> frozenset[str]:
        """The crowd's table, and those of which each of its rows needs a parent of its own."""
        table = self._tables[place.table]
        parents = [
            link.parent
            for link in table.links
            if place.column not in link.columns
            and (
                (style.variety > 1 and self._analysis.counts_distinct)
                or any(set(link.columns) & set(key) for key in table.unique)
            )
        ]
        return frozenset([place.table, *parents])
