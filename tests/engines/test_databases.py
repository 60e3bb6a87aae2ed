"""Finding databases, and following them as they change."""

import os
import shutil
import threading
import time

import apsw
import pytest

from sqlverdict import InputError, Verifier
from sqlverdict.errors import DatabaseError
from tests.databases import build, contents, counting_to, holding, item, statuses


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def served(folder):
    with Verifier(folder, workers=1) as verifier:
        yield verifier


def result(verifier, value, db_id="d"):
    return verifier.reward([item("SELECT x FROM t", f"SELECT {value}", db_id)]).results[0]


def settled(verifier, value):
    """Asked once the file is old enough to be cached, so that a stale cache would show."""
    time.sleep(0.1)
    return result(verifier, value).status


def test_layouts_and_odd_names(folder, served):
    names = [
        "a b",
        "x#y?mode=rw",
        "100%25",
        "库",
        "it's",
        "v1.2",
        "file:x",
        "-n",
        ".hidden",
        "a\\b",
    ]
    for at, name in enumerate(names):
        holding(folder / f"{name}.sqlite", at)
    holding(folder / "short.db", 10)
    holding(folder / "long.sqlite3", 11)
    holding(folder / "nested" / "nested.db", 12)
    holding(folder / "nested" / "suite.sqlite", 0)
    (folder / "notes.txt").write_text("not a database")
    names += ["short", "long", "nested"]
    before = contents(folder)
    assert served.databases() == sorted(names)
    assert [result(served, at, name).status for at, name in enumerate(names)] == ["match"] * 13
    assert contents(folder) == before


def test_db_id_cannot_leave_the_folder(folder, served):
    secret = holding(folder.parent / "secret.sqlite", 1)
    holding(folder.parent / "vault" / "vault.sqlite", 1)
    holding(folder.parent / "...sqlite", 1)
    (folder / "link.sqlite").symlink_to(secret)
    (folder / "vault").symlink_to(folder.parent / "vault")
    os.mkfifo(folder / "pipe.sqlite")
    attempts = [
        "../secret",
        str(secret),
        str(secret.with_suffix("")),
        "..",
        ".",
        "",
        "link",
        "vault",
    ]
    attempts += ["pipe", "a\0b", "\ud800", "x" * 255, "x" * 100_000, "../served/../secret"]
    assert {result(served, 1, db_id).status for db_id in attempts} == {"unknown_db"}
    assert "--follow-symlinks" in result(served, 1, "link").detail
    assert served.databases() == []
    with Verifier(folder, workers=1, follow_symlinks=True) as trusting:
        assert trusting.databases() == ["link", "vault"]
        assert result(trusting, 1, "link").status == "match"


def test_bad_configurations_are_refused(folder):
    with pytest.raises(InputError, match="does not exist"):
        Verifier(folder / "absent")
    holding(folder / "d.db", 1)
    holding(folder / "d" / "d.sqlite", 2)
    with pytest.raises(InputError, match="two databases are named 'd'"):
        Verifier(folder)
    with pytest.raises(InputError, match="workers"):
        Verifier(workers=0)
    with pytest.raises(InputError, match="wrokers"):
        Verifier(wrokers=1)


def test_added_replaced_and_removed_while_serving(folder, served):
    path = folder / "d.sqlite"
    assert result(served, 1).status == "unknown_db"
    holding(path, 1)
    assert settled(served, 1) == "match"

    holding(folder / "new.tmp", 2).replace(path)
    assert [result(served, 1).status, settled(served, 2)] == ["mismatch", "match"]

    # In place, with the same size and the old modification time.
    old = path.stat()
    path.write_bytes(holding(folder / "other.tmp", 3).read_bytes())
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert [settled(served, 2), settled(served, 3)] == ["mismatch", "match"]

    path.unlink()
    assert result(served, 3).status == "unknown_db"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_every_commit_is_seen_at_once_and_nothing_before(folder, served, journal):
    writer = apsw.Connection(str(holding(folder / "d.sqlite", 0)))
    writer.pragma("journal_mode", journal)
    writer.pragma("synchronous", "off")
    for value in range(1, 40):
        writer.execute(f"BEGIN; UPDATE t SET x = {value}")
        assert result(served, value - 1).status == "match"
        writer.execute("COMMIT")
        assert result(served, value).status == "match"
    writer.close()


