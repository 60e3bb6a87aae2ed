"""`POST /vote` and `Client.vote`: forms, limits, the key, metrics and batching."""

import asyncio
import json
import re
import socket

import httpx
import pytest

from sqlverdict import Client, InputError
from sqlverdict.errors import RequestTooLargeError
from tests.databases import ENDLESS, UNSTOPPABLE
from tests.judging.test_vote import AUTHORS, BOOKS, ballot, members, reworded, stored
from tests.servers import running_server, wait_for
from tests.test_docs import page

KEY = {"Authorization": "Bearer secret"}
ITEM_FORM, CANDIDATE_FORM = '{"db_id": "shop", "candidates": [', '{"sql": "SELECT 1"}'


@pytest.fixture(scope="module")
def server(library):
    limits = ["--max-items=20", "--max-candidates=12", "--max-queued-items=20", "--cpu-floor-s=0.1"]
    with running_server("--db", library, *limits, env={"SQLVERDICT_API_KEY": "secret"}) as server:
        yield server


def post(server, body, query=""):
    return httpx.post(f"{server.url}/vote{query}", json=body, headers=KEY, timeout=60)


def test_the_client_and_the_verifier_give_the_same(library_server, verifier):
    odd = [None, {"completion": None}, [{"role": "assistant"}], {"sql": ""}, "SELECT '\ud800'"]
    items = [{"db_id": "library", "candidates": [*odd, BOOKS]}, ballot(), ballot(BOOKS, db_id="?")]
    items += [ballot(AUTHORS, *[stored(n)] * 2) for n in range(1, 9)]
    expected = verifier.vote(items, variants=2)
    assert [one.sql for one in expected.results] == [BOOKS, None, None, *map(stored, range(1, 9))]
    with Client(library_server.url, batch_size=5) as client:
        assert client.vote(iter(items), variants=2) == expected
        assert asyncio.run(client.avote(items, variants=2)) == expected
        assert client.vote([]).results == []


@pytest.mark.slow
def test_the_default_limits_take_256_candidates_an_item_and_4096_a_request(library_server):
    items = [ballot(*(stored(min(n, 250) + at) for n in range(1, 257))) for at in range(16)]
    results = post(library_server, {"items": items}).json()["results"]
    assert [(one["winner"], one["votes"], len(one["groups"])) for one in results] == [
        (249, 7, 250)
    ] * 16


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([ballot(), {"db_id": "library", "sql": BOOKS}], ["items[1]", "no 'sql'", ITEM_FORM]),
        ([ballot() | {"gold_sql": BOOKS}], ["items[0]", "no 'gold_sql'", ITEM_FORM]),
        ([ballot() | {"variants": 4}], ["`variants` belongs beside `items`"]),
        ([{"db_id": "library", "candidates": BOOKS}], ["a list of candidates", ITEM_FORM]),
        ([{"candidates": [BOOKS]}], ["`db_id`", ITEM_FORM]),
        ([BOOKS], ["items[0]", ITEM_FORM]),
        (ballot(), ["`items` must be a list", ITEM_FORM]),
        *(
            ([ballot() | {"candidates": [BOOKS, bad]}], ["items[0].candidates[1]", CANDIDATE_FORM])
            for bad in (7, {}, {"query": BOOKS}, {"sql": BOOKS, "completion": BOOKS}, [BOOKS])
        ),
    ],
)
def test_a_malformed_item_is_shown_the_right_form(library_server, verifier, items, words):
    reply = post(library_server, {"items": items})
    assert reply.status_code == 422
    assert [one for one in words if one not in reply.json()["message"]] == []
    with pytest.raises(InputError) as raised:
        verifier.vote(items)
    assert str(raised.value) == reply.json()["message"]


def test_options_in_the_url(library_server):
    body = {"items": [ballot("SELECT id, title FROM book", "SELECT title, id FROM book")]}
    assert post(library_server, body).json()["results"][0]["votes"] == 2
    assert post(library_server, body, "?compare=bird").json()["results"][0]["votes"] == 1
    assert post(library_server, body, "?partial_credit=0.5").status_code == 422


def test_the_manuals_examples(sample_server):
    exec(re.search(r"```python\n(.*?)```", page("voting"), re.DOTALL)[1], {})
    example = r"/vote -d '(.*?)'\n```\n+```json\n(.*?)```"
    body, shown = re.search(example, page("api"), re.DOTALL).groups()
    assert httpx.post(f"{sample_server}/vote", content=body).json() == json.loads(shown)


def test_it_wants_the_key(server):
    assert httpx.post(f"{server.url}/vote", json={"items": []}).status_code == 401


def test_limits_count_candidates_and_the_client_keeps_within_them(server):
    eleven, thirteen = ballot(*reworded(BOOKS, 11)), ballot(*[BOOKS] * 13)
    for items, words in [([eleven] * 2, "22 candidates"), ([thirteen], "--max-candidates")]:
        reply = post(server, {"items": items})
        assert (reply.status_code, words in reply.text) == (413, True)
    with Client(server.url, api_key="secret") as client:
        assert [one.votes for one in client.vote([eleven] * 5).results] == [11] * 5
        with pytest.raises(RequestTooLargeError, match="13 candidates"):
            client.vote([eleven, thirteen])


def test_a_query_runs_once_however_it_is_sent_and_is_counted(server):
    names = ['worker_restarts_total{cause="cpu_limit"}', 'votes_total{status="ok"}']
    names += ['vote_candidates_total{status="timeout"}', "vote_seconds_count"]
    before = list(map(server.metric, names))
    copies = [{"sql": UNSTOPPABLE}, UNSTOPPABLE, f"```sql\n{UNSTOPPABLE}\n```", BOOKS]
    with Client(server.url, api_key="secret") as client:
        results = client.vote([{"db_id": "library", "candidates": copies}] * 2).results
    assert list(map(members, results)) == [[[3]]] * 2
    wait_for(lambda: server.metric("workers") == 2)
    assert [server.metric(name) - n for name, n in zip(names, before, strict=True)] == [1, 2, 6, 1]


def test_a_full_queue_is_503_and_a_hang_up_frees_it(server):
    body = json.dumps({"items": [ballot(*reworded(ENDLESS, 12))]}).encode()
    head = "POST /vote HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer secret\r\n"
    nine, url = {"items": [ballot(*[BOOKS] * 9)]}, httpx.URL(server.url)
    for worker in server.workers():
        worker.suspend()
    try:
        with socket.create_connection((url.host, url.port)) as connection:
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            wait_for(lambda: server.metric("queued_items") == 12)
            reply = post(server, nine)
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        wait_for(lambda: server.metric('refusals_total{code="499"}') == 1)
    finally:
        for worker in server.workers():
            worker.resume()
    assert post(server, nine).json()["results"][0]["votes"] == 9
