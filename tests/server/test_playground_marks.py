"""What the page marks, against the server's verdict."""

import pytest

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
     [], ["1 ↕ belongs at row 2", "2 ↕ belongs at row 1"], ""),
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
    ("fair", "SELECT x'00'", "SELECT 'x''00'''", "mismatch",
     ["1 − missing"], ["1 + extra"], "'x'00''"),
    ("fair", "SELECT 1", "SELECT 1, 2", "mismatch", [], ["2 + extra"], ""),
    ("fair", BEST, "SELECT 'Bay'", "match", ["1 ≈ tie"], ["1 ≈ tie"], "cuts through a tie"),
    ("fair", MANY, f"{MANY} ORDER BY -i", "match", [], [], "no ORDER BY"),
    ("fair", MANY, f"{MANY} WHERE i <> 1100", "mismatch", ["1100 − missing"], [], ""),
    ("fair", "SELECT 0", "SELECT 0.1 + 0.2 - 0.3", "match",
     ["~0"], ["~5.551115123125783e-17"], "noise counts as zero"),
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
    assert opened.judge(gold, candidate, mode, variants=0) == status
    assert opened.marks() == marks
    assert words in opened.text("#results")


def test_a_long_result_is_folded_round_its_differences(opened):
    gold = f"{MANY} WHERE i <= 60"
    assert opened.judge(gold, f"{gold} AND i <> 40", "fair", 0) == "mismatch"
    cells = opened.page.locator("table[aria-label=Gold] td")
    assert cells.all_text_contents() == ["1", "2", "… 37 rows", "40", "… 20 rows"]
    opened.page.get_by_role("button", name="Show all 60 rows").click()
    assert cells.count() == 60


def test_differences_after_the_fiftieth_are_counted(opened):
    assert opened.judge(MANY, f"{MANY} WHERE i % 10", "fair") == "mismatch"
    assert opened.text("#results h3:has-text('Gold')") == "Gold 1,200 rows 120 differ"
    last = opened.page.locator("table[aria-label=Gold] tr").last
    assert last.text_content() == "… 700 more rows, of which 70 differ"
    assert "marked" in last.get_attribute("class")
    opened.page.get_by_role("button", name="Show all 120 marked rows").click()
    assert opened.marks()[0] == [f"{row} − missing" for row in range(10, 1201, 10)]


def test_a_difference_deep_in_a_long_text_is_shown(opened):
    text = "SELECT printf('%.*c', 50000, 'x') || "
    assert opened.judge(f"{text}'one'", f"{text}'two'", "fair") == "mismatch"
    assert [side[1] for side in opened.marks()] == [f"!…{'x' * 15}{end}" for end in ("one", "two")]


def test_a_candidate_that_fails_on_the_variant_shows_its_error(opened):
    fails = "SELECT iif(count(*) = 7, 7, json('{' || count(*))) FROM book"
    assert opened.judge("SELECT count(*) FROM book", fails, "fair", variants=4) == "coincidence"
    assert "failed: malformed JSON" in opened.text("#counterexample .pair")
    assert "Table book" in opened.text("#counterexample")


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375])
def test_the_fault_is_in_sight(browser, library_server, width):
    top = f"SELECT 'row ' || i, i <= 213 FROM ({MANY}) WHERE i > {{}} ORDER BY 2 DESC LIMIT 100"
    wide = "SELECT *, title || ' and a long subtitle', *, {} AS last, * FROM book"
    with playground(browser, library_server.url, viewport={"width": width, "height": 720}) as tab:
        tab.open()
        assert tab.judge(top.format(0), top.format(114)) == "mismatch"
        assert tab.marks() == [[], ["100 + extra"]]
        assert "'row 214', 0" in tab.text(".detail")
        assert tab.is_in_sight("tr.wrong") == [True]

        assert tab.judge(wide.format("id"), wide.format("id + (id = 1)")) == "mismatch"
        assert tab.marks() == [["1 − missing", "!1"], ["1 + extra", "!2"]]
        gold, candidate = tab.is_in_sight("mark")
        # On a phone the candidate's table stands below gold's.
        assert gold
        assert candidate or width < 1280
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width
        tab.page.get_by_role("button", name="Show all 20 columns").first.click()
        assert tab.page.locator("table[aria-label=Gold] thead th").count() == 21


@pytest.mark.slow
def test_several_differing_columns_are_in_sight_or_named(browser, library_server):
    def query(word, count):
        texts = (f"'{word} in column {at} of this row' AS c{at}" for at in range(count))
        return f"SELECT id, {', '.join(texts)} FROM book WHERE id = 1"

    with playground(browser, library_server.url, viewport={"width": 1280, "height": 1000}) as tab:
        tab.open()
        assert tab.judge(query("gold", 3), query("other", 3)) == "mismatch"
        tab.is_in_sight("mark")  # The tables are laid out twice.
        assert tab.is_in_sight("mark") == [True] * 6
        assert tab.page.locator(".sideways:visible").count() == 0

        assert tab.judge(query("gold", 6), query("other", 6)) == "mismatch"
        assert not all(tab.is_in_sight("mark"))
        reminder = "Scroll sideways to see 6 columns with differences: c0, c1, c2, c3, c4, c5"
        assert tab.page.locator(".sideways:visible").all_inner_texts() == [reminder] * 2
