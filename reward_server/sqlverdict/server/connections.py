"""Limits on what a client may cost before a route sees its request, and after it has replied.

uvicorn has none on a request's head, on silence or on an unread reply. One sweep over all
connections keeps the time, so that a request pays for no timer.
"""

import asyncio
import logging
import resource
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, cast

import psutil
from fastapi import Response
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from sqlverdict.protocol.openenv import SESSION_PATH
from sqlverdict.server.admission import HAS_ARRIVED, SLOW_BODY, SLOWEST_BYTES_A_S
from sqlverdict.server.direct import SEND_WHOLE
from sqlverdict.server.monitoring import Metrics
from sqlverdict.server.replies import HTTP_CODES, json_reply
from sqlverdict.settings import ServerSettings

log = logging.getLogger(__name__)

# Longer than the client's, so that it is the client that closes an idle connection.
KEEP_ALIVE_S = 75
# Closing on unread bytes resets the connection, and the client may then never see the refusal.
_LINGER_S = 5
_MOST_LINGERING = 4
_IDLE_AFTER_S = 1
# For those that linger, for replacing a worker and for the playground's files.
_SPARE_DESCRIPTORS = 16
_MOST_PIPELINED = 1024
# A chunk of one byte takes six.
_WIRE_BYTES_A_BYTE = 8
_MOST_UNREAD_BYTES = 4 << 20


