"""Sorts a domain's values by which of gold's conditions they pass, and adds those that it lacks."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from random import Random
from typing import Any, NamedTuple

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.sqlite.variants.analysis import Analysis, Condition
from sqlverdict.engines.sqlite.variants.domains import Domain, cells_of
from sqlverdict.engines.sqlite.variants.images import Scratch
from sqlverdict.engines.sqlite.variants.plan import TablePlan
from sqlverdict.engines.sqlite.variants.sample import read_rows, writable
from sqlverdict.engines.sqlite.variants.targets import (
    Passing,
    calculator,
    evaluator,
    find_targets,
    joint_targets,
)
from sqlverdict.sql.statement import quote_name

_MOST_CONDITIONS = 24
_REAL_HITS = 6
_MOST_NAMED = 4
_MODELS, _JOINT_MODELS = 3, 12
# From this many rows on, a column's few values are taken to be all that it will ever have.
_ROWS_THAT_CLOSE = 20

#: Runs a query on the real database. Raises QueryError.
Look = Callable[[str], list[Row]]
# A condition, where its columns stand in the domain, and its evaluator.
_Test = tuple[Condition, list[int], Passing]
_Cell = tuple[int, Any]


class Side(NamedTuple):
    """Values that pass the same conditions."""

    edges: list[Row]
    values: list[Row]
    extremes: list[Row]


class Named(NamedTuple):
    """A value that gold asks a column for, and the domain's rows that have such a value."""

    at: int
    value: Any
    rows: frozenset[Row]
    condition: Condition


@dataclass
class Aim:
    #: Those that pass as many conditions as a value can, and the others.
    hits: list[Side]
    misses: list[Side]
    passing: frozenset[Row]
    named: list[Named]
    #: Each holds the rows with a value that occurs once in the real data.
    once: list[frozenset[Row]]


