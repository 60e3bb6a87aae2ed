"""Whether ten times the work takes more than ten times as long."""

import shutil
from pathlib import Path
from statistics import median

from benchmarks import ours
from benchmarks.report import check, print_table
from benchmarks.spider_data import Item
from sqlverdict.samples import sample_databases

_ROUNDS = 3


def _group(db_id: str, number: int, size: int) -> list[Item]:
    gold = f"SELECT status, {number} FROM orders WHERE id = {number % 1000 + 1}"
    return [{"db_id": db_id, "gold_sql": gold, "sql": f"{gold} -- {n}"} for n in range(size)]


def _seconds(folder: Path, items: list[Item]) -> float:
    """The median time of one request that holds all the items."""
    times = []
    for _ in range(_ROUNDS):
        with ours.cold_server(folder, max_items=len(items)) as url:
            result = ours.in_batches(url, items, size=len(items))
        check(set(result.rewards) == {1.0}, "a query failed to match its copy")
        times.append(result.seconds)
    return median(times)


def run(scratch: Path) -> None:
    shop = Path(shutil.copy(sample_databases()[0], scratch / "shop.sqlite"))
    batches = [
        _seconds(shop, [item for n in range(groups) for item in _group("shop", n, 16)])
        for groups in (100, 1000)
    ]
    databases = []
    for count in (1000, 10_000):
        folder = scratch / str(count)
        folder.mkdir()
        for n in range(count):
            (folder / f"shop{n}.sqlite").hardlink_to(shop)
        items = [item for n in range(count) for item in _group(f"shop{n}", n, 2)]
        databases.append(_seconds(folder, items))
    print_table(
        ["Work", "Small", "Ten times as much", "Ratio"],
        [
            (name, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}")
            for name, (small, large) in (
                ("1,600 and 16,000 items in one request", batches),
                ("1,000 and 10,000 databases, two items each", databases),
            )
        ],
    )
