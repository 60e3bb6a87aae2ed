"""Joins what the data shows with what gold asks, into instructions for filling each table."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from sqlverdict.verify.connection import quote_name
from sqlverdict.verify.variants.formats import Format
from sqlverdict.verify.variants.layout import Layout, Link, Place, Table
from sqlverdict.verify.variants.reading import Condition, Reading, read_query
from sqlverdict.verify.variants.sample import Sample
from sqlverdict.verify.variants.scratch import Scratch
from sqlverdict.verify.variants.targets import Target, checks_of, find_targets

_MOST_TABLES = 48


@dataclass
class ColumnPlan:
    form: Format
    unique: bool
    #: No value may be made up for it.
    closed: bool
    null_share: float
    targets: list[Target] = field(default_factory=list)


@dataclass
class TablePlan:
    name: str
    insert: str
    columns: dict[str, ColumnPlan]
    unique: list[tuple[str, ...]]
    sample: Sample
    links: list[Link] = field(default_factory=list)
    #: Declared keys with a generated column at one end, which a row meets only by chance.
    unsteered: list[Link] = field(default_factory=list)
    #: Columns of this table that gold compares with each other.
    compared: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Plan:
    #: What gold reads and what that refers to, and then the rest. Parents come first.
    core: list[TablePlan]
    rest: list[TablePlan]
    read: Collection[str]
    reading: Reading


def make_plan(
    gold: str,
    read: Collection[Place],
    layout: Layout,
    sample_of: Callable[[str], Sample],
    scratch: Scratch,
) -> Plan:
    """Also creates the tables in `scratch`."""
    reading = read_query(gold, layout)
    gold_tables = sorted({place.table for place in read})
    guessed = _guessed_links(layout)
    chosen = _nearest(gold_tables, layout, guessed)
    made = scratch.create((layout.tables[name] for name in chosen), layout.views.values())
    tables = {
        name: _table_plan(name, layout, sample_of(name), read) for name in chosen if name in made
    }
    for name, table in tables.items():
        for link in layout.tables[name].links:
            if link.parent in tables:
                (table.links if _is_usable(link, tables) else table.unsteered).append(link)
    for one, other, is_join in reading.pairs:
        if all(_has(tables, place) for place in (one, other)):
            _link_pair(tables, layout, one, other, is_join)
    for link in guessed:
        if _is_usable(link, tables) and _holds_in_sample(link, tables):
            tables[link.table].links += [link] * (
                not _parent_of(tables, link.table, link.columns[0])
            )
    _let_groups_form(tables, layout, reading, gold_tables)
    _aim(tables, layout, reading, scratch)

    core = _parents_first([name for name in gold_tables if name in tables], tables)
    rest = _parents_first(tables, tables, after=core)
    return Plan([tables[n] for n in core], [tables[n] for n in rest], gold_tables, reading)


def _table_plan(name: str, layout: Layout, sample: Sample, read: Collection[Place]) -> TablePlan:
    table = layout.tables[name]
    stored = {key: column for key, column in table.columns.items() if not column.generated}
    unique = [
        key for key in dict.fromkeys(table.unique + sample.unique) if set(key) <= stored.keys()
    ]
    allowed = {} if all(sample.values.values()) else _named_in_checks(table, layout)
    columns = {}
    for key, column in stored.items():
        values = sample.values[key]
        form = Format(column.name, column.type, values)
        if not values and (literals := allowed.get(key)):
            near = [value for literal in literals for value in form.around(literal)]
            form = Format(column.name, column.type, near + form.values * bool(form.scale))
        is_unique = (key,) in unique
        # A column of one value must vary if gold reads it, or that value would pass as an answer.
        constant = len(values) == 1 and Place(name, key) not in read
        closed = key in sample.closed and (not form.scale or len(values) <= 4)
        closed = not is_unique and (closed or constant or (key in allowed and not form.scale))
        null_share = (0.2 if values else 0.6) * (key in sample.with_nulls)
        columns[key] = ColumnPlan(form, is_unique, closed, null_share)
    names = ", ".join(quote_name(column.name) for column in stored.values())
    # OR ABORT, since a table may declare that a conflict replaces a row or rolls back.
    marks = ", ".join("?" * len(stored))
    insert = f"INSERT OR ABORT INTO {quote_name(table.name)} ({names}) VALUES ({marks})"
    return TablePlan(name, insert, columns, unique, sample)


def _named_in_checks(table: Table, layout: Layout) -> dict[str, list[Any]]:
    literals: defaultdict[str, list[Any]] = defaultdict(list)
    for check in checks_of(table.statements[0]):
        query = f"SELECT 1 FROM {quote_name(table.name)} WHERE {check}"
        for condition in read_query(query, layout).conditions:
            literals[condition.place.column] += condition.literals
    return dict(literals)


def _guessed_links(layout: Layout) -> list[Link]:
    """Columns named after another table's key, such as `customer_id`. The data must agree."""
    keys: dict[str, Place] = {}
    for name, table in layout.tables.items():
        if len(table.primary_key) == 1:
            (key,) = table.primary_key
            spellings = [f"{stem}{gap}{key}" for stem in (name, name[:-1]) for gap in ("_", "")]
            keys |= dict.fromkeys(spellings + [key] * (key != "id"), Place(name, key))
    return [
        Link(name, (column,), parent.table, (parent.column,))
        for name, table in layout.tables.items()
        for column in table.columns
        if (parent := keys.get(column)) and parent.table != name and (column,) != table.primary_key
    ]


def _holds_in_sample(link: Link, tables: dict[str, TablePlan]) -> bool:
    """Only a few values of each side are at hand, so numbers need only be of the parent's kind."""
    own = tables[link.table].sample.values[link.columns[0]]
    parent = tables[link.parent].columns[link.references[0]].form
    if not parent.scale:
        return not own or not set(own).isdisjoint(parent.values)
    return all(parent.scale.point(value) is not None for value in own)


