"""What a bounded sample of a real table shows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

from sqlverdict.verify.connection import quote_name
from sqlverdict.verify.failure import QueryError
from sqlverdict.verify.sandbox import Row
from sqlverdict.verify.variants.layout import Table

_CELLS_SAMPLED = 60_000
_FEWEST_ROWS, _MOST_ROWS = 200, 5000
_LONGEST_VALUE = 2000
_VALUES_KEPT, _ROWS_KEPT = 64, 16
_COLUMNS_PAIRED = 12
# What is read in place of a long value.
_LONG_TEXT, _LONG_BLOB = "sqlverdict: long text", b"sqlverdict: long blob"


@dataclass(frozen=True)
class Sample:
    """A table's data, boiled down to a size that does not depend on the table's."""

    #: Distinct values that are not NULL, spread over the sample.
    values: dict[str, list[Any]]
    rows: list[dict[str, Any]]
    with_nulls: frozenset[str]
    #: Columns and sets of columns in which nothing repeats.
    unique: list[tuple[str, ...]]
    #: Columns whose few values all repeat, such as a status or a flag.
    closed: frozenset[str]
    #: Pairs of columns that refer to the same table and never to the same row.
    apart: list[tuple[str, str]]


def take_sample(table: Table, fetch: Callable[[str], list[Row]]) -> Sample:
    """From the first rows, with long values left unread."""
    cells = ", ".join(
        f"iif(octet_length({name}) > {_LONGEST_VALUE}, "
        f"iif(typeof({name}) = 'blob', x'{_LONG_BLOB.hex()}', '{_LONG_TEXT}'), {name})"
        for name in (quote_name(column.name) for column in table.columns.values())
    )
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS_SAMPLED // len(table.columns)))
    while count:
        try:
            return _observe(
                table, fetch(f"SELECT {cells} FROM {quote_name(table.name)} LIMIT {count}")
            )
        except QueryError:
            count //= 4  # the limits on a result may be set lower than this sample
    return _observe(table, [])


def _with_stand_ins(column: list[Any]) -> list[Any]:
    """Long values were not read, so each counts as distinct."""
    return [
        f"long text {at}" if value == _LONG_TEXT else b"%d" % at if value == _LONG_BLOB else value
        for at, value in enumerate(column)
    ]


def _observe(table: Table, rows: list[Row]) -> Sample:
    """A sample can only miss a repeat or a NULL, which makes variants stricter and never wrong."""
    read = {name: [row[at] for row in rows] for at, name in enumerate(table.columns)}
    cells = {name: _with_stand_ins(column) for name, column in read.items()}
    values, with_nulls, closed = {}, set(), set()
    unique: list[tuple[str, ...]] = []
    for name, column in cells.items():
        present = [value for value in column if value is not None]
        distinct = list(dict.fromkeys(present))
        # A stand-in has no format, such as JSON, so it serves only where nothing else does.
        short = [value for value in dict.fromkeys(read[name]) if _is_usable(value)]
        usable = [value for value in short if value is not None]
        values[name] = _spread(usable or list(filter(_is_usable, distinct)), _VALUES_KEPT)
        if len(present) < len(column):
            with_nulls.add(name)
        if len(distinct) == len(present) > 1:
            unique.append((name,))
        elif 1 < len(distinct) <= len(present) // 2:
            closed.add(name)
    repeating = [name for name in cells if (name,) not in unique and values[name]]
    for names in _possible_keys(table, repeating, values):
        if len(set(zip(*(cells[name] for name in names), strict=True))) == len(rows) > 1:
            unique.append(names)
    single = [link for link in table.links if len(link.columns) == 1]
    apart = [
        (one.columns[0], other.columns[0])
        for one, other in combinations(single, 2)
        if rows
        and one[2:] == other[2:]
        and all(map(_differ, cells[one.columns[0]], cells[other.columns[0]]))
    ]
    kept = [row for row in _spread(rows, _ROWS_KEPT) if all(map(_is_usable, row))]
    examples = [dict(zip(cells, row, strict=True)) for row in kept]
    return Sample(values, examples, frozenset(with_nulls), unique, frozenset(closed), apart)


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


def _spread(items: list[Any], count: int) -> list[Any]:
    return items[:: max(1, -(-len(items) // count))]


def _differ(one: Any, other: Any) -> bool:
    return one is None or one != other


def _is_usable(value: Any) -> bool:
    """Text that was not UTF-8 cannot be written back."""
    if value in (_LONG_TEXT, _LONG_BLOB):
        return False
    return not isinstance(value, str) or not any("\ud800" <= char <= "\udfff" for char in value)
