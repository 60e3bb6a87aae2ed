"""Answers that hang on which row SQLite happens to meet first: ties, NULLs and bare columns.

Each place with a tie is given further sort keys, ascending and then descending, and only rows whose
order was left open can move. NULL sorts first, so "the lowest" can be a row with no value at all.
A column that is neither grouped nor aggregated gets the value of any row of its group.
"""

import re
from collections.abc import Iterator
from functools import partial

from sqlglot import exp

from sqlverdict.judging.audit.names import Names, Node, first_select, within
from sqlverdict.judging.audit.syntax import (
    filled,
    has_one_row,
    holds_aggregate,
    is_aggregate,
    is_list,
    is_scalar,
    sort_key,
    spelt,
    window_of,
)
from sqlverdict.judging.audit.trial import Trial

_BY_POSITION = (exp.RowNumber, exp.Ntile, exp.Lag, exp.Lead, exp.FirstValue)
_TAKE_THE_FIRST = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.FirstValue)
_ON_PURPOSE = re.compile(r"\bNULLS\s+FIRST\b", re.IGNORECASE)

# `min` and `max` pass over NULL, which SQLite is also free to choose.
_LEAST, _GREATEST = "min(?)", "iif(count(?) < count(*), NULL, max(?))"
_NOT_VALUES = (exp.Alias, exp.Ordered, exp.Order, exp.Having, exp.Tuple, exp.Window, exp.Collate)
_MOST_NAMED = 8


def inner_tie(trial: Trial) -> str | None:
    return _in_a_subquery(trial) or _in_a_window(trial)


def unordered_list(trial: Trial) -> str | None:
    for call in filter(is_list, trial.nodes(exp.Expression)):
        own = next((node for node in within(call) if isinstance(node, exp.Order)), None)
        if window_of(call) or (own is None and _reads_sorted_rows(trial.names, call.parent_select)):
            continue
        if spread := trial.spread([call], _list_sorted):
            cause = "has rows that tie on its ORDER BY" if own else "has no ORDER BY"
            return (
                f"{spelt(call)} {cause}, so its items come in any order ({spread}); "
                "sort them inside the call, or return a row for each"
            )
    return None


def _in_a_subquery(trial: Trial) -> str | None:
    for query in trial.nodes(exp.Select, exp.SetOperation):
        select, is_sorted = first_select(query), bool(query.args.get("order"))
        cuts = query.args.get("limit") or (is_scalar(query) and not has_one_row(query))
        if query is trial.tree or not cuts or select is None:
            continue
        if not is_sorted and _reads_sorted_rows(trial.names, query):
            continue
        if any(trial.names.query_of(table) is query for table in query.find_all(exp.Table)):
            continue  # ORDER BY would steer the recursion
        keys = [exp.Literal.number(at + 1) for at in range(len(select.selects))]
        if spread := trial.spread([query], partial(_sorted_further, keys)):
            if is_sorted:
                cause, cure = "cuts through tied rows", "add a sort key, or take every tied row"
            else:
                cause, cure = "has more rows than are used", "use IN, an aggregate or ORDER BY"
            return f"the subquery ({spelt(query)}) {cause}, and any may be taken ({spread}); {cure}"
    return None


def _in_a_window(trial: Trial) -> str | None:
    for call in trial.nodes(exp.Window):
        if call.arg_key == "windows":
            continue
        select, window = call.parent_select, _spelt_out(call)
        frame = window.args.get("spec")
        by_rows = frame is not None and frame.text("kind").upper() == "ROWS"
        if not by_rows and not isinstance(call.this, _BY_POSITION):
            continue
        if not window.args.get("order") and _reads_sorted_rows(trial.names, select):
            continue
        items = [item.unalias() for item in select.selects if not item.find(exp.Window)]
        keys = [key for key in (*items, *call.this.find_all(exp.Column)) if not key.is_star]
        if spread := trial.spread([call], partial(_window_sorted, window, keys)):
            return (
                f"rows tie in the window of {spelt(call.this)}, and come in any order ({spread}); "
                "add a sort key that tells them apart, or use rank()"
            )
    return None


def _sorted_further(keys: list[Node], descending: bool, owner: Node) -> Node:
    first = owner.args["order"].expressions if owner.args.get("order") else []
    further = [sort_key(key, descending) for key in keys]
    owner.set("order", exp.Order(expressions=[*first, *further]))
    return owner


def _window_sorted(window: Node, keys: list[Node], descending: bool, _call: Node) -> Node:
    return _sorted_further(keys, descending, window.copy())


def _list_sorted(descending: bool, call: Node) -> Node:
    """Written out as a plain call, since sqlglot keeps each such function in a shape of its own."""
    own = next((node for node in within(call) if isinstance(node, exp.Order)), None)
    if own:
        own.replace(own.this)
    name, _, arguments = call.sql(dialect="sqlite").removesuffix(")").partition("(")
    keys = [*(own.expressions if own else [])]
    keys += (sort_key(column, descending) for column in call.find_all(exp.Column))
    order = ", ".join(key.sql(dialect="sqlite") for key in keys)
    return exp.var(f"{name}({arguments} ORDER BY {order})")


