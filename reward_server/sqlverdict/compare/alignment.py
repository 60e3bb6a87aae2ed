"""Lines up two results that may differ: which column stands for which, and which row for which.

It never decides a verdict. It finds the fewest rows to blame, under what the mode forgives, both
for a mismatch's `detail` and for the marks of a diff.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import chain, islice, permutations, product
from operator import eq, itemgetter
from typing import NamedTuple

from sqlverdict.answer import Answer, Row
from sqlverdict.compare.columns import Column, Side, column_orders, columns_of
from sqlverdict.compare.numbers import Clusters, cluster_numbers, roundings, same_value
from sqlverdict.compare.ties import Ties
from sqlverdict.compare.wording import (
    Difference,
    is_shown_whole,
    other_values,
    show_apart,
    show_row,
)

#: Pairs of gold's column and the candidate's.
Columns = list[tuple[int, int]]

# Bounds on the searches, in cells or rows visited. Past them, more rows are blamed than need be.
_COLUMN_EFFORT = 2_000_000
_PERMUTATION_EFFORT = 50_000
_ROWS_SEARCHED = 200
_ROWS_TRIED_EVERY_WAY = 20_000


class Allowances(NamedTuple):
    """What the mode forgives. The default is nothing but the order of columns."""

    tolerant: bool = False
    loose: bool = False
    ties: Ties | None = None
    #: The values that count as zero, in gold's rows and in the candidate's.
    gold_noise: Set[float] = frozenset()
    noise: Set[float] = frozenset()
    #: Whether a column in another place is a fault, and so needs more evidence.
    fixed_columns: bool = False


class Cut(NamedTuple):
    """Tied rows that LIMIT or OFFSET cuts through, as places in the pool."""

    own: range
    spare: range

    @property
    def rows(self) -> list[int]:
        return [*self.own, *self.spare]


class Alignment(NamedTuple):
    #: Gold's rows, then the tied rows that it left out.
    pool: Sequence[Row]
    cuts: list[Cut]
    columns: Columns
    #: The pool and the candidate's rows in the paired columns, equal where the mode holds them so.
    wanted: Sequence[Row]
    got: Sequence[Row]
    #: For each of the candidate's rows that is right, its place in the pool.
    partners: dict[int, int]
    #: Gold's rows that nothing else could stand for, and that the candidate lacks.
    missing: list[int]
    #: For each cut, how many of its places stay empty.
    unfilled: list[int]
    #: The candidate's rows that gold could not return, or not so often.
    wrong: list[int]
    #: Its tied rows for which no place is left.
    surplus: list[int]

    @property
    def lacking(self) -> int:
        return len(self.missing) + sum(self.unfilled)

    @property
    def faults(self) -> int:
        return self.lacking + len(self.wrong) + len(self.surplus)

    def unfilled_rows(self) -> list[int]:
        """One of gold's own rows for each empty place, though any tied row would do."""
        taken = set(self.partners.values())
        return [
            at
            for cut, count in zip(self.cuts, self.unfilled, strict=True)
            for at in [at for at in reversed(cut.own) if at not in taken][:count]
        ]


def align(gold: Answer, got: Answer, allowed: Allowances, *, thorough: bool = False) -> Alignment:
    """`thorough` also tries orders of columns that their values alone do not suggest."""
    pool, cuts = _pool(gold.rows, allowed.ties)
    may_be_whole = bool(allowed.ties and allowed.ties.sorted)
    # Results that differ have at least this many faults, so the search may stop there.
    fewest = 0 if thorough else abs(len(gold.rows) - len(got.rows)) or 2
    is_large = len(pool) + len(got.rows) > _ROWS_TRIED_EVERY_WAY
    best = None
    for left, right, clusters in _readings(pool, got.rows, allowed, is_large):
        for columns in _column_choices(gold, got, left, right, allowed, thorough):
            wanted = _project(left, [own for own, _ in columns])
            rows = _project(right, [other for _, other in columns])
            if clusters:
                rows = _moved_to_near_rows(wanted, rows, clusters)
            for places in _places(cuts, len(gold.rows), len(rows), may_be_whole):
                paired = _pair_rows(wanted, rows, len(gold.rows), cuts, places)
                found = Alignment(pool, cuts, columns, wanted, rows, *paired)
                if best is None or found.faults < best.faults:
                    best = found
            if best and best.faults <= fewest:
                return best
    assert best is not None
    return best


