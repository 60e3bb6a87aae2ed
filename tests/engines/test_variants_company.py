"""Variants of a company's tables: what an analyst may lean on, and what a policy may not."""

from random import Random

import apsw
import pytest

from sqlverdict import Verifier
from tests.databases import build, item, statuses

SCHEMA = """
CREATE TABLE status (id INTEGER PRIMARY KEY, label TEXT, is_final INTEGER);
CREATE TABLE colour (id INTEGER PRIMARY KEY, colour TEXT);
CREATE TABLE client (
  id INTEGER PRIMARY KEY, first TEXT, last TEXT, full_name TEXT, city TEXT, land TEXT, note TEXT
);
CREATE TABLE part (
  id INTEGER PRIMARY KEY, name TEXT, paint_colour_id INTEGER, price REAL, stock INTEGER, kg REAL
);
CREATE TABLE bill (
  id INTEGER PRIMARY KEY, client_id INTEGER REFERENCES client, status_id INTEGER REFERENCES status,
  day TEXT, year INTEGER, ship_city TEXT, total REAL
);
CREATE TABLE line (
  bill_id INTEGER REFERENCES bill, part_id INTEGER REFERENCES part,
  client_id INTEGER REFERENCES client, price REAL, quantity INTEGER, amount REAL
);
CREATE TABLE badge (client_id INTEGER UNIQUE REFERENCES client, level INTEGER);
CREATE TABLE ticket (
  client_id INTEGER REFERENCES client, opened TEXT, closed TEXT, minutes INTEGER, is_open INTEGER
);
ALTER TABLE client ADD open_tickets INTEGER;
INSERT INTO status VALUES (1, 'open', 0), (2, 'sent', 0), (3, 'paid', 1), (4, 'void', 1);
INSERT INTO colour VALUES (1, 'red'), (2, 'green'), (3, 'blue');
"""
LANDS = {"Oslo": "Norway", "Bergen": "Norway", "Lima": "Peru", "Cusco": "Peru", "Lome": "Togo"}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    path, chance = build(tmp_path_factory.mktemp("company") / "co.db", SCHEMA), Random(0)
    db = apsw.Connection(str(path))

    def insert(table, *row):
        db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    with db:
        for at in range(1, 61):
            first = "Zelda" if at == 7 else chance.choice(["Ann", "Bo", "Cy", "Di", "Ed"])
            city, last = chance.choice(list(LANDS)), f"Name{at % 40}"
            note = "new" if at == 7 else chance.choice(["new", "old", None])
            insert("client", at, first, last, f"{first} {last}", city, LANDS[city], note, None)
            if at <= 40:
                insert("badge", at, chance.randint(1, 9))
        prices = {at: chance.randint(4, 400) / 4 for at in range(1, 31)}
        for at, price in prices.items():
            kg = None if at % 3 == 0 else chance.randint(1, 50)
            insert("part", at, f"part {at}", 1 + at % 3, price, at % 7, kg)
        for at in range(1, 201):
            client, year = chance.randint(1, 55), chance.randint(2021, 2024)
            total = 0
            for part in chance.sample(sorted(prices), chance.randint(1, 4)):
                quantity = chance.randint(1, 5)
                insert("line", at, part, client, prices[part], quantity, prices[part] * quantity)
                total += prices[part] * quantity
            city = db.execute("SELECT city FROM client WHERE id = ?", (client,)).get
            day = f"{year}-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"
            insert("bill", at, client, chance.randint(1, 4), day, year, city, total)
            opened, minutes = (
                f"{day} 09:{at % 60:02}:00",
                chance.randint(1, 3000) if at % 2 else None,
            )
            closed = db.execute("SELECT datetime(?, ? || ' minutes')", (opened, minutes)).get
            insert("ticket", client, opened, closed, minutes, closed is None)
        db.execute(
            "UPDATE client SET open_tickets = "
            "(SELECT count(*) FROM ticket WHERE client_id = id AND closed IS NULL)"
        )
    db.close()
    with Verifier(path, workers=1) as verifier:
        yield verifier


def checked(verifier, gold, sql):
    assert statuses(verifier.reward([item(gold, sql, "co")])) == ["match"]
    return verifier.reward([item(gold, sql, "co")], variants=16).results[0]


