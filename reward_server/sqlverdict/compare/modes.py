"""One rule for each comparison mode, and `compare_rows`, which applies one to rows alone."""

import datetime
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from sqlverdict.answer import Answer, QueryError, Row, RowFilter
from sqlverdict.compare import spider
from sqlverdict.compare.alignment import Allowances, wrong_values
from sqlverdict.compare.fair import Database, Pair, Ran, width_difference
from sqlverdict.compare.rows import Expected, fits
from sqlverdict.compare.wording import Difference, other_count, other_values
from sqlverdict.errors import InputError
from sqlverdict.sql.outline import Outline
from sqlverdict.verdict import Cause, CompareMode

_BLOBS = (bytes, bytearray, memoryview)
# Text and mappings can be iterated too, but would be misread. A set has no order.
_NOT_LISTS = (str, *_BLOBS, Mapping, set, frozenset)


class Candidate(NamedTuple):
    """A query that has yet to run, so that each rule can fetch only the rows that it needs."""

    fetch: Callable[[RowFilter], Answer]
    #: Puts its result beside gold's.
    pair: Callable[[Answer], Pair]
    #: With this many rows it is wrong, and earns no partial credit.
    cap: int
    #: None leaves it to the gold query.
    ordered: bool | None


#: The candidate's result as far as it was fetched, and None or how it differs.
Compared = tuple[Answer, Difference | None]


class Fair:
    """The default rule. The others say where they depart from it."""

    is_loose = False
    counts_duplicates = True
    uses_test_suite = False

    def rewrite(self, sql: str, *, keep_distinct: bool) -> str:
        """What is run for a gold query or a candidate."""
        return sql

    def explain(self, error: QueryError, written: str, *, keep_distinct: bool) -> str:
        """Why a query failed, which may be the doing of `rewrite`."""
        return error.detail

    def compare(self, gold: Ran, candidate: Candidate) -> Compared:
        wanted, cap = gold.answer, candidate.cap
        got = candidate.fetch(lambda rows: islice(rows, cap))
        if got.rows == wanted.rows and got.rows:
            return got, None
        pair = candidate.pair(got)
        wrong_width = width_difference(pair.gold.answer, got, loose=self.is_loose)
        if len(got.rows) == cap and not wrong_width:
            # Only a whole group of tied rows can be this many.
            tied = pair.ties() if pair.outline.limited else None
            if tied and tied.most_rows >= cap:
                longer = candidate.fetch(lambda rows: islice(rows, tied.most_rows + 1))
                pair = candidate.pair(longer)
            if not tied or len(pair.candidate.answer.rows) > tied.most_rows:
                return got, other_count(cap, len(wanted.rows), "row", at_least=True)
        return got, pair.difference(candidate.ordered, loose=self.is_loose)

    def allowances(self, pair: Pair, ordered: bool | None) -> Allowances:
        return pair.allowances(ordered, loose=self.is_loose)

    def counts_order(self, pair: Pair, ordered: bool | None) -> bool:
        return pair.outline.ordered if ordered is None else ordered

    def as_compared(self, rows: list[Row]) -> list[Row]:
        return rows

    def accepts_on_variant(self, gold: Answer, got: Answer) -> bool:
        """Whether this rule takes a result that `fair` refuses."""
        return False


class Loose(Fair):
    is_loose = True


class Bird(Fair):
    """BIRD's execution accuracy: equal sets of rows, exact values, columns in gold's order."""

    counts_duplicates = False

    def compare(self, gold: Ran, candidate: Candidate) -> Compared:
        got = candidate.fetch(lambda rows: islice(_distinct(rows), candidate.cap))
        complete = len(got.rows) < candidate.cap
        return got, bird_difference(with_width(gold.answer, got), got, complete=complete)

    def allowances(self, pair: Pair, ordered: bool | None) -> Allowances:
        return Allowances(fixed_columns=True)

    def counts_order(self, pair: Pair, ordered: bool | None) -> bool:
        return False

    def accepts_on_variant(self, gold: Answer, got: Answer) -> bool:
        return set(got.rows) == set(gold.rows)


class Spider(Fair):
    uses_test_suite = True
    rewrite = staticmethod(spider.rewrite)
    explain = staticmethod(spider.explain_error)

    def compare(self, gold: Ran, candidate: Candidate) -> Compared:
        got = candidate.fetch(lambda rows: islice(rows, candidate.cap))
        if len(got.rows) == candidate.cap:
            return got, other_count(candidate.cap, len(gold.answer.rows), "row", at_least=True)
        ordered = spider.is_ordered(gold.sql) if candidate.ordered is None else candidate.ordered
        return got, spider.difference(with_width(gold.answer, got), got, ordered=ordered)

    def allowances(self, pair: Pair, ordered: bool | None) -> Allowances:
        return Allowances()

    def counts_order(self, pair: Pair, ordered: bool | None) -> bool:
        return spider.is_ordered(pair.gold.sql) if ordered is None else ordered

    def as_compared(self, rows: list[Row]) -> list[Row]:
        return spider.without_bad_bytes(rows)

    def accepts_on_variant(self, gold: Answer, got: Answer) -> bool:
        return not gold.rows and not got.rows


