"""A model's replies to examples: single answers, or whole episodes where those are switched on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from sqlverdict import Client
from sqlverdict.episodes import Probe, run_probes
from sqlverdict.evaluation.episodes import Execute, stream_episodes
from sqlverdict.evaluation.generator import Answered, Generator, Reply
from sqlverdict.protocol import Database, ExecuteResponse
from sqlverdict.tasks.prompts import Messages
from sqlverdict_train.config import EpisodeTable
from sqlverdict_train.kinds import SQL, kind_of
from sqlverdict_train.kinds.base import Example, database_in, required


@dataclass(frozen=True)
class Answering:
    generator: Generator
    episodes: EpisodeTable
    execute: Execute

    @classmethod
    def through(cls, client: Client | None, generator: Generator, episodes: EpisodeTable) -> Self:
        def execute(probes: Sequence[Probe]) -> list[ExecuteResponse]:
            return run_probes(required(client), probes, episodes) if probes else []

        return cls(generator, episodes, execute)

    def greedy(self, examples: Sequence[Example], label: str = "") -> list[Reply]:
        found = dict(self.stream(examples, label=label))
        return [found[at][0] for at in range(len(examples))]

    def stream(
        self, examples: Sequence[Example], n: int = 1, temperature: float = 0.0, label: str = ""
    ) -> Iterator[Answered]:
        prompts, db_ids = [one["prompt"] for one in examples], list(map(database_of, examples))
        return self.stream_prompts(prompts, db_ids, n, temperature, label)

    def stream_prompts(
        self,
        prompts: Sequence[Messages],
        db_ids: Sequence[Database | None],
        n: int,
        temperature: float,
        label: str,
    ) -> Iterator[Answered]:
        if not (self.episodes.enabled and any(db_ids)):
            return self.generator.stream(prompts, n, temperature, label)
        return stream_episodes(
            self.generator, prompts, db_ids, self.episodes, self.execute, n, temperature, label
        )


def database_of(example: Example) -> Database | None:
    """What the model may query. A task of another kind has none, and gets a single turn."""
    return database_in(example) if kind_of(example) == SQL.name else None
