"""Columns that are copied or computed from others, which variants must compute too.

A few real rows suggest each formula: from the column's own row, its parent or its children.
"""

import contextlib
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import combinations, permutations
from typing import Any, NamedTuple

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.sqlite.variants.formats import is_date
from sqlverdict.engines.sqlite.variants.layout import Layout, Link, Place, Table
from sqlverdict.engines.sqlite.variants.sample import Fetch, TableSample, read_rows
from sqlverdict.sql.statement import quote_name

_ARITHMETIC: dict[str, Callable[..., float]] = {
    "{} * {}": lambda a, b: a * b,
    "{} + {}": lambda a, b: a + b,
    "1.0 * {} / {}": lambda a, b: a / b if b else math.inf,
    "100.0 * {} / {}": lambda a, b: 100 * a / b if b else math.inf,
    "{} * {} * (1 - {})": lambda a, b, c: a * b * (1 - c),
    "{} * {} - {}": lambda a, b, c: a * b - c,
    "{} * {} + {}": lambda a, b, c: a * b + c,
    "{} + {} + {}": lambda a, b, c: a + b + c,
    "{} + {} - {}": lambda a, b, c: a + b - c,
}
_SEPARATORS = ("", " ", ", ", "-", "_", "/", " - ")
_PARTS_OF_A_DATE = (
    *(f"CAST(strftime('{part}', {{}}) AS INTEGER)" for part in ("%Y", "%m", "%d", "%w", "%Y%m")),
    *(f"strftime('{part}', {{}})" for part in ("%Y", "%m", "%Y-%m", "%Y-%m-%d")),
    "(CAST(strftime('%m', {}) AS INTEGER) + 2) / 3",
)

#: The name of the row in a formula.
OWN = "own"

Record = dict[str, Any]
# The children of each parent, by its key.
_Families = dict[Any, list[Record]]
_NUMBERS_COMBINED, _TEXTS_COMBINED = 10, 16
_ROWS_THAT_SUGGEST = 12
_STEPS = 2_000_000
_STATUSES = 5
_FEWEST_ROWS, _FEWEST_VALUES = 5, 3
_ROWS_TESTED = (2000, 40)
_TESTS_A_COLUMN = 8


class Formula(NamedTuple):
    sql: str
    #: The columns that it reads: of its own row, of its parent, or of its children.
    sources: tuple[Place, ...]
    #: The way to the parent or from the children.
    link: Link | None = None
    #: Whether it sums up the children, and so can be computed only after them.
    is_rollup: bool = False

    @property
    def needs(self) -> list[str]:
        """The columns of its own row that must be known first."""
        if self.link:
            return [] if self.is_rollup else list(self.link.columns)
        return [source.column for source in self.sources]


# Columns, each with a formula that a few rows bear out.
_Suggested = Iterator[tuple[str, Formula]]


def plain_columns(name: str, table: Table, links: Collection[Link]) -> list[str]:
    keys = set(table.primary_key)
    for link in links:
        keys.update(link.columns * (link.table == name), link.references * (link.parent == name))
    return [column for column in table.columns if column not in keys]


def cell_of(column: str, row: str = OWN) -> str:
    return f"{row}.{quote_name(column)}"


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def is_near(stored: Any, computed: Any) -> bool:
    """But for rounding."""
    if not (is_number(stored) and is_number(computed)):
        return bool(stored == computed)
    if float(computed).is_integer():
        return math.isclose(stored, computed)
    return bool(abs(stored - computed) < (1 if float(stored).is_integer() else 0.051))


