"""`FILE:train` and `FILE:test`: a held-out set for those who have one task file."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import Columns
from sqlverdict.tasks.records import Task

log = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")

_SPELLINGS = dict.fromkeys(("dev", "val", "valid"), "validation") | {s: s for s in SPLITS}
_TEST_SHARE = 0.2


def take_split(tasks: Sequence[Task], split: str, columns: Columns, source: str) -> list[Task]:
    """A task's `split` column places it. Without one, its gold does, the same way every time."""
    if split not in SPLITS:
        raise InputError(f"{source}: a file's splits are {', '.join(SPLITS)}; name one of them")
    places = _places(tasks, [_stated_split(task, columns) for task in tasks])
    counts = ", ".join(f"{count:,} in {name}" for name, count in Counter(places).most_common())
    if split not in places:
        raise InputError(
            f"{source} holds no tasks (the file has {counts}); add tasks, or write {split} in a "
            "`split` column of some"
        )
    log.warning("%s: the file has %s", source, counts)
    return [task for task, place in zip(tasks, places, strict=True) if place == split]


def _stated_split(task: Task, columns: Columns) -> str | None:
    word = str(columns.pick(task.source, task.record).get("split", "")).strip().lower()
    if word and word not in _SPELLINGS:
        raise InputError(
            f"{task.source}: `split` is {word!r}; write {', '.join(SPLITS)}, or leave it empty"
        )
    return _SPELLINGS.get(word)


def _places(tasks: Sequence[Task], stated: list[str | None]) -> list[str]:
    draws = _draws(tasks)
    of_group = {draw: "test" if draw < _TEST_SHARE else "train" for draw in draws}
    fixed = {
        draw: split for draw, split in sorted(zip(draws, stated, strict=True), key=str) if split
    }
    of_group |= fixed
    # Chance must not leave a small file without one of the two.
    free = sorted(of_group.keys() - fixed.keys())
    for split, end in (("test", 0), ("train", -1)):
        if free and len(of_group) > 1 and split not in (*of_group.values(), *stated):
            of_group[free.pop(end)] = split
    return [split or of_group[draw] for draw, split in zip(draws, stated, strict=True)]


def _draws(tasks: Sequence[Task]) -> list[float]:
    """A number from 0 to 1 for each task, shared by all that a gold or a question links.

    Otherwise a test could ask, in other words, what training has taught.
    """
    lower: dict[float, float] = {}

    def lowest(draw: float) -> float:
        while draw in lower:
            draw = lower[draw]
        return draw

    draws = [_draw(task) for task in tasks]
    asked: dict[tuple[str, str], float] = {}
    for task, draw in zip(tasks, draws, strict=True):
        other = asked.setdefault((task.db_id, task.wording()), draw) if task.question else draw
        if len(linked := {lowest(draw), lowest(other)}) > 1:
            lower[max(linked)] = min(linked)
    return list(map(lowest, draws))


def _draw(task: Task) -> float:
    # Many unrelated questions have the same rows for an answer.
    text = "".join(task.golds[0].casefold().split()).rstrip(";") if task.golds else task.wording()
    digest = hashlib.sha256(text.encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48
