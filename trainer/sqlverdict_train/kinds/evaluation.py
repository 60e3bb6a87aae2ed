"""A model's answers to a held-out set, judged and written as they come."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from sqlverdict import Client
from sqlverdict.evaluation.generator import Answered, Generator
from sqlverdict.evaluation.journal import Journal
from sqlverdict.evaluation.record_file import RecordFile
from sqlverdict.evaluation.records import LEFT_OUT
from sqlverdict_train.kinds.base import Record, TaskKind
from sqlverdict_train.kinds.grading import judge
from sqlverdict_train.kinds.held_out import HeldOut

log = logging.getLogger(__name__)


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
        # These go in with the first answers, so that `file` is never replaced by less than it had.
        first = [record | self._rule for record in self.tasks.left_out]
        if earlier:
            file.add(first + self._records(list(earlier.items())))
            first.clear()
        waiting: SimpleQueue[Answered] = SimpleQueue()

        def judge_waiting() -> None:
            answers = [waiting.get() for _ in range(waiting.qsize())]
            if answers:
                file.add(first + self._records(answers))
                first.clear()
                advance(len(answers))

        prompts = [self.tasks.examples[at]["prompt"] for at in rest]
        judging: list[Future[None]] = []
        # On a thread, so that slow queries neither hold up the model nor run one at a time.
        with ThreadPoolExecutor(1) as judges:
            for at, replies in generator.stream(prompts, self.samples, self.temperature, label):
                self.journal.keep(rest[at], replies)
                waiting.put((rest[at], replies))
                judging.append(judges.submit(judge_waiting))
                while judging and judging[0].done():
                    if error := judging.pop(0).exception():
                        judges.shutdown(cancel_futures=True)
                        raise error
            try:
                for work in judging:
                    work.result()
            finally:
                judges.shutdown(cancel_futures=True)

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
