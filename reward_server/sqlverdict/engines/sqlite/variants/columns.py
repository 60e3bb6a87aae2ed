"""Follows the names in a query, through aliases, subqueries and views, to stored columns."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope

from sqlverdict.engines.sqlite.variants.layout import Layout, Place, fold

SQLITE = SQLite()
#: The expression that computes a column from others of its row, if there is one.
Formulas = Callable[[Place], str | None]

_DEEPEST = 12


class Columns:
    def __init__(
        self, layout: Layout, formulas: Formulas, read_view: Callable[[str], Scope | None]
    ) -> None:
        self._layout = layout
        self._formulas = formulas
        self._read_view = read_view
        self._views: dict[str, Scope | None] = {}
        self._scopes: dict[int, Scope] = {}

    def add(self, scopes: list[Scope]) -> None:
        self._scopes.update((id(scope.expression), scope) for scope in scopes)

    def without_aliases(self, scope: Scope, test: Any) -> Any:
        """`HAVING n > 2` with `count(*) AS n` in its place, also from a subquery."""
        queries = [scope, *(s for s in scope.sources.values() if isinstance(s, Scope))]
        aliases = {
            fold(column.alias): column.this
            for query in queries
            for column in getattr(query.expression, "selects", ())
            if isinstance(column, exp.Alias) and (query is scope or column.find(exp.Count))
        }

        def expand(node: Any) -> Any:
            meaning = aliases.get(fold(node.name)) if isinstance(node, exp.Column) else None
            if meaning and (meaning.find(exp.Count) or not self.resolve(scope, node)):
                return meaning.copy()
            return node

        return test.transform(expand) if aliases else test

    def on_stored_columns(self, scope: Scope, test: Any, depth: int = 0) -> Any:
        """With each computed column's expression in its place, since only that can be steered."""

        def expand(node: Any) -> Any:
            place = self.resolve(scope, node) if isinstance(node, exp.Column) else None
            formula = place and depth < _DEEPEST and self._formula(place)
            if not formula:
                return node
            for column in formula.find_all(exp.Column):
                column.set("table", node.args.get("table"))
            return self.on_stored_columns(scope, formula, depth + 4)

        places = self.places(scope, test)
        return test.transform(expand) if any(map(self._formula, places)) else test

    def _formula(self, place: Place) -> Any:
        sql = self._formulas(place)
        return sqlglot.parse_one(sql, dialect=SQLITE) if sql else _generated(self._layout, place)

    def keys(self, scope: Scope, clause: Any) -> Iterator[Place]:
        """The columns of a GROUP BY or ORDER BY, which may name results by position or alias."""
        selected = getattr(scope.expression, "selects", [])
        for key in clause.expressions:
            key = key.this if isinstance(key, exp.Ordered) else key
            if 0 < integer_of(key) <= len(selected):
                key = selected[integer_of(key) - 1]
            yield from self.places(scope, self.without_aliases(scope, key))

    def places(self, scope: Scope, node: Any) -> Iterator[Place]:
        return filter(None, (self.resolve(scope, column) for column in node.find_all(exp.Column)))

    def output(self, query: Any, selected: Any, depth: int = 0) -> Place | None:
        """The column behind one of a query's results."""
        scope = self._scopes.get(id(query.unnest()))
        columns = list(selected.find_all(exp.Column))
        if scope and isinstance(scope.expression, exp.SetOperation):
            return self.output(scope.expression.this, selected, depth)
        if scope is None or len(columns) != 1 or selected.find(exp.Count):
            return None
        return self.resolve(scope, columns[0], depth)

    def resolve(self, scope: Scope | None, column: Any, depth: int = 0) -> Place | None:
        while scope:
            for alias, source in scope.sources.items():
                if fold(column.table) in ("", fold(alias)) and (
                    place := self.in_source(source, fold(column.name), depth)
                ):
                    return place
            scope = scope.parent
        return None

    def in_source(self, source: Any, name: str, depth: int = 0) -> Place | None:
        source = self.view(source) or source
        if isinstance(source, exp.Table):
            table = self._layout.tables.get(fold(source.name))
            return Place(fold(source.name), name) if table and name in table.columns else None
        if not isinstance(source, Scope) or depth > _DEEPEST:
            return None
        for selected in getattr(source.expression, "selects", ()):
            if selected.is_star:
                inner = (self.in_source(s, name, depth + 4) for s in source.sources.values())
                if place := next(filter(None, inner), None):
                    return place
            elif fold(selected.alias_or_name) == name:
                return self.output(source.expression, selected, depth + 1)
        return None

    def view(self, source: Any) -> Scope | None:
        name = fold(source.name) if isinstance(source, exp.Table) else ""
        if name in self._layout.views and name not in self._views:
            self._views[name] = None
            self._views[name] = self._read_view(name)
        return self._views.get(name)


def _generated(layout: Layout, place: Place) -> Any:
    table = layout.tables[place.table]
    if table.columns[place.column].generated:
        # sqlglot knows neither STORED nor all that may follow the columns.
        definition = re.sub(r"(?i)\)\s*(STORED|VIRTUAL)\b", ")", table.statements[0])
        definition = definition[: definition.rfind(")") + 1]
        with contextlib.suppress(SqlglotError):
            tree = sqlglot.parse_one(definition, dialect="sqlite")
            for column in tree.find_all(exp.ColumnDef):
                kinds = exp.ComputedColumnConstraint, exp.GeneratedAsIdentityColumnConstraint
                if fold(column.name) == place.column and (rule := column.find(*kinds)):
                    return exp.paren(rule.expression or rule.this)
    return None


def integer_of(node: Any) -> int:
    is_integer = isinstance(node, exp.Literal) and node.this.isdecimal() and len(node.this) < 19
    return int(node.this) if is_integer else 0
