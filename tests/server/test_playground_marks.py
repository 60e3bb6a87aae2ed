"""What the page marks, against the server's verdict."""

import random

import pytest

from sqlverdict.compare.spider import rewrite
from sqlverdict.verdict import CompareMode
from tests.databases import item
from tests.playground import playground

BIG = 2**53
BY_YEAR = "SELECT id FROM book WHERE id < 3 ORDER BY year"
BEST = "SELECT title FROM book ORDER BY stars DESC LIMIT 1"
MANY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1200) SELECT i FROM n"

# Mode, gold, candidate; the verdict, each side's marks, and words of the explanation.
CASES = [
    ("fair", "SELECT 1, 'a'", "SELECT 1, 'a' AS b", "match", [], [], "No differences"),
    ("fair", "SELECT 1, 2", "SELECT 2, 1", "match",
     [], ["2 ≈ gold's column 2", "1 ≈ gold's column 1"], "any order"),
    ("fair", "VALUES (1), (1)", "SELECT 1", "mismatch", ["2 − missing repeat"], [], ""),
    ("fair", "VALUES (1), (2)", "VALUES (2), (1)", "match", [], [], "no ORDER BY"),
    ("fair", BY_YEAR, f"{BY_YEAR} DESC", "mismatch",
     [], ["1 ↕ gold's row 2", "2 ↕ gold's row 1"], ""),
    ("fair", "SELECT 1", "SELECT 1.0", "match", ["~1"], ["~1.0"], "an integer equals the float"),
    ("fair", "SELECT 0.3", "SELECT 0.1 + 0.2", "match",
     ["~0.3"], ["~0.30000000000000004"], "1e-9"),
    ("fair", "SELECT 'a', NULL", "SELECT 'a', 'NULL'", "mismatch",
     ["1 − missing", "!NULL"], ["1 + extra", "!'NULL'"], ""),
    ("fair", "SELECT 0, 1", "SELECT 0, '1'", "mismatch",
     ["1 − missing", "!1"], ["1 + extra", "!'1'"], ""),
    ("fair", "SELECT 0, 'a b'", "SELECT 0, 'a' || char(160) || 'b'", "mismatch",
     ["1 − missing", "!a b"], ["1 + extra", "!'a\\u{a0}b'"], ""),
    ("fair", f"SELECT 0, {BIG}", f"SELECT 0, {BIG + 1}", "mismatch",
     ["1 − missing", f"!{BIG}"], ["1 + extra", f"!{BIG + 1}"], ""),
    ("fair", "SELECT 0, x'00'", "SELECT 0, x'01'", "mismatch",
     ["1 − missing", "!x'00'"], ["1 + extra", "!x'01'"], ""),
    ("fair", "SELECT x'00'", "SELECT 'x''00'''", "mismatch", [], [], "a blob"),
    ("fair", "SELECT 1", "SELECT 1, 2", "mismatch", [], ["2 + extra"], ""),
    ("fair", BEST, "SELECT 'Bay'", "match", ["1 ≈ tie"], ["1 ≈ tie"], "cuts through a tie"),
    ("fair", MANY, f"{MANY} ORDER BY -i", "match", [], [], "Only the first rows"),
    ("fair", MANY, f"{MANY} WHERE i <> 1100", "mismatch", [], [], "were not fetched"),
    ("fair", MANY, f"{MANY} WHERE i <> 500", "mismatch",
     ["500 ? unpaired"], ["1000 ? unpaired"], "may have its partner"),
    ("loose", "SELECT 2.0 / 3", "SELECT 'x' AS a, 0.67", "match",
     ["~0.6666666666666666"], ["a ≈ added", "~0.67"], "two places"),
    ("bird", "VALUES (1), (1)", "SELECT 1", "match", ["2 ≈ repeat"], [], "compares sets"),
    ("bird", "SELECT 1, 2", "SELECT 2, 1", "mismatch",
     [], ["2 ↔ gold's column 2", "1 ↔ gold's column 1"], ""),
    ("bird", "SELECT 0.3", "SELECT 0.1 + 0.2", "mismatch", ["1 − missing"], ["1 + extra"], ""),
    ("spider", "SELECT count(DISTINCT stars) FROM book", "SELECT count(stars) FROM book", "match",
     [], [], "without DISTINCT"),
    ("spider", "SELECT 1, 1.5", "SELECT 1.0, 1.5", "mismatch", ["!1"], ["!1.0"], ""),
    ("spider", "SELECT 1 WHERE 0", "SELECT 1, 2 WHERE 0", "match",
     [], ["2 ≈ unused"], "empty results match"),
]  # fmt: skip


