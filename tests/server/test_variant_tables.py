"""POST /variant/tables, against the file that POST /variant gives."""

import apsw
import httpx
import pytest

from sqlverdict.answer import as_json
from tests.databases import build
from tests.servers import running_server

FILE = """
CREATE TABLE plain (id integer PRIMARY KEY, "a, ""b" REAL, [c d] DECIMAL(5, 2), `e` /* , x */);
CREATE TABLE keyed (a TEXT, b DOUBLE, c INT, CONSTRAINT k PRIMARY KEY (C DESC, a)) WITHOUT ROWID;
CREATE TABLE computed (a INT PRIMARY KEY, hidden AS (a + 1), kept AS (a * 2) STORED, 名 TEXT);
CREATE TABLE late_key (a CHECK (CAST(a AS TEXT) <> ')'), id INTEGER, PRIMARY KEY (id));
INSERT INTO plain VALUES (-5, 2, 1.5, x'00ff'), (9223372036854775807, 9e999, NULL, '李白'),
  (0, -0.25, -9007199254740993, printf('%.3000c', 'x')), (1, 0, 70000, -129);
WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n LIMIT 150)
INSERT INTO plain SELECT i, i / 4.0, i * i * i * i * i * i, printf('%.*c', 5 * i, 'y') FROM n;
INSERT INTO keyed SELECT printf('%.*c', id * 3, 'k'), id, -id FROM plain WHERE id BETWEEN 1 AND 99;
INSERT INTO computed VALUES (7, ''), (NULL, 'é');
INSERT INTO late_key VALUES ('a', 12);
"""
GOLD = """SELECT plain.*, keyed.a, computed.kept, late_key.a FROM plain, keyed, computed, late_key
WHERE plain.id < 2 AND keyed.c > -3"""


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    for encoding in ("UTF-8", "UTF-16be"):
        build(
            folder / f"{encoding}.db", f"PRAGMA page_size=512; PRAGMA encoding='{encoding}'; {FILE}"
        )
    with running_server("--db", folder) as server, httpx.Client(base_url=server.url) as http:
        http.timeout = 60
        yield http


@pytest.mark.parametrize("number", [1, 3])
@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16be"])
def test_a_variants_tables_are_what_sqlite_reads_from_its_file(http, tmp_path, encoding, number):
    wanted = {"db_id": encoding, "gold_sql": GOLD, "number": number}
    tables = http.post("/variant/tables", json=wanted).json()["tables"]
    assert {table["name"]: table["columns"] for table in tables} == {
        "plain": ["id", 'a, "b', "c d", "e"],
        "keyed": ["a", "b", "c"],
        "computed": ["a", "hidden", "kept", "名"],
        "late_key": ["a", "id"],
    }
    assert any(table["rows"] for table in tables)

    (tmp_path / "v.db").write_bytes(http.post("/variant", json=wanted).content)
    connection = apsw.Connection(str(tmp_path / "v.db"))
    for table in tables:
        rows = connection.execute(f"SELECT * FROM {table['name']}")
        # As text, which tells 1 from 1.0.
        assert repr(table["rows"]) == repr([list(map(as_json, row)) for row in rows])


@pytest.mark.parametrize(
    ("change", "status"), [({"db_id": "none"}, 404), ({"gold_sql": "SELECT x FROM y"}, 409)]
)
def test_both_routes_refuse_alike(http, change, status):
    wanted = {"db_id": "UTF-8", "gold_sql": GOLD} | change
    file, tables = (http.post(route, json=wanted) for route in ("/variant", "/variant/tables"))
    assert file.status_code == tables.status_code == status
    assert file.json() == tables.json()
