"""Held-out tasks that share a question or a gold with a training task, and so flatter a model."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from pydantic import BaseModel

from sqlverdict.tasks.records import plain_wording
from sqlverdict_train.kinds import KINDS, kind_of
from sqlverdict_train.kinds.base import SFT_SET, Example
from sqlverdict_train.kinds.sets import set_names
from sqlverdict_train.run_folder.layout import RunFolder

Shared = Literal["question", "gold"]

_TRAINING_SETS = ("train", SFT_SET)
_MOST_NAMED = 5
_MOST_CHARACTERS = 100
_TOKEN = re.compile(r"\w+|\S")


class Twin(BaseModel):
    """The first training task with the same question, or the same gold."""

    set: str
    #: In `tasks/SET.jsonl`, from 1.
    line: int
    question: str


class Overlap(BaseModel):
    """A held-out task, and a line of `overlap.jsonl`."""

    set: str
    line: int
    set_size: int
    db_id: str
    question: str
    shares: dict[Shared, Twin]


def find_overlap(folder: RunFolder) -> list[Overlap]:
    """Among the tasks that the run uses, after its audit and any sampling."""
    sets = {name: folder.examples(name) for name in set_names(folder.recipe)}
    trained: dict[object, Twin] = {}
    for name in _TRAINING_SETS:
        for line, example in enumerate(sets.pop(name, []), 1):
            twin = Twin(set=name, line=line, question=example["question"])
            for key in _keys(example):
                trained.setdefault(key, twin)
    return [
        Overlap(
            set=name,
            line=line,
            set_size=len(examples),
            db_id=example["db_id"],
            question=example["question"],
            shares=shares,
        )
        for name, examples in sets.items()
        for line, example in enumerate(examples, 1)
        if (shares := {key[0]: trained[key] for key in _keys(example) if key in trained})
    ]


def _keys(example: Example) -> Iterator[tuple[Shared, str, str, str]]:
    kind = kind_of(example)
    texts: list[tuple[Shared, str]] = [("question", example["question"])]
    texts += [("gold", gold) for gold in KINDS[kind].golds(example)]
    for part, text in texts:
        # By token, so that `count( * )` is `count(*)`.
        if tokens := _TOKEN.findall(plain_wording(text).rstrip("; ")):
            yield part, kind, example["db_id"], " ".join(tokens)


def describe_overlap(found: Iterable[Overlap]) -> list[str]:
    """For each held-out set, its counts and then its first few tasks."""
    by_set: dict[str, list[Overlap]] = {}
    for one in found:
        by_set.setdefault(one.set, []).append(one)
    return [_describe_set(name, tasks) for name, tasks in by_set.items()]


def _describe_set(name: str, tasks: Sequence[Overlap]) -> str:
    counts = Counter(part for task in tasks for part in task.shares)
    lines = [
        f"{len(tasks)} of the {tasks[0].set_size} held-out tasks of {name} share a question "
        f"({counts['question']}) or a gold ({counts['gold']}) with the training set, so accuracy "
        "on them may be memory:"
    ]
    # The same question is the worse of the two.
    for task in sorted(tasks, key=lambda task: "question" not in task.shares)[:_MOST_NAMED]:
        where = f"{_short(task.db_id)}: " if task.db_id else ""
        same = f"same {' and '.join(task.shares)}"
        if "question" not in task.shares:
            same += f" as: {_short(task.shares['gold'].question)}"
        lines.append(f"  {where}{_short(task.question)} ({same})")
    if len(tasks) > _MOST_NAMED:
        lines.append(f"  and {len(tasks) - _MOST_NAMED} more")
    return "\n".join(lines)


def _short(text: str) -> str:
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return line if len(line) <= _MOST_CHARACTERS else f"{line[: _MOST_CHARACTERS - 3]}..."
