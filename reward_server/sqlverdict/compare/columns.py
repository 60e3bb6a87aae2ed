"""Proposes which candidate column stands for which gold column, without trying every order.

Each row carries a label: a hash of its cells in the columns paired so far. Two columns can pair
only if they hold the same values under the same labels, so every pairing narrows the rest. Hashes
only ever rule a pairing out; the caller checks each proposal on the values themselves.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

Column = tuple[Any, ...]
Choices = dict[int, list[int]]

# The problem is as hard as graph isomorphism, so the search is bounded, in cells visited.
_BASE_EFFORT = 3_000_000
_COLUMN_EFFORT = 20


def pair_off(choices: Mapping[int, Sequence[int]]) -> dict[int, int] | None:
    """Give each key one of its choices, none twice. None if that cannot be done."""
    chosen: dict[int, int] = {}
    owner: dict[int, int] = {}
    for newcomer in choices:
        reached_from: dict[int, int] = {}
        waiting = [newcomer]
        free = None
        for key in waiting:
            for choice in choices[key]:
                if choice in reached_from:
                    continue
                reached_from[choice] = key
                if choice not in owner:
                    free = choice
                    break
                waiting.append(owner[choice])
            if free is not None:
                break
        else:
            return None
        # Each key on the path moves over by one, which makes room for the newcomer.
        while free is not None:
            key = reached_from[free]
            owner[free] = key
            chosen[key], free = free, chosen.get(key)
    return chosen


class Side(NamedTuple):
    columns: Sequence[Column]
    labels: Sequence[int]

    def after(self, paired: Sequence[int]) -> "Side":
        cells = zip(self.labels, *(self.columns[at] for at in paired), strict=True)
        return Side(self.columns, list(map(hash, cells)))

    def by_row_content(self) -> "Side":
        """No order of columns changes the bag of values in a row."""
        rows = zip(self.labels, zip(*self.columns, strict=True), strict=True)
        return Side(self.columns, [hash((label, *sorted(map(hash, row)))) for label, row in rows])

    def fingerprint(self, at: int) -> int:
        # The label comes twice because the hash of a pair is too nearly linear to be summed.
        return sum(map(hash, zip(self.labels, self.columns[at], self.labels, strict=True)))


def columns_of(rows: Sequence[tuple[Any, ...]]) -> list[Column]:
    return [tuple(map(itemgetter(at), rows)) for at in range(len(rows[0]))]


def column_orders(gold: Side, candidate: Side, raw: Sequence[Column]) -> Iterator[list[int]]:
    """Lists of candidate columns, one per gold column, that could put its rows among gold's.

    Candidate columns that are equal in `raw` are interchangeable.
    """
    width = len(gold.columns)
    if len(raw) == 1:
        yield [0]
        return
    choices = {at: list(range(len(raw))) for at in range(width)}
    if len(gold.labels) == len(candidate.labels):
        # Columns seldom hold the same values, so their sums usually settle it.
        sums = [sum(map(hash, column)) for column in candidate.columns]
        for at, column in enumerate(gold.columns):
            wanted = sum(map(hash, column))
            choices[at] = [other for other, offered in enumerate(sums) if offered == wanted]
        guess = pair_off(choices)
        if guess is None:
            return
        yield [guess[at] for at in range(width)]
        if all(len(others) == 1 for others in choices.values()):
            return
    first_seen: dict[Column, int] = {}
    twins = [first_seen.setdefault(column, at) for at, column in enumerate(raw)]
    yield from _search(gold, candidate, choices, twins)


def _search(gold: Side, candidate: Side, choices: Choices, twins: list[int]) -> Iterator[list[int]]:
    width, candidate_width = len(gold.columns), len(candidate.columns)
    if width == candidate_width > 2:
        gold, candidate = gold.by_row_content(), candidate.by_row_content()
    column_cost = len(gold.labels) + _COLUMN_EFFORT
    effort = _BASE_EFFORT + (width + 4) * (width + candidate_width) * column_cost

    stack: list[tuple[dict[int, int], dict[int, int], Choices, Side, Side]]
    stack = [({}, {}, choices, gold, candidate)]
    while stack and effort > 0:
        paired, newly, choices, gold, candidate = stack.pop()
        effort -= (width + candidate_width) * column_cost + sum(map(len, choices.values()))
        if newly:
            paired = paired | newly
            gold, candidate = gold.after(list(newly)), candidate.after(list(newly.values()))
            taken = set(newly.values())
            choices = {
                at: [other for other in others if other not in taken]
                for at, others in choices.items()
                if at not in newly
            }
        choices = _narrow(choices, gold, candidate)
        guess = pair_off(choices)
        if guess is None:
            continue
        whole = paired | guess
        yield [whole[at] for at in range(width)]

        distinct = {
            at: list({twins[other]: other for other in others}.values())
            for at, others in choices.items()
        }
        forced = {at: guess[at] for at, others in distinct.items() if len(others) == 1}
        if len(forced) == len(choices):
            continue
        if forced:
            stack.append((paired, forced, choices, gold, candidate))
            continue
        at = min(distinct, key=lambda at: len(distinct[at]))
        stack.extend((paired, {at: other}, choices, gold, candidate) for other in distinct[at])


def _narrow(choices: Choices, gold: Side, candidate: Side) -> Choices:
    narrowed = {}
    if len(gold.labels) == len(candidate.labels):
        prints = {other: candidate.fingerprint(other) for other in set().union(*choices.values())}
        for at, others in choices.items():
            wanted = gold.fingerprint(at)
            narrowed[at] = [other for other in others if prints[other] == wanted]
            if not narrowed[at]:
                break
        return narrowed
    # Gold has rows to spare, so a column need only stay within gold's values.
    for at, others in choices.items():
        allowed = set(zip(gold.labels, gold.columns[at], strict=True))
        narrowed[at] = [
            other
            for other in others
            if allowed.issuperset(zip(candidate.labels, candidate.columns[other], strict=True))
        ]
        if not narrowed[at]:
            break
    return narrowed
