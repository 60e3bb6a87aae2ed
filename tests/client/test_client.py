import asyncio
import gc
import json
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest

from sqlverdict import Client, InputError, ServiceError, Verifier
from sqlverdict.errors import InvalidRequestError, UnknownDatabaseError
from tests.databases import UNSTOPPABLE, holding, item
from tests.servers import free_port, running_server, wait_for

ITEMS = [item(f"SELECT {n % 5}", f"SELECT {n % 3}.0") for n in range(60)]
REWARDS = [float(n % 5 == n % 3) for n in range(60)]


@contextmanager
def gateway(upstream, fault=lambda number: None):
    """Stands before a real server, notes each request, and may answer in its place."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.client_address, json.loads(body)["items"]))
            answer = fault(len(seen))
            if answer == "hang up":
                self.close_connection = True
                return
            status, reply = answer or (200, httpx.post(upstream + self.path, content=body).content)
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


@pytest.fixture(params=["client", "verifier"])
def scorer(request, library, library_server):
    with Client(library_server.url) if request.param == "client" else Verifier(library) as scorer:
        yield scorer


def test_sync_and_async_callers_on_any_loop(scorer):
    async def ask():
        many = await asyncio.gather(*(scorer.areward([one]) for one in ITEMS))
        assert [response.rewards[0] for response in many] == REWARDS
        assert scorer.reward(iter(ITEMS)).rewards == REWARDS
        assert await scorer.adatabases() == scorer.databases() == ["library"]
        assert await scorer.aschema("library") == scorer.schema("library")
        assert (await scorer.aexecute("library", "SELECT 1")).rows == [[1]]
        assert await scorer.aaudit([{"db_id": "library", "gold_sql": "SELECT 1"}]) == [{}]

    asyncio.run(ask())
    asyncio.run(ask())


def test_threads_pickles_forks_and_use_after_close(scorer):
    def check():
        assert scorer.reward(ITEMS).rewards == REWARDS

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: check(), range(16)))
    with pickle.loads(pickle.dumps(scorer)) as copy:
        assert copy.reward(ITEMS).rewards == REWARDS
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0
    check()
    scorer.close()
    check()


def test_the_same_errors_either_way(scorer):
    with pytest.raises(InvalidRequestError, match=r"items\[60\]\.gold_sql"):
        scorer.reward([*ITEMS, {"db_id": "library", "sql": "SELECT 1"}])
    with pytest.raises(InvalidRequestError, match="compar"):
        scorer.reward(ITEMS, compar="bird")
    for db_id in ("libary", "..", "a/../library", ""):
        with pytest.raises(UnknownDatabaseError):
            scorer.schema(db_id)
    assert scorer.reward([]).results == []
    assert scorer.reward([item("SELECT 1", "SELECT '\ud800'"), ITEMS[0]]).rewards == [0.0, 1.0]


def test_odd_names_travel_as_text(tmp_path):
    names = ["a b?c#d", "库", "50%25", "x.y"]
    for name in names:
        holding(tmp_path / f"{name}.sqlite", 1)
    with running_server("--db", tmp_path) as server, Client(server.url) as client:
        assert [client.schema(name).db_id for name in names] == names


def test_batches_are_split_between_groups_on_one_connection(library_server):
    with gateway(library_server.url) as (url, seen), Client(url, batch_size=30, concurrency=1) as c:
        assert c.reward(ITEMS).rewards == REWARDS
    assert [len(items) for _, items in seen] == [24, 24, 12]
    assert sum(len({one["gold_sql"] for one in items}) for _, items in seen) == 5
    assert len({address for address, _ in seen}) == 1


def test_a_group_larger_than_the_batch_stays_whole(library_server):
    with gateway(library_server.url) as (url, seen), Client(url, batch_size=5) as client:
        assert client.reward(ITEMS).rewards == REWARDS
    assert [len(items) for _, items in seen] == [12] * 5


FAULTS = [(500, b""), (502, b"<html>"), (503, b"{}"), "hang up", (200, b"<html>"), (200, b"{}")]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(library_server, fault):
    with gateway(library_server.url, lambda n: n < 3 and fault) as (url, seen), Client(url) as c:
        assert c.reward(ITEMS).rewards == REWARDS
    assert len(seen) == 3


@pytest.mark.parametrize("fault", [*FAULTS, (404, b""), (200, b'{"rewards": [], "results": []}')])
def test_a_lasting_fault_in_one_part_raises(library_server, fault):
    with (
        gateway(library_server.url, lambda n: n > 1 and fault) as (url, seen),
        Client(url, batch_size=40, deadline_s=0.7) as client,
        pytest.raises(ServiceError),
    ):
        client.reward(ITEMS)
    assert len(seen) < 8  # it backs off


def test_the_deadline_covers_a_server_that_never_answers(library_server):
    with Client(library_server.url, deadline_s=0.5) as client:
        with pytest.raises(ServiceError, match=r"no answer within 0\.5 s"):
            client.reward([item(UNSTOPPABLE, "SELECT 1")])
        wait_for(lambda: library_server.metric("queued_items") == 0)


def test_the_variable_that_the_message_names_sets_the_deadline(library_server, monkeypatch):
    monkeypatch.setenv("SQLVERDICT_DEADLINE_S", "0.4")
    with Client(library_server.url) as client:
        with pytest.raises(ServiceError, match=r"within 0\.4 s.*SQLVERDICT_DEADLINE_S"):
            client.reward([item(UNSTOPPABLE, "SELECT 1")])
        wait_for(lambda: library_server.metric("queued_items") == 0)
    monkeypatch.setenv("SQLVERDICT_DEADLINE_S", "long")
    with pytest.raises(InputError, match="SQLVERDICT_DEADLINE_S must be a number"):
        Client()


def test_an_outage_is_waited_out(library):
    port = free_port()
    with Client(f"127.0.0.1:{port}") as client, ThreadPoolExecutor() as threads:
        with pytest.raises(ServiceError, match=f"127.0.0.1:{port}.*sqlverdict serve"):
            client.check(0.3)
        for _ in range(2):
            pending = threads.submit(client.reward, ITEMS)
            with running_server("--db", library, f"--port={port}"):
                assert pending.result().rewards == REWARDS


@pytest.mark.parametrize(
    "arguments",
    [{"url": "ftp://x"}, {"url": ""}, {"url": "x:port"}, {"api_key": "a\nb"}, {"deadline_s": 0}],
)
def test_bad_arguments(arguments):
    with pytest.raises(InputError):
        Client(**arguments)


def test_a_forgotten_verifier_ends_its_workers(library):
    before = set(psutil.Process().children())
    verifier = Verifier(library, workers=2)
    workers = set(psutil.Process().children()) - before
    del verifier
    wait_for(lambda: gc.collect() >= 0 and not any(worker.is_running() for worker in workers))
    assert len(workers) == 2


def test_a_scorer_that_is_collected_on_its_own_thread_closes(library):
    before = set(psutil.Process().children())
    verifier = Verifier(library, workers=1)
    (worker,) = set(psutil.Process().children()) - before
    loop, last_reference = verifier._portal._loop, [verifier]
    del verifier
    loop.call_soon_threadsafe(last_reference.clear)
    wait_for(lambda: loop.is_closed() and not worker.is_running())


def test_reopening_a_verifier_leaves_the_callers_loop_free(library, tmp_path, monkeypatch):
    # These workers start only if the caller's loop gets a turn while they are awaited.
    python, gate = tmp_path / "python", tmp_path / "gate"
    python.write_text(
        f"#!/bin/sh\nfor _ in $(seq 200); do [ -e '{gate}' ] && exec '{sys.executable}' \"$@\"\n"
        "sleep 0.1; done; exit 3"
    )
    python.chmod(0o755)

    async def ask():
        asyncio.get_running_loop().call_soon(gate.touch)
        return await verifier.adatabases()

    with Verifier(library, workers=1) as verifier:
        verifier.close()
        monkeypatch.setattr(sys, "executable", str(python))
        assert asyncio.run(ask()) == ["library"]


def test_workers_that_cannot_start_are_reported_by_the_constructor(library, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with pytest.raises(ServiceError, match="ended at start"):
        Verifier(library, workers=1)


def test_closing_cancels_the_calls_in_flight(library_server):
    with ThreadPoolExecutor() as threads:
        with Client(library_server.url) as client:
            pending = threads.submit(client.reward, [item(UNSTOPPABLE, "SELECT 1")])
            wait_for(lambda: library_server.metric("queued_items") == 1)
        assert isinstance(pending.exception(), CancelledError)
    wait_for(lambda: library_server.metric("queued_items") == 0)


def test_ctrl_c_drops_the_call_and_leaves_the_client_usable(library_server):
    def interrupt():
        wait_for(lambda: library_server.metric("queued_items") == 1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with Client(library_server.url) as client:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            client.reward([item(UNSTOPPABLE, "SELECT 1")])
        wait_for(lambda: library_server.metric("queued_items") == 0)
        assert client.reward(ITEMS).rewards == REWARDS


def test_a_process_and_its_forks_exit_without_close(library_server):
    script = """if True:
        import gc, os, sys
        from sqlverdict import Client, Verifier
        scorers = [Client(sys.argv[1]), Verifier(workers=1)]
        for use in ("pass", "scorers.clear()", "scorers[0].close()", "scorers[0].databases()"):
            scorers[0].databases()
            if not os.fork():
                exec(use)
                gc.collect()
                sys.exit()
            assert os.wait()[1] == 0
        print([scorer.databases() for scorer in scorers])
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, library_server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[['library'], ['shop']]\n", "")


