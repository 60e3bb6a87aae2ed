"""Routes in other RL frameworks' protocols: OpenRLHF's, slime's and NeMo Gym's."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from statistics import fmean
from typing import Any, NamedTuple

from fastapi import FastAPI, Request, Response

from sqlverdict.errors import InvalidRequestError
from sqlverdict.protocol import Item, RewardRequest, frameworks, is_unchecked
from sqlverdict.protocol.options import (
    FrameworkOptions,
    Options,
    batches,
    options_among,
    options_by_row,
)
from sqlverdict.server.access import Access
from sqlverdict.server.admission import Admission, Ticket
from sqlverdict.server.monitoring import Metrics
from sqlverdict.server.replies import json_reply
from sqlverdict.server.transcript import after_prompt, without_end_marks
from sqlverdict.service import Service
from sqlverdict.tasks.labels import (
    as_item,
    has_database,
    only_database,
    pay_fault,
    read_sample,
    report_fault,
)
from sqlverdict.verdict import Status

# NeMo Gym puts this before every path when its observability is on.
_GYM_PREFIX = "/ng-rollout/{rollout_id}"

# Finding the query in megabytes of fenced gold takes seconds, and must not stop other requests.
_READ_IN_LOOP_BYTES = 2**18

# A run sends the same address with every sample.
_parse_options = lru_cache(maxsize=64)(FrameworkOptions.parse)


class Rollout(NamedTuple):
    """One reply of the model, with its task."""

    place: str
    label: object
    #: Cuts out the model's reply, given `answer_in`.
    completion: Callable[[str | None], object]
    #: The options among the body's other fields.
    beside: Options


class ScoredRollout(NamedTuple):
    item: Item
    result: dict[str, Any]
    task_fault_reward: float | None
    warnings: Sequence[str] = ()

    def number(self) -> float:
        """The reward, for a protocol that has no null. Raises TaskFaultError."""
        if self.result["reward"] is not None:
            return float(self.result["reward"])
        status, detail = self.result["status"], self.result["detail"]
        return pay_fault(self.item, status, detail, self.task_fault_reward)


class RolloutScorer:
    """What the routes share: labels and replies in, results out."""

    def __init__(self, service: Service, admission: Admission, metrics: Metrics) -> None:
        self._service = service
        self._metrics = metrics
        self._default_options = admission.settings.framework_options or ""
        metrics.log_warnings(_parse_options(self._default_options).warnings())

    def run_options(self, ticket: Ticket) -> FrameworkOptions:
        """The server's and the URL's, which are the same for every sample of a run."""
        return _parse_options(f"{self._default_options}&{ticket.query}")

    async def judge(self, ticket: Ticket, samples: Sequence[Rollout]) -> list[ScoredRollout]:
        base = self.run_options(ticket)
        ticket.check_embedded_json([sample.label for sample in samples])
        reading = (read_sample(one.label, one.beside, base, one.place) for one in samples)
        is_small = ticket.bytes <= _READ_IN_LOOP_BYTES
        read = list(reading) if is_small else await asyncio.to_thread(lambda: list(reading))
        default = {}
        if not all(has_database(task) for task, _ in read):
            listing = await self._service.databases(ticket.client)
            default["db_id"] = only_database(listing["databases"])
        items = [
            as_item(
                task if has_database(task) else default | task,
                sample.completion(options.answer_in),
                sample.place,
            )
            for (task, options), sample in zip(read, samples, strict=True)
        ]
        judged: dict[int, ScoredRollout] = {}
        for options, indexes in batches([options for _, options in read]):
            batch = RewardRequest(items=[items[at] for at in indexes], **options.for_reward())
            reply = await self._service.reward(batch, ticket.client)
            warnings = reply.get("warnings", [])
            self._metrics.log_warnings(warnings)
            for at, result in zip(indexes, reply["results"], strict=True):
                judged[at] = ScoredRollout(items[at], result, options.task_fault_reward, warnings)
        self._metrics.count_batch([one.result for one in judged.values()], ticket)
        return [judged[at] for at in range(len(items))]


def add_framework_routes(
    app: FastAPI, service: Service, admission: Admission, metrics: Metrics
) -> None:
    access = Access(admission.settings.api_key)
    scorer = RolloutScorer(service, admission, metrics)
    unlisted: dict[str, Any] = access.guarded() | {"include_in_schema": False}

    @app.post("/openrlhf", **access.taking(frameworks.OpenRlhfRequest, 409))
    async def openrlhf(request: Request) -> Response:
        """OpenRLHF's `--reward.remote_url`. Reward options go in the URL, body or label."""
        async with admission.admit_body(request, frameworks.OpenRlhfRequest, "query") as (
            body,
            ticket,
        ):
            ticket.check_embedded_json(body.model_extra)
            beside = options_by_row(body.model_extra or {}, len(body.labels))
            samples = [
                Rollout(f"labels[{at}]", label, partial(_reply_in, body, at), beside[at])
                for at, label in enumerate(body.labels)
            ]
            judged = await scorer.judge(ticket, samples)

        def column(values: list[float]) -> float | list[float]:
            # OpenRLHF sends one sample, and puts each value in a list itself.
            return values[0] if len(values) == 1 else values

        # Every status every time: OpenRLHF stacks these across samples.
        logs = {
            f"sql_{status}": column([float(one.result["status"] == status) for one in judged])
            for status in Status
        }
        if scorer.run_options(ticket).variants:
            logs["sql_unchecked"] = column([float(is_unchecked(one.result)) for one in judged])
        rewards = column([one.number() for one in judged])
        return json_reply({"rewards": rewards, "scores": logs["sql_match"], "extra_logs": logs})

    @app.post("/slime", response_model=float, **access.taking(frameworks.SlimeRequest, 409))
    async def slime(request: Request) -> Response:
        """slime's `--rm-url`. Reward options go in the URL, the body or the label."""
        async with admission.admit_body(request, frameworks.SlimeRequest, None) as (body, ticket):
            ticket.check_embedded_json(body.model_extra)
            reply = partial(without_end_marks, body.response or "")
            sample = Rollout("label", body.label, reply, options_among(body.model_extra))
            (judged,) = await scorer.judge(ticket, [sample])
        return json_reply(judged.number())

    @app.post(f"{_GYM_PREFIX}/verify", **unlisted)
    @app.post("/verify", **access.taking(frameworks.GymRequest, 409))
    async def verify(request: Request) -> Response:
        """NeMo Gym's verification. The reply is the request with `reward` added."""
        async with admission.admit_body(request, frameworks.GymRequest, None) as (body, ticket):
            row = body.model_extra or {}
            messages = body.response and body.response.messages()
            sample = Rollout("the task", row, lambda _: messages, {})
            judged = await scorer.judge(ticket, [sample])
        ((item, result, fault_reward, warnings),) = judged
        status, detail, masked = result["status"], result["detail"], result["reward"] is None
        if masked:
            report_fault(item, status, detail, "masked")
        verdict = {
            "reward": (fault_reward or 0.0) if masked else result["reward"],
            "mask_sample": masked,
            "failure_kind": f"sqlverdict:{status}" if masked else None,
            "failure_reason": detail if masked else None,
            "sql_status": status,
            "sql_detail": detail,
            "extracted_sql": result["sql"],
        }
        if "variants_checked" in result:
            verdict["sql_unchecked"] = is_unchecked(result)
        if warnings:
            verdict["warnings"] = warnings
        echo = row | {"response": body.response and dict(body.response)}
        return json_reply(echo | verdict)

    @app.post(f"{_GYM_PREFIX}/close_session", **unlisted)
    @app.post(f"{_GYM_PREFIX}/seed_session", **unlisted)
    @app.post("/close_session", **unlisted)
    @app.post("/seed_session", **access.taking(frameworks.GymSession))
    async def session(request: Request) -> Response:
        """NeMo Gym calls this before each rollout. Judging needs no state, so none is kept."""
        async with admission.admit_body(request, frameworks.GymSession, None) as (body, _):
            return json_reply(body.model_dump(exclude_none=True))

    @app.post("/aggregate_metrics", **unlisted)
    async def aggregate_metrics(request: Request) -> Response:
        async with admission.admit_body(request, frameworks.GymOutcomes, None) as (body, _):
            summary = _summary(body)
        return json_reply({"agent_metrics": summary, "key_metrics": summary})


def _reply_in(body: frameworks.OpenRlhfRequest, at: int, answer_in: str | None) -> str | None:
    if (transcript := body.query[at]) is None:
        return None
    reply = after_prompt(transcript, body.prompts[at], answer_in)
    if reply is None:
        raise InvalidRequestError(
            f"query[{at}]: prompts[{at}] is not in it, so the reply cannot be told from the "
            "prompt; send the prompt that the model saw, and leave room for it with --data.max_len"
        )
    return without_end_marks(reply, answer_in)


def _summary(outcomes: frameworks.GymOutcomes) -> dict[str, Any]:
    scored = [one for one in outcomes.verify_responses if not one.mask_sample]
    summary: dict[str, Any] = {"masked": len(outcomes.verify_responses) - len(scored)}
    if scored:
        summary["mean/reward"] = fmean(one.reward for one in scored)
        summary["accuracy"] = fmean(one.sql_status == Status.MATCH for one in scored)
    if asked := [one.sql_unchecked for one in scored if one.sql_unchecked is not None]:
        summary["unchecked"] = sum(asked)
    return summary
