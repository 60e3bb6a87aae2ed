"""Where each column of a query's result comes from, through subqueries, CTEs and stars."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sqlverdict.answer import QueryError
from sqlverdict.sql.statement import single_query, without_comments

_LONGEST_QUERY = 30_000
# SQLite's own limit. Stars over stars could otherwise double the columns at each level.
_MOST_COLUMNS = 2000


class Kind(Enum):
    CONSTANT = "constant"
    STORED = "stored"
    COMPUTED = "computed"


class Projection(NamedTuple):
    kind: Kind
    #: The stored columns and the functions that it is made of.
    parts: frozenset[str] = frozenset()
    #: Its text without a constant that is added or taken away.
    stem: str = ""
    #: The stems of the figures that it combines, such as both sides of a difference.
    terms: frozenset[str] = frozenset()


class _Column(NamedTuple):
    name: str
    projection: Projection


class _Scope(NamedTuple):
    ctes: Mapping[str, list[_Column]]
    #: The columns of each source by its alias, those of the innermost query first.
    sources: Sequence[tuple[str, list[_Column]]]


_CONSTANT = Projection(Kind.CONSTANT)


def projections_of(
    sql: str, width: int, columns_of: Callable[[str], list[str]], dialect: str
) -> list[Projection] | None:
    """None if the query cannot be read. `columns_of` lists a table's, or raises QueryError."""
    if len(sql) > _LONGEST_QUERY:
        return None
    try:
        columns = _Reader(columns_of).query(_parsed(sql, dialect), _Scope({}, []))
    except (SqlglotError, QueryError, RecursionError):
        return None
    return [column.projection for column in columns] if len(columns) == width else None


@lru_cache(maxsize=8)  # the same pair of queries is compared on each variant
def _parsed(sql: str, dialect: str) -> exp.Expr:
    return sqlglot.parse_one(without_comments(single_query(sql, dialect), dialect), dialect=dialect)


