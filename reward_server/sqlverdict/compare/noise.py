"""Tells rounding noise round zero from a value that is truly small.

The value alone cannot tell, as the noise of large sums is larger than many true values. So the
query is run again with each sum and difference set to zero where it is tiny beside its own terms.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from itertools import chain

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from sqlverdict.answer import QueryError, Row
from sqlverdict.sql.outline import NamedQueries
from sqlverdict.sql.statement import POSTGRES, quote_name, single_query, without_comments

#: No larger value is taken for noise.
LARGEST_NOISE = 0.01
# Some hundreds of roundings. A cent still counts beside ten billion.
_SHARE_OF_TERMS = "1e-13"
_LONGEST_QUERY = 10_000
# The rewritten query repeats each term, and so grows with each level of nesting.
_MOST_NODES = 20_000
_LARGEST_BARE_NOISE = 1e-9
_BITS_OF_BARE_NOISE = 20
_SUMS = (exp.Add, exp.Sub)


def is_small(cell: object) -> bool:
    return type(cell) is float and 0 < abs(cell) < LARGEST_NOISE


def find_noise(
    sql: str,
    rows: Sequence[Row],
    views: NamedQueries,
    run: Callable[[str], list[Row]],
    dialect: str,
) -> set[float]:
    """The values in `rows` that are noise. `sql` returned them, or is empty if they were given."""
    small = {cell for row in rows for cell in row if is_small(cell)}
    if not small:
        return set()
    with contextlib.suppress(QueryError, SqlglotError, RecursionError):
        flushed = run(_flushing(_with_views(sql, views, dialect), dialect)) if sql else []
        if list(map(len, flushed)) == list(map(len, rows)):
            pairs = zip(chain(*rows), chain(*flushed), strict=True)
            return small - {cell for cell, again in pairs if again != 0}
    return set(filter(_looks_cancelled, small))


def _looks_cancelled(value: float) -> bool:
    """A difference of near numbers keeps only their last few bits, where 1e-12 needs all 53."""
    mantissa = math.frexp(value)[0]
    return abs(value) < _LARGEST_BARE_NOISE and (mantissa * 2**_BITS_OF_BARE_NOISE).is_integer()


def _with_views(sql: str, views: NamedQueries, dialect: str) -> str:
    """With the views that it may read as CTEs, so that their arithmetic is rewritten too."""
    sql = without_comments(single_query(sql, dialect), dialect)
    ctes: dict[str, str] = {}
    texts = [sql]
    for text in texts:
        for name, view in views.items():
            if name not in ctes and name in text.lower():
                ctes[name] = f"{quote_name(name, dialect)}{view.columns} AS ({view.body})"
                texts.append(view.body)
    # In the order of `views`, in which each reads only those before it.
    named = ", ".join(ctes[name] for name in views if name in ctes)
    return f"WITH {named} SELECT * FROM ({sql}) AS sqlverdict_rows" if ctes else sql


def _flushing(sql: str, dialect: str) -> str:
    if len(sql) > _LONGEST_QUERY:
        raise SqlglotError("too long to rewrite")
    tree = sqlglot.parse_one(sql, dialect=dialect)
    nodes = 0
    # Breadth first and reversed: a term is rewritten before the sum that holds it.
    for node in reversed([node for node in tree.walk() if _can_cancel(node)]):
        while isinstance(node.parent, exp.Filter | exp.Window) and node.arg_key == "this":
            node = node.parent
        parent = node.parent
        while isinstance(parent, exp.Paren):
            parent = parent.parent
        if isinstance(node, _SUMS) and isinstance(parent, _SUMS):
            continue  # the whole chain is judged at once
        if dialect == POSTGRES and node.find(exp.Interval, exp.CurrentDate, exp.CurrentTimestamp):
            continue  # abs() of a date is an error there
        bound = exp.Mul(this=exp.Literal.number(_SHARE_OF_TERMS), expression=_size(node))
        tiny = exp.LT(this=exp.Abs(this=node.copy()), expression=bound)
        flushed = exp.Case(ifs=[exp.If(this=tiny, true=exp.Literal.number(0))], default=node.copy())
        flushed.meta["flushed"] = True
        nodes += sum(1 for _ in flushed.walk())
        if nodes > _MOST_NODES:
            raise SqlglotError("too deeply nested to rewrite")
        node.replace(flushed)
    return tree.sql(dialect, unsupported_level=ErrorLevel.IGNORE)


def _is_total(node: exp.Expr) -> bool:
    is_named = isinstance(node, exp.Anonymous) and node.name.lower() == "total"
    return is_named or isinstance(node, exp.Sum | exp.Avg)


def _can_cancel(node: exp.Expr) -> bool:
    # Rows are compared by position, so the clauses that choose and sort them stay as they are.
    clause = node.find_ancestor(exp.Select, exp.Where, exp.Having, exp.Order, exp.Group, exp.Join)
    return isinstance(clause, exp.Select) and (isinstance(node, _SUMS) or _is_total(node))


def _size(node: exp.Expr) -> exp.Expr:
    """What the expression would come to if none of its terms cancelled."""
    if node.meta.get("flushed"):
        return _size(node.args["default"])
    if isinstance(node, exp.Paren | exp.Neg):
        return _size(node.this)
    if isinstance(node, (*_SUMS, exp.Mul)):
        operator = exp.Mul if isinstance(node, exp.Mul) else exp.Add
        return exp.Paren(this=operator(this=_size(node.this), expression=_size(node.expression)))
    whole = call = node.copy()
    while isinstance(call, exp.Filter | exp.Window):
        call = call.this
    if _is_total(call):
        term = call.expressions[0] if isinstance(call, exp.Anonymous) else call.this
        term = term.expressions[0] if isinstance(term, exp.Distinct) else term
        term.replace(_size(term))
        return whole
    # As a float, since a sum of integers can overflow.
    return exp.Abs(this=exp.Mul(this=exp.Literal.number("1.0"), expression=exp.Paren(this=whole)))