def wrong_values(gold: Answer, got: Answer, allowed: Allowances) -> Difference | None:
    """Names a row that is wrong whatever the mode forgives, and the one that should be there.

    None if the fault is the number of rows. With a whole group of tied rows, that number may be
    right though it is not gold's.
    """
    rows = got.rows
    is_one_row = len(gold.rows) == len(rows) == 1 and not allowed.ties
    if is_one_row and is_shown_whole(rows[0]) and is_shown_whole(gold.rows[0]):
        # The commonest mismatch, in which there is nothing to look for.
        return other_values(f"returned {show_row(rows[0])}, expected {show_row(gold.rows[0])}")
    found = align(gold, got, allowed)
    if found.lacking != len(found.wrong) + len(found.surplus):
        return None
    if found.wrong and found.missing:
        key, at = found.got[found.wrong[0]], found.missing[0]
        if len(key) > 1:
            near = found.missing[:_ROWS_SEARCHED]
            at = max(near, key=lambda at: sum(map(eq, found.wanted[at], key)))
        pairs = zip(found.columns, found.wanted[at], key, strict=True)
        own, other = next((pair for pair, a, b in pairs if a != b), found.columns[0])
        row, lacked = rows[found.wrong[0]], found.pool[at]
        order = [own for own, _ in sorted(found.columns, key=itemgetter(1))]
        if row == lacked:  # only the order of columns tells them apart, so show the candidate's
            lacked, own = tuple(lacked[column] for column in order), order.index(own)
        returned, expected = show_apart(row, other, lacked, own)
        besides = ", and other column order" * (allowed.fixed_columns and order != sorted(order))
        return other_values(f"returned {returned}, expected {expected}{besides}")
    if found.wrong:
        cuts = zip(found.cuts, found.unfilled, strict=True)
        choices = sum(len(cut.own) + len(cut.spare) for cut, unfilled in cuts if unfilled)
        is_repeat = found.got[found.wrong[0]] in found.wanted
        which = "tie there" if allowed.ties and allowed.ties.sorted else "LIMIT chooses from"
        why = "once too often" if is_repeat else f"not one of the {choices:,} rows that {which}"
        return other_values(f"returned {show_row(rows[found.wrong[0]])}, {why}")
    if found.missing:
        return other_values(f"{show_row(found.pool[found.missing[0]])} is missing")
    if unfilled := found.unfilled_rows():
        return other_values(f"{show_row(found.pool[unfilled[0]])}, or a tied row, is missing")
    if found.surplus:  # The row that it displaces is of a whole group, and not among gold's own.
        return other_values(f"returned {show_row(rows[found.surplus[0]])}, one tied row too many")
    return other_values()


def zeroed(rows: Sequence[Row], noise: Set[float]) -> Sequence[Row]:
    if not noise:
        return rows
    return [tuple(0.0 if cell in noise else cell for cell in row) for row in rows]


def _pool(gold: list[Row], ties: Ties | None) -> tuple[Sequence[Row], list[Cut]]:
    if not ties:
        return gold, []
    pool, cuts, start = list(gold), [], 0
    for group, places in zip(ties.groups, ties.places, strict=True):
        if places < len(group):
            first_spare = len(pool)
            pool += (Counter(group) - Counter(gold[start : start + places])).elements()
            cuts.append(Cut(range(start, start + places), range(first_spare, len(pool))))
        start += places
    return pool, cuts


