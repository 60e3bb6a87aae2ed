"""Our side of a benchmark: a new server each time, so that every cache starts empty."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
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
    """With aiohttp, as the RL frameworks that send one sample a request do."""
    rewards: list[float | None] = [None] * len(items)
    waiting = iter(enumerate(items))

    async def send_some(http: aiohttp.ClientSession) -> None:
        for at, item in waiting:
            async with http.post(f"{url}/reward", json={"items": [item]}) as reply:
                (rewards[at],) = (await reply.json())["rewards"]

    async def send_all() -> list[float | None]:
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            await asyncio.gather(*(send_some(http) for _ in range(connections)))
        return rewards

    return timed(lambda: uvloop.run(send_all()))
