"""Fills the tables once, by chance, within the plan.

A "hot" row aims to pass all of gold's conditions and to refer to hot rows, so that gold returns
something. Some hot rows are spoilt in exactly one respect, so that each condition matters.
"""

import contextlib
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import apsw

from sqlverdict.verify.variants.layout import Link, Place
from sqlverdict.verify.variants.plan import ColumnPlan, TablePlan
from sqlverdict.verify.variants.references import Filled, Record, settle_references
from sqlverdict.verify.variants.scratch import Scratch

_SPOILT_SHARE = 0.35
_LOOSE_SHARE = 0.7
_TRIES_A_ROW, _TRIES_BEFORE_COPYING = 7, 4


class Crowd(NamedTuple):
    """Exactly this many rows share a value, for a gold that compares a count with a number."""

    place: Place
    size: int


class Style(NamedTuple):
    rows: int
    hot_share: float
    #: Distinct values in a column, as a share of its rows.
    variety: float
    #: How few of the parents most children refer to.
    focus: int
    crowd: Crowd | None = None
    #: Whether each condition is made to hold for some row.
    plant: bool = True
    #: Whether even those rows are spoilt, which parts two values that can each stand only once.
    scatter: bool = False


class Filling:
    def __init__(self, scratch: Scratch, style: Style, chance: Random) -> None:
        self._scratch = scratch
        self._style = style
        self._chance = chance
        self._filled: dict[str, Filled] = {}

    def fill(self, tables: Sequence[TablePlan], rows: int | None = None) -> None:
        crowd = self._style.crowd
        crowded = next((t for t in tables if crowd and t.name == crowd.place.table), None)
        sources = [link.parent for link in _one_each(crowded, crowd)] if crowded and crowd else []
        postponed = []
        for table in tables:
            most = rows or self._style.rows
            count = self._chance.randint(-(-most * 2 // 3), most) * (3 if table.links else 2) // 2
            if crowd and crowded and (table is crowded or table.name in sources):
                count += crowd.size
            self._filled[table.name] = Filled()
            later = [link for link in table.links if link.parent not in self._filled]
            postponed += [link for link in later if link.strict]
            links = [link for link in table.links if link not in later]
            # Each row looks through all of its possible parents.
            self._scratch.charge(count * sum(len(self._filled[link.parent].rows) for link in links))
            _TableFilling(table, links, self._filled, self._style, self._chance).run(
                count, self._scratch
            )
        settle_references(tables, postponed, self._filled, self._scratch, self._chance)


def _one_each(table: TablePlan, crowd: Crowd) -> list[Link]:
    """The links by which each row of the crowd needs a parent of its own."""
    return [
        link
        for link in table.links
        if table.name == crowd.place.table
        and crowd.place.column not in link.columns
        and any(set(link.columns) & set(key) for key in table.unique)
    ]


class _TableFilling:
    def __init__(
        self,
        table: TablePlan,
        links: list[Link],
        filled: dict[str, Filled],
        style: Style,
        chance: Random,
    ) -> None:
        self._table = table
        # Last, since a first row refers to its own key, which may come from another table.
        self._links = sorted(links, key=lambda link: link.parent == link.table)
        self._filled = filled
        self._style = style
        self._chance = chance
        self._taken: dict[tuple[str, ...], set[Any]] = {key: set() for key in table.unique}
        self._bound = {name for link in links if link.strict for name in link.columns}
        self._in_turn = _one_each(table, style.crowd) if style.crowd else []
        self._pools: dict[str, list[Any]] = {}
        self._aimed = [name for name, column in table.columns.items() if column.targets]

    def run(self, count: int, scratch: Scratch) -> None:
        table, chance, style = self._table, self._chance, self._style
        for name, column in table.columns.items():
            if name not in self._bound:
                self._pools[name] = self._pool(column, count)
        crowd = style.crowd if style.crowd and style.crowd.place.table == table.name else None
        planted = max((len(table.columns[name].targets) for name in self._aimed), default=1)
        own = self._filled[table.name]
        for _ in range(count):
            at = len(own.rows)
            in_crowd = crowd is not None and at < crowd.size
            sure = in_crowd or (style.plant and at < planted)
            hot = sure or chance.random() < style.hot_share
            for attempt in range(_TRIES_A_ROW):
                spoilt: object = None
                spoilt_share = style.scatter if sure else _SPOILT_SHARE
                if hot and (attempt > 1 or chance.random() < spoilt_share):
                    spoilt = chance.choice([*self._aimed, *self._links, None])
                row, heat = self._row(at, hot and attempt < 3 + 3 * in_crowd, spoilt, attempt)
                if row and crowd and own.rows:
                    shared = own.rows[0][crowd.place.column]
                    if in_crowd:
                        row[crowd.place.column] = shared
                    elif row[crowd.place.column] == shared:
                        continue
                if row and self._insert(row, scratch):
                    own.rows.append(row)
                    own.heat.append(heat)
                    break

    def _pool(self, column: ColumnPlan, count: int) -> list[Any]:
        chance, form = self._chance, column.form
        size = count + 2
        if not column.unique:
            size = max(2, round(count * self._style.variety * (0.5 + chance.random())))
        if not column.closed and form.scale and chance.random() < 0.15:
            return form.evenly_spaced(chance, size if column.unique else 3)
        real = form.values
        if form.is_numeral and not column.unique:
            length = len(chance.choice(real))  # so that text and number sort alike
            real = [value for value in real if len(value) == length]
        pool = dict.fromkeys(chance.sample(real, min(size, len(real))))
        # Numbers need variety to sort without ties; text that may repeat has enough.
        has_enough = not column.unique and len(pool) > 3 and (form.is_numeral or not form.scale)
        if len(pool) >= size or column.closed or has_enough:
            return list(pool)
        for _ in range(3 * size):
            pool[form.invent(chance, 3 * size)] = None
            if len(pool) >= size:
                break
        return chance.sample(list(pool), len(pool))

    def _row(self, at: int, hot: bool, spoilt: object, attempt: int) -> tuple[Record | None, int]:
        table, chance = self._table, self._chance
        random = chance.random
        row: Record = dict.fromkeys(table.columns)
        heat = 0
        # A CHECK across columns may pass only for values that really stood side by side.
        copied = attempt >= _TRIES_BEFORE_COPYING and table.sample.rows
        model = chance.choice(table.sample.rows) if copied else {}
        for name, pool in self._pools.items():
            column = table.columns[name]
            if model and not (column.unique and (model[name],) in self._taken[name,]):
                row[name] = model[name]
            elif column.null_share and random() < column.null_share:
                row[name] = None
            elif column.unique:
                row[name] = self._unused(name, pool[at:] if not attempt else pool[::-1])
            else:
                row[name] = pool[int(random() * len(pool))]
            if column.targets and not model:
                self._aim(row, name, at, hot, spoilt == name)
            heat += any(row[name] in target.hits for target in column.targets)
        settled: set[str] = set()
        for link in self._links:
            # Chance would seldom find the last free parents for a large crowd.
            turn = at if not attempt and link in self._in_turn else None
            parent_heat = self._refer(row, link, hot and spoilt != link, settled, turn)
            if parent_heat is None:
                return None, 0
            heat += parent_heat
        for one, other in table.compared:
            if other in self._pools and row[one] is not None and random() < 0.25:
                row[other] = row[one]
        return row, heat

    def _unused(self, name: str, values: Sequence[Any], otherwise: Any = None) -> Any:
        taken = self._taken[name,]
        for value in values:
            if (value,) not in taken:
                return value
        return otherwise or self._table.columns[name].form.invent(self._chance, 1000)

    def _aim(self, row: Record, name: str, at: int, hot: bool, spoil: bool) -> None:
        chance, column = self._chance, self._table.columns[name]
        targets = column.targets
        planting = self._style.plant and at < len(targets)
        target = targets[at] if planting else chance.choice(targets)
        roll = chance.random()
        if hot and not spoil:
            choices = target.edge_hits if roll < 0.4 else target.hits
        elif spoil or roll < 0.3:
            choices = target.edge_misses if roll < 0.7 else target.misses
        elif not self._style.plant:
            choices = target.misses
        else:
            return
        if column.unique and choices:
            some = chance.sample(choices, min(len(choices), 4))
            row[name] = self._unused(name, some, row[name])
        elif choices:
            row[name] = chance.choice(choices)

    def _refer(
        self, row: Record, link: Link, hot: bool, settled: set[str], turn: int | None
    ) -> int | None:
        """Point the row at a parent and return the parent's heat. None if there is none to take."""
        chance, parent = self._chance, self._filled[link.parent]
        if not link.strict and (not parent.rows or chance.random() > _LOOSE_SHARE):
            return 0
        nullable = all(self._table.columns[name].null_share for name in link.columns)
        if (
            nullable
            and settled.isdisjoint(link.columns)
            and (not parent.rows or chance.random() < (0.05 if hot else 0.2))
        ):
            return 0
        if not parent.rows and link.parent == link.table:
            # The first row of a hierarchy with no NULL root can only refer to itself.
            row.update(zip(link.columns, [row[name] for name in link.references], strict=True))
            return 0
        choices: Sequence[int] = range(len(parent.rows))
        pairs = list(zip(link.columns, link.references, strict=True))
        if shared := [(own, theirs) for own, theirs in pairs if own in settled]:
            choices = [n for n in choices if all(parent.rows[n][b] == row[a] for a, b in shared)]
        if link.columns in self._taken:
            taken = self._taken[link.columns]
            choices = [
                n for n in choices if tuple(parent.rows[n][b] for _, b in pairs) not in taken
            ]
        if not choices:
            return None if link.strict else 0
        if hot and (top := max(parent.heat)):
            choices = [n for n in choices if parent.heat[n] == top] or choices
        if chance.random() < 0.6 and not self._style.crowd:
            choices = choices[: self._style.focus]
        chosen = choices[int(chance.random() * len(choices))]
        if turn is not None and turn < len(choices):
            chosen = choices[turn]
        values = [parent.rows[chosen][name] for name in link.references]
        if None in values:
            return None if link.strict else 0
        row.update(zip(link.columns, values, strict=True))
        settled.update(link.columns)
        return 0 if link.parent == link.table else parent.heat[chosen]

    def _insert(self, row: Record, scratch: Scratch) -> bool:
        sample = self._table.sample
        if any(row[name] is None for name in self._bound - sample.with_nulls):
            return False
        keys = [(taken, tuple(row[name] for name in key)) for key, taken in self._taken.items()]
        if any(key in taken for taken, key in keys):
            return False
        for one, other in sample.apart:
            if row.get(one) is not None and row.get(one) == row.get(other):
                return False
        with contextlib.suppress(apsw.ConstraintError, apsw.MismatchError, apsw.SQLError):
            scratch.write(self._table.insert, tuple(row.values()))
            for taken, key in keys:
                if None not in key:
                    taken.add(key)
            return True
        return False