def _places(cuts: list[Cut], gold: int, rows: int, may_be_whole: bool) -> Iterator[Sequence[int]]:
    """How many rows each cut may give: as many as gold took, or all if there are enough rows."""
    for whole in product([False, True][: 1 + may_be_whole], repeat=len(cuts)):
        more = [len(cut.spare) * is_whole for cut, is_whole in zip(cuts, whole, strict=True)]
        if not any(more) or rows >= gold + sum(more):
            yield [len(cut.own) + added for cut, added in zip(cuts, more, strict=True)]


def _readings(
    pool: Sequence[Row], rows: Sequence[Row], allowed: Allowances, only_one: bool
) -> Iterator[tuple[Sequence[Row], Sequence[Row], Clusters | None]]:
    """Both tables, in each of the ways in which the verdict tries their numbers.

    Near numbers are made equal. Where nearness is a chain, they stay, and come with the clusters.
    """
    if not allowed.tolerant or float not in map(type, chain.from_iterable(chain(pool, rows))):
        yield pool, rows, None
        return
    plain = [(pool, rows)]
    if allowed.gold_noise or allowed.noise:
        plain.insert(0, (zeroed(pool, allowed.gold_noise), zeroed(rows, allowed.noise)))
    rounded = (both for tables in plain if allowed.loose for both in roundings(*tables))
    for left, right in islice(chain(rounded, plain), 1) if only_one else chain(plain, rounded):
        clusters = cluster_numbers([*chain.from_iterable(chain(left, right))])
        if clusters.tight:
            yield clusters.apply(left), clusters.apply(right), None
        else:
            yield left, right, clusters


def _moved_to_near_rows(wanted: Sequence[Row], rows: Sequence[Row], near: Clusters) -> list[Row]:
    """Each row without an equal becomes a free row of gold's that is near it, if there is one."""
    free: defaultdict[Row, list[Row]] = defaultdict(list)
    for row in (Counter(wanted) - Counter(rows)).elements():
        free[near.blur(row)].append(row)
    unequal, moved = Counter(rows) - Counter(wanted), list(rows)
    for at, row in enumerate(rows):
        others = free[near.blur(row)] if unequal[row] else []
        for place, other in enumerate(others[:_ROWS_SEARCHED]):
            if all(map(same_value, row, other)):
                moved[at] = others.pop(place)
                unequal[row] -= 1
                break
    return moved


def _project(rows: Sequence[Row], columns: list[int]) -> Sequence[Row]:
    if not rows or columns == list(range(len(rows[0]))):
        return rows
    return list(zip(*(map(itemgetter(at), rows) for at in columns), strict=True))


def _pair_rows(
    wanted: Sequence[Row], rows: Sequence[Row], gold: int, cuts: list[Cut], places: Sequence[int]
) -> tuple[dict[int, int], list[int], list[int], list[int], list[int]]:
    """The last five fields of an Alignment."""
    partners: dict[int, int] = {}

    def take(offered: Sequence[int], takers: Iterable[int], most: int) -> dict[Row, list[int]]:
        """Returns what is left of the offer."""
        free: dict[Row, list[int]] = {}
        for at in reversed(offered):
            free.setdefault(wanted[at], []).append(at)
        for at in islice((at for at in takers if free.get(rows[at])), most):
            partners[at] = free[rows[at]].pop()
        return free

    # Only the first group and the last can be cut.
    start = next((cut.own.stop for cut in cuts if cut.own.start == 0), 0)
    stop = next((cut.own.start for cut in cuts if cut.own.start > 0), gold)
    required = take(range(start, stop), range(len(rows)), len(rows))
    missing = sorted(chain.from_iterable(required.values()))
    left = [at for at in range(len(rows)) if at not in partners]
    if not cuts:
        return partners, missing, [], left, []
    unfilled: list[int] = []
    tied: set[Row] = set()
    for cut, count in zip(cuts, places, strict=True):
        # A row that could fill the other cut too goes last, and gold's own choice first.
        later = Counter(wanted[at] for other in cuts[len(unfilled) + 1 :] for at in other.rows)
        own, rank = set(wanted[cut.own.start : cut.own.stop]), {}
        for at in reversed(left):
            rank[at] = (later[rows[at]] > 0, rows[at] not in own)
            later[rows[at]] -= 1
        free = take(cut.rows, sorted(left, key=rank.__getitem__), count)
        tied |= {row for row, unused in free.items() if unused}
        unfilled.append(count - sum(at in partners for at in left))
        left = [at for at in left if at not in partners]
    wrong = [at for at in left if rows[at] not in tied]
    return partners, missing, unfilled, wrong, [at for at in left if rows[at] in tied]


