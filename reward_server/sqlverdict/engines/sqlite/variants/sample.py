"""What a bounded sample of a real table shows."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, permutations, starmap
from typing import Any

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.sqlite.variants.formats import is_date
from sqlverdict.engines.sqlite.variants.layout import Table
from sqlverdict.sql.statement import quote_name

#: Runs a query of our own on the real database, within so many steps. Raises QueryError.
Fetch = Callable[[str, float], list[Row]]

_CELLS_SAMPLED = 60_000
_FEWEST_ROWS, _MOST_ROWS = 200, 5000
_LONGEST_VALUE = 2000
_VALUES_KEPT, _ROWS_KEPT, _ROWS_KEPT_WHOLE = 64, 100, 500
_COLUMNS_PAIRED, _DATES_PAIRED = 12, 5
_PAIRS_THAT_PROVE = 10
_DETERMINANTS_TRIED, _ROWS_TRIED_FIRST = 24, 50
# A dependency counts only if shuffled data would show it less often than this.
_BY_CHANCE = 1e-5
# What is read in place of a long value.
_LONG_TEXT, _LONG_BLOB = "sqlverdict: long text", b"sqlverdict: long blob"


@dataclass(frozen=True)
class TableSample:
    """A table's data, boiled down to a size that does not depend on the table's."""

    size: int
    #: Spread over the sample, or all of a small table.
    rows: list[Row]
    #: Distinct values that are not NULL, spread over the sample, with the least and the greatest.
    values: dict[str, list[Any]]
    distinct: dict[str, int]
    null_share: dict[str, float]
    #: Columns and sets of columns in which nothing repeats.
    unique: list[tuple[str, ...]]
    #: Columns whose few values all repeat, such as a status or a flag.
    closed: frozenset[str]
    #: Pairs of columns that refer to the same table and never to the same row.
    apart: list[tuple[str, str]]
    #: Functional dependencies: the first column's value settles the second's.
    determines: list[tuple[str, str]]
    #: The first column's value settles whether the second is NULL.
    settles_null: list[tuple[str, str]]
    #: Pairs of dates of which the first is never the later, such as a start and an end.
    precedes: list[tuple[str, str]]


def read_rows(table: Table, source: str, rest: str) -> str:
    """A query for the table's columns in `source`, with long values left unread."""
    cells = ", ".join(
        f"iif(octet_length({name}) > {_LONGEST_VALUE}, "
        f"iif(typeof({name}) = 'blob', x'{_LONG_BLOB.hex()}', '{_LONG_TEXT}'), {name})"
        for name in (quote_name(column.name) for column in table.columns.values())
    )
    return f"SELECT {cells} FROM {source} {rest}"


def first_rows(table: Table, fetch: Fetch) -> tuple[list[Row], bool]:
    """And whether they are all that the table has."""
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS_SAMPLED // len(table.columns)))
    while count:
        try:
            rows = fetch(read_rows(table, quote_name(table.name), f"LIMIT {count}"), float("inf"))
        except QueryError:
            count //= 4  # the limits on a result may be set lower than this sample
        else:
            return rows, len(rows) < count
    return [], False


def take_sample(table: Table, fetch: Fetch) -> TableSample:
    """A sample can only miss a repeat or a NULL, which makes variants stricter and never wrong."""
    rows, is_whole = first_rows(table, fetch)
    read = list(zip(*rows, strict=True)) or [()] * len(table.columns)
    cells, values, distinct, null_share, closed = {}, {}, {}, {}, set()
    unique: list[tuple[str, ...]] = []
    for name, column in zip(table.columns, read, strict=True):
        seen = short = dict.fromkeys(column)
        if _LONG_TEXT in seen or _LONG_BLOB in seen:
            seen = dict.fromkeys(column := _with_stand_ins(column))
        present = len(column) - (column.count(None) if None in seen else 0)
        cells[name], distinct[name] = column, len(seen) - (None in seen)
        # A stand-in has no format, such as JSON, so it serves only where nothing else does.
        values[name] = _some_of(list(short)) or _some_of(list(seen))
        null_share[name] = 1 - present / len(column) if column else 0
        if distinct[name] == present > 1:
            unique.append((name,))
        elif 1 < distinct[name] <= present // 2:
            closed.add(name)
    repeating = [name for name in cells if (name,) not in unique and values[name]]
    for names in _possible_keys(table, repeating, values):
        if _count_distinct(*(cells[name] for name in names)) == len(rows) > 1:
            unique.append(names)
    single = [(link.columns[0], link[2:]) for link in table.links if len(link.columns) == 1]
    apart = [
        (one, other)
        for (one, parent), (other, other_parent) in combinations(single, 2)
        if rows and parent == other_parent
        if all(a is None or a != b for a, b in zip(cells[one], cells[other], strict=True))
    ]
    keys = set(table.primary_key).union(*(link.columns for link in table.links))
    plain = {name: column for name, column in cells.items() if name not in keys}
    determinants = [name for name in plain if name in closed][:_DETERMINANTS_TRIED]
    nullness = {
        name: tuple(value is None for value in column)
        for name, column in plain.items()
        if 0 < null_share[name] < 1
    }
    dates = {name: plain[name] for name in plain if any(map(is_date, values[name][:1]))}
    is_whole = is_whole and len(rows) <= _ROWS_KEPT_WHOLE
    return TableSample(
        len(rows),
        writable(rows if is_whole else _spread(rows, _ROWS_KEPT), values),
        values,
        distinct,
        null_share,
        unique,
        frozenset(closed),
        apart,
        list(_dependencies(cells, determinants, {name: plain[name] for name in determinants})),
        list(_dependencies(cells, [n for n in determinants if distinct[n] <= 12], nullness)),
        list(_in_sequence(dates)),
    )


