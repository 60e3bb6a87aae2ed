"""Decides whether a gold can teach: its reward must tell right answers from near misses."""

import re
import sqlite3
from collections import Counter

from data.generator.mistakes import likely_mistakes

Row = tuple[object, ...]


def teaches(db: sqlite3.Connection, gold: str) -> bool:
    rows = _run(db, gold)
    # Any number of wrong queries return nothing, NULL or 0.
    if not any(cell for row in rows for cell in row):
        return False
    if not _ranking_is_definite(db, gold, rows):
        return False
    # Compared as bags: a mistake that changes only the order gets through a lenient comparison.
    return all(Counter(_run(db, wrong)) != Counter(rows) for wrong in likely_mistakes(gold))


def _ranking_is_definite(db: sqlite3.Connection, gold: str, rows: list[Row]) -> bool:
    """Whether LIMIT cuts something off, and no tie leaves the choice or the order to SQLite."""
    ranking = re.fullmatch(r"(.+ ORDER BY .+) LIMIT (\d+)", gold)
    if ranking is None:
        return True
    query, limit = ranking[1], int(ranking[2])
    upward, downward = _run(db, f"{query}, 1"), _run(db, f"{query}, 1 DESC")
    return len(upward) > limit and upward[:limit] == downward[:limit] == rows


def _run(db: sqlite3.Connection, sql: str) -> list[Row]:
    # Rounded, because SQLite versions sum floats differently in the last bits.
    return [
        tuple(round(cell, 6) if isinstance(cell, float) else cell for cell in row)
        for row in db.execute(sql)
    ]
