"""Lets a request in only if there is room for it, and says no before doing any work."""

import asyncio
import json
import time
from collections.abc import Hashable
from typing import Any, Generic, TypeVar, cast

from fastapi import HTTPException, Request, WebSocket
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Message

from sqlverdict.engines.limits import MEGABYTE
from sqlverdict.errors import OverloadedError, RequestTooLargeError, ServiceError
from sqlverdict.protocol import CLIENT_HEADER, ExecuteBatchRequest, ExecuteRequest, VoteRequest
from sqlverdict.protocol.items import StrictRequest
from sqlverdict.protocol.options import layered, options_in_query
from sqlverdict.server.hang_ups import HangUps
from sqlverdict.settings import ServerSettings

Model = TypeVar("Model", bound=BaseModel)
Entered = TypeVar("Entered")

#: A body that comes, or a reply that is read, at least this fast may take any time.
SLOWEST_BYTES_A_S = 1024
SLOW_BODY = "the body came too slowly; send it at 1 KB a second or more, or raise --body-timeout-s"
#: A key of the ASGI scope, which is set once the whole body is in.
HAS_ARRIVED = "sqlverdict.has_arrived"
_CLIENT_HEADER = CLIENT_HEADER.lower().encode()
# Apart from a hang-up, only uvicorn cancels a request, when the time to drain has run out.
_STOPPED = "the server stopped before it had the verdicts"
_BEFORE_A_VALUE = (b",", b"[", b"{")


class Ticket:
    """One request's hold on the queue, or one message's."""

    def __init__(self, request: Request | WebSocket, admission: "Admission") -> None:
        self._scope, self.receive = request.scope, request.receive
        self._headers: dict[bytes, bytes] = dict(self._scope["headers"])
        self.admission = admission
        self._settings = admission.settings
        self.client: Hashable = self._headers.get(_CLIENT_HEADER) or self._scope.get("client")
        self.query: str = self._scope["query_string"].decode(errors="replace")
        self.items = self.bytes = 0
        self.started = time.monotonic()

    def hold_items(self, count: int) -> None:
        self.admission.items.hold(self.client, count, self.items)
        self.items += count

    def hold_bytes(self, count: int) -> None:
        self.admission.bytes.hold(self.client, count, self.bytes)
        self.bytes += count

    def take_bytes_of(self, other: "Ticket") -> None:
        """They stay held when `other`, a ticket of the same client, is closed."""
        self.bytes, other.bytes = self.bytes + other.bytes, 0

    def close(self) -> None:
        self.admission.items.release(self.client, self.items)
        self.admission.bytes.release(self.client, self.bytes)

    async def read(self, model: type[Model], items_field: str | None) -> Model:
        body = await self._body()
        # Parsing blocks every other request, and millions of tiny values take it seconds.
        if _has_more_values(body, self._settings.max_body_values):
            raise self._too_many_values()
        fields = _parse(body)
        del body
        if model is ExecuteRequest and "items" in fields:
            model = cast("type[Model]", ExecuteBatchRequest)
        items = fields.get(items_field) if items_field else None
        count, unit = len(items) if isinstance(items, list) else 1, "items"
        if model is VoteRequest and isinstance(items, list):
            count, unit = sum(map(_count_candidates, items)), "candidates"
        if count > self._settings.max_items:
            raise RequestTooLargeError(
                f"{count:,} {unit} are over the limit of {self._settings.max_items:,} a request; "
                "send fewer, or raise --max-items"
            )
        self.hold_items(max(count, 1))
        if self.query and issubclass(model, StrictRequest):
            fields = layered([options_in_query(self.query, model.url_options), fields])
        try:
            return model.model_validate(fields)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False, include_context=False)
            raise RequestValidationError(problems) from None

    def check_embedded_json(self, values: object) -> None:
        """For part of the body whose strings will be parsed as JSON in their turn."""
        if self.bytes <= self._settings.max_body_values:
            return
        text = json.dumps(values).encode()
        if sum(map(text.count, _BEFORE_A_VALUE)) > self._settings.max_body_values:
            raise self._too_many_values()

    def _too_many_values(self) -> RequestTooLargeError:
        return RequestTooLargeError(
            f"the body is over the limit of {self._settings.max_body_values:,} JSON values; "
            "send fewer items, or raise --max-body-values"
        )

    async def _body(self) -> bytearray:
        if (declared := self._headers.get(b"content-length", b"")).isdigit():
            self._check_size(int(declared))
        body = bytearray()
        if self._scope.get(HAS_ARRIVED):  # as most have, and they need no timer
            while self._add_chunk(body, await self.receive()):
                pass
            return body
        now, patience_s = asyncio.get_running_loop().time, self._settings.body_timeout_s
        due = now() + patience_s
        try:
            async with asyncio.timeout_at(due) as deadline:
                while self._add_chunk(body, message := await self.receive()):
                    due = min(due + len(message["body"]) / SLOWEST_BYTES_A_S, now() + patience_s)
                    deadline.reschedule(due)
        except TimeoutError:
            raise HTTPException(408, SLOW_BODY, {"Connection": "close"}) from None
        return body

    def _add_chunk(self, body: bytearray, message: Message) -> bool:
        """Whether more is to come."""
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk = message.setdefault("body", b"")
        self._check_size(len(body) + len(chunk))
        self.hold_bytes(len(chunk))
        body += chunk
        return bool(message.get("more_body"))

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
        self._by_client: dict[Hashable, int] = {}
        self.total = 0

    def hold(self, client: Hashable, count: int, own: int) -> None:
        """`own` is what this request holds already."""
        total, clients = self.total, self._by_client.get(client, 0)
        # An empty queue takes any request, and one client's further requests get only half of it.
        if (total > own and total + count > self._limit) or (
            clients > own and clients + count > self._limit // 2
        ):
            raise OverloadedError(f"the queue is full; try again, or raise {self._flag}")
        self.total, self._by_client[client] = total + count, clients + count

    def release(self, client: Hashable, count: int) -> None:
        self.total -= count
        if left := self._by_client.pop(client, 0) - count:
            self._by_client[client] = left


