"""Runs changed copies of one gold on the real data, within one budget for them all."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from cachetools import LRUCache

from sqlverdict.answer import QueryError, Row
from sqlverdict.compare.rows import Expected, fits
from sqlverdict.engines.base import Engine, Gold, Version
from sqlverdict.engines.limits import Budget, Limits, Phase
from sqlverdict.judging.audit.names import Names, Node, Stored
from sqlverdict.judging.audit.syntax import parse_gold
from sqlverdict.judging.audit.values import as_number, shown
from sqlverdict.judging.golds import Golds
from sqlverdict.sql.outline import outline_of
from sqlverdict.sql.statement import quote_name
from sqlverdict.verdict import Status

#: A node of the gold, and what makes its replacement from the same node in a copy of the tree.
Edit = tuple[Node, Callable[[Node], Node]]

_VALUES_SAMPLED = 500
_LONGEST_VALUE = 40
# One dear query must leave something for the other checks.
_SHARE_OF_ONE_QUERY = 0.25
# Writing a long gold out again takes time that no budget of SQLite's sees.
_MOST_COPIES = 100

_samples: LRUCache[tuple[Version, Stored], list[object]] = LRUCache(128)


class Trial:
    def __init__(self, engine: Engine[Any], golds: Golds, limits: Limits, gold: Gold[Any]) -> None:
        self._engine = engine
        self._golds = golds
        self._limits = limits
        self._version, self.sql, self.answer = gold
        tables = engine.relations(gold.version)
        self.tree = parse_gold(gold.sql, tables)
        self._nodes = list(self.tree.walk())
        self.names = Names(tables)
        self._budget = limits.budget_beside(self.answer.steps, self.answer.cpu_s)
        self._steps_left, self._cpu_s_left = self._budget.steps, self._budget.cpu_s
        self._copies_left = _MOST_COPIES
        self._asked: dict[str, list[Row] | None] = {}

    def nodes(self, *kinds: type) -> list[Node]:
        return [node for node in self._nodes if isinstance(node, kinds)]

    def ask(self, sql: str) -> list[Row] | None:
        """None if it fails or the budget is spent. That is never evidence against the gold."""
        if sql not in self._asked:
            self._asked[sql] = self._run(sql)
        return self._asked[sql]

    def _run(self, sql: str) -> list[Row] | None:
        if self._steps_left <= 0 or self._cpu_s_left <= 0:
            return None
        # Steps stop it: running out of time can kill the worker, and the gold would be blamed.
        budget = Budget(self._budget.steps * _SHARE_OF_ONE_QUERY, self._limits.max_cpu_s)
        started = time.process_time()
        try:
            answer = self._engine.run(self._version, sql, budget, Phase.GOLD)
        except QueryError as error:
            self._steps_left -= budget.steps * (error.status in (Status.TIMEOUT, Status.LIMIT))
            return None
        finally:
            self._cpu_s_left -= time.process_time() - started
        self._steps_left -= answer.steps
        return answer.rows

    def sample(self, stored: Stored) -> list[object]:
        """The different values among a column's first, without NULL and with long text cut."""
        key = (self._version, stored)
        if key not in _samples:
            table, column = map(quote_name, stored)
            rows = self.ask(
                f"SELECT iif(typeof({column}) IN ('text', 'blob'), "
                f"substr({column}, 1, {_LONGEST_VALUE}), {column}) "
                f"FROM {table} WHERE {column} NOTNULL LIMIT {_VALUES_SAMPLED}"
            )
            if rows is None:
                return []
            _samples[key] = list(dict.fromkeys(value for (value,) in rows))
        return _samples[key]

    def is_faithful(self) -> bool:
        """Whether the tree, unchanged, gives gold's answer. If not, its changes prove nothing."""
        # The checks may have spent it all.
        self._steps_left, self._cpu_s_left = self._budget.steps, self._budget.cpu_s
        rows = self._edited([])
        return rows is not None and self._is_accepted(rows, ordered=True)

    def change(self, edits: Sequence[Edit], *, ordered: bool = True) -> str | None:
        """How the answer changes with these edits, if it does."""
        rows = self._edited(edits) if edits else None
        if rows is None or self._is_accepted(rows, ordered=ordered):
            return None
        return _contrast(self.answer.rows, rows)

    def spread(self, nodes: Sequence[Node], sort: Callable[[bool, Node], Node]) -> str | None:
        """How the answers differ, if they do, when `sort` edits ascending and then descending."""
        rising, falling = ([(node, partial(sort, way)) for node in nodes] for way in (False, True))
        one = self._edited(rising) if nodes else None
        other = None if one is None else self._edited(falling)
        if one is None or other is None or self._fits(Expected.of_rows(one), other, ordered=True):
            return None
        if self._is_accepted(one, ordered=True) and self._is_accepted(other, ordered=True):
            return None
        return _contrast(one, other)

    def _edited(self, edits: Sequence[Edit]) -> list[Row] | None:
        self._copies_left -= 1
        if edits and self._copies_left < 0:
            return None
        tree = self.tree.copy()
        by_node = {id(node): edit for node, edit in edits}
        pairs = list(zip(self._nodes, tree.walk(), strict=True)) if edits else []
        for original, copy in reversed(pairs):  # children first
            if edit := by_node.get(id(original)):
                copy.replace(edit(copy))
        return self._run(tree.sql(dialect="sqlite", copy=False))

    def _is_accepted(self, rows: list[Row], *, ordered: bool) -> bool:
        if self._fits(Expected.of_rows(self.answer.rows), rows, ordered=ordered):
            return True
        ties = self._golds.ties(self._version, self.sql, self.answer)
        options = ties.accepting(len(rows)) if ties else []
        return any(self._fits(option, rows, ordered=ordered) for option in options)

    def _fits(self, expected: Expected, rows: list[Row], *, ordered: bool) -> bool:
        if expected.rows == rows and len(rows) == sum(expected.places):
            return True
        expected = expected._replace(rows=_as_numbers(expected.rows))
        ordered = ordered and outline_of(self.sql).ordered
        return fits(expected, _as_numbers(rows), ordered=ordered, tolerant=True)


def replacing(node: Node, by: Node) -> Edit:
    return node, lambda _: by.copy()


def _as_numbers(rows: Iterable[Row]) -> list[Row]:
    """'9' for 9 is what a cast does, and no other answer."""
    return [
        tuple(cell if (number := as_number(cell)) is None else number for cell in row)
        for row in rows
    ]


def _contrast(one: list[Row], other: list[Row]) -> str:
    """Two values, or counts of rows, that show the difference."""
    if len(one) != len(other):
        return f"{len(one):,} {'row' if len(one) == 1 else 'rows'} against {len(other):,}"
    first, second = Counter(_as_numbers(one)), Counter(_as_numbers(other))
    if first == second:
        return "the same rows in another order"
    rows = (next(iter(first - second)), next(iter(second - first)))
    cells = next(cells for cells in zip(*rows, strict=True) if cells[0] != cells[1])
    return " against ".join(map(shown, cells))
