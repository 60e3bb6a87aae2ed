"""The 16 published Spider systems as 16 samples of one model, and what voting makes of them."""

import json
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.report import check_agreement, print_table
from benchmarks.spider_data import by_system, spider_folder
from sqlverdict import Verifier
from sqlverdict.evaluation.intervals import Interval, difference_interval, mean_interval, wilson
from sqlverdict.protocol import VoteResult

_VARIANTS = 16
_PLAIN, _ON_VARIANTS = "Plain vote", f"Vote with {_VARIANTS} variants"
_LARGEST = "The largest group, even if it is empty"


class Question(NamedTuple):
    #: For each system, whether its query is right.
    right: list[bool]
    #: For each way of voting, the system whose query won.
    winners: dict[str, int | None]

    def is_won(self, way: str) -> bool:
        winner = self.winners[way]
        return winner is not None and self.right[winner]


def run(_scratch: Path) -> None:
    systems, folder = by_system(), spider_folder() / "database"
    present = {path.name for path in folder.iterdir()}
    rows = enumerate(zip(*systems.values(), strict=True))
    groups = {at: group for at, group in rows if group[0]["db_id"] in present}
    # Fixed before any vote was scored. The rules were chosen on the other databases alone.
    held_out = sorted({group[0]["db_id"] for group in groups.values()})[1::2]

    candidates = [
        [{key: item[key] for key in item.keys() & {"sql", "completion"}} for item in group]
        for group in groups.values()
    ]
    items = [
        {"db_id": group[0]["db_id"], "candidates": own}
        for group, own in zip(groups.values(), candidates, strict=True)
    ]
    with Verifier(folder) as verifier:
        rewards = iter(verifier.reward(item for group in groups.values() for item in group).rewards)
        plain = verifier.vote(items).results
        on_variants = verifier.vote(items, variants=_VARIANTS).results
        backwards = verifier.vote(item | {"candidates": item["candidates"][::-1]} for item in items)
    check_agreement(
        "The systems in reverse order",
        [one.sql for one in backwards.results],
        [one.sql for one in plain],
    )

    labels = json.loads((spider_folder() / "labels.json").read_text())
    by_fair, by_suite = {}, {}
    for at, result, parted in zip(groups, plain, on_variants, strict=True):
        winners = {_PLAIN: result.winner, _ON_VARIANTS: parted.winner, _LARGEST: _largest(result)}
        by_fair[at] = Question([next(rewards) == 1 for _ in systems], winners)
        if "-" not in (marks := [labels[name]["equivalent"][at] for name in systems]):
            by_suite[at] = Question([mark == "1" for mark in marks], winners)

    columns = {}
    for rule, questions in (("`fair`", by_fair), ("Test suite", by_suite)):
        unseen = [one for at, one in questions.items() if groups[at][0]["db_id"] in held_out]
        for part, some in (("held out", unseen), ("all", list(questions.values()))):
            columns[f"{rule}, {part} ({len(some)})"] = _figures(some, list(systems))
    print_table(
        ["Accuracy, %", *columns],
        [(row, *(one[row] for one in columns.values())) for row in next(iter(columns.values()))],
    )
    print(f"\nHeld out: {', '.join(held_out)}. Reversing the systems changes no plain winner.")


def _largest(result: VoteResult) -> int | None:
    return max(result.groups, key=lambda group: group.votes).best if result.groups else None


def _figures(questions: Sequence[Question], names: list[str]) -> dict[str, str]:
    def accuracy(right: list[bool]) -> str:
        return _with_interval(fmean(right), wilson(sum(right), len(right)))

    shares = [fmean(one.right) for one in questions]
    best = max(range(len(names)), key=lambda at: sum(one.right[at] for one in questions))
    gains = [Fraction(one.is_won(_PLAIN) - one.right[best]) for one in questions]
    gain = _with_interval(fmean(gains), difference_interval(gains))
    return {
        "Mean of the systems": _with_interval(fmean(shares), mean_interval(shares, len(names))),
        "Best single system": accuracy([one.right[best] for one in questions]),
        **{
            way: accuracy([one.is_won(way) for one in questions])
            for way in (_PLAIN, _ON_VARIANTS, _LARGEST)
        },
        f"pass@{len(names)}": accuracy([any(one.right) for one in questions]),
        "Plain vote less the best system": gain,
        "The best system is": names[best],
    }


def _with_interval(share: float, interval: Interval) -> str:
    return f"{100 * share:.1f} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