class Admission:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.items = Quota(settings.max_queued_items, "--max-queued-items")
        self.bytes = Quota(settings.max_queued_mb * MEGABYTE, "--max-queued-mb")
        self.hang_ups = HangUps()
        self.sessions = 0

    def admit(self, request: Request) -> "_Stay[Ticket]":
        """For a request with no body. The block is cancelled if the client hangs up."""
        return _Stay(Ticket(request, self), None, None)

    def admit_body(
        self, request: Request, model: type[Model], items_field: str | None = "items"
    ) -> "_Stay[tuple[Model, Ticket]]":
        """As `admit`, with the body read. The list in `items_field` counts against the limits."""
        return _Stay(Ticket(request, self), model, items_field)


class _Stay(Generic[Entered]):
    """A class, because nested generators are slow to enter and leave."""

    def __init__(self, ticket: Ticket, model: type[BaseModel] | None, field: str | None) -> None:
        self._ticket, self._model, self._field = ticket, model, field

    async def __aenter__(self) -> Entered:
        ticket = self._ticket
        entered: Any = ticket
        try:
            if self._model is None:
                ticket.hold_items(1)
            else:
                entered = await ticket.read(self._model, self._field), ticket
        except BaseException as error:
            ticket.close()
            if isinstance(error, asyncio.CancelledError):
                raise ServiceError(_STOPPED) from None
            raise
        self._task = cast("asyncio.Task[object]", asyncio.current_task())
        ticket.admission.hang_ups.watch(self._task, ticket.receive)
        return entered  # type: ignore[no-any-return]

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._ticket.close()
        hung_up = self._ticket.admission.hang_ups.forget(self._task)
        if kind is not asyncio.CancelledError:
            return
        if hung_up and not self._task.uncancel():
            raise ClientDisconnect from None
        raise ServiceError(_STOPPED) from None


def _count_candidates(item: object) -> int:
    """In an item of a vote that has yet to be validated."""
    candidates = item.get("candidates") if isinstance(item, dict) else None
    return len(candidates) if candidates and isinstance(candidates, list) else 1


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
