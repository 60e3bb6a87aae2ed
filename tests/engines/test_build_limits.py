"""What building a script may cost, and how a build ends when its parent does."""

import os
import signal
import subprocess

import psutil
import pytest

from sqlverdict import InputError, ServiceError, Verifier
from sqlverdict.engines.limits import BuildLimits
from sqlverdict.engines.sqlite import build_process
from sqlverdict.engines.sqlite.catalog import Catalog
from sqlverdict.engines.sqlite.scripts import build_database
from tests.databases import ENDLESS, UNSTOPPABLE, counting_to, holding, item, statuses
from tests.servers import COMMAND, is_gone, wait_for

TABLE = "CREATE TABLE t AS SELECT 1 AS x;"
BLOBS = ENDLESS.replace("count(*)", "i, zeroblob(100000)")
GROWING = "WITH RECURSIVE n(s) AS (SELECT 'a' UNION ALL SELECT s || s FROM n) SELECT 1 FROM n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write(path, text):
    path.write_text(text)
    return path


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("text", "settings", "words"),
    [
        ("SELECT length(hex(zeroblob(400000000)))", {}, "512 MB of memory.*--max-build-memory-mb"),
        (GROWING, {"max_build_memory_mb": 64}, "64 MB of memory"),
        (ENDLESS, {"max_build_s": 0.2}, "0.2 s of CPU time.*--max-build-s"),
        (UNSTOPPABLE, {"max_build_s": 0.2}, "0.2 s of CPU time"),
        (f"CREATE TABLE u AS {BLOBS}", {"max_build_file_mb": 2}, "2 MB of disk.*-build-file-mb"),
        (f"CREATE TEMP TABLE u AS {BLOBS}", {"max_build_file_mb": 2}, "2 MB of disk"),
        (f"{BLOBS} ORDER BY 1 DESC", {"max_build_file_mb": 2}, "2 MB of disk"),
    ],
    ids=["value", "growing", "endless", "unstoppable", "table", "temporary table", "sort"],
)
def test_each_limit_names_the_script_and_its_setting(tmp_path, cache, text, settings, words):
    with pytest.raises(InputError, match=rf"d\.sql needs over {words}"):
        Verifier(write(tmp_path / "d.sql", TABLE + text), **settings)
    assert files(cache) == []


def test_a_limit_can_be_raised(tmp_path):
    script = write(tmp_path / "d.sql", f"{TABLE} SELECT length(hex(zeroblob(30000000)))")
    with pytest.raises(InputError, match="64 MB of memory"):
        build_database(script, BuildLimits(memory_mb=64))
    assert build_database(script, BuildLimits(memory_mb=256)).is_file()


def test_one_child_builds_a_folder_and_none_starts_for_what_is_cached(tmp_path, monkeypatch):
    started, popen = [], subprocess.Popen

    def counted(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(build_process.subprocess, "Popen", counted)
    for n in range(20):
        write(tmp_path / f"d{n}.sql", TABLE)
    assert [Catalog([tmp_path]).check() for _ in range(2)] == [20, 20]
    assert [child.returncode is not None for child in started] == [True]


@pytest.mark.slow
def test_while_serving(tmp_path, caplog):
    write(tmp_path / "endless.sql", TABLE + ENDLESS)
    holding(tmp_path / "sound.sqlite", 1)
    with Verifier(tmp_path, workers=1, max_build_s=0.3) as verifier:
        assert "endless.sql needs over 0.3 s" in caplog.text
        write(tmp_path / "later.sql", TABLE + UNSTOPPABLE)
        reply = verifier.reward([item("SELECT 1", "SELECT 1", db) for db in ("endless", "later")])
    assert statuses(reply) == ["gold_error"] * 2
    assert all("--max-build-s" in result.detail for result in reply.results)


@pytest.mark.slow
def test_a_worker_that_waits_for_a_build_has_not_stalled(tmp_path, caplog):
    with Verifier(tmp_path, workers=1, stall_limit_s=0.6) as verifier:
        write(tmp_path / "d.sql", TABLE + counting_to(8_000_000))
        assert verifier.execute("d", "SELECT x FROM t").rows == [[1]]
    assert "used no CPU" not in caplog.text


@pytest.fixture
def building(tmp_path, cache):
    """A server that is in the middle of a build, and its child."""
    text = f"CREATE TABLE t AS SELECT zeroblob(5000000) AS x; {UNSTOPPABLE}"
    command = [*COMMAND, "serve", "--port=0", "--db", write(tmp_path / "d.sql", text)]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, **options) as server:
        try:
            wait_for(lambda: any(file.stat().st_size for file in files(cache)))
            yield server, *psutil.Process(server.pid).children()
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stop_leaves_no_child_and_no_file(building, cache, stop):
    server, child = building
    os.killpg(server.pid, stop)
    assert "Traceback" not in server.communicate(timeout=30)[1]
    wait_for(lambda: is_gone(child), limit_s=30)
    assert files(cache) == []


@pytest.mark.slow
def test_a_child_that_is_killed_is_no_fault_of_the_script(building, cache):
    server, child = building
    child.kill()
    assert "is the machine out of memory?" in server.communicate(timeout=30)[1]
    assert (server.returncode, files(cache)) == (ServiceError.exit_status, [])


@pytest.mark.slow
def test_the_next_build_removes_a_draft_only_once_nobody_holds_it(building, tmp_path, cache):
    server, child = building
    (draft,) = files(cache)
    child.suspend()
    build_database(write(tmp_path / "one.sql", TABLE))
    assert draft.exists()
    server.kill()
    server.wait()
    child.kill()
    wait_for(lambda: is_gone(child))
    assert draft.exists()
    build_database(write(tmp_path / "two.sql", TABLE))
    assert not draft.exists()
