"""Tries populations and keeps those that tell gold from its mutants.

Every choice is seeded by the gold's text and the variant's number, so replicas agree, and the
first variants are the same however many are asked for.
"""

import contextlib
import math
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import count
from random import Random
from typing import NamedTuple

from sqlverdict.answer import Answer, QueryError, Row, says_something
from sqlverdict.compare.rows import same_bag
from sqlverdict.compare.ties import Ties, find_ties
from sqlverdict.engines.sqlite.variants import mutants
from sqlverdict.engines.sqlite.variants.analysis import Analysis
from sqlverdict.engines.sqlite.variants.decoys import Decoy, Move, decoys_for
from sqlverdict.engines.sqlite.variants.drawing import TRIES, Style, Styles, TableSpec
from sqlverdict.engines.sqlite.variants.images import Image, Scratch
from sqlverdict.engines.sqlite.variants.population import Population, insert_rows, settle
from sqlverdict.engines.sqlite.variants.sample import Fetch, first_rows, writable
from sqlverdict.sql.outline import outline_of
from sqlverdict.sql.statement import quote_name

_ROWS_OF_THE_REST = 4
_TRIES_WHEN_HOPELESS = 3
# Further tries, for the sake of mutants: at first, and for each that is caught late.
_PATIENCE, _MOST_PATIENCE, _PATIENCE_EARNED = 4, 40, 3
# Until this number, mutants are left to chance, which catches most.
_FIRST_SEARCHED = 7
_TWINS = (4, 8, 11, 13, 15)
_TWINS_TRIED = 4
_COLD = 16
_MOST_COUNTABLE = 6
_MOST_EXCERPTS, _TRIES_AN_EXCERPT = 2, 3

_MOST_CELLS = 200_000


class Variant(NamedTuple):
    #: From 1. A number is left out if nothing useful was found for it.
    number: int
    image: Image
    gold: Answer
    ties: Ties | None


class _Trial(NamedTuple):
    style: Style
    seed: int
    population: Population | None
    gold: Answer
    ties: Ties | None


def _countable(analysis: Analysis, core: Sequence[TableSpec]) -> list[str]:
    """Columns of the table whose rows gold counts, which can repeat within a group."""
    aliases = {table: alias for alias, table in analysis.counted}
    plan = next((one.plan for one in reversed(core) if one.plan.name in aliases), None)
    if not plan:
        return []
    return [
        f"{quote_name(aliases[plan.name])}.{quote_name(name)}"
        for name in plan.columns
        if not any(name in key for key in plan.unique) and (plan.name, name) not in analysis.grouped
    ][:_MOST_COUNTABLE]


