"""Instructions for populating each table of one gold's variants."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from sqlverdict.engines.sqlite.variants.analysis import Condition
from sqlverdict.engines.sqlite.variants.formulas import OWN, Formula
from sqlverdict.engines.sqlite.variants.layout import Link, Place
from sqlverdict.engines.sqlite.variants.profile import TableProfile
from sqlverdict.sql.statement import quote_name


@dataclass
class TablePlan:
    name: str
    profile: TableProfile
    #: The columns that are neither generated nor computed from their row or parent.
    columns: list[str]
    formulas: dict[str, Formula]
    unique: list[tuple[str, ...]]
    #: Whether the real data's unique and computed columns, lookup tables and values that go
    #: together are kept, beyond its types and formats.
    trusts_data: bool
    links: list[Link] = field(default_factory=list)
    #: References with a computed column at one end. A row that does not meet one is dropped.
    unsteered: list[Link] = field(default_factory=list)
    #: Columns of references that lead round in a circle, whose values have to start somewhere.
    sources: set[str] = field(default_factory=set)
    #: The links that gold follows to rows that it has conditions on.
    aimed_links: list[Link] = field(default_factory=list)
    #: A link by which every parent must get a child, because the parent sums its children up.
    covering: Link | None = None
    conditions: list[Condition] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    #: Columns in which a tie could be cut by gold's LIMIT.
    sorted_by: set[str] = field(default_factory=set)
    averaged: set[str] = field(default_factory=set)
    #: Columns that get no NULL, though the real data has some.
    present: set[str] = field(default_factory=set)
    #: Columns that other tables refer to.
    referenced: set[str] = field(default_factory=set)
    fewest_rows: int = 1
    is_lookup: bool = False
    seeks_absence: bool = False

    def insert(self) -> str:
        """A statement that takes `columns` and computes the rest."""
        needs = {name: one.needs for name, one in self.formulas.items() if name not in self.columns}
        computed = parents_first(needs, needs)
        source = f"VALUES ({', '.join('?' * len(self.columns))})"
        if computed:
            source = "SELECT " + ", ".join(f"? AS {quote_name(name)}" for name in self.columns)
        # As few subqueries as may be: each repeats all the columns of a wide table.
        depth: dict[str, int] = {}
        for name in computed:
            depth[name] = 1 + max((depth.get(n, 0) for n in needs[name]), default=0)
        computed.sort(key=depth.__getitem__)
        for _, layer in groupby(computed, depth.get):
            cells = ", ".join(f"{self.formulas[name].sql} AS {quote_name(name)}" for name in layer)
            source = f"SELECT *, {cells} FROM ({source}) AS {OWN}"
        names = ", ".join(map(quote_name, self.columns + computed))
        # OR IGNORE also overrules a table that would have a conflict replace a row or roll back.
        return f"INSERT OR IGNORE INTO {quote_name(self.name)} ({names}) {source}"

    def updates(self) -> list[str]:
        """Statements that compute the columns which depend on the children."""
        updates = []
        changed: set[Place] = set()
        needs = {name: formula.needs for name, formula in self.formulas.items()}
        for name in parents_first(needs, needs):
            formula, column = self.formulas[name], quote_name(name)
            if formula.is_rollup or not changed.isdisjoint(formula.sources):
                changed.add(Place(self.name, name))
                is_optional = self.profile.sample.null_share[name] > 0
                # A parent that has lost its children has a total of 0, or keeps its date.
                empty = "0" if self.profile.forms[name].kind is int else column
                value = formula.sql if is_optional else f"ifnull({formula.sql}, {empty})"
                updates.append(
                    f"UPDATE OR IGNORE {quote_name(self.name)} AS {OWN} SET {column} = {value}"
                )
        return updates


def parents_first(names: Iterable[str], parents: Mapping[str, list[str]]) -> list[str]:
    """With those of their ancestors that are keys. In a circle, one comes before its parent."""
    order: list[str] = []
    unvisited = dict(parents)

    def visit(name: str) -> None:
        if name in unvisited:
            for parent in unvisited.pop(name):
                visit(parent)
            order.append(name)

    for name in names:
        visit(name)
    return order
