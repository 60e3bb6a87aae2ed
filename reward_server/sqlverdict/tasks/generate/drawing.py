"""Draws queries of each shape, and keeps those that can teach, until there are enough."""

import heapq
import math
import re
import time
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from sqlverdict.client.scorer import Scorer
from sqlverdict.sql.statement import QUOTED, without_comments
from sqlverdict.tasks.generate.conditions import UnfitError
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.english import sentence
from sqlverdict.tasks.generate.screening import faults_of
from sqlverdict.tasks.generate.shapes import Shape
from sqlverdict.tasks.generate.shapes.parts import MOST_ROWS, Query
from sqlverdict.tasks.records import plain_wording

PHRASINGS = 4
#: At least this share has a join, where the keys allow.
JOIN_SHARE = 0.2
# A shape is given up after this many draws in a row with nothing new, or this many unfit golds.
_MOST_IDLE_DRAWS = 150
_MOST_FAULTS = 60
# Small, so that on a slow database a time limit is soon noticed.
_LARGEST_BATCH = 64
_OUTSIDE_TEXT = re.compile(r"('[^']*')|\s+|[^'\s]+")
_EFFORT = {"AND": 1, "OR": 1, "WHERE": 1, "JOIN": 2, "GROUP": 2, "HAVING": 2, "ORDER": 2}
_EFFORT |= {"CASE": 4, "SELECT": 4, "OVER": 6}


@dataclass(frozen=True)
class GeneratedTask:
    db_id: str
    gold_sql: str
    #: The question, and then other ways to ask it.
    phrasings: tuple[str, ...]
    shape: str
    #: Where the query comes from: `schema`, `log` or `model`.
    origin: str = "schema"
    #: A model wrote the question, and perhaps the query.
    model_written: bool = False
    #: The question is the user's own, and no model rewords it.
    is_users: bool = False

    @property
    def question(self) -> str:
        return self.phrasings[0]

    @property
    def has_join(self) -> bool:
        return "JOIN" in self._keywords

    @property
    def _keywords(self) -> list[str]:
        return (
            re.sub(QUOTED, " ", without_comments(self.gold_sql)).upper().replace("(", " ").split()
        )

    @property
    def difficulty(self) -> str:
        """By its clauses. The first SELECT is free."""
        effort = sum(_EFFORT.get(word, 0) for word in self._keywords) - _EFFORT["SELECT"]
        return "easy" if effort < 3 else "medium" if effort < 6 else "hard"


@dataclass
class Collection:
    """One database's tasks. No two share a gold or a question."""

    scorer: Scorer
    db: Database
    seed: int
    advance: Callable[[int], None]
    #: By `time.monotonic`.
    deadline: float = math.inf
    tasks: list[GeneratedTask] = field(default_factory=list)
    _golds: set[str] = field(default_factory=set)
    _questions: set[str] = field(default_factory=set)
    _kept: Counter[str] = field(default_factory=Counter)
    _faults: Counter[str] = field(default_factory=Counter)
    _joins: int = 0
    _spent: set[str] = field(default_factory=set)
    _streams: dict[str, Random] = field(default_factory=dict)

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError

    def is_new(self, sql: str) -> bool:
        """True only the first time."""
        key = _OUTSIDE_TEXT.sub(
            lambda found: found[1] or found[0].strip().lower(), without_comments(sql)
        )
        is_new = key not in self._golds
        self._golds.add(key)
        return is_new

    def unasked(self, phrasings: Sequence[str]) -> tuple[str, ...]:
        """Those that no task has yet, which are then taken."""
        new = {plain_wording(text): text for text in phrasings}
        new = {key: text for key, text in new.items() if key not in self._questions}
        self._questions.update(new)
        return tuple(new.values())

    def add(self, shape: str, query: Query, origin: str, model_written: bool = False) -> bool:
        rng = Random(f"{self.seed} {query.sql}")
        tries = dict.fromkeys(sentence(query.question, rng) for _ in range(2 * PHRASINGS))
        phrasings = self.unasked(list(tries)[:PHRASINGS])
        if phrasings:
            task = GeneratedTask(
                self.db.db_id, query.sql, phrasings, shape, origin, model_written, query.is_users
            )
            self.tasks.append(task)
            self._kept[shape] += 1
            self._joins += task.has_join
            self.advance(1)
        return bool(phrasings)

    def fill(self, shapes: Sequence[Shape], total: int, origin: str = "schema") -> None:
        """Up to `total` tasks in all. The shape that is furthest behind its share goes next."""
        most_rows = MOST_ROWS if origin == "schema" else None
        joining = [shape for shape in shapes if shape.always_joins]
        while (wanted := min(total - len(self.tasks), _LARGEST_BATCH)) > 0:
            self.check_time()
            owed = math.ceil(total * JOIN_SHARE) - self._joins
            free = min(wanted, total - len(self.tasks) - owed)
            drafts = self._drafts(shapes, free) if free > 0 else self._drafts(joining, wanted)
            drafts = drafts or self._drafts(shapes, wanted)
            if not drafts:
                return
            faults = faults_of(self.scorer, self.db.db_id, [q.sql for _, q in drafts], most_rows)
            for (name, query), fault in zip(drafts, faults, strict=True):
                is_kept = not fault and self.add(name, query, origin)
                self._faults[name] = 0 if is_kept else self._faults[name] + 1
                if self._faults[name] >= _MOST_FAULTS:
                    self._spent.add(name)

    def _drafts(self, shapes: Sequence[Shape], count: int) -> list[tuple[str, Query]]:
        queue = [
            ((self._kept[shape.name] + self._head_start(shape)) / shape.weight, at)
            for at, shape in enumerate(shapes)
            if shape.name not in self._spent
        ]
        heapq.heapify(queue)
        drafts: list[tuple[str, Query]] = []
        while queue and len(drafts) < count:
            behind, at = heapq.heappop(queue)
            shape = shapes[at]
            if query := self._draw(shape):
                drafts.append((shape.name, query))
                heapq.heappush(queue, (behind + 1 / shape.weight, at))
            else:
                self._spent.add(shape.name)
        return drafts

    def _head_start(self, shape: Shape) -> float:
        """Without it, every small set would have the same few shapes."""
        return (
            zlib.crc32(f"{self.seed} {self.db.db_id} {shape.name}".encode(errors="replace")) / 2**32
        )

    def _draw(self, shape: Shape) -> Query | None:
        if shape.name not in self._streams:
            self._streams[shape.name] = Random(f"{self.seed} {self.db.db_id} {shape.name}")
        for _ in range(_MOST_IDLE_DRAWS):
            try:
                query = shape.draw(self._streams[shape.name], self.db)
            except UnfitError:
                continue
            if self.is_new(query.sql):
                return query
        return None
