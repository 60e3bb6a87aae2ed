"""Reading and running one `.sql` script."""

import os
import re
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

from sqlverdict.engines.sqlite.build_process import BuildProcess
from sqlverdict.engines.sqlite.scripts import Builds, build_database
from sqlverdict.errors import DatabaseError
from tests.databases import LIBRARY, build, contents, holding

TABLE = "CREATE TABLE t (x);\n"
SCRIPT = f"-- it's; a note\n{TABLE}INSERT INTO t VALUES ('é; 李'), ('two\nlines'), (\"old\")\n"
VALUES = ["é; 李", "two\nlines", "old"]

# As `sqlite3 x .dump` writes it, with a full-text table and text that is not UTF-8.
DUMP = b"""/* WARNING: Script requires that SQLITE_DBCONFIG_DEFENSIVE be disabled */
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE t(id INTEGER PRIMARY KEY AUTOINCREMENT, x);
INSERT INTO t VALUES(1,'Caf\xe9 d''Or');
INSERT INTO t VALUES(2,replace('a\\nb','\\n',char(10)));
INSERT INTO t VALUES(3,X'00ff');
PRAGMA writable_schema=ON;
INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)VALUES('table','f','f',0,
'CREATE VIRTUAL TABLE f USING fts3(body)');
CREATE TABLE IF NOT EXISTS 'f_content'(docid INTEGER PRIMARY KEY, 'c0body');
INSERT INTO f_content VALUES(1,'word');
CREATE TABLE IF NOT EXISTS 'f_segments'(blockid INTEGER PRIMARY KEY, block BLOB);
CREATE TABLE IF NOT EXISTS 'f_segdir'(level INTEGER,idx INTEGER,start_block INTEGER,
leaves_end_block INTEGER,end_block INTEGER,root BLOB,PRIMARY KEY(level, idx));
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('t',3);
CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT CASE WHEN 1 THEN ';' END; SELECT 2; END;
PRAGMA writable_schema=OFF;
COMMIT;
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "mine" / "d.sql"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def column(database, sql="SELECT x FROM t"):
    with closing(apsw.Connection(str(database), flags=apsw.SQLITE_OPEN_READONLY)) as connection:
        return [value for (value,) in connection.execute(sql)]


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_however_it_was_saved(write, encoding, line_end):
    script = write(SCRIPT.replace("\n", line_end).encode(encoding))
    assert column(build_database(script)) == VALUES


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (f"{TABLE}INSERT INTO t VALUES ('a\r\nb');\n", ["a\r\nb"]),
        (b"-- Jos\xe9\nCREATE TABLE t AS SELECT 1 AS x;\x1a", [1]),
        (".headers on\n.print it's\nCREATE TABLE t AS SELECT 1 AS x; VACUUM; ANALYZE;", [1]),
        (f"PRAGMA journal_mode = wal; {TABLE} BEGIN; INSERT INTO t VALUES (1); ROLLBACK;", []),
        ("CREATE VIRTUAL TABLE t USING fts5(x); INSERT INTO t VALUES ('a'); SELECT 1;", ["a"]),
    ],
)
def test_what_hand_written_scripts_hold(write, cache, content, values):
    built = build_database(write(content))
    assert column(built) == values
    assert files(cache) == [built]


def test_dumps(write, tmp_path):
    built = build_database(write(DUMP))
    assert column(built, "SELECT CAST(x AS BLOB) FROM t") == [b"Caf\xe9 d'Or", b"a\nb", b"\0\xff"]
    assert column(built, "SELECT typeof(x) FROM t") == ["text", "text", "blob"]
    assert column(built, "SELECT body FROM f") == ["word"]
    assert column(built, "SELECT name FROM sqlite_schema WHERE type = 'trigger'") == ["g"]

    original = build(tmp_path / "original.sqlite", LIBRARY)
    with closing(sqlite3.connect(original)) as connection:
        built = build_database(write("\n".join(connection.iterdump())))
    prices = "SELECT price FROM book"
    assert column(built, prices) == column(original, prices)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{TABLE}\n-- note\nINSERT INTO u VALUES (1);", "line 4: no such table: u"),
        (f"{TABLE}INSERT INTO t VALUES ('李李李李'),\n(2),\n(3 4);", 'line 4: near "4"'),
        (f"{TABLE}INSERT INTO t VALUES ('open);\nSELECT 1;", "line 2: unrecognized token"),
        ("CREATE TABLE t (x NOT NULL);\r\nINSERT INTO t VALUES (NULL);\r\n", "line 2: NOT NULL"),
        (f"{TABLE}BEGIN;\nINSERT INTO t VALUES (1);", "line 2: this transaction has no COMMIT"),
        (f"{TABLE}.import t.csv t\n", "line 2: .import is not SQL"),
        (f"{TABLE}SELECT ?;", "line 2: a parameter has no value"),
        (f"{TABLE}\0", "line 2: it holds a NUL"),
        (f"{TABLE}INSERT INTO t VALUES ('é');".encode("cp1252"), "line 2: the text is not UTF-8"),
        (f"{TABLE}SELECT 1".encode("utf-16")[:-1], "line 2: the text is not valid UTF-16"),
        ("SELECT 1;", "creates no table"),
        ("", "creates no table"),
    ],
)
def test_a_broken_script_names_file_line_and_cause(write, cache, content, message):
    script = write(content)
    with pytest.raises(DatabaseError, match=f"{re.escape(str(script))},? {message}") as caught:
        build_database(script)
    assert "\n" not in str(caught.value)
    assert files(cache) == []


@pytest.mark.parametrize(
    "statement",
    [
        "ATTACH '{folder}/other.sqlite' AS other; DELETE FROM other.t",
        "ATTACH '{folder}/' || 'new.sqlite' AS other",
        "VACUUM INTO '{folder}/new.sqlite'",
        "VACUUM main INTO '{folder}/' || 'new.sqlite'",
        "SELECT load_extension('{folder}/other.sqlite')",
    ],
)
def test_no_other_file_is_touched(write, tmp_path, statement):
    folder = holding(tmp_path / "mine" / "other.sqlite", 1).parent
    script = write(TABLE + statement.format(folder=folder))
    before = contents(folder)
    with pytest.raises(DatabaseError, match=r"line 2: .*; remove "):
        build_database(script)
    assert contents(folder) == before


def test_settings_of_the_process_stay_as_they_were(write):
    build_database(write(f"PRAGMA soft_heap_limit = 123456789; {TABLE}"))
    assert apsw.soft_heap_limit(-1) == 0


def test_built_once_by_many_and_again_after_a_change(write, cache):
    script = write(SCRIPT)
    script.chmod(0o600)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: column(build_database(script)), range(4))) == [VALUES] * 4
    (first,) = files(cache)
    made = first.stat()
    assert made.st_mode & 0o777 == 0o600
    builds = Builds()
    assert builds.database(script).stat().st_ino == made.st_ino

    old = script.stat()
    write(SCRIPT.replace("old", "new"))
    os.utime(script, ns=(old.st_atime_ns, old.st_mtime_ns))
    second = builds.database(script)
    assert column(second)[-1] == "new"
    assert files(cache) == [second]
    assert files(script.parent) == [script]


def test_a_build_that_finishes_second_leaves_the_first_in_place(write, cache):
    script, first = write(SCRIPT), []

    class Overtaken(BuildProcess):
        def build(self, order):
            first.append(build_database(script).stat().st_ino)
            return super().build(order)

    with closing(Overtaken()) as process:
        assert [build_database(script, process=process).stat().st_ino] == first
    assert len(files(cache)) == 1


def test_a_home_that_cannot_be_written(write, tmp_path, monkeypatch):
    script = write(SCRIPT)
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(script))  # not even root can make a folder in a file
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spare = tmp_path / f"sqlverdict-{os.getuid()}"
    built = build_database(script)
    assert built.is_relative_to(spare)
    assert column(built) == VALUES

    spare.chmod(0o777)
    with pytest.raises(DatabaseError, match=r"this user's alone.*set XDG_CACHE_HOME"):
        build_database(script)
