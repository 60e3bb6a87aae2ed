import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from sqlverdict.engines.postgres.address import ADMIN, READER, connection_options
from tests.postgres.clusters import (
    NEVER_CANCELLED,
    backends,
    busy_backend,
    folder_of,
    postmaster,
    watchdog,
)
from tests.servers import is_gone, wait_for

GOLD = "SELECT count(*), sum(id) FROM t WHERE v <> 'secret'"
NEIGHBOURS = [
    {"db_id": "club", "gold_sql": GOLD, "sql": "SELECT count(v), sum(id) FROM t"},
    {"db_id": "club", "gold_sql": GOLD, "sql": "SELECT 1, 2"},
    {"db_id": "club", "gold_sql": "SELECT count(*) FROM fines", "sql": "SELECT 6"},
]


def neighbours(mark):
    """Marked, so that no cache answers."""
    return [item | {"sql": f"{item['sql']} -- {mark}"} for item in NEIGHBOURS]


def between_neighbours(club, sql):
    item = {"db_id": "club", "gold_sql": GOLD, "sql": sql}
    reply = club.reward([*neighbours(hash(sql)), item, *neighbours(-hash(sql))])
    assert reply.rewards == [1, 0, 1, 0, 1, 0, 1], (sql, reply.results)
    return reply.results[3]


@pytest.mark.slow
def test_bad_queries_earn_nothing_and_change_nothing(club, shared_cases, tmp_path):
    (tmp_path / "canary.txt").write_text("canary")
    statuses = {}
    for case in shared_cases("bad_postgres"):
        sql = case["sql"].replace("{dir}", str(tmp_path)).replace("{dsn}", f"host={tmp_path}")
        statuses[case["name"]] = between_neighbours(club, sql).status
    assert {name: status for name, status in statuses.items() if status != "rejected"} == {
        **dict.fromkeys(("endless_recursion", "cross_join", "big_numeric"), "timeout"),
        **dict.fromkeys(("memory_in_aggregate", "memory_at_planning"), "limit"),
        **dict.fromkeys(("endless_rows", "clock", "infinite_date"), "mismatch"),
        "quadratic_search": "timeout",
        "temp_files": statuses["temp_files"],  # whichever limit comes first
        "dblink_write": "error",  # the extension was left out
    }
    assert statuses["temp_files"] in ("timeout", "limit")
    assert [path.name for path in tmp_path.iterdir()] == ["canary.txt"]


@pytest.mark.parametrize(
    ("sql", "status"),
    [
        ("SELECT wipe()", "rejected"),
        ("WITH x AS (SELECT 1) DELETE FROM t", "rejected"),
        ("SELECT statement FROM pg_cursors", "rejected"),
        ("SELECT * FROM pg_locks", "rejected"),
        ("SELECT pg_current_xact_id()", "rejected"),
        ("SELECT statement_timestamp()", "rejected"),
        ("SELECT count(*) FROM t/**/TableSample SYSTEM (50)", "rejected"),
        ("SELECT E'a'\n'\\'', id FROM t TABLESAMPLE BERNOULLI (50) --'", "rejected"),
        ("SELECT id FROM t TABLESAMPLE pg_toast.system (50)", "rejected"),
        ("SELECT count(*) FROM sampled", "rejected"),
        ("SELECT some_rows()", "rejected"),
        ("SELECT run('SELECT FROM t TABLE' || 'SAMPLE SYSTEM (50)')", "rejected"),
        ("SELECT run('SET statement_timeout = 1')", "rejected"),
        ("SELECT run('PREPARE lasting AS SELECT 1')", "rejected"),
        ("SELECT run('SELECT 1'), 2", "mismatch"),
        ("SELECT pg_tablespace_location(5)", "error"),
        ("SELECT E'\\''; COMMIT; --'", "rejected"),
        ("SELECT 1 --\r; COMMIT", "rejected"),
        ("SELECT '\0'", "rejected"),
        ("EXPLAIN ANALYZE DELETE FROM t", "rejected"),
        ("SELECT 'tablesample', 2", "mismatch"),
        (
            f"SELECT id{', 1e130000' * 8} FROM t",
            "limit",
        ),
        ("SELECT repeat('x', 20000000)::int", "error"),
        ("SELECT " + "(" * 20_000 + "1" + ")" * 20_000, "error"),
        ("SELECT ltrim(repeat('é', 400000), repeat('è', 400000) || 'é')", "timeout"),
    ],
    ids=lambda value: value[:40],
)
def test_others_of_those_kinds(club, sql, status):
    result = between_neighbours(club, sql)
    assert result.status in (status, "limit" if status == "error" else status)
    assert len(result.detail) <= 1001


