import gzip
import logging
import os
import signal
import subprocess
from contextlib import closing
from datetime import datetime
from unittest import mock

import httpx
import psutil
import pytest

from sqlverdict import Verifier
from sqlverdict.engines.postgres import privileges
from sqlverdict.engines.postgres.address import ADMIN, READER, connection_options
from sqlverdict.engines.postgres.cluster import Cluster
from sqlverdict.engines.postgres.host import _database_name
from sqlverdict.engines.postgres.programs import find_programs
from sqlverdict.engines.postgres.script import statements
from sqlverdict.engines.postgres.store import Store
from sqlverdict.errors import InputError, ServiceError
from tests.postgres.clusters import NEVER_CANCELLED, busy_backend, folder_of, postmaster, watchdog
from tests.servers import is_gone, running_server, wait_for

pytestmark = pytest.mark.usefixtures("own_cache")

TABLE = "CREATE TABLE notes (id serial PRIMARY KEY, body text);\n"
NOTES = TABLE + "COPY notes (id, body) FROM stdin;\n1\tcafé; \\\\.\n2\t\\N\n\\.\n"
ROWS = [[1, "café; \\."], [2, None]]


def test_a_script_is_split_as_psql_splits_it():
    parts = [
        b"SELECT 'a;''b', E'\\';', $x$ $$; $x$, a$b$c, \"c;\" /* ; /* ; */ ; */ -- ;\n + 1",
        b"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN x THEN 1 END; END",
        b"CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
        b"SET standard_conforming_strings = off",
        b"SELECT 'a\\';'",
    ]
    assert [one.sql for one in statements(b";\n/* ; */".join(parts))] == parts


@pytest.fixture(scope="module")
def written_by_pg_dump(programs, cache, tmp_path_factory):
    """With an owner and grants, from a cluster in which the tests are the superuser."""
    folder = tmp_path_factory.mktemp("dumps")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("source")))
        store = Store(programs)
    with closing(store), closing(Cluster(programs, store)) as cluster:
        store.create()
        cluster.start([ADMIN, READER], 256, {"temp_file_limit": "1MB"})
        with cluster.connect("postgres", ADMIN) as admin:
            admin.execute(
                f"CREATE ROLE alice; CREATE EXTENSION pg_trgm; {TABLE}"
                "INSERT INTO notes (body) VALUES ('café; \\.'), (NULL);"
                "ALTER TABLE notes OWNER TO alice; GRANT ALL ON notes TO PUBLIC;"
                """CREATE TABLE "O'Brien" (at timestamp DEFAULT now());"""
                """ALTER TABLE "O'Brien" OWNER TO alice; CREATE EXTENSION moddatetime;"""
                """CREATE TRIGGER stamp BEFORE UPDATE ON "O'Brien" FOR EACH ROW """
                "EXECUTE FUNCTION moddatetime(at); CREATE SCHEMA app;"
                "CREATE VIEW app.grouped AS SELECT id, body FROM notes GROUP BY id"
            )
            options = connection_options(cluster.folder, "postgres", ADMIN)
            target = [f"--{name}={options[name]}" for name in ("host", "port", "dbname", "user")]
            for name, *flags in (
                ("plain.sql", "--create", "--clean"),
                ("cleaned.sql", "--clean"),
                ("custom.dump", "--format=custom"),
                ("tarred.tar", "--format=tar", "--inserts"),
            ):
                command = [programs.folder / "pg_dump", *target, *flags, f"--file={folder / name}"]
                subprocess.run(command, check=True)
            privileges.create_readers(admin)
        with cluster.connect("postgres", READER) as reader, pytest.raises(ServiceError) as refusal:
            privileges.check_reader(reader)
    return folder, str(refusal.value)


def test_a_reader_with_too_many_rights_is_noticed(written_by_pg_dump):
    assert "may change notes" in written_by_pg_dump[1]


@pytest.mark.slow
def test_dumps_load_as_people_have_them_and_hostile_ones_do_nothing(written_by_pg_dump, tmp_path):
    folder, _ = written_by_pg_dump
    tmp_path.chmod(0o777)
    out = tmp_path / "out"
    good = {
        "windows.sql": NOTES.replace("\n", "\r\n").encode("utf-16"),
        "renamed.sql": f"{TABLE.replace('body', 'owner')}ALTER TABLE notes RENAME owner TO body;"
        f"{NOTES.removeprefix(TABLE)}".encode(),
        "blobs.sql": f"SELECT pg_catalog.lo_unlink('16762');{NOTES}".encode(),
        "marked.sql": NOTES.encode("utf-8-sig"),
        "latin.sql.gz": gzip.compress(f"SET client_encoding = 'LATIN1';{NOTES}".encode("latin-1")),
        "moved.sql": b"CREATE SCHEMA app AUTHORIZATION bob; SET search_path = app;"
        b"ALTER DATABASE x SET search_path TO 'app', 'public'; BEGIN; SET no_such = 1;"
        + NOTES.encode()
        + b"COMMIT;",
    }
    bad = {
        f"{TABLE}\\! touch {out}\n": "line 2: \\! is a command of psql",
        f"{TABLE}COPY notes TO PROGRAM 'touch {out}';": "line 2: ",
        f"RESET ROLE; SET ROLE {ADMIN}; {TABLE}COPY notes TO '{out}';": "may not run programs",
        f"{TABLE}SELECT lo_export(lo_create(0), '{out}');": "may not run programs",
        f"{TABLE}\\connect other\n{TABLE}": "another database",
        NOTES.removesuffix("\\.\n"): "cut short",
        (folder / "plain.sql").read_text()[:-300]: "cut short",
        "SELECT 1;": "creates no table",
        f"{TABLE}SET statement_timeout = 0; SELECT pg_sleep(60);": "--max-build-s",
    }
    files = good | {f"bad{at}.sql": text.encode() for at, text in enumerate(bad)}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with Verifier(postgres=folder, workers=1, max_build_s=3) as verifier:
        names = ["plain", "cleaned", "custom", "tarred", *(name.partition(".")[0] for name in good)]
        for name in names:
            assert verifier.execute(name, "TABLE notes").rows == ROWS, name
        similar = verifier.execute("custom", "SELECT similarity('a', 'a')")
        assert similar.rows == [[1]]
        items = [{"db_id": f"bad{at}", "gold_sql": "SELECT 1", "sql": ""} for at in range(len(bad))]
        for result, cause in zip(verifier.reward(items).results, bad.values(), strict=True):
            assert (result.status, cause in result.detail) == ("gold_error", True), result.detail
    assert not out.exists()


