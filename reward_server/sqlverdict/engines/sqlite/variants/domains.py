"""The values that a table's columns may take on one gold's variants.

Columns that depend on each other, such as a code and its label, are drawn together, from real rows.
Any other column is drawn on its own, which breaks whatever held in the real data only by chance.
"""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, cycle, islice
from random import Random
from typing import Any

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.sqlite.variants.formats import Format
from sqlverdict.engines.sqlite.variants.images import Scratch
from sqlverdict.engines.sqlite.variants.layout import names_in
from sqlverdict.engines.sqlite.variants.plan import TablePlan
from sqlverdict.engines.sqlite.variants.targets import evaluator
from sqlverdict.sql.statement import quote_name

_NEW_SHARE = 0.2
_TRIES_FOR_A_NEW_VALUE = 20


@dataclass
class Domain:
    columns: tuple[str, ...]
    forms: list[Format]
    #: A value for each of the columns. No two agree in a unique column.
    stock: list[Row]
    unique: list[int]
    #: For each column, those whose value settles its own.
    determinants: dict[int, list[int]] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    null_share: float = 0
    #: No row may be made up for it.
    is_closed: bool = False
    #: Whether gold's LIMIT could cut through a tie in it.
    is_sorted: bool = False
    #: Whether gold takes its average, which some row should then equal.
    is_averaged: bool = False
    #: Its least and greatest real value; then, unless its values are codes, one beyond each.
    extremes: list[Row] = field(default_factory=list)
    _known: dict[int, set[Any]] = field(default_factory=dict)

    def with_value(self, model: Row, at: int, value: Any, chance: Random) -> Row:
        """`model` with this value, and new ones in the columns that would contradict it."""
        if len(model) == 1:
            return (value,)
        stale = list(dict.fromkeys([at, *self.unique]))
        for column in stale:
            stale += [one for one in self.determinants.get(column, ()) if one not in stale]
        row = list(model)
        for column in stale[1:]:
            row[column] = self._new_value(column, chance)
        row[at] = value
        return tuple(row)

    def with_new_value(self, model: Row, at: int, chance: Random) -> Row:
        return self.with_value(model, at, self._new_value(at, chance), chance)

    def _new_value(self, at: int, chance: Random) -> Any:
        if at not in self._known:
            self._known[at] = {row[at] for row in self.stock}
        known, form = self._known[at], self.forms[at]
        for attempt in range(_TRIES_FOR_A_NEW_VALUE):
            if (value := form.invent(chance, (attempt + 2) * (len(known) + 10))) not in known:
                break
        known.add(value)
        return value

    def allowed(self, rows: Iterable[Row], scratch: Scratch) -> list[Row]:
        """Those that pass the table's CHECKs and repeat no earlier one's unique value."""
        kept = list(dict.fromkeys(rows))
        for check in self.checks:
            with contextlib.suppress(QueryError):  # the insert has the last word
                passing = evaluator(f"({check}) IS NOT FALSE", self.columns, self.forms, scratch)
                kept = list(compress(kept, passing(kept))) or kept
        for at in self.unique if len(self.columns) > 1 else ():
            first = {row[at]: row for row in reversed(kept)}
            kept = [row for row in kept if row[at] is None or first[row[at]] is row]
        return kept


def domains_of(table: TablePlan, size: int, scratch: Scratch) -> list[Domain]:
    """For each column that no reference fills. A unique one gets `size` values or more."""
    bound = {name for link in table.links if link.strict for name in link.columns}
    bound -= table.sources
    shared = {name for link in table.links if not link.strict for name in link.columns}
    free = [name for name in table.columns if name not in bound]
    tied = [name for name in free if name not in shared]
    determines = _dependencies(table, tied)
    ties = determines + [
        pair
        for pair in table.profile.sample.settles_null
        if set(pair) <= set(tied) and pair[1:] not in table.unique
    ]
    parts = {
        names: _of_real_rows(table, names, determines, size)
        if names[1:]
        else _of_one(table, names[0], size)
        for names in _connected(free, ties)
    }
    sequences = [f"{quote_name(a)} <= {quote_name(b)}" for a, b in table.profile.sample.precedes]
    checks = {
        check: read
        for check in table.profile.table.checks + sequences * table.trusts_data
        if (read := [name for name in names_in(check) if name in table.profile.table.columns])
        and set(read) <= set(free)
    }
    compared = [[place.column for place in condition.places] for condition in table.conditions]
    domains = []
    for names in _connected(free, [*parts, *checks.values(), *compared]):
        own = [check for check, columns in checks.items() if columns[0] in names]
        domain = parts.get(names) or _mixed(
            table, [part for key, part in parts.items() if key[0] in names], size, bool(own)
        )
        if len(names) > 1 and not (domain.determinants or domain.unique):
            domain.extremes = _joint_extremes(table, domain, size)
        if own:
            domain.checks = own
            domain.stock = domain.allowed(domain.stock, scratch)
            allowed = domain.allowed([*domain.extremes, domain.stock[0]], scratch)
            # The real extreme stands in for one beyond it that a CHECK refuses.
            domain.extremes = [
                next((row for row in (far, real) if row in allowed), domain.stock[0])
                for far, real in zip(domain.extremes, domain.extremes[:2] * 2, strict=False)
            ]
        domain.is_sorted = not table.sorted_by.isdisjoint(names)
        domain.is_averaged = not (own or table.averaged.isdisjoint(names))
        domains.append(domain)
    return domains


