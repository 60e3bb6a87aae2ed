"""Finds the rows that tie on a gold's sort keys, including those that its LIMIT cut off.

The gold is run twice with extra sort keys, ascending and then descending. Only tied rows change
places, so a group ends wherever both runs have returned the same rows so far. The engine itself
thus resolves aliases, ordinals, aggregates and collations, and no sort key is ever rewritten.
"""

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from sqlverdict.answer import Answer, QueryError, Row
from sqlverdict.compare.rows import Expected, fits_exactly
from sqlverdict.sql.outline import Outline, Wrapped
from sqlverdict.sql.statement import SQLITE

Run = Callable[[str], list[Row]]

_FIRST_LOOK_AHEAD = 16
_LOOK_AHEAD_GROWTH = 32


@dataclass(frozen=True)
class Ties:
    #: The tied groups that gold draws on, in order, and how many rows it takes from each.
    groups: list[list[Row]]
    places: list[int]
    #: Whether these groups are all the rows that there are.
    exhaustive: bool
    sorted: bool

    @property
    def cut_groups(self) -> list[list[Row]]:
        pairs = zip(self.groups, self.places, strict=True)
        return [group for group, places in pairs if places < len(group)]

    @property
    def most_rows(self) -> int:
        return sum(map(len, self.groups)) if self.sorted else sum(self.places)

    def accepting(self, row_count: int) -> list[Expected]:
        """The accepted results of this many rows: a cut group fills its places or comes whole."""
        options = {tuple(self.places)}
        if self.sorted:
            options.add((len(self.groups[0]), *self.places[1:]))
            options |= {(*option[:-1], len(self.groups[-1])) for option in options}
        return [
            Expected.of_groups(self.groups, option)
            for option in sorted(options)
            if sum(option) == row_count
        ]


def find_ties(outline: Outline, gold: Answer, run: Run) -> Ties | None:
    """None where the ties cannot be worked out."""
    order_counts = outline.ordered or outline.limited
    if not order_counts or outline.uncut is None or outline.inherits_order or not gold.rows:
        return None
    try:
        start = run(outline.offset_query)[0][0] if outline.offset_query else 0
        probe = _Probe(outline, gold, start, run)
        if outline.wrapped:
            return probe.through(outline.wrapped)
        return probe.by_columns(outline.uncut)
    except QueryError:
        return None


class _Probe:
    def __init__(self, outline: Outline, gold: Answer, start: int, run: Run) -> None:
        self._outline = outline
        self._gold = gold
        self._start = start
        self._stop = start + len(gold.rows)
        self._run = run

    def by_columns(self, uncut: str) -> Ties | None:
        """Cheap, as it can use gold's indexes, but it cannot see equal rows change places."""
        try:
            found = self._sweep(uncut.__add__, self._every_column(self._gold.width))
        except QueryError:
            if self._outline.dialect == SQLITE or self._outline.columns_end is None:
                raise
            return self._by_serial_number(uncut)  # some types, such as json, cannot be sorted
        if found is None:
            return None
        rows, ends = found
        may_hide_a_tie = self._outline.columns_end is not None and any(
            0 < cut < len(rows) and cut in ends and rows[cut - 1] == rows[cut]
            for cut in (self._start, self._stop)
        )
        with contextlib.suppress(QueryError):
            if may_hide_a_tie and (ties := self._by_serial_number(uncut)):
                return ties
        return self._ties(rows, ends)

    def _by_serial_number(self, uncut: str) -> Ties | None:
        at = self._outline.columns_end
        numbered = f"{uncut[:at]}, row_number() OVER () {uncut[at:]}"
        found = self._sweep(numbered.__add__, [str(self._gold.width + 1)])
        return self._ties([row[:-1] for row in found[0]], found[1]) if found else None

    def through(self, wrapped: Wrapped) -> Ties | None:
        """The wrappers may drop the columns that show tied rows changing places, so add them."""
        keys = self._every_column(len(self._run(wrapped.first_core_row())[0]))
        try:
            found = self._sweep(partial(wrapped.uncut, wide=True), keys)
        except QueryError:  # a wrapper whose columns are named in a list cannot take more
            found = self._sweep(wrapped.uncut, keys)
        if found is None:
            return None
        rows = self._run(f"{wrapped.uncut(self._more_keys(keys, ''))} LIMIT {len(found[0])}")
        return self._ties(rows, found[1])

    def _every_column(self, width: int) -> list[str]:
        # SQLite's NOCASE holds different texts equal. PostgreSQL's collations, as a rule, do not.
        exactly = " COLLATE BINARY" if self._outline.dialect == SQLITE else ""
        return [f"{column + 1}{exactly}" for column in range(width)]

    def _more_keys(self, keys: list[str], way: str) -> str:
        joint = "," if self._outline.ordered else "ORDER BY"
        return f" {joint} {', '.join(key + way for key in keys)}"

    def _sweep(
        self, with_keys: Callable[[str], str], keys: list[str]
    ) -> tuple[list[Row], list[int]] | None:
        """Rows from the top until a group ends at or past gold's last row, and the groups' ends."""
        look_ahead = _FIRST_LOOK_AHEAD
        while True:
            limit = self._stop + look_ahead
            rising, falling = (
                self._run(f"{with_keys(self._more_keys(keys, way))} LIMIT {limit}")
                for way in ("", " DESC")
            )
            if len(rising) != len(falling):
                return None
            ends = _common_ends(rising, falling)
            if self._outline.compound:
                # Its keys are among its columns, so equal rows tie.
                ends = [end for end in ends if rising[end - 1 : end] != rising[end : end + 1]]
            seen_all = len(rising) < limit
            if any(end >= self._stop and (seen_all or end < limit) for end in ends):
                return rising, ends
            if seen_all:
                return None
            look_ahead *= _LOOK_AHEAD_GROWTH

    def _ties(self, rows: list[Row], ends: list[int]) -> Ties | None:
        groups, places = [], []
        for begin, end in pairwise([0, *ends]):
            taken = min(end, self._stop) - max(begin, self._start)
            if taken > 0:
                groups.append(rows[begin:end])
                places.append(taken)
        # The extra keys can change the plan, and with it a bare column or a sum of floats.
        if not fits_exactly(Expected.of_groups(groups, places), self._gold.rows, ordered=True):
            return None
        exhaustive = sum(map(len, groups)) == len(rows)
        return Ties(groups, places, exhaustive, self._outline.ordered)


def _common_ends(first: list[Row], second: list[Row]) -> list[int]:
    """Each length at which the two lists begin with the same bag of rows."""
    ends = []
    surplus: Counter[Row] = Counter()
    for length, (one, other) in enumerate(zip(first, second, strict=True), start=1):
        if one != other:
            for row, change in ((one, 1), (other, -1)):
                surplus[row] += change
                if not surplus[row]:
                    del surplus[row]
        if not surplus:
            ends.append(length)
    return ends
