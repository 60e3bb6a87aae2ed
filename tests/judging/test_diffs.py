"""Which rows a mismatch is blamed on, in its `detail` and in the marks of POST /diff."""

import random

import httpx
import pytest

from sqlverdict import Verifier
from sqlverdict.protocol import DiffResponse
from sqlverdict.verdict import CompareMode
from tests.databases import item

BIG = 2**53
# Ash and Bay have 5 stars; Cove, Dune and Elm 4; Fen 1.
TOP = "SELECT title FROM book ORDER BY stars DESC"
NOISE = "0.1 + 0.2 - 0.3"


def rows(*texts):
    return " UNION ALL ".join(f"SELECT {text}" for text in texts)


def titles(text):
    return rows(*map(repr, text.split()))


@pytest.fixture(scope="module")
def http(library_server):
    with httpx.Client(base_url=library_server.url, timeout=120) as client:
        yield client


def judged(http, mode, one):
    """The verdict and the diff."""
    request = {"items": [one], "compare": mode, "explain": True}
    (verdict,) = http.post("/reward", json=request).json()["results"]
    reply = http.post("/diff", json=one | {"compare": mode}).raise_for_status().json()
    return verdict, DiffResponse.model_validate(reply)


def blamed(table):
    return [row.number for row in table.rows if row.wrong]


# Mode, gold, candidate; the detail, and the rows blamed on each side.
CASES = [
    ("fair", f"{TOP} LIMIT 4", titles("Bay Ash Elm Fen"),
     "returned ('Fen'), not one of the 3 rows that tie there", [], [4]),
    ("fair", f"{TOP} LIMIT 3", titles("Bay Elm Dune"), "('Ash') is missing", [1], []),
    ("fair", f"{TOP} LIMIT 3", titles("Fen Bay Elm"),
     "returned ('Fen'), expected ('Ash')", [1], [1]),
    ("fair", f"{TOP} LIMIT 4", titles("Ash Bay Elm Elm"),
     "returned ('Elm'), once too often", [], [4]),
    ("fair", f"{TOP} LIMIT 2 OFFSET 1", titles("Ash Fen"),
     "returned ('Fen'), not one of the 3 rows that tie there", [], [2]),
    ("fair", f"{TOP} LIMIT 2 OFFSET 1", titles("Ash Bay"),
     "('Cove'), or a tied row, is missing", [2], []),
    ("fair", f"SELECT n FROM ({rows('1 AS n', *'2345678')}) ORDER BY n > 4 LIMIT 2 OFFSET 3",
     rows(*"23456"), "returned (6), one tied row too many", [], [5]),
    ("fair", f"{TOP} LIMIT 3", titles("Ash Bay Elm Dune"), "4 rows, expected 3", [], [4]),
    ("fair", f"{TOP} LIMIT 3", titles("Ash Bay Elm Dune Cove Fen"), "6 rows, expected 3", [], [6]),
    ("fair", f"{TOP} LIMIT 3", titles("Ash Fen Elm Dune Cove"),
     "returned ('Fen'), expected ('Bay')", [2], [2]),
    ("fair", "SELECT title FROM book LIMIT 2", titles("Glen Oak"),
     "returned ('Oak'), not one of the 7 rows that LIMIT chooses from", [], [2]),
    ("fair", TOP, titles("Bay Ash Glen Elm Dune Cove Fen"), "same rows, other order", [], [3]),
    ("fair", "SELECT id % 2 FROM book ORDER BY id", rows(*"0101011"), "other order", [], [7]),
    ("fair", rows("0, 'a'", "1, 'b'"), rows(f"{NOISE}, 'a'", "2, 'b'"),
     "returned (2, 'b'), expected (1, 'b')", [2], [2]),
    ("fair", rows(0, 0.001), rows(NOISE, 0.002), "returned (0.002), expected (0.001)", [2], [2]),
    ("fair", f"{rows(0, 1, 2)} UNION SELECT 3 ORDER BY 1", rows(3, NOISE, 1, 2),
     "other order", [], [1]),
    ("fair", rows(0.3, BIG + 1, f"{BIG}.0", 1), rows("0.1 + 0.2", BIG + 1, BIG, 2),
     "returned (2), expected (1)", [4], [4]),
    ("fair", rows("1, 2", "3, 4", "5, 6"), rows("2, 1", "3, 4", "6, 5"),
     "returned (3, 4), expected (4, 3)", [2], [2]),
    ("fair", rows("'a', 1", "'b', 2"), rows("'b', 4", "'a', 3"),
     "returned ('b', 4), expected ('b', 2)", [1, 2], [1, 2]),
    ("fair", rows(1, 1, 2), rows(1, 2, 2), "returned (2), expected (1)", [2], [3]),
    ("fair", rows("1, 2, 3, 4, 5, 6, 7, 8, 9"), rows("1, 2, 3, 4, 5, 6, 7, 0, 9"),
     "returned (1, 2, 3, 4, ..., 0, ...), expected (1, 2, 3, 4, ..., 8, ...)", [1], [1]),
    ("fair", titles("x" * 50 + "a"), titles("x" * 50 + "b"),
     f"returned (...'{'x' * 15}b')", [1], [1]),
    ("loose", rows("2.0 / 3", 1.5), rows("'a', 0.67", "'b', 2.5"),
     "returned ('b', 2.5), expected (1.5)", [2], [2]),
    ("bird", rows(1, 1, 2), rows(1, 1, 1, 3), "returned (3), expected (2)", [3], [4]),
    ("bird", rows("1, 'a'", "2, 'b'"), rows("'a', 1", "'b', 3"),
     "returned ('b', 3), expected (2, 'b'), and other column order", [2], [2]),
    ("bird", f"{TOP} LIMIT 1", titles("Bay"), "returned ('Bay'), expected ('Ash')", [1], [1]),
    ("spider", rows("1, 'a'", "2, 'b'"), rows("'a', 1", "'b', 3"),
     "returned ('b', 3), expected (2, 'b')", [2], [2]),
    ("spider", rows("7, 2.5", "1, 1.5"), rows("7.0, 2.5", "1.0, 1.5"), "an integer for", [2], [2]),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}: {case[2][-40:]}")
