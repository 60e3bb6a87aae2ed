"""Which candidates agree, and which wins."""

import asyncio
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict import Verifier
from tests.databases import ENDLESS, UNSTOPPABLE, build, counting_to, holding, item

BOOKS, AUTHORS = "SELECT count(*) FROM book", "SELECT count(*) FROM author"
TITLES = "SELECT title FROM book"
NOTHING = f"{TITLES} WHERE year = 1"
ZERO = f"{BOOKS} WHERE year = 1"


def ballot(*queries, db_id="library"):
    return {"db_id": db_id, "candidates": [{"sql": sql} for sql in queries]}


def reworded(sql, count):
    return [f"{sql} -- {n}" for n in range(count)]


def members(result):
    return [group.members for group in result.groups]


def stored(value):
    return f"SELECT {value} FROM book WHERE id = 1"


@pytest.fixture
def vote(verifier):
    return lambda *queries, **options: verifier.vote([ballot(*queries)], **options).results[0]


def test_the_largest_group_wins_and_errors_have_no_vote(verifier):
    candidates = [
        *["SELECT nope FROM book"] * 3,
        AUTHORS,
        {"completion": f"<think>SELECT 1</think>```sql\n{BOOKS}\n```"},
        {"completion": [{"role": "assistant", "content": "SELECT count(id) * 1.0 FROM book"}]},
        {"completion": None},
        "I cannot tell.",
        {"sql": "DROP TABLE book"},
    ]
    (result,) = verifier.vote([{"db_id": "library", "candidates": candidates}]).results
    assert (result.status, result.winner, result.sql, result.votes) == ("ok", 4, BOOKS, 2)
    assert [(one.members, one.best, one.row_count) for one in result.groups] == [
        ([4, 5], 4, 1),
        ([3], 3, 1),
    ]
    assert [(one.status, one.group) for one in result.candidates] == [
        *[("error", None)] * 3,
        *[("ok", 1), ("ok", 0), ("ok", 0)],
        *[("no_sql", None), ("no_sql", None), ("rejected", None)],
    ]
    assert "no such column: nope" in result.candidates[0].detail


def test_an_items_trouble_is_its_own(verifier):
    items = [ballot("SELECT nope", "", "SELECT nope"), ballot(BOOKS, db_id="librar"), ballot()]
    items.append({"db_id": "librar", "candidates": [None]})
    *troubled, sound = verifier.vote([*items, ballot("SELECT '\ud800'", "\0", BOOKS)]).results
    assert [one.status for one in troubled] == ["no_winner", "unknown_db"] * 2
    assert {(one.winner, one.sql, one.votes, len(one.groups)) for one in troubled} == {
        (None, None, 0, 0)
    }
    assert troubled[0].detail == "no candidate ran: 2 error, 1 rejected"
    assert "library" in troubled[1].detail
    assert sound.winner == 2


@pytest.mark.parametrize(
    ("blank", "kind"),
    [
        (NOTHING, "empty"),
        ("SELECT max(price) FROM book WHERE year = 1", "empty"),
        ("SELECT NULL, NULL FROM book", "empty"),
        ("SELECT 'I cannot answer'", "constant"),
        ("WITH t(x) AS (VALUES (1), (2)) SELECT count(*) FROM t", "constant"),
    ],
)
def test_no_number_of_blank_answers_beats_rows(vote, blank, kind):
    result = vote(*reworded(blank, 9), TITLES)
    assert (result.winner, [one.kind for one in result.groups]) == (9, ["rows", kind])
    assert result.detail.startswith("a group of 9 was passed over")
    assert vote("SELECT nope", "SELECT nope", blank).winner == 2


def test_a_vote_for_zero_counts_half(vote):
    assert vote(*reworded(ZERO, 4), BOOKS, BOOKS).sql == BOOKS
    assert vote(*reworded(ZERO, 5), BOOKS, BOOKS).winner == 0
    assert vote(NOTHING, NOTHING, NOTHING, ZERO).sql == ZERO
    assert vote("SELECT 0 FROM book").groups[0].kind == "rows"


def test_a_query_that_reads_the_data_comes_before_a_constant(vote):
    result = vote("SELECT 7", "SELECT 7", BOOKS)
    assert (result.winner, result.votes) == (2, 3)
    assert vote("SELECT 7", "SELECT 7", NOTHING).winner == 2
    assert vote("SELECT count(*) FROM book JOIN author USING (id)").groups[0].kind == "rows"


