"""`explain` gives programs a code for what `detail` says in words."""

import httpx
import pytest

from sqlverdict import Cause
from tests.databases import item

TWO = "SELECT 1, 'a' UNION ALL SELECT 2, 'b' ORDER BY 1"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
COUNT = "SELECT count(*) FROM book"


@pytest.mark.parametrize(
    ("gold", "sql", "mode", "status", "cause"),
    [
        (TWO, TWO + " ASC", "fair", "match", None),
        (TWO, "SELECT 1 UNION ALL SELECT 2", "fair", "mismatch", Cause.COLUMN_COUNT),
        (TWO, "SELECT 1, 'a'", "fair", "mismatch", Cause.ROW_COUNT),
        (TWO, "SELECT 1, 'a'", "bird", "mismatch", Cause.ROW_COUNT),
        (TWO, "VALUES (1, 'a'), (2, 'c')", "spider", "mismatch", Cause.VALUES),
        (TWO, TWO + " DESC", "fair", "mismatch", Cause.ROW_ORDER),
        (TWO, "VALUES ('a', 1), ('b', 2)", "bird", "mismatch", Cause.COLUMN_ORDER),
        ("SELECT 1, 1.5", "SELECT 1.0, 1.5", "spider", "mismatch", Cause.NUMBER_TYPE),
        ("SELECT 1 + 2", "SELECT 0, 1, 2, 3, 4, 5", "loose", "mismatch", Cause.GUESSES),
        (TWO, "SELECT FROM", "fair", "error", Cause.SYNTAX),
        (TWO, "SELECT (1", "fair", "error", Cause.SYNTAX),
        (TWO, "SELECT 'a", "fair", "error", Cause.SYNTAX),
        (TWO, "SELECT * FROM nowhere", "fair", "error", Cause.UNKNOWN_TABLE),
        (TWO, "SELECT `no such table` FROM book", "fair", "error", Cause.UNKNOWN_COLUMN),
        (TWO, "SELECT year(1)", "fair", "error", Cause.UNKNOWN_FUNCTION),
        (TWO, "SELECT json('no such column')", "fair", "error", None),
        (TWO, ENDLESS, "fair", "timeout", Cause.BUDGET),
        (TWO, "DROP TABLE book", "fair", "rejected", None),
        ("SELECT nothing_ FROM book", TWO, "fair", "gold_error", Cause.UNKNOWN_COLUMN),
    ],
)
def test_each_cause(judge, gold, sql, mode, status, cause):
    result = judge(gold, sql, compare=mode, explain=True)
    assert (result.status, result.cause) == (status, cause)


def test_a_coincidence_shows_both_results(verifier, judge):
    ((count,),) = verifier.execute("library", COUNT).rows
    result = judge(COUNT, f"SELECT {count}", variants=4, explain=True)
    gave = result.variant_results
    assert (result.cause, gave.candidate) == (Cause.VARIANT, f"({count})")
    assert f"gold returned {gave.gold} and the candidate returned ({count})" in result.detail

    constant = {"db_id": "library", "gold_rows": [[count]], "sql": f"SELECT {count}"}
    (result,) = verifier.reward([constant], variants=4, explain=True).results
    assert (result.cause, result.variant_results) == (Cause.CONSTANT, None)


def test_a_result_has_them_only_when_asked(library_server, judge):
    def fields(**options):
        body = {"items": [item(TWO, "SELECT 1, 'a'")], **options}
        return list(httpx.post(f"{library_server.url}/reward", json=body).json()["results"][0])

    assert fields() == ["status", "reward", "sql", "detail"]
    assert fields(explain=True)[4:] == ["cause", "variant_results"]
    assert "cause" not in judge(TWO, "SELECT 1, 'a'").model_dump()
