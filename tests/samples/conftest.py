"""The committed samples, read without the generator and run on the SQLite that scores them."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import apsw
import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def shop_query() -> Iterator[Callable[[str], list[Any]]]:
    db = apsw.Connection(":memory:")
    db.execute((REPOSITORY / "db/shop.sql").read_text(encoding="utf-8")).fetchall()
    db.pragma("query_only", True)
    yield cache(lambda sql: db.execute(sql).fetchall())
    db.close()


def _read_splits(english: bool) -> dict[str, list[dict[str, str]]]:
    return {
        path.stem: [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        for path in sorted((REPOSITORY / "data/shop").iterdir())
        if path.stem.startswith("en_") == english
    }


@pytest.fixture(scope="session")
def shop_splits() -> dict[str, list[dict[str, str]]]:
    return _read_splits(english=False)


@pytest.fixture(scope="session")
def english_splits() -> dict[str, list[dict[str, str]]]:
    return _read_splits(english=True)


@pytest.fixture(scope="session")
def shop_tasks(shop_splits: dict[str, list[dict[str, str]]]) -> list[dict[str, str]]:
    return [task for tasks in shop_splits.values() for task in tasks]


@pytest.fixture(scope="session")
def shop_golds(
    shop_tasks: list[dict[str, str]], english_splits: dict[str, list[dict[str, str]]]
) -> list[str]:
    return sorted({task["gold_sql"] for task in chain(shop_tasks, *english_splits.values())})
