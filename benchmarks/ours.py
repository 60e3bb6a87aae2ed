"""Our side of a benchmark: a new server each time, so that every cache starts empty."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import aiohttp
import uvloop

from benchmarks.report import Timed, timed
from benchmarks.spider_data import Item
from sqlverdict import Client
from sqlverdict.server.local import local_server

WORKERS = 2


@contextmanager
def cold_server(folder: Path, **settings: object) -> Iterator[str]:
    variables = {f"SQLVERDICT_{name.upper()}": str(value) for name, value in settings.items()}
    with mock.patch.dict(os.environ, variables), local_server([folder], workers=WORKERS) as url:
        yield url


def start_up_s(folder: Path) -> float:
    started = time.perf_counter()
    with cold_server(folder):
        return time.perf_counter() - started


def in_batches(url: str, items: Sequence[Item], size: int = 1024, **options: Any) -> Timed:
    with Client(url, batch_size=size, deadline_s=3600) as client:
        client.reward([])  # connects; it runs no SQL
        return timed(lambda: client.reward(items, **options).rewards)


def one_at_a_time(url: str, items: Sequence[Item], connections: int = 64) -> Timed:
    bodies = [{"items": [item]} for item in items]
    return _post_each(f"{url}/reward", bodies, lambda reply: reply["rewards"][0], connections)


def as_slime_sends(url: str, items: Sequence[Item], connections: int = 64) -> Timed:
    """The query comes as a completion, as it does to SkyRL's scorer."""
    bodies = [
        {
            "response": f"<think></think><solution>{item['sql']}</solution>",
            "label": {"db_id": item["db_id"], "gold_sql": item["gold_sql"]},
        }
        for item in items
    ]
    return _post_each(f"{url}/slime", bodies, float, connections)


def _post_each(
    url: str, bodies: Sequence[object], reward_in: Callable[[Any], float], connections: int
) -> Timed:
    """With aiohttp, as the RL frameworks that send one sample a request do."""
    rewards: list[float | None] = [None] * len(bodies)
    waiting = iter(enumerate(bodies))

    async def send_some(http: aiohttp.ClientSession) -> None:
        for at, body in waiting:
            async with http.post(url, json=body) as reply:
                rewards[at] = reward_in(await reply.json())

    async def send_all() -> list[float | None]:
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            await asyncio.gather(*(send_some(http) for _ in range(connections)))
        return rewards

    return timed(lambda: uvloop.run(send_all()))