class Connections:
    """Those of one server. Each dict is a set, with the oldest first."""

    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self.settings = settings
        self.metrics = metrics
        self.open: dict[Connection, None] = {}
        #: Those that have yet to send a whole head.
        self.unheard: dict[Connection, None] = {}
        self.lingering: dict[Connection, None] = {}
        self._most = settings.max_connections

    def fit_descriptors(self) -> None:
        """Call it once the workers have theirs."""
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        room = limit - psutil.Process().num_fds() - min(_SPARE_DESCRIPTORS, limit // 16)
        if limit != resource.RLIM_INFINITY and room < self._most:
            self._most = max(room, 2)
            log.info("`ulimit -n` is %d, which leaves room for %d connections", limit, self._most)

    async def sweep(self) -> None:
        """Counts its own pauses, so that a busy server does not blame its clients."""
        pause_s = min(1.0, self.settings.header_timeout_s / 4, self.settings.body_timeout_s / 4)
        while True:
            await asyncio.sleep(pause_s)
            for connection in [*self.open, *self.lingering]:
                connection.check(pause_s)

    def add(self, newcomer: "Connection") -> None:
        self.open[newcomer] = self.unheard[newcomer] = None
        if len(self.open) > self._most:
            self._drop_one()
        while self.lingering and (
            len(self.open) + len(self.lingering) > self._most + _MOST_LINGERING
        ):
            next(iter(self.lingering)).drop()

    def remove(self, connection: "Connection") -> None:
        for group in (self.open, self.unheard, self.lingering):
            group.pop(connection, None)

    def _drop_one(self) -> None:
        """Never one with a request under way. A flood of silent ones displaces only its own."""
        is_flood = len(self.unheard) > self._most // 2
        idle = () if is_flood else (one for one in self.open if one.is_idle())
        chosen = next(chain(idle, self.unheard))
        if chosen in self.unheard:
            cure = "try again, or raise --max-connections and `ulimit -n`"
            chosen.refuse(503, f"the server is at its limit of {self._most:,} connections; {cure}")
        else:
            chosen.drop()


class SessionConnection(WebSocketsSansIOProtocol):
    """Takes a `Connection`'s socket over. That stays among the open ones until `on_lost`."""

    on_lost: Callable[[], None]

    def connection_lost(self, exc: Exception | None) -> None:
        self.on_lost()
        super().connection_lost(exc)

    def handle_ping(self) -> None:
        super().handle_ping()
        if self.transport.get_write_buffer_size() > _MOST_UNREAD_BYTES:
            self.transport.abort()  # Its answers to pings would fill the memory.


class Connection(HttpToolsProtocol):
    def __init__(self, everyone: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._everyone = everyone
        self._settings = everyone.settings
        #: Bytes that may still come which are not body: a head, or chunks' extensions and trailers.
        self._room = self._most_room = everyone.settings.max_header_kb << 10
        self._in_body = self._is_refused = self._is_session = False
        self._body_bytes = 0
        self._overtaken: deque[RequestResponseCycle] | None = None
        #: What the last sweep found us waiting for, how far that had come, and how late it is.
        self._stage: object = None
        self._mark = 0
        self._late_s = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._everyone.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.remove(self)
        self._abandon_requests()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser hoards a header until it ends, so it gets no more than there is room for.
        while data and not self._is_refused:
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            HttpToolsProtocol.data_received(self, piece)
            if not self._room:
                self._refuse_size()

    def on_headers_complete(self) -> None:
        if self.cycle is None:
            self._everyone.unheard.pop(self, None)
        elif not self.cycle.response_complete:
            self._note_pipelining()
        HttpToolsProtocol.on_headers_complete(self)
        self._room, self._in_body = self._most_room, True

    def on_body(self, body: bytes) -> None:
        self._body_bytes += len(body)
        self._room = min(self._room + _WIRE_BYTES_A_BYTE * len(body), self._most_room)
        HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        self._room, self._in_body = self._most_room, False
        scope: Any = self.scope
        scope[HAS_ARRIVED], scope[SEND_WHOLE] = True, self._send_whole
        HttpToolsProtocol.on_message_complete(self)

    def on_response_complete(self) -> None:
        if self.pipeline:
            HttpToolsProtocol.on_response_complete(self)
        elif not self.transport.is_closing():
            self.flow.resume_reading()  # and no timer: the sweep closes idle connections

    def send_400_response(self, msg: str) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED:
            self.refuse(400, f"over {_MOST_PIPELINED:,} requests are pipelined; read the replies")
        else:
            self.refuse(400, "the request is not valid HTTP/1.1; the address starts with http://")

    def handle_websocket_upgrade(self) -> None:
        self._abandon_requests()
        self._is_session, self._stage = True, None
        super().handle_websocket_upgrade()
        session = cast(SessionConnection, self.transport.get_protocol())
        session.on_lost = partial(self._everyone.remove, self)

    def _should_upgrade(self) -> bool:
        return super()._should_upgrade() and self.url.partition(b"?")[0] == SESSION_PATH.encode()

    def is_idle(self) -> bool:
        """For a while: just after a reply, the client's next request may be on its way."""
        is_quiet = self._stage == ("idle", self.cycle) and self._room == self._most_room
        return is_quiet and self._late_s >= _IDLE_AFTER_S

    def check(self, passed_s: float) -> None:
        """Cuts the client off if it has kept us waiting for too long."""
        settings = self._settings
        if self._is_refused and not self._is_session:
            if self._late("close", passed_s) > _LINGER_S:
                self.drop()
        elif unsent := self.transport.get_write_buffer_size():
            if self._late("reply", passed_s, unsent) > settings.body_timeout_s:
                self._everyone.metrics.count_refusal(408, "the client did not read its reply")
                self.drop()
        elif self._is_session or (self.cycle is not None and not self.cycle.response_complete):
            self._stage = None  # a route has it, and times whatever it reads
        elif self._in_body:
            if self._late("body", passed_s, self._body_bytes) > settings.body_timeout_s:
                self.refuse(408, SLOW_BODY)
        elif self.cycle is not None and self._room == self._most_room:
            # With no 408, which the client would take for the reply to its next request.
            if self._late("idle", passed_s) > KEEP_ALIVE_S:
                self.drop()
        elif self._late("head", passed_s) > settings.header_timeout_s:
            late = f"the request's headers did not come within {settings.header_timeout_s:g} s"
            self.refuse(408, f"{late}; send them at once, or raise --header-timeout-s")

    def refuse(self, status: int, detail: str) -> None:
        """Replies, unless that would be taken for another request's reply, and hangs up."""
        if self._is_refused or self.transport.is_closing():
            return
        self._everyone.metrics.count_refusal(status, detail)
        cycle = self.cycle
        if self._in_body:
            is_our_turn = not cycle.response_started and not self.pipeline
        else:
            is_our_turn = cycle is None or cycle.response_complete
        if is_our_turn:
            headers = {"Connection": "close"} | ({"Retry-After": "1"} if status == 503 else {})
            reply = json_reply({"code": HTTP_CODES[status], "detail": detail}, status, headers)
            self._write(reply)
        self._abandon_requests()
        self._everyone.remove(self)
        self._everyone.lingering[self] = None
        self.transport.write_eof()
        self.flow.resume_reading()

    def drop(self) -> None:
        self._everyone.remove(self)
        self._abandon_requests()
        self.transport.abort()

    def _send_whole(self, scope: object, reply: Response) -> bool:
        """In one packet, where uvicorn sends two. Any unusual case is left to uvicorn."""
        cycle = self.cycle
        is_usual = cycle.scope is scope and cycle.keep_alive and not cycle.disconnected
        if not is_usual or self.flow.write_paused:
            return False
        self._write(reply)
        cycle.response_started = cycle.response_complete = True
        self.on_response_complete()
        return True

    def _write(self, reply: Response) -> None:
        lines = [
            b"%s: %s\r\n" % one for one in self.server_state.default_headers + reply.raw_headers
        ]
        status = STATUS_LINE[reply.status_code]
        self.transport.write(b"".join([status, *lines, b"\r\n", reply.body]))

    def _refuse_size(self) -> None:
        if self._in_body:
            status, what = 431, "the chunks' extensions and trailers are"
        elif not self.headers and len(getattr(self, "url", b"")) > self._most_room // 2:
            status, what = 414, "the URL is"
        else:
            status, what = 431, "the URL and headers are"
        limit = f"over the limit of {self._settings.max_header_kb} KB"
        self.refuse(status, f"{what} {limit}; send data in the body, or raise --max-header-kb")

    def _note_pipelining(self) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise OverflowError  # stops the parser, and uvicorn calls `send_400_response`
        self._overtaken = self._overtaken or deque(maxlen=_MOST_PIPELINED + 1)
        self._overtaken.append(self.cycle)

    def _abandon_requests(self) -> None:
        """uvicorn tells only the last of several pipelined requests that its client has gone."""
        self._is_refused = True
        self.pipeline.clear()
        for cycle in (self.cycle, *(self._overtaken or ())):
            if cycle is not None and not cycle.response_complete:
                cycle.disconnected = True
                cycle.waiting_for_100_continue = False
                cycle.message_event.set()

    def _late(self, waiting_for: str, passed_s: float, mark: int = 0) -> float:
        """Seconds spent in this stage of this request, less what the bytes moved have earned."""
        if self._stage == (stage := (waiting_for, self.cycle)):
            earned_s = abs(mark - self._mark) / SLOWEST_BYTES_A_S
            self._late_s = max(self._late_s + passed_s - earned_s, 0)
        else:
            self._stage, self._late_s = stage, 0
        self._mark = mark
        return self._late_s
