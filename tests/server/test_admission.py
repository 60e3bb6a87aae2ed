"""Limits on requests, the bounded queue, and fairness between clients."""

import json
import socket
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from sqlverdict import Client
from sqlverdict.errors import RequestTooLargeError
from sqlverdict.protocol import CLIENT_HEADER
from tests.databases import ENDLESS, UNSTOPPABLE, item
from tests.servers import running_server, wait_for


def honest(count):
    return [item(f"SELECT {n}", f"SELECT {n}.0") for n in range(count)]


def runaways(count):
    return [item("SELECT 1", f"{ENDLESS} -- {n}") for n in range(count)]


@contextmanager
def raw_post(server, body, length=None, client="raw"):
    """Sends a request and leaves it unanswered; the end of the block hangs up."""
    url = httpx.URL(server.url)
    with socket.create_connection((url.host, url.port), timeout=30) as connection:
        head = f"POST /reward HTTP/1.1\r\nHost: x\r\n{CLIENT_HEADER}: {client}\r\n"
        connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
        yield connection


@contextmanager
def occupied(server, items):
    with raw_post(server, json.dumps({"items": items}).encode()):
        wait_for(lambda: server.metric("queued_items") == len(items))
        yield
    wait_for(lambda: server.metric("queued_items") == 0)


@pytest.fixture(scope="module")
def server(library):
    limits = ["--max-items=1000", "--max-queued-items=1500", "--max-body-mb=1", "--max-queued-mb=1"]
    with running_server("--db", library, "--body-timeout-s=2", *limits) as server:
        yield server


def post(server, items, **headers):
    return httpx.post(f"{server.url}/reward", json={"items": items}, headers=headers, timeout=60)


def test_too_many_items(server):
    assert post(server, honest(1000)).status_code == 200
    reply = post(server, [{}] * 1001)
    assert (reply.status_code, "--max-items" in reply.text) == (413, True)


def test_a_large_body_is_refused_before_it_is_sent(server):
    with raw_post(server, b"", length=10**10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_large_body_of_undeclared_length(server):
    reply = httpx.post(f"{server.url}/reward", content=(b" " * 65_536 for _ in range(20)))
    assert (reply.status_code, "--max-body-mb" in reply.text) == (413, True)


def test_a_body_of_countless_small_values_is_refused_unparsed(server):
    # Cut short, so that a parser would answer 422.
    reply = httpx.post(f"{server.url}/reward", content=b'{"items": [' + b"[]," * 300_000)
    assert (reply.status_code, "--max-body-values" in reply.text) == (413, True)


@pytest.mark.parametrize("text", [",[{" * 200_000, '\\",[{,,,[[[{{{' * 50_000 + "\\"], ids=len)
def test_punctuation_inside_text_is_not_counted(server, text):
    items = [item("SELECT 1", None, completion=text), *honest(1)]
    assert post(server, items).json()["rewards"] == [0.0, 1.0]


def test_one_client_cannot_fill_the_queue_with_bytes(server):
    padded = [item("SELECT 1", "SELECT 1" + " " * 90_000)] * 3
    with occupied(server, [*runaways(500), item("SELECT 1", " " * 400_000)]):
        assert post(server, padded, **{CLIENT_HEADER: "raw"}).status_code == 503
        assert post(server, padded).status_code == 200


@pytest.mark.slow
def test_a_body_that_never_ends_gives_up_its_room(server):
    padded = [item("SELECT 1", "SELECT 1" + " " * 90_000)] * 6
    with raw_post(server, b" " * 900_000, length=900_001) as connection:
        wait_for(lambda: server.metric("queued_bytes") == 900_000)
        assert post(server, padded).status_code == 503
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
        assert post(server, padded).status_code == 200


def test_the_client_fits_its_requests_to_the_server(server):
    with Client(server.url, batch_size=5000) as client:
        assert client.reward(honest(3000)).rewards == [1.0] * 3000
        with pytest.raises(RequestTooLargeError, match="--max-body-mb"):
            client.reward([item("SELECT 1", " " * 2_000_000)])


def test_a_full_queue_says_when_to_come_back(server):
    with occupied(server, runaways(1000)):
        reply = post(server, honest(501))
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        # The rest of the queue is for others.
        assert post(server, honest(1), **{CLIENT_HEADER: "raw"}).status_code == 503
        assert post(server, honest(1)).status_code == 200
    assert post(server, honest(501)).status_code == 200


def test_a_runaway_batch_does_not_starve_another_client(server):
    with occupied(server, runaways(1000)):
        assert post(server, honest(500)).json()["rewards"] == [1.0] * 500
        assert server.metric("queued_items") == 1000


@pytest.mark.slow
def test_work_for_a_client_that_left_is_dropped(server):
    def is_idle():
        with suppress(psutil.NoSuchProcess):
            return [worker.cpu_percent(0.2) for worker in server.workers()] == [0, 0]

    # Left to run, these would keep both workers busy for many minutes.
    with occupied(server, [item(f"{UNSTOPPABLE} -- {n}", "SELECT 1") for n in range(20)]):
        assert not is_idle()
    wait_for(is_idle)
    assert post(server, honest(5)).json()["rewards"] == [1.0] * 5
    assert "Traceback" not in server.log()
