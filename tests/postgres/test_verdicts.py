import sqlite3
import time

import pytest

from sqlverdict.sql import postgres

TOP = "SELECT name FROM players ORDER BY goals DESC NULLS LAST"
THIRD = "SELECT name FROM players WHERE id = 3"


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        ("1", "1.000::numeric"),
        ("1", "true"),
        ("1.0 / 3", "1::float8 / 3"),
        ("1.1", "1.1::real"),
        ("12.5", "12.5::money"),
        ("'2024-03-01'::date", "date_trunc('month', '2024-03-17 10:00'::timestamp)"),
        ("'2024-03-01'::date", "date_trunc('month', '2024-03-17'::date)"),
        ("'2024-03-01 10:00'::timestamp", "'2024-03-01 12:00+02'::timestamptz"),
        ("'infinity'::date", "'infinity'::timestamp"),
        ("'0044-03-15 BC'::date", "'0044-03-15 BC'::timestamptz"),
        ("interval '1 year'", "interval '360 days'"),
        ("interval '1 day -1.5 seconds'", "interval '23:59:58.5'"),
        ("interval '-1 mon'", "interval '-720 hours'"),
        ("ARRAY[1, 2, NULL]", "ARRAY[1.0, 2.00, NULL]::float8[]"),
        ("ARRAY['sad', 'fine']", "ARRAY['sad', 'fine']::mood[]"),
        ("""'{"a": 2, "b": [1]}'::jsonb""", """'{"b":[1.0],"a":2}'::json"""),
        ("'ab'::text", "'ab'::char(5)"),
        ("'NaN'::float8", "'NaN'::numeric"),
        ("10::numeric ^ 5000", "round(10::numeric ^ 5000)"),
        ("$$a;'b$$", r"E'a;\'b' /* one /* two; */ three; */ ;"),
    ],
)
def test_what_postgres_holds_equal_matches(on_club, gold, sql):
    assert on_club(f"SELECT {gold}", f"SELECT {sql}").status == "match"


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        ("1", "'1'::text"),
        ("9007199254740993::numeric", "9007199254740992::numeric"),
        ("interval '1 year'", "interval '365 days'"),
        ("'2024-03-01'::date", "'2024-03-01 00:00:01'::timestamp"),
        ("ARRAY[1, 2]", "ARRAY[2, 1]"),
        ("ARRAY['a,b']", "ARRAY['a', 'b']"),
        ("'ab'::text", "'ab '::text"),
        ("'NaN'::float8", "NULL"),
        ("1.5", "10::numeric ^ 400"),
    ],
)
def test_what_differs_does_not(on_club, gold, sql):
    assert on_club(f"SELECT {gold}", f"SELECT {sql}").status == "mismatch"


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (f"{TOP} LIMIT 1", ["'Ann'", "'Bob'", "'Ann', 'Bob'"], ["'Cy'"]),
        (f"{TOP} FETCH FIRST 1 ROW ONLY", ["'Ann'", "'Bob'"], ["'Cy'"]),
        (f"{TOP} OFFSET 2 ROWS FETCH NEXT 1 ROW ONLY", ["'Cy'", "'Di'"], ["'Bob'"]),
        (f"{TOP} OFFSET 2 LIMIT 1", ["'Cy'", "'Di'"], ["'Ed'"]),
        (f"{TOP} LIMIT 3", ["'Bob', 'Ann', 'Di'"], ["'Di', 'Ann', 'Bob'"]),
        (f"({TOP} LIMIT 1)", ["'Ann'", "'Bob'"], ["'Cy'"]),
        (f"WITH s AS ({TOP}) SELECT name FROM s OFFSET 2 LIMIT 1", ["'Cy'", "'Di'"], ["'Ann'"]),
        ("SELECT name FROM scorers LIMIT 1", ["'Ann'", "'Bob'"], ["'Cy'"]),
    ],
)
def test_ties(on_club, gold, right, wrong):
    verdicts = [on_club(gold, f"SELECT unnest(ARRAY[{names}])").status for names in right + wrong]
    assert verdicts == ["match"] * len(right) + ["mismatch"] * len(wrong)