def _nearest(gold_tables: list[str], layout: Layout, guessed: list[Link]) -> list[str]:
    """Gold's tables and all that they refer to; then others by distance, while there is room."""
    links = [link for table in layout.tables.values() for link in table.links] + guessed
    parents, children = defaultdict(list), defaultdict(list)
    for link in links:
        parents[link.table].append(link.parent)
        children[link.parent].append(link.table)
    chosen: dict[str, None] = {}
    waiting = list(gold_tables)
    for pool in (waiting, list(layout.tables)):
        for name in pool:
            if name in chosen or (len(chosen) >= _MOST_TABLES and name not in gold_tables):
                continue
            line = [name]
            for table in line:
                chosen[table] = None
                line += [
                    p for p in dict.fromkeys(parents[table]) if p not in chosen and p not in line
                ]
                waiting += children[table]
    return list(chosen)


def _has(tables: dict[str, TablePlan], place: Place) -> bool:
    return place.table in tables and place.column in tables[place.table].columns


def _is_usable(link: Link, tables: dict[str, TablePlan]) -> bool:
    ends = [(link.table, link.columns), (link.parent, link.references)]
    return link[:2] != link[2:4] and all(
        _has(tables, Place(table, column)) for table, columns in ends for column in columns
    )


def _parent_of(tables: dict[str, TablePlan], table: str, column: str) -> Place | None:
    for link in tables[table].links:
        if column in link.columns and link.strict:
            return Place(link.parent, link.references[link.columns.index(column)])
    return None


def _source(tables: dict[str, TablePlan], place: Place) -> Place:
    """Where a column's values first come from."""
    seen = {place}
    while (parent := _parent_of(tables, *place)) and parent not in seen:
        seen.add(place := parent)
    return place


def _link_pair(
    tables: dict[str, TablePlan], layout: Layout, one: Place, other: Place, is_join: bool
) -> None:
    """A join that gold makes is a key, declared or not. Other pairs only share some values."""
    forms = [tables[end.table].columns[end.column].form for end in (one, other)]
    has_data = all(tables[end.table].sample.values[end.column] for end in (one, other))
    if has_data and not is_join and not forms[0].shares_a_kind(forms[1]):
        return  # sharing values would put words among numbers
    if one.table == other.table and not is_join:
        tables[one.table].compared.append((one.column, other.column))
        return
    if _source(tables, one) == _source(tables, other):
        return

    def seniority(place: Place) -> tuple[bool, ...]:
        declared = layout.tables[place.table]
        return (
            _parent_of(tables, *place) is not None,
            (place.column,) == declared.primary_key,
            (place.column,) in declared.unique,
            tables[place.table].columns[place.column].unique,
        )

    child, parent = sorted((other, one), key=seniority)
    if _parent_of(tables, *child):
        child = _source(tables, child)
        is_join = False
    is_key = tables[parent.table].columns[parent.column].unique
    if child.table == parent.table and not is_key:
        tables[one.table].compared.append((child.column, parent.column))
        return
    link = Link(child.table, (child.column,), parent.table, (parent.column,), is_join and is_key)
    own, theirs = (set(tables[end.table].sample.values[end.column]) for end in (child, parent))
    if is_key and own and own <= theirs and child.table != parent.table:
        link = link._replace(strict=True)
    if all(child.column not in known.columns for known in tables[child.table].links):
        tables[child.table].links.append(link)


def _let_groups_form(
    tables: dict[str, TablePlan], layout: Layout, reading: Reading, gold_tables: list[str]
) -> None:
    """A gold that counts by a column expects it to repeat, though the real data has not yet."""
    grouped_tables = {place.table for place in reading.grouped}
    references = [
        Place(link.table, link.columns[0])
        for name in gold_tables
        if name in tables
        for link in tables[name].links
        if link.parent in gold_tables
        and (link.parent in grouped_tables or Place(name, link.columns[0]) in reading.grouped)
    ]
    for place in references or reading.grouped[:1] * (
        len(gold_tables) == len(reading.grouped) == 1
    ):
        key = (place.column,)
        if _has(tables, place) and key not in layout.tables[place.table].unique:
            table = tables[place.table]
            table.unique = [other for other in table.unique if other != key]
            table.columns[place.column].unique = False


def _aim(tables: dict[str, TablePlan], layout: Layout, reading: Reading, scratch: Scratch) -> None:
    """A condition on a reference is met in the table that it refers to."""
    by_place: defaultdict[Place, list[Condition]] = defaultdict(list)
    for condition in reading.conditions:
        if _has(tables, condition.place):
            by_place[_source(tables, condition.place)].append(condition)
    for place, conditions in by_place.items():
        column = tables[place.table].columns[place.column]
        declared = layout.tables[place.table].columns[place.column]
        nullable = place.column in tables[place.table].sample.with_nulls
        column.targets = find_targets(
            conditions, column.form, declared.type, nullable, column.closed, scratch
        )
    # NULL sorts first, so `ORDER BY x LIMIT 1` would part from `min(x)`, which means the same.
    for place in reading.sorted_by:
        if _has(tables, place):
            tables[place.table].columns[place.column].null_share = 0


def _parents_first(
    names: Iterable[str], tables: dict[str, TablePlan], after: Collection[str] = ()
) -> list[str]:
    """With their ancestors. In a circle, one table has to come before its parent."""
    order: list[str] = []
    seen = set(after)

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for link in tables[name].links + tables[name].unsteered:
                visit(link.parent)
            order.append(name)

    for name in names:
        visit(name)
    return order
