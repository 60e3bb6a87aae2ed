"""`POST /values` and `GET /databases/{db_id}?samples=N`, over HTTP."""

import asyncio
import json
import re
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from sqlverdict import Client, Verifier
from sqlverdict.errors import (
    AuthenticationError,
    InvalidRequestError,
    ServiceError,
    UnknownDatabaseError,
)
from sqlverdict.protocol import MOST_SAMPLES, MOST_VALUES
from tests.databases import LIBRARY, build
from tests.servers import running_server

KEY = {"Authorization": "Bearer secret"}
# Its first 200 rows have one kind.
SORTED = """
CREATE TABLE sorted AS WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT 3000)
SELECT i, 'kind ' || (i / 250) AS kind FROM n
"""


def asking(question, db_id="library"):
    return {"db_id": db_id, "question": question}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return build(tmp_path_factory.mktemp("data") / "library.sqlite", LIBRARY + SORTED)


@pytest.fixture(scope="module")
def url(data):
    arguments = ("--db", data, "--max-items=4", "--workers=1")
    with running_server(*arguments, env={"SQLVERDICT_API_KEY": "secret"}) as server:
        yield server.url


@pytest.fixture(scope="module")
def client(url):
    with Client(url, api_key="secret") as client:
        yield client


def test_a_client_gets_what_a_verifier_does_in_the_order_of_its_items(client, data):
    titles = ["Glen", "Ash", "Dune", "Bay", "Ash", "Elm", "Fen"]  # more than a request may hold
    items = [asking(f"Who wrote {title.lower()}?\ud83d") for title in titles]
    reply = client.values(items, max_values=1)
    assert [[tuple(dict(one).values()) for one in result.values] for result in reply.results] == [
        [("book", "title", title)] for title in titles
    ]
    assert all(result.complete for result in reply.results)
    assert asyncio.run(client.avalues(items, max_values=1)) == reply
    with Verifier(data, workers=1) as verifier:
        assert verifier.values(items, max_values=1) == reply
        assert verifier.schema("library", samples=7) == client.schema("library", samples=7)


def test_it_wants_the_key(url):
    with Client(url) as stranger, pytest.raises(AuthenticationError):
        stranger.values([asking("Dune")])


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"items": [asking("Dune") | {"gold_sql": "SELECT 1"}]}, 422, "gold_sql"),
        ({"items": [{"db_id": "library"}]}, 422, "question"),
        ({"items": [], "max_values": MOST_VALUES + 1}, 422, "max_values"),
        ({"items": [], "max_values": True}, 422, "max_values"),
        ({"items": [asking("Dune")] * 5}, 413, "--max-items"),
        ({"items": [asking("Dune", "../library")]}, 404, "no database"),
    ],
)
def test_a_bad_request_is_refused(url, body, status, named):
    reply = httpx.post(f"{url}/values", json=body, headers=KEY)
    assert reply.status_code == status
    assert named in reply.text


def test_an_unknown_database_raises(client):
    with pytest.raises(UnknownDatabaseError, match="library"):
        client.values([asking("Dune"), asking("Dune", "librar")])


def test_a_long_question_is_cut_and_spares_its_batch(client):
    long, short = client.values([asking("Dune " + "x " * 10**5 + "Glen"), asking("Glen")]).results
    assert [one.value for one in long.values + short.values] == ["Dune", "Glen"]
    assert (long.complete, short.complete) == (False, True)
    assert "first 4,000 characters" in long.detail


def test_a_schema_has_as_many_samples_as_were_asked_for(client, url):
    def samples(*count):
        return [column.samples for column in client.schema("library", *count).tables[-1].columns]

    assert samples() == samples(3) == [[0, 1, 2], ["kind 0"]]
    assert samples(10) == [list(range(10)), [f"kind {at}" for at in range(10)]]
    assert list(map(len, samples(MOST_SAMPLES))) == [MOST_SAMPLES, 12]
    assert (samples(0), samples(1)) == ([[], []], [[0], ["kind 0"]])
    unasked = httpx.get(f"{url}/databases/library", headers=KEY).json()
    assert unasked.keys() == {"db_id", "tables", "dialect"}


@pytest.mark.parametrize("count", [MOST_SAMPLES + 1, -1, "many"])
def test_a_bad_number_of_samples_is_refused(client, url, count):
    with pytest.raises(InvalidRequestError, match="samples"):
        client.schema("library", samples=count)
    reply = httpx.get(f"{url}/databases/library?samples={count}", headers=KEY)
    assert (reply.status_code, reply.json()["code"]) == (422, "invalid_request")
    assert "samples" in reply.json()["message"]


def test_an_older_server_is_not_silent(url):
    schema = httpx.get(f"{url}/databases/library", headers=KEY).content

    class Older(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, schema)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(404, b'{"detail": "Not Found"}')

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Older) as older:
        threading.Thread(target=older.serve_forever, args=[0.01], daemon=True).start()
        with Client(f"127.0.0.1:{older.server_port}") as client:
            with pytest.raises(ServiceError, match="has no POST /values; upgrade"):
                client.values([asking("Dune")])
            with pytest.raises(ServiceError, match="too old to give 10 sample values"):
                client.schema("library", samples=10)
            assert client.schema("library", samples=2).tables[-1].columns[0].samples == [0, 1]
        older.shutdown()


def test_the_manuals_call_gives_the_output_shown(sample_server):
    page = (Path(__file__).parents[2] / "docs" / "values.md").read_text()
    call, shown = re.search(r"```sh\n(curl.*?)```\n+```json\n(.*?)```", page, re.DOTALL).groups()
    command = shlex.split(call.replace("http://127.0.0.1:8000", sample_server))
    assert json.loads(subprocess.check_output(command)) == json.loads(shown)
