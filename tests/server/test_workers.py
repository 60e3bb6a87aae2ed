"""Workers that die, stall or are orphaned, and the server's own end."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from sqlverdict import Client, InputError
from sqlverdict.server.local import local_server
from tests.databases import UNSTOPPABLE, counting_to, item, statuses
from tests.servers import is_gone, run_cli, running_server, wait_for

HONEST = [item(f"SELECT {n}", f"SELECT {n}.0") for n in range(200)]
SLOW = [item(counting_to(2_000_000 + n), f"SELECT {2_000_000 + n}") for n in range(2)]


def post(server, items):
    """With no retries, so that the server alone must get it right."""
    return httpx.post(f"{server.url}/reward", json={"items": items}, timeout=120)


def busy_worker(server):
    def running():
        return [one for one in server.workers() if one.status() == psutil.STATUS_RUNNING]

    wait_for(lambda: server.metric("queued_items") and server.metric("workers"))
    return wait_for(running)[0]


def test_a_killed_worker_is_charged_to_one_item(library):
    with running_server("--db", library, "--workers=1", "--cpu-floor-s=0.3") as server:
        items = [item("SELECT 1", sql) for sql in ("SELECT 1.0", UNSTOPPABLE, "SELECT +1")]
        reply = post(server, [*HONEST, *items, items[1]]).json()
        assert reply["rewards"] == [1.0] * 201 + [0.0, 1.0, 0.0]
        assert reply["results"][-1]["status"] == "timeout"
        # The duplicate was not run again.
        assert server.metric('worker_restarts_total{cause="cpu_limit"}') == 1


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGSTOP])
def test_a_worker_hit_from_outside_costs_no_item_its_reward(library, blow):
    with (
        running_server("--db", library, "--stall-limit-s=1") as server,
        ThreadPoolExecutor() as threads,
    ):
        reply = threads.submit(post, server, SLOW + HONEST)
        victim = busy_worker(server)
        victim.send_signal(blow)
        assert reply.result().json()["rewards"] == [1.0] * 202
        # A worker that was stopped just as it fell idle is found out by its next piece of work.
        assert post(server, HONEST).json()["rewards"] == [1.0] * 200
        wait_for(lambda: is_gone(victim) and server.metric("workers") == 2)


@pytest.mark.slow
def test_items_do_not_wait_behind_a_slow_one(library):
    with running_server("--db", library) as server, ThreadPoolExecutor(40) as threads:
        for worker in server.workers():
            worker.suspend()  # so that the requests pile up, and travel together
        stuck = [threads.submit(post, server, [one]) for one in HONEST[:2]]
        wait_for(lambda: server.metric("queued_items") == 2)
        slow = threads.submit(post, server, [item(UNSTOPPABLE, "SELECT 1")])
        wait_for(lambda: server.metric("queued_items") == 3)
        others = [threads.submit(post, server, [one]) for one in HONEST[2:30]]
        wait_for(lambda: server.metric("queued_items") == 31)
        for worker in server.workers():
            worker.resume()
        assert [reply.result().json()["rewards"] for reply in stuck + others] == [[1.0]] * 30
        assert not slow.done()
        server.process.kill()


@pytest.mark.slow
def test_idle_workers_are_replaced(library):
    with running_server("--db", library) as server:
        for worker in server.workers():
            worker.kill()
        assert post(server, HONEST).json()["rewards"] == [1.0] * 200


def kill_workers_until(server, condition):
    def sweep():
        for worker in server.workers():
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        return condition()

    wait_for(sweep)


@pytest.mark.slow
def test_workers_killed_as_they_start_cost_no_item_its_reward(library):
    with (
        running_server("--db", library, "--stall-limit-s=600") as server,
        ThreadPoolExecutor() as threads,
    ):
        kill_workers_until(server, lambda: not server.metric("workers"))
        reply = threads.submit(post, server, HONEST)
        kill_workers_until(server, lambda: server.log().count("ended at start") >= 8)
        assert reply.result().json()["rewards"] == [1.0] * 200


@pytest.mark.slow
def test_requests_do_not_wait_for_ever_when_no_worker_can_start(library):
    with (
        running_server("--db", library, "--stall-limit-s=1") as server,
        ThreadPoolExecutor() as threads,
    ):
        kill_workers_until(server, lambda: not server.metric("workers"))
        reply = threads.submit(post, server, [item(UNSTOPPABLE, "SELECT 1")])
        kill_workers_until(server, reply.done)
        assert reply.result().status_code == 500
        assert "ended at start" in reply.result().text


@pytest.mark.slow
def test_workers_never_outlive_the_server(library):
    with running_server("--db", library) as server, ThreadPoolExecutor() as threads:
        threads.submit(post, server, [item(UNSTOPPABLE, "SELECT 1")])
        busy_worker(server)
        workers = server.workers()
        server.process.kill()
        wait_for(lambda: all(map(is_gone, workers)), limit_s=30)
    assert len(workers) == 2


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_drains(library, stop):
    with running_server("--db", library) as server, ThreadPoolExecutor() as threads:
        reply = threads.submit(post, server, SLOW + HONEST)
        busy_worker(server)
        workers = server.workers()
        server.process.send_signal(stop)
        assert reply.result().json()["rewards"] == [1.0] * 202
        assert server.process.wait() == 0
        assert all(map(is_gone, workers))
        assert "judged 202 items: 202 match" in server.log()


@pytest.mark.slow
def test_a_drain_that_runs_out_is_a_5xx(library):
    with running_server("--db", library, "--drain-s=1") as server, ThreadPoolExecutor() as threads:
        reply = threads.submit(post, server, [item(UNSTOPPABLE, "SELECT 1")])
        busy_worker(server)
        server.process.terminate()
        assert reply.result().status_code >= 500
        assert server.process.wait() == 0
        assert "Traceback" not in server.log()


@pytest.mark.slow
def test_workers_are_not_given_the_servers_secrets(library):
    with running_server(
        "--db", library, env={"SQLVERDICT_API_KEY": "k", "HF_TOKEN": "t"}
    ) as server:
        names = set(server.workers()[0].environ())
    assert "TZ" in names
    assert names.isdisjoint({"SQLVERDICT_API_KEY", "HF_TOKEN"})


@pytest.mark.slow
def test_start_up_errors_name_the_cure(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, env, words in [
            (["--port", taken.getsockname()[1]], {}, "choose another --host or --port"),
            (["--db", tmp_path / "absent"], {}, "does not exist"),
            (["--max-rows=many"], {}, "--max-rows or SQLVERDICT_MAX_ROWS"),
            ([], {"SQLVERDICT_NOW": "soon"}, "SQLVERDICT_NOW"),
            ([], {"XDG_CACHE_HOME": "/dev/null"}, "set XDG_CACHE_HOME"),
        ]:
            done = run_cli("serve", *arguments, env=env)
            assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_local_server(library, tmp_path):
    with local_server([library], workers=1) as url, Client(url) as client:
        assert statuses(client.reward(HONEST[:1])) == ["match"]
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{url}/healthz")
    with pytest.raises(InputError, match="does not exist"), local_server([tmp_path / "absent"]):
        pass