BILLS = "SELECT count(*) FROM bill"
BY_STATUS = f"{BILLS} JOIN status s ON s.id = status_id WHERE"
BY_CLIENT = f"{BILLS} JOIN client c ON c.id = client_id WHERE"
PAINTED = "SELECT name FROM part JOIN colour c ON c.id = paint_colour_id WHERE colour = 'green'"
NO_BADGE = "SELECT last FROM client WHERE id NOT IN (SELECT client_id FROM badge)"
ZELDA = "FROM client WHERE first = 'Zelda'"
RIGHT = {
    "a lookup's id": (f"{BY_STATUS} label = 'paid'", f"{BILLS} WHERE status_id = 3"),
    "a lookup's label": (f"{BILLS} WHERE status_id = 3", f"{BY_STATUS} label = 'paid'"),
    "a lookup's flag": (f"{BY_STATUS} is_final", f"{BILLS} WHERE status_id IN (3, 4)"),
    "all of a lookup": (f"{BY_STATUS} label <> 'void'", f"{BILLS} WHERE status_id < 4"),
    "an undeclared lookup": (PAINTED, "SELECT name FROM part WHERE paint_colour_id = 2"),
    "a value that occurs once": (
        "SELECT day FROM bill JOIN client c ON c.id = client_id WHERE first = 'Zelda'",
        f"SELECT day FROM bill WHERE client_id = (SELECT id {ZELDA})",
    ),
    "the key of a unique name": (
        "SELECT sum(quantity) FROM line JOIN part p ON p.id = part_id WHERE name = 'part 9'",
        "SELECT sum(quantity) FROM line WHERE part_id = 9",
    ),
    "a copy": (f"{BY_CLIENT} city = 'Lima'", f"{BILLS} WHERE ship_city = 'Lima'"),
    "a copy's source": (f"{BILLS} WHERE ship_city = 'Lima'", f"{BY_CLIENT} city = 'Lima'"),
    "a copied reference": (
        "SELECT b.client_id, count(*) FROM line JOIN bill b ON b.id = bill_id GROUP BY 1",
        "SELECT client_id, count(*) FROM line GROUP BY 1",
    ),
    "a product": ("SELECT sum(amount) FROM line", "SELECT sum(price * quantity) FROM line"),
    "a rollup": (
        "SELECT id FROM bill WHERE total >= 300",
        "SELECT bill_id FROM line GROUP BY 1 HAVING sum(amount) >= 300",
    ),
    "a rollup's parts": ("SELECT sum(price * quantity) FROM line", "SELECT sum(total) FROM bill"),
    "a part of a date": (f"{BILLS} WHERE year = 2023", f"{BILLS} WHERE day LIKE '2023%'"),
    "joined text": ("SELECT full_name FROM client", "SELECT first || ' ' || last FROM client"),
    "a dependency": (
        "SELECT count(*) FROM client WHERE land = 'Peru'",
        "SELECT count(*) FROM client WHERE city IN ('Lima', 'Cusco')",
    ),
    "a duration": (
        "SELECT count(*) FROM ticket WHERE closed <= datetime(opened, '+24 hours')",
        "SELECT count(*) FROM ticket WHERE minutes <= 1440",
    ),
    "the order of two dates": (
        "SELECT count(closed) FROM ticket",
        "SELECT count(*) FROM ticket WHERE closed >= opened",
    ),
    "a flag for NULL": (
        "SELECT opened FROM ticket WHERE is_open = 1",
        "SELECT opened FROM ticket WHERE closed IS NULL",
    ),
    "a count of some children": (
        "SELECT sum(open_tickets) FROM client WHERE land = 'Peru'",
        "SELECT count(*) FROM ticket JOIN client ON id = client_id WHERE land = 'Peru' AND is_open",
    ),
    "groups of none ranked last": (
        "SELECT client_id FROM bill WHERE status_id = 3 GROUP BY 1 "
        "ORDER BY count(*) DESC, 1 LIMIT 3",
        "SELECT client_id FROM bill GROUP BY 1 ORDER BY sum(status_id = 3) DESC, 1 LIMIT 3",
    ),
    "rounding": (
        "SELECT paint_colour_id, round(sum(price) * 0.1, 2) FROM part WHERE id < 3 GROUP BY 1",
        "SELECT paint_colour_id, round(sum(price / 10), 2) FROM part WHERE id < 3 GROUP BY 1",
    ),
    "two sums added up": (
        "SELECT sum(id) FROM client WHERE note = 'old' OR note = 'new'",
        "SELECT (SELECT sum(id) FROM client WHERE note = 'old') "
        "+ (SELECT sum(id) FROM client WHERE note = 'new')",
    ),
    "an average": (
        "SELECT sum(kg) / count(*) FROM part WHERE paint_colour_id = 2",
        "SELECT avg(kg) FROM part WHERE paint_colour_id = 2",
    ),
    "a guard against NULL": (
        "SELECT kg FROM part WHERE paint_colour_id = 2",
        "SELECT kg FROM part WHERE paint_colour_id = 2 AND kg NOTNULL",
    ),
    "a cap": (PAINTED, f"{PAINTED} LIMIT 11"),
    "one of a tie": (
        "SELECT name FROM part WHERE price = (SELECT max(price) FROM part)",
        "SELECT name FROM (SELECT name, row_number() OVER (ORDER BY price DESC) n FROM part) "
        "WHERE n = 1",
    ),
    "a draw": (
        "SELECT iif(sum(land = 'Peru') > sum(land = 'Togo'), 'Peru', 'Togo') FROM client",
        "SELECT land FROM client WHERE land IN ('Peru', 'Togo') GROUP BY 1 "
        "ORDER BY count(*) DESC LIMIT 1",
    ),
}
WRONG = {
    "a hedge": (
        "SELECT id FROM client WHERE land = 'Peru'",
        "SELECT id FROM client WHERE 'Peru' IN (first, city, land, note)",
    ),
    "a hedge over one more column": (
        f"{BY_CLIENT} note = 'old'",
        f"{BY_CLIENT} note = 'old' OR last = 'old'",
    ),
    "a hedge over another table": (
        PAINTED,
        f"{PAINTED} OR name = 'green'",
    ),
    "a hedge over numbers": (
        "SELECT id FROM part WHERE name = 'part 9'",
        "SELECT id FROM part WHERE 'part 9' IN (name, stock, kg)",
    ),
    "a hedge with a number": (
        "SELECT name FROM part WHERE stock = 77",
        "SELECT name FROM part WHERE 77 IN (stock, kg)",
    ),
    "a hedge with a pattern": (
        "SELECT id FROM client WHERE first LIKE '%eld%'",
        "SELECT id FROM client WHERE first LIKE '%eld%' OR note LIKE '%eld%'",
    ),
    "a constant for parents with no child": (
        f"SELECT count(*) FROM ({NO_BADGE})",
        "SELECT 20 WHERE (SELECT count(*) FROM client) = 60",
    ),
    "a constant for a lookup": ("SELECT id FROM colour WHERE colour = 'green'", "SELECT 2"),
    "a constant for a lookup's size": ("SELECT count(*) FROM status", "SELECT 4"),
    "a constant that only real rows expose": (
        "SELECT count(*) FROM (SELECT 1 FROM bill GROUP BY year HAVING sum(total * total) > 1e6 "
        "AND count(DISTINCT day) * count(DISTINCT client_id) > 900)",
        "SELECT 4 WHERE (SELECT count(*) FROM bill) = 200",
    ),
    "a loose match": (
        "SELECT id FROM part WHERE name = 'part 9'",
        "SELECT id FROM part WHERE name LIKE '%part 9'",
    ),
    "a boundary on a duration": (
        "SELECT count(*) FROM ticket WHERE closed <= datetime(opened, '+99 hours')",
        "SELECT count(*) FROM ticket WHERE closed < datetime(opened, '+99 hours')",
    ),
    "a stored 0": (
        "SELECT stock FROM part WHERE name = 'part 9'",
        "SELECT stock FROM part WHERE name = 'part 9' AND stock > 0",
    ),
    "a boundary on a rollup": (
        "SELECT id FROM bill WHERE total >= 300.1",
        "SELECT id FROM bill WHERE total > 300.1",
    ),
    "a boundary on two columns": (
        "SELECT name FROM part WHERE price * stock > 1000",
        "SELECT name FROM part WHERE price * stock > 1010",
    ),
    "a bound beyond the real data": (BILLS, f"{BILLS} WHERE day < '2026'"),
    "a LIMIT that chooses": (PAINTED, f"{PAINTED} LIMIT 10"),
}


