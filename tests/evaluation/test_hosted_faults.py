"""Outages, addresses, keys and proxies."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from sqlverdict import InputError, ServiceError
from sqlverdict.client import chat
from sqlverdict.evaluation.generator import Reply
from sqlverdict.evaluation.hosted import HostedGenerator
from tests.chat_servers import (
    HANG_UP,
    Response,
    ask,
    choice,
    error,
    hosted,
    in_turn,
    mock_chat,
    prompts,
)
from tests.servers import wait_for

KEY = "sk-0123456789"
OUTAGES = {
    **{str(status): error(status) for status in (408, 409, 429, 500, 502, 503, 529)},
    "hang-up": HANG_UP,
    "error in a 200": error(200, "upstream failed"),
    "error beside a choice": Response({"error": "lost", "choices": [choice("")]}),
    "html": Response("<html>Sign in</html>"),
    "broken json": Response('{"choices": [{"mess'),
    "half a body": Response("{", headers={"Content-Length": 99, "Connection": "close"}),
    "no choices": Response({"choices": []}),
    "no message": Response({"choices": [{"finish_reason": "stop"}]}),
    "not an object": Response([1]),
    "not text": choice(7),
    "finish error": choice("SELECT", "error"),
    "finish abort": choice("SELECT", "abort"),
    "full cache": error(500, "Context size has been exceeded."),
    "token rate": error(429, "The prompt is too long for this minute's limit"),
    "asked to": error(400, headers={"x-should-retry": "true"}),
}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Each wait between tries, which is recorded and cut short."""
    recorded, sleep = [], asyncio.sleep

    async def brief(seconds):
        if seconds:
            recorded.append(seconds)
        await sleep(min(seconds, 0.005))

    # For that module alone: a worker pool in another thread sleeps too.
    monkeypatch.setattr(chat, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": brief}))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return recorded


def answer_at(url):
    return HostedGenerator("m", url, max_new_tokens=None).answer(prompts(3))


@pytest.mark.parametrize("outage", OUTAGES.values(), ids=OUTAGES)
def test_an_outage_is_retried_and_is_never_an_answer(outage, caplog):
    with mock_chat(in_turn(outage, outage, "a", outage)) as server:
        assert ask(server) == [Reply("a")]
        (note,) = caplog.messages
        assert note.startswith(f"waiting for {server.url}")
        with pytest.raises(ServiceError, match="gave no completion"):
            ask(server, deadline_s=0.02)


def test_waits_double_up_to_a_limit_with_jitter(waits):
    with mock_chat(in_turn(*[error(500)] * 7, "a")) as server:
        ask(server)
    ratios = [wait / least for wait, least in zip(waits, [0.5, 1, 2, 4, 8, 8, 8], strict=True)]
    assert all(1 <= ratio <= 1.25 for ratio in ratios)
    assert len(set(ratios)) > 1


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"Retry-After": "20"}, 20, 25),
        ({"Retry-After": "2.5"}, 2.5, 3.2),
        ({"Retry-After": "20", "retry-after-ms": "4000"}, 4, 5),
        ({"Retry-After": "in 300 s"}, 200, 375),
        *[({"Retry-After": bad}, 0.5, 0.7) for bad in ("soon", "-1", "nan", formatdate(0))],
    ],
)
def test_the_servers_own_wait_is_kept(waits, headers, least, most):
    if headers["Retry-After"] == "in 300 s":
        headers = {"Retry-After": formatdate(time.time() + 300, usegmt=True)}
    with mock_chat(in_turn(error(429, headers=headers), "a")) as server:
        ask(server)
    assert least <= waits[0] <= most


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (error(429, "You exceeded your quota", code="insufficient_quota"), "no credit"),
        (error(402, "Insufficient Balance"), "no credit"),
        (error(500, headers={"x-should-retry": "false"}), "not to be tried again"),
        (error(429, headers={"Retry-After": "86400"}), "wait of 86400 s"),
    ],
)
def test_what_waiting_cannot_cure_is_not_retried(fault, words):
    with mock_chat(in_turn(fault, "a")) as server, pytest.raises(ServiceError, match=words):
        ask(server)


def test_a_request_that_hangs_is_tried_again():
    with mock_chat(lambda request: "a" if request.number else request.hang()) as server:
        assert ask(server, deadline_s=0.5) == [Reply("a")]
    with mock_chat(lambda request: request.hang()) as server:  # noqa: SIM117
        with pytest.raises(ServiceError, match=r"no reply within 0\.05 s.*--deadline-s"):
            ask(server, deadline_s=0.05)


def test_finished_prompts_come_before_the_error():
    with mock_chat(in_turn("a", "b", "c", error(402))) as server:
        stream = hosted(server, concurrency=1).stream(prompts(9))
        found = [next(stream)]
        wait_for(lambda: len(server.requests) == 4)
        with pytest.raises(ServiceError):
            found.extend(stream)
    assert found == [(at, [Reply(text)]) for at, text in enumerate("abc")]


def test_an_address_where_nothing_listens_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(chat, "UNREACHED_S", 0.02)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ServiceError, match=r"0\.02 s.*start the server.*port"):
            answer_at(f"127.0.0.1:{closed.getsockname()[1]}")


def test_a_web_page_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(chat, "UNPROVEN_S", 0.02)
    with mock_chat(in_turn(OUTAGES["html"])) as server:  # noqa: SIM117
        with pytest.raises(ServiceError, match=r"not JSON.*--base-url"):
            ask(server)


