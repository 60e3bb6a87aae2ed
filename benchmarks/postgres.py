"""PostgreSQL: speed beside a plain psycopg loop and defog's way of scoring, and memory."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median
from typing import Any
from unittest import mock

import pandas as pd  # type: ignore[import-untyped]
import psutil
import psycopg

from benchmarks import ours
from benchmarks.mutation import mutants
from benchmarks.report import Timed, check, check_agreement, print_table, timed
from benchmarks.spider_data import Item, test_data
from sqlverdict import Client, Verifier
from sqlverdict.engines.postgres.address import READER, Address, connection_options
from sqlverdict.engines.postgres.dumps import find_dumps
from sqlverdict.engines.postgres.host import Host
from sqlverdict.server.local import Dump
from sqlverdict.settings import VerifierSettings

_GROUP = 16
#: Of 16 published predictions for a Spider question, 9 are distinct on average.
_WORKLOADS = {"9 distinct": 9, "16 distinct": 16}
_PLAIN = "A plain psycopg loop"
_ROUNDS = 5
# Connecting for each query is slow, so that scorer gets every tenth group.
_EVERY = 10
_ITEMS_FOR_MEMORY, _READINGS = 100_000, 5
_MOST_GROWTH = 1.05


def defog_dumps() -> Path:
    return (test_data() / "data" / "defog" / "databases").resolve()


def defog_golds() -> list[Item]:
    return list(map(json.loads, (defog_dumps().parent / "golds.jsonl").read_text().splitlines()))


@contextmanager
def cache_in(scratch: Path) -> Iterator[None]:
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(scratch / "cache")):
        yield


def _groups() -> dict[str, list[Item]]:
    """Half of a group's queries are gold in other words, and half are mutants of it."""
    with Verifier(postgres=defog_dumps(), workers=1) as verifier:
        columns = {
            db_id: {
                table.name.rpartition(".")[2]: [column.name for column in table.columns]
                for table in verifier.schema(db_id).tables
            }
            for db_id in verifier.databases()
        }
    workloads: dict[str, list[Item]] = {name: [] for name in _WORKLOADS}
    for task in defog_golds():
        gold, chance = task["gold_sql"], Random(task["gold_sql"])
        wrong = [sql for _, sql in mutants(gold, columns[task["db_id"]], "postgres")] or [gold]
        chance.shuffle(wrong)
        # The comment keeps equal queries apart, for our caches and for psycopg's.
        queries = [
            f"{wrong[at // 2 % len(wrong)] if at % 2 else gold} -- {at}" for at in range(_GROUP)
        ]
        for name, distinct in _WORKLOADS.items():
            workloads[name] += [task | {"sql": queries[at % distinct]} for at in range(_GROUP)]
    return workloads


def _connect(folder: str, database: str) -> psycopg.Connection[Any]:
    options = connection_options(Path(folder), database, READER)
    return psycopg.connect(psycopg.conninfo.make_conninfo("", **options), autocommit=True)


_shared_connection = cache(_connect)


def _plain_reward(address: Address, item: Item) -> float:
    """A shared connection, both queries for every item, no guards, equal sets of rows."""
    connection = _shared_connection(address.folder, address.databases[item["db_id"]])
    try:
        rows = connection.execute(item["sql"].encode()).fetchall()
    except psycopg.Error:
        return 0.0
    wanted = connection.execute(item["gold_sql"].encode()).fetchall()
    return float(rows == wanted or _as_set(rows) == _as_set(wanted))


def _as_set(rows: list[tuple[Any, ...]]) -> set[object]:
    try:
        return set(rows)
    except TypeError:  # an array
        return set(map(repr, rows))


def _defog_reward(address: Address, item: Item) -> float:
    """As sql-eval goes about it: a new connection and a data frame for each query."""

    def frame(sql: str) -> Any:
        with _connect(address.folder, address.databases[item["db_id"]]) as connection:
            return pd.DataFrame(connection.execute(sql.encode()).fetchall())

    try:
        got = frame(item["sql"])
    except psycopg.Error:
        return 0.0
    wanted = frame(item["gold_sql"])
    if got.equals(wanted):
        return 1.0
    one, other = (side.astype(str).drop_duplicates() for side in (got, wanted))
    one, other = (side.sort_values(list(side), ignore_index=True) for side in (one, other))
    return float(one.equals(other))


