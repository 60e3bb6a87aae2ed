"""The Compose profile's HAProxy configuration, run natively."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from sqlverdict import Client
from tests.databases import counting_to, item
from tests.servers import free_port, program, running_server, wait_for

CONFIGURATION = Path(__file__).parents[2] / "reward_server" / "haproxy.cfg"


@contextmanager
def proxy(*replicas):
    address = f"127.0.0.1:{free_port()}"
    env = {f"REPLICA_{n}": one.url.removeprefix("http://") for n, one in enumerate(replicas, 1)}
    command = [program("haproxy"), "-db", "-f", CONFIGURATION]
    with subprocess.Popen(command, env=os.environ | env | {"PROXY_BIND": address}) as process:
        try:
            Client(address).check(30)
            yield f"http://{address}"
        finally:
            process.kill()


def batch(number, padding):
    sizes = range(10_000 + 20 * number, 10_020 + 20 * number)
    return [item(counting_to(n), f"SELECT {n + n % 2}" + " " * padding) for n in sizes]


@pytest.mark.slow
@pytest.mark.parametrize("retried_by", ["proxy", "client"])
def test_a_replica_killed_under_load_costs_nothing(library, retried_by):
    with (
        running_server("--db", library, "--workers=1") as doomed,
        running_server("--db", library, "--workers=1") as survivor,
        proxy(doomed, survivor) as url,
        Client(url) as client,
        ThreadPoolExecutor(6) as threads,
    ):
        cut_off = []

        def send(number):
            if retried_by == "client":  # too large for HAProxy to send again
                return client.reward(batch(number, padding=60_000)).rewards
            body = {"items": batch(number, padding=0)}
            with httpx.stream("POST", f"{url}/reward", json=body, timeout=120) as reply:
                assert reply.status_code == 200
                try:
                    return json.loads(reply.read())["rewards"]
                except httpx.TransportError:  # No proxy can take back headers that it has sent.
                    cut_off.append(number)
            return send(number)

        replies = threads.map(send, range(30))
        wait_for(
            lambda: doomed.metric('items_total{status="match"}') and doomed.metric("queued_items")
        )
        doomed.process.kill()
        assert list(replies) == [[1.0, 0.0] * 10] * 30
        assert len(cut_off) <= 1  # The replica writes one reply at a time.
        assert 0 < survivor.metric('items_total{status="match"}') < 300
        sample = {"response": "SELECT 2", "label": "SELECT 1"}
        assert (
            httpx.post(f"{url}/slime?scores.mismatch=0.1", json=sample, timeout=120).json() == 0.1
        )