MODES: Mapping[str, Fair] = {
    CompareMode.FAIR: Fair(),
    CompareMode.LOOSE: Loose(),
    CompareMode.BIRD: Bird(),
    CompareMode.SPIDER: Spider(),
}


def bird_difference(gold: Answer, candidate: Answer, *, complete: bool) -> Difference | None:
    """None for a match. The candidate's rows are already distinct."""
    wanted = dict.fromkeys(gold.rows)
    if wanted.keys() == set(candidate.rows):
        return None
    if candidate.width != gold.width:
        return other_count(candidate.width, gold.width, "column")
    if len(candidate.rows) != len(wanted):
        return other_count(len(candidate.rows), len(wanted), "distinct row", at_least=not complete)
    if fits(Expected.of_rows(list(wanted)), candidate.rows, ordered=False, tolerant=False):
        return Difference(Cause.COLUMN_ORDER, "same rows, other column order")
    distinct = replace(gold, rows=list(wanted))
    return wrong_values(distinct, candidate, Allowances(fixed_columns=True)) or other_values()


def with_width(answer: Answer, other: Answer) -> Answer:
    """An empty list of rows has no number of columns, so the other side's is right."""
    return answer if answer.columns else replace(answer, columns=other.columns)


def _distinct(rows: Iterator[Row]) -> Iterator[Row]:
    seen: set[Row] = set()
    for row in rows:
        if row not in seen:
            seen.add(row)
            yield row


@dataclass(frozen=True)
class Comparison:
    """What `compare_rows` found. It is true for a match."""

    match: bool
    cause: Cause | None = None
    detail: str | None = None

    def __bool__(self) -> bool:
        return self.match


def compare_rows(
    gold: Iterable[Iterable[Any]],
    candidate: Iterable[Iterable[Any]],
    *,
    compare: CompareMode | str = CompareMode.FAIR,
    ordered: bool = False,
) -> Comparison:
    """Whether two lists of rows are the same answer. It starts no process and runs no SQL.

    Args:
        gold: The expected rows, such as a cursor's `fetchall()`.
        candidate: The rows to judge.
        compare: `fair`, `loose`, `bird` or `spider`, as in POST /reward.
        ordered: Whether the order of the rows counts. It never does in `bird` mode.

    Cells count as SQLite would store them: True as 1, a Decimal as a number, NaN as NULL, and a
    date as its ISO text. With no query to look at, rows that tie on a sort key are not known.

    Raises:
        InputError: An option is not valid, or a side is not a table of such cells.
    """
    if compare not in list(MODES):
        raise InputError(f"there is no mode {compare!r}; choose from {', '.join(MODES)}")
    if ordered not in (True, False, None):
        raise InputError(f"ordered is {ordered!r}; give True or False")
    wanted = _table("gold", gold)
    given = with_width(_table("candidate", candidate), wanted)
    nowhere = Database(lambda _: [], lambda _: [], {}, "")
    expected = Ran("", with_width(wanted, given))
    found = Candidate(
        lambda keep: replace(given, rows=list(keep(iter(given.rows)))),
        lambda got: Pair(expected, Ran("", got), nowhere, Outline(False), lambda: None),
        cap=len(given.rows) + 1,
        ordered=ordered,
    )
    _, difference = MODES[compare].compare(expected, found)
    return Comparison(False, difference.cause, str(difference)) if difference else Comparison(True)


def _table(name: str, source: Iterable[Iterable[Any]]) -> Answer:
    rows: list[Row] = []
    for at, cells in enumerate(_listed(name, "rows, such as [(1,), (2,)]", source)):
        where = f"{name}[{at}]"
        row = tuple(_cell(where, cell) for cell in _listed(where, "cells, such as (1,)", cells))
        rows.append(row)
        if not row or len(row) != len(rows[0]):
            raise InputError(f"{where} has {len(row)} cells; give each row one for each column")
    return Answer([""] * len(rows[0]) if rows else [], rows)


def _listed(where: str, parts: str, value: Any) -> Iterable[Any]:
    if isinstance(value, _NOT_LISTS) or not isinstance(value, Iterable):
        raise InputError(f"{where} is of type {type(value).__name__}; give a list of {parts}")
    return value


def _cell(where: str, value: Any) -> Any:
    if getattr(value, "shape", None) == ():  # NumPy's scalars; a time in ns would become an int
        value = (value.astype("M8[us]") if value.dtype == "datetime64[ns]" else value).item()
    if value is None or (type(value) is int and value.bit_length() < 64):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # an enum's text, not its name
    if isinstance(value, (float, Decimal, numbers.Real)):
        return _number(where, value)
    if isinstance(value, _BLOBS):
        return bytes(value)
    if isinstance(value, datetime.date | datetime.time):
        return str(value) if value == value else None  # pandas' NaT differs from itself
    kind = type(value).__name__
    raise InputError(f"{where} holds a {kind}; a cell is a number, text, bytes or None")


def _number(where: str, value: Any) -> int | float | None:
    try:
        number = float(value)
    except (OverflowError, ValueError) as error:
        raise InputError(f"{where} holds a number that SQLite cannot store: {error}") from None
    is_exact = number.is_integer() and isinstance(value, numbers.Integral | Decimal)
    if is_exact and value == int(value):
        return int(value)
    return None if math.isnan(number) else number