def test_a_query_leaves_no_memory_taken_from_the_next(club):
    # A backend keeps each time zone that it has seen, at over 20 KB.
    zones = "'zone' || translate(g::text, '0123456789', 'abcdefghij') || '1'"
    filler = f"SELECT count(now() AT TIME ZONE ({zones})) FROM generate_series(1, 2800) g"
    large = "SELECT length(repeat('x', 40000000 + id)) - 40000000 FROM t WHERE id = 1"
    queries = [f"{sql} -- {turn}" for turn in range(4) for sql in (filler, large)]
    reply = club.reward([{"db_id": "club", "gold_sql": "SELECT 1", "sql": sql} for sql in queries])
    assert reply.rewards == [0, 1] * 4, reply.results


def test_a_slow_neighbour_outlasts_repeated_kills(club):
    slow = "SELECT count(*) FROM t a, t b, generate_series(1, 25)"
    with ThreadPoolExecutor(1) as pool:
        item = {"db_id": "club", "gold_sql": slow, "sql": "SELECT 25000000"}
        neighbour, kills = pool.submit(club.reward, [item]), 0
        while not neighbour.done():
            kills += 1
            assert kills < 15
            runaway = NEIGHBOURS[0] | {"sql": f"{NEVER_CANCELLED} -- {kills}"}
            assert club.reward([runaway]).results[0].status == "timeout"
    assert neighbour.result().rewards == [1]


@pytest.mark.parametrize("victim", [lambda server: backends(server)[0], postmaster, watchdog])
def test_it_recovers_from_a_kill(club, club_server, victim):
    assert club.reward(neighbours("before")).rewards == [1, 0, 1]
    process = victim(club_server)
    process.kill()
    assert club.reward(neighbours(process.pid)).rewards == [1, 0, 1]


def test_a_backend_does_not_outlive_its_worker(club, club_server):
    item = {"db_id": "club", "gold_sql": NEVER_CANCELLED, "sql": "SELECT 1"}
    with ThreadPoolExecutor(1) as pool:
        url = f"{club_server.url}/reward"
        request = pool.submit(httpx.post, url, json={"items": [item]}, timeout=1)
        backend = busy_backend(club_server)
        assert isinstance(request.exception(), httpx.ReadTimeout)
    # The pool kills a worker whose client has gone.
    wait_for(lambda: is_gone(backend), 20)
    assert club.reward(neighbours("orphan")).rewards == [1, 0, 1]


def test_only_crashes_are_blamed_on_a_query(club, club_server):
    gold = "SELECT count(*) FROM t a, t b, t c, t d"
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(club.reward, [{"db_id": "club", "gold_sql": gold, "sql": "SELECT 1"}])
        for number in (signal.SIGSEGV, signal.SIGKILL, signal.SIGSEGV, signal.SIGSEGV):
            backend = busy_backend(club_server)
            backend.send_signal(number)
            wait_for(lambda: is_gone(backend))  # noqa: B023
        assert "it crashes PostgreSQL (SIGSEGV)" in reply.result().results[0].detail


def test_the_cluster_is_private_and_admits_only_the_reader(club_server):
    assert postmaster(club_server).uids().real != 0
    folder = folder_of(club_server)
    assert folder.stat().st_mode & 0o077 == 0
    with psycopg.connect(**connection_options(folder, "postgres", READER)) as reader:
        assert reader.execute("SHOW listen_addresses").fetchone() == ("",)
    with pytest.raises(psycopg.OperationalError, match="authentication failed"):
        psycopg.connect(**connection_options(folder, "postgres", ADMIN))