def test_a_commit_that_is_slow_to_reach_the_disk_is_seen(folder, served):
    """A commit shows only after the sync, when the files' sizes and times have long been final."""
    during = []

    class SlowFile(apsw.VFSFile):
        def xSync(self, flags):  # noqa: N802
            during.append(settled(served, 1))

    class SlowDisk(apsw.VFS):
        def xOpen(self, name, flags):  # noqa: N802
            kind = SlowFile if flags[0] & apsw.SQLITE_OPEN_WAL else apsw.VFSFile
            return kind("", name, flags)

    path = build(folder / "d.sqlite", "PRAGMA journal_mode = wal; CREATE TABLE t AS SELECT 1 AS x")
    disk = SlowDisk("slow", base="")
    writer = apsw.Connection(str(path), vfs="slow")
    writer.execute("PRAGMA synchronous = full; UPDATE t SET x = 2")
    seen = [during[-1], settled(served, 1), settled(served, 2)]
    writer.close()
    disk.unregister()
    assert seen == ["match", "mismatch", "match"]


def test_a_link_to_the_folder_is_followed_when_it_moves(tmp_path):
    for version in (1, 2):
        holding(tmp_path / f"v{version}" / "d.sqlite", version)
    (tmp_path / "v2" / "alias.sqlite").symlink_to("d.sqlite")
    (tmp_path / "current").symlink_to("v1")
    with Verifier(tmp_path / "current", workers=1) as verifier:
        assert settled(verifier, 1) == "match"
        (tmp_path / "next").symlink_to("v2")
        (tmp_path / "next").replace(tmp_path / "current")
        assert settled(verifier, 2) == "match"
        assert verifier.databases() == ["alias", "d"]


def test_a_wal_database_is_read_without_making_files(folder, served):
    build(folder / "d.sqlite", "PRAGMA journal_mode = wal; CREATE TABLE t AS SELECT 1 AS x")
    before = contents(folder)
    assert result(served, 1).status == "match"
    assert contents(folder) == before


def test_rows_that_are_only_in_a_copied_wal_file_are_seen(folder, served, tmp_path):
    writer = apsw.Connection(str(holding(tmp_path / "d.sqlite", 1)))
    writer.execute("PRAGMA journal_mode = wal; UPDATE t SET x = 2").fetchall()
    for name in ("d.sqlite", "d.sqlite-wal"):
        shutil.copy(tmp_path / name, folder)
    writer.close()
    assert settled(served, 2) == "match"


@pytest.mark.slow
def test_a_file_replaced_during_an_item_is_judged_again(folder, served):
    holding(folder / "d.sqlite", 1)
    newer = holding(folder / "new.tmp", 2)
    slow_gold = f"SELECT x FROM t WHERE ({counting_to(5_000_000)})"
    threading.Timer(0.1, newer.replace, [folder / "d.sqlite"]).start()
    assert statuses(served.reward([item(slow_gold, "SELECT 2", "d")])) == ["match"]


def test_unreadable_files_are_task_errors(folder, served):
    (folder / "text.sqlite").write_text("this is not a database, " * 20)
    sound = build(folder / "torn.sqlite", "CREATE TABLE t (x); CREATE TABLE u AS SELECT 1 AS x")
    sound.write_bytes(sound.read_bytes()[:8192] + b"\xff" * 4096)
    holding(folder / "d.sqlite", 1)
    response = served.reward(
        [
            item("SELECT 1", "SELECT 1", "text"),
            item("SELECT x FROM u", "SELECT 1", "torn"),
            item("SELECT 1", "SELECT x FROM u", "torn"),
            item("SELECT x FROM t", "SELECT 1", "d"),
        ]
    )
    assert response.rewards == [None, None, None, 1.0]
    assert "text.sqlite cannot be read (file is not a database)" in response.results[0].detail
    with pytest.raises(DatabaseError, match="cannot be read"):
        served.schema("text")


@pytest.mark.slow
def test_ten_thousand_databases(folder):
    models = [holding(folder.parent / f"model{n}.sqlite", n) for n in range(3)]
    for n in range(10_000):
        os.link(models[n % 3], folder / f"store_{n}.sqlite")
    with Verifier(folder, workers=2) as verifier:
        items = [item("SELECT x FROM t", f"SELECT {n % 3}", f"store_{n}") for n in range(10_000)]
        assert set(statuses(verifier.reward(items))) == {"match"}
        assert len(verifier.databases()) == 10_000
        for slip in ("Store_4711", "stor_4711", "store_4711x"):
            assert "close names: store_4711" in result(verifier, 1, slip).detail
