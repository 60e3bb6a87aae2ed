"""A judged completion as `--out` and a run's `eval/` folder hold it, and the tasks that they make.

Only `status` is required. `index` is the task's position in its file; records that share one are
samples of one task, and the one that won their vote has `voted`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from sqlverdict.protocol import Result
from sqlverdict.tasks.formats.text import fields_of
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import TASK_FAULTS, Status

Record = dict[str, Any]

#: The status of a task whose prompt did not fit the model. It is no verdict of the server's.
TOO_LONG = "too_long"
#: Why a task may be missing from `accuracy`.
LEFT_OUT = {
    TOO_LONG: "a prompt too long for the model",
    Status.GOLD_ERROR.value: "a gold that cannot run",
    Status.UNKNOWN_DB.value: "an unknown database",
}
_VERDICT = {"status", "reward", "sql", "detail", "cause", "variants_checked", "counterexample"}


def task_id(index: int, task: Task) -> str | int:
    """Its own `question_id` or `id`, or else its position from 0."""
    fields = fields_of(dict(task.record))
    own = fields.get("question_id", fields.get("id", ""))
    return index if own == "" else own if type(own) is int else str(own).strip()


def group_of(record: Mapping[str, Any], field: str) -> str:
    """Tasks with their own schemas count as one database, or each would have a line."""
    return re.sub(r"^db_sql-[0-9a-f]{16}$", "db_sql", str(record.get(field) or ""))


def task_fields(index: int, task: Task) -> Record:
    return {
        "index": index,
        "id": task_id(index, task),
        "db_id": task.db_id,
        "question": task.question,
        "difficulty": task.difficulty,
        **task.gold_field(),
    }


def verdict_fields(result: Result) -> Record:
    """Judge with `explain`, or the record has no `cause`."""
    return result.model_dump(mode="json", include=_VERDICT, exclude_unset=True)


@dataclass(frozen=True)
class Outcome:
    """One task's samples."""

    samples: Sequence[Mapping[str, Any]]

    @property
    def left_out(self) -> str | None:
        """A key of `LEFT_OUT`, if the task could not be scored."""
        found = (one["status"] for one in self.samples if one["status"] in LEFT_OUT)
        return min(found, key=lambda status: status not in TASK_FAULTS, default=None)

    @property
    def is_task_fault(self) -> bool:
        """No model could have got it right. A prompt that is too long is the model's fault."""
        return self.left_out in TASK_FAULTS

    @property
    def right(self) -> int:
        return 0 if self.left_out else sum(one["status"] == Status.MATCH for one in self.samples)

    @property
    def share(self) -> Fraction:
        return Fraction(self.right, len(self.samples))

    @property
    def vote_is_right(self) -> bool:
        won = (one["status"] == Status.MATCH for one in self.samples if one.get("voted"))
        return not self.left_out and any(won)


def outcomes(records: Iterable[Mapping[str, Any]]) -> list[Outcome]:
    tasks: defaultdict[object, list[Mapping[str, Any]]] = defaultdict(list)
    for at, record in enumerate(records):
        index = record.get("index")
        # A run's set can hold several kinds of task, each counted from 0.
        tasks[at if index is None else (record.get("kind"), index)].append(record)
    return list(map(Outcome, tasks.values()))
