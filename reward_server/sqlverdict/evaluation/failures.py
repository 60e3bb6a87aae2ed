"""A model's wrong answers, grouped by what went wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlverdict.episodes import Ending
from sqlverdict.evaluation.records import TOO_LONG, group_of, outcomes
from sqlverdict.verdict import Cause, Status

_CUT_OFF = "cut_off"
#: Each group's name in JSON, and its words for people.
GROUPS = {
    _CUT_OFF: "cut off",
    TOO_LONG: "prompt too long",
    Ending.OUT_OF_TURNS.value: "out of turns",
    "no_sql": "no query",
    "no_answer": "no answer",
    "syntax": "syntax",
    "unknown_table": "unknown table",
    "unknown_column": "unknown column",
    "unknown_function": "unknown function",
    "error": "other error",
    "rejected": "not one read-only query",
    "timeout": "too slow",
    "limit": "over a limit",
    "columns": "wrong columns",
    "row_count": "wrong row count",
    "values": "wrong values",
    "row_order": "wrong order",
    "coincidence": "right by luck",
    "mismatch": "other result",
}
_OF_CAUSE: dict[object, str] = {
    Cause.COLUMN_COUNT: "columns",
    Cause.COLUMN_ORDER: "columns",
    Cause.GUESSES: "columns",
    Cause.NUMBER_TYPE: "values",
} | {cause: cause.value for cause in Cause if cause in GROUPS}
_IN_AN_EXAMPLE = ("id", "db_id", "question", "gold_sql", "sql", "completion", "detail")


@dataclass(frozen=True)
class Failures:
    cause: str
    #: Wrong answers, so with several samples a task can be here more than once.
    records: Sequence[Mapping[str, Any]]

    @property
    def title(self) -> str:
        return GROUPS.get(self.cause, self.cause)

    def examples(self, count: int) -> list[Mapping[str, Any]]:
        """Of different tasks, spread over the set: files are often sorted by database."""
        tasks = outcomes(self.records)
        count = min(count, len(tasks))
        return [tasks[at * len(tasks) // count].samples[0] for at in range(count)]

    def count_by(self, field: str) -> dict[str, int]:
        return dict(Counter(group_of(r, field) for r in self.records if r.get(field)).most_common())

    def as_json(self, examples: int) -> dict[str, Any]:
        return {
            "count": len(self.records),
            "by_database": self.count_by("db_id"),
            "by_difficulty": self.count_by("difficulty"),
            "examples": [
                {key: one[key] for key in _IN_AN_EXAMPLE if key in one}
                for one in self.examples(examples)
            ],
        }


def cause_of(record: Mapping[str, Any]) -> str:
    """A key of `GROUPS`, for a wrong answer. Being cut off explains whatever else is wrong."""
    if record.get("cut_off"):
        return _CUT_OFF
    if record.get("ending") == Ending.OUT_OF_TURNS:
        return Ending.OUT_OF_TURNS.value
    status = str(record["status"])
    is_general = status in (Status.MISMATCH, Status.ERROR)
    return _OF_CAUSE.get(record.get("cause"), status) if is_general else status


def failures(records: Iterable[Mapping[str, Any]]) -> list[Failures]:
    """The largest group first. A task that is at fault is no failure of the model."""
    groups: defaultdict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for task in outcomes(records):
        for record in () if task.is_task_fault else task.samples:
            if record["status"] != Status.MATCH:
                groups[cause_of(record)].append(record)
    return [Failures(*one) for one in sorted(groups.items(), key=lambda g: (-len(g[1]), g[0]))]
