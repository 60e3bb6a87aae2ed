"""A gold as a tree that hides nothing, and the parts of the grammar that several checks look for.

Views are written in, stars are spelt out, and double-quoted strings are strings.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from sqlverdict.engines.base import Relation
from sqlverdict.judging.audit.names import Names, Node, within
from sqlverdict.judging.audit.values import brief
from sqlverdict.sql.statement import first_statement, single_query, without_comments

EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is, exp.In)
RANGES = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
#: Each gives one of the values of its first argument, or next to it.
PASSING_ON = (
    *(exp.Min, exp.Max, exp.Least, exp.Greatest, exp.Coalesce, exp.Nullif, exp.Trim),
    *(exp.Window, exp.Filter, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue),
)

_LISTS = (exp.GroupConcat, exp.JSONArrayAgg, exp.JSONObjectAgg)

logging.getLogger("sqlglot").setLevel(logging.ERROR)

#: In the `meta` of a string that was written like a name.
DOUBLE_QUOTED = "double_quoted"

_MOST_VIEWS = 32


def parse_gold(sql: str, tables: Mapping[str, Relation]) -> Node:
    tree = _parse(single_query(sql))
    _write_views_in(tree, tables)
    # A source comes before its reader, so that a star can be spelt out from the stars within.
    for select in _innermost_first(tree):
        if select.is_star:
            _spell_out_stars(select, Names(tables))
    names = Names(tables)
    for column in [column for column in tree.find_all(exp.Column) if names.is_text(column)]:
        column.replace(exp.Literal.string(column.name)).meta[DOUBLE_QUOTED] = True
    return tree


def cast_type(cast: Node) -> str:
    """The type as the gold spells it, in capitals."""
    return str(cast.to.sql()).strip('"').removesuffix("_").upper()


def _parse(sql: str) -> Node:
    tree = sqlglot.parse_one(_with_types_disguised(without_comments(sql)), dialect="sqlite")
    for join in tree.find_all(exp.Join):
        # sqlglot writes a comma as CROSS JOIN, which would fix the order of the tables.
        if join.kind == "CROSS":
            join.set("kind", "INNER")
    return tree


def _with_types_disguised(sql: str) -> str:
    """sqlglot would mend `CAST(x AS DATE)`. It leaves `DATE_` alone, which SQLite reads alike."""
    if "cast" not in sql.lower():
        return sql
    tokens = sqlglot.tokenize(sql, dialect="sqlite")
    opened: list[bool] = []
    spans = []
    for at, token in enumerate(tokens):
        if token.token_type == TokenType.L_PAREN:
            opened.append(at > 0 and tokens[at - 1].text.upper() == "CAST")
        elif token.token_type == TokenType.R_PAREN and opened and opened.pop():
            start = next(t for t in reversed(tokens[:at]) if t.token_type == TokenType.ALIAS)
            spans.append((start.end + 1, token.start))
    for begin, end in reversed(spans):
        words = sql[begin:end].partition("(")[0].split()
        sql = f"{sql[:begin]} {'_'.join(words)}_{sql[end:]}"
    return sql


def _write_views_in(tree: Node, tables: Mapping[str, Relation]) -> None:
    names = Names(tables)
    waiting, written = list(tree.find_all(exp.Table)), 0
    while waiting and written < _MOST_VIEWS:
        node = waiting.pop()
        table = names.table(node)
        if table is None or table.view is None:
            continue
        query = _parse(first_statement(table.view)).expression
        if not isinstance(query, exp.Query):
            continue
        waiting += query.find_all(exp.Table)
        name = exp.to_identifier(table.name, quoted=True)
        columns = [exp.to_identifier(column, quoted=True) for column in table.columns]
        cte = exp.CTE(this=query, alias=exp.TableAlias(this=name, columns=columns))
        select = exp.select("*").from_(exp.Table(this=name.copy()))
        select.set("with_", exp.With(expressions=[cte]))
        node.replace(select.subquery(exp.to_identifier(node.alias_or_name, True), copy=False))
        written += 1


def _innermost_first(node: Node) -> list[Node]:
    children = sorted(node.iter_expressions(), key=lambda child: child.arg_key != "with_")
    found = [select for child in children for select in _innermost_first(child)]
    return [*found, node] if isinstance(node, exp.Select) else found


def _spell_out_stars(select: Node, names: Names) -> None:
    """Leaves them as they are if some column has no name of its own."""
    every: list[Node] = []
    by_source: dict[str, list[Node]] = {}
    for source in names.sources(select):
        spelt = [output.name for output in source.outputs or []]
        if not spelt or not all(spelt) or len(set(map(str.lower, spelt))) < len(spelt):
            return
        alias, join = source.node.alias_or_name, source.node.parent
        columns = [exp.column(name, alias or None, quoted=True) for name in spelt]
        by_source[alias.lower()] = columns
        shared = {name.name.lower() for name in join.args.get("using") or []}
        if join.args.get("method"):  # NATURAL
            shared = {column.name.lower() for column in every}
        every += [column for column in columns if column.name.lower() not in shared]
    items = []
    for item in select.selects:
        if isinstance(item, exp.Star):
            items += [column.copy() for column in every]
        elif isinstance(item, exp.Column) and item.is_star:
            items += [column.copy() for column in by_source[item.table.lower()]]
        else:
            items.append(item)
    select.set("expressions", items)


def call_name(node: Node) -> str:
    """The name of a function that sqlglot has no class for."""
    return str(node.name).lower() if isinstance(node, exp.Anonymous) else ""


def is_list(node: Node) -> bool:
    """An aggregate whose result keeps the order of its rows."""
    return isinstance(node, _LISTS) or call_name(node).startswith(("json_group_", "jsonb_group_"))


def window_of(call: Node) -> Node | None:
    call = call.parent if isinstance(call.parent, exp.Filter) else call
    return call.parent if isinstance(call.parent, exp.Window) and call.arg_key == "this" else None


def is_aggregate(node: Node) -> bool:
    known = isinstance(node, exp.AggFunc) or is_list(node) or call_name(node) == "total"
    return known and window_of(node) is None


def holds_aggregate(node: Node) -> bool:
    return any(map(is_aggregate, within(node)))


def has_one_row(query: Node) -> bool:
    """Whether it aggregates without GROUP BY."""
    items = query.selects if isinstance(query, exp.Select) else []
    return not query.args.get("group") and any(map(holds_aggregate, items))


def compared(test: Node) -> list[Node]:
    """The operands of a comparison, BETWEEN or IN, the tested one first."""
    return [test.this, *(node for node in test.iter_expressions() if node is not test.this)]


def comparisons(tests: Iterable[Node]) -> Iterator[tuple[Node, Node, list[Node]]]:
    """Each test with each of its operands, and what that operand is compared with."""
    for test in tests:
        first, *others = compared(test)
        yield test, first, others
        for other in others:
            yield test, other, [first]


def filled(template: str, node: Node) -> Node:
    """An expression with `node` for each `?`."""
    return sqlglot.parse_one(template, dialect="sqlite").transform(
        lambda part: exp.paren(node) if isinstance(part, exp.Placeholder) else part
    )


def sort_key(node: Node, descending: bool) -> Node:
    """With NULL where SQLite puts it, which sqlglot must be told."""
    return exp.Ordered(this=node.copy(), desc=descending, nulls_first=not descending)


def spelt(node: Node) -> str:
    return brief(node.sql(dialect="sqlite"))


def is_scalar(query: Node) -> bool:
    """Whether it is a subquery of which SQLite takes the first row and drops the rest."""
    node = query.parent
    if not isinstance(query, exp.Query) or not isinstance(node, exp.Subquery):
        return False
    while isinstance(node.parent, exp.Subquery | exp.Paren):
        node = node.parent
    is_source = isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this"
    return not (is_source or node.arg_key == "query" or isinstance(node.parent, exp.CTE))
