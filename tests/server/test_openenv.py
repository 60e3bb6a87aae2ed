"""OpenEnv's protocol at `/ws`, spoken by a bare WebSocket client."""

import json
import socket
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.databases import LIBRARY, build
from tests.servers import running_server, wait_for

KEY = "s3cret"
GOLD = "SELECT title FROM book WHERE year = 1965 AND 'unseen' = 'unseen'"
TASK = {"db_id": "library", "question": "Which book is the oldest?", "gold_sql": GOLD}
RIGHT = "SELECT title FROM book WHERE id = 4"


class Session:
    def __init__(self, connection):
        self.connection, self.heard = connection, []

    def send(self, message):
        self.connection.send(message if isinstance(message, str | bytes) else json.dumps(message))
        self.heard.append(self.connection.recv(60))
        return json.loads(self.heard[-1])

    def ask(self, kind, data=None, expecting="observation"):
        reply = self.send({"type": kind, "data": data})
        assert reply["type"] == expecting, reply
        return reply["data"]

    def reset(self, **fields):
        return self.ask("reset", TASK | fields)

    def step(self, text):
        return self.ask("step", {"text": text})

    def state(self):
        return self.ask("state", expecting="state")

    def closing(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.connection.recv(60)
        return closed.value.rcvd


@contextmanager
def session_at(url, **options):
    with connect(url.replace("http", "ws", 1) + "/ws", proxy=None, **options) as connection:
        yield Session(connection)


@pytest.fixture
def session(library_server):
    with session_at(library_server.url) as session:
        yield session


@pytest.fixture(scope="module")
def strict(library):
    limits = "--max-sessions=2", "--max-message-kb=700", "--max-queued-mb=1"
    more = "--workers=1", "--framework-options=scores.mismatch=0.25"
    with running_server("--db", library, *limits, *more, env={"SQLVERDICT_API_KEY": KEY}) as server:
        yield server


@pytest.fixture
def keyed_url(strict):
    wait_for(lambda: strict.metric("sessions") == 0)
    return strict.url.replace("://", f"://key:{KEY}@")


def test_an_episode_probes_mends_an_error_and_answers(session, library_server):
    counters = 'episodes_total{status="match"}', 'queries_total{status="error"}'
    before = list(map(library_server.metric, counters))
    first = session.reset(evidence="Old means early.", episode_id="first")
    system, user = first["observation"]["messages"]
    assert (first["reward"], first["done"], system["role"]) == (None, False, "system")
    assert "<solution>" in system["content"]
    assert all(part in user["content"] for part in ("author_id", "Old means", TASK["question"]))
    failed = session.step("<sql>SELECT titel FROM book</sql>")
    assert "no such column: titel" in failed["observation"]["messages"][0]["content"]
    probed = session.step(f"<sql>{RIGHT}</sql>")
    shown = {"role": "user", "content": "<observation>\ntitle\n'Dune'\n</observation>"}
    assert probed == {"observation": {"messages": [shown]}, "reward": 0.0, "done": False}
    last = session.step(f"<solution>{RIGHT}</solution>")
    assert last == {"observation": {"messages": [], "status": "match"}, "reward": 1.0, "done": True}
    state = session.state()
    assert (state["episode_id"], state["step_count"], state["counts"]["errors"]) == ("first", 3, 1)
    assert list(map(library_server.metric, counters)) == [count + 1 for count in before]
    assert "send `reset`" in session.ask("step", {"text": "More."}, "error")["message"]
    session.connection.send('{"type": "close"}')
    assert session.closing().code == 1000


def test_a_right_probe_is_no_answer_and_turns_are_bounded(session):
    session.reset(max_turns=2, scores={"no_sql": -1})
    assert not session.step(f"<sql>{RIGHT}</sql>")["done"]
    last = session.step(f"<sql>{RIGHT}</sql>")
    assert (last["done"], last["reward"], last["observation"]["status"]) == (True, -1, "no_sql")


def test_no_reply_shows_the_gold_or_its_rows(session):
    session.reset()
    session.state()
    assert session.step("<solution>SELECT 'Ash'</solution>")["observation"]["status"] == "mismatch"
    session.state()
    session.reset(gold_sql="SELECT unseen FROM book")
    fault = session.ask("step", {"text": "<solution>SELECT 1</solution>"}, "error")
    assert (fault["code"], "task_fault_reward" in fault["message"]) == ("task_fault", True)
    assert session.state()["step_count"] == 0
    session.reset(gold_sql="SELECT unseen FROM book", task_fault_reward=0.5)
    assert session.step("<solution>SELECT 1</solution>")["reward"] == 0.5
    assert [reply for reply in session.heard if "unseen" in reply or "Dune" in reply] == []


def test_sessions_do_not_share_an_episode(session, library_server):
    session.reset()
    with session_at(library_server.url) as other:
        assert other.state()["episode_id"] is None
        other.ask("reset", {"question": "One?", "gold_rows": [[1]]})
        assert other.step("<solution>SELECT 1</solution>")["reward"] == 1.0
    assert session.step(f"<solution>{RIGHT}</solution>")["reward"] == 1.0


@pytest.mark.parametrize("action", [{"text": 42}, {"text": None}, {"sql": RIGHT}, {}])
def test_a_reply_that_verifiers_read_as_json_is_an_ordinary_bad_turn(session, action):
    session.reset(max_turns=1)
    assert session.ask("step", action)["observation"]["status"] == "no_sql"


def test_a_bad_message_is_explained_and_the_session_goes_on(session, library_server):
    def reset(**fields):
        return {"type": "reset", "data": TASK | fields}

    for message, said in [
        ({"type": "step", "data": {"text": "Hello."}}, "has no episode; send `reset`"),
        ("SELECT 1", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "types reset, step, state, close"),
        ({"type": ["step"]}, "no known type"),
        ({"type": "step", "data": "Hello."}, '{"text": "..."}'),
        ({"type": "reset", "data": {"seed": 1}}, "holds no tasks"),
        (reset(question=""), "`question` is missing"),
        (reset(gold_sql=None), "gold_sql"),
        (reset(db_id="libary"), "close names: library"),
        (reset(max_turns=0), "max_turns: Input should be greater"),
        (reset(compare="fare"), "compare"),
    ]:
        reply = session.send(message)
        assert (reply["type"], said in reply["data"]["message"]) == ("error", True), reply
    session.reset(question="Which \ud800?")
    assert session.send("nonsense")["type"] == "error"
    assert not session.step("<sql>SELECT '\ud800'</sql>")["done"]
    assert session.step(f"<solution>{RIGHT}</solution>")["reward"] == 1.0
    assert "Traceback" not in library_server.log()


def test_a_reset_that_fails_ends_the_earlier_episode(session):
    session.reset()
    session.ask("reset", TASK | {"db_id": "absent"}, "error")
    assert "no episode" in session.ask("step", {"text": "Hello."}, "error")["message"]


def test_a_database_that_goes_away_is_the_tasks_fault(tmp_path):
    database = build(tmp_path / "library.sqlite", LIBRARY)
    with running_server("--db", tmp_path, "--workers=1") as server, session_at(server.url) as one:
        one.reset()
        database.unlink()
        assert one.ask("step", {"text": "<sql>SELECT 1</sql>"}, "error")["code"] == "task_fault"
        server.process.terminate()
        assert (one.closing().code, server.process.wait(30)) == (1012, 0)


def test_the_schema_has_one_required_action_field_and_needs_no_key(strict):
    schema = httpx.get(f"{strict.url}/schema").json()
    assert (schema["action"]["required"], schema["action"]["title"]) == (["text"], "SqlAction")
    assert "messages" in schema["observation"]["properties"]


def test_a_session_needs_the_key_and_the_log_never_has_it(strict, keyed_url):
    for url in (strict.url, keyed_url.replace(KEY, f"not-{KEY}")):
        with pytest.raises(InvalidStatus) as refused, session_at(url):
            pass
        response = refused.value.response
        assert (response.status_code, json.loads(response.body)["code"]) == (401, "unauthorized")
    bearer = {"Authorization": f"Bearer {KEY}"}
    with session_at(keyed_url) as one, session_at(strict.url, additional_headers=bearer) as two:
        assert one.reset() == two.reset()
        assert one.step("<solution>SELECT 1</solution>")["reward"] == 0.25
    assert KEY not in strict.log()


@pytest.mark.parametrize("origin", ["http://localhost:1", "null", "http://["])
def test_another_web_page_cannot_open_a_session(library_server, origin):
    with pytest.raises(InvalidStatus) as refused, session_at(library_server.url, origin=origin):
        pass
    assert refused.value.response.status_code == 403
    with session_at(library_server.url, origin=library_server.url) as own:
        assert own.state()["step_count"] == 0


def test_sessions_are_bounded_in_number(strict, keyed_url):
    with ExitStack() as stack:
        first, _, third = (stack.enter_context(session_at(keyed_url)) for _ in range(3))
        refusal = json.loads(third.connection.recv(60))["data"]
        assert (refusal["code"], "--max-sessions" in refusal["message"]) == ("overloaded", True)
        assert third.closing().code == 1013
        first.connection.socket.shutdown(socket.SHUT_RDWR)
        wait_for(lambda: strict.metric("sessions") < 2)
        stack.enter_context(session_at(keyed_url)).reset()


def test_an_idle_session_is_closed_and_frees_what_it_held(library):
    # The shorter limits on an HTTP request must not end it.
    limits = "--session-idle-s=2", "--header-timeout-s=1", "--body-timeout-s=0.5", "--workers=1"
    with running_server("--db", library, *limits) as server, session_at(server.url) as session:
        session.reset()
        assert "--session-idle-s" in session.closing().reason
        held = [server.metric(name) for name in ("sessions", "queued_bytes", "queued_items")]
    assert held == [0, 0, 0]


def test_a_message_that_is_too_large_closes_the_session(keyed_url):
    with session_at(keyed_url) as session, pytest.raises(ConnectionClosed):
        session.step("a" * (701 << 10))
    with session_at(keyed_url) as session:
        assert not session.reset()["done"]


def test_kept_turns_count_against_the_queue_and_a_refused_step_changes_nothing(keyed_url):
    with session_at(keyed_url) as session:
        session.reset()
        session.step("a" * (300 << 10))
        refusal = session.ask("step", {"text": "a" * (300 << 10)}, "error")
        assert (refusal["code"], "--max-queued-mb" in refusal["message"]) == ("overloaded", True)
        assert session.state()["step_count"] == 1
        assert session.step(f"<solution>{RIGHT}</solution>")["reward"] == 1.0


def test_sessions_count_as_connections_until_they_end(library):
    with running_server("--db", library, "--workers=1", "--max-connections=2") as server:
        with session_at(server.url) as first, session_at(server.url):
            assert httpx.get(f"{server.url}/healthz").status_code == 503
            assert not first.reset()["done"]
        wait_for(lambda: httpx.get(f"{server.url}/healthz").status_code == 200)


def test_a_client_that_pings_and_never_reads_is_dropped(library_server):
    address = httpx.URL(library_server.url)
    head = "GET /ws HTTP/1.1\r\nHost: here\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    head += f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
    pings = (b"\x89\xfd" + bytes(4 + 125)) * 8192
    with socket.create_connection((address.host, address.port), timeout=60) as client:
        client.sendall(head.encode())
        assert client.recv(4096).startswith(b"HTTP/1.1 101")
        with pytest.raises(ConnectionError):
            list(map(client.sendall, [pings] * 64))
    wait_for(lambda: library_server.metric("sessions") == 0)
    assert "Traceback" not in library_server.log()


def test_only_the_session_path_is_upgraded(library_server):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert httpx.get(f"{library_server.url}/healthz", headers=upgrade).json() == {"status": "ok"}
    assert httpx.get(f"{library_server.url}/ws", headers=upgrade).status_code == 400
    assert "Traceback" not in library_server.log()
