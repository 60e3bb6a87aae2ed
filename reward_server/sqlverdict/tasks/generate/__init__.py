"""Writes tasks for a database: from its schema and values, from a log, and with a model."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from random import Random

from sqlverdict.client.scorer import Scorer
from sqlverdict.errors import SqlVerdictError
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.drawing import Collection, GeneratedTask
from sqlverdict.tasks.generate.logged_shapes import add_logged
from sqlverdict.tasks.generate.model_written import Ask, ModelWriter
from sqlverdict.tasks.generate.query_log import QueryLog
from sqlverdict.tasks.generate.shapes import SHAPES

__all__ = ["GeneratedTask", "Generation", "generate_tasks"]

#: Given a label and a total, it yields a function to call with each amount done.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

LOG_SHARE = 0.5
MODEL_SHARE = 0.25


@dataclass
class Generation:
    tasks: list[GeneratedTask] = field(default_factory=list)
    #: The databases in which no table has a row.
    empty: list[str] = field(default_factory=list)
    #: What became of the model's replies.
    model_counts: Counter[str] = field(default_factory=Counter)
    #: What stopped the model part of the way. The tasks are whole, and fewer are the model's.
    outage: SqlVerdictError | None = None
    is_out_of_time: bool = False
    is_interrupted: bool = False


def _unseen(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda count: None)


def generate_tasks(
    scorer: Scorer,
    db_ids: Sequence[str],
    count: int,
    *,
    seed: int = 0,
    log: QueryLog | None = None,
    log_share: float = LOG_SHARE,
    exclude: Sequence[str] = (),
    ask: Ask | None = None,
    max_seconds: float = math.inf,
    progress: Progress = _unseen,
) -> Generation:
    """Up to `count` tasks, shared evenly among the databases. A `log` is for the first.

    Neither Ctrl-C nor `max_seconds` loses the tasks that were made until then.
    """
    made, model, deadline = Generation(), ask and _Model(ask), time.monotonic() + max_seconds
    collections: list[Collection] = []
    try:
        with progress("generating", count) as advance:
            for db in (Database(scorer, db_id, exclude) for db_id in db_ids):
                made.empty += [db.db_id] * (not db.tables)
                collections += [Collection(scorer, db, seed, advance, deadline)] * bool(db.tables)
            writers = [ModelWriter(one, model, made.model_counts) for one in collections if model]
            if log and collections:
                word = writers[0].word if writers else None
                add_logged(collections[0], log, count, round(count * log_share), word)
            if not (log and log_share == 1):
                _draw_and_write(collections, writers, count)
        with progress("rewording", sum(len(one.tasks) for one in collections)) as advance:
            for writer in writers:
                writer.reword(advance)
    except TimeoutError:
        made.is_out_of_time = True
    except KeyboardInterrupt:
        made.is_interrupted = True
    made.tasks = [task for one in collections for task in one.tasks]
    Random(f"{seed} order").shuffle(made.tasks)
    made.outage = model.outage if model else None
    return made


def _draw_and_write(collections: list[Collection], writers: list[ModelWriter], count: int) -> None:
    """The model comes second, since it is shown examples. What it cannot write is drawn."""
    _share_out(collections, count - int(count * MODEL_SHARE) * bool(writers))
    for at, writer in enumerate(writers):
        left = count - sum(len(one.tasks) for one in collections)
        writer.write(left // (len(writers) - at))
    _share_out(collections, count)


def _share_out(collections: list[Collection], total: int) -> None:
    """What a small database cannot give, the others make up."""
    while collections and (left := total - sum(len(one.tasks) for one in collections)) > 0:
        share, extra = divmod(left, len(collections))
        able = []
        for at, one in enumerate(collections):
            goal = len(one.tasks) + share + (at < extra)
            one.fill(SHAPES, goal)
            if len(one.tasks) == goal:
                able.append(one)
            else:
                total -= len(one.tasks)
        collections = able


class _Model:
    """After a failure it answers nothing, so that what it has written is not lost."""

    def __init__(self, ask: Ask) -> None:
        self._ask, self._has_answered = ask, False
        self.outage: SqlVerdictError | None = None

    def __call__(self, prompts: Sequence[list[dict[str, str]]], temperature: float) -> list[str]:
        if prompts and not self.outage:
            try:
                replies = self._ask(prompts, temperature)
            except SqlVerdictError as error:
                if not self._has_answered:
                    raise
                self.outage = error
            else:
                self._has_answered = True
                return replies
        return [""] * len(prompts)