def _with_stand_ins(column: Row) -> Row:
    """Long values were not read, so each counts as distinct."""
    return tuple(
        f"long text {at}" if value == _LONG_TEXT else b"%d" % at if value == _LONG_BLOB else value
        for at, value in enumerate(column)
    )


def _some_of(distinct: list[Any]) -> list[Any]:
    values = [value for value in distinct if value is not None]
    some = _spread(values, _VALUES_KEPT)
    if len(some) < len(values):
        alike = [value for value in values if type(value) is type(some[0])]
        some += [min(alike), max(alike)]
    return list(filter(_is_writable, dict.fromkeys(some)))


def _possible_keys(
    table: Table, repeating: list[str], values: dict[str, list[Any]]
) -> Iterator[tuple[str, ...]]:
    """Two references, two neighbouring texts such as a first and a last name, or the whole row."""
    linked = {name for link in table.links for name in link.columns}
    keys = [name for name in repeating if name in linked or name.endswith("id")]
    yield from combinations(keys[:_COLUMNS_PAIRED], 2)
    texts = [name for name in repeating if name not in keys and isinstance(values[name][0], str)]
    yield from pairwise(texts)
    if len(repeating) == len(table.columns):
        yield tuple(repeating)


def _dependencies(
    cells: dict[str, Row], determinants: list[str], dependents: dict[str, Row]
) -> Iterator[tuple[str, str]]:
    for name in determinants:
        column, head = cells[name], cells[name][:_ROWS_TRIED_FIRST]
        in_all, in_head = len(set(column)), len(set(head))
        for other, follower in dependents.items():
            if (
                other != name
                and _count_distinct(head, follower) == in_head
                and _count_distinct(column, follower) == in_all
            ):
                agree = sum((count / len(column)) ** 2 for count in Counter(follower).values())
                if agree ** (len(column) - in_all) < _BY_CHANCE:
                    yield name, other


def _in_sequence(dates: dict[str, Row]) -> Iterator[tuple[str, str]]:
    for (name, column), (other, later) in permutations(list(dates.items())[:_DATES_PAIRED], 2):
        pairs = [(a, b) for a, b in zip(column, later, strict=True) if type(a) is type(b) is str]
        if len(pairs) >= _PAIRS_THAT_PROVE and all(starmap(operator.le, pairs)):
            yield name, other


def _count_distinct(*columns: Row) -> int:
    return len(set(zip(*columns, strict=False)))


def _spread(items: list[Any], count: int) -> list[Any]:
    return items[:: max(1, -(-len(items) // count))]


def writable(rows: Sequence[Row], values: dict[str, list[Any]]) -> list[Row]:
    """Rows from `read_rows`, with one of a sample's `values` for each that cannot be copied."""
    return [
        row
        if all(map(_is_writable, row))
        else tuple(
            cell if _is_writable(cell) else others[at % len(others)] if others else ""
            for cell, others in zip(row, values.values(), strict=True)
        )
        for at, row in enumerate(rows)
    ]


def _is_writable(value: Any) -> bool:
    """Text that was not UTF-8 cannot be written back."""
    if type(value) is not str:
        return bool(value != _LONG_BLOB)
    return value != _LONG_TEXT and (
        value.isascii() or not any("\ud800" <= char <= "\udfff" for char in value)
    )