def _on_processes(
    count: int, reward: Callable[[Item], float], passes: Sequence[Sequence[Item]]
) -> list[Timed]:
    with ProcessPoolExecutor(count) as pool:
        list(pool.map(abs, range(8)))  # starting the processes is not timed

        def score(items: Sequence[Item]) -> list[float | None]:
            return list(pool.map(reward, items, chunksize=4 * _GROUP))

        return [timed(partial(score, items)) for items in passes]


def _one_round(items: list[Item]) -> dict[tuple[str, int], list[float]]:
    """Items a second in each pass, by scorer and number of processes."""
    # The second pass finds the connections open, but no query that has been seen before.
    again = [item | {key: f"{item[key]} -- again" for key in ("sql", "gold_sql")} for item in items]
    passes = [items, again]
    with ours.cold_server(Dump(defog_dumps())) as url:
        own = [ours.in_batches(url, one) for one in passes]
        with Client(url) as client:
            as_sets = client.reward(again, compare="bird").rewards
    dumps = find_dumps([defog_dumps()], follow_symlinks=True)
    host = Host(dumps, VerifierSettings().limits(), workers=ours.WORKERS, stall_limit_s=30)
    some = [[item for at, item in enumerate(one) if at // _GROUP % _EVERY == 0] for one in passes]
    with closing(host):
        plain = {n: _on_processes(n, partial(_plain_reward, host.address), passes) for n in (2, 1)}
        defog = _on_processes(2, partial(_defog_reward, host.address), some)
    for one in plain[2]:
        check_agreement("the plain loop", one.rewards, as_sets)
    times = {
        ("sqlverdict, 1,024 items a request", 2): own,
        **{(_PLAIN, n): each for n, each in plain.items()},
        ("defog's way", 2): defog,
    }
    return {key: [len(one.rewards) / one.seconds for one in each] for key, each in times.items()}


def speed(scratch: Path) -> None:
    with cache_in(scratch):
        rounds = {
            name: [_one_round(items) for _ in range(_ROUNDS)] for name, items in _groups().items()
        }
    rows = []
    for name, rates in rounds.items():
        for scorer in rates[0]:
            speeds = (f"{median(one[scorer][at] for one in rates):,.0f}" for at in (0, 1))
            ratios = (
                " / ".join(
                    f"{median(one[scorer][at] / one[_PLAIN, n][at] for one in rates):.2f}"
                    for at in (0, 1)
                )
                for n in (1, 2)
            )
            rows.append([name, *scorer, " / ".join(speeds), *ratios])
    about = ["Items a second", "Speed against the loop", "Against the loop on two processes"]
    print_table(["Group", "Scorer", "Processes", *about], rows)


def memory(scratch: Path) -> None:
    """No two candidates have the same text, so each is run and its verdict cached."""
    with cache_in(scratch):
        items = cycle(_groups()["16 distinct"])
        with ours.cold_server(Dump(defog_dumps())) as url, Client(url, deadline_s=3600) as client:
            rows, step = [], _ITEMS_FOR_MEMORY // _READINGS
            for done in range(0, _ITEMS_FOR_MEMORY, step):
                batch = enumerate(islice(items, step), start=done)
                client.reward([item | {"sql": f"{item['sql']} {at}"} for at, item in batch])
                rows.append((done + step, *_megabytes()))
    print_table(["Items", "Server and workers, MB", "PostgreSQL, MB"], rows)
    before, after = (sum(row[1:]) for row in rows[-3::2])
    check(after < before * _MOST_GROWTH, f"memory grew from {before} to {after} MB")


def _megabytes() -> tuple[int, int]:
    """Private memory, which does not hang on what else the machine runs."""
    sizes = {False: 0, True: 0}
    for process in psutil.Process().children(recursive=True):
        status = Path(f"/proc/{process.pid}/status").read_text()
        anonymous = status.partition("RssAnon:")[2].split()[:1]
        sizes[process.name() == "postgres"] += sum(map(int, anonymous))
    return sizes[False] >> 10, sizes[True] >> 10