def test_only_the_real_difference_is_blamed(http, case):
    mode, gold, candidate, detail, *marks = case
    verdict, diff = judged(http, mode, item(gold, candidate))
    assert detail in verdict["detail"]
    assert [blamed(diff.gold), blamed(diff.candidate)] == marks


def test_the_one_wrong_row_among_chinooks_ties(shared):
    top = "SELECT Name, UnitPrice FROM Track {} ORDER BY UnitPrice DESC LIMIT 100"
    with Verifier(shared / "data/chinook/chinook.sqlite", workers=1) as verifier:
        one = item(top.format(""), top.format("WHERE TrackId > 3171"), "chinook")
        assert (
            "returned ('Your Time Is Gonna Come', 0.99)" in verifier.reward([one]).results[0].detail
        )


def test_a_candidate_with_very_many_rows_is_counted_as_far_as_it_was_fetched(http):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    _, diff = judged(http, "fair", item(rows(1, 99_999), endless))
    assert (diff.candidate.truncated, diff.candidate.wrong_count) == (True, 10_001)
    assert (len(diff.candidate.rows), blamed(diff.gold)) == (1001, [])


def test_faults_of_the_task_and_of_the_candidate(http):
    for wrong, status, words in [
        ({"db_id": "nowhere"}, 404, "nowhere"),
        ({"gold_sql": "SELECT nothing_here"}, 409, "the gold query fails"),
        ({"counterexample": 1}, 409, "not the counterexample"),
        ({"completion": "too"}, 422, "exactly one"),
        ({"sql": "DROP TABLE book"}, 200, "not a read-only query"),
    ]:
        reply = http.post("/diff", json=item(TOP, TOP) | wrong)
        assert (reply.status_code, words in reply.text) == (status, True), reply.text


def random_item(rng):
    values = ["0", "1", "1.0", "'1'", "NULL", "'NULL'", "0.3", "0.1 + 0.2", "0.304", "0.125", NOISE]
    values += ["0.13", "0.001", str(BIG), str(BIG + 1), f"{BIG}.0", "x'00'", "'x''00'''", "9e999"]
    pool, width = rng.sample(values, 3), rng.randint(1, 4)
    gold = [rng.choices(pool, k=width) for _ in range(rng.randint(1, 6))]
    order = rng.choice([range(width), rng.sample(range(width), width)])
    got = [[row[at] for at in order] for row in rng.sample(gold, len(gold))]
    match rng.randrange(6):
        case 0:
            got.append(got[0])
        case 1:
            got = [[*row, rng.choice(pool)] for row in got]
        case 2:
            old, new = rng.choice(pool), rng.choice(values)
            got = [[new if cell == old else cell for cell in row] for row in got]
        case 3:
            got[0][-1] = rng.choice(values)
    tails = ["", " ORDER BY 1", " ORDER BY 1 LIMIT 2", " ORDER BY 1 LIMIT 3 OFFSET 1", " LIMIT 2"]
    tail = rng.choice(tails)
    queries = (
        f"SELECT * FROM ({rows(*map(', '.join, table))}){end}"
        for table, end in [(gold, tail), (got, rng.choice([tail, tail, rng.choice(tails)]))]
    )
    return item(*queries, ordered=rng.choice([None, None, None, True, False]))


def check_agreement(http, mode, one):
    verdict, diff = judged(http, mode, one)
    marks = [
        mark
        for table in (diff.gold, diff.candidate)
        for some in [[one.mark for one in table.columns + table.rows]]
        + [row.cell_marks for row in table.rows]
        for mark in filter(None, some)
    ]
    kinds = {mark.kind for mark in marks}
    assert bool(kinds - {"forgiven"}) == (verdict["status"] == "mismatch"), one
    assert "forgiven" not in kinds or "Forgiven: " in " ".join(diff.notes), one
    assert diff.detail == verdict["detail"], one
    assert verdict["detail"] != "other values", one
    if verdict.get("cause") in ("row_order", "column_order", "number_type"):
        assert not kinds & {"missing", "extra"}, one
    return verdict["status"]


@pytest.mark.parametrize("mode", CompareMode)
def test_marks_agree_with_the_verdict_on_random_results(http, mode):
    rng = random.Random(mode.value)
    statuses = {check_agreement(http, mode.value, random_item(rng)) for _ in range(50)}
    assert statuses == {"match", "mismatch"}
