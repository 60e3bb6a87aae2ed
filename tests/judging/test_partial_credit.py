import json
import random

import pytest

from benchmarks.ranking import ranked_pairs
from sqlverdict import Verifier
from sqlverdict.errors import InvalidRequestError
from tests.databases import item

GOLD = "SELECT title, year FROM book WHERE id <= 4"


@pytest.fixture(scope="module")
def sample_verifier():
    with Verifier(workers=1) as verifier:
        yield verifier


def test_more_of_the_result_earns_more(judge):
    ladder = [
        "SELECT 'nothing', 0",
        "SELECT title, 0 FROM book WHERE id = 1",
        "SELECT title FROM book WHERE id <= 4",
        "SELECT year, title FROM book WHERE id <= 2",
        "SELECT title, year FROM book WHERE id <= 3",
    ]
    rewards = [judge(GOLD, sql, partial_credit=0.5).reward for sql in ladder]
    assert rewards[0] == 0
    assert rewards == sorted(set(rewards))
    assert rewards[-1] == pytest.approx(0.5 * 3 / 4)


def test_it_is_opt_in_and_only_for_a_mismatch(judge):
    assert judge(GOLD, GOLD + " LIMIT 3").reward == 0
    assert judge(GOLD, GOLD + " ", partial_credit=0.5).reward == 1
    assert judge(GOLD, "SELECT nothing", partial_credit=0.5).reward == 0


@pytest.mark.parametrize("compare", ["fair", "loose", "spider"])
def test_the_best_mismatch_stays_below_a_match(judge, compare):
    options = {"partial_credit": 0.9, "scores": {"match": 2, "mismatch": -1}, "compare": compare}
    result = judge(f"{GOLD} ORDER BY id", f"{GOLD} ORDER BY id DESC", **options)
    assert (result.status, result.reward) == ("mismatch", pytest.approx(1.7))


@pytest.mark.parametrize("compare", ["fair", "bird"])
@pytest.mark.parametrize(
    "dump",
    ["SELECT * FROM book", "SELECT title FROM book", "SELECT a.title FROM book a, book, book"],
)
def test_a_dump_earns_next_to_nothing(judge, dump, compare):
    gold = "SELECT title FROM book WHERE id = 2"
    assert judge(gold, dump, partial_credit=0.9, compare=compare).reward < 0.02


@pytest.mark.parametrize("compare", ["fair", "bird", "spider"])
def test_the_right_rows_beat_a_table_that_is_nearly_all_gold(sample_verifier, compare):
    gold = "SELECT id FROM orders WHERE id > 1"
    ladder = [
        "SELECT * FROM orders",
        "SELECT id FROM orders",
        "SELECT * FROM orders WHERE id > 1",
        "SELECT id, status FROM orders WHERE id > 1",
    ]
    items = [item(gold, sql, "shop") for sql in ladder]
    rewards = sample_verifier.reward(items, partial_credit=0.5, compare=compare).rewards
    assert rewards == sorted(set(rewards))


@pytest.mark.parametrize(
    ("gold", "near", "far"),
    [
        (
            "SELECT DISTINCT stars FROM book WHERE stars > 1",
            "SELECT stars FROM book WHERE stars > 1",
            "SELECT DISTINCT stars FROM book WHERE stars",
        ),
        (
            "SELECT title, price / 7 FROM book WHERE id < 7",
            "SELECT title, round(price / 7, 2) FROM book WHERE id < 7",
            "SELECT title, price / 7 FROM book",
        ),
        (
            "SELECT title FROM book ORDER BY stars DESC LIMIT 1",
            "SELECT title, stars FROM book ORDER BY stars DESC, id DESC LIMIT 1",
            "SELECT title FROM book",
        ),
        (
            "SELECT count(*) FROM book WHERE stars = 1",
            "SELECT stars + 1, count(*) FROM book WHERE stars = 1",
            "SELECT * FROM book LIMIT 1",
        ),
    ],
)
def test_a_slip_beats_a_wrong_filter(judge, gold, near, far):
    near, far = (judge(gold, sql, partial_credit=0.5).reward for sql in (near, far))
    assert 0.5 > near >= 0.45 > far > 0


@pytest.mark.parametrize(
    "constant",
    [
        "VALUES (1), (2), (3)",
        "SELECT 1 UNION SELECT 2",
        "SELECT 1 FROM book LIMIT 1",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 3) SELECT i FROM n",
    ],
)
def test_a_constant_earns_no_credit(judge, constant):
    assert judge("SELECT id FROM book WHERE id < 5", constant, partial_credit=0.5).reward == 0
    assert judge("VALUES (1), (2), (3), (4)", constant, partial_credit=0.5).reward > 0


def test_a_near_coincidence_beats_a_dropped_filter(judge):
    gold = "SELECT title FROM book WHERE year >= 1990"
    near, far = (
        judge(gold, sql, partial_credit=0.5, variants=16)
        for sql in (gold.replace(">=", ">"), "SELECT title FROM book")
    )
    assert (near.status, far.status) == ("coincidence", "mismatch")
    assert near.reward > far.reward > 0


@pytest.mark.parametrize(("variants", "count"), [(0, 200), (4, 60)])
def test_near_mutants_of_spiders_golds_outrank_far_ones(shared, variants, count):
    spider = shared / "data" / "spider"
    golds = {
        (task["db_id"], task["query"])
        for task in json.loads((spider / "dev.json").read_text())
        if (spider / "database" / task["db_id"]).is_dir()
    }
    some = random.Random(0).sample(sorted(golds), count)
    with Verifier(spider / "database", workers=1) as verifier:
        pairs = list(ranked_pairs(verifier, some, variants))
    inverted = [pair for pair in pairs if pair.near_reward < pair.far_reward]
    assert len(pairs) > 2 * count
    # What is left is a moved boundary that loses most of gold's rows.
    assert sum(pair.near.kind != "boundary" for pair in inverted) <= 0.01 * len(pairs), inverted
    assert len(inverted) <= 0.03 * len(pairs), inverted
    assert sum(pair.near_reward > pair.far_reward for pair in pairs) > 0.9 * len(pairs)


def test_the_nearest_gold_sets_the_credit(judge):
    golds = ["SELECT 'other'", GOLD]
    assert judge(golds, GOLD + " LIMIT 2", partial_credit=0.5).reward == pytest.approx(0.25)


@pytest.mark.parametrize(
    "options", [{"partial_credit": 1}, {"partial_credit": 0.5, "scores": {"mismatch": 1}}]
)
def test_credit_that_could_reach_a_match_is_refused(judge, options):
    with pytest.raises(InvalidRequestError, match="partial_credit"):
        judge(GOLD, GOLD, **options)