class _Reader:
    def __init__(self, columns_of: Callable[[str], list[str]]) -> None:
        self._columns_of = columns_of

    def query(self, node: exp.Expr, scope: _Scope) -> list[_Column]:
        for cte in node.ctes if isinstance(node, exp.Query) else []:
            name = cte.alias.lower()
            branch = cte.this
            while isinstance(branch, exp.SetOperation):
                branch = branch.this
            # A compound may read itself, so its first branch names its columns beforehand.
            for body in [branch] if branch is cte.this else [branch, cte.this]:
                columns = _renamed(self.query(body, scope), cte)
                scope = scope._replace(ctes={**scope.ctes, name: columns})
        if isinstance(node, exp.Subquery | exp.Paren):
            return self.query(node.this, scope)
        if isinstance(node, exp.SetOperation):
            return _stacked([self.query(side, scope) for side in (node.this, node.expression)])
        if isinstance(node, exp.Values):
            return _stacked([self._row(row, scope) for row in node.expressions])
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.Table):
            return self._table(node, scope)
        raise SqlglotError(f"{node.key} is not a source of rows")

    def _row(self, row: exp.Expr, scope: _Scope) -> list[_Column]:
        cells = enumerate(row.expressions or [row], start=1)
        return [_Column(f"column{at}", self._projection(cell, scope)) for at, cell in cells]

    def _table(self, table: exp.Table, scope: _Scope) -> list[_Column]:
        name = (table.name or table.this.name).lower()
        if name in scope.ctes and not table.db:
            return scope.ctes[name]
        places = [(column.lower(), f"{name}.{column.lower()}") for column in self._columns_of(name)]
        if isinstance(table.this, exp.Func) and not table.this.find(exp.Column, exp.Query):
            # Such as json_each('[1, 2]'), whose rows are written out in the query.
            return [_Column(column, Projection(Kind.CONSTANT, stem=name)) for column, _ in places]
        return [
            _Column(column, Projection(Kind.STORED, frozenset({place}), place))
            for column, place in places
        ]

    def _select(self, select: exp.Select, scope: _Scope) -> list[_Column]:
        sources = []
        star: list[_Column] = []
        for clause in filter(None, [select.args.get("from_"), *select.args.get("joins", [])]):
            columns = self.query(clause.this, scope)
            sources.append((clause.this.alias_or_name.lower(), columns))
            shared = {name.name.lower() for name in clause.args.get("using") or []}
            if clause.text("method").upper() == "NATURAL":
                shared = {column.name for column in star}
            star += [column for column in columns if column.name not in shared]
        scope = scope._replace(sources=[*sources, *scope.sources])
        found: list[_Column] = []
        for node in select.expressions:
            if isinstance(node, exp.Star):
                found += star
            elif isinstance(node, exp.Column) and node.is_star:
                found += dict(sources).get(node.table.lower(), [])
            else:
                found.append(_Column(node.alias_or_name.lower(), self._projection(node, scope)))
            if len(found) > _MOST_COLUMNS:
                raise SqlglotError("too many columns")
        return found

    def _projection(self, node: exp.Expr, scope: _Scope) -> Projection:
        while isinstance(node, exp.Alias | exp.Paren):
            node = node.this
        if isinstance(node, exp.Column):
            return _looked_up(node, scope)
        if isinstance(node, exp.Query):
            columns = self.query(node, scope)
            inner = columns[0].projection if columns else _CONSTANT
            if inner.kind is Kind.CONSTANT:
                return inner
            tables = {table.name.lower() for table in node.find_all(exp.Table)}
            # Subqueries that differ in their filters are different figures.
            rest = " ".join(
                clause.sql() for clause in node.find_all(exp.From, exp.Where, exp.Order)
            )
            return Projection(Kind.COMPUTED, inner.parts | tables, f"{inner.stem} {rest}")
        operands = [self._projection(child, scope) for child in node.iter_expressions()]
        varying = [operand for operand in operands if operand.kind is not Kind.CONSTANT]
        # These count rows, and so follow the data without naming a column.
        if not varying and not isinstance(node, exp.Count | exp.Sum | exp.Window | exp.Exists):
            return Projection(Kind.CONSTANT, stem=node.name)
        if len(varying) == 1 and (
            isinstance(node, exp.Add) or (isinstance(node, exp.Sub) and varying[0] is operands[0])
        ):
            return varying[0]._replace(kind=Kind.COMPUTED)
        name = node.name.lower() if isinstance(node, exp.Anonymous) else node.key
        parts = frozenset({name} if isinstance(node, exp.Func) else ())
        stem = f"{name}({', '.join(operand.stem for operand in operands)})"
        parts = parts.union(*(one.parts for one in varying))
        terms = frozenset(one.stem for one in varying if len(varying) > 1)
        terms = terms.union(*(one.terms for one in varying))
        return Projection(Kind.COMPUTED, parts, str(hash(stem)), terms)


def _looked_up(node: exp.Column, scope: _Scope) -> Projection:
    name = node.name.lower()
    for alias, columns in scope.sources:
        if node.table.lower() in ("", alias):
            for column in columns:
                if column.name == name:
                    return column.projection
    if node.this.args.get("quoted") and not node.table:
        return Projection(Kind.CONSTANT, stem=node.name)  # text in double quotes
    return Projection(Kind.COMPUTED, frozenset({name}), name)  # such as a rowid


def _renamed(columns: list[_Column], cte: exp.CTE) -> list[_Column]:
    names = [name.lower() for name in cte.alias_column_names]
    if len(names) != len(columns):
        return columns
    return [_Column(name, column.projection) for name, column in zip(names, columns, strict=True)]


def _stacked(branches: list[list[_Column]]) -> list[_Column]:
    """The columns of a compound query. Each is stored or constant only if it is in every branch."""
    stacked = []
    for columns in zip(*branches, strict=False):
        kinds = {column.projection.kind for column in columns}
        parts = frozenset[str]().union(*(column.projection.parts for column in columns))
        kind = kinds.pop() if len(kinds) == 1 else Kind.COMPUTED
        stem = str(hash(tuple(column.projection.stem for column in columns)))
        stacked.append(_Column(columns[0].name, Projection(kind, parts, stem)))
    return stacked
