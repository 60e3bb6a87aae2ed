import asyncio
import inspect
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from sqlverdict import Client, errors
from sqlverdict.server.app import create_app
from sqlverdict.service import Service
from sqlverdict.settings import ServerSettings
from tests.databases import item
from tests.servers import running_server

CLASSES = {
    "error": "SqlVerdictError",
    "bad_input": "InputError",
    "invalid_request": "InvalidRequestError",
    "request_too_large": "RequestTooLargeError",
    "unauthorized": "AuthenticationError",
    "database_error": "DatabaseError",
    "unknown_db": "UnknownDatabaseError",
    "task_fault": "TaskFaultError",
    "service_error": "ServiceError",
    "overloaded": "OverloadedError",
}
ONE = item("SELECT 1", "SELECT 1")
CALLS = {
    "reward": lambda client: client.reward([ONE]),
    "databases": lambda client: client.databases(),
    "schema": lambda client: client.schema("x"),
    "execute": lambda client: client.execute("x", "SELECT 1"),
    "variant": lambda client: client.variant("x", "SELECT 1", 1),
}


@pytest.fixture(scope="module")
def http(library):
    arguments = ("--db", library, "--workers=1", "--api-key=k", "--max-items=2")
    with (
        running_server(*arguments) as server,
        httpx.Client(base_url=server.url, headers={"Authorization": "Bearer k"}) as http,
    ):
        yield http


@contextmanager
def always_answering(status, body):
    reply = body if isinstance(body, bytes) else json.dumps(body).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply)

        def do_GET(self):
            self.do_POST()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_each_class_has_a_code_of_its_own_that_leads_back_to_it():
    classes = {name: kind for name, kind in vars(errors).items() if inspect.isclass(kind)}
    assert {kind.code: name for name, kind in classes.items()} == CLASSES
    assert {code: kind.__name__ for code, kind in errors.ERRORS_BY_CODE.items()} == CLASSES


@pytest.mark.parametrize(
    ("method", "path", "sent", "status", "code"),
    [
        ("GET", "/databases", {"headers": {"Authorization": ""}}, 401, "unauthorized"),
        ("GET", "/databases/absent", {}, 404, "unknown_db"),
        ("GET", "/absent", {}, 404, "unknown_route"),
        ("GET", "/playground/absent.js", {}, 404, "unknown_route"),
        ("GET", "/reward", {}, 405, "method_not_allowed"),
        (
            "POST",
            "/variant",
            {"json": {"db_id": "library", "gold_sql": "x"}},
            409,
            "database_error",
        ),
        ("POST", "/slime", {"json": {"label": "SELECT x", "response": ""}}, 409, "task_fault"),
        ("POST", "/reward", {"json": {"items": [ONE] * 3}}, 413, "request_too_large"),
        ("POST", "/reward", {"json": {}}, 422, "invalid_request"),
        ("POST", "/reward?max_rows=1", {"json": {"items": []}}, 422, "invalid_request"),
    ],
)
def test_an_error_body_has_a_documented_code(http, method, path, sent, status, code):
    reply = http.request(method, path, **sent)
    assert (reply.status_code, reply.json()["code"]) == (status, code)
    assert reply.json()["detail"]
    assert reply.headers.get("Allow") == ("POST" if status == 405 else None)
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    schema = schemas["Malformed" if status == 422 else "Refusal"]
    assert "code" in schema["required"]
    assert code in schema["properties"]["code"]["description"]


def test_faults_of_the_server_have_codes_too(library):
    async def never_ending():
        yield b"{"
        await asyncio.Event().wait()

    async def ask():
        settings = ServerSettings.load(body_timeout_s=0.01)
        app = create_app(Service([library], settings), settings)  # Its pool is not started.
        app.get("/bug")(lambda: 1 / 0)
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://app") as http:
            slow = await http.post("/reward", content=never_ending())
            return [slow, await http.get("/bug"), await http.get("/readyz")]

    assert [(reply.status_code, reply.json()["code"]) for reply in asyncio.run(ask())] == [
        (408, "request_timeout"),
        (500, "service_error"),
        (503, "overloaded"),
    ]


@pytest.mark.parametrize(
    ("call", "status", "body", "raised"),
    [
        ("schema", 404, {"code": "unknown_db", "detail": "inconnue"}, "UnknownDatabaseError"),
        ("schema", 404, {"code": "unknown_route", "detail": "no database"}, "ServiceError"),
        ("reward", 409, {"code": "task_fault", "detail": "-"}, "TaskFaultError"),
        ("reward", 409, {"code": "of_a_later_version", "detail": "-"}, "DatabaseError"),
        # No code, as from a proxy or an earlier server.
        ("schema", 404, {"detail": "inconnue"}, "UnknownDatabaseError"),
        ("execute", 404, {"detail": "inconnue"}, "UnknownDatabaseError"),
        ("variant", 404, {"detail": "inconnue"}, "UnknownDatabaseError"),
        ("reward", 404, {"detail": "no database"}, "ServiceError"),
        ("databases", 404, {"detail": "no database"}, "ServiceError"),
        ("schema", 404, {"detail": "Not Found"}, "ServiceError"),
        ("schema", 404, b"<html>no /databases/x</html>", "ServiceError"),
        ("reward", 401, b"<html>", "AuthenticationError"),
        ("reward", 403, {"code": [403]}, "AuthenticationError"),
        ("execute", 409, {"detail": "-"}, "DatabaseError"),
        ("reward", 413, [], "RequestTooLargeError"),
        ("reward", 422, {"message": "-", "detail": []}, "InvalidRequestError"),
    ],
)
def test_the_client_goes_by_the_code_or_else_by_status_and_route(call, status, body, raised):
    with (
        always_answering(status, body) as url,
        Client(url) as client,
        pytest.raises(errors.SqlVerdictError) as caught,
    ):
        CALLS[call](client)
    assert caught.type.__name__ == raised
