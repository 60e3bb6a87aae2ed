"""The client, and how it turns a batch of any size into requests.

A prompt's group of items stays in one request. Its gold then runs once, and all of it is judged on
one version of its database.
"""

import asyncio
import json
import os
import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from sqlverdict import protocol
from sqlverdict.answer import DEFAULT_SAMPLES
from sqlverdict.client.scorer import Backend, Executed, Findings, Scorer
from sqlverdict.client.transport import Endpoint, Transport, normalise_url
from sqlverdict.errors import InputError, InvalidRequestError, RequestTooLargeError, ServiceError

Reply = TypeVar("Reply", bound=BaseModel)
AnyItem = protocol.GoldItem | protocol.VoteItem | protocol.ValuesItem | protocol.ExecuteItem
Batch = (
    protocol.RewardRequest
    | protocol.AuditRequest
    | protocol.VoteRequest
    | protocol.ValuesRequest
    | protocol.ExecuteBatchRequest
)

DEFAULT_URL = "http://127.0.0.1:8000"

_REQUEST_CHARS = 4 << 20
# A gold can serve many prompts. A run beyond this is no single prompt's, and may be split.
_LARGEST_GROUP = 4096


class Client(Scorer):
    """Calls a sqlverdict server. An outage is retried and then raised; it is never a reward.

    `deadline_s` bounds each request, with all its retries. A batch is sent in requests of about
    `batch_size` candidates, `concurrency` at a time. `api_key` defaults to SQLVERDICT_API_KEY, and
    `deadline_s` to SQLVERDICT_DEADLINE_S or else 300.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        deadline_s: float | None = None,
        batch_size: int = 1024,
        concurrency: int = 4,
    ) -> None:
        super().__init__()
        deadline_s = _default_deadline_s() if deadline_s is None else deadline_s
        sizes = {"deadline_s": deadline_s, "batch_size": batch_size, "concurrency": concurrency}
        for name, value in sizes.items():
            if not value > 0:
                raise InputError(f"{name} must be above 0, not {value!r}")
        api_key = (api_key or os.environ.get("SQLVERDICT_API_KEY", "")).strip()
        if not re.fullmatch(r"[!-~]*", api_key):
            raise InputError("the API key may hold only printable ASCII and no spaces")
        self._endpoint = Endpoint(normalise_url(url), api_key, deadline_s, batch_size, concurrency)

    @property
    def url(self) -> str:
        return self._endpoint.url

    def check(self, deadline_s: float = 5.0) -> None:
        """Raise soon unless a sqlverdict server answers here and takes our key."""
        with Client(self.url, api_key=self._endpoint.api_key, deadline_s=deadline_s) as brief:
            brief.reward([])

    def _open(self) -> AbstractAsyncContextManager[Backend]:
        return aclosing(_OverHttp(self._endpoint))


def _default_deadline_s() -> float:
    """A variable, because it is the only way to reach the client inside a command."""
    text = os.environ.get("SQLVERDICT_DEADLINE_S") or "300"
    with suppress(ValueError):
        if (seconds := float(text)) > 0:
            return seconds
    raise InputError(f"SQLVERDICT_DEADLINE_S must be a number of seconds above 0, not {text!r}")


class _OverHttp(Transport):
    async def reward(self, request: protocol.RewardRequest) -> protocol.RewardResponse:
        results = await self._in_parts("/reward", request, protocol.RewardResponse, "results")
        rewards = [result.reward for result in results]
        return protocol.RewardResponse.model_construct(
            rewards=rewards, results=results, warnings=request.warnings()
        )

    async def vote(self, request: protocol.VoteRequest) -> protocol.VoteResponse:
        results = await self._in_parts("/vote", request, protocol.VoteResponse, "results")
        return protocol.VoteResponse(results=results)

    async def audit(self, request: protocol.AuditRequest) -> Findings:
        return await self._in_parts("/audit", request, protocol.AuditResponse, "findings")

    async def variant(self, request: protocol.VariantRequest) -> bytes:
        return await self.call("/variant", _database_file, json.dumps(request.model_dump()))

    async def execute(self, request: protocol.ExecuteRequest) -> protocol.ExecuteResponse:
        body = json.dumps(request.model_dump(exclude_none=True))
        return await self.call("/execute", protocol.ExecuteResponse.model_validate_json, body)

    async def execute_batch(self, request: protocol.ExecuteBatchRequest) -> Executed:
        try:
            return await self._in_parts(
                "/execute", request, protocol.ExecuteBatchResponse, "results"
            )
        except RequestTooLargeError:
            raise
        except InvalidRequestError as error:  # It was valid here, so the server's rules differ.
            raise ServiceError(
                f"the server at {self._endpoint.url} is too old to run a batch of queries "
                f"({error}); upgrade it"
            ) from None

    async def databases(self) -> list[str]:
        listing = await self.call("/databases", protocol.DatabaseList.model_validate_json)
        return listing.databases

    async def schema(self, db_id: str, samples: int | None) -> protocol.DatabaseSchema:
        # Dots are escaped too, or ".." would be taken as a step in the path.
        name = quote(db_id, safe="", errors="replace").replace(".", "%2E")
        path = f"/databases/{name}" + ("" if samples is None else f"?samples={samples}")
        schema = await self.call(path, protocol.DatabaseSchema.model_validate_json)
        if samples is None or schema.samples is not None:
            return schema
        # An older server ignores the number, and gives its three.
        if samples > DEFAULT_SAMPLES:
            raise ServiceError(
                f"the server at {self._endpoint.url} is too old to give {samples} sample values; "
                f"upgrade it, or ask for at most {DEFAULT_SAMPLES}"
            )
        for table in schema.tables:
            for column in table.columns:
                del column.samples[samples:]
        return schema.model_copy(update={"samples": samples})

    async def describe(self, request: protocol.DescribeRequest) -> protocol.DatabaseSchema:
        body = json.dumps(request.model_dump(exclude_none=True))
        return await self.call("/describe", protocol.DatabaseSchema.model_validate_json, body)

    async def values(self, request: protocol.ValuesRequest) -> protocol.ValuesResponse:
        results = await self._in_parts("/values", request, protocol.ValuesResponse, "results")
        return protocol.ValuesResponse(results=results)

    async def _in_parts(
        self,
        path: str,
        request: Batch,
        reply: type[Reply],
        field: str,
    ) -> list[Any]:
        """One answer per item, in the items' order, or an error: never some of them."""
        fields = request.model_dump(exclude_none=True)
        items: Sequence[AnyItem] = request.items
        answers: list[Any] = [None] * len(items)
        turns = asyncio.Semaphore(self._endpoint.concurrency)

        async def send(groups: list[list[int]]) -> None:
            indexes = [index for group in groups for index in group]
            # The standard encoder escapes a lone surrogate, where pydantic's refuses the batch.
            body = json.dumps(fields | {"items": [fields["items"][index] for index in indexes]})
            try:
                part = getattr(await self.call(path, reply.model_validate_json, body), field)
            except RequestTooLargeError:
                first = fields["items"][indexes[0]] if len(groups) == 1 else {}
                if first.get("gold_rows") or first.get("db_sql"):
                    # Each item repeats the rows or the script, neither of which can change.
                    groups = [[index] for index in indexes]
                if len(groups) <= 1:
                    raise
                await send(groups[: len(groups) // 2])
                await send(groups[len(groups) // 2 :])
                return
            if len(part) != len(indexes):
                raise ServiceError(f"the server gave {len(part)} answers to {len(indexes)} items")
            for index, answer in zip(indexes, part, strict=True):
                answers[index] = answer

        async def send_in_turn(groups: list[list[int]]) -> None:
            async with turns:
                await send(groups)

        parts = pack(items, group_by_prompt(items), self._endpoint.batch_size)
        try:
            async with asyncio.TaskGroup() as tasks:
                for groups in parts:
                    tasks.create_task(send_in_turn(groups))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return answers


def _database_file(content: bytes) -> bytes:
    if not content.startswith(b"SQLite format 3"):
        raise ValueError("not a SQLite file")
    return content


def group_by_prompt(items: Sequence[AnyItem]) -> list[list[int]]:
    """Indexes of the items that share a database and a gold, wherever they stand."""
    groups: dict[object, list[int]] = {}
    for index, item in enumerate(items):
        key = (
            (item.db_id, item.db_sql, item.golds())
            if isinstance(item, protocol.GoldItem)
            else index
        )
        groups.setdefault(key, []).append(index)
    return [
        group[start : start + _LARGEST_GROUP]
        for group in groups.values()
        for start in range(0, len(group), _LARGEST_GROUP)
    ]


def pack(
    items: Sequence[AnyItem], groups: list[list[int]], batch_size: int
) -> list[list[list[int]]]:
    """Whole groups for each request. There is always one, so an empty batch still asks."""
    parts: list[list[list[int]]] = [[]]
    count = chars = 0
    for group in groups:
        size = sum(_chars(items[index]) for index in group)
        queries = sum(_queries(items[index]) for index in group)
        if count and (count + queries > batch_size or chars + size > _REQUEST_CHARS):
            parts.append([])
            count = chars = 0
        parts[-1].append(group)
        count += queries
        chars += size
    return parts


def _queries(item: AnyItem) -> int:
    return max(len(item.candidates), 1) if isinstance(item, protocol.VoteItem) else 1


def _chars(item: AnyItem) -> int:
    if isinstance(item, protocol.ValuesItem):
        return len(item.question)
    script = len(item.db_sql or "")
    if isinstance(item, protocol.VoteItem):
        return script + sum(len(candidate.text()) for candidate in item.candidates)
    if isinstance(item, protocol.ExecuteItem):
        return script + len(protocol.text_of(item.sql, item.completion))
    rows = 0 if item.gold_rows is None else len(item.golds())
    return script + rows + (len(item.candidate()) if isinstance(item, protocol.Item) else 0)
