"""Holds out some generated tasks, and writes them all as a task file's records."""

from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from random import Random
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.tasks.generate.drawing import GeneratedTask
from sqlverdict.tasks.generate.shapes import SHAPES

TEST_SHARE = 0.2


def held_out_tasks(tasks: Sequence[GeneratedTask], share: float, seed: int) -> list[bool]:
    """The same share of each shape, as nearly as may be."""
    order = Random(f"{seed} split").sample(range(len(tasks)), len(tasks))
    order.sort(key=lambda at: tasks[at].shape)
    held = [False] * len(tasks)
    for place, at in enumerate(order):
        held[at] = round((place + 1) * share) > round(place * share)
    return held


def held_out_shapes(tasks: Sequence[GeneratedTask], share: float, seed: int) -> set[str]:
    """Whole shapes, with about this share of the tasks between them. One stays for training."""
    sizes = Counter(task.shape for task in tasks)
    chosen, room = set(), share * len(tasks)
    for shape in Random(f"{seed} shapes").sample(sorted(sizes), len(sizes))[1:]:
        if sizes[shape] <= room:
            chosen.add(shape)
            room -= sizes[shape]
    if share and not chosen and len(sizes) > 1:
        chosen.add(min(sizes, key=sizes.__getitem__))
    return chosen


def check_shapes(names: Collection[str]) -> None:
    known = ["model", *(shape.name for shape in SHAPES)]
    for name in names:
        if name not in known and not name.startswith("log_line_"):
            close = get_close_matches(name, known, n=5, cutoff=0)
            raise InputError(
                f"--hold-out {name}: there is no such shape; the nearest are {', '.join(close)}"
            )


def task_records(
    tasks: Sequence[GeneratedTask], held: Sequence[bool], phrasings: int = 1
) -> list[dict[str, Any]]:
    """With several `phrasings`, a training task has a record for each."""
    return [
        {
            "db_id": task.db_id,
            "question": question,
            "gold_sql": task.gold_sql,
            "split": "test" if is_held else "train",
            "shape": task.shape,
            "difficulty": task.difficulty,
            "origin": task.origin,
            "model_written": task.model_written and question == task.question,
            "paraphrases": [other for other in task.phrasings if other != question],
        }
        for task, is_held in zip(tasks, held, strict=True)
        for question in task.phrasings[: 1 if is_held else phrasings]
    ]