class Excerpts:
    """Variants of real rows, for a gold that made-up rows do not satisfy.

    Each has the tables' first rows, less a share of those that gold reads and their children.
    """

    def __init__(self, core: Sequence[TableSpec], rest: Sequence[TableSpec], fetch: Fetch) -> None:
        self._specs = [*core, *rest]
        self._read = [spec for spec in core if spec.plan.read and not spec.plan.is_lookup] or core
        self._rows: dict[str, list[Row]] = {}
        room = _MOST_CELLS
        for plan in (spec.plan for spec in self._specs):
            table = plan.profile.table
            rows = first_rows(table, fetch)[0][: max(room // len(table.columns), 50)]
            room -= len(rows) * len(table.columns)
            rows = writable(rows, plan.profile.sample.values)
            positions = list(map(list(table.columns).index, plan.columns))
            self._rows[plan.name] = [tuple(row[at] for at in positions) for row in rows]

    def fill(self, scratch: Scratch, chance: Random) -> None:
        share = chance.choice((0.05, 0.15, 0.4)) / len(self._read)
        for spec in self._specs:
            rows = self._rows[spec.plan.name]
            if spec in self._read and len(rows) > 1:
                gone = set(chance.sample(range(len(rows)), math.ceil(share * len(rows))))
                rows = [row for at, row in enumerate(rows) if at not in gone]
            insert_rows(scratch, spec, rows)
        settle(self._specs, scratch, may_dangle=True)


class Search:
    def __init__(
        self,
        gold: str,
        real: Answer,
        analysis: Analysis,
        core: list[TableSpec],
        rest: list[TableSpec],
        scratch: Scratch,
        fetch: Fetch,
    ) -> None:
        self._gold = gold
        self._real = real
        self._core = core
        self._rest = rest
        self._scratch = scratch
        self._fetch = fetch
        self._seed = zlib.crc32(gold.encode()) << 24
        self._outline = outline_of(gold)
        self._styles = Styles(analysis, self._core)
        self._mutants = mutants.mutants_of(gold, _countable(analysis, self._core))
        self._rephrasings = mutants.rephrasings_of(gold, analysis)
        self._rankings = mutants.ranking_subqueries(gold)
        self._decoys = decoys_for(core, analysis, real.rows)
        self._patience = min(_PATIENCE + len(self._mutants), _MOST_PATIENCE)
        self._excerpts_left = _MOST_EXCERPTS
        #: The kept trials on which gold says something.
        self._telling: list[_Trial] = []
        self._has_varied = False
        self._fewest_rows = len(real.rows) * analysis.ranks_groups
        self._says_something = partial(says_something, aggregates=analysis.aggregates)

    def variants(self) -> Iterator[Variant | None]:
        for number in count(1):
            trial = None
            if not self._scratch.is_spent:
                trial = (number in _TWINS and self._twin()) or self._excerpt(number)
                trial = trial or (number == _COLD and self._cold()) or self._generated(number)
            yield self._keep(number, trial) if trial else None

    def _generated(self, number: int) -> _Trial | None:
        """The scratch database holds the trial that is returned."""
        is_hopeless = number > 3 and not self._telling
        is_searching = number >= _FIRST_SEARCHED
        best, last = None, None
        for attempt in range(_TRIES_WHEN_HOPELESS if is_hopeless else TRIES):
            seed = self._seed + (number << 8) + attempt
            wants_change = bool(self._telling) and not self._has_varied and number > 2
            if best and attempt == TRIES - 1 and self._says_something(best.gold.rows):
                break
            style = self._styles.choose(number, attempt, Random(~seed), is_cold=wants_change)
            trial = last = self._try(style, seed)
            if trial is None:
                continue
            if len(trial.gold.rows) < self._fewest_rows:
                best = best or trial
                continue
            is_telling = self._says_something(trial.gold.rows)
            if wants_change and not same_bag(trial.gold.rows, self._real.rows):
                return trial
            if is_telling and not (is_searching and self._patience and self._mutants):
                return trial
            if is_searching and self._kills(trial.gold.rows):
                self._patience += _PATIENCE_EARNED
                return trial
            self._patience -= is_telling
            if is_telling or not best:
                best = trial
            if self._scratch.is_spent:
                break
        return best if best is last or not best else self._try(best.style, best.seed)

    def _cold(self) -> _Trial | None:
        """Gold's values are there, but no row that would join them up."""
        if self._fewest_rows or not any(spec.plan.aimed_links for spec in self._core):
            return None
        return self._try(self._styles.cold, self._seed)

    def _twin(self) -> _Trial | None:
        for decoy in self._decoys:
            for model in [trial for trial in self._telling if trial.population][:_TWINS_TRIED]:
                twin = self._try(model.style, model.seed, decoy)
                if not twin or len(twin.gold.rows) < self._fewest_rows:
                    continue
                if decoy.move is Move.NONE or not same_bag(twin.gold.rows, model.gold.rows):
                    return twin._replace(seed=-1)
        return None

    def _excerpt(self, number: int) -> _Trial | None:
        is_needed = (number > 3 and not self._telling) or (number > 8 and not self._has_varied)
        if not (is_needed and self._excerpts_left and self._says_something(self._real.rows)):
            return None
        self._excerpts_left -= 1
        for attempt in range(_TRIES_AN_EXCERPT):
            self._scratch.begin()
            self._excerpts.fill(self._scratch, Random(self._seed + (number << 8) + attempt))
            trial = self._judged(self._styles.plain, -1, None)
            if trial and self._says_something(rows := trial.gold.rows):
                is_last_chance = attempt + 1 == _TRIES_AN_EXCERPT or not self._telling
                if is_last_chance or not same_bag(rows, self._real.rows):
                    return trial
        return None

    @cached_property
    def _excerpts(self) -> Excerpts:
        return Excerpts(self._core, self._rest, self._fetch)

    def _try(self, style: Style, seed: int, decoy: Decoy | None = None) -> _Trial | None:
        self._scratch.begin()
        population = Population(self._scratch, style, Random(seed), decoy)
        population.fill(self._core)
        return self._judged(style, seed, population)

    def _judged(self, style: Style, seed: int, population: Population | None) -> _Trial | None:
        """None where gold fails or is ambiguous."""
        ask, outline = self._scratch.ask, self._outline
        try:
            gold = Answer(self._real.columns, ask(self._gold))
            ties = None
            if gold.rows and (outline.limited or (outline.ordered and len(gold.rows) > 1)):
                ties = find_ties(outline, gold, ask)
                if ties.cut_groups if ties else not outline.inherits_order:
                    return None
        except QueryError:
            return None
        if any(map(self._cuts_a_tie, self._rankings)):
            return None
        for sql in self._rephrasings:
            with contextlib.suppress(QueryError):  # such as for a rowid, which a copy lacks
                if not same_bag(gold.rows, ask(sql)):
                    return None
        return _Trial(style, seed, population, gold, ties)

    def _cuts_a_tie(self, subquery: str) -> bool:
        """Gold's result may be the same for either row, and yet another for both."""
        try:
            rows = self._scratch.ask(subquery)
        except QueryError:
            return False  # it is correlated
        answer = Answer([""] * len(rows[0]) if rows else [], rows)
        ties = find_ties(outline_of(subquery), answer, self._scratch.ask)
        return bool(ties and ties.cut_groups)

    def _kills(self, gold: list[Row]) -> bool:
        """Strikes off the mutants that the scratch database tells from gold."""
        alive, has_killed = [], False
        for mutant in self._mutants:
            with contextlib.suppress(QueryError):  # an edit may have broken the query
                rows = self._scratch.ask(mutant)
                if rows == gold or (not self._outline.ordered and same_bag(gold, rows)):
                    alive.append(mutant)
                else:
                    has_killed = True
        self._mutants = alive
        return has_killed

    def _keep(self, number: int, trial: _Trial) -> Variant | None:
        rows = trial.gold.rows
        if number < _FIRST_SEARCHED or not self._patience:
            self._kills(rows)
        if trial.population and self._rest:
            trial.population.fill(self._rest, _ROWS_OF_THE_REST)
            # Gold's answer must be the whole variant's, even if we missed a table that it reads.
            try:
                if self._scratch.ask(self._gold) != rows:
                    return None
            except QueryError:
                return None
        if self._says_something(rows):
            self._telling.append(trial if trial.seed >= 0 else trial._replace(population=None))
        self._has_varied = self._has_varied or not same_bag(rows, self._real.rows)
        return Variant(number, self._scratch.image(), trial.gold, trial.ties)
