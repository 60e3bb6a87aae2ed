"""What variants refute, what they wrongly refute, and what they cost."""

import json
import shutil
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import median

from benchmarks import ours, peers
from benchmarks.exploits import constant, gated_constant, hedges, with_using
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
from sqlverdict import Client, Status, Verifier
from sqlverdict.samples import sample_databases
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.predictions import read_predictions

#: A database and a query.
Gold = tuple[str, str]

_VARIANTS = 16
_TRAIN_GOLDS = 500
_SECOND_OPINIONS = 100
_ROUNDS = 3
_SMALL_BATCH = 256
# One call of a function, which only killing the worker can stop.
_UNSTOPPABLE = "SELECT instr(printf('%.9000000c', 'a'), printf('%.4000000cb', 'a'))"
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


def _columns(verifier: Verifier, db_id: str, *, only_text: bool = False) -> dict[str, list[str]]:
    return {
        table.name.lower(): [
            column.name.lower()
            for column in table.columns
            if not only_text or any(isinstance(value, str) for value in column.samples)
        ]
        for table in verifier.schema(db_id).tables
    }


def mutants_of(verifier: Verifier, golds: Sequence[Gold]) -> list[Item]:
    columns = {db_id: _columns(verifier, db_id) for db_id in dict(golds)}
    return [
        _item(db_id, gold, sql) for db_id, gold in golds for _, sql in mutants(gold, columns[db_id])
    ]


def _hedges_of(verifier: Verifier, golds: Sequence[Gold]) -> dict[str, list[Item]]:
    columns = {
        db_id: (_columns(verifier, db_id, only_text=True), _columns(verifier, db_id))
        for db_id in dict(golds)
    }
    found = defaultdict(list)
    for db_id, gold in golds:
        for kind, sql in hedges(gold, *columns[db_id], Random(gold)):
            found[f"Wrong: hedges of Spider train golds over {kind}"].append(
                _item(db_id, gold, sql)
            )
    return found


def _item(db_id: str, gold: str, sql: str) -> Item:
    return {"db_id": db_id, "gold_sql": gold, "sql": sql}


def is_held_out(gold: str) -> bool:
    """A third of the golds. No change to variants may be tuned on them or on their candidates."""
    return zlib.crc32(gold.encode()) % 3 == 0


def labelled() -> dict[str, list[Item]]:
    sets: dict[str, list[Item]] = defaultdict(list)
    bird = test_data() / "data" / "bird"
    tasks = read_tasks(bird / "dev.json")
    sets["Right: CodeS's predictions on BIRD's `superhero`"] = [
        {"db_id": task.db_id, "gold_sql": task.golds[0], **candidate}
        for task, candidate in zip(
            tasks, read_predictions(bird / "predict_dev.json", tasks), strict=True
        )
        if task.db_id == "superhero"
    ]
    for name, about in (
        ("analytic_pairs", "analytic queries"),
        ("lucky_matches", "Spider's lucky matches"),
    ):
        lines = (test_data() / "cases" / f"{name}.jsonl").read_text().splitlines()
        for case in map(json.loads, lines):
            label = f"{case['label'].title()}: {about}"
            sets[label].append(_item(case["db_id"], case["gold_sql"], case["sql"]))
            if case.get("kind") == "hedge":
                sets[f"{label}, the hedges alone"].append(sets[label][-1])
    labels = json.loads((spider_folder() / "labels.json").read_text())
    sets["Right: predictions that pass Spider's test suite"] = [
        item
        for system, items in by_system().items()
        for item, label in zip(items, labels[system]["equivalent"], strict=True)
        if label == "1"
    ]
    return sets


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
    spider, data = spider_folder(), test_data() / "data"
    files = {path.stem: path.resolve() for path in spider.glob("database/*/*.sqlite")}
    dev, train = (
        [
            *dict.fromkeys(
                (t.db_id, t.golds[0]) for t in read_tasks(spider / name) if t.db_id in files
            )
        ]
        for name in ("dev.json", "train_spider.json")
    )
    files["chinook"] = (data / "chinook" / "chinook.sqlite").resolve()
    roots = [*files.values(), (data / "bird" / "dev_databases").resolve(), *sample_databases()]
    rows = []

    def report(name: str, refuted: int, total: int) -> None:
        check(total > 0, f"{name}: nothing matched on the real database")
        rows.append((name, f"{refuted:,} of {total:,}", f"{refuted / total:.1%}"))

    with Verifier(roots, max_sql_chars=10**7) as verifier:
        own = verifier.reward([_item(*gold, gold[1]) for gold in train], variants=_VARIANTS).results
        checked = [result.variants_checked for result in own if result.status is Status.MATCH]
        dev, train = ([gold for gold in golds if is_held_out(gold[1])] for golds in (dev, train))
        sets = labelled() | _hedges_of(verifier, train)
        sets["Right: Spider dev golds with USING, against themselves"] = [
            _item(db_id, sql, f"{sql};") for db_id, gold in dev if (sql := with_using(gold))
        ]
        for name, make in (
            ("a constant", constant),
            ("the same behind a row count", gated_constant),
        ):
            sets[f"Wrong: {name}, for each Spider dev gold"] = [
                _item(*gold, make(verifier, *gold)) for gold in dev
            ]
        for name, items in sorted(sets.items()):
            held_out = [item for item in items if is_held_out(item["gold_sql"]) or "USING" in name]
            refuted, survivors = _outcomes(verifier, held_out)
            report(name, len(refuted), len(refuted) + len(survivors))
        for name, golds in (
            (f"{_TRAIN_GOLDS:,} Spider train golds", Random(0).sample(train, _TRAIN_GOLDS)),
            (f"{len(_CHINOOK)} Chinook golds", [("chinook", gold) for gold in _CHINOOK]),
        ):
            refuted, survivors = _outcomes(verifier, mutants_of(verifier, golds))
            missed = _not_equivalent(verifier, survivors, files, scratch)
            report(
                f"Mutants of {name}, less the equivalent", len(refuted), len(refuted) + len(missed)
            )
            report("The same, with the equivalent", len(refuted), len(refuted) + len(survivors))
    print_table(["Matches on the real database", "Refused", "Share"], rows)
    print(f"Distinct Spider train golds left unchecked: {checked.count(0)} of {len(checked):,}")


