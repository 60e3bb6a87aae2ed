"""One cluster serves most tests. It starts once, in whichever process asks first."""

import os
from pathlib import Path
from unittest import mock

import pytest

from sqlverdict import Client
from sqlverdict.engines.postgres.programs import find_programs
from sqlverdict.errors import InputError
from tests.servers import running_server

CLUB = Path(__file__).with_name("club.sql")
# Runaway queries are then cheap to test.
TIGHT = ("--cpu-floor-s=0.3", "--max-heap-mb=64", "--max-result-mb=16", "--max-rows=50000")


@pytest.fixture(scope="session")
def programs():
    pytest.importorskip("psycopg")
    try:
        return find_programs()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def cache(programs, tmp_path_factory):
    return {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture
def own_cache(cache):
    with mock.patch.dict(os.environ, cache):
        yield


@pytest.fixture(scope="session")
def club_server(cache, library):
    with running_server("--postgres", CLUB, "--db", library, *TIGHT, env=cache) as server:
        yield server


@pytest.fixture(scope="session")
def club(club_server):
    with Client(club_server.url) as client:
        yield client


@pytest.fixture(scope="session")
def on_club(club):
    def judge(gold, sql, **options):
        gold = {"gold_sql": gold} if isinstance(gold, str) else {"gold_rows": gold}
        return club.reward([{"db_id": "club", "sql": sql} | gold], **options).results[0]

    return judge