@pytest.mark.parametrize("name", RIGHT)
def test_what_an_analyst_may_lean_on_is_kept(company, name):
    result = checked(company, *RIGHT[name])
    assert (result.status, result.detail) == ("match", None)
    assert result.variants_checked >= 12


@pytest.mark.parametrize("name", WRONG)
def test_what_a_policy_could_exploit_varies(company, name):
    assert checked(company, *WRONG[name]).status == "coincidence"


def test_a_near_miss_outranks_a_far_one_and_a_constant(company):
    gold = "SELECT name FROM part WHERE price >= 5.1"
    rows = ", ".join(f"('{name}')" for (name,) in company.execute("co", gold).rows)
    ranked = [
        gold,
        gold.replace(">=", ">"),
        f"{gold} AND stock < 7 AND price < 101 AND length(name) > 5 AND id < 31",
        f"{gold} AND stock > 0",
        f"SELECT * FROM (VALUES {rows}) WHERE (SELECT count(*) FROM part) = 30",
    ]
    reply = company.reward(
        [item(gold, sql, "co") for sql in ranked], variants=16, partial_credit=0.5
    )
    assert statuses(reply) == ["match", "coincidence", "coincidence", "mismatch", "coincidence"]
    assert reply.rewards == sorted(set(reply.rewards), reverse=True)
    assert reply.rewards[-1] == 0