def _of_numbers(
    table: str, rows: list[Record], varied: list[str], sources: list[str]
) -> _Suggested:
    numbers = [c for c in sources if any(is_number(row[c]) for row in rows)][:_NUMBERS_COMBINED]
    # The rows with the fewest NULLs and zeros say the most.
    rows = sorted(rows, key=lambda row: sum(not (is_number(row[c]) and row[c]) for c in numbers))
    numbers = [column for column in numbers if is_number(rows[0][column])]
    rows = [row for row in rows if all(is_number(row[column]) for column in numbers)]
    # A computed column usually stands after its sources.
    targets = [column for column in reversed(numbers) if column in varied]
    stored = {column: rows[0][column] for column in targets}
    for template, compute in _ARITHMETIC.items() if targets else ():
        for columns in permutations(numbers, template.count("{}")):
            value = compute(*map(rows[0].get, columns))
            for column in targets:
                if (
                    abs(stored[column] - value) < 1
                    and column not in columns
                    and all(is_near(row[column], compute(*map(row.get, columns))) for row in rows)
                ):
                    yield column, _in_row(table, template, columns)
    for column in targets:
        for source in numbers:
            largest = max(rows, key=lambda row: abs(row[source]))
            if source != column and largest[source] and source in varied:
                factor = float(f"{largest[column] / largest[source]:.3g}")
                if factor and all(is_near(row[column], row[source] * factor) for row in rows):
                    scaled = f"{{}} * {int(factor) if factor.is_integer() else factor}"
                    yield column, _in_row(table, scaled, [source])


def _of_text(table: str, rows: list[Record], varied: list[str], sources: list[str]) -> _Suggested:
    row = max(rows, key=lambda row: sum(type(cell) is str for cell in row.values()))
    texts = [column for column in sources if type(row[column]) is str and row[column]]
    texts = texts[:_TEXTS_COMBINED]
    for column in reversed([column for column in texts if column in varied]):
        text = row[column]
        for source in (other for other in texts if other != column):
            part = row[source]
            same = {"{}": part, "lower({})": part.lower(), "upper({})": part.upper()}
            same[f"substr({{}}, 1, {len(text)})"] = part[: len(text)]
            for template in (template for template, value in same.items() if value == text):
                yield column, _in_row(table, template, [source])
            for other in texts if text.startswith(part) else ():
                for gap in _SEPARATORS:
                    if other not in (column, source) and part + gap + row[other] == text:
                        yield column, _in_row(table, f"{{}} || '{gap}' || {{}}", [source, other])


def _of_dates(
    name: str, table: Table, rows: list[Record], open_: list[str], sources: list[str], fetch: Fetch
) -> _Suggested:
    dates = [column for column in sources if any(is_date(row[column]) for row in rows)][:4]
    formulas = [_in_row(name, part, [day]) for day in dates for part in _PARTS_OF_A_DATE]
    formulas += [
        _in_row(name, f"(unixepoch({{}}) - unixepoch({{}})) / {seconds}.0", pair)
        for pair in permutations(dates, 2)
        for seconds in (86400, 3600, 60, 1)
    ]
    if not formulas or not open_:
        return
    cells = [f"iif(octet_length({c}) > 20, '', {c})" for c in map(cell_of, open_)]
    cells += [formula.sql for formula in formulas]
    query = f"SELECT {', '.join(cells)} FROM {quote_name(table.name)} AS {OWN}"
    columns = list(zip(*fetch(f"{query} LIMIT {_ROWS_THAT_SUGGEST}", _STEPS), strict=True))
    for column, stored in zip(open_, columns, strict=False):
        for formula, computed in zip(formulas, columns[len(open_) :], strict=True):
            if any(stored) and all(map(is_near, stored, computed)):
                yield column, formula


def _in_row(table: str, template: str, columns: Sequence[str]) -> Formula:
    sql = template.format(*map(cell_of, columns))
    return Formula(f"({sql})", tuple(Place(table, column) for column in columns))


