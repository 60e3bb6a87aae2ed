"""The `fair` and `loose` rules, for two results and the queries that gave them."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sqlverdict.answer import Answer, Row
from sqlverdict.compare.alignment import Allowances, wrong_values, zeroed
from sqlverdict.compare.credit import NEARLY_RIGHT, credit, for_width
from sqlverdict.compare.guesses import guesses_in
from sqlverdict.compare.noise import find_noise, is_small
from sqlverdict.compare.numbers import roundings
from sqlverdict.compare.rows import Expected, fitting_columns
from sqlverdict.compare.ties import Ties
from sqlverdict.compare.wording import OTHER_ORDER, Difference, other_count, other_values
from sqlverdict.sql.outline import NamedQueries, Outline
from sqlverdict.sql.projections import Kind, Projection, projections_of
from sqlverdict.verdict import Cause


def width_difference(gold: Answer, candidate: Answer, *, loose: bool) -> Difference | None:
    if candidate.width == gold.width or (loose and candidate.width > gold.width):
        return None
    return other_count(candidate.width, gold.width, "column")


class Fit(NamedTuple):
    #: None for a match.
    difference: Difference | None
    #: The candidate's column for each of gold's, if the rows are right apart from their order.
    columns: list[int] | None = None
    #: Where no choice of rows fits: the ties that were tried, and the values taken for zero.
    allowed: Allowances | None = None


def _fitting_columns(
    results: list[Expected], rows: Sequence[Row], *, ordered: bool, loose: bool
) -> list[int] | None:
    for expected in results:
        columns = fitting_columns(expected, rows, ordered=ordered, tolerant=True)
        if columns is None and loose and len(rows) == sum(expected.places):
            # Tried second, since rounding can part two floats that `fair` holds equal.
            for wanted, got in roundings(expected.rows, rows):
                rounded = expected._replace(rows=wanted)
                if columns := fitting_columns(rounded, got, ordered=ordered, tolerant=True):
                    break
        if columns is not None:
            return columns
    return None


class Ran(NamedTuple):
    """A query and its result."""

    #: Empty for rows that the item gave.
    sql: str
    answer: Answer


class Database(NamedTuple):
    """The one that both queries ran on. Its functions raise QueryError."""

    run: Callable[[str], list[Row]]
    column_names: Callable[[str], list[str]]
    views: NamedQueries
    #: As sqlglot names it.
    dialect: str


@dataclass(frozen=True)
class Pair:
    gold: Ran
    candidate: Ran
    database: Database
    outline: Outline
    ties: Callable[[], Ties | None]

    def difference(self, ordered: bool | None, *, loose: bool) -> Difference | None:
        """Under `fair` or `loose`. None for a match."""
        wanted, got = self.gold.answer, self.candidate.answer
        if difference := width_difference(wanted, got, loose=loose):
            return difference
        if got.rows == wanted.rows:
            return None
        fit = self._fit(ordered, loose=loose)
        if fit.allowed:
            return wrong_values(wanted, got, fit.allowed) or fit.difference
        if fit.difference or not fit.columns:
            return fit.difference
        guesses = self._guesses(got.rows, fit.columns)
        return Difference(Cause.GUESSES, f"a list of guesses: {guesses}") if guesses else None

    def allowances(self, ordered: bool | None, *, loose: bool) -> Allowances:
        """All that `difference` would forgive, whatever it costs to find out."""
        ties = self._ties_for(self.outline.ordered if ordered is None else ordered)
        return Allowances(True, loose, ties, self._noise(self.gold), self._noise(self.candidate))

    def share(self, wanted: Sequence[Row], rows: Sequence[Row]) -> float:
        """The partial credit of a mismatch, for the rows of each side that count."""
        share, columns = credit(wanted, rows)
        width = self.candidate.answer.width
        if wanted and rows and share < NEARLY_RIGHT and width >= self.gold.answer.width:
            # Rows that are rounded, or from the other side of a tie, are as good as right.
            fit = self._fit(ordered=False, loose=True)
            if fit.columns:
                share, columns = min(for_width(wanted, width), NEARLY_RIGHT), fit.columns
        if not share or self.selects_constants() or self._guesses(rows, columns):
            return 0.0
        return share

    def _fit(self, ordered: bool | None, *, loose: bool) -> Fit:
        wanted, rows = self.gold.answer.rows, self.candidate.answer.rows
        fit = partial(self._fit_with_zeros, order=ordered, loose=loose)
        exact = fit(set(), set())
        if not exact.difference or (len(rows) != len(wanted) and not self.outline.limited):
            return exact
        small = {
            cell for table in (wanted, rows) for row in table for cell in row if is_small(cell)
        }
        # Finding noise costs queries, so first see whether it could make a difference.
        if not small:
            return exact
        at_best = fit(small, small)
        if at_best.difference and (at_best.columns is None or exact.columns):
            return exact._replace(allowed=exact.allowed and at_best.allowed)
        forgiving = fit(self._noise(self.gold), self._noise(self.candidate))
        if not at_best.difference and not forgiving.difference:
            return forgiving
        # A mismatch either way, but noise is not what makes it one.
        return forgiving if forgiving.difference and not exact.columns else exact

    def _fit_with_zeros(
        self, gold_zeros: Set[float], zeros: Set[float], *, order: bool | None, loose: bool
    ) -> Fit:
        gold = zeroed(self.gold.answer.rows, gold_zeros)
        rows = zeroed(self.candidate.answer.rows, zeros)
        ordered = self.outline.ordered if order is None else order
        fit = partial(_fitting_columns, rows=rows, loose=loose)
        own = [Expected.of_rows(gold)]
        if (columns := fit(own, ordered=ordered)) is not None:
            return Fit(None, columns)
        same_bag = fit(own, ordered=False) if ordered else None
        ties, accepted = None, []
        # Finding ties costs queries, so it is done only where it can matter.
        if same_bag or (self.outline.limited and len(rows) >= len(gold)):
            ties = self._ties_for(ordered)
            accepted = ties.accepting(len(rows)) if ties else []
            tied = [one._replace(rows=zeroed(one.rows, gold_zeros)) for one in accepted]
            if columns := fit(tied, ordered=ordered):
                return Fit(None, columns)
            if ordered and (columns := same_bag or fit(tied, ordered=False)):
                return Fit(OTHER_ORDER, columns)
        allowed = Allowances(True, loose, ties, gold_zeros, zeros)
        if len(rows) != len(gold):
            count = other_count(len(rows), len(gold), "row")
            return Fit(count, allowed=allowed if accepted else None)
        return Fit(other_values(), allowed=allowed)

    def _ties_for(self, ordered: bool) -> Ties | None:
        # An item that asks for an order that gold does not name means gold's own.
        return self.ties() if self.outline.ordered or not ordered else None

    def _noise(self, ran: Ran) -> set[float]:
        on = self.database
        return find_noise(ran.sql, ran.answer.rows, on.views, on.run, on.dialect)

    def _guesses(self, rows: Sequence[Row], answering: list[int]) -> str | None:
        if self.candidate.answer.width <= self.gold.answer.width:
            return None
        return guesses_in(
            rows,
            answering,
            self._projections(self.candidate),
            gold_has_constants=Kind.CONSTANT in self._kinds(self.gold),
        )

    def selects_constants(self) -> bool:
        """Whether the candidate spells out its values, where gold finds them in the data."""
        only_constants = {Kind.CONSTANT}
        return self._kinds(self.candidate) == only_constants != self._kinds(self.gold)

    def _kinds(self, ran: Ran) -> set[Kind]:
        return {projection.kind for projection in self._projections(ran) or []}

    def _projections(self, ran: Ran) -> list[Projection] | None:
        on = self.database
        return projections_of(ran.sql, ran.answer.width, on.column_names, on.dialect)
