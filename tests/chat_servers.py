"""An OpenAI-compatible server on a real socket, with scripted replies and faults.

    with mock_chat(lambda request: "SELECT 1") as server:
        ...  # server.url, server.requests, server.peak

`reply` is called once for each request, on the request's own thread, and may block. It returns
a text or a `choice(...)` (given to each of the `n` choices), a list of them, a `Response` such as
`error(503)`, or `HANG_UP`.
"""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from sqlverdict.evaluation.hosted import HostedGenerator

HANG_UP = object()


@dataclass
class Request:
    #: How many requests for a completion came before this one.
    number: int
    path: str
    headers: dict
    body: dict
    connection: socket.socket = field(repr=False)

    @property
    def prompt(self):
        """The text of the last message."""
        return self.body["messages"][-1]["content"]

    @property
    def n(self):
        return self.body.get("n", 1)

    def hang(self):
        """Give no reply until the client hangs up: `return request.hang()`."""
        with suppress(OSError):
            self.connection.recv(1)
        return HANG_UP


@dataclass
class Response:
    #: Bytes or text are sent as they are, and anything else as JSON.
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def choice(content, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return {"message": message, "finish_reason": finish_reason}


def error(status, message="it failed", headers=None, **fields):
    return Response({"error": {"message": message, **fields}}, status, headers or {})


def in_turn(*replies):
    """A `reply` that gives these one after another, and then keeps to the last."""
    return lambda request: replies[min(request.number, len(replies) - 1)]


class MockChat(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, reply, models, owned_by, root, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.reply, self.models, self.owned_by, self.root = reply, models, owned_by, root
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}{root}"
        #: Every request for a completion; how many are being answered; the most that ever were.
        self.requests, self.active, self.peak = [], 0, 0
        self.lock, self.connections = threading.Lock(), []

    def answer(self, path, headers, body, connection):
        with self.lock:
            request = Request(len(self.requests), path, headers, body, connection)
            self.requests.append(request)
            self.active += 1
            self.peak = max(self.peak, self.active)
        try:
            reply = self.reply(request)
        finally:
            with self.lock:
                self.active -= 1
        if reply is HANG_UP or isinstance(reply, Response):
            return reply
        some = reply if isinstance(reply, list) else [reply] * request.n
        choices = [one if isinstance(one, dict) else choice(one) for one in some]
        return Response({"choices": [{"index": at, **one} for at, one in enumerate(choices)]})

    def listing(self):
        if isinstance(self.models, Response):
            return self.models
        return Response({"data": [{"id": id_, "owned_by": self.owned_by} for id_ in self.models]})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self._send(self.server.listing() if self._is_for("models") else _NOT_FOUND)

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(size)) < size:
            raise ConnectionError("the client was stopped while it sent")
        body = json.loads(raw)
        headers = {name.lower(): value for name, value in self.headers.items()}
        if self._is_for("chat/completions"):
            self._send(self.server.answer(self.path, headers, body, self.connection))
        else:
            self._send(_NOT_FOUND)

    def _is_for(self, route):
        return urlsplit(self.path).path == f"{self.server.root}/{route}"

    def _send(self, response):
        if response is HANG_UP:
            self.close_connection = True
            return
        body = response.body
        body = body if isinstance(body, str | bytes) else json.dumps(body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


_NOT_FOUND = Response({"detail": "Not Found"}, 404)


@contextmanager
def mock_chat(reply=lambda request: "SELECT 1", *, models=("m",), owned_by="", root="/v1", port=0):
    """With the `port` of one that has ended, it is that server back again."""
    with MockChat(reply, models, owned_by, root, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for connection in server.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


def prompts(count):
    return [[{"role": "user", "content": f"q{at}"}] for at in range(count)]


def hosted(server, **options):
    return HostedGenerator("m", server.url, **{"max_new_tokens": 64} | options)


def ask(server, n=1, temperature=0.0, **options):
    """The replies to one prompt."""
    return hosted(server, **options).replies(prompts(1), n, temperature)[0]
