"""A million items, 1% of them hostile: nothing lost, memory flat, the health check prompt."""

import http.client
import itertools
import json
import multiprocessing
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks import ours
from benchmarks.report import check, print_table
from benchmarks.spider_data import Item, grouped_by_question, spider_folder, test_data
from sqlverdict import Client

_ITEMS, _BATCH, _CLIENTS = 1_000_000, 1000, 4
_HOSTILE_SHARE = 0.01
_PROBE_EVERY_S = 0.05
# At the default of 2 s, waiting for the hostile items to be killed would take half an hour.
_CPU_FLOOR_S = 0.75
_HOSTILE_GOLD = {"db_id": "singer", "gold_sql": "SELECT name FROM singer"}


def _megabytes(server: psutil.Process) -> float:
    total = 0
    for process in (server, *server.children()):
        try:
            total += process.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total / 2**20


def _probe(url: str, server_pid: int, pipe: Connection) -> None:
    """In a process of its own, so that the load generator cannot delay it."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    server = psutil.Process(server_pid)
    delays, memory = [], []
    while not pipe.poll(_PROBE_EVERY_S):
        started = time.perf_counter()
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        delays.append(time.perf_counter() - started)
        if len(delays) % 10 == 0:
            memory.append(_megabytes(server))
    pipe.send((delays, memory))


def run(_scratch: Path) -> None:
    honest = grouped_by_question()
    lines = (test_data() / "cases" / "bad_sql.jsonl").read_text().splitlines()
    hostile = [case for case in map(json.loads, lines) if case["expect"] != ["ok"]]
    folder = spider_folder() / "database"
    with ours.cold_server(folder) as url, Client(url) as client:
        expected = [result.status for result in client.reward(honest).results]

    def send(number: int, client: Client) -> Counter[bool]:
        chance = random.Random(number)
        items: list[Item] = []
        allowed = []
        for serial in range(number * _BATCH, (number + 1) * _BATCH):
            if chance.random() < _HOSTILE_SHARE:
                case = chance.choice(hostile)
                item, statuses = _HOSTILE_GOLD | {"sql": case["sql"]}, case["expect"]
            else:
                item, statuses = honest[serial % len(honest)], [expected[serial % len(honest)]]
            # Every candidate is new, and every gold is new each time round.
            gold = f"/* {serial // len(honest)} */ {item['gold_sql']}"
            items.append(item | {"gold_sql": gold, "sql": f"/* #{serial} */ {item['sql']}"})
            allowed.append(statuses)
        results = client.reward(items).results
        return Counter(r.status in statuses for r, statuses in zip(results, allowed, strict=True))

    with (
        ours.cold_server(folder, cpu_floor_s=_CPU_FLOOR_S) as url,
        ThreadPoolExecutor(_CLIENTS) as threads,
    ):
        (server,) = (child for child in psutil.Process().children() if "serve" in child.cmdline())
        idle_mb = _megabytes(server)
        our_end, its_end = multiprocessing.Pipe()
        multiprocessing.Process(target=_probe, args=(url, server.pid, its_end), daemon=True).start()
        started = time.perf_counter()
        clients = itertools.cycle([Client(url) for _ in range(_CLIENTS)])
        right = sum(threads.map(send, range(_ITEMS // _BATCH), clients), Counter[bool]())
        seconds = time.perf_counter() - started
        our_end.send("stop")
        delays, memory = our_end.recv()
        after_mb = _megabytes(server)

    fifth = len(memory) // 5
    fifths = [f"{median(memory[at * fifth : (at + 1) * fifth]):.0f}" for at in range(5)]
    print_table(
        ["Measure", "Value"],
        [
            (
                "Items with the expected status",
                f"{right[True]:,} of {_ITEMS:,}, in {seconds:.0f} s",
            ),
            ("Memory, idle before and after", f"{idle_mb:.0f} MB, {after_mb:.0f} MB"),
            ("Memory, median of each fifth of the run", f"{', '.join(fifths)} MB"),
            ("Memory, highest seen", f"{max(memory):.0f} MB"),
            (
                f"`/healthz`, {len(delays):,} calls: median, 99th percentile, slowest",
                ", ".join(
                    f"{1000 * delay:.1f} ms"
                    for delay in (median(delays), quantiles(delays, n=100)[-1], max(delays))
                ),
            ),
        ],
    )
    check(right[True] == _ITEMS, f"{right[False]} items got another status")
