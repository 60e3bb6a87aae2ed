"""A database of about 1 GB, where the queries themselves and the runaways are what counts."""

import random
from pathlib import Path

import apsw

from benchmarks import ours, peers
from benchmarks.report import check_agreement, print_table
from benchmarks.spider_data import Item

_LIMIT_S = 5
_GROUPS, _GROUP_SIZE = 16, 16
# As among the Spider predictions, where 8,892 of 15,552 are distinct.
_DISTINCT = 9
_RUNAWAY_SHARE = 0.02

_SCRIPT = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TEMP VIEW n(i) AS
  WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n;
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, notes TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category INTEGER, price INTEGER);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY, customer_id INTEGER, status TEXT, day INTEGER, address TEXT);
CREATE TABLE order_items (
  id INTEGER PRIMARY KEY, order_id INTEGER, product_id INTEGER, quantity INTEGER, label TEXT);
INSERT INTO customers
  SELECT i, 'customer ' || i, 'city ' || (i * 7919 % 500), printf('%100d', i)
  FROM n LIMIT 500000;
INSERT INTO products
  SELECT i, 'product ' || i, i % 40, i * 104729 % 50000
  FROM n LIMIT 50000;
INSERT INTO orders
  SELECT i, i * 7919 % 500000 + 1, iif(i % 7 < 5, 'paid', 'void'), i / 3000, printf('%90d', i)
  FROM n LIMIT 3000000;
INSERT INTO order_items
  SELECT i, i / 2 + 1, i * 104729 % 50000 + 1, i % 5 + 1, printf('%50d', i)
  FROM n LIMIT 6000000;
CREATE INDEX by_customer ON orders (customer_id);
CREATE INDEX by_order ON order_items (order_id);
"""
# Half look rows up by key, and half scan a table. {n} is the literal that candidates get wrong.
_SHAPES = [
    "SELECT id, status FROM orders WHERE customer_id = {n}",
    "SELECT count(*) FROM orders WHERE status = 'paid' AND day > {n}",
    "SELECT sum(i.quantity) FROM orders o JOIN order_items i ON i.order_id = o.id "
    "WHERE o.customer_id <= {n}",
    "SELECT quantity, count(*) FROM order_items WHERE product_id <= {n} GROUP BY quantity",
    "SELECT p.name FROM order_items i JOIN products p ON p.id = i.product_id "
    "WHERE i.order_id = {n}",
    "SELECT name FROM customers WHERE city = 'city {n}' ORDER BY id DESC",
    "SELECT name, price FROM products WHERE id <= {n} ORDER BY id DESC LIMIT 5",
    "SELECT count(DISTINCT c.city), sum(c.id) FROM orders o JOIN customers c "
    "ON c.id = o.customer_id WHERE o.day = {n}",
]
_RUNAWAY = "SELECT count(*) FROM orders o, order_items i WHERE o.day + i.quantity > {n}"


def _workload() -> list[Item]:
    chance = random.Random(0)
    items = []
    for group in range(_GROUPS):
        shape, n = _SHAPES[group % len(_SHAPES)], chance.randrange(100, 400)
        # No candidate is the gold's own text, which we would not even run.
        distinct = [
            f"{shape.format(n=n + at * (at % 2))} -- attempt {at}" for at in range(_DISTINCT)
        ]
        candidates = distinct + chance.choices(distinct, k=_GROUP_SIZE - _DISTINCT)
        items += [{"db_id": "shop", "gold_sql": shape.format(n=n), "sql": c} for c in candidates]
    for at in chance.sample(range(len(items)), round(len(items) * _RUNAWAY_SHARE)):
        items[at]["sql"] = _RUNAWAY.format(n=at)
    return items


def run(scratch: Path) -> None:
    file = scratch / "shop" / "shop.sqlite"
    file.parent.mkdir()
    connection = apsw.Connection(str(file))
    connection.execute(_SCRIPT).fetchall()
    connection.close()
    items = _workload()

    results = {}
    only_time = {"cpu_floor_s": _LIMIT_S, "step_floor": 10**15}
    for name, settings in (("sqlverdict", {}), ("sqlverdict, step budget off", only_time)):
        with ours.cold_server(scratch, max_cpu_s=_LIMIT_S, **settings) as url:
            results[name] = ours.in_batches(url, items)
    results["SkyRL's scorer"] = skyrl = peers.skyrl(items, scratch, _LIMIT_S)
    results["SkyRL's scorer on two processes"] = peers.skyrl_on_two_processes(
        items, scratch, _LIMIT_S
    )
    for name, result in results.items():
        check_agreement(name, result.rewards, skyrl.rewards)
    print_table(
        ["Scorer", "Seconds", "Against SkyRL"],
        [(n, f"{r.seconds:.1f}", f"{skyrl.seconds / r.seconds:.1f}") for n, r in results.items()],
    )
    print(
        f"\n{file.stat().st_size / 1e9:.2f} GB, {len(items)} items, {_LIMIT_S} s a query. "
        f"All agree on every item; {skyrl.rewards.count(1)} match."
    )
