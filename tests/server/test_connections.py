"""Heads that are too large, clients that are too slow, and too many connections."""

import asyncio
import http.client
import json
import select
import socket
import time
from contextlib import ExitStack

import aiohttp
import httpx
import pytest

from tests.databases import ENDLESS, item
from tests.servers import running_server, wait_for

PATIENCE_S = 0.5
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
CHUNKED = b"POST /reward HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
BODY = json.dumps({"items": [item("SELECT 1", "SELECT 1")]}).encode()


@pytest.fixture(scope="module")
def hasty(library):
    limits = [f"--header-timeout-s={PATIENCE_S}", f"--body-timeout-s={PATIENCE_S}"]
    with running_server("--db", library, "--workers=1", "--cpu-floor-s=1", *limits) as server:
        yield server
        assert "Traceback" not in server.log()


def connect(server, first=b""):
    url = httpx.URL(server.url)
    connection = socket.create_connection((url.host, url.port), timeout=60)
    connection.sendall(first)
    return connection


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode()


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def refusal_on(connection):
    status, body = reply_on(connection)
    assert connection.recv(1) == b""
    return status, body["code"], body["detail"].split("raise ")[-1]


def trickle(connection, byte):
    while not select.select([connection], [], [], PATIENCE_S / 10)[0]:
        connection.sendall(byte)


@pytest.mark.parametrize("kept_alive", [False, True])
@pytest.mark.parametrize(
    ("start", "repeated", "status"),
    [
        (b"GET /healthz HTTP/1.1\r\nX: ", b"a", 431),
        (b"GET /healthz HTTP/1.1\r\n", b"a:b\r\n", 431),
        (b"GET /healthz?", b"a", 414),
        (b"", b"\r\n", 431),
        (CHUNKED + b"1;", b"a", 431),
        (CHUNKED, b"1;" + b"a" * 1000 + b"\r\n \r\n", 431),
        (CHUNKED + b"1\r\n \r\n0\r\n", b"a:b\r\n", 431),
    ],
    ids=["header", "headers", "url", "blank lines", "extension", "extensions", "trailers"],
)
def test_what_is_not_body_is_limited(library_server, start, repeated, status, kept_alive):
    with connect(library_server, HEALTH * kept_alive) as connection:
        if kept_alive:
            assert reply_on(connection)[0] == 200
        connection.sendall(start + repeated * (10_000_000 // len(repeated)))
        code = "url_too_long" if status == 414 else "headers_too_large"
        assert refusal_on(connection) == (status, code, "--max-header-kb")


@pytest.mark.parametrize(("size", "status"), [(65_536, 200), (65_537, 431)])
def test_the_limit_on_a_head_is_exact(library_server, size, status):
    request = b"GET /healthz HTTP/1.1\r\nX: ".ljust(size - 4, b"a") + b"\r\n\r\n"
    with connect(library_server, request) as connection:
        assert reply_on(connection)[0] == status


def test_a_body_in_chunks_of_one_byte(library_server):
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in BODY.ljust(30_000))
    with connect(library_server, CHUNKED + chunks + b"0\r\nSum: 1\r\n\r\n") as connection:
        assert reply_on(connection)[1]["rewards"] == [1.0]


def test_what_is_not_http_gets_an_error_with_a_code(library_server):
    with connect(library_server, b"\x16\x03\x01 hello") as connection:
        assert refusal_on(connection)[:2] == (400, "bad_http")


def test_pipelining_works_up_to_a_limit(library_server):
    with connect(library_server, HEALTH * 100 + b"GET /healthz HTTP/1.0\r\n\r\n") as connection:
        assert connection.makefile("rb").read().count(b"200 OK") == 101
    with connect(library_server, HEALTH * 5000) as connection:
        assert connection.makefile("rb").read().count(b"200 OK") < 5000
    assert "Traceback" not in library_server.log()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "start", "byte", "flag"),
    [
        (b"", b"", b"", "--header-timeout-s"),
        (b"", b"GET / HTTP/1.1\r\nX: ", b"a", "--header-timeout-s"),
        (HEALTH, b"GET / HTTP/1.1\r\nX: ", b"a", "--header-timeout-s"),
        (HEALTH, b"", b"\n", "--header-timeout-s"),
        (b"", head("/reward", 10**6), b" ", "--body-timeout-s"),
    ],
    ids=["silent", "header", "kept alive", "blank lines", "body"],
)
def test_a_slow_client_is_cut_off(hasty, before, start, byte, flag):
    with connect(hasty, before) as connection:
        if before:
            assert reply_on(connection)[0] == 200
        connection.sendall(start)
        trickle(connection, byte)
        status, body = reply_on(connection)
    assert (status, body["code"], flag in body["detail"]) == (408, "request_timeout", True)


