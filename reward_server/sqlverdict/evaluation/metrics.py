"""Execution accuracy, overall and by group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlverdict.protocol import Result
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import TASK_FAULTS, Status


@dataclass(frozen=True)
class Tally:
    statuses: Counter[Status]
    #: The matches that no variant could check. None where variants were not asked for.
    unchecked: int | None = None

    @property
    def total(self) -> int:
        return self.statuses.total()

    @property
    def scored(self) -> int:
        """A task that is at fault counts neither for the model nor against it."""
        return self.total - sum(self.statuses[fault] for fault in TASK_FAULTS)

    @property
    def matches(self) -> int:
        return self.statuses[Status.MATCH]

    @property
    def accuracy(self) -> float | None:
        return self.matches / self.scored if self.scored else None

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "scored": self.scored,
            "matches": self.matches,
            "accuracy": self.accuracy,
            "statuses": {status.value: count for status, count in self.statuses.most_common()},
            **({} if self.unchecked is None else {"unchecked": self.unchecked}),
        }


def tally(results: Sequence[Result]) -> Tally:
    asked = [result.is_unchecked for result in results if result.variants_checked is not None]
    return Tally(Counter(result.status for result in results), sum(asked) if asked else None)


def tally_by(
    group_of: Callable[[Task], str | None], tasks: Sequence[Task], results: Sequence[Result]
) -> dict[str, Tally]:
    """Empty if no task belongs to a group."""
    groups: defaultdict[str | None, list[Result]] = defaultdict(list)
    for task, result in zip(tasks, results, strict=True):
        groups[group_of(task)].append(result)
    if groups.keys() == {None}:
        return {}
    return {name or "(none)": tally(members) for name, members in groups.items()}
