"""The scorers that we are measured against. All pay for equal sets of rows, as `bird` does."""

import sqlite3
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import apsw
from skyrl_gym.envs.sql.utils import calculate_reward_single

from benchmarks.report import Timed, timed
from benchmarks.spider_data import Item


def _file(folder: Path, db_id: str) -> str:
    return f"{folder}/{db_id}/{db_id}.sqlite"


def _skyrl_reward(folder: Path, limit_s: float, item: Item) -> float:
    completion = f"<think></think><solution>{item['sql']}</solution>"
    file = _file(folder, item["db_id"])
    return max(0.0, float(calculate_reward_single(completion, item["gold_sql"], file, limit_s)))


def skyrl(items: Sequence[Item], folder: Path, limit_s: float = 30) -> Timed:
    return timed(lambda: [_skyrl_reward(folder, limit_s, item) for item in items])


def skyrl_on_two_processes(items: Sequence[Item], folder: Path, limit_s: float = 30) -> Timed:
    score = partial(_skyrl_reward, folder, limit_s)
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(abs, range(8)))  # starting the processes is not timed
        return timed(lambda: list(pool.map(score, items, chunksize=max(1, len(items) // 250))))


def plain_loop(items: Sequence[Item], folder: Path) -> Timed:
    """Shared sqlite3 connections, both queries for every item, no guards."""
    connect = cache(lambda db_id: sqlite3.connect(_file(folder, db_id)))

    def reward(item: Item) -> float:
        connection = connect(item["db_id"])
        try:
            rows = set(connection.execute(item["sql"]))
        except sqlite3.Error:
            return 0.0
        return float(rows == set(connection.execute(item["gold_sql"])))

    return timed(lambda: list(map(reward, items)))


def floor(items: Sequence[Item], folder: Path) -> Timed:
    """Each distinct query once, on warm apsw connections, no guards."""
    connections = {db: apsw.Connection(_file(folder, db)) for db in {i["db_id"] for i in items}}
    for connection in connections.values():
        connection.execute("SELECT count(*) FROM sqlite_schema").fetchall()

    @cache
    def rows(db_id: str, sql: str) -> frozenset[object] | None:
        try:
            return frozenset(connections[db_id].execute(sql))
        except (apsw.Error, UnicodeDecodeError):
            return None

    return timed(
        lambda: [
            float(rows(i["db_id"], i["sql"]) == rows(i["db_id"], i["gold_sql"])) for i in items
        ]
    )