def _spelt_out(call: Node) -> Node:
    """With the clauses of the named window that it builds on."""
    window = call.copy()
    named = {one.name.lower(): one for one in call.parent_select.args.get("windows") or []}
    while base := named.pop(window.alias.lower(), None):
        base = base.copy()
        for clause in ("partition_by", "order", "spec"):
            window.set(clause, window.args.get(clause) or base.args.get(clause))
        window.set("alias", base.args.get("alias"))
    return window


def _reads_sorted_rows(names: Names, select: Node) -> bool:
    """SQLite keeps the order of a sorted subquery, a compound or a list, and golds lean on that."""
    for source in names.sources(select):
        query = names.query_of(source.node)
        if query is None:
            continue
        if not isinstance(query, exp.Select) or query.args.get("order"):
            return True
        if _reads_sorted_rows(names, query):
            return True
    return False


def null_sorts_first(trial: Trial) -> str | None:
    if _ON_PURPOSE.search(trial.sql):
        return None
    for order in trial.nodes(exp.Order):
        # Later keys only settle ties, and any rule will do for that.
        key = order.expressions[0]
        if not key.args.get("nulls_first") or not _chooses_rows(order.parent):
            continue
        if change := trial.change([(key, _with_null_last)], ordered=False):
            return (
                f"NULL sorts first, so ORDER BY {spelt(key.this)} picks rows that have no value, "
                f"which changes the answer ({change}); add NULLS LAST, or leave out NULL"
            )
    return None


def _chooses_rows(owner: Node) -> bool:
    """A whole sorted list may begin with NULL."""
    if isinstance(owner, exp.Window):
        select = owner.parent_select
        filtered = bool(select and select.parent) or isinstance(owner.this, exp.FirstValue)
        return isinstance(owner.this, _TAKE_THE_FIRST) and filtered
    return bool(owner.args.get("limit")) or is_scalar(owner)


def _with_null_last(key: Node) -> Node:
    key.set("nulls_first", False)
    return key


def bare_column(trial: Trial) -> str | None:
    for select in trial.nodes(exp.Select):
        clauses = [*select.selects, *filter(None, map(select.args.get, ("having", "order")))]
        aggregates = [node for c in clauses for node in within(c) if is_aggregate(node)]
        if not aggregates and not select.args.get("group"):
            continue
        keys = _group_keys(trial.names, select)
        bare = [node for clause in clauses for node in _bare(trial.names, select, clause, keys)]
        extremes = {node for node in aggregates if isinstance(node, exp.Min | exp.Max)}
        extreme = extremes.pop() if len(extremes) == 1 else None
        choose = partial(_chosen, extreme)
        if not (spread := trial.spread(bare, choose)):
            continue
        singly = ((node, trial.spread([node], choose)) for node in bare[:_MOST_NAMED])
        node, spread = next((pair for pair in singly if pair[1]), (bare[0], spread))
        if extreme:
            return (
                f"several rows have the {spelt(extreme)}, and {spelt(node)} comes from any of "
                f"them ({spread}); select every such row, or break the tie with ORDER BY"
            )
        return (
            f"{spelt(node)} is neither grouped nor aggregated, so it comes from any row of its "
            f"group ({spread}); add it to GROUP BY, or aggregate it"
        )
    return None


def _group_keys(names: Names, select: Node) -> list[Node]:
    keys = select.args["group"].expressions if select.args.get("group") else []
    items = (names.selected(node) for key in keys for node in within(key))
    return [*keys, *(item.unalias() for item in items if item is not None)]


def _bare(names: Names, select: Node, node: Node, keys: list[Node]) -> Iterator[Node]:
    """The largest expressions that have a value for each row, and not for each group."""
    if node in keys or is_aggregate(node) or isinstance(node, exp.Filter):
        return
    if names.selected(node) is not None or node.arg_key == "query":
        return
    mixed = holds_aggregate(node) or any(
        isinstance(part, exp.Window) or names.selected(part) is not None for part in within(node)
    )
    is_branch = isinstance(node, exp.If) and isinstance(node.parent, exp.Case)
    if (mixed or is_branch or isinstance(node, _NOT_VALUES)) and not isinstance(node, exp.Query):
        for child in node.iter_expressions():
            yield from _bare(names, select, child, keys)
    elif any(c not in keys and names.is_own(c, select) for c in node.find_all(exp.Column)):
        yield node


def _chosen(extreme: Node | None, descending: bool, node: Node) -> Node:
    if extreme is None:
        value = filled(_GREATEST if descending else _LEAST, node)
    else:
        # Beside a single `min` or `max`, SQLite takes a row that has it. Only a tie is left open.
        best = exp.Ordered(this=extreme.this.copy(), desc=isinstance(extreme, exp.Max))
        order = exp.Order(this=node.copy(), expressions=[best, sort_key(node, descending)])
        values = exp.Anonymous(this="json_group_array", expressions=[order])
        value = exp.Anonymous(this="json_extract", expressions=[values, exp.Literal.string("$[0]")])
    if isinstance(node, exp.Column) and isinstance(node.parent, exp.Select):
        return exp.alias_(value, node.this)
    return value
