"""Rewrites the task files of the bundled `reasoning` recipe from model-written templates."""

import json
import random
from itertools import chain
from pathlib import Path
from typing import NamedTuple

RECIPES = Path(__file__).parent.parent / "trainer" / "sqlverdict_train" / "recipes"
TEST_TASKS_A_SHAPE = 3


class Shape(NamedTuple):
    """Each text has `{}` for one of the values."""

    values: tuple[object, ...]
    question: str
    reasoning: str
    gold_sql: str
    tables: tuple[str, ...]
    evidence: str = ""


CITIES = (
    "Beijing",
    "Berlin",
    "Boston",
    "Cairo",
    "Chengdu",
    "Chicago",
    "Hangzhou",
    "London",
    "Madrid",
    "Mumbai",
    "New York",
    "Paris",
)
CATEGORIES = (
    "beauty",
    "books",
    "clothing",
    "electronics",
    "furniture",
    "garden",
    "grocery",
    "kitchen",
    "office",
    "pets",
    "sports",
    "toys",
)
IDS = (*range(1, 11), 13, 14)  # Customers 11 and 12 have no order.
SHAPES = (
    Shape(
        CITIES,
        "How many customers live in {}?",
        "Use customers. Keep the rows whose city is {}, and count them.",
        "SELECT COUNT(*) FROM customers WHERE city = '{}'",
        ("customers",),
    ),
    Shape(
        CITIES,
        "Name the customers in {}.",
        "Use customers. Keep the rows whose city is {}, and show name.",
        "SELECT name FROM customers WHERE city = '{}'",
        ("customers",),
    ),
    Shape(
        CITIES,
        "How many orders came from {}?",
        "Join orders to customers. Keep the rows whose city is {}, and count them.",
        "SELECT COUNT(*) FROM orders JOIN customers c ON c.id = customer_id WHERE city = '{}'",
        ("orders", "customers"),
    ),
    Shape(
        CATEGORIES,
        "What is the average rating in the {} category?",
        "Use products. Keep the rows whose category is {}, and average rating.",
        "SELECT AVG(rating) FROM products WHERE category = '{}'",
        ("products",),
    ),
    Shape(
        tuple(range(20, 140, 10)),
        "Name the products with stock below {}.",
        "Use products. Keep the rows whose stock is under {}, and show name.",
        "SELECT name FROM products WHERE stock < {}",
        ("products",),
    ),
    Shape(
        tuple(range(10, 70, 5)),
        "How many products cost more than {} dollars?",
        "Use products. {0} dollars are {0}00 cents. Count the rows with a higher price.",
        "SELECT COUNT(*) FROM products WHERE price > {}00",
        ("products",),
        "price is in cents",
    ),
    Shape(
        IDS,
        "How many orders did customer {} place?",
        "Use orders. Keep the rows whose customer_id is {}, and count them.",
        "SELECT COUNT(*) FROM orders WHERE customer_id = {}",
        ("orders",),
    ),
    Shape(
        IDS,
        "How many units of product {} were ordered?",
        "Use order_items. Keep the rows whose product_id is {}, and sum quantity.",
        "SELECT SUM(quantity) FROM order_items WHERE product_id = {}",
        ("order_items",),
    ),
)


def _line(shape: Shape, value: object, *, with_reasoning: bool) -> str:
    task = {
        "db_id": "shop",
        "question": shape.question.format(value),
        "evidence": shape.evidence,
        "reasoning": shape.reasoning.format(value) if with_reasoning else "",
        "gold_sql": shape.gold_sql.format(value),
        "tables": shape.tables,
    }
    return json.dumps({name: field for name, field in task.items() if field}) + "\n"


def task_files() -> dict[str, str]:
    """Each file's text, by its name. The test asks the same shapes about other values."""
    draw, train, test = random.Random(0), [], []
    for shape in SHAPES:
        values = draw.sample(shape.values, len(shape.values))
        test.append([_line(shape, v, with_reasoning=False) for v in values[:TEST_TASKS_A_SHAPE]])
        train.append([_line(shape, v, with_reasoning=True) for v in values[TEST_TASKS_A_SHAPE:]])
    return {
        "reasoning_train.jsonl": "".join(chain(*train)),
        "reasoning_test.jsonl": "".join(chain(*test)),
    }


if __name__ == "__main__":
    for name, text in task_files().items():
        (RECIPES / name).write_bytes(text.encode())
        print(f"{name}: {len(text.splitlines())} tasks")
