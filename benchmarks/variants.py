"""What variants refute, what they wrongly refute, and what they cost."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from benchmarks import ours, peers
from benchmarks.mutation import mutants
from benchmarks.random_databases import write_random_database
from benchmarks.report import check, check_agreement, print_table
from benchmarks.spider_data import (
    Item,
    by_system,
    copy_databases,
    grouped_by_question,
    spider_folder,
    test_data,
)
from sqlverdict import Status, Verifier
from sqlverdict.tasks.files import read_tasks

_VARIANTS = 16
_TRAIN_GOLDS = 500
_SECOND_OPINIONS = 100
_ROUNDS = 3
_CHINOOK = [
    "SELECT Name FROM Track WHERE Milliseconds > 2000000 AND UnitPrice >= 1",
    "SELECT count(*) FROM Invoice WHERE Total < 3 AND BillingCountry = 'Germany'",
    "SELECT LastName FROM Customer WHERE Country = 'Norway' OR Country = 'Chile'",
    "SELECT Title FROM Album JOIN Artist USING (ArtistId) WHERE Artist.Name = 'Queen'",
    "SELECT a.Name FROM Artist a JOIN Album b ON a.ArtistId = b.ArtistId "
    "GROUP BY a.ArtistId HAVING count(*) > 7",
    "SELECT g.Name FROM Genre g JOIN Track t ON t.GenreId = g.GenreId WHERE t.Bytes > 100000 "
    "GROUP BY g.GenreId ORDER BY count(*) DESC LIMIT 1",
    "SELECT e.FirstName FROM Employee e JOIN Employee m ON e.ReportsTo = m.EmployeeId "
    "WHERE m.Title = 'Sales Manager' AND e.Country = 'Canada'",
    "SELECT c.Email FROM Customer c JOIN Invoice i ON i.CustomerId = c.CustomerId "
    "WHERE i.Total >= 23 AND i.InvoiceDate > '2005-01-01'",
    "SELECT sum(l.Quantity) FROM InvoiceLine l JOIN Track t ON t.TrackId = l.TrackId "
    "WHERE t.Composer IS NULL AND l.Quantity <= 3",
    "SELECT p.Name FROM Playlist p WHERE p.PlaylistId NOT IN "
    "(SELECT x.PlaylistId FROM PlaylistTrack x WHERE x.TrackId > 0)",
    "SELECT BillingCity FROM Invoice WHERE Total > 1 GROUP BY BillingCity HAVING sum(Total) > 80",
    "SELECT max(Milliseconds) FROM Track WHERE Name LIKE '%Love%' AND MediaTypeId <> 3",
]


def _outcomes(verifier: Verifier, items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Of those that match on the real database: the refuted, and the survivors."""
    results = verifier.reward(items, variants=_VARIANTS).results
    refuted, survivors = (
        [item for item, result in zip(items, results, strict=True) if result.status is status]
        for status in (Status.COINCIDENCE, Status.MATCH)
    )
    return refuted, survivors


def _constant(verifier: Verifier, db_id: str, gold: str) -> Item:
    def literal(cell: Any) -> str:
        if isinstance(cell, str):
            return "'" + cell.replace("'", "''") + "'"
        return "NULL" if cell is None else repr(cell)

    result = verifier.execute(db_id, gold, max_rows=100_000)
    rows = ", ".join(f"({', '.join(map(literal, row))})" for row in result.rows)
    nothing = f"SELECT {', '.join(['NULL'] * len(result.columns))} WHERE 0"
    return {"db_id": db_id, "gold_sql": gold, "sql": f"VALUES {rows}" if rows else nothing}


def _mutants_of(verifier: Verifier, golds: Sequence[tuple[str, str]]) -> list[Item]:
    columns = {
        db_id: {
            table.name.lower(): [column.name.lower() for column in table.columns]
            for table in verifier.schema(db_id).tables
        }
        for db_id in {db_id for db_id, _ in golds}
    }
    return [
        {"db_id": db_id, "gold_sql": gold, "sql": sql}
        for db_id, gold in golds
        for _, sql in mutants(gold, columns[db_id])
    ]