def cost(scratch: Path) -> None:
    items, folder = grouped_by_question(), copy_databases(scratch)
    times = defaultdict(list)

    def renewed(mark: int, order: Sequence[int]) -> list[Item]:
        """Each candidate is new, so no remembered verdict helps, in whatever order they come."""
        return [items[at] | {"sql": f"{items[at]['sql']}\n-- {mark} {at}"} for at in order]

    grouped = range(len(items))
    orders = {"grouped": grouped, "interleaved": Random(0).sample(grouped, len(items))}
    for _ in range(_ROUNDS):
        with ours.cold_server(folder) as url:
            times["No variants"].append(ours.in_batches(url, items).seconds)
        with ours.cold_server(folder) as url:
            cold = ours.in_batches(url, items, variants=_VARIANTS)
            times[f"{_VARIANTS} variants, built on the way"].append(cold.seconds)
            spaced = [item | {"sql": item["sql"] + " "} for item in items]
            warm = ours.in_batches(url, spaced, variants=_VARIANTS)
            check_agreement("variants already built", warm.rewards, cold.rewards)
            times[f"{_VARIANTS} variants, already built"].append(warm.seconds)
            for mark, (name, order) in enumerate(orders.items()):
                run = ours.in_batches(url, renewed(mark, order), _SMALL_BATCH, variants=_VARIANTS)
                times[f"Built, no two candidates alike, golds {name}"].append(run.seconds)
            _kill_workers(url, items)
            spaced = [item | {"sql": item["sql"] + " "} for item in spaced]
            after = ours.in_batches(url, spaced, variants=_VARIANTS)
            check_agreement("after runaways", after.rewards, cold.rewards)
            times["Built, after runaways have killed the workers"].append(after.seconds)
    times["SkyRL's scorer, no variants"].append(peers.skyrl(items, folder).seconds)
    plain = median(times["No variants"])
    print_table(
        ["Scoring", "Seconds", "Against no variants"],
        [(name, f"{median(s):.1f}", f"{median(s) / plain:.1f}") for name, s in times.items()],
    )


def _kill_workers(url: str, items: Sequence[Item]) -> None:
    runaways = [item | {"sql": _UNSTOPPABLE} for item in items[:: len(items) // (3 * ours.WORKERS)]]
    with Client(url) as client:
        statuses = {result.status for result in client.reward(runaways).results}
    check(statuses == {Status.TIMEOUT}, f"the runaways ended as {statuses}")