class Aiming:
    def __init__(self, scratch: Scratch, look: Look, analysis: Analysis) -> None:
        self._scratch = scratch
        self._look = look
        self._sums_up = analysis.aggregates or analysis.ranks or bool(analysis.grouped)
        self._chance = Random(0)

    def aim(self, table: TablePlan, domain: Domain) -> Aim | None:
        """None if gold has no condition on it that a value passes."""
        own = {
            (c.places, c.sql): c for c in table.conditions if c.places[0].column in domain.columns
        }
        tests: list[_Test] = []
        real: list[Row] = []
        edges: list[Row] = []
        others: list[Row] = []
        once: list[_Cell] = []
        for condition in list(own.values())[:_MOST_CONDITIONS]:
            where = [domain.columns.index(place.column) for place in condition.places]
            forms = [domain.forms[at] for at in where]
            with contextlib.suppress(QueryError):
                passing = evaluator(
                    condition.sql, condition.names, forms, self._scratch, condition.literals
                )
                test = condition, where, passing
                if len(where) > 1:
                    edges += self._joint_edges(domain, test)
                else:
                    found, is_all = self._real_hits(table, condition)
                    hits = cells_of(table, found, domain.columns)
                    real += hits
                    if condition.is_equality and table.trusts_data:
                        once += self._once(table, condition, found, is_all, where[0])
                    planted = self._planted(table, domain, test, hits)
                    edges += planted[0]
                    others += planted[1]
                tests.append(test)
        if not tests:
            return None
        is_nullable = table.profile.sample.null_share[domain.columns[0]] and not domain.columns[1:]
        rows = [*real, *edges, *others, *domain.stock, *[(None,)] * bool(is_nullable)]
        rows = domain.allowed(rows + domain.extremes, self._scratch)
        return _sort(rows, set(edges), set(domain.extremes), tests, once)

    def _real_hits(self, table: TablePlan, condition: Condition) -> tuple[list[Row], bool]:
        """Some real rows that pass, and whether that is known to be all of them."""
        column, (name,) = quote_name(condition.places[0].column), condition.names
        source = f"(SELECT *, {column} AS {name} FROM {quote_name(table.name)})"
        count = _REAL_HITS + 2 * len(condition.literals)
        query = read_rows(table.profile.table, source, f"WHERE {condition.sql} LIMIT {count}")
        try:
            rows = self._look(query)
        except QueryError:
            return [], False
        return writable(rows, table.profile.sample.values), len(rows) < count

    def _once(
        self, table: TablePlan, condition: Condition, found: list[Row], is_all: bool, at: int
    ) -> list[_Cell]:
        """A value that names one real row names no more than one on a variant."""
        sample, column = table.profile.sample, condition.places[0].column
        if not is_all or (self._sums_up and 3 * sample.distinct[column] <= sample.size):
            return []  # a category that happens to have one member so far
        position = list(table.profile.table.columns).index(column)
        values = [row[position] for row in found]
        if found and len(set(values)) == len(values):
            # What gold reads of the rows that it names is there, if it is there in the real ones.
            cells = zip(table.profile.table.columns, zip(*found, strict=True), strict=True)
            table.present.update(n for n, some in cells if n in table.read and None not in some)
        return [(at, value) for value in values if values.count(value) == 1]

    def _planted(
        self, table: TablePlan, domain: Domain, test: _Test, hits: list[Row]
    ) -> tuple[list[Row], list[Row]]:
        """Rows on the condition's boundaries, and further ones on both sides."""
        condition, (at,), passing = test
        column, profile = domain.columns[at], table.profile
        form, closed = domain.forms[at], column in profile.closed
        is_settled = domain.is_closed or (closed and profile.sample.size >= _ROWS_THAT_CLOSE)
        is_range = form.scale and not condition.is_equality and column not in table.referenced
        if hits and is_settled and not is_range:
            return [], []
        edges, others = find_targets(condition, passing, form, closed)
        if len(domain.columns) == 1:
            return [(value,) for value in edges], [(value,) for value in others]
        known = defaultdict(list)
        for row in hits + domain.stock:
            known[row[at]].append(row)
        models = [row for row in domain.stock if row[at] is not None] or domain.stock

        def rows_with(values: Sequence[Any], count: int) -> list[Row]:
            return [
                row
                for value in values
                for row in known.get(value, [])[:count]
                or [
                    domain.with_value(model, at, value, self._chance)
                    for model in self._chance.choices(models, k=count)
                ]
            ]

        # A CHECK may refuse a value beside most others.
        count = _MODELS * (1 + 3 * bool(domain.checks))
        if at in domain.unique or (domain.is_closed and len(domain.columns) == 2):
            count = 1
        return rows_with(edges, count), rows_with(others * (not domain.is_closed), 1)

    def _joint_edges(self, domain: Domain, test: _Test) -> list[Row]:
        condition, where, passing = test
        if domain.is_closed:
            return []
        models = sorted(domain.stock, key=lambda row: None in row)[:_JOINT_MODELS]
        cells = [tuple(row[at] for at in where) for row in models]
        forms = [domain.forms[at] for at in where]
        edges = []
        targets = list(joint_targets(condition, passing, forms, cells, self._chance))
        if condition.bound:
            at, sql = condition.bound
            values = calculator(sql, condition.names, forms, self._scratch)(cells)
            targets += [(number, at, value) for number, value in enumerate(values) if value]
        for number, at, value in targets:
            row = list(domain.with_value(models[number], where[at], value, self._chance))
            for other in where:  # a new value in these would move the boundary
                row[other] = row[other] if other == where[at] else models[number][other]
            edges.append(tuple(row))
        self._chance.shuffle(edges)
        return edges


def _sort(
    rows: list[Row], edges: set[Row], extremes: set[Row], tests: list[_Test], once: list[_Cell]
) -> Aim | None:
    columns = list(zip(*rows, strict=True))
    outcomes, named = [], []
    for condition, where, passing in tests:
        cells = list(zip(*(columns[at] for at in where), strict=True))
        with contextlib.suppress(QueryError):
            distinct = list(dict.fromkeys(cells))
            passed = set(compress(distinct, passing(distinct)))
            outcomes.append([cell in passed for cell in cells])
            found = list(compress(rows, outcomes[-1]))
            if found and len(where) == 1 and condition.is_match:
                named.append(Named(where[0], found[0][where[0]], frozenset(found), condition))
    onces = [frozenset(row for row in rows if row[at] == cell) for at, cell in dict.fromkeys(once)]
    # NULL, and each row that gold names, is a side of its own, so that it gets its turn.
    apart = {row: at for at, some in enumerate([[(None,)], *onces[:_MOST_NAMED]]) for row in some}
    sides: defaultdict[tuple[int, int | None], list[Row]] = defaultdict(list)
    for row, *passes in zip(rows, *outcomes, strict=True):
        sides[int.from_bytes(bytes(passes)), apart.get(row)].append(row)
    best = {a for a, _ in sides if a and not any(a != b and a | b == b for b, _ in sides)}
    if not best:
        return None
    hits: list[Side] = []
    misses: list[Side] = []
    for (bits, _), values in sides.items():
        on_edges = [row for row in values if row in edges] or values
        side = Side(on_edges, values, [row for row in values if row in extremes])
        (hits if bits in best else misses).append(side)
    return Aim(hits, misses, frozenset(row for side in hits for row in side.values), named, onces)
