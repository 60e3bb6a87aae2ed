"""The episodes of one connection to `/ws`: a message in, a reply out."""

import asyncio
import copy
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from fastapi import WebSocket

from sqlverdict import protocol
from sqlverdict.episodes import Episode, EpisodeSettings, episode_instruction
from sqlverdict.episodes.probes import probe_request
from sqlverdict.episodes.turns import only_solutions
from sqlverdict.errors import InvalidRequestError, TaskFaultError
from sqlverdict.protocol.openenv import SqlObservation, SqlState
from sqlverdict.protocol.options import FrameworkOptions, is_gap
from sqlverdict.protocol.problems import validated
from sqlverdict.server.admission import Admission, Ticket
from sqlverdict.server.framework_routes import RolloutScorer
from sqlverdict.server.monitoring import Metrics
from sqlverdict.service import Json, Service
from sqlverdict.tasks.columns import Columns
from sqlverdict.tasks.labels import as_item, has_database, only_database, pay_fault, read_sample
from sqlverdict.tasks.prompts import Messages, PromptBuilder, PromptSettings
from sqlverdict.tasks.records import Task, make_task

T = TypeVar("T")

_COLUMNS = Columns(cure=lambda _: "rename one of its fields")
_TASK = '{"db_id": "shop", "question": "How many orders?", "gold_sql": "SELECT ..."}'
_LONGEST_ID = 255
# Reading more than this takes long enough to hold up the other clients.
_READ_IN_LOOP_CHARS = 1 << 14


@dataclass(frozen=True)
class _Running:
    """An episode with its task. It is replaced whole, so a step that fails changes nothing."""

    episode_id: str
    task: dict[str, Any]
    options: FrameworkOptions
    episode: Episode


class Session:
    def __init__(
        self,
        socket: WebSocket,
        service: Service,
        admission: Admission,
        metrics: Metrics,
        scorer: RolloutScorer,
    ) -> None:
        self._service, self._metrics, self._scorer = service, metrics, scorer
        self._new_ticket = partial(Ticket, socket, admission)
        #: Holds the bytes of the messages that the episode keeps.
        self._kept = self._new_ticket()
        self._running: _Running | None = None

    def close(self) -> None:
        self._kept.close()

    def state(self) -> Json:
        if (running := self._running) is None:
            return SqlState().model_dump()
        return SqlState(
            episode_id=running.episode_id,
            step_count=running.episode.turns,
            db_id=str(running.episode.db_id),
            done=running.episode.done,
            counts=running.episode.counts(),
        ).model_dump()

    async def reset(self, data: Json, size: int) -> Json:
        # After a reset that failed, a step must not be taken for the earlier task's.
        self._kept.close()
        self._running, self._kept = None, self._new_ticket()
        with self._admitted(size) as ticket:
            self._running, messages = await self._begin(data, ticket, size)
        return _observed(messages, None)

    async def step(self, data: Json, size: int) -> Json:
        if self._running is None:
            raise InvalidRequestError(
                f"this connection has no episode; send `reset` with a task such as {_TASK}. "
                "An episode does not outlast its connection, which --session-idle-s may have ended"
            )
        if self._running.episode.done:
            raise InvalidRequestError("the episode is done; send `reset` to begin another")
        with self._admitted(size) as ticket:
            self._running, reply = await self._advance(self._running, _turn_in(data), ticket)
        return reply

    @contextmanager
    def _admitted(self, size: int) -> Iterator[Ticket]:
        with closing(self._new_ticket()) as ticket:
            ticket.hold_items(1)
            ticket.hold_bytes(size)
            yield ticket
            self._kept.take_bytes_of(ticket)

    async def _begin(self, data: Json, ticket: Ticket, size: int) -> tuple[_Running, Messages]:
        if not data.keys() - {"seed", "episode_id"}:
            raise InvalidRequestError(f"reset: the server holds no tasks; send one, like {_TASK}")
        given = {name: data.get(name) for name in EpisodeSettings.model_fields}
        chosen = {name: value for name, value in given.items() if not is_gap(value)}
        settings = validated(EpisodeSettings, chosen, "reset: ")
        base = self._scorer.run_options(ticket)
        asked, task, options = await _read(size, partial(_task_in, data, base))
        self._metrics.log_warnings(options.warnings())
        if not has_database(task):
            listing = await self._service.databases(ticket.client)
            task["db_id"] = only_database(listing["databases"])
        database = as_item(task, "", "reset").database()
        wanted = protocol.DescribeRequest(**protocol.database_field(database))
        schema = protocol.DatabaseSchema(**await self._service.describe(wanted, ticket.client))
        instruction = episode_instruction(settings.max_turns)
        prompts = PromptBuilder(lambda _: schema, PromptSettings(system=instruction))
        messages = prompts.for_task(replace(asked, db_id=str(database)))
        name = str(data.get("episode_id") or uuid.uuid4())[:_LONGEST_ID]
        return _Running(name, task, options, Episode(database, settings)), messages

    async def _advance(self, before: _Running, text: str, ticket: Ticket) -> tuple[_Running, Json]:
        episode = copy.deepcopy(before.episode)
        after = replace(before, episode=episode)
        if (sql := await _read(len(text), partial(episode.act, text))) is not None:
            fields = probe_request([(episode.db_id, sql)], episode.settings)
            request = protocol.ExecuteBatchRequest(**fields)
            (result,) = (await self._service.execute_batch(request, ticket.client))["results"]
            self._metrics.count_queries([result])
            episode.observe(protocol.ExecuteResponse(**result))
        if not episode.done:
            return after, _observed([{"role": "user", "content": episode.observation}], 0.0)
        item = as_item(before.task, episode.solution, "step")
        batch = protocol.RewardRequest(items=[item], **before.options.for_reward())
        results = (await self._service.reward(batch, ticket.client))["results"]
        self._metrics.count_batch(results, ticket)
        status, reward = results[0]["status"], results[0]["reward"]
        if reward is None:
            reward = _pay_fault(item, results[0], before.options.task_fault_reward)
        self._metrics.count_episode(status)
        return after, _observed([], reward, status)


def _task_in(data: Json, base: FrameworkOptions) -> tuple[Task, Json, FrameworkOptions]:
    asked = make_task("reset", data, _COLUMNS, None, need_question=True)
    task, options = read_sample(data, {}, base, "reset")
    return asked, task, options.model_copy(update=only_solutions(options.answer_in))


def _turn_in(action: Json) -> str:
    """Any action is a turn.

    verifiers sends a reply that happens to be JSON as that value. Were it refused, a model could
    get out of a bad reward by breaking its rollout.
    """
    text = action.get("text", action)
    return text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)


def _pay_fault(item: protocol.Item, result: Json, reward: float | None) -> float:
    if reward is not None:
        return pay_fault(item, result["status"], result["detail"], reward)
    # Without the detail, which can quote the gold query.
    raise TaskFaultError(
        f"the task is at fault ({result['status']}); find the cause with `sqlverdict audit`, "
        "or set the option task_fault_reward"
    )


async def _read(size: int, work: Callable[[], T]) -> T:
    return work() if size <= _READ_IN_LOOP_CHARS else await asyncio.to_thread(work)


def _observed(messages: Sequence[object], reward: float | None, status: str | None = None) -> Json:
    observation = SqlObservation.model_validate({"messages": messages, "status": status})
    return {"observation": observation.model_dump(), "reward": reward, "done": status is not None}
