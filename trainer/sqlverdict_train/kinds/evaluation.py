"""A model's answers to a held-out set, judged and written as they come."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Self

from sqlverdict import Client
from sqlverdict.evaluation.generator import Answered, Generator
from sqlverdict.evaluation.journal import Journal
from sqlverdict.evaluation.record_file import RecordFile
from sqlverdict.evaluation.records import LEFT_OUT
from sqlverdict_train.config import EpisodeTable
from sqlverdict_train.kinds.answering import Answering
from sqlverdict_train.kinds.base import Record, TaskKind
from sqlverdict_train.kinds.grading import judge
from sqlverdict_train.kinds.held_out import HeldOut

#: How long an interrupted evaluation waits for the verdicts on the answers that it has.
_LAST_VERDICTS_S = 1.0


@dataclass(frozen=True)
class Evaluation:
    kind: TaskKind[Any, Any]
    tasks: HeldOut
    client: Client | None
    #: The keywords of `judge`.
    options: Mapping[str, Any]
    journal: Journal
    samples: int = 1
    temperature: float = 0.0
    episodes: EpisodeTable = field(default_factory=EpisodeTable)

    def run(
        self,
        generator: Generator,
        earlier: Mapping[int, Any],
        file: RecordFile,
        advance: Callable[[int], None],
        label: str = "",
    ) -> None:
        """Ask for all that is not among the `earlier` replies, and add every record to `file`."""
        rest = [at for at in range(len(self.tasks.examples)) if at not in earlier]
        left_out = [record | self._rule for record in self.tasks.left_out]
        # `file` keeps what it held until there is an answer, and is never replaced by less.
        if has_begun := bool(earlier):
            file.add(left_out + self._records(list(earlier.items())))

        def write(records: Sequence[Record], tasks: int) -> None:
            file.add(records)
            advance(tasks)

        answering = Answering.through(self.client, generator, self.episodes)
        examples = [self.tasks.examples[at] for at in rest]
        with _Judging(self._records, write) as judging:
            for at, replies in answering.stream(examples, self.samples, self.temperature, label):
                if not has_begun:  # Or a later command would mix these with what --fresh disowned.
                    file.add(left_out)
                    has_begun = True
                self.journal.keep(rest[at], replies)
                judging.put((rest[at], replies))

    def _records(self, answers: Sequence[Answered]) -> list[Record]:
        examples = [self.tasks.examples[at] for at, replies in answers for _ in replies]
        replies = [reply for _, some in answers for reply in some]
        judged = iter(judge(self.client, examples, replies, **self.options))
        tasks = [
            [
                next(judged) | self._rule | {"fingerprint": self.journal.fingerprints[at]}
                for _ in some
            ]
            for at, some in answers
        ]
        answered = [samples for samples in tasks if samples[0]["completion"] is not None]
        if self.samples > 1:
            votable = [samples for samples in answered if samples[0]["status"] not in LEFT_OUT]
            winners = self.kind.vote(votable, self.client, self.options) if votable else []
            for samples, winner in zip(votable, winners, strict=True):
                for number, record in enumerate(samples):
                    record["voted"] = number == winner
            for samples in answered:
                for number, record in enumerate(samples):
                    record["sample"] = number
        # A prompt that was refused has one record, as has one that was never sent.
        return [
            one for some in tasks for one in (some[:1] if some[0]["completion"] is None else some)
        ]

    @property
    def _rule(self) -> Record:
        """So that `compare` can tell whether two files were judged alike."""
        keys = ("compare", "variants", "keep_distinct") if self.kind.needs_server else ()
        return {key: self.options[key] for key in keys if self.options.get(key)}


class _Judging:
    """On a thread, so that slow queries neither hold up the model nor run one at a time.

    An executor would make Ctrl-C wait for them, or for a reward server that is down.
    """

    def __init__(
        self,
        judge: Callable[[Sequence[Answered]], list[Record]],
        write: Callable[[Sequence[Record], int], None],
    ) -> None:
        self._judge, self._write = judge, write
        self._waiting: SimpleQueue[Answered | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="sqlverdict-judge", daemon=True)
        self._writing, self._is_wanted = threading.Lock(), True
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def put(self, answered: Answered) -> None:
        if self._error:
            raise self._error
        self._waiting.put(answered)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._waiting.put(None)
        try:
            is_interrupted = isinstance(error, KeyboardInterrupt | SystemExit)
            self._thread.join(_LAST_VERDICTS_S if is_interrupted else None)
        finally:
            with self._writing:
                self._is_wanted = False
        if self._error and not error:
            raise self._error

    def _work(self) -> None:
        is_last = False
        while not is_last and self._is_wanted:
            batch = [self._waiting.get() for _ in range(self._waiting.qsize() or 1)]
            is_last, answers = batch[-1] is None, list(filter(None, batch))
            try:
                records = self._judge(answers)
                with self._writing:
                    if self._is_wanted and answers:
                        self._write(records, len(answers))
            except Exception as error:
                self._error = error
                return