def _copies(
    layout: Layout, link: Link, open_: list[str], varied: list[str], fetch: Fetch
) -> _Suggested:
    theirs = [name for name in layout.tables[link.parent].columns if name not in link.references]
    if not open_ or not theirs:
        return
    pairs = zip(link.columns, link.references, strict=True)
    joined = " AND ".join(f"{cell_of(b, 'parent')} = {cell_of(a)}" for a, b in pairs)
    cells = [*map(cell_of, open_), *(cell_of(column, "parent") for column in theirs)]
    cells.append(cell_of(link.columns[0]))
    rows = fetch(
        f"SELECT {', '.join(f'substr({cell}, 1, 80)' for cell in cells)} FROM "
        f"(SELECT * FROM {quote_name(link.table)} LIMIT {_ROWS_THAT_SUGGEST}) AS {OWN} "
        f"CROSS JOIN {quote_name(link.parent)} AS parent ON {joined} LIMIT {_ROWS_THAT_SUGGEST}",
        _STEPS,
    )
    columns = list(zip(*rows, strict=True))
    for column, own in zip(open_, columns, strict=False):
        for source, other in zip(theirs, columns[len(open_) : -1], strict=True):
            # Serial numbers agree by chance, and so do flags, unless their names agree too.
            if own == other != columns[-1] and (
                column in varied or source in column or column in source
            ):
                found = f"FROM {quote_name(link.parent)} AS parent WHERE {joined}"
                sql = f"(SELECT {cell_of(source, 'parent')} {found})"
                yield column, Formula(sql, (Place(link.parent, source),), link)


def _rollups(
    child: Table, link: Link, rows: list[Record], varied: list[str], plain: list[str], fetch: Fetch
) -> _Suggested:
    """`plain` are the child's columns that are no keys."""
    totals = [c for c in varied if any(is_number(row[c]) or is_date(row[c]) for row in rows)]
    (reference,), (key,) = link.columns, link.references
    parents = {row[key]: row for row in rows if type(row[key]) in (int, str)}
    if not totals or not parents:
        return
    keys = ", ".join(filter(None, map(_literal, parents)))
    wanted = f"WHERE {quote_name(reference)} IN ({keys}) LIMIT 5000"
    families = defaultdict(list)
    for row in fetch(read_rows(child, quote_name(child.name), wanted), _STEPS):
        record = dict(zip(child.columns, row, strict=True))
        if record[reference] in parents:
            families[record[reference]].append(record)
    if len(families) < 2:
        return
    first = next(iter(families.values()))[0]
    numbers = [column for column in plain if is_number(first[column])][:_NUMBERS_COMBINED]
    dates = [column for column in plain if is_date(first[column])]
    aggregates: list[tuple[str, tuple[str, ...], Callable[[list[Row]], Any]]] = [
        ("count(*)", (), len),
        *(
            ("sum({} * {})", pair, lambda cells: sum(map(math.prod, cells)))
            for pair in combinations(numbers, 2)
        ),
        *(("sum({})", (one,), lambda cells: sum(map(sum, cells))) for one in numbers),
        *(("avg({})", (one,), lambda cells: sum(map(sum, cells)) / len(cells)) for one in numbers),
        *(("max({})", (one,), lambda cells: max(cells)[0]) for one in numbers + dates),
        *(("min({})", (one,), lambda cells: min(cells)[0]) for one in numbers + dates),
    ]
    for test, kept in _filters(plain, families):
        for template, columns, compute in aggregates:
            is_a_total = template.startswith(("count", "sum"))
            # Where all children agree, it is they that copy the parent.
            left = totals if is_a_total or (not test and _differ(kept.values(), columns)) else []
            for parent, family in kept.items():
                if not left:
                    break
                cells = [tuple(record[column] for column in columns) for record in family]
                with contextlib.suppress(TypeError, ValueError, ZeroDivisionError):
                    value = compute([some for some in cells if None not in some])
                    left = [name for name in left if is_near(parents[parent][name] or 0, value)]
            for column in left:
                call = template.format(*(cell_of(source, "child") for source in columns))
                found = f"{quote_name(link.table)} AS child WHERE {cell_of(reference, 'child')}"
                sql = f"(SELECT {call} FROM {found} = {cell_of(key)}{test})"
                sources = tuple(Place(link.table, source) for source in columns)
                yield column, Formula(sql, sources, link, is_rollup=True)


def _differ(families: Iterable[list[Record]], columns: Sequence[str]) -> bool:
    return any(len({one[name] for one in family}) > 1 for family in families for name in columns)