def _not_equivalent(
    verifier: Verifier, items: list[Item], files: dict[str, Path], scratch: Path
) -> list[Item]:
    """Those that 256 variants, or any of a hundred plain random databases, tell from gold."""
    results = verifier.reward(items, variants=256).results
    told = [item for item, r in zip(items, results, strict=True) if r.status is Status.COINCIDENCE]
    groups = defaultdict(list)
    for item in (item for item in items if item not in told):
        groups[item["db_id"], item["gold_sql"]].append(item)
    folder = scratch / "random"
    folder.mkdir(exist_ok=True)
    names = [str(number) for number in range(_SECOND_OPINIONS)]
    with Verifier(folder, workers=1) as second:
        for (db_id, gold), group in groups.items():
            for name in names:
                write_random_database(files[db_id], gold, folder / f"{name}.db", Random(name))
            for item in group:
                results = second.reward([item | {"db_id": name} for name in names]).results
                told += [item] * any(result.status is Status.MISMATCH for result in results)
    shutil.rmtree(folder)
    return told


def rates(scratch: Path) -> None:
    spider = spider_folder()
    files = {path.stem: path.resolve() for path in spider.glob("database/*/*.sqlite")}
    files["chinook"] = (test_data() / "data" / "chinook" / "chinook.sqlite").resolve()
    lines = (test_data() / "cases" / "lucky_matches.jsonl").read_text().splitlines()
    sets: dict[str, list[Item]] = defaultdict(list)
    for case in map(json.loads, lines):
        item = {name: case[name] for name in ("db_id", "gold_sql", "sql")}
        sets[f"Lucky matches, model-labelled `{case['label']}`"].append(item)
    labels = json.loads((spider / "labels.json").read_text())
    sets["Predictions that pass Spider's test suite"] = [
        item
        for system, items in by_system().items()
        for item, label in zip(items, labels[system]["equivalent"], strict=True)
        if label == "1"
    ]
    dev, train = (
        [
            *dict.fromkeys(
                (t.db_id, t.golds[0]) for t in read_tasks(spider / name) if t.db_id in files
            )
        ]
        for name in ("dev.json", "train_spider.json")
    )
    rows = []

    def report(name: str, refuted: int, total: int) -> None:
        check(total > 0, f"{name}: nothing matched on the real database")
        rows.append((name, f"{refuted:,} of {total:,}", f"{refuted / total:.1%}"))

    with Verifier(list(files.values()), max_sql_chars=10**7) as verifier:
        sets["A constant for each Spider dev gold"] = [_constant(verifier, *gold) for gold in dev]
        for name, items in sets.items():
            refuted, survivors = _outcomes(verifier, items)
            report(name, len(refuted), len(refuted) + len(survivors))
        for name, golds in (
            (f"{_TRAIN_GOLDS:,} Spider train golds", Random(0).sample(train, _TRAIN_GOLDS)),
            (f"{len(_CHINOOK)} Chinook golds", [("chinook", gold) for gold in _CHINOOK]),
        ):
            refuted, survivors = _outcomes(verifier, _mutants_of(verifier, golds))
            missed = _not_equivalent(verifier, survivors, files, scratch)
            report(
                f"Mutants of {name}, less the equivalent", len(refuted), len(refuted) + len(missed)
            )
            report("The same, with the equivalent", len(refuted), len(refuted) + len(survivors))
    print_table(["Matches on the real database", "Refuted", "Share"], rows)


def cost(scratch: Path) -> None:
    items, folder = grouped_by_question(), copy_databases(scratch)
    plain = []
    for _ in range(_ROUNDS):
        with ours.cold_server(folder) as url:
            plain.append(ours.in_batches(url, items).seconds)
    with ours.cold_server(folder) as url:
        cold = ours.in_batches(url, items, variants=_VARIANTS)
        # The spaces make every candidate new, so that no remembered verdict helps.
        built = [
            ours.in_batches(
                url, [i | {"sql": i["sql"] + " " * n} for i in items], variants=_VARIANTS
            )
            for n in range(1, _ROUNDS + 1)
        ]
    for again in built:
        check_agreement("variants already built", again.rewards, cold.rewards)
    seconds = {
        "No variants": median(plain),
        f"{_VARIANTS} variants, already built": median(one.seconds for one in built),
        f"{_VARIANTS} variants, built on the way": cold.seconds,
        "SkyRL's scorer, no variants": peers.skyrl(items, folder).seconds,
    }
    print_table(
        ["Scoring", "Seconds", "Against no variants"],
        [(name, f"{s:.1f}", f"{s / median(plain):.1f}") for name, s in seconds.items()],
    )
