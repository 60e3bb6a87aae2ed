"""Small databases and queries that many tests use."""

import hashlib

import apsw

LIBRARY = """
CREATE TABLE author (id INTEGER PRIMARY KEY, name TEXT NOT NULL, land TEXT COLLATE NOCASE);
CREATE TABLE book (
  id INTEGER PRIMARY KEY, title TEXT NOT NULL, author_id INTEGER REFERENCES author,
  year INTEGER, stars INTEGER, price REAL
);
INSERT INTO author VALUES
  (1, 'Ada', 'peru'), (2, 'Ben', 'PERU'), (3, 'Cho', 'Chad'), (4, '李白', 'Togo');
INSERT INTO book VALUES
  (1, 'Ash', 1, 1999, 5, 0.1), (2, 'Bay', 2, 2004, 5, 0.2), (3, 'Cove', 1, 2004, 4, 12.125),
  (4, 'Dune', 2, 1965, 4, 7.3333), (5, 'Elm', 3, 2010, 4, NULL), (6, 'Fen', NULL, 2011, 1, 20.0),
  (7, 'Glen', 4, NULL, NULL, 3.5);
"""

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
#: Hours inside one SQLite function, where only killing the process stops it.
UNSTOPPABLE = "SELECT instr(printf('%.*c', 9000000, 'a'), printf('%.*c', 4000000, 'a') || 'b')"


def counting_to(limit):
    """A query that returns `limit`, in about 17 VM steps for each."""
    return (
        f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {limit}) "
        "SELECT count(*) FROM n"
    )


def build(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = apsw.Connection(str(path))
    connection.execute(script).fetchall()
    connection.close()
    return path


def holding(path, value):
    return build(path, f"CREATE TABLE t (x); INSERT INTO t VALUES ({value})")


def item(gold, sql, db_id="library", **more):
    return {"db_id": db_id, "gold_sql": gold, "sql": sql, **more}


def statuses(response):
    return [result.status for result in response.results]


def contents(folder):
    return {
        path.relative_to(folder): path.is_file() and hashlib.sha256(path.read_bytes()).digest()
        for path in folder.rglob("*")
    }
