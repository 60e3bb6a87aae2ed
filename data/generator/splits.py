"""Deals each shape's golds out to the splits, then words the questions."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from random import Random
from typing import NamedTuple

from data.generator.screening import teaches
from data.generator.shape import Filling, Language, Shape
from data.generator.shapes import SEEN, UNSEEN
from data.generator.slots import Slots

# Tasks per shape. Held-out splits are dealt first, so that it is train that repeats a gold (in
# the other language) when a shape has too few.
SEEN_QUOTAS = {"test": 8, "validation": 5, "train": 40}
UNSEEN_QUOTAS = {"test_unseen": 20}
LANGUAGES: tuple[Language, ...] = ("en", "zh")
# The default recipe's: SFT gets one query a shape, and GRPO what is left, up to its quota.
ENGLISH_QUOTAS = {"en_test": 15, "en_validation": 10, "en_sft": 1, "en_train": 40}
_FEWEST_ENGLISH_GOLDS = 50
_LONGEST_ENGLISH_SQL = 120


@dataclass(frozen=True)
class Task:
    id: str
    db_id: str
    question: str
    gold_sql: str
    language: Language
    shape: str


class _Draft(NamedTuple):
    """A task before the shuffle gives it its number."""

    question: str
    gold_sql: str
    language: Language
    shape: str


def make_splits(db: sqlite3.Connection, slots: Slots, seed: int) -> dict[str, list[Task]]:
    drafts: dict[str, list[_Draft]] = {}
    for shapes, quotas in ((SEEN, SEEN_QUOTAS), (UNSEEN, UNSEEN_QUOTAS)):
        for position, shape in enumerate(shapes):
            # A stream per shape: editing one shape leaves the others' golds where they were.
            rng = Random(f"{seed} {shape.name}")
            fillings = _teaching_fillings(db, shape, slots, rng)
            for split, quota in quotas.items():
                dealt = list(islice(fillings, quota))
                if len(dealt) * len(LANGUAGES) < quota:
                    raise ValueError(
                        f"{shape.name} has {len(dealt)} usable golds left for {quota} {split} "
                        "tasks: give its slots more values"
                    )
                # An odd quota favours the language that starts, so shapes take turns.
                first_turn = position + len(LANGUAGES) * rng.randrange(len(shape.en))
                drafts.setdefault(split, []).extend(_word(shape, dealt, quota, first_turn))
    for shape in SEEN:
        for split, some in _english_drafts(db, shape, slots, seed).items():
            drafts.setdefault(split, []).extend(some)
    return {split: _shuffled(split, drafts[split], seed) for split in drafts}


def _english_drafts(
    db: sqlite3.Connection, shape: Shape, slots: Slots, seed: int
) -> dict[str, list[_Draft]]:
    """No gold twice, and no Chinese value. Nothing for a shape with few golds or long ones."""
    if len(shape.sql) > _LONGEST_ENGLISH_SQL:
        return {}
    # The same stream as the other splits', so that their held-out golds are held out here too.
    fillings = _teaching_fillings(db, shape, slots, Random(f"{seed} {shape.name}"))
    english = (one for one in fillings if shape.gold(one).isascii())
    dealt = list(islice(english, sum(ENGLISH_QUOTAS.values())))
    if len(dealt) < _FEWEST_ENGLISH_GOLDS:
        return {}
    drafts = (
        _Draft(shape.question(filling, "en", turn), shape.gold(filling), "en", shape.name)
        for turn, filling in enumerate(dealt)
    )
    return {split: list(islice(drafts, quota)) for split, quota in ENGLISH_QUOTAS.items()}


def _teaching_fillings(
    db: sqlite3.Connection, shape: Shape, slots: Slots, rng: Random
) -> Iterator[Filling]:
    names = shape.slots
    combinations = list(product(*(slots[name] for name in names)))
    rng.shuffle(combinations)
    for values in combinations:
        filling = dict(zip(names, values, strict=True))
        if teaches(db, shape.gold(filling)):
            yield filling


def _word(shape: Shape, fillings: list[Filling], quota: int, first_turn: int) -> Iterator[_Draft]:
    """Languages alternate and phrasings rotate, so that all get an equal share."""
    # An odd lap brings each gold round again in the other language. An even one is made to do
    # the same by starting the second lap one gold later.
    second_lap = fillings if len(fillings) % 2 else [*fillings[1:], fillings[0]]
    for turn, filling in enumerate([*fillings, *second_lap][:quota], first_turn):
        phrasing, side = divmod(turn, len(LANGUAGES))
        language = LANGUAGES[side]
        question = shape.question(filling, language, phrasing)
        yield _Draft(question, shape.gold(filling), language, shape.name)


def _shuffled(split: str, drafts: list[_Draft], seed: int) -> list[Task]:
    shuffled = Random(f"{seed} {split}").sample(drafts, len(drafts))
    return [Task(f"{split}-{n:04}", "shop", *draft) for n, draft in enumerate(shuffled, 1)]
