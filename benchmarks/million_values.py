"""The time to find a question's values among a million, beside a LIKE scan of the same table."""

import os
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import apsw
import psutil

from benchmarks.report import check, print_table
from benchmarks.spider_data import test_data
from sqlverdict import Verifier

ROWS, QUESTIONS, SCANS = 250_000, 300, 5
COLUMNS = ("title", "author", "address", "code")
TARGET_MS = 10
_FORMS = (
    "How many of the items with the {column} {value} were sold in the last year?",
    "Which customers bought '{value}' and spent more money than the total of each other day?",
    "List every {column} for {value}, with the number of hours and the cost per week.",
)


def run(scratch: Path) -> None:
    draw = random.Random(0)
    path = scratch / "million.sqlite"
    asked = make_database(path, draw)
    with Verifier(path, workers=1) as verifier:
        before, started = _workers_cpu_s(), time.perf_counter()
        with ThreadPoolExecutor(1) as thread:
            building = thread.submit(verifier.values, [{"db_id": "million", "question": ""}])
            waits = list(rewards_until(building.done, verifier))
        (first,) = building.result().results
        build_s, build_cpu_s = time.perf_counter() - started, _workers_cpu_s() - before
        check(first.complete, f"the index is not whole: {first.detail}")
        scan_ms = scan(path, [value for _, value in asked[:SCANS]])
        rows = [
            [way, *ask(verifier, asked, way, draw), f"{scan_ms:.0f}"]
            for way in ("as stored", "lower case", "one typo", "one word less")
        ]
    headers = ["Value", "Found", "Shown", "CPU ms", "Median ms", "95% ms", "LIKE scan, CPU ms"]
    print_table(headers, rows)
    index = max(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.index"), key=lambda f: f.stat().st_size)
    sizes = [f"{file.stat().st_size / 2**20:.0f}" for file in (path, index)]
    meanwhile = ["A reward meanwhile, median ms", "Longest"]
    waited = [f"{1000 * of(waits):.0f}" for of in (statistics.median, max)]
    print_table(
        ["Distinct values", "Database, MB", "Index, MB", "Build, CPU s", "Build, s", *meanwhile],
        [[f"{ROWS * len(COLUMNS):,}", *sizes, f"{build_cpu_s:.0f}", f"{build_s:.0f}", *waited]],
    )
    check(all(float(row[3]) < TARGET_MS for row in rows), f"a question took over {TARGET_MS} ms")


def make_database(path: Path, draw: random.Random) -> list[tuple[str, str]]:
    """Its words are as frequent as in GSM8K, so the questions' own words are common in it."""
    text = " ".join(file.read_text() for file in sorted(test_data().glob("data/gsm8k/train*")))
    counts = Counter(re.findall(r"\b[a-z]{2,}\b", text))
    del counts["question"], counts["answer"]
    vocabulary, weights = list(counts), list(accumulate(counts.values()))
    given = sorted(set(re.findall(r"(?<=[a-z] )[A-Z][a-z]{2,}", text)))
    syllables = [a + b + c for a in "bcdghklmnprstvw" for b in "aeiou" for c in ("", "n", "r", "l")]
    family = ["".join(draw.choices(syllables, k=draw.randint(2, 3))).title() for _ in range(10**5)]

    def phrase(least: int, most: int) -> str:
        some = draw.choices(vocabulary, cum_weights=weights, k=draw.randint(least, most))
        return " ".join(some).title()

    makers = (
        lambda: phrase(2, 6),
        lambda: f"{draw.choice(given)} {draw.choice(family)}",
        lambda: f"{draw.randint(1, 999)} {phrase(1, 2)} {draw.choice(('Street', 'Road', 'Lane'))}",
        lambda: f"{''.join(draw.choices('ABCDEFGHKLMNPRSTX', k=3))}-{draw.randint(1000, 99999)}",
    )
    columns = [list(_distinct(iter(maker, None))) for maker in makers]
    with closing(apsw.Connection(str(path))) as connection, connection:
        connection.execute(f"CREATE TABLE item ({' TEXT, '.join(COLUMNS)} TEXT)")
        connection.executemany("INSERT INTO item VALUES (?, ?, ?, ?)", zip(*columns, strict=True))
    return [(COLUMNS[at % 4], draw.choice(columns[at % 4])) for at in range(QUESTIONS)]


def rewards_until(is_done: Callable[[], bool], verifier: Verifier) -> Iterator[float]:
    """The seconds that each takes, on the one worker that is also building."""
    item = {"db_id": "million", "gold_sql": "SELECT 1", "sql": "SELECT 1"}
    while not is_done():
        started = time.perf_counter()
        check(verifier.reward([item]).rewards == [1], "a reward is wrong during the build")
        yield time.perf_counter() - started
        time.sleep(0.1)


def ask(
    verifier: Verifier, asked: list[tuple[str, str]], way: str, draw: random.Random
) -> list[str]:
    """A call for each question. CPU time is the caller's and the worker's together."""
    found = shown = 0
    times = []
    before = _workers_cpu_s() + time.process_time()
    for column, value in asked:
        question = draw.choice(_FORMS).format(column=column, value=_written(value, way))
        started = time.perf_counter()
        (result,) = verifier.values([{"db_id": "million", "question": question}]).results
        times.append(1000 * (time.perf_counter() - started))
        found += value in [one.value for one in result.values]
        shown += len(result.values)
    cpu_ms = 1000 * (_workers_cpu_s() + time.process_time() - before) / len(asked)
    figures = shown / len(asked), cpu_ms, *statistics.quantiles(times, n=20)[9::9]
    return [f"{found / len(asked):.0%}", *(f"{figure:.1f}" for figure in figures)]


def scan(path: Path, values: list[str]) -> float:
    """The peer is even told which words of the question are the value."""
    query = f"SELECT * FROM item WHERE {' OR '.join(f'{name} LIKE ?1' for name in COLUMNS)}"
    with closing(apsw.Connection(str(path))) as connection:
        started = time.process_time()
        for value in values:
            check(bool(connection.execute(query, (f"%{value}%",)).fetchall()), "the scan is wrong")
    return 1000 * (time.process_time() - started) / len(values)


def _written(value: str, way: str) -> str:
    parts = value.split()
    if way == "one typo" and len(longest := max(parts, key=len)) > 4 and longest.isalpha():
        return value.replace(longest, longest[:2] + longest[3] + longest[2] + longest[4:])
    if way == "one word less" and len(parts) > 2:
        return " ".join(parts[:-1])
    return value.lower() if way == "lower case" else value


def _distinct(values: Iterator[str]) -> dict[str, None]:
    found: dict[str, None] = {}
    while len(found) < ROWS:
        found[next(values)] = None
    return found


def _workers_cpu_s() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
