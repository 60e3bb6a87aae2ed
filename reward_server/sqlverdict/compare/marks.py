"""Marks the columns, rows and cells in which two results differ.

The verdict comes first: on a match every mark is a forgiven one, and a note gives its reason.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

from sqlverdict.answer import Answer, Row
from sqlverdict.compare.alignment import align
from sqlverdict.compare.fair import Pair
from sqlverdict.compare.modes import MODES
from sqlverdict.compare.numbers import same_value
from sqlverdict.compare.spider import as_printed
from sqlverdict.compare.wording import Difference
from sqlverdict.verdict import Cause

FORGIVEN = "forgiven"
# A value that more rows share says little about which of them a wrong row was meant to be.
_ROWS_PER_VALUE = 20
_ROWS_MATCHED = 5000
_CHARS_ALIKE = 60
_ORDER_EFFORT = 300_000


class Mark(NamedTuple):
    #: missing, extra, moved, differs or forgiven.
    kind: str
    label: str = ""
    #: For a cell, the value that it was compared with.
    other: Any = None


_MISSING, _EXTRA = Mark("missing", "missing"), Mark("extra", "extra")


@dataclass
class Marks:
    """Those of one result, by place."""

    columns: dict[int, Mark] = field(default_factory=dict)
    rows: dict[int, Mark] = field(default_factory=dict)
    cells: dict[tuple[int, int], Mark] = field(default_factory=dict)
    #: The columns that hold a fault, on either side.
    differing: set[int] = field(default_factory=set)

    def wrong_rows(self) -> set[int]:
        marked = chain(self.rows.items(), ((at, mark) for (at, _), mark in self.cells.items()))
        return {at for at, mark in marked if mark.kind != FORGIVEN}


class Diff:
    """`gold` and `candidate` hold the marks. `complete` is false if rows were left unfetched."""

    def __init__(
        self,
        pair: Pair,
        compare: str,
        ordered: bool | None,
        difference: Difference | None,
        *,
        complete: bool = True,
    ) -> None:
        self.gold, self.candidate = Marks(), Marks()
        self.notes: dict[str, None] = {}
        self._name, self._mode, self._complete = compare, MODES[compare], complete
        self._cause = difference.cause if difference else None
        self._allowed = self._mode.allowances(pair, ordered)
        self._ordered = self._mode.counts_order(pair, ordered)
        # Each side's rows that count, and where they stand in its result.
        wanted, self._gold_at = self._counted(pair.gold.answer, self.gold)
        got, self._at = self._counted(pair.candidate.answer, self.candidate)
        self._rows = got.rows
        self._found = align(wanted, got, self._allowed, thorough=True)

        self._mark_columns(wanted, got)
        self._mark_paired_rows()
        self._mark_ties()
        if self._cause:
            self._mark_unpaired_rows()
        self._mark_order(pair, ordered)

    def _forgive(self, reason: str, label: str = "") -> Mark:
        self.notes[f"Forgiven: {reason}."] = None
        return Mark(FORGIVEN, label)

    def _counted(self, answer: Answer, marks: Marks) -> tuple[Answer, list[int]]:
        rows = self._mode.as_compared(answer.rows)
        if self._mode.counts_duplicates:
            return replace(answer, rows=rows), list(range(len(rows)))
        first: dict[Row, int] = {}
        for at, row in enumerate(rows):
            if first.setdefault(row, at) != at:
                reason = f"{self._name} mode compares sets, so repeats do not count"
                marks.rows[at] = self._forgive(reason, "repeat")
        return replace(answer, rows=list(first)), list(first.values())

    def _mark_columns(self, gold: Answer, got: Answer) -> None:
        columns = self._found.columns
        for side, (answer, marks) in enumerate([(gold, self.gold), (got, self.candidate)]):
            for at in sorted(set(range(answer.width)) - {pair[side] for pair in columns}):
                if side and self._mode.is_loose and self._cause is not Cause.GUESSES:
                    mark = self._forgive("in loose mode, columns may be added", "added")
                elif not self._cause:
                    reason = f"in {self._name} mode, empty results match whatever their columns"
                    mark = self._forgive(reason, "unused")
                else:
                    mark = _EXTRA if side else _MISSING
                    marks.differing.add(at)
                marks.columns[at] = mark
        if gold.width != got.width or not (gold.rows and got.rows):
            return
        for own, at in (pair for pair in columns if pair[0] != pair[1]):
            label = f"gold's column {own + 1}"
            if self._allowed.fixed_columns:
                self.candidate.columns[at] = Mark("moved", label)
                self.gold.differing.add(own)
                self.candidate.differing.add(at)
            else:
                reason = f"in {self._name} mode, columns may come in any order"
                self.candidate.columns[at] = self._forgive(reason, label)

    def _mark_cell(self, mark: Mark, place: int, at: int, columns: tuple[int, int]) -> None:
        """In the candidate's row `at`, and in the pool's row `place` if that is shown."""
        own, other = columns
        is_fault = mark.kind != FORGIVEN
        expected, value = self._found.pool[place][own], self._rows[at][other]
        self.candidate.cells[self._at[at], other] = mark._replace(other=expected)
        if place < len(self._gold_at):
            is_free_choice = any(place in cut.own for cut in self._found.cuts)
            if not (is_fault and is_free_choice):
                self.gold.cells[self._gold_at[place], own] = mark._replace(other=value)
        if is_fault:
            self.gold.differing.add(own)
            self.candidate.differing.add(other)

    def _mark_paired_rows(self) -> None:
        found, refused = self._found, self._refused_for_types()
        for at, place in found.partners.items():
            for columns in found.columns:
                one, other = found.pool[place][columns[0]], self._rows[at][columns[1]]
                if at in refused and repr(one) != repr(other):
                    self._mark_cell(Mark("differs"), place, at, columns)
                elif one != other or type(one) is not type(other):
                    self._mark_cell(self._forgive(self._why_equal(one, other)), place, at, columns)

    def _refused_for_types(self) -> set[int]:
        if self._cause is not Cause.NUMBER_TYPE:
            return set()
        wanted, got = (list(map(as_printed, rows)) for rows in (self._found.pool, self._rows))
        shared = set() if self._ordered else set(wanted) & set(got)
        return {
            at
            for at, place in self._found.partners.items()
            if got[at] != wanted[place] and not {got[at], wanted[place]} <= shared
        }

    def _why_equal(self, one: Any, other: Any) -> str:
        if one == other:
            return "an integer equals the float of the same value"
        if same_value(one, other):
            return "floats need only agree within a relative 1e-9"
        if one in self._allowed.gold_noise or other in self._allowed.noise:
            return "rounding noise counts as zero"
        return "in loose mode, floats need only agree to two places"

    def _mark_ties(self) -> None:
        found, ties, own = self._found, self._allowed.ties, len(self._gold_at)
        others = [at for at, place in found.partners.items() if place >= own]
        if not (ties and found.cuts and (others or found.surplus or any(found.unfilled))):
            return
        choices = " and ".join(f"{len(cut.own):,} of {len(cut.rows):,}" for cut in found.cuts)
        if ties.sorted:
            label = "tie"
            reason = f"gold cuts through a tie, so any {choices} tied rows will do, or all of them"
        else:
            label, reason = "any row", f"gold has LIMIT and no ORDER BY, so any {choices} will do"
        if self._cause:
            # Marks on these would bury the fault.
            self.notes[f"Tied rows are not marked: {reason}."] = None
            return
        mark, taken = self._forgive(reason, label), set(found.partners.values())
        self.candidate.rows.update(dict.fromkeys(others, mark))
        self.gold.rows.update({at: mark for cut in found.cuts for at in cut.own if at not in taken})

    def _mark_unpaired_rows(self) -> None:
        found = self._found
        wanted, got = set(found.wanted), set(found.got)
        for at in found.wrong:
            is_repeat = found.got[at] in wanted
            self.candidate.rows[self._at[at]] = Mark("extra", "extra" + " repeat" * is_repeat)
        # No one tied row is at fault where a row marked on the other side accounts for its place.
        unfilled = found.unfilled_rows()
        for at in found.surplus[max(len(found.missing) + len(unfilled) - len(found.wrong), 0) :]:
            self.candidate.rows[at] = Mark("extra", "tied, but too many")
        if not self._complete:
            self.notes["The candidate has more rows, so gold's are not marked as missing."] = None
            return
        for at in found.missing:
            is_repeat = found.wanted[at] in got
            self.gold.rows[self._gold_at[at]] = Mark("missing", "missing" + " repeat" * is_repeat)
        for at in unfilled[max(len(found.wrong) - len(found.missing), 0) :]:
            self.gold.rows[at] = Mark("missing", "missing, or a tied row")
        self._mark_similar_rows()

    def _mark_similar_rows(self) -> None:
        """Where a wrong row shares a key or half its cells with a missing one, marks the rest."""
        found, taken = self._found, set(self._found.partners.values())
        cuts = zip(found.cuts, found.unfilled, strict=True)
        tied = [at for cut, unfilled in cuts if unfilled for at in cut.rows if at not in taken]
        holders: defaultdict[tuple[int, Any], dict[int, None]] = defaultdict(dict)
        for place in found.missing + tied:
            for trait in _traits(found.wanted[place]):
                holders[trait][place] = None
        counts = Counter(trait for row in found.wanted for trait in _traits(row))
        for at in found.wrong[:_ROWS_MATCHED]:
            traits = _traits(found.got[at])
            few = (islice(holders.get(trait, ()), _ROWS_PER_VALUE) for trait in traits)
            for place, _ in Counter(chain.from_iterable(few)).most_common(1):
                shared = set(traits).intersection(_traits(found.wanted[place]))
                if 2 * len(shared) < len(traits) and all(counts[one] > 1 for one in shared):
                    continue
                for column, value in _traits(found.wanted[place]):
                    del holders[column, value][place]
                    if found.wanted[place][column] != found.got[at][column]:
                        self._mark_cell(Mark("differs"), place, at, found.columns[column])

    def _mark_order(self, pair: Pair, asked: bool | None) -> None:
        if self._cause and self._ordered:
            moved = self._moved_rows()
            if self._cause is Cause.ROW_ORDER:
                self.candidate.rows.update(moved)
            elif moved:
                self.notes["Besides, the rows that are right come in a wrong order."] = None
            return
        found = self._found
        own = [place for _, place in sorted(found.partners.items()) if place < len(self._gold_at)]
        if [found.wanted[at] for at in own] == [found.wanted[at] for at in sorted(own)]:
            return
        if self._ordered:
            why = "only among rows that tie on gold's ORDER BY"
        elif asked is False:
            why = "row order is set to be ignored"
        elif pair.outline.ordered:
            why = f"{self._name} mode ignores it"
        else:
            why = "gold's outermost query has no ORDER BY"
        self._forgive(f"the rows come in another order, but {why}")

    def _moved_rows(self) -> dict[int, Mark]:
        """The fewest rows that would have to move, where tied rows may stand in any order."""
        found, ties = self._found, self._allowed.ties
        places = ties.places if ties else [1] * len(self._gold_at)
        # Each row of the pool is ranked by the first place of its tied group.
        starts = zip(accumulate(places, initial=0), places, strict=False)
        rank = [start for start, count in starts for _ in range(count)]
        rank += [cut.own.start for cut in found.cuts for _ in cut.spare]
        ranks: defaultdict[Row, list[int]] = defaultdict(list)
        for at, place in sorted(found.partners.items(), key=lambda pair: -rank[pair[1]]):
            ranks[found.got[at]].append(rank[place])
        rows = sorted(found.partners)
        due = {at: ranks[found.got[at]].pop() for at in rows}
        target = {at: place for place, at in enumerate(sorted(rows, key=due.__getitem__))}
        # Equal rows can stand for each other, if they are few enough to try.
        equal: defaultdict[Row, list[int]] = defaultdict(list)
        for at in reversed(rows):
            equal[found.got[at]].append(target[at])
        can_try = sum(len(one) ** 2 for one in equal.values()) <= _ORDER_EFFORT
        kept = _longest_rise({at: equal[found.got[at]] if can_try else [target[at]] for at in rows})
        if len(kept) == 1 < len(rows):  # reversed, so that one row is no more right than the rest
            kept = {at: at for at in rows if target[at] == at}
        used = set(kept.values())
        free = {row: [at for at in some if at not in used] for row, some in equal.items()}
        return {
            at: Mark("moved", f"belongs at row {free[found.got[at]].pop() + 1:,}")
            for at in rows
            if at not in kept
        }


def _traits(row: Row) -> list[tuple[int, Any]]:
    """Each cell with its column. Long values that begin alike are taken for versions of one."""
    return list(enumerate(c[:_CHARS_ALIKE] if isinstance(c, str | bytes) else c for c in row))


def _longest_rise(choices: dict[int, list[int]]) -> dict[int, int]:
    """As many keys as can each take one of their falling choices, so that those rise.

    This is Hunt and Szymanski's longest common subsequence.
    """
    ends: list[int] = []
    paths: list[tuple[int, int, Any]] = []
    for key, falling in choices.items():
        for choice in falling:
            length = bisect_left(ends, choice)
            if ends[length : length + 1] != [choice]:
                ends[length : length + 1] = [choice]
                paths[length : length + 1] = [(key, choice, paths[length - 1] if length else None)]
    kept, path = {}, paths[-1] if paths else None
    while path:
        key, kept[key], path = path
    return kept
