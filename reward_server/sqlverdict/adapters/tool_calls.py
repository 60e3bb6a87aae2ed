"""What the frameworks that run an episode as tool calls share: TRL and verl."""

import asyncio
from dataclasses import dataclass, field
from typing import NoReturn

from sqlverdict.client.scorer import Scorer
from sqlverdict.episodes import Episode, EpisodeSettings, arun_probes, observation_text
from sqlverdict.errors import SqlVerdictError
from sqlverdict.protocol import Database, ExecuteResponse

NO_PROBES_LEFT = "Nothing was run, as no queries are left. Give your answer in solution tags."
NOT_A_QUERY = "Error: give one SQL query, as text, in the argument `query`."


class FailedCall:
    """A tool's result that raises when it is read.

    Both frameworks catch what a tool raises, show it to the model and train on. They read the
    result outside that handler, so this is how an outage stops the step.
    """

    def __init__(self, error: SqlVerdictError) -> None:
        self._error = error

    def __str__(self) -> NoReturn:
        raise self._error

    @property
    def text(self) -> NoReturn:
        raise self._error


@dataclass
class _Batch:
    probes: list[tuple[Database, str]] = field(default_factory=list)
    results: "asyncio.Task[list[ExecuteResponse]]" = field(init=False)


#: Those that have not been sent yet.
_open_batches: dict[tuple[object, ...], _Batch] = {}


async def probe(scorer: Scorer, db_id: Database, sql: str, settings: EpisodeSettings) -> str:
    """The query's observation. Calls that are started together go out as one batch."""
    key = (asyncio.get_running_loop(), scorer, settings)

    async def send() -> list[ExecuteResponse]:
        # A new task runs after those that are ready, so their probes have been added by now.
        return await arun_probes(scorer, _open_batches.pop(key).probes, settings)

    if (batch := _open_batches.get(key)) is None:
        batch = _open_batches[key] = _Batch()
        batch.results = asyncio.create_task(send())
    at = len(batch.probes)
    batch.probes.append((db_id, sql))
    # One caller's cancellation must not take the others' results with it.
    return observation_text((await asyncio.shield(batch.results))[at], settings)


def final_answer(last_turn: str) -> str:
    """The completion to judge: empty, and so `no_sql`, unless the turn gives a `<solution>`."""
    episode = Episode("", EpisodeSettings(max_turns=1))
    episode.act(last_turn)
    return episode.solution
