"""Tries fillings and keeps those that tell gold from its near misses.

Every choice is seeded by the gold's text and the variant's number, so replicas agree, and the
first variants are the same however many are asked for.
"""

import contextlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from sqlverdict.verify.compare.rows import Expected, fits
from sqlverdict.verify.failure import QueryError
from sqlverdict.verify.outline import outline_of
from sqlverdict.verify.sandbox import Answer, Row
from sqlverdict.verify.ties import Ties, find_ties
from sqlverdict.verify.variants.filling import Crowd, Filling, Style
from sqlverdict.verify.variants.layout import Place
from sqlverdict.verify.variants.mutants import mutants_of
from sqlverdict.verify.variants.plan import Plan
from sqlverdict.verify.variants.rephrasings import (
    with_inner_ties_broken,
    with_rows_shuffled,
    without_a_tied_extreme,
)
from sqlverdict.verify.variants.scratch import Scratch

# Tries for one variant: while it is only mutants that are left, and while gold returns nothing.
_TRIES_FOR_A_KILL, _TRIES_FOR_ROWS = 4, 12
_ROWS = (3, 4, 6, 8, 8, 12, 12, 18)
_ROWS_OF_THE_REST = 5
_LARGEST_CROWD = 500
_LONGEST_REACH = 200
# From this number on, a variant may leave gold without rows, if only that catches a near miss.
_FIRST_LATE = 7


@dataclass(frozen=True)
class Variant:
    #: From 1. A number is left out if nothing useful was found for it.
    number: int
    packed: bytes
    gold: Answer
    ties: Ties | None

    def image(self) -> bytes:
        return zlib.decompress(self.packed)


class _Trial(NamedTuple):
    style: Style
    seed: str
    gold: Answer
    ties: Ties | None
    killed: list[str]
    #: Whether gold's result is one that the real database and the variants so far do not give.
    is_new: bool

    def worth(self, is_late: bool) -> tuple[bool, int, bool]:
        useful = says_something(self.gold.rows) or (is_late and bool(self.killed))
        return useful, len(self.killed), self.is_new


def says_something(rows: Sequence[Row]) -> bool:
    """No rows, NULL and a count of 0 are what any wrong query returns."""
    return any(cell is not None and cell != 0 for row in rows for cell in row)