def _filters(columns: list[str], families: _Families) -> Iterator[tuple[str, _Families]]:
    """Which children a total may count: all, or those that are not deleted, or have a status."""
    yield "", families
    for name in columns[:_TEXTS_COMBINED]:
        values = dict.fromkeys(one[name] for family in families.values() for one in family)
        if not 1 < len(values) <= _STATUSES:
            values = {None: None} if None in values and len(values) > 1 else {}
        for value in filter(_literal, values):
            for verb, holds in (("IS", operator.eq), ("IS NOT", operator.ne)):
                kept = {
                    parent: [one for one in family if holds(one[name], value)]
                    for parent, family in families.items()
                }
                yield f" AND {cell_of(name, 'child')} {verb} {_literal(value)}", kept


def _literal(value: Any) -> str | None:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else str(value) if isinstance(value, int) else None


def find_formulas(
    name: str, layout: Layout, links: Collection[Link], sample: TableSample, fetch: Fetch
) -> dict[str, Formula]:
    """By column. None reads itself, even by way of others."""
    table = layout.tables[name]
    if sample.size < _FEWEST_ROWS:
        return {}
    sources = [c for c in plain_columns(name, table, links) if not table.columns[c].generated]
    open_ = [column for column in sources if sample.distinct[column] > 1]
    rows = [dict(zip(table.columns, row, strict=True)) for row in sample.rows]
    rows = rows[:: 1 + len(rows) // _ROWS_THAT_SUGGEST]
    varied = [column for column in open_ if sample.distinct[column] >= _FEWEST_VALUES]
    found: dict[str, Formula] = {}
    tests: defaultdict[str, int] = defaultdict(int)

    def consider(suggestions: _Suggested) -> None:
        with contextlib.suppress(QueryError):  # such as for want of an index
            for column, formula in suggestions:
                is_open = column not in found and tests[column] < _TESTS_A_COLUMN
                if is_open and not _needs(formula, column, found):
                    tests[column] += 1
                    if sql := _holding_form(table, column, formula.sql, fetch):
                        found[column] = formula._replace(sql=sql)

    for link in links:
        if link.table == name != link.parent:
            # A reference may be a copy too, such as the customer on each line of an order.
            inherited = [
                other.columns[0]
                for other in links
                if other.table == name
                and len(other.columns) == 1
                and other.columns[0] not in (*link.columns, *table.primary_key)
                and any(k.table == link.parent and k[2:4] == other[2:4] for k in links)
                and sample.distinct[other.columns[0]] >= _FEWEST_VALUES
            ]
            consider(_copies(layout, link, open_ + inherited, varied + inherited, fetch))
    for link in links:
        if link.parent == name != link.table and len(link.columns) == 1 and varied:
            child = layout.tables[link.table]
            theirs = plain_columns(link.table, child, links)
            consider(_rollups(child, link, rows, varied, theirs, fetch))
    consider(_of_numbers(name, rows, varied, sources))
    consider(_of_text(name, rows, varied, sources))
    consider(_of_dates(name, table, rows, open_, sources, fetch))
    return found


def _needs(formula: Formula, column: str, found: dict[str, Formula]) -> bool:
    return any(
        name == column or (name in found and _needs(found[name], column, found))
        for name in formula.needs
    )


def _holding_form(table: Table, column: str, sql: str, fetch: Fetch) -> str | None:
    """The formula as it is, or rounded, or with 0 for NULL: the first that every row bears out."""
    forms = [sql, f"round({sql}, 2)", f"round({sql}, 1)", f"round({sql})", f"CAST({sql} AS INT)"]
    forms += [f"ifnull({form}, 0)" for form in forms[:2]]
    tests = ", ".join(
        f"min(stored IS {form} OR ifnull(typeof(stored) = 'real' "
        f"AND abs(stored - {form}) <= 1e-9 * abs(stored), 0))"
        for form in (form.replace(sql, "computed") for form in forms)
    )
    for count in _ROWS_TESTED:
        with contextlib.suppress(QueryError):
            (holding,) = fetch(
                f"WITH sqlverdict_rows AS MATERIALIZED (SELECT +{cell_of(column)} AS stored, "
                f"{sql} AS computed FROM {quote_name(table.name)} AS {OWN} LIMIT {count}) "
                f"SELECT {tests} FROM sqlverdict_rows",
                _STEPS,
            )
            return next((form for form, holds in zip(forms, holding, strict=True) if holds), None)
    return None