PAIRS = {
    "row order": (TITLES, "SELECT title FROM (SELECT * FROM book ORDER BY -id) GROUP BY -id"),
    "column order": ("SELECT id, title FROM book", "SELECT title, id FROM book"),
    "float noise": (stored("0.1 + 0.2"), stored("0.3")),
    "noise round zero": (stored("price + 0.2 - 0.3, 1"), stored("0, 1")),
    "rounding": (stored("10.0 / 3"), stored("3.33")),
    "extra column": (TITLES, "SELECT title, year FROM book"),
    "duplicates": ("SELECT stars FROM book", "SELECT stars FROM book GROUP BY stars"),
    "distinct": ("SELECT count(stars) FROM book", "SELECT count(DISTINCT stars) FROM book"),
    "one order": (TITLES, f"{TITLES} ORDER BY title DESC"),
    "two orders": (f"{TITLES} ORDER BY title", f"{TITLES} ORDER BY title DESC"),
    "a cut tie": tuple(f"{TITLES} ORDER BY stars DESC{key} LIMIT 1" for key in ("", ", -id")),
    "a whole tie": (f"{TITLES} ORDER BY stars DESC LIMIT 1", f"{TITLES} WHERE stars = 5"),
    "empty": (NOTHING, "SELECT id, id FROM book WHERE 0"),
    "text for a number": (stored("'1'"), stored("1")),
    "equal sums": (
        "SELECT id FROM book WHERE id IN (1, 4)",
        "SELECT id + 1 FROM book WHERE id < 3",
    ),
    "stray bytes": (stored("CAST(x'61ff' AS TEXT)"), stored("'a'")),
    "infinity": (stored("9e999, x'00', 1"), stored("1.0, x'00', 9e999")),
}
AGREEING = {
    "fair": "row order,column order,float noise,noise round zero,one order,a cut tie,a whole tie,"
    "infinity",
    "loose": "row order,column order,float noise,noise round zero,one order,a cut tie,a whole tie,"
    "infinity,rounding,extra column,empty",
    "bird": "row order,duplicates,one order,two orders,empty",
    "spider": "row order,column order,distinct,one order,empty,stray bytes,infinity",
}


@pytest.mark.parametrize("mode", AGREEING)
def test_agreement_is_the_modes_own(verifier, mode):
    results = verifier.vote([ballot(*pair) for pair in PAIRS.values()], compare=mode).results
    agreeing = {name for name, result in zip(PAIRS, results, strict=True) if result.votes == 2}
    assert agreeing == set(AGREEING[mode].split(","))


CELLS = st.sampled_from(["0", "1", "1.0", "1.004", "1.0000000001", "1e-17", "'a'", "NULL", "x'61'"])
TABLES = st.integers(1, 2).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=2)
)


@settings(max_examples=40)
@given(st.lists(TABLES, min_size=5, max_size=5), st.sampled_from(list(AGREEING)))
def test_two_agree_if_either_would_match_the_other_as_gold(verifier, tables, mode):
    queries = [f"VALUES ({'), ('.join(map(', '.join, rows))})" for rows in tables]
    pairs = [(one, other) for one in queries for other in queries]
    rewards = verifier.reward([item(*pair) for pair in pairs], compare=mode).rewards
    matches = {pair for pair, reward in zip(pairs, rewards, strict=True) if reward}
    results = verifier.vote([ballot(*pair) for pair in pairs], compare=mode).results
    assert [len(result.groups) == 1 for result in results] == [
        (one, other) in matches or (other, one) in matches for one, other in pairs
    ]


def test_keep_distinct_and_answer_in(verifier, vote):
    assert vote(*PAIRS["distinct"], compare="spider", keep_distinct=True).votes == 1
    tagged = {"db_id": "library", "candidates": [AUTHORS, AUTHORS, f"<final>{BOOKS}</final>"]}
    (result,) = verifier.vote([tagged], answer_in="<final>").results
    assert (result.sql, result.candidates[0].status) == (BOOKS, "no_sql")


def test_an_unordered_query_does_not_unite_two_orders(vote):
    by_year = [f"{TITLES} ORDER BY year{way}" for way in ("", " DESC")]
    result = vote(TITLES, TITLES, TITLES, *by_year, by_year[1])
    assert members(result) == [[0, 1, 2, 4, 5], [3]]
    assert result.sql == by_year[1]  # It is right whether or not the order was asked for.


def test_a_chain_of_near_numbers_is_not_one_group(vote):
    low, middle, high = (stored(1 + step * 8e-10) for step in range(3))
    assert members(vote(middle, middle, middle, low, low, high)) == [[0, 1, 2, 3, 4], [5]]


def test_a_wide_result_does_not_unite_narrow_ones(vote):
    wide, years = "SELECT title, year FROM book", "SELECT year FROM book"
    result = vote(wide, wide, wide, TITLES, TITLES, years, compare="loose")
    assert members(result) == [[0, 1, 2, 3, 4], [5]]


def test_an_arbitrary_limit_agrees_only_with_its_own_rows(vote):
    for first in (f"{TITLES} LIMIT 1", f"{TITLES} ORDER BY 'price' LIMIT 1"):
        result = vote(first, TITLES, f"{TITLES} WHERE id = 5", f"{TITLES} WHERE id = 1")
        assert sorted(members(result)) == [[0, 3], [1], [2]]