class Search:
    def __init__(self, gold: str, real: Answer, plan: Plan, scratch: Scratch) -> None:
        self._gold = gold
        self._plan = plan
        self._scratch = scratch
        self._outline = outline_of(gold)
        self._mutants = mutants_of(gold)
        self._rephrasings = with_inner_ties_broken(gold)
        if plan.reading.leaves_choices:
            self._rephrasings += with_rows_shuffled(gold, [*plan.read, *plan.reading.views])
            self._rephrasings += without_a_tied_extreme(gold)
        self._results = [real.rows]

    def variants(self, count: int) -> list[Variant]:
        found = []
        for number in range(1, count + 1):
            if trial := self._best_trial(number):
                found.append(self._keep(number, trial))
        return found

    def _best_trial(self, number: int) -> _Trial | None:
        best = None
        is_late = number >= _FIRST_LATE
        for attempt in range(_TRIES_FOR_ROWS):
            if self._scratch.is_spent:
                break
            seed = f"{number} {attempt} {self._gold}"
            style = self._style(Random(seed), is_late)
            if trial := self._try(style, seed):
                if style.plant and not style.scatter:
                    best = max(best or trial, trial, key=lambda one: one.worth(is_late))
                elif trial.killed or (trial.is_new and len(self._results) == 1):
                    return trial
            if best and best.worth(is_late)[0]:
                wanting = self._mutants or len(self._results) == 1
                if best.killed or not wanting or attempt + 1 >= _TRIES_FOR_A_KILL:
                    break
        return best

    def _style(self, chance: Random, is_late: bool) -> Style:
        reading = self._plan.reading
        rows = chance.choice(_ROWS)
        if 1 < reading.reach <= _LONGEST_REACH and chance.random() < 0.8:
            rows += 2 * reading.reach
        counts = [count for count in reading.counts if count <= _LARGEST_CROWD]
        places = self._crowd_places() if counts else []
        crowd = None
        if places and chance.random() < (0.85 if max(counts) > 3 else 0.3):
            size = chance.choice(counts) + chance.choice((-1, 0, 0, 1, 1, 2))
            crowd = Crowd(chance.choice(places), size)
        plant = not (is_late and len(self._results) == 1 and chance.random() < 0.5)
        scatter = is_late and bool(self._mutants and reading.conditions) and chance.random() < 0.3
        return Style(
            rows,
            hot_share=chance.choice((0.2, 0.4, 0.6, 0.8)) * plant,
            variety=chance.choice((0.25, 0.5, 1.0, 3.0)),
            focus=chance.choice((1, 2, 3, 5)),
            crowd=crowd,
            plant=plant,
            scatter=scatter,
        )

    def _crowd_places(self) -> list[Place]:
        """Columns on which many rows can agree: what gold groups by, and references to that."""
        tables = {table.name: table for table in self._plan.core if table.name in self._plan.read}
        grouped = self._plan.reading.grouped
        places = grouped + [
            Place(table.name, link.columns[0])
            for table in tables.values()
            for link in table.links
            if not grouped or any(link.parent == place.table for place in grouped)
        ]
        return [
            place
            for place in places
            if place.table in tables
            and (column := tables[place.table].columns.get(place.column))
            and not column.unique
        ]

    def _fill(self, style: Style, seed: str) -> Filling:
        self._scratch.begin()
        filling = Filling(self._scratch, style, Random(f"rows {seed}"))
        filling.fill(self._plan.core)
        return filling

    def _try(self, style: Style, seed: str) -> _Trial | None:
        """None where gold fails or is ambiguous."""
        self._fill(style, seed)
        scratch, outline = self._scratch, self._outline
        try:
            gold = scratch.ask(self._gold)
            ties = None
            if gold.rows and (outline.limited or (outline.ordered and len(gold.rows) > 1)):
                ties = find_ties(outline, gold, lambda probe: scratch.ask(probe).rows)
                if ties is None or ties.cut_groups:
                    return None
            if not self._is_settled(gold):
                return None
        except QueryError:
            return None
        killed = [mutant for mutant in list(self._mutants) if self._kills(mutant, gold)]
        is_new = not any(_same_bag(gold.rows, rows) for rows in self._results)
        return _Trial(style, seed, gold, ties, killed, is_new)

    def _is_settled(self, gold: Answer) -> bool:
        """Whether gold's rows stay when SQLite's free choices go the other way."""
        for sql in self._rephrasings:
            with contextlib.suppress(QueryError):  # such as for a rowid, which a copy lacks
                if not _same_bag(gold.rows, self._scratch.ask(sql).rows):
                    return False
        return True

    def _kills(self, mutant: str, gold: Answer) -> bool:
        try:
            rows = self._scratch.ask(mutant).rows
        except QueryError:
            self._mutants.remove(mutant)
            return False
        return rows != gold.rows and (self._outline.ordered or not _same_bag(gold.rows, rows))

    def _keep(self, number: int, trial: _Trial) -> Variant:
        self._mutants = [mutant for mutant in self._mutants if mutant not in trial.killed]
        self._results += [trial.gold.rows] * trial.is_new
        self._fill(trial.style, trial.seed).fill(self._plan.rest, _ROWS_OF_THE_REST)
        return Variant(number, zlib.compress(self._scratch.image(), 1), trial.gold, trial.ties)


def _same_bag(one: Sequence[Row], other: Sequence[Row]) -> bool:
    return one == other or fits(Expected.of_rows(one), other, ordered=False, tolerant=True)
