"""What each name in a query stands for, by SQLite's rules."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

from sqlglot import exp

from sqlverdict.engines.base import Relation

#: sqlglot's types say too little about a node's children to be of use here.
Node = Any

_ROW_IDS = frozenset({"rowid", "oid", "_rowid_"})


class Stored(NamedTuple):
    """A column of the database."""

    table: str
    column: str

    def __str__(self) -> str:
        return f"{self.table}.{self.column}"


class Output(NamedTuple):
    #: Empty for an expression with no alias.
    name: str
    #: A stored column, an expression, or None where a compound has several.
    meaning: Stored | Node | None


class Source(NamedTuple):
    node: Node
    #: None where they are not known, as for a table-valued function.
    outputs: list[Output] | None


class Names:
    def __init__(self, tables: Mapping[str, Relation]) -> None:
        self._tables = tables
        self._sources: dict[int, list[Source]] = {}

    def table(self, node: Node) -> Relation | None:
        return None if _cte(node) else self._tables.get(node.name.lower())

    def query_of(self, source: Node) -> Node | None:
        """What makes the rows of a source, unless it is a stored table."""
        if not isinstance(source, exp.Table):
            return source.unnest()
        if cte := _cte(source):
            return cte.this.unnest()
        return None if self.table(source) else source

    def sources(self, select: Node) -> list[Source]:
        if id(select) not in self._sources:
            clauses = filter(None, [select.args.get("from_"), *(select.args.get("joins") or [])])
            self._sources[id(select)] = [Source(c.this, self._outputs(c.this)) for c in clauses]
        return self._sources[id(select)]

    def meaning(self, node: Node) -> Stored | Node | None:
        """One step: what a column, or a position in ORDER BY or GROUP BY, refers to."""
        if (item := self.selected(node)) is not None:
            return item.unalias()
        if not isinstance(node, exp.Column):
            return None
        found = next((o for s in _enclosing(node) if (o := self._among_sources(s, node))), None)
        return found.meaning if found else None

    def selected(self, node: Node) -> Node | None:
        """The item of the select list that an alias or a position stands for."""
        select = node.find_ancestor(exp.Select, exp.SetOperation)
        if not isinstance(select, exp.Select):
            return None
        order = node.parent.parent if isinstance(node.parent, exp.Ordered) else None
        sorts = order is not None and order.parent is select
        if node.is_int and (sorts or isinstance(node.parent, exp.Group)):
            at = int(node.to_py())
            return None if select.is_star or at > len(select.selects) else select.selects[at - 1]
        if not isinstance(node, exp.Column) or node.table or _clause(node, select) == "expressions":
            return None
        if not sorts and self._among_sources(select, node):
            return None
        return next((i for i in select.selects if i.alias.lower() == node.name.lower()), None)

    def stored(self, node: Node) -> Stored | None:
        """The column whose values these are."""
        origin = self.origin(node)
        return origin if isinstance(origin, Stored) else None

    def origin(self, node: Node, through: tuple[type, ...] = ()) -> Stored | Node:
        """Follows aliases, subqueries, CTEs, views and `through` to a column or an expression."""
        while not isinstance(node, Stored):
            if isinstance(node, (exp.Paren, exp.Alias, exp.Subquery, *through)):
                node = cast(Node, node).this
            elif isinstance(node, exp.Select):
                node = node.selects[0]
            elif (meaning := self.meaning(node)) is not None:
                node = meaning
            else:
                break
        return node

    def is_own(self, column: Node, select: Node) -> bool:
        """Whether a column, perhaps in a subquery, comes from this SELECT's own FROM."""
        return next((s for s in _enclosing(column) if self._among_sources(s, column)), 0) is select

    def in_reach(self, node: Node) -> list[str] | None:
        """Every name that a column could have here. None if some are not known."""
        names: list[str] = []
        for select in _enclosing(node):
            if _clause(node, select) != "expressions":
                names += (item.alias for item in select.selects)
            for source in self.sources(select):
                if source.outputs is None:
                    return None
                names += (output.name for output in source.outputs)
        return [name for name in dict.fromkeys(names) if name]

    def is_text(self, column: Node) -> bool:
        """SQLite reads a name in double quotes as text if nothing has that name."""
        if column.table or not column.this.args.get("quoted"):
            return False
        if not isinstance(column.find_ancestor(exp.Select, exp.SetOperation), exp.Select):
            return False
        names = self.in_reach(column)
        return names is not None and column.name.lower() not in {*map(str.lower, names), *_ROW_IDS}

    def _among_sources(self, select: Node, column: Node) -> Output | None:
        name, qualifier = column.name.lower(), column.table.lower()
        for source in self.sources(select):
            if qualifier in ("", source.node.alias_or_name.lower()):
                for output in source.outputs or []:
                    if output.name.lower() == name:
                        return output
        return None

    def _outputs(self, source: Node) -> list[Output] | None:
        if not isinstance(source, exp.Table):
            return _query_outputs(source)
        if cte := _cte(source):
            outputs, names = _query_outputs(cte.this), cte.alias_column_names
            if not names:
                return outputs
            meanings = [output.meaning for output in outputs] if outputs else [None] * len(names)
            return list(map(Output, names, meanings))
        table = self._tables.get(source.name.lower())
        return table and [Output(name, Stored(table.name, name)) for name in table.columns]


def first_select(query: Node) -> Node | None:
    """The SELECT that names a query's columns."""
    while isinstance(query, exp.Subquery | exp.SetOperation):
        query = query.this
    return query if isinstance(query, exp.Select) else None


def within(node: Node) -> Iterator[Node]:
    """A node and its descendants, without what is inside their subqueries."""
    found: Iterator[Node] = node.walk(prune=lambda n: n is not node and isinstance(n, exp.Query))
    return found


def _query_outputs(query: Node) -> list[Output] | None:
    select = first_select(query)
    if select is None or select.is_star:
        return None
    plain = query.unnest() is select
    return [
        Output(
            item.output_name if isinstance(item, exp.Alias | exp.Column) else "",
            item.unalias() if plain else None,
        )
        for item in select.selects
    ]


def _cte(table: Node) -> Node | None:
    node = None if table.db else table
    while node is not None:
        for cte in node.ctes if isinstance(node, exp.Query) else []:
            if cte.alias.lower() == table.name.lower():
                return cte
        node = node.parent
    return None


def _enclosing(node: Node) -> Iterator[Node]:
    """The SELECTs whose columns are in reach, nearest first. A source cannot see its own reader."""
    hidden = False
    while (parent := node.parent) is not None:
        if isinstance(node, exp.Query) and node.arg_key == "this":
            hidden |= isinstance(parent, exp.CTE | exp.From | exp.Join)
        if isinstance(parent, exp.Select) or node.arg_key == "with_":
            if not hidden:
                yield parent
            hidden = False
        node = parent


def _clause(node: Node, select: Node) -> str:
    while node.parent is not select:
        node = node.parent
    return str(node.arg_key)
