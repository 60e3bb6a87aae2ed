import json
from random import Random

import pytest

from sqlverdict import Verifier
from sqlverdict.cli.generate import generate
from sqlverdict.tasks.generate import generate_tasks
from tests.databases import build

SCHEMA = """
CREATE TABLE regions (id INTEGER PRIMARY KEY, name TEXT, climate TEXT);
CREATE TABLE staff (
  staff_no INTEGER PRIMARY KEY, first_name TEXT, last_name TEXT, gender TEXT, age INTEGER,
  birth_year INTEGER, zip INTEGER, salary REAL, is_remote INTEGER, password_hash TEXT,
  region_id INTEGER
);
CREATE TABLE "order" (
  id INTEGER PRIMARY KEY, staff_no INTEGER REFERENCES staff, status TEXT, placed_on TEXT,
  shipped_on TEXT, "net {amount}" REAL, tax REAL, month INTEGER, latitude REAL
);
CREATE TABLE line (
  order_id INTEGER REFERENCES "order", quantity INTEGER, unit_price REAL, scan BLOB, note TEXT
);
"""
NAMES = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "O'Neil", "李白", "[a|b] {c}", "=1+1"]
SURNAMES = ["Ash", "Bay", "Cove", "Dale", "Elm", "Fen", "Glen", "Holt", "Isle", "Jura"]


def _rows(rng):
    for n, name in enumerate(["North", "South", "East", "West", "Far East", "Centre"], 1):
        yield "regions", (n, name, ["dry", "wet", "cold"][n % 3])
    for n in range(1, 41):
        age = rng.randrange(20, 60)
        person = (rng.choice(NAMES), f"{rng.choice(SURNAMES)} {n}x", rng.choice("FM"))
        pay = rng.choice([None, *range(30_000, 90_000, 2_500)])
        numbers = (age, 2024 - age, rng.randrange(10_000, 99_999), pay, rng.randrange(2))
        yield "staff", (n, *person, *numbers, f"hunter{n}", rng.randrange(1, 6))
    for n in range(1, 121):
        month, day = rng.randrange(1, 13), rng.randrange(1, 20)
        start = f"{rng.choice((2023, 2024))}-{month:02}"
        dates = (f"{start}-{day:02}", f"{start}-{day + rng.randrange(9):02}")
        seller = rng.choice([None, *range(1, 31)])
        status = rng.choice(["open", "paid", "it's late"])
        amounts = (rng.randrange(50, 500) / 2, rng.randrange(1, 40), month, rng.random() * 90)
        yield '"order"', (n, seller, status, *dates, *amounts)
    for _ in range(180):
        cells = (rng.randrange(1, 6), rng.randrange(4, 80) / 4, b"\0", "two\nlines")
        yield "line", (rng.randrange(1, 100), *cells)


def _literal(cell):
    if isinstance(cell, str):
        return "'" + cell.replace("'", "''") + "'"
    return "NULL" if cell is None else f"x'{cell.hex()}'" if isinstance(cell, bytes) else str(cell)


@pytest.fixture(scope="session")
def firm_file(tmp_path_factory):
    """Awkward names and values, a key that is not declared, and columns that must be left alone."""
    inserts = (
        f"INSERT INTO {table} VALUES ({', '.join(map(_literal, row))});"
        for table, row in _rows(Random(0))
    )
    script = f"BEGIN; {SCHEMA} {' '.join(inserts)} COMMIT;"
    return build(tmp_path_factory.mktemp("firm") / "firm.sqlite", script)


@pytest.fixture(scope="session")
def firm(firm_file):
    with Verifier(firm_file, workers=1) as verifier:
        yield verifier


@pytest.fixture(scope="session")
def firm_tasks(firm):
    return generate_tasks(firm, ["firm"], 400).tasks


@pytest.fixture
def run(tmp_path, firm_file, capsys):
    """The command, in this process. It gives the records, and what was printed."""

    def run(**options):
        out = tmp_path / "tasks.jsonl"
        generate(**{"out": out, "db": [firm_file], "count": 20, "replace": True} | options)
        return [json.loads(line) for line in out.read_text().splitlines()], capsys.readouterr()

    return run
