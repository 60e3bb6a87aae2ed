"""Rounding noise round zero is forgiven, and a value that is truly small is not."""

import pytest

from sqlverdict import Verifier
from tests.databases import build, item, statuses

MEAN = "(SELECT avg(amount) FROM sale)"
NET = "SELECT sum(amount) - avg(amount) * count(*) FROM sale"
NOISE = "0.1 + 0.2 - 0.3"


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    path = build(
        tmp_path_factory.mktemp("ledger") / "ledger.sqlite",
        f"""
        CREATE TABLE sale AS
          WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30011)
          SELECT i AS id, i % 3 AS shop, 1e6 + (i * 7919 % 100003) / 100.0 AS amount FROM n;
        CREATE TABLE dose (id INTEGER PRIMARY KEY, grams REAL);
        INSERT INTO dose VALUES (1, 1e-12), (2, 2e-12), (3, 1000.0), (4, 1.0 / (1 << 40));
        CREATE VIEW spread(shop, gap) AS SELECT shop, amount - {MEAN} FROM sale;
        CREATE VIEW drift AS SELECT avg(amount - {MEAN}) AS mean FROM sale;
        """,
    )
    with Verifier(path, workers=1) as verifier:
        yield verifier


@pytest.mark.parametrize("compare", ["fair", "loose"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SELECT 0", f"SELECT {NOISE}"),
        (f"SELECT {NOISE}", "SELECT 0.3 - 0.2 - 0.1"),
        ("SELECT 0", f"SELECT sqrt({NOISE}) * 100 / 7"),
        (f"SELECT sum(amount - {MEAN}) FROM sale", NET),
        (f"SELECT total(amount - {MEAN}) FILTER (WHERE id > 0) FROM sale", NET),
        (f"SELECT DISTINCT sum(amount - {MEAN}) OVER () FROM sale", NET),
        (f"SELECT avg(amount - {MEAN}) FROM sale", "SELECT 0.0"),
        (f"WITH d AS (SELECT amount - {MEAN} AS gap FROM sale) SELECT sum(gap) FROM d", NET),
        ("SELECT sum(gap) FROM spread", NET),
        ("SELECT mean FROM drift", "SELECT 0"),
        (f"SELECT id, grams, {NOISE} FROM dose", "SELECT 0, grams, id FROM dose"),
        (f"SELECT id, {NOISE} FROM sale ORDER BY shop LIMIT 1", "SELECT 6, 0"),
    ],
)
def test_noise_is_zero(ledger, one, other, compare):
    items = [item(one, other, "ledger"), item(other, one, "ledger")]
    assert statuses(ledger.reward(items, compare="bird")) == ["mismatch"] * 2
    got = statuses(ledger.reward(items, compare=compare))
    assert got == ["match", "mismatch" if "LIMIT" in one else "match"]


@pytest.mark.parametrize("compare", ["fair", "loose"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SELECT 0.004", "SELECT 0"),
        ("SELECT 0.004", "SELECT 0.001"),
        ("SELECT 0.004", "SELECT -0.004"),
        ("SELECT 1e-12", "SELECT 2e-12"),
        ("SELECT 1e-12", f"SELECT {NOISE}"),
        ("SELECT 3e-12 - 2e-12", "SELECT 0"),
        ("SELECT 1.000000000001 - 1", "SELECT 0"),
        ("SELECT grams FROM dose WHERE id = 1", "SELECT grams FROM dose WHERE id = 2"),
        ("SELECT grams FROM dose WHERE id = 4", "SELECT 0"),
        ("SELECT avg(grams) / 7 FROM dose WHERE id < 3", "SELECT 0"),
        ("SELECT max(grams) - min(grams) FROM dose WHERE id < 3", "SELECT 0"),
        ("SELECT 1 / sum(amount) FROM sale", "SELECT 0"),
        ("SELECT max(amount) + 0.001 - max(amount) FROM sale", "SELECT 0"),
        (f"SELECT grams, {NOISE} FROM dose WHERE id = 1", "SELECT 0, 0"),
    ],
)
def test_small_values_are_not_zero(ledger, one, other, compare):
    items = [item(one, other, "ledger"), item(other, one, "ledger")]
    assert statuses(ledger.reward(items, compare=compare)) == ["mismatch"] * 2


def test_loose_keeps_two_digits_of_a_small_value(judge):
    assert judge("SELECT 1 / 810.0", "SELECT round(1 / 810.0, 4)", compare="loose").reward == 1


@pytest.mark.parametrize(
    ("one", "other", "reward"),
    [
        ("SELECT 0.000285", "SELECT 0.0003", 1),
        ("SELECT 0.000285", "SELECT 0.0002", 0),
        ("SELECT 0.00349", "SELECT 0.003", 1),
        ("SELECT 0.0034", "SELECT 0.0026", 0),
        ("VALUES (0.7012), (0.2985), (0.000285)", "VALUES (0.7012), (0.2985), (0.0003)", 1),
        ("VALUES (0.7012), (0.2985), (0.000285)", "VALUES (0.7), (0.3), (0.0)", 1),
        ("VALUES (0.7012), (0.001), (0.000285)", "VALUES (0.7), (0.0), (0.0)", 0),
        ("VALUES (7, 0.004), (8, 0.001)", "VALUES (7, 0.0), (8, 0.0)", 0),
    ],
)
def test_loose_takes_an_honest_rounding_of_small_values(judge, one, other, reward):
    assert judge(one, other, compare="loose").reward == reward
    assert judge(other, one, compare="loose").reward == reward


def test_noise_in_given_rows(verifier):
    cases = [(0, NOISE), (0.1 + 0.2 - 0.3, "0"), (1e-12, "0"), (0, "1e-12")]
    items = [
        {"db_id": "library", "gold_rows": [[value]], "sql": f"SELECT {sql}"} for value, sql in cases
    ]
    assert verifier.reward(items).rewards == [1, 1, 0, 0]


def test_noise_on_variants(judge):
    gold = "SELECT count(*), sum(price / 7 - (SELECT avg(price / 7) FROM book)) FROM book"
    sql = "SELECT count(*), sum(price / 7) - avg(price / 7) * count(price) FROM book"
    result = judge(gold, sql, variants=16)
    assert (result.status, result.variants_checked > 0) == ("match", True), result.detail


def test_chinook(shared):
    gold = "SELECT sum(Total - (SELECT avg(Total) FROM Invoice)) FROM Invoice"
    sql = "SELECT sum(Total) - avg(Total) * count(*) FROM Invoice"
    with Verifier(shared / "data" / "chinook", workers=1) as verifier:
        items = [item(gold, sql, "chinook"), item(sql, gold, "chinook")]
        assert verifier.reward(items, variants=4).rewards == [1, 1]
