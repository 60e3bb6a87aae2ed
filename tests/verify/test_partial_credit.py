import pytest

from sqlverdict.errors import InvalidRequestError

GOLD = "SELECT title, year FROM book WHERE id <= 4"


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


def test_the_nearest_gold_sets_the_credit(judge):
    golds = ["SELECT 'other'", GOLD]
    assert judge(golds, GOLD + " LIMIT 2", partial_credit=0.5).reward == pytest.approx(0.25)


@pytest.mark.parametrize(
    "options", [{"partial_credit": 1}, {"partial_credit": 0.5, "scores": {"mismatch": 1}}]
)
def test_credit_that_could_reach_a_match_is_refused(judge, options):
    with pytest.raises(InvalidRequestError, match="partial_credit"):
        judge(GOLD, GOLD, **options)
