"""Moves a value that gold asks for out of its column and into the others.

On such a twin of a variant, gold loses the rows that it found. A query that hedges, such as
`'Brazil' IN (name, city, country)`, still finds them.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from random import Random

from sqlverdict.answer import Row
from sqlverdict.engines.sqlite.variants.aims import Aim, Named
from sqlverdict.engines.sqlite.variants.analysis import Analysis
from sqlverdict.engines.sqlite.variants.domains import Domain
from sqlverdict.engines.sqlite.variants.drawing import TableSpec
from sqlverdict.engines.sqlite.variants.formats import kind_of
from sqlverdict.engines.sqlite.variants.plan import TablePlan

# No value is added to a column with this few: a right answer may rule out the others.
_CLOSED_LIST = 10


class Move(Enum):
    """How many of the rows that have the value lose it."""

    ALL = auto()
    #: For a gold that also needs the value where it is, such as in a subquery.
    HALF = auto()
    #: Another row gets it in its other columns.
    NONE = auto()


class Decoy:
    """Edits a population. It draws none of its random numbers, so all else stays the same."""

    def __init__(
        self, home: TableSpec, aim: Aim, named: Named, analysis: Analysis, move: Move
    ) -> None:
        self.move = move
        self._home = home
        self._position = next(at for at, other in enumerate(home.aims) if other is aim)
        self._aim = aim
        self._named = named
        self._analysis = analysis
        self._chance = Random(0)

    def __call__(self, spec: TableSpec, drawn: list[list[Row]]) -> None:
        plan, count = spec.plan, min(map(len, drawn), default=0)
        rows: Sequence[int] = range(count)
        if spec is self._home:
            own = drawn[self._position]
            hits = [at for at in rows if own[at] in self._named.rows]
            if self.move is Move.NONE:
                rows = [at for at in rows if at not in hits][-1:]
            else:
                rows = hits if self.move is Move.ALL else hits[:-1:2]
                self._move_out(own, rows)
        elif self.move is not Move.ALL or plan.is_lookup:
            return
        # Beside an OR, a row need not pass gold's other conditions.
        may_spoil = self.move is Move.HALF and self._analysis.has_alternatives
        for domain, aim, values in zip(spec.domains, spec.aims, drawn, strict=True):
            if not rows or (aim and (aim is self._aim or not may_spoil)):
                continue
            decoy = self._holding_it(plan, domain, values[rows[0]])
            if decoy and not domain.unique:
                # The columns of a key take turns, or the rows would be dropped as repeats.
                turns = [key.index(n) for key in spec.keys for n in domain.columns if n in key]
                for at in [rows[0], *rows[1 + turns[0] % 2 :: 2]] if turns else rows:
                    values[at] = decoy
            elif decoy and decoy not in values:
                values[rows[0]] = decoy  # the first row is the one most often referred to

    def _move_out(self, values: list[Row], rows: Sequence[int]) -> None:
        aim, at, chance = self._aim, self._named.at, self._chance
        plan, domain = self._home.plan, self._home.domains[self._position]
        found = list(dict.fromkeys(values[row] for row in rows))
        barred = self._named.rows.union(aim.passing, *aim.once)
        others = [row for row in domain.stock if row not in barred and row[at] is not None]
        used = set(values)
        spare = [row for row in others if row not in used]
        if not domain.unique:
            spare = (spare or others) * len(found)
        spare += [domain.with_new_value(row, at, chance) for row in found[len(spare) :]]
        moves = dict(zip(found, spare, strict=False))
        value, sample = self._named.value, plan.profile.sample
        if found and kind_of(value) is str and sample.distinct[domain.columns[at]] > _CLOSED_LIST:
            # A longer name with the same ending, for a query that matches loosely.
            longer = domain.with_value(found[0], at, f"New {value}", chance)
            if self._named.condition.is_equality and not domain.checks and longer not in used:
                moves[found[0]] = longer
        if found and (decoy := self._holding_it(plan, domain, moves[found[0]], but=at)):
            # It must still pass gold's tests of the other columns, such as the last name.
            tested = {place.column for one in plan.conditions for place in one.places}
            moves[found[0]] = tuple(
                old if name in tested - plan.referenced and position != at else new
                for position, (name, old, new) in enumerate(
                    zip(domain.columns, found[0], decoy, strict=True)
                )
            )
        for row in rows:
            values[row] = moves[values[row]]

    def _holding_it(
        self, plan: TablePlan, domain: Domain, model: Row, but: int | None = None
    ) -> Row | None:
        """`model` with the value in each column that can hold it, if any can."""
        value = self._named.value
        places = [
            at
            for at, name in enumerate(domain.columns)
            if at != but
            and self._can_hold(plan, name)
            # A lookup's codes keep their meaning.
            and not (domain.columns[1:] and name in plan.referenced and kind_of(value) is int)
        ]
        if not places or not all(map(_lets_text_pass, domain.checks)):
            return None
        for at in places:
            model = domain.with_value(model, at, value, self._chance)
        return tuple(value if at in places else cell for at, cell in enumerate(model))

    def _can_hold(self, plan: TablePlan, name: str) -> bool:
        value, form = self._named.value, plan.profile.forms[name]
        kind, own = kind_of(value), form.kind
        if form.is_numeral and name in plan.averaged:
            own = int  # a word would count as 0 there
        is_near = plan is self._home.plan or plan.name == self._named.condition.written_on
        if self.move is Move.ALL and (plan.name, name) in self._analysis.matched:
            return False  # the row would drop out of an INTERSECT for that reason alone
        if own == kind:
            is_joined = bool(plan.read) and (plan.name, name) not in self._analysis.grouped
            is_parent = any(link[2:4] == (plan.name, (name,)) for link in self._home.links)
            return plan is self._home.plan or is_joined or (is_parent and kind is str)
        # SQLite lets text stand among dates and numbers, and a hedge may look there. A right
        # answer may not expect it, so the column is one that gold has no use for.
        table = plan.profile.table
        is_strict = "STRICT" in table.statements[0].rpartition(")")[2].upper()
        has_text = sum(form.kind is str for form in plan.profile.forms.values()) > 1
        return (
            is_near
            and kind is str
            and own != "json"
            and (name not in plan.read or not has_text)
            and not (own is int and is_strict)
            and not (name in table.primary_key or name in plan.referenced)
        )


def _lets_text_pass(check: str) -> bool:
    """Text sorts after every number, so it passes a lower bound. It is also equal to itself."""
    return check.count("`") == 4 or (">" in check and not {"<", "("} & set(check))


def decoys_for(
    specs: Sequence[TableSpec], analysis: Analysis, real: Sequence[Row]
) -> Iterator[Decoy]:
    later = []
    for spec in specs:
        for aim in filter(None, spec.aims):
            moves = _moves(spec, aim, analysis, real)
            # Every column holds a 0 or a 1 somewhere, so no hedge on one would get this far.
            for named in (named for named in aim.named if named.value not in (0, 1)):
                first, *others = (Decoy(spec, aim, named, analysis, move) for move in moves)
                yield first
                later += others
    yield from later


def _moves(spec: TableSpec, aim: Aim, analysis: Analysis, real: Sequence[Row]) -> list[Move]:
    if analysis.ranks_groups:
        return [Move.HALF, Move.NONE]
    # A gold that adds up or compares two values of one column takes both to be there.
    shares_a_column = len({named.at for named in aim.named}) < len(aim.named)
    if shares_a_column and len(real) == 1 and not (spec.plan.is_lookup or analysis.matched):
        return [Move.NONE] if len(aim.once) > 1 else [Move.HALF]
    return [Move.ALL, Move.HALF] if analysis.has_alternatives or analysis.is_nested else [Move.ALL]
