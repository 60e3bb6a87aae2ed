"""What a gold query asks of which columns. It only steers the data, so it may miss things."""

import logging
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from sqlverdict.engines.shortages import forgiving_bugs
from sqlverdict.engines.sqlite.variants.columns import SQLITE, Columns, Formulas, integer_of
from sqlverdict.engines.sqlite.variants.layout import Layout, Place, fold, names_in

logging.getLogger("sqlglot").setLevel(logging.ERROR)

#: In `Condition.sql`, its columns are named this and their position.
SUBJECT = "subject"

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ, exp.NullSafeNEQ)
_TESTS = (*_COMPARISONS, exp.In, exp.Between, exp.Like, exp.Glob, exp.Is)
_MATCHES = (exp.EQ, exp.In, exp.Like, exp.Glob)
_LONGEST_PARSED = 20_000


class Condition(NamedTuple):
    """A test of a column, or of several columns of one row, against constants."""

    places: tuple[Place, ...]
    sql: str
    literals: list[str]
    is_pattern: bool
    #: Whether it asks for the values that it names: `=` or IN on the bare column.
    is_equality: bool
    #: The same, but it may go through a function or a pattern.
    is_match: bool
    #: The table that gold names. `places` may move to where that table's values come from.
    written_on: str
    #: For a bare column that is compared with an expression of others: its position, and that.
    bound: tuple[int, str] | None = None

    @property
    def names(self) -> list[str]:
        return [f"{SUBJECT}{at}" for at in range(len(self.places))]


@dataclass
class Analysis:
    conditions: list[Condition] = field(default_factory=list)
    #: Columns that are matched with each other, and whether by a join's `=`.
    pairs: list[tuple[Place, Place, bool]] = field(default_factory=list)
    grouped: list[Place] = field(default_factory=list)
    sorted_by: list[Place] = field(default_factory=list)
    averaged: list[Place] = field(default_factory=list)
    #: Columns whose sum or average it takes.
    added: list[Place] = field(default_factory=list)
    #: Numbers that a count is compared with.
    counts: list[int] = field(default_factory=list)
    #: The most rows that a LIMIT and its OFFSET reach.
    reach: int = 0
    tables: list[str] = field(default_factory=list)
    views: list[str] = field(default_factory=list)
    #: Whether it selects an aggregate, so that a 0 may stand for no rows.
    aggregates: bool = False
    counts_distinct: bool = False
    #: Whether it sorts, or takes the least or the greatest.
    ranks: bool = False
    #: Columns that it takes to name a row, in DISTINCT, GROUP BY or a set operation.
    identifying: list[Place] = field(default_factory=list)
    #: Those of them that INTERSECT or EXCEPT compares.
    matched: list[Place] = field(default_factory=list)
    tests_totals: bool = False
    has_alternatives: bool = False
    is_nested: bool = False
    #: Columns on which it compares two rows of one table.
    repeating: list[Place] = field(default_factory=list)
    #: Columns whose sum it divides by a count.
    summed: list[Place] = field(default_factory=list)
    #: The tables of each query that counts by group, with the name that each has there.
    counted: list[tuple[str, str]] = field(default_factory=list)
    #: Whether it has NOT IN, IS NULL, EXCEPT or an outer join: it may want rows with no partner.
    seeks_absence: bool = False
    #: Whether its rows may depend on the order in which SQLite meets the tables' rows.
    leaves_choices: bool = False

    @property
    def ranks_groups(self) -> bool:
        """Short of rows, it leaves out the groups of none that a right answer may rank last."""
        return bool(self.reach and self.ranks and self.grouped)


def analyse_query(sql: str, layout: Layout, formulas: Formulas = lambda _: None) -> Analysis:
    reader = _Reader(layout, formulas)
    reader.read(sql)
    return reader.analysis