def test_ties_beside_a_column_that_cannot_be_sorted(on_club):
    gold = "SELECT name, extra FROM players ORDER BY goals DESC NULLS LAST LIMIT 1"
    verdicts = [on_club(gold, f"SELECT name, extra FROM players WHERE id = {n}") for n in (1, 2, 3)]
    assert [one.status for one in verdicts] == ["match", "match", "mismatch"]


def test_modes_noise_and_partial_credit(on_club):
    gold = "SELECT team_id FROM players"
    assert on_club(gold, "SELECT DISTINCT team_id FROM players").status == "mismatch"
    for mode in ("bird", "spider"):
        assert on_club(gold, "SELECT DISTINCT team_id FROM players", compare=mode).status == "match"
    wider = "SELECT count(*), round(avg(goals), 2) FROM public.players"
    assert on_club("SELECT avg(goals) FROM players", wider, compare="loose").status == "match"
    assert on_club("SELECT 0", "SELECT sum(amount) FROM fines WHERE player_id = 1").reward == 1
    assert 0 < on_club(gold, f"{gold} WHERE id < 7", partial_credit=0.5).reward < 0.5
    assert on_club(gold, "VALUES (1), (1), (2)", partial_credit=0.5).reward == 0


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELEC 1", "syntax"),
        ("SELECT * FROM nobody", "unknown_table"),
        ("SELECT nam FROM players", "unknown_column"),
        ("SELECT strftime('%Y', born) FROM players", "unknown_function"),
        ("SELECT name, count(*) FROM players", None),
        ("SELECT $1", None),
    ],
)
def test_errors_have_their_cause(on_club, sql, cause):
    result = on_club("SELECT 1", sql, explain=True)
    assert (result.status, result.cause) == ("error", cause)
    assert on_club(sql, "SELECT 1").status == "gold_error"


def test_gold_and_candidate_see_one_clock(on_club, club):
    for gold in ("SELECT now()", "SELECT moment FROM today"):
        for sql in ("SELECT CURRENT_TIMESTAMP", "SELECT 'now'::timestamptz"):
            assert on_club(gold, sql).status == "match"
    ((seconds,),) = club.execute("club", "SELECT extract(epoch FROM now())").rows
    assert abs(seconds - time.time()) < 60


def test_what_reads_the_clock():
    reading = ["age(born)", "d > 'today'", "NOW ()", "age(greatest(a, b))", "localtimestamp"]
    others = ["age(a, b)", "'know'", "age", "1 -- now()", "'now()'", '"current_date"']
    assert [sql for sql in reading + others if postgres.reads_clock(f"SELECT {sql}")] == reading


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        ("SELECT count(*) FROM players", "SELECT 8"),
        ("SELECT count(*) FROM public.players", "SELECT 8 WHERE (SELECT count(*) FROM t) = 1000"),
        ("SELECT count(*) FROM teams", "SELECT 2 + 2"),
        ("SELECT head_count()", "SELECT 8"),
        ("SELECT count(*) FROM scorers", "SELECT 5"),
        ('SELECT sum("order") FROM archive."Old Scores"', "SELECT 55"),
        ("SELECT count(*) FROM archive.late", "SELECT 6"),
        ("SELECT name FROM players WHERE id = 3", "SELECT 'Cy' FROM players WHERE id = 3"),
        ("SELECT name FROM players WHERE id = 99", "SELECT 'x' WHERE false"),
        (f"{TOP} LIMIT 1", "SELECT name FROM players WHERE id = 1"),
        ("SELECT count(*) FROM players", "SELECT max(id) FROM players"),
        (THIRD, "SELECT chr(67) || chr(121) FROM players WHERE id = 3"),
        (THIRD, "SELECT 'Cy' FROM players WHERE id = 3 AND head_count() > 0"),
        (THIRD, "SELECT 'Cy' FROM players, generate_series(1, 1) WHERE id = 3"),
        ("SELECT size FROM squad", "SELECT 4 + 4 -- head_count()"),
        ("SELECT size FROM squad", "SELECT count(*) * 0 + 4 + 4 FROM pg_am"),
        ("SELECT count(*) FROM pg_am WHERE amname = 'heap'", "SELECT 2 - 1"),
        ([[8]], "SELECT reltuples FROM pg_class WHERE relname = 'players'"),
        ([[8]], "SELECT 4 + 4 FROM players, pg_am LIMIT 1"),
        ([[8]], "SELECT 8"),
        ([["Cy"]], "SELECT 'Cy' FROM players LIMIT 1"),
    ],
)
def test_variants_refuse_luck(on_club, gold, sql):
    assert on_club(gold, sql).status == "match"
    assert on_club(gold, sql, variants=16).status == "coincidence"


