"""Lets a request in only if there is room for it, and says no before doing any work."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from sqlverdict.engines.limits import MEGABYTE
from sqlverdict.errors import OverloadedError, RequestTooLargeError, ServiceError
from sqlverdict.protocol import CLIENT_HEADER
from sqlverdict.protocol.items import StrictRequest
from sqlverdict.protocol.options import layered, options_in_query
from sqlverdict.settings import ServerSettings

Model = TypeVar("Model", bound=BaseModel)

#: A body that comes, or a reply that is read, at least this fast may take any time.
SLOWEST_BYTES_A_S = 1024
SLOW_BODY = "the body came too slowly; send it at 1 KB a second or more, or raise --body-timeout-s"
# Most requests are answered sooner, and need no task to watch for a hang-up.
_WATCH_AFTER_S = 0.1
_BEFORE_A_VALUE = (b",", b"[", b"{")


class Ticket:
    """One request's hold on the queue."""

    def __init__(self, request: Request, admission: "Admission") -> None:
        self._request = request
        self._admission = admission
        self._settings = admission.settings
        self.client: Hashable = request.headers.get(CLIENT_HEADER) or request.scope.get("client")
        self.query: str = request.scope["query_string"].decode(errors="replace")
        self.items = self.bytes = 0
        self.started = time.monotonic()

    def hold_items(self, count: int) -> None:
        self._admission.items.hold(self.client, count, self.items)
        self.items += count

    def close(self) -> None:
        self._admission.items.release(self.client, self.items)
        self._admission.bytes.release(self.client, self.bytes)

    async def read(self, model: type[Model], items_field: str | None) -> Model:
        body = await self._body()
        # Parsing blocks every other request, and millions of tiny values take it seconds.
        if _has_more_values(body, self._settings.max_body_values):
            raise self._too_many_values()
        fields = _parse(body)
        del body
        items = fields.get(items_field) if items_field else None
        count = len(items) if isinstance(items, list) else 1
        if count > self._settings.max_items:
            raise RequestTooLargeError(
                f"{count:,} items are over the limit of {self._settings.max_items:,} a request; "
                "send fewer, or raise --max-items"
            )
        self.hold_items(max(count, 1))
        if issubclass(model, StrictRequest) and self.query:
            fields = layered([options_in_query(self.query, model.url_options), fields])
        try:
            return model.model_validate(fields)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False, include_context=False)
            raise RequestValidationError(problems) from None

    def check_embedded_json(self, values: object) -> None:
        """For part of the body whose strings will be parsed as JSON in their turn."""
        text = json.dumps(values).encode()
        if sum(map(text.count, _BEFORE_A_VALUE)) > self._settings.max_body_values:
            raise self._too_many_values()

    def _too_many_values(self) -> RequestTooLargeError:
        return RequestTooLargeError(
            f"the body is over the limit of {self._settings.max_body_values:,} JSON values; "
            "send fewer items, or raise --max-body-values"
        )

    async def _body(self) -> bytearray:
        declared = self._request.headers.get("content-length", "")
        if declared.isdecimal():
            self._check_size(int(declared))
        body = bytearray()
        now, patience_s = asyncio.get_running_loop().time, self._settings.body_timeout_s
        due = now() + patience_s
        try:
            async with asyncio.timeout_at(due) as deadline:
                async for chunk in self._request.stream():
                    if body and chunk:  # most bodies come in one piece
                        due = min(due + len(chunk) / SLOWEST_BYTES_A_S, now() + patience_s)
                        deadline.reschedule(due)
                    self._check_size(len(body) + len(chunk))
                    self._admission.bytes.hold(self.client, len(chunk), self.bytes)
                    self.bytes += len(chunk)
                    body += chunk
        except TimeoutError:
            raise HTTPException(408, SLOW_BODY, {"Connection": "close"}) from None
        return body

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body_mb * MEGABYTE:
            raise RequestTooLargeError(
                f"the body is over the limit of {self._settings.max_body_mb} MB; "
                "send fewer items, or raise --max-body-mb"
            )


class Quota:
    """The items, or the bytes, that unanswered requests hold."""

    def __init__(self, limit: int, flag: str) -> None:
        self._limit, self._flag = limit, flag
        self._by_client: Counter[Hashable] = Counter()
        self.total = 0

    def hold(self, client: Hashable, count: int, own: int) -> None:
        """`own` is what this request holds already."""
        # An empty queue takes any request, and one client's further requests get only half of it.
        for held, limit in ((self.total, self._limit), (self._by_client[client], self._limit // 2)):
            if held > own and held + count > limit:
                raise OverloadedError(f"the queue is full; try again, or raise {self._flag}")
        self.total += count
        self._by_client[client] += count

    def release(self, client: Hashable, count: int) -> None:
        self.total -= count
        self._by_client[client] -= count
        if not self._by_client[client]:
            del self._by_client[client]


class Admission:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.items = Quota(settings.max_queued_items, "--max-queued-items")
        self.bytes = Quota(settings.max_queued_mb * MEGABYTE, "--max-queued-mb")

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Ticket]:
        """For a request with no body. The block is cancelled if the client hangs up."""
        with closing(Ticket(request, self)) as ticket:
            ticket.hold_items(1)
            async with _until_hang_up(request):
                yield ticket

    @asynccontextmanager
    async def admit_body(
        self, request: Request, model: type[Model], items_field: str | None = "items"
    ) -> AsyncIterator[tuple[Model, Ticket]]:
        """As `admit`, with the body read. The list in `items_field` counts against the limits."""
        with closing(Ticket(request, self)) as ticket:
            body = await ticket.read(model, items_field)
            async with _until_hang_up(request):
                yield body, ticket


@asynccontextmanager
async def _until_hang_up(request: Request) -> AsyncIterator[None]:
    """Cancels the block if the client goes away. The body must have been read."""
    loop = asyncio.get_running_loop()
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        block.reschedule(loop.time())

    timer = loop.call_later(_WATCH_AFTER_S, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as block:
            yield
    except TimeoutError:
        raise ClientDisconnect from None
    except asyncio.CancelledError:
        # Only uvicorn cancels a request, when the time to drain has run out.
        raise ServiceError("the server stopped before it had the verdicts") from None
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


def _has_more_values(body: bytearray, most: int) -> bool:
    """Every value but the outermost follows a comma or an opening bracket."""
    if len(body) <= most or sum(map(body.count, _BEFORE_A_VALUE)) <= most:
        return False
    # Those inside strings do not count. A value has at most two strings: its key and itself.
    bare = bytes(body).replace(b"\\\\", b"").replace(b'\\"', b"")
    if bare.count(b'"') > 4 * most:
        return True
    outside = b"".join(bare.split(b'"')[::2])
    return sum(map(outside.count, _BEFORE_A_VALUE)) > most


def _parse(body: bytearray) -> dict[str, Any]:
    # The standard parser takes a lone surrogate, which is one item's fault and not the batch's.
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        problem = f"the body is not valid JSON: {error}"
    else:
        if isinstance(fields, dict):
            return fields
        problem = "the body must be a JSON object; /docs has an example"
    raise RequestValidationError([{"type": "json_invalid", "loc": (), "msg": problem}])
