"""Which `.sql` files are served, and following them as they change."""

import shutil

import pytest

from sqlverdict import InputError, Verifier
from sqlverdict.engines.sqlite.catalog import Catalog
from sqlverdict.errors import DatabaseError, UnknownDatabaseError
from tests.databases import contents, counting_to, holding, item, statuses

BROKEN = "CREATE TABLE t (x);\nINSERT INTO u VALUES (1);"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def script(path, value):
    return write(path, f"CREATE TABLE t AS SELECT ({value}) AS x;")


def test_folders_as_they_are_published(folder, tmp_path, caplog):
    script(folder / "flat.sql", 1)
    script(folder / "nested" / "nested.sql", 2)
    script(folder / "nested" / "more.sql", 0)
    holding(folder / "nested" / "suite.sqlite", 0)
    holding(folder / "both.sqlite", 3)
    holding(folder / "spider" / "spider.sqlite", 4)
    for name in ("both", "schema", "spider", "spider/spider", "spider/schema", "spider/Source"):
        write(folder / f"{name}.sql", BROKEN)
    holding(folder / "binary.sql", 5)
    write(folder / "dev_gold.sql", "SELECT 'create table' FROM t\tflat\n-- CREATE TABLE\n")
    write(folder / "torn.sql", BROKEN)
    (folder / "link.sql").symlink_to(script(tmp_path / "outside.sql", 0))
    names = ["flat", "nested", "both", "spider", "binary", "given"]
    before = contents(folder)
    with Verifier([folder, script(tmp_path / "given.sql", 6)], workers=1) as verifier:
        assert verifier.databases() == sorted([*names, "torn"])
        values = [verifier.execute(name, "SELECT x FROM t").rows for name in names]
        assert values == [[[n]] for n in range(1, 7)]
        assert verifier.schema("flat").tables[0].name == "t"
        asked = ["torn", "dev_gold", "schema", "link", "flat", "nested"]
        items = [item("SELECT x > 0 FROM t", "SELECT 1", name) for name in asked]
        reply = verifier.reward(items, compare="spider")
    assert statuses(reply) == ["gold_error", *["unknown_db"] * 3, "match", "mismatch"]
    reasons = ["torn.sql, line 2: no such table", "no CREATE TABLE", "source of", "--follow-sym"]
    for reason, result in zip(reasons, reply.results, strict=False):
        assert reason in result.detail
    assert [record.message.count("torn.sql, line 2") for record in caplog.records] == [1]
    assert contents(folder) == before
    assert Catalog([folder / "spider"]).names() == ["spider"]


def test_what_stops_the_start(folder, tmp_path):
    torn = write(folder / "torn.sql", BROKEN)
    for given in ([torn], [folder], [torn, holding(tmp_path / "d.sqlite", 1)]):
        with pytest.raises(InputError, match=r"torn\.sql, line 2: no such table: u"):
            Verifier(given)
    with pytest.raises(InputError, match="two databases are named 'd'"):
        Verifier([script(tmp_path / "d.sql", 1), tmp_path / "d.sqlite"])


def test_two_scripts_of_one_name_serve_neither(folder):
    script(folder / "d.sql", 1)
    script(folder / "d" / "d.sql", 2)
    holding(folder / "other.sqlite", 3)
    catalog = Catalog([folder])
    assert catalog.check() == 2
    with pytest.raises(DatabaseError, match="two databases are named 'd'"):
        catalog.find("d")


def test_added_changed_broken_and_removed_while_serving(folder, cache):
    with Verifier(folder, workers=1, max_cpu_s=0.2, cpu_floor_s=0.1) as verifier:

        def value():
            return verifier.execute("d", "SELECT x FROM t").rows[0][0]

        for number in range(3):
            path = script(folder / "d.sql", number)
            assert value() == number
        shutil.rmtree(cache)
        assert value() == 2
        script(path, counting_to(3_000_000))  # longer than any query may take
        assert value() == 3_000_000
        write(path, BROKEN)
        with pytest.raises(DatabaseError, match="line 2"):
            value()
        script(path, 3)
        assert value() == 3
        real = holding(folder / "d.sqlite", 4)
        assert value() == 4
        real.unlink()
        path.unlink()
        with pytest.raises(UnknownDatabaseError):
            value()