def _column_choices(
    gold: Answer,
    got: Answer,
    wanted: Sequence[Row],
    rows: Sequence[Row],
    allowed: Allowances,
    thorough: bool,
) -> Iterator[Columns]:
    """The likeliest first, since it is kept unless another leaves fewer rows to blame."""
    in_place = [(at, at) for at in range(min(gold.width, got.width))]
    if gold.width == got.width == 1:
        yield in_place
        return
    left = columns_of(wanted) if wanted else [()] * gold.width
    right = columns_of(rows) if rows else [()] * got.width
    likely = _likely_columns(left, right, gold.columns, got.columns)
    choices = [likely] if likely == in_place else [likely, in_place]
    yield from choices[:: -1 if allowed.fixed_columns and gold.width == got.width else 1]
    if not (thorough and wanted and rows) or gold.width > got.width:
        return
    sides = [Side(left, [0] * len(wanted)), Side(right, [0] * len(rows))]
    if len(wanted) >= len(rows):
        orders = column_orders(sides[0], sides[1], right)
        yield from (list(enumerate(order)) for order in islice(orders, 8))
    tries = _PERMUTATION_EFFORT // ((len(wanted) + len(rows) + 10) * got.width)
    for each in islice(permutations(range(got.width), gold.width), tries):
        yield list(enumerate(each))


def _likely_columns(
    left: Sequence[Column], right: Sequence[Column], names: list[str], other_names: list[str]
) -> Columns:
    """By the same bag of values, then by most values in common, then by name, then in order."""
    paired: dict[int, int] = {}
    free = dict.fromkeys(range(len(right)))

    def pair_by(own: Callable[[int], object], other: Callable[[int], object]) -> None:
        if len(paired) == len(left):
            return
        offered: dict[object, list[int]] = {}
        for at in reversed(free):
            offered.setdefault(other(at), []).append(at)
        for at in range(len(left)):
            if at not in paired and (choices := offered.get(own(at))):
                paired[at] = choices.pop()
                del free[paired[at]]

    bags, other_bags = ([sum(map(hash, zip(one))) for one in side] for side in (left, right))
    pair_by(lambda at: (bags[at], names[at]), lambda at: (other_bags[at], other_names[at]))
    if len(left[0]) and len(right[0]):
        pair_by(bags.__getitem__, other_bags.__getitem__)
    open_ = [at for at in range(len(left)) if at not in paired]
    if 1 < len(open_) * len(free) <= _COLUMN_EFFORT // (len(left[0]) + 50):
        values, others = {at: set(left[at]) for at in open_}, {at: set(right[at]) for at in free}
        claims = sorted(
            (-common, names[at] != other_names[other], at != other, at, other)
            for at, other in product(values, others)
            if (common := len(values[at] & others[other]))
        )
        for *_, at, other in claims:
            if at not in paired and other in free:
                paired[at] = other
                del free[other]
    pair_by(names.__getitem__, other_names.__getitem__)
    pair_by(lambda _: None, lambda _: None)
    return sorted(paired.items())
