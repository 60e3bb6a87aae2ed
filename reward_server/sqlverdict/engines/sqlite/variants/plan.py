"""Instructions for populating each table of one gold's variants."""

from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby

from sqlverdict.engines.sqlite.variants.analysis import Analysis, Condition
from sqlverdict.engines.sqlite.variants.formulas import OWN, Formula
from sqlverdict.engines.sqlite.variants.layout import Link, Place
from sqlverdict.engines.sqlite.variants.profile import TableProfile
from sqlverdict.sql.statement import quote_name


class Trust(IntEnum):
    """How much of what the real data shows is kept, beyond its types and formats."""

    SCHEMA = 0
    #: Also unique and computed columns, lookup tables, and values that go together.
    ALL = 1


@dataclass
class TablePlan:
    name: str
    profile: TableProfile
    #: The columns that are neither generated nor computed from their row or parent.
    columns: list[str]
    formulas: dict[str, Formula]
    unique: list[tuple[str, ...]]
    trust: Trust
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
        computed = _in_order({c: f for c, f in self.formulas.items() if c not in self.columns})
        source = f"VALUES ({', '.join('?' * len(self.columns))})"
        if computed:
            source = "SELECT " + ", ".join(f"? AS {quote_name(name)}" for name in self.columns)
        # As few subqueries as may be: each repeats all the columns of a wide table.
        depth: dict[str, int] = {}
        for name in computed:
            depth[name] = 1 + max((depth.get(n, 0) for n in self.formulas[name].needs), default=0)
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
        for name in _in_order(self.formulas):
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


@dataclass
class Plan:
    #: What gold's result depends on and what that refers to, and then the rest. Parents come first.
    core: list[TablePlan]
    rest: list[TablePlan]
    analysis: Analysis


def _in_order(formulas: dict[str, Formula]) -> list[str]:
    """Each after those that it reads."""
    order: list[str] = []

    def visit(name: str) -> None:
        if name in formulas and name not in order:
            for needed in formulas[name].needs:
                visit(needed)
            order.append(name)

    for name in formulas:
        visit(name)
    return order