def test_only_a_hand_written_dump_is_dated_by_the_clock(written_by_pg_dump, tmp_path):
    text = b"CREATE TABLE days AS SELECT CURRENT_DATE - 7;"
    (plain := tmp_path / "days.sql").write_bytes(text)
    (packed := tmp_path / "days.sql.gz").write_bytes(gzip.compress(text))
    written = [written_by_pg_dump[0] / name for name in ("plain.sql", "custom.dump", "tarred.tar")]
    with mock.patch("sqlverdict.engines.postgres.host.datetime") as clock:
        clock.now.side_effect = map(datetime.fromordinal, range(1, 100))
        dumps = [plain, packed, *written]
        assert [one for one in dumps if _database_name(one) != _database_name(one)] == dumps[:2]


def test_a_dump_is_restored_once_and_again_when_it_changes(tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "sqlverdict")
    monkeypatch.setenv("PGHOST", str(tmp_path))  # nothing listens there
    monkeypatch.setenv("PGOPTIONS", "-c no_such_setting=1")
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    dump = tmp_path / "notes.sql"
    counts = []
    for text in (NOTES, NOTES, TABLE):
        dump.write_text(f"{text}CREATE TABLE days AS SELECT '2024-01-01'::timestamptz;")
        with Verifier(postgres=dump, workers=1) as verifier:
            assert verifier.databases() == ["notes"]
            assert verifier.execute("notes", "TABLE days").rows == [["2024-01-01"]]
            ((rows,),) = verifier.execute("notes", "SELECT count(*) FROM notes").rows
        counts.append((rows, caplog.text.count("restoring")))
    assert counts == [(2, 1), (2, 1), (0, 2)]


@pytest.mark.slow
def test_an_outage_is_a_5xx_and_a_killed_server_leaves_nothing(tmp_path):
    (dump := tmp_path / "notes.sql").write_text(f"{NOTES}CREATE TABLE lost AS SELECT 1 AS one;")
    item = {"db_id": "notes", "gold_sql": "SELECT count(*) FROM notes", "sql": "SELECT 2"}
    with running_server("--postgres", dump, "--workers=1", "--stall-limit-s=2") as server:

        def post(item, timeout=60):
            return httpx.post(f"{server.url}/reward", json={"items": [item]}, timeout=timeout)

        frozen = postmaster(server)
        frozen.suspend()
        try:
            outage = post(item)
        finally:
            frozen.resume()
        assert (outage.status_code // 100, "PostgreSQL is down" in outage.text) == (5, True)
        assert post(item).json()["rewards"] == [1]

        where = {"db_id": "notes", "sql": "SELECT pg_relation_filepath('lost')"}
        ((path,),) = httpx.post(f"{server.url}/execute", json=where).json()["rows"]
        os.remove(f"/proc/{postmaster(server).pid}/cwd/{path}")  # noqa: PTH107
        damage = post(item | {"sql": "TABLE lost"})
        assert (damage.status_code // 100, "cannot read its files" in damage.text) == (5, True)

        with pytest.raises(httpx.ReadTimeout):
            post(item | {"gold_sql": NEVER_CANCELLED}, timeout=0.1)
        busy_backend(server)
        folder, processes = folder_of(server), psutil.Process(server.process.pid).children(True)
        assert watchdog(server) in processes
        os.kill(server.process.pid, signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, processes)), 20)
        assert not folder.exists()


def test_mistakes_name_their_cure(tmp_path, library):
    with pytest.raises(InputError, match=r"no program postgres.*apt install postgresql"):
        find_programs(tmp_path)
    with pytest.raises(InputError, match="holds no dump"):
        Verifier(postgres=tmp_path)
    with pytest.raises(InputError, match="--postgres URL does not exist"):
        Verifier(postgres="postgresql://ann:secret@example.invalid/shop")
    (tmp_path / "library.sql").write_text(NOTES)
    with pytest.raises(InputError, match="both have a database named 'library'"):
        Verifier(library, postgres=tmp_path)
