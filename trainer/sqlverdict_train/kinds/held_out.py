"""A held-out set, in which every task counts: it has an example, or a record of why not."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlverdict.evaluation.records import TOO_LONG
from sqlverdict.tasks.prompts import shrunk_steps
from sqlverdict_train.kinds import kind_of
from sqlverdict_train.kinds.base import Example, Record, TaskCounts, TaskKind
from sqlverdict_train.kinds.sets import ExampleMaker, count_shrunk

_LABELS = ("index", "id", "difficulty")


class HeldOut(NamedTuple):
    examples: list[Example]
    #: The tasks that no model is asked. They belong beside the judged examples' records.
    left_out: list[Record]
    counts: TaskCounts


def held_out(
    maker: ExampleMaker,
    name: str,
    tasks: Sequence[Any],
    kind: TaskKind[Any, Any],
    max_tasks: int = 0,
    seed: int = 0,
) -> HeldOut:
    """The sample is drawn first, so that every model gets the same, whatever fits its context."""
    indexes: Sequence[int] = range(len(tasks))
    if 0 < max_tasks < len(tasks):
        # Task files are often sorted by database, so a prefix would be a biased sample.
        indexes = random.Random(seed).sample(indexes, max_tasks)
    chosen, faults, findings = kind.faults(name, [tasks[i] for i in indexes], maker.context.client)
    labels = [
        {"kind": kind.name, "db_id": ""} | kind.labels(index, task)
        for index, task in zip(indexes, chosen, strict=True)
    ]
    left_out = {at: unanswered(*fault) for at, fault in faults.items()}
    runnable = [at for at in range(len(chosen)) if at not in faults]
    examples: list[Any] = []
    sized = maker.sized(name, kind, [chosen[at] for at in runnable])
    for at, (example, size) in zip(runnable, sized, strict=True):
        if size > maker.token_limit:
            why = f"the prompt has {size} tokens, and the limit is {maker.token_limit}"
            left_out[at] = unanswered(TOO_LONG, why)
        else:
            steps = ",".join(shrunk_steps(example["prompt"]))
            marks = {key: labels[at].get(key) for key in _LABELS}
            examples.append(example | marks | ({"shrunk": steps} if steps else {}))
    counts = TaskCounts(
        read=len(tasks),
        findings=findings,
        dropped=len(faults),
        too_long=len(left_out) - len(faults),
        used=len(examples),
    )
    counts = count_shrunk(counts, (one["prompt"] for one in examples))
    maker.announce(name, kind, "runnable", counts)
    return HeldOut(examples, [labels[at] | left_out[at] for at in sorted(left_out)], counts)


def task_of(example: Example) -> Record:
    """What an example's record starts with."""
    labels = {key: value for key, value in example.items() if key in (*_LABELS, "shrunk")}
    return labels | {
        "kind": kind_of(example),
        "question": example["question"],
        "db_id": example["db_id"],
    }


def unanswered(status: str, detail: str) -> Record:
    reward = 0.0 if status == TOO_LONG else None
    return {"completion": None, "status": status, "reward": reward, "detail": detail}
