import json

import httpx
import pytest

from sqlverdict import Verifier


def test_both_engines_serve_one_batch(club):
    assert club.databases() == ["club", "library"]
    items = [
        {"db_id": name, "gold_sql": "SELECT 3", "sql": sql}
        for sql in ("SELECT '3'::int", "SELECT iif(1, 3, 4)")
        for name in ("club", "library", "clob")
    ]
    results = club.reward(items).results
    assert [one.status for one in results] == [
        *("match", "error", "unknown_db"),
        *("error", "match", "unknown_db"),
    ]
    assert "close names: club" in results[2].detail
    assert [club.schema(name).dialect for name in club.databases()] == ["postgres", "sqlite"]


def test_a_query_is_found_in_a_completion(club):
    sql = "SELECT (ARRAY[name])[1]::text FROM players WHERE name ILIKE 'ann' AND extra->>'a' ~ '2'"
    items = [
        {"db_id": "club", "gold_sql": "SELECT 'Ann'", "completion": form.format(sql)}
        for form in ("{};", "```postgresql\n{}\n```", "```pgsql\n{}\n```", "Try this:\n\n{}")
    ]
    assert club.reward(items).rewards == [1] * 4


def test_schema(club):
    tables = {table.name: table for table in club.schema("club").tables}
    assert list(tables) == [
        *("t", "teams", "players", "fines", 'archive."Old Scores"'),
        *("scorers", "squad", "today", "sleepy", "sampled"),
    ]
    players = tables["players"]
    assert [(one.name, one.type, one.primary_key) for one in players.columns[:2]] == [
        ("id", "integer", True),
        ("name", "text", False),
    ]
    assert players.columns[4].samples == ["1990-01-15", "1991-02-01", "1992-03-20"]
    assert [key.model_dump() for key in players.foreign_keys] == [
        {"columns": ["team_id"], "table": "teams", "references": ["id"]}
    ]
    assert '"Year" integer,\n  "order" integer' in tables['archive."Old Scores"'].sql
    assert tables["sleepy"].kind == "view"
    assert len(club.schema("club", samples=7).tables[0].columns[1].samples) == 7


def test_execute(club):
    reply = club.execute("club", "SELECT 1.50 AS a, '\\x00ff'::bytea, ARRAY[id] FROM t", max_rows=1)
    assert (reply.columns, reply.rows) == (["a", "bytea", "array"], [[1.5, "x'00ff'", "[1]"]])
    assert reply.truncated
    assert len(club.execute("club", "SELECT id FROM t", max_rows=1000).rows) == 1000


def test_vote_audit_values_and_diff(club, club_server):
    queries = ["SELECT 7", "SELECT 7 + 0", "SELECT count(*) FROM players", "SELECT head_count()"]
    item = {"db_id": "club", "candidates": [{"sql": sql} for sql in queries]}
    (vote,) = club.vote([item], variants=4).results
    assert vote.winner in (2, 3)
    golds = {
        "SELECT name FROM players WHERE born < CURRENT_DATE": ["reads_clock"],
        "SELECT name FROM players WHERE id = 0": ["empty_result"],
        "SELECT name FROM players ORDER BY goals DESC NULLS LAST FETCH FIRST ROW ONLY": ["cut_tie"],
        "SELECT $$;$$, name FROM players": [],
    }
    findings = club.audit([{"db_id": "club", "gold_sql": gold} for gold in golds])
    assert list(map(list, findings)) == list(golds.values())
    asked = {"db_id": "club", "question": "Who plays in lima, or is v987?"}
    (found,) = club.values([asked]).results
    assert {(one.table, one.value) for one in found.values} == {("teams", "Lima"), ("t", "v987")}
    pair = {"db_id": "club", "gold_sql": "SELECT count(*) FROM players", "sql": "SELECT 8"}
    shown = httpx.post(f"{club_server.url}/diff", json=pair | {"counterexample": 1}).json()
    assert "players" in [table["name"] for table in shown["tables"]]


@pytest.mark.slow
def test_every_gold_of_defog_matches_itself(shared, own_cache):
    lines = (shared / "data/defog/golds.jsonl").read_text().splitlines()
    # With a comment, so that it is really run as a candidate.
    items = [gold | {"sql": f"{gold['gold_sql']} -- again"} for gold in map(json.loads, lines)]
    with Verifier(postgres=shared / "data/defog/databases", workers=1) as verifier:
        assert verifier.reward(items, variants=2).rewards == [1] * 314