@pytest.fixture(scope="module")
def opened(browser, library_server):
    with playground(browser, library_server.url) as opened:
        assert opened.open() == "match"
        yield opened


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}: {case[2][-30:]}")
def test_marks(opened, case):
    mode, gold, candidate, status, *marks, words = case
    assert opened.judge(gold, candidate, mode) == status
    assert opened.marks() == marks
    assert words in opened.text("#results")


def test_a_long_result_is_folded_round_its_differences(opened):
    assert opened.judge(f"{MANY} LIMIT 60", f"{MANY} WHERE i <> 40 LIMIT 59", "fair") == "mismatch"
    cells = opened.page.locator("table[aria-label=Gold] td")
    assert cells.all_text_contents()[7:] == ["8", "… 31 rows", "40", "… 20 rows"]
    opened.page.get_by_role("button", name="Show all 60 rows").click()
    assert cells.count() == 60


def test_fewer_rows_are_fetched_when_they_are_too_large(opened):
    large = f"SELECT printf('%.*c', 50000, 'x') FROM ({MANY})"
    assert opened.judge("SELECT 'x'", large, "fair") == "mismatch"
    assert "Candidate the first 10 rows" in opened.text("#results")
    assert "(49700 more characters)" in opened.text("#results")


def random_pair(rng):
    values = ["0", "1", "1.0", "'1'", "NULL", "'NULL'", "0.3", "0.1 + 0.2", "0.304", "0.125"]
    values += ["0.13", str(BIG), str(BIG + 1), f"{BIG}.0", "x'00'"]
    pool, width = rng.sample(values, 3), rng.randint(1, 4)
    gold = [rng.choices(pool, k=width) for _ in range(rng.randint(1, 5))]
    order = rng.choice([range(width), rng.sample(range(width), width)])
    rows = [[row[at] for at in order] for row in rng.sample(gold, len(gold))]
    match rng.randrange(5):
        case 0:
            rows.append(rows[0])
        case 1:
            rows = [[*row, rng.choice(pool)] for row in rows]
        case 2:
            old, new = rng.choice(pool), rng.choice(values)
            rows = [[new if cell == old else cell for cell in row] for row in rows]
    tail = rng.choice(["", "", " ORDER BY 1", " ORDER BY 1 LIMIT 2"])
    return [
        f"SELECT * FROM (VALUES {', '.join('(' + ', '.join(row) + ')' for row in table)}){tail}"
        for table in (gold, rows)
    ]


@pytest.mark.parametrize("mode", CompareMode)
def test_marks_agree_with_the_verdict_on_random_results(opened, mode):
    script = """async ([compare, items]) => {
        const api = await import("./playground/api.js");
        const { differences } = await import("./playground/differences.js");
        const { signal } = new AbortController();
        const rows = (db_id, sql) => api.execute({ db_id, sql }, signal);
        return Promise.all(items.map(async item => {
            const request = { compare, items: [item] };
            const verdict = await api.reward(request, signal);
            const both = [await rows(item.db_id, item.gold_sql), await rows(item.db_id, item.sql)];
            const { gold, candidate, notes } = differences(...both, request, verdict);
            const marks = [gold, candidate].flatMap(Object.values).flat(2).filter(Boolean);
            return [verdict.status, marks.map(mark => mark.kind), notes.join(" ")];
        }));
    }"""
    rng = random.Random(mode.value)
    items = [item(*random_pair(rng)) for _ in range(30)]
    outcomes = opened.page.evaluate(script, [mode.value, items])
    assert {status for status, *_ in outcomes} == {"match", "mismatch"}
    for one, (status, kinds, notes) in zip(items, outcomes, strict=True):
        assert bool(set(kinds) - {"forgiven"}) == (status == "mismatch"), one
        assert "forgiven" not in kinds or "Forgiven: " in notes, one
        assert "look different" not in notes, one


@pytest.mark.parametrize("keep_distinct", [False, True])
def test_spider_mode_shows_the_queries_that_the_server_ran(opened, keep_distinct):
    sql = """SELECT Distinct 'distinct', "distinct", [distinct], édistinct, distinct_a -- distinct
        , count(DISTINCT(a)) /* distinct */ WHERE a > = 1 AND b ! = YEAR ( curdate() ) - 1"""
    options = {"compare": "spider", "keep_distinct": keep_distinct}
    assert opened.call("sql", "asRun", sql, options) == rewrite(sql, keep_distinct=keep_distinct)