def test_many_results_that_differ_by_noise_are_one_group(vote):
    cut = "SELECT price FROM book ORDER BY id LIMIT 1"
    result = vote(cut, cut, *(stored(1 + step * 1e-13) for step in range(40)))
    assert [group.votes for group in result.groups] == [40, 2]


def test_variants_part_queries_that_agree_by_luck(vote):
    lucky = [f"{AUTHORS}", "SELECT max(stars) - 1 FROM book", f"{BOOKS} WHERE year >= 2004"]
    right = [BOOKS, "SELECT count(id) FROM book"]
    assert members(vote(*lucky, *right)) == [[0, 1, 2], [3, 4]]
    result = vote(*lucky, *right, variants=8)
    assert (result.sql, members(result)) == (BOOKS, [[3, 4], [0], [1], [2]])


def test_variants_keep_queries_that_differ_only_as_the_mode_allows(verifier):
    names = ["column order", "one order", "a whole tie", "extra column"]
    pairs = {name: PAIRS[name] for name in names}
    pairs["a whole tie"] = (
        f"{TITLES} ORDER BY stars DESC LIMIT 1",
        f"{TITLES} WHERE stars = (SELECT max(stars) FROM book)",
    )
    items = [ballot(one, *pair) for pair in pairs.values() for one in pair]
    results = verifier.vote(items, compare="loose", variants=8).results
    assert [result.votes for result in results] == [3] * len(items)


def test_a_tie_goes_to_the_shorter_query_in_any_order_and_batch(verifier, library):
    queries = [AUTHORS, "SELECT count(id) FROM author", BOOKS, "SELECT count(id) FROM book"]
    queries += [sql for name in ("one order", "float noise") for sql in PAIRS[name]]
    orders = [random.Random(seed).sample(queries, len(queries)) for seed in range(8)]
    items = [ballot(*order) for order in orders]
    together = verifier.vote(items).results
    with Verifier(library, workers=1, cache_mb=0) as other:
        assert [asyncio.run(other.avote([one])).results[0] for one in items] == together
    rankings = {tuple(one.candidates[group.best].sql for group in one.groups) for one in together}
    assert rankings == {(PAIRS["one order"][1], BOOKS, AUTHORS, stored("0.3"))}


def test_the_test_suite_counts_in_spider_mode(tmp_path):
    holding(tmp_path / "d" / "d.sqlite", 1)
    holding(tmp_path / "d" / "other.sqlite", -1)
    one = ballot("SELECT x FROM t", "SELECT abs(x) FROM t", "SELECT x * 1.0 FROM t", db_id="d")
    with Verifier(tmp_path, workers=1) as verifier:
        assert members(verifier.vote([one]).results[0]) == [[0, 1, 2]]
        assert members(verifier.vote([one], compare="spider").results[0]) == [[0, 2], [1]]
        (tmp_path / "d" / "d.sqlite").write_bytes(b"SQLite format 3\0" + b"\xff" * 4096)
        (result,) = verifier.vote([one]).results
        assert (result.status, result.winner) == ("database_error", None)


@pytest.mark.slow
def test_a_runaway_loses_only_its_own_vote(library):
    huge = "SELECT zeroblob(900000) FROM book, author"
    bad = [UNSTOPPABLE, ENDLESS, huge, "SELECT zeroblob(1e9)", f"SELECT '{'x' * 100_000}'"]
    # Together they take longer than any one query may.
    slow = [counting_to(100_000 + n % 2) + f" -- {n}" for n in range(31)]
    limits = {"cpu_floor_s": 0.3, "max_cpu_s": 0.3, "max_result_mb": 2}
    with Verifier(library, workers=1, **limits) as verifier:
        items = [ballot(BOOKS), ballot(*bad, *bad, AUTHORS), ballot(*slow)]
        before, hit, after = verifier.vote(items, variants=2).results
    assert [one.status for one in hit.candidates[:5]] == [*["timeout"] * 2, *["limit"] * 3]
    assert (before.sql, hit.sql) == (BOOKS, AUTHORS)
    assert [group.votes for group in after.groups] == [16, 15]


def test_results_too_large_for_the_cache_are_still_compared(tmp_path):
    rows = counting_to(3000).replace("count(*)", "i, 'row ' || i AS label")
    build(tmp_path / "d.sqlite", f"CREATE TABLE t AS {rows}")
    queries = [
        "SELECT * FROM t",
        "SELECT label, i FROM t ORDER BY -i",
        "SELECT label, i * 1.0 FROM t",
    ]
    queries.append("SELECT iif(i < 3, 3 - i, i), label FROM t")
    with Verifier(tmp_path, workers=1, cache_mb=0, max_result_mb=1) as verifier:
        (result,) = verifier.vote([ballot(*queries, db_id="d")]).results
    assert [(one.members, one.row_count) for one in result.groups] == [
        ([0, 1, 2], 3000),
        ([3], 3000),
    ]