def _dependencies(table: TablePlan, free: list[str]) -> list[tuple[str, str]]:
    profile = table.profile
    if not table.trusts_data:
        return []
    pairs = [pair for pair in profile.sample.determines if set(pair) <= set(free)]
    unique = [name for name in free if (name,) in table.unique]
    for key in (name for name in unique if name in table.referenced and profile.sample.rows):
        if table.is_lookup:
            # A measure, such as a price, is no part of what a code means.
            fixed = [n for n in free if profile.forms[n].kind is str or n in profile.closed]
            pairs += [(key, name) for name in fixed]
        else:
            pairs += [(key, name) for name in unique if profile.forms[name].kind is str]
    return [(one, other) for one, other in pairs if one != other]


def _connected(names: list[str], ties: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    groups: dict[str, tuple[str, ...]] = {name: (name,) for name in names}
    for tie in ties:
        if len(tie) > 1:
            joined = {member for name in tie for member in groups[name]}
            groups |= dict.fromkeys(joined, tuple(name for name in names if name in joined))
    return list(dict.fromkeys(groups.values()))


def _of_one(table: TablePlan, name: str, size: int) -> Domain:
    profile = table.profile
    is_unique = (name,) in table.unique
    stock = profile.stock(name, size, is_unique=is_unique, is_read=name in table.read)
    share = profile.sample.null_share[name]
    share = 0 if not share or name in table.present else 0.6 if share == 1 else 0.2
    form = profile.forms[name]
    domain = Domain((name,), [form], stock, [0] * is_unique, null_share=share)
    if form.extremes and len(stock) > 1:
        is_open = name not in profile.closed and name not in table.referenced
        values = (*form.extremes, *(form.beyond if is_open else form.extremes))
        domain.extremes = [(value,) for value in values]
    return domain


def _joint_extremes(table: TablePlan, domain: Domain, size: int) -> list[Row]:
    """A row with no NULL, if there is one, with all of its numbers and dates at an extreme."""
    model = min(domain.stock, key=lambda row: row.count(None))
    columns = [
        [
            value
            for (value,) in _of_one(table, name, size).extremes
            if cell is not None and name not in table.profile.closed
        ]
        or [cell] * 4
        for name, cell in zip(domain.columns, model, strict=True)
    ]
    return list(zip(*columns, strict=True))


def _empty(table: TablePlan, names: tuple[str, ...]) -> Domain:
    unique = [at for at, name in enumerate(names) if (name,) in table.unique]
    return Domain(names, [table.profile.forms[name] for name in names], [], unique)


def cells_of(table: TablePlan, rows: Sequence[Row], names: Sequence[str]) -> list[Row]:
    """These columns of whole real rows, each combination once."""
    positions = map(list(table.profile.table.columns).index, names)
    return list(dict.fromkeys(zip(*([row[at] for row in rows] for at in positions), strict=True)))


def _of_real_rows(
    table: TablePlan, names: tuple[str, ...], determines: list[tuple[str, str]], size: int
) -> Domain:
    domain, chance = _empty(table, names), Random(names[0])
    for one, other in determines:
        if one in names:
            domain.determinants.setdefault(names.index(other), []).append(names.index(one))
    domain.is_closed = table.is_lookup
    # All that shapes the stock, or a variant would depend on which gold came first.
    key = names, size, tuple(domain.unique), table.is_lookup, tuple(determines)
    if key not in table.profile.stocks:
        stock = domain.stock = cells_of(table, table.profile.sample.rows, names)
        if domain.unique and not table.is_lookup:
            first = domain.unique[0]
            count = max(size - len(stock), round(_NEW_SHARE * len(stock)))
            for model in list(islice(cycle(stock), count)):
                stock.append(domain.with_new_value(model, first, chance))
        chance.shuffle(stock)
        table.profile.stocks[key] = stock
    return replace(domain, stock=table.profile.stocks[key], _known={})


def _mixed(table: TablePlan, parts: list[Domain], size: int, is_checked: bool) -> Domain:
    """Independent columns that a condition or a CHECK reads together."""
    domain = _empty(table, tuple(name for part in parts for name in part.columns))
    chance, count, start = Random(domain.columns[0]), 2 * size, 0
    drawn = []
    for part in parts:
        for column, determinants in part.determinants.items():
            domain.determinants[start + column] = [start + at for at in determinants]
        start += len(part.columns)
        values = part.stock if part.unique else chance.choices(part.stock, k=count)
        drawn.append([(None,) if chance.random() < part.null_share else row for row in values])
    domain.stock = [sum(row, ()) for row in zip(*drawn, strict=False)]
    if is_checked:
        # A CHECK may pass only for values that really stood side by side, and may allow equal ones.
        real = cells_of(table, table.profile.sample.rows, domain.columns)[:count]
        alike = [
            (*row[:at], row[other], *row[at + 1 :])
            for row in real[: count // 4]
            for at, form in enumerate(domain.forms)
            for other in range(at)
            if form.scale and form.kind == domain.forms[other].kind and not domain.determinants
            if None not in (row[at], row[other])
        ]
        domain.stock += real + alike[: count // 4]
        chance.shuffle(domain.stock)
    return domain