@pytest.mark.slow
def test_a_slow_body_that_no_route_reads_is_cut_off(hasty):
    with connect(hasty, head("/absent", 10**6)) as connection:
        assert reply_on(connection)[0] == 404
        trickle(connection, b" ")
        assert connection.recv(1) == b""


@pytest.mark.slow
def test_a_client_that_never_reads_is_cut_off(hasty):
    before = hasty.metric('refusals_total{code="408"}')
    query = json.dumps({"db_id": "library", "sql": "SELECT hex(zeroblob(7000000))"}).encode()
    with connect(hasty, head("/execute", len(query)) + query) as connection:
        wait_for(lambda: hasty.metric('refusals_total{code="408"}') > before)
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            reply_on(connection)


@pytest.mark.slow
def test_a_slow_upload_a_long_batch_and_a_pause_share_one_connection(hasty):
    runaways = [item("SELECT 1", f"{ENDLESS} -- {n}") for n in range(2)]
    body = json.dumps({"items": runaways}).encode().ljust(30_000)
    with connect(hasty, head("/reward", len(body))) as connection:
        for at in range(0, len(body), 1000):
            connection.sendall(body[at : at + 1000])
            time.sleep(PATIENCE_S / 10)
        assert reply_on(connection)[1]["rewards"] == [0.0, 0.0]
        time.sleep(3 * PATIENCE_S)
        connection.sendall(HEALTH)
        assert reply_on(connection)[0] == 200


@pytest.mark.slow
def test_at_the_limit_of_connections_the_idle_give_way(library):
    with (
        running_server("--db", library, "--workers=1", "--max-connections=8") as server,
        ExitStack() as stack,
    ):
        trainer = stack.enter_context(connect(server, HEALTH))
        assert reply_on(trainer)[0] == 200
        silent = [stack.enter_context(connect(server)) for _ in range(50)]
        assert refusal_on(silent[0])[:2] == (503, "overloaded")
        assert httpx.get(f"{server.url}/healthz").status_code == 200
        trainer.sendall(HEALTH)
        assert reply_on(trainer)[0] == 200
        stack.close()

        waiting = head("/reward", len(BODY)).replace(b"Host: x", b"Expect: 100-continue")
        busy = []
        for _ in range(8):
            busy.append(stack.enter_context(connect(server, waiting)))
            assert b"100 Continue" in busy[-1].recv(100)
        refused = httpx.get(f"{server.url}/healthz")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        for connection in busy:
            connection.sendall(BODY)
            assert reply_on(connection)[1]["rewards"] == [1.0]
        # Each has only just had its reply, and may be sending again.
        busy[0].sendall(HEALTH)
        assert reply_on(busy[0])[0] == 200
        while httpx.get(f"{server.url}/healthz").status_code != 200:
            time.sleep(0.1)


@pytest.mark.slow
def test_senders_beyond_the_limit_are_refused_and_never_reset(library):
    async def send(http, url):
        statuses = set()
        for _ in range(20):
            async with http.post(url, data=BODY) as reply:
                await reply.read()
                statuses.add(reply.status)
        return statuses

    async def send_all(url):
        async with aiohttp.ClientSession() as http:
            return set().union(*await asyncio.gather(*(send(http, url) for _ in range(10))))

    with running_server("--db", library, "--workers=1", "--max-connections=8") as server:
        assert asyncio.run(send_all(f"{server.url}/reward")) == {200, 503}


@pytest.mark.slow
def test_an_upload_that_outlasts_the_drain_gets_an_error_reply(library):
    waiting = head("/reward", len(BODY)).replace(b"Host: x", b"Expect: 100-continue")
    with (
        running_server("--db", library, "--workers=1", "--drain-s=1") as server,
        connect(server, waiting) as connection,
    ):
        assert b"100 Continue" in connection.recv(100)
        server.process.terminate()
        status, reply = reply_on(connection)
        assert (status, reply["code"]) == (500, "service_error")