@pytest.mark.parametrize(
    ("gold", "sql"),
    [
        ("SELECT count(*) FROM players", "SELECT head_count()"),
        ("SELECT count(*) FROM players", 'SELECT count(id) FROM "public" . U&"pl\\0061yers"'),
        ("SELECT count(*) FROM scorers", "SELECT count(*) FROM players WHERE goals >= 4"),
        (
            "SELECT name FROM players JOIN teams t ON t.id = team_id WHERE city = 'Lima'",
            "SELECT name FROM players WHERE team_id = 2",
        ),
        (
            "SELECT count(*) FROM fines",
            "SELECT count(*) FROM fines JOIN players ON id = player_id",
        ),
        (
            "SELECT city, count(*) FROM teams t JOIN players ON t.id = team_id GROUP BY city",
            "SELECT city, count(*) FROM teams t JOIN players ON t.id = team_id GROUP BY t.id",
        ),
        (
            f"{TOP} LIMIT 1",
            "SELECT name FROM players ORDER BY goals DESC NULLS LAST, id DESC LIMIT 1",
        ),
        (
            "SELECT avg(amount) FROM fines WHERE player_id = 3",
            "SELECT coalesce(sum(amount), 0) / count(*) FROM fines WHERE player_id = 3",
        ),
        (
            'SELECT count(*) FROM archive."Old Scores" WHERE "Year" >= 2000',
            "SELECT count(*) FROM archive.late",
        ),
    ],
)
def test_variants_accept_right_queries(on_club, gold, sql):
    result = on_club(gold, sql, variants=16)
    assert (result.status, result.variants_checked) == ("match", 16), result.detail


def test_a_constant_is_refused_where_the_sample_lacks_the_rows_of_gold(on_club):
    # Only the whole table satisfies this, as with a row that lies outside a large table's sample.
    whole = "(SELECT count(*) FROM t) = 1000"
    gold = f"SELECT name, goals FROM players WHERE id = 3 AND {whole}"
    right = on_club(gold, f"{gold} LIMIT 1", variants=16)
    assert (right.status, right.variants_checked) == ("match", 0)
    for constant in ("* FROM (VALUES ('Cy', 7)) v(a, b)", "'C' || 'y', 3 + 4"):
        result = on_club(gold, f"SELECT {constant} WHERE {whole}", variants=16)
        assert result.status == "coincidence"


def test_what_variants_cannot_check_is_said(on_club):
    stored = on_club("SELECT size FROM squad", "SELECT count(*) FROM players", variants=16)
    assert (stored.status, stored.variants_checked) == ("match", 0)
    assert "materialized view" in stored.detail
    assert on_club([["Cy"]], THIRD, variants=16).reward == 1
    for gold in ([[8]], "SELECT size FROM squad"):
        assert on_club(gold, 'SELECT public."head_count" ( )', variants=16).reward == 1


def test_a_counterexample_can_be_written_out(on_club, club):
    gold = "SELECT count(*) FROM players"
    result = on_club(gold, "SELECT 8", variants=16, explain=True)
    file = sqlite3.connect(":memory:")
    file.deserialize(club.variant("club", gold, result.counterexample))
    assert f"({file.execute(gold).fetchone()[0]})" == result.variant_results.gold
    file.close()


def test_a_refusal_names_its_cause(on_club):
    assert "permission denied for table pg_authid" in on_club(THIRD, "TABLE pg_authid").detail
    each = "SELECT DISTINCT ON (team_id) name FROM players ORDER BY team_id, id"
    assert "keep_distinct" in on_club(each, each, compare="spider").detail