def test_a_plain_script_needs_no_main_guard_and_loads_no_torch():
    script = (
        "import sys; from sqlverdict import Client, Verifier;"
        "from sqlverdict_train.rewards import SqlReward;"
        "print(Verifier().databases(), {'torch', 'fastapi'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("['shop'] set()\n", "")


def test_execute_takes_a_completion(verifier, library_server):
    chat = [{"role": "user", "content": "SELECT 2"}, {"role": "assistant", "content": "SELECT no"}]
    with Client(library_server.url) as client:
        for scorer in (client, verifier):
            found = scorer.execute("library", completion="Try:\n```sql\nSELECT 1\n```")
            assert (found.status, found.sql, found.rows) == ("ok", "SELECT 1", [[1]])
            failed = asyncio.run(scorer.aexecute("library", completion=chat))
            assert (failed.status, failed.sql) == ("error", "SELECT no")
            silent = scorer.execute("library", completion="I cannot tell.")
            assert (silent.status, silent.sql) == ("no_sql", None)
            assert "sql" not in scorer.execute("library", "SELECT 1", 5).model_dump()
            for fields in ({}, {"sql": "SELECT 1", "completion": "SELECT 1"}):
                with pytest.raises(InvalidRequestError, match="exactly one of `sql` and"):
                    scorer.execute("library", **fields)


def test_a_group_whose_gold_rows_are_too_large_together_is_split(library_server):
    items = [{"db_id": "library", "gold_rows": [[1]], "sql": f"SELECT {n}"} for n in range(4)]
    too_large = (413, b'{"detail": "too large"}')
    with (
        gateway(library_server.url, lambda n: too_large if n == 1 else None) as (url, seen),
        Client(url) as client,
    ):
        assert client.reward(items).rewards == [0, 1, 0, 0]
    assert [len(sent) for _, sent in seen] == [4, 2, 2]
