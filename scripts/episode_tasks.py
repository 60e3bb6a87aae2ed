"""Writes the `episodes` recipe's database and tasks. Every row is invented.

Names are stored as people and old systems type them, and questions say them plainly. Each name's
style is drawn for that row alone, so no rule leads from the question to the stored text.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

RECIPES = Path(__file__).resolve().parents[1] / "trainer" / "sqlverdict_train" / "recipes"
SEED = 1
#: Each split's share of the surnames and nouns, and its number of tasks. No word is in two.
SPLITS = {"sft": (0.35, 320), "train": (0.3, 320), "validation": (0.1, 80), "test": (0.25, 200)}
#: The share of tasks that name no value.
PLAIN_SHARE = 0.15

FIRMS = """
Abbott Alder Archer Ashby Atwood Baird Barlow Baxter Beckett Bishop Blake Bolton Bowen Bradley
Briggs Burton Carver Chandler Clayton Conway Cooper Crane Dalton Dawson Dixon Doyle Drake Dunbar
Easton Ellis Emery Farley Fenton Fisher Fleming Foster Fraser Gibson Gordon Graham Griffin Hadley
Harlow Hayes Holden Hudson Ingram Irwin Jarvis Keller Kendall Kirby Lambert Lawson Lowell Maddox
Marsh Mercer Milton Monroe Morton Nash Newman Norris Oakley Osborne Palmer Parker Porter Preston
Quinn Ramsey Reeves Rowan Sawyer Sherman Spencer Stanton Sutton Tanner Thorne Turner Upton Vaughn
Walton Warren Weaver Wheeler Winters York
"""
SURNAMES = """
Adams Ahmed Alvarez Baker Becker Bianchi Brooks Campbell Castro Chen Cohen Costa Davies Diaz Dubois
Duncan Edwards Evans Ferrari Fischer Flores Garcia Gomez Gupta Hansen Harris Hoffman Hughes Ivanov
Jackson Jensen Johnson Kaplan Kelly Khan Kowalski Kumar Larsen Lopez Meyer Miller Moreau Murphy
Nakamura Nguyen Novak Okafor Olsen Ortiz Patel Perez Petrov Phillips Ramos Reyes Richter Rivera
Roberts Romano Rossi Santos Sato Schmidt Scott Shah Silva Singh Smith Stewart Suzuki Tanaka Taylor
Torres Vargas Vogel Wagner Walker Wang Watson Weber Wilson Wong Wright Yamada Young Zhang Ziegler
Mendez Nielsen Popov
"""
NOUNS = """
anchor barrel basin basket beaker bell bench bottle bowl bracket brush bucket cabinet candle chain
chair chisel clamp clock comb crate dish drawer fence flask fork frame funnel gate goblet grater
hammer handle hanger helmet hinge hook kettle knife knob ladder ladle lantern latch lever locker
mallet mirror nozzle pipe pitcher plate pulley pump rack rail rake razor ruler saucer scale scoop
screen shelf shovel sieve sink socket spade spatula spoon spring stool strainer tank teapot tongs
tray trolley trowel tube valve vase washer wedge wheel whisk whistle wrench tripod
"""
#: As a question says it, and as some rows have it.
TRADES = {
    "Manufacturing": "Mfg", "Trading": "Trdg", "Engineering": "Eng", "Industries": "Inds",
    "Brothers": "Bros", "International": "Intl", "Equipment": "Equip", "Services": "Svcs",
}  # fmt: skip
FORMS = ("Ltd", "Ltd.", "Inc", "Inc.", "LLC", "Co.", "& Co", "Corp", "PLC", "GmbH")
FIRST_NAMES = (
    "Anna Ben Clara David Elena Frank Grace Hugo Irene James Kate Leo Maria Nina Omar Paul"
)
MATERIALS = ("steel", "copper", "brass", "plastic", "wooden", "glass", "iron", "bronze")
TOWNS = ("Leeds", "Lyon", "Turin", "Porto", "Ghent", "Graz", "Malmo", "Cork", "Bern", "Split")

SCHEMA = """-- The database of the `episodes` recipe. Written by scripts/episode_tasks.py.
CREATE TABLE suppliers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, town TEXT, balance INTEGER);
CREATE TABLE staff (id INTEGER PRIMARY KEY, name TEXT NOT NULL, salary INTEGER, hired TEXT);
CREATE TABLE parts (
  id INTEGER PRIMARY KEY,
  title TEXT NOT NULL,
  price INTEGER,
  stock INTEGER,
  supplier_id INTEGER REFERENCES suppliers (id)
);
"""
#: By table: a query's start, and the ways to ask for it.
QUESTIONS = {
    "suppliers": {
        "SELECT town FROM suppliers WHERE name": ("Which town is {} in?", "Where is {} based?"),
        "SELECT balance FROM suppliers WHERE name": (
            "What is the balance of {}?", "Show the account balance for {}.",
        ),
        "SELECT title FROM parts JOIN suppliers ON suppliers.id = supplier_id WHERE name": (
            "Which parts does {} supply?", "List the parts that we buy from {}.",
        ),
    },
    "staff": {
        "SELECT salary FROM staff WHERE name": ("What does {} earn?", "Show the salary of {}."),
        "SELECT hired FROM staff WHERE name": ("When was {} hired?", "When did {} join us?"),
    },
    "parts": {
        "SELECT price FROM parts WHERE title": (
            "What does the {} cost?", "Show the price of the {}.",
        ),
        "SELECT stock FROM parts WHERE title": (
            "What is the stock of the {}?", "How many units of the {} do we have?",
        ),
    },
}  # fmt: skip
PLAIN = (
    ("How many parts cost more than {}?", "SELECT COUNT(*) FROM parts WHERE price > {}", 20, 880),
    (
        "How many parts have a stock under {}?",
        "SELECT COUNT(*) FROM parts WHERE stock < {}",
        30,
        880,
    ),
    ("How many staff earn over {}?", "SELECT COUNT(*) FROM staff WHERE salary > {}", 2100, 8800),
)


class Name(NamedTuple):
    #: The word that it shares with one other row.
    key: str
    said: str
    stored: str


def firms(key: str, draw: random.Random) -> Iterator[Name]:
    for trade in draw.sample(sorted(TRADES), 2):
        stored = f"{key} {draw.choice((trade, TRADES[trade]))}"
        stored += draw.choice(("", *(f" {form}" for form in FORMS)))
        yield Name(key, f"{key} {trade}", stored.upper() if draw.random() < 0.15 else stored)


def people(key: str, draw: random.Random) -> Iterator[Name]:
    for first in draw.sample(FIRST_NAMES.split(), 2):
        middle = draw.choice("ABCDEJLMRST")
        styles = (
            *(f"{first} {key}", f"{key}, {first}", f"{key}, {first} {middle}."),
            *(f"{first} {middle}. {key}", f"{first[0]}. {key}", f"{key.upper()} {first}"),
        )
        yield Name(key, f"{first} {key}", draw.choice(styles))


def parts(key: str, draw: random.Random) -> Iterator[Name]:
    for material in draw.sample(MATERIALS, 2):
        noun, size = key.capitalize(), draw.choice(("S", "M", "L", "XL"))
        styles = (
            *(f"{material} {key}", f"{noun}, {material}", f"{noun} ({material})"),
            *(f"{noun}, {material}, {size}", f"{material.capitalize()} {noun} {size}"),
            f"{material.capitalize()} {key} #{draw.randrange(1, 10)}",
        )
        yield Name(key, f"{material} {key}", draw.choice(styles))


NAMERS: dict[str, tuple[str, Callable[[str, random.Random], Iterator[Name]]]] = {
    "suppliers": (FIRMS, firms),
    "staff": (SURNAMES, people),
    "parts": (NOUNS, parts),
}


def script(names: dict[str, list[Name]], draw: random.Random) -> str:
    count = len(names["suppliers"])
    # Distinct, so that the wrong row does not give the right answer. Every supplier has a part.
    balances, salaries = draw.sample(range(100, 9999), count), draw.sample(range(2000, 9000), count)
    prices, stocks = (draw.sample(range(5, 900), count) for _ in range(2))
    days, owners = draw.sample(range(12 * 12 * 28), count), draw.sample(range(1, count + 1), count)
    hired = [f"{2012 + day // 336}-{day // 28 % 12 + 1:02}-{day % 28 + 1:02}" for day in days]
    columns: dict[str, tuple[list[int] | list[str], ...]] = {
        "suppliers": ([draw.choice(TOWNS) for _ in range(count)], balances),
        "staff": (salaries, hired),
        "parts": (prices, stocks, owners),
    }
    text = SCHEMA
    for table, own in columns.items():
        rows = zip(range(1, count + 1), (name.stored for name in names[table]), *own, strict=True)
        text += f"INSERT INTO {table} VALUES\n" + ",\n".join(f"  {row!r}" for row in rows) + ";\n"
    return text


def files() -> dict[str, str]:
    draw = random.Random(SEED)
    names, keys = {}, {}
    for table, (text, namer) in NAMERS.items():
        keys[table] = draw.sample(text.split(), len(text.split()))
        own = [name for key in keys[table] for name in namer(key, draw)]
        names[table] = draw.sample(own, len(own))
    written = {"wholesale.sql": script(names, draw)}
    numbers = [draw.sample(range(low, high), 400) for _, _, low, high in PLAIN]
    start = 0.0
    for split, (share, count) in SPLITS.items():
        tasks = []
        for table, words in keys.items():
            mine = words[round(start * len(words)) : round((start + share) * len(words))]
            for name in (name for name in names[table] if name.key in mine):
                for query, wordings in QUESTIONS[table].items():
                    question = draw.choice(wordings).format(name.said)
                    tasks.append((question, f"{query} = '{name.stored}'", table))
        tasks = draw.sample(tasks, count - round(PLAIN_SHARE * count))
        for at in range(count - len(tasks)):
            (question, query, _, _), number = PLAIN[at % 3], numbers[at % 3].pop()
            tasks.append((question.format(number), query.format(number), "no value"))
        records = (
            {"db_id": "wholesale", "question": question, "gold_sql": gold, "difficulty": kind}
            for question, gold, kind in draw.sample(tasks, count)
        )
        written[f"episodes_{split}.jsonl"] = "".join(json.dumps(one) + "\n" for one in records)
        start += share
    return written


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else RECIPES
    for file, content in files().items():
        (folder / file).write_bytes(content.encode())
        print(f"{folder / file}: {len(content.splitlines())} lines")