class _Reader:
    def __init__(self, layout: Layout, formulas: Formulas) -> None:
        self.analysis = Analysis()
        self._layout = layout
        self._columns = Columns(layout, formulas, self._read_view)

    def read(self, sql: str) -> Scope | None:
        """The outermost scope, if the query could be parsed."""
        # sqlglot has shapes of tree that are not foreseen here; what was read so far still steers.
        with forgiving_bugs():
            if len(sql) <= _LONGEST_PARSED:
                tree: Any = sqlglot.parse_one(sql, dialect=SQLITE)
                scopes = traverse_scope(tree.expression if isinstance(tree, exp.Create) else tree)
                self._columns.add(scopes)
                for scope in scopes:
                    self._read_scope(scope)
                return scopes[-1]
        self.analysis.leaves_choices = self.analysis.aggregates = True
        for name in names_in(sql):
            self._read_source(exp.table_(name))
        return None

    def _read_view(self, name: str) -> Scope | None:
        self.analysis.views.append(name)
        return self.read(self._layout.views[name])

    def _read_source(self, source: Any) -> None:
        if isinstance(source, exp.Table) and fold(source.name) in self._layout.tables:
            self.analysis.tables.append(fold(source.name))
        self._columns.view(source)

    def _read_scope(self, scope: Scope) -> None:
        analysis = self.analysis
        query: Any = scope.expression
        for source in scope.sources.values():
            self._read_source(source)
        if isinstance(query, exp.SetOperation):
            analysis.seeks_absence |= isinstance(query, exp.Except)
            for one, other in zip(query.this.selects, query.expression.selects, strict=False):
                self._pair(
                    self._columns.output(query.this, one),
                    self._columns.output(query.expression, other),
                )
        if query.args.get("distinct") or isinstance(query.parent, exp.SetOperation):
            plain = [one for one in query.selects if isinstance(one.unalias(), exp.Column)]
            places = [place for one in plain for place in self._columns.places(scope, one)]
            analysis.identifying += places
            analysis.matched += places * isinstance(query.parent, exp.Intersect | exp.Except)
        analysis.is_nested |= scope.parent is not None
        for node in scope.walk():
            if isinstance(node, _TESTS):
                self._read_test(scope, node)
            elif isinstance(node, exp.Join):
                self._read_using(scope, node)
                analysis.seeks_absence |= bool(node.side)
            elif isinstance(node, exp.Or):
                analysis.has_alternatives = True
            elif isinstance(node, exp.Not):
                analysis.seeks_absence |= isinstance(node.this, exp.In | exp.Exists)
            elif isinstance(node, exp.AggFunc):
                self._read_aggregate(scope, node)
            elif isinstance(node, exp.Group):
                analysis.grouped += self._columns.keys(scope, node)
            elif isinstance(node, exp.Order):
                analysis.ranks = True
                analysis.sorted_by += self._columns.keys(scope, node)
        analysis.leaves_choices |= _leaves_choices(query)
        cuts = [query.args.get(name) for name in ("limit", "offset")]
        reach = sum(integer_of(cut.expression) for cut in cuts if cut)
        analysis.reach = max(analysis.reach, reach)

    def _read_aggregate(self, scope: Scope, call: Any) -> None:
        analysis = self.analysis
        analysis.aggregates |= not call.find_ancestor(exp.Where, exp.Having, exp.Order)
        analysis.counts_distinct |= isinstance(call.this, exp.Distinct)
        if isinstance(call, exp.Sum | exp.Avg) and not call.find(exp.Predicate, exp.Case):
            bare = call.this.this if isinstance(call.this, exp.Cast) else call.this
            if isinstance(bare, exp.Column | exp.Add | exp.Sub | exp.Mul | exp.Div):
                analysis.added += self._columns.places(scope, bare)
        if isinstance(call, exp.Min | exp.Max):
            analysis.ranks = True
            analysis.sorted_by += self._columns.places(scope, call)
        elif isinstance(call, exp.Avg):
            analysis.averaged += self._columns.places(scope, call)
        elif isinstance(call, exp.Sum) and (ratio := call.find_ancestor(exp.Div)):
            if ratio.expression.find(exp.Count):
                analysis.summed += self._columns.places(scope, call)
        elif isinstance(call, exp.Count) and scope.expression.args.get("group"):
            analysis.counted += [
                (alias, fold(source.name))
                for alias, source in scope.sources.items()
                if isinstance(source, exp.Table)
            ]

    def _read_test(self, scope: Scope, test: Any) -> None:
        self.analysis.seeks_absence |= isinstance(test, exp.Is)
        if (inner := test.find(exp.Query)) is not None:
            inner = inner.unnest()
            own = next((s for s in (test.this, test.expression) if isinstance(s, exp.Column)), None)
            for branch in inner.find_all(exp.Select) if own else ():
                self._pair(
                    self._columns.resolve(scope, own),
                    self._columns.output(branch, branch.selects[0]),
                )
                if branch is inner:
                    break
            if inner.find(exp.Count):
                self._read_counts([test.this, test.expression])
            return
        test = self._columns.on_stored_columns(scope, self._columns.without_aliases(scope, test))
        if test.find(exp.Count):
            self._read_counts(list(test.iter_expressions()))
            return
        columns = [one for one in test.find_all(exp.Column) if self._columns.resolve(scope, one)]
        aliases = {fold(column.table) for column in columns} - {""}
        places = list(dict.fromkeys(self._columns.places(scope, test)))
        if len(aliases) <= 1 and len({place.table for place in places}) == 1:  # all of one row
            self._read_condition(scope, test, places)
        elif len(places) == 2 and isinstance(test, _COMPARISONS):
            is_bare = isinstance(test.this, exp.Column) and isinstance(test.expression, exp.Column)
            self._pair(places[0], places[1], is_join=is_bare and isinstance(test, exp.EQ))
        elif len(places) == 1:
            self.analysis.repeating += places

    def _read_condition(self, scope: Scope, test: Any, places: list[Place]) -> None:
        def on_one_row(node: Any) -> Any:
            if isinstance(node, exp.Column):
                if place := self._columns.resolve(scope, node):
                    return exp.Column(this=exp.Identifier(this=f"{SUBJECT}{places.index(place)}"))
                return exp.Literal.string(node.name)  # a double-quoted string
            # A group of one row has that row's value as its sum, average and extreme.
            if isinstance(node, exp.AggFunc) and node.this and not node.expressions:
                return node.this.transform(on_one_row)
            return node

        is_grouped = test.find(exp.AggFunc) is not None
        self.analysis.tests_totals |= is_grouped
        test = test.transform(on_one_row)
        literals = [
            node.this if node.is_string else "-" * isinstance(node.parent, exp.Neg) + node.this
            for node in test.find_all(exp.Literal)
        ]
        is_literal = isinstance(test, exp.Like) and not any({"%", "_"} & set(x) for x in literals)
        is_equality = (is_literal or isinstance(test, exp.EQ | exp.In)) and all(
            isinstance(side, exp.Column | exp.Literal) for side in test.iter_expressions()
        )
        bound = None
        if len(places) > 1 and isinstance(test, _COMPARISONS):
            for side, other in permutations((test.this, test.expression)):
                if isinstance(side, exp.Column):
                    bound = int(side.name.removeprefix(SUBJECT)), SQLITE.generate(other)
        is_match = bool(literals) and not is_grouped and isinstance(test, _MATCHES)
        condition = Condition(
            tuple(places),
            SQLITE.generate(test, copy=False),
            literals,
            is_pattern=isinstance(test, exp.Like | exp.Glob),
            is_equality=is_equality and is_match,
            is_match=is_match,
            written_on=places[0].table,
            bound=bound,
        )
        self.analysis.conditions.append(condition)

    def _read_counts(self, operands: list[Any]) -> None:
        self.analysis.counts += [count for count in map(integer_of, operands) if count]

    def _read_using(self, scope: Scope, join: exp.Join) -> None:
        names = [fold(name.name) for name in join.args.get("using") or []]
        sources = list(scope.sources.values())
        if join.method == "NATURAL":
            tables = (self._layout.tables[name] for name in self.analysis.tables)
            names = list(dict.fromkeys(name for table in tables for name in table.columns))
        for name in names:
            places = list(filter(None, (self._columns.in_source(one, name) for one in sources)))
            for other in places[1:]:
                self._pair(places[0], other, is_join=True)

    def _pair(self, one: Place | None, other: Place | None, *, is_join: bool = False) -> None:
        if one and other and one != other:
            self.analysis.pairs.append((one, other, is_join))


def _leaves_choices(query: Any) -> bool:
    """A window, a concatenation, an inner LIMIT, a subquery taken as one value, a bare column."""
    if not isinstance(query, exp.Select):
        return False
    is_cut_inside = query.parent and query.args.get("limit")
    if is_cut_inside or query.find(exp.Window, exp.GroupConcat, exp.Anonymous):
        return True
    group = query.args.get("group")
    grouped = {fold(column.name) for column in group.find_all(exp.Column)} if group else set()
    parts = [*query.selects, *filter(None, map(query.args.get, ("having", "order")))]
    outside = [
        node for part in parts for node in part.walk(prune=lambda n: isinstance(n, exp.AggFunc))
    ]
    if group or any(isinstance(node, exp.AggFunc) for node in outside):
        return any(
            isinstance(node, exp.Star | exp.Column) and fold(node.name) not in grouped
            for node in outside
        )
    holder = query.parent.parent if isinstance(query.parent, exp.Subquery) else None
    return holder is not None and not isinstance(holder, exp.In | exp.From | exp.Join)
