"""Finds the tasks that would teach nothing, or the wrong thing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlverdict.client.scorer import Scorer
from sqlverdict.tasks.records import Task, plain_wording
from sqlverdict.verdict import NOTES, Finding, Status

_CANNOT_RUN = frozenset({Finding.UNKNOWN_DB, Finding.GOLD_ERROR})
_TASKS_A_STEP = 512


@dataclass(frozen=True)
class AuditReport:
    tasks: Sequence[Task]
    #: For each task, what was found and its detail.
    findings: list[dict[Finding, str]]

    def counts(self) -> dict[Finding, int]:
        """Tasks by finding. A task with two findings counts twice."""
        counts = Counter(kind for found in self.findings for kind in found)
        return {kind: counts[kind] for kind in Finding if counts[kind]}

    def examples(self, kind: Finding) -> list[tuple[Task, str]]:
        return [(task, found[kind]) for task, found in self._pairs() if kind in found]

    def usable(self) -> list[Task]:
        return [task for task, found in self._pairs() if NOTES.issuperset(found)]

    def runnable(self) -> list[Task]:
        """All that can be scored, which is the set that published figures use."""
        return [task for task, found in self._pairs() if _CANNOT_RUN.isdisjoint(found)]

    def _pairs(self) -> list[tuple[Task, dict[Finding, str]]]:
        return list(zip(self.tasks, self.findings, strict=True))


def audit_tasks(
    tasks: Sequence[Task],
    scorer: Scorer,
    *,
    advance: Callable[[int], None] = lambda count: None,
    step: int = _TASKS_A_STEP,
    **options: Any,
) -> AuditReport:
    """`advance` is told of each `step` tasks done. `options` are those of `POST /audit`."""
    findings: list[dict[Finding, str]] = []
    for start in range(0, len(tasks), step):
        some = tasks[start : start + step]
        findings += scorer.audit([task.gold() for task in some], **options)
        advance(len(some))
    _mark_duplicates(tasks, findings, scorer)
    return AuditReport(tasks, findings)


def _mark_duplicates(
    tasks: Sequence[Task], findings: list[dict[Finding, str]], scorer: Scorer
) -> None:
    """Of tasks that ask the same, the first usable one stays."""
    first_asked: dict[object, int] = {}
    rivals = []
    for index in sorted(range(len(tasks)), key=lambda at: not NOTES.issuperset(findings[at])):
        task = tasks[index]
        key = (task.database, task.wording(), plain_wording(task.evidence or ""), task.system)
        first = first_asked.setdefault(key, index)
        if first != index and task.question:
            findings[index][Finding.DUPLICATE] = f"same question as {tasks[first].source}"
            if task.gold() != tasks[first].gold() and _CANNOT_RUN.isdisjoint(findings[index]):
                rivals.append((first, index))
    for first, second in _disagreeing(rivals, tasks, scorer):
        for one, other in ((first, second), (second, first)):
            detail = f"same question as {tasks[other].source}, with another answer"
            findings[one][Finding.CONFLICTING_GOLD] = detail


def _disagreeing(
    rivals: list[tuple[int, int]], tasks: Sequence[Task], scorer: Scorer
) -> Iterator[tuple[int, int]]:
    items = {}
    for pair in rivals:
        gold, other = (tasks[at] for at in pair)
        if not other.golds:
            gold, other = other, gold
        if other.golds:
            items[pair] = gold.item(sql=other.golds[0])
        elif Counter(gold.gold_rows) != Counter(other.gold_rows):
            yield pair
    results = scorer.reward(list(items.values())).results if items else []
    for pair, result in zip(items, results, strict=True):
        if result.status is Status.MISMATCH:
            yield pair
