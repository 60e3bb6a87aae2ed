"""How many of the gold queries' text literals reach the prompt, and how fast they are found.

`python -m benchmarks.values train` measures on Spider's training set, which chose the weights.
"""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import apsw
import sqlglot
from sqlglot import exp

from benchmarks import million_values
from benchmarks.report import check, print_table
from benchmarks.spider_data import spider_folder, test_data
from sqlverdict import Verifier
from sqlverdict.sql.statement import quote_name
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings
from sqlverdict.tasks.records import Task

SHOWN = 10
TARGET = 0.9
_HEADERS = [
    "Set",
    "Questions",
    "Literals",
    "In the data",
    "3 samples",
    "Retrieved",
    "Both",
    "Values a question",
    "Without a literal",
]


class Literal(NamedTuple):
    text: str
    is_pattern: bool

    def matches(self, value: str) -> bool:
        """As the gold would: the very text, or by LIKE."""
        return not apsw.strlike(self.text, value) if self.is_pattern else self.text == value


class Row(NamedTuple):
    cells: list[object]
    retrieved: float


def run(scratch: Path) -> None:
    spider, bird = spider_folder(), test_data() / "data" / "bird"
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(scratch)):
        heroes = read_tasks(bird / "dev.json")
        bare = [dataclasses.replace(task, evidence=None) for task in heroes]
        rows = [
            measure("Spider dev", read_tasks(spider / "dev.json"), spider / "database"),
            measure("superhero", heroes, bird / "dev_databases"),
            measure("superhero, no evidence", bare, bird / "dev_databases"),
        ]
        print_table(_HEADERS, [row.cells for row in rows])
        million_values.run(scratch)
    for row in rows[:2]:
        check(row.retrieved >= TARGET, f"{row.cells[0]}: under {TARGET:.0%} reach the prompt")


def measure(name: str, tasks: Sequence[Task], databases: Path) -> Row:
    """A literal counts only as a shown value: that the question itself holds it is not enough."""
    with Verifier(databases, workers=1) as verifier:
        served = set(verifier.databases())
        tasks = [task for task in tasks if task.db_id in served]
        texts = {db_id: texts_of(databases, db_id) for db_id in {task.db_id for task in tasks}}
        retrieving = PromptBuilder(verifier.schema, PromptSettings(question_values=SHOWN))
        retrieving.fetch_values(tasks)
        total, needed = 0, []
        shown: list[int] = []
        idle: list[int] = []
        for task in tasks:
            schema = verifier.schema(task.db_id)
            columns = [column for table in schema.tables for column in table.columns]
            samples = [cell for one in columns for cell in one.samples if isinstance(cell, str)]
            found = values_in(retrieving.for_task(task)[-1]["content"])
            written = literals(task.golds[0], {column.name.lower() for column in columns})
            total += len(written)
            (shown if written else idle).append(len(found))
            needed += [
                (any(map(one.matches, samples)), any(map(one.matches, found)))
                for one in written
                if any(map(one.matches, texts[task.db_id]))
            ]
    sampled, retrieved = (sum(column) / len(needed) for column in zip(*needed, strict=True))
    both = sum(map(any, needed)) / len(needed)
    shares = [f"{share:.1%}" for share in (sampled, retrieved, both)]
    noise = [f"{sum(counts) / len(counts):.1f}" for counts in (shown + idle, idle)]
    return Row([name, len(tasks), total, len(needed), *shares, *noise], retrieved)


def literals(sql: str, columns: set[str]) -> set[Literal]:
    """Spider writes text in double quotes too, which is text if no column has that name."""
    found = set()
    for node in sqlglot.parse_one(sql, dialect="sqlite").find_all(exp.Literal, exp.Column):
        if isinstance(node, exp.Column):
            is_text = node.this.args.get("quoted") and not node.table
            is_text = is_text and node.name.lower() not in columns
        else:
            is_text = node.is_string
        if is_text and node.name.strip("% "):
            found.add(Literal(node.name, isinstance(node.parent, exp.Like)))
    return found


def values_in(prompt: str) -> list[str]:
    """Read back from the prompt's own text."""
    _, _, rest = prompt.partition("\nValues: ")
    tokens = sqlglot.tokenize(rest.partition("\n")[0], dialect="sqlite")
    return [token.text for token in tokens if token.token_type is sqlglot.TokenType.STRING]


def texts_of(databases: Path, db_id: str) -> set[str]:
    """Every text in the database, read without the index."""
    path = databases / db_id / f"{db_id}.sqlite"
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with closing(apsw.Connection(f"{path.resolve().as_uri()}?immutable=1", flags)) as connection:
        return set(_cells(connection))


def _cells(connection: apsw.Connection) -> Iterator[str]:
    listing = """SELECT t.name, c.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
                 WHERE t.type = 'table'"""
    for names in connection.execute(listing).fetchall():
        table, column = (quote_name(str(name)) for name in names)
        query = f"SELECT CAST({column} AS BLOB) FROM {table} WHERE typeof({column}) = 'text'"
        yield from (cell.decode(errors="replace") for (cell,) in connection.execute(query))


if __name__ == "__main__":
    if sys.argv[1:] != ["train"]:
        sys.exit("usage: python -m benchmarks.values train, or scripts/benchmark values")
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
        train = read_tasks(spider_folder() / "train_spider.json")
        print_table(_HEADERS, [measure("Spider train", train, spider_folder() / "database").cells])
