"""CSV through `sqlverdict import`, beside a plain loop that stores it all as text."""

import csv
import random
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.report import check, print_table

CUSTOMERS = 100_000


def _write(folder: Path, size_bytes: int) -> int:
    draw, count = random.Random(0), 0
    names = "".join(f"{at},Customer {at}\n" for at in range(CUSTOMERS))
    (folder / "customers.csv").write_text(f"id,name\n{names}")
    with (folder / "orders.csv").open("w") as file:
        size = file.write("id,customer_id,day,total,zip,status,remark\n")
        while size < size_bytes:
            count, bits = count + 1, draw.getrandbits(256)
            size += file.write(
                f"{count},{bits % CUSTOMERS},{bits % 28 + 1}/{bits % 11 + 1}/20{bits % 9 + 15},"
                f"{bits % 99991 / 100},{bits % 99989:05},{('paid', 'open', 'sent')[bits % 3]},"
                f'"Left with a neighbour, reference {bits:x}"\n'
            )
    return count


def _as_text(source: Path, out: Path) -> None:
    with closing(sqlite3.connect(out)) as db, db, source.open(newline="") as file:
        names = next(rows := csv.reader(file))
        db.execute(f"CREATE TABLE orders ({', '.join(names)})")
        db.executemany(f"INSERT INTO orders VALUES ({', '.join('?' * len(names))})", rows)


def _children_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(scratch: Path, size_bytes: int = 10**8) -> None:
    (folder := scratch / "tables").mkdir()
    count, out, before = _write(folder, size_bytes), scratch / "ours.sqlite", _children_s()
    command = [sys.executable, "-m", "sqlverdict", "import", str(folder), "--out", str(out)]
    check(not subprocess.run(command, stdout=sys.stderr, check=False).returncode, "it failed")
    ours, peak = _children_s() - before, resource.getrusage(resource.RUSAGE_CHILDREN)
    with closing(sqlite3.connect(out)) as db:
        joined = "SELECT count(date(day)) FROM orders JOIN customers c ON c.id = customer_id"
        check(db.execute(joined).fetchone() == (count,), "rows or dates were lost")
    started = time.process_time()
    _as_text(folder / "orders.csv", scratch / "plain.sqlite")
    ratio = ours / (time.process_time() - started)
    row = f"{count:,}", f"{ours:.0f}", f"{ratio:.1f}", f"{peak.ru_maxrss / 1e3:.0f}"
    print_table(["Rows", "CPU seconds", "Against the plain loop", "Peak MB"], [row])