def test_a_server_that_goes_away_is_waited_for(monkeypatch, waits):
    monkeypatch.setattr(chat, "UNREACHED_S", 0)
    with mock_chat() as server:
        generator = hosted(server, deadline_s=60)
        generator.answer(prompts(1))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(generator.answer, prompts(1))
        wait_for(lambda: len(waits) > 2)
        # A proxy in front of it may come back first, and have no route yet.
        with mock_chat(in_turn(Response("404 page not found", 404), "back"), port=server.port):
            assert pending.result() == ["back"]


@pytest.mark.parametrize(
    ("root", "given"),
    [
        ("/v1", " http://{}/v1/\n"),
        ("/v1", "http://{}"),
        ("/v1", "{}"),
        ("/v1", "http://{}/v1/chat/completions"),
        ("/v1", "http://{}/v1/models"),
        ("", "http://{}"),
        ("/openai/v1", "http://{}/openai"),
        ("/v1beta/openai", "http://{}/v1beta/openai/"),
    ],
)
def test_an_address_works_as_people_write_it(root, given):
    with mock_chat(root=root) as server:
        assert answer_at(given.format(f"127.0.0.1:{server.port}")) == ["SELECT 1"] * 3


def test_a_query_is_sent_and_secrets_in_the_address_are_not_shown():
    with mock_chat(in_turn(error(400))) as server, pytest.raises(InputError) as raised:
        answer_at(f"http://me:secret@127.0.0.1:{server.port}/v1?api-version=secret")
    assert server.requests[0].path == "/v1/chat/completions?api-version=secret"
    assert str(raised.value).startswith(f"{server.url} refused")


def test_a_wrong_path_gets_the_cure():
    with mock_chat() as server, pytest.raises(InputError, match=r"no /chat/completions.*/v1"):
        answer_at(f"http://127.0.0.1:{server.port}/api")


@pytest.mark.parametrize("url", ["", "http://", "ftp://a", "http://a:b", "http://a:70000", "a b"])
def test_what_is_no_address(url):
    with pytest.raises(InputError, match="write it like"):
        HostedGenerator("m", url, max_new_tokens=None)


def test_a_host_without_a_scheme_or_port_gets_https():
    assert HostedGenerator("m", "a.invalid", max_new_tokens=None).url == "https://a.invalid/v1"


@pytest.mark.parametrize(
    "refusal",
    [
        error(404, "The model `coder` does not exist."),
        error(404, "model 'coder' not found"),
        error(400, "Invalid model: coder"),
        Response({"object": "error", "message": "The model `coder` does not exist."}, 404),
    ],
)
def test_an_unknown_model_lists_those_served(refusal):
    with mock_chat(in_turn(refusal), models=[*map(str, range(30)), "coder:7b"]) as server:
        generator = HostedGenerator("coder", server.url, max_new_tokens=None)
        with pytest.raises(InputError, match=r"no model 'coder'.*serves coder:7b, 0, .* 11 more"):
            generator.answer(prompts(1))


@pytest.mark.parametrize(("key", "header"), [(f" {KEY}\r\n", f"Bearer {KEY}"), (" \n", None)])
def test_the_key_as_it_comes_from_a_file(monkeypatch, key, header):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with mock_chat() as server:
        ask(server)
    assert server.requests[0].headers.get("authorization") == header


@pytest.mark.parametrize(
    ("key", "cure"),
    [
        (KEY, "check the key in OPENAI_API_KEY"),
        ("", "set OPENAI_API_KEY"),
        (f"{KEY}\nmore", "the key alone"),
        (f"“{KEY}”", "the key alone"),
    ],
)
def test_a_wrong_key_gets_the_cure_and_is_not_shown(monkeypatch, key, cure):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with mock_chat(in_turn(error(401, f"Wrong key: {key}\x1b[2J"))) as server:  # noqa: SIM117
        with pytest.raises(InputError, match=cure) as raised:
            ask(server)
    assert KEY not in str(raised.value)
    assert str(raised.value).isprintable()


def test_a_redirect_is_not_followed(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with mock_chat() as other:
        moved = Response("", 307, {"Location": f"{other.url}/chat/completions"})
        with mock_chat(in_turn(moved), models=moved) as server:  # noqa: SIM117
            with pytest.raises(InputError, match=f"redirects to {other.url}"):
                ask(server)
    assert other.connections == []


@pytest.fixture
def set_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return lambda url: monkeypatch.setenv("HTTP_PROXY", url)


def test_a_proxy_serves_other_hosts_and_never_this_one(set_proxy):
    with mock_chat(in_turn("proxied")) as proxy, mock_chat(in_turn("direct")) as server:
        set_proxy(f"http://127.0.0.1:{proxy.port}")
        assert answer_at("http://hosted.invalid/v1") == ["proxied"] * 3
        for host in ("127.0.0.1", "localhost", "0.0.0.0"):
            assert answer_at(f"http://{host}:{server.port}") == ["direct"] * 3


def test_a_proxy_that_cannot_be_used_is_named(set_proxy):
    set_proxy("gopher://me:secret@127.0.0.1")
    with pytest.raises(InputError, match="HTTP_PROXY") as raised:
        answer_at("http://hosted.invalid/v1")
    assert "secret" not in str(raised.value)
