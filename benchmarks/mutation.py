"""Wrong queries made from gold: a bound, an operator, a column or a filter changed.

They are made on sqlglot's tree, and share no code with the product's own edits.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import sqlglot
from sqlglot import exp

_OPERATORS: dict[Any, tuple[Any, ...]] = {
    exp.GT: (exp.GTE, exp.LT),
    exp.GTE: (exp.GT, exp.LTE),
    exp.LT: (exp.LTE, exp.GT),
    exp.LTE: (exp.LT, exp.GTE),
    exp.EQ: (exp.NEQ, exp.GTE),
    exp.NEQ: (exp.EQ, exp.GT),
    exp.And: (exp.Or,),
    exp.Or: (exp.And,),
}
_COLUMNS_TRIED = 2


def mutants(
    gold: str, columns: Mapping[str, list[str]], dialect: str = "sqlite"
) -> Iterator[tuple[str, str]]:
    """Each mutant's kind and text. `columns` lists each table's, all in lower case."""
    tree = sqlglot.parse_one(gold, dialect=dialect)
    tables = {table.alias_or_name.lower(): table.name.lower() for table in tree.find_all(exp.Table)}
    for at, node in enumerate(tree.walk()):
        for kind, replacement in _changes(node, tables, columns):
            copy = tree.copy()
            list(copy.walk())[at].replace(replacement)
            yield kind, copy.sql(dialect)


def _changes(
    node: Any, tables: Mapping[str, str], columns: Mapping[str, list[str]]
) -> Iterator[tuple[str, Any]]:
    in_filter = node.find_ancestor(exp.Where, exp.Having, exp.Select)
    in_filter = isinstance(in_filter, exp.Where | exp.Having)
    if in_filter and isinstance(node, exp.Literal) and node.is_int:
        yield from (("bound", exp.Literal.number(int(node.this) + step)) for step in (1, -1))
    if in_filter and type(node) in _OPERATORS:
        for other in _OPERATORS[type(node)]:
            yield "operator", other(this=node.this.copy(), expression=node.expression.copy())
    is_whole_test = isinstance(node.parent, exp.Where | exp.Having | exp.And | exp.Or)
    if in_filter and is_whole_test and not isinstance(node, exp.Connector):
        yield "filter", exp.false() if isinstance(node.parent, exp.Or) else exp.true()
    if isinstance(node, exp.Column):
        owners = [tables.get(node.table.lower())] if node.table else list(tables.values())
        for names in (columns.get(owner or "", []) for owner in owners):
            if node.name.lower() in names:
                at = names.index(node.name.lower())
                for name in (names[at + 1 :] + names[:at])[:_COLUMNS_TRIED]:
                    yield "column", exp.column(name, node.table or None, quoted=True)
                break
