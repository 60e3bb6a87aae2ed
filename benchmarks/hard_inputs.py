"""Inputs on which a naive comparison is factorial, or a naive extraction quadratic."""

import gc
import time
from functools import partial
from pathlib import Path

import apsw

from benchmarks.report import check, print_table, timed
from sqlverdict.compare.rows import Expected, fits
from sqlverdict.sql.extraction.extract import extract_sql

_HOSTILE = (
    "```sql",
    "<think></think>",
    '"sql":"',
    "SELECT (",
    "select: ",
    "SELECT 1\n\n",
    "WITH a (",
)


def _query(columns: list[str], rows: int, order: str = "") -> str:
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {rows})"
    return f"{numbers} SELECT {', '.join(columns)} FROM n {order}"


def _comparisons() -> None:
    alike = [f"(i + {at * at}) % 1000" for at in range(50)]
    plain = ["i", "i % 7", "'row ' || i", "i * 0.1"]
    swapped = "iif(i < 2, 1 - i, i)"
    cases = [
        ("50 columns that look alike, reordered", alike, alike[::-1], 2000, True),
        ("The same, two cells swapped", alike, [f"{swapped} % 1000", *alike[:0:-1]], 2000, False),
        ("100,000 rows, rows and columns reordered", plain, plain[::-1], 100_000, True),
        ("The same, with float noise", plain, ["i / 10.0", *plain[:3]], 100_000, True),
        ("The same, two cells swapped", plain, [*plain[:0:-1], swapped], 100_000, False),
    ]
    connection = apsw.Connection(":memory:")
    rows = []
    for name, gold_columns, columns, count, expected in cases:
        started = time.perf_counter()
        gold = connection.execute(_query(gold_columns, count)).fetchall()
        got = connection.execute(_query(columns, count, "ORDER BY -i")).fetchall()
        fetch_s = time.perf_counter() - started
        started = time.perf_counter()
        same = fits(Expected.of_rows(gold), got, ordered=False, tolerant=True)
        compare_s = time.perf_counter() - started
        check(same == expected, f"{name}: wrong verdict")
        rows.append((name, f"{fetch_s * 1000:.0f} ms", f"{compare_s / fetch_s:.1f}"))
    print_table(["Results", "Fetching both", "Comparing, against fetching"], rows)


def _extractions() -> None:
    def extract(piece: str, size: int) -> list[None]:
        extract_sql(piece * (size // len(piece)))
        return []

    times = [
        [timed(partial(extract, piece, size)).seconds for size in (100_000, 1_000_000)]
        for piece in _HOSTILE
    ]
    small, large = max(times, key=lambda pair: pair[1])
    print(
        f"\nExtraction, slowest of {len(_HOSTILE)} hostile texts: {large:.2f} s for 1 MB, "
        f"{large / small:.1f} times as long as for 100 kB."
    )


def run(_scratch: Path) -> None:
    gc.set_threshold(100_000)  # as in a worker
    _comparisons()
    _extractions()
