"""What an index holds, when it is built, and its bounds."""

import os
import random
import shutil
import threading

import pytest

from sqlverdict import Verifier
from sqlverdict.errors import DatabaseError
from tests.databases import ENDLESS, UNSTOPPABLE, build, contents, item
from tests.servers import wait_for

ODD = """
CREATE TABLE "a ""b"".c" ("se lect", rowid, "größe" INTEGER);
INSERT INTO "a ""b"".c" VALUES ('Quokka', 'Wombat', 'Numbat'), (x'4b6f616c61', 1234, NULL);
CREATE TABLE keyed (k PRIMARY KEY, v) WITHOUT ROWID;
INSERT INTO keyed SELECT value, iif(value = 299, 'Dingo', 'filler') FROM numbers;
CREATE TABLE far (v);
INSERT INTO far (rowid, v) SELECT value * 7 - 900, iif(value = 299, 'Echidna', '') FROM numbers;
CREATE TABLE latin (v);
INSERT INTO latin VALUES (CAST(x'4dfc6e6368656e' AS TEXT)), ('Bilby');
CREATE VIRTUAL TABLE notes USING fts5(body);
INSERT INTO notes VALUES ('Platypus');
CREATE VIEW labels AS SELECT v, iif(k > 9, 'Kookaburra', 'low') AS label FROM keyed;
CREATE VIEW broken AS SELECT * FROM absent;
"""


def numbers(count):
    return (
        "CREATE TEMP TABLE numbers AS WITH RECURSIVE n(value) AS "
        f"(SELECT 0 UNION ALL SELECT value + 1 FROM n LIMIT {count}) SELECT value FROM n;"
    )


def many(count):
    return f"""{numbers(count)}
        CREATE TABLE big AS SELECT 'item ' || value AS title, 'bulk' AS kind FROM numbers;
        CREATE TABLE small AS SELECT 'Portugal' AS country"""


def ask(verifier, db_id, question):
    return verifier.values([{"db_id": db_id, "question": question}]).results[0]


def found(verifier, db_id, question):
    return [(one.table, one.column, one.value) for one in ask(verifier, db_id, question).values]


def saying(path, text):
    return build(
        path, f"CREATE TABLE IF NOT EXISTS t (v); DELETE FROM t; INSERT INTO t VALUES ({text})"
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build(tmp_path_factory.mktemp("data") / "odd.sqlite", numbers(300) + ODD).parent


@pytest.fixture(scope="module")
def served(folder):
    with Verifier(folder, workers=1, max_value_mb=1, cpu_floor_s=0.3) as verifier:
        yield verifier


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("quokka", [('a "b".c', "se lect", "Quokka")]),
        ("wombat", [('a "b".c', "rowid", "Wombat")]),
        ("numbat", [('a "b".c', "größe", "Numbat")]),
        ("koala or 1234", []),
        ("dingo", [("keyed", "v", "Dingo")]),
        ("echidna", [("far", "v", "Echidna")]),
        ("münchen", [("latin", "v", "M\ufffdnchen")]),
        ("bilby", [("latin", "v", "Bilby")]),
        ("platypus", [("notes", "body", "Platypus")]),
        ("kookaburra", [("labels", "label", "Kookaburra")]),
    ],
)
def test_text_is_found_once_in_any_kind_of_table(served, word, expected):
    assert found(served, "odd", f"Where is {word}?") == expected
    assert ask(served, "odd", word).complete


def test_utf_16_and_a_table_of_two_thousand_columns(served, folder):
    names = ", ".join(f"c{at}" for at in range(2000))
    script = f"CREATE TABLE t ({names}); INSERT INTO t (c1999) VALUES ('Łódź')"
    build(folder / "wide.sqlite", f"PRAGMA encoding = 'UTF-16le'; {script}")
    assert found(served, "wide", "lodz") == [("t", "c1999", "Łódź")]


def test_huge_cells_are_cut_and_spare_their_neighbours(served, folder):
    cells = "printf('Wombat %.*c Dingo', 5000, '.')), (printf('%.*c', 3000000, 'x')), ('Quokka'"
    saying(folder / "huge.sqlite", cells)
    result = ask(served, "huge", "a quokka, a wombat or a dingo")
    assert sorted(one.value[:7] for one in result.values) == ["Quokka", "Wombat "]
    assert max(len(one.value) for one in result.values) == 101
    assert not result.complete
    assert "first 1,000 characters" in result.detail
    assert "t.v" in result.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    "query", [ENDLESS, UNSTOPPABLE.replace("000000", "00000"), "SELECT random()"]
)
def test_a_view_that_the_sandbox_stops_is_left_out_and_named(served, folder, query):
    name = f"view{len(query)}"
    build(
        folder / f"{name}.sqlite", f"CREATE VIEW bad AS {query}; CREATE TABLE t AS SELECT 'Oslo' v"
    )
    result = ask(served, name, "oslo")
    assert [one.value for one in result.values] == ["Oslo"]
    assert (result.complete, result.detail) == (False, "the index could not read all of bad")


@pytest.mark.parametrize("suffix", [".sqlite", ".sql"])
def test_a_changed_database_gets_a_new_index(served, folder, suffix):
    path = folder / f"moving{len(suffix)}{suffix}"
    for city in ("Oslo", "Lima"):
        if suffix == ".sql":
            path.write_text(f"CREATE TABLE t (v); INSERT INTO t VALUES ('{city}');")
        else:
            saying(path, f"'{city}'")
        assert found(served, path.stem, "oslo or lima") == [("t", "v", city)]


def test_an_older_index_is_dropped_and_a_lost_or_damaged_one_is_built_again(served, folder, cache):
    shutil.rmtree(cache, ignore_errors=True)
    for city in ("Oslo", "Lima"):
        saying(folder / "kept.sqlite", f"'{city}'")
        assert found(served, "kept", "oslo or lima") == [("t", "v", city)]
    (index,) = cache.iterdir()
    assert index.stat().st_mode & 0o077 == 0
    for damage in (b"", b"not a database" * 1000, index.read_bytes()[:5000]):
        served.close()
        index.write_bytes(damage)
        assert found(served, "kept", "lima") == [("t", "v", "Lima")]


def test_it_is_built_once_for_all_workers_and_restarts_and_nothing_lies_beside_the_data(
    tmp_path, cache
):
    build(tmp_path / "once.sqlite", many(300))
    before, others = contents(tmp_path), set(cache.glob("*"))
    items = [{"db_id": "once", "question": f"item {at} in portugal"} for at in range(300)]
    replies, files = [], []
    for workers in (2, 1):
        with Verifier(tmp_path, workers=workers) as verifier:
            replies.append(verifier.values(items))
        (index,) = set(cache.glob("*")) - others
        files.append(os.open(index, os.O_RDONLY))  # held, so that its inode cannot be used again
    assert os.path.sameopenfile(*files)
    list(map(os.close, files))
    assert replies[0] == replies[1]
    for at, result in enumerate(replies[0].results):
        assert {f"item {at}", "Portugal"} <= {one.value for one in result.values}
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("bound", "cure"), [({"max_index_mb": 1}, "-mb"), ({"max_index_s": 1e-6}, "-s")]
)
def test_a_bound_cuts_the_largest_table_and_says_so(tmp_path, cache, bound, cure):
    build(tmp_path / "big.sqlite", many(40_000))
    others = set(cache.glob("*"))
    with Verifier(tmp_path, workers=1, **bound) as verifier:
        result = ask(verifier, "big", "'item 7' or 'item 39999' in Portugal")
    values = [one.value for one in result.values]
    assert {"item 7", "Portugal"} <= set(values)
    assert "item 39999" not in values
    assert not result.complete
    assert f"(raise --max-index{cure}) before the end of big" in result.detail
    (index,) = set(cache.glob("*")) - others
    assert index.stat().st_size <= bound.get("max_index_mb", 512) << 20


def test_the_bound_on_size_holds_for_text_that_is_dear_to_index(tmp_path, cache):
    draw = random.Random(0)
    cells = (
        " ".join("".join(draw.choices("abcdefghij", k=24)) for _ in range(30)) for _ in range(400)
    )
    saying(tmp_path / "dear.sqlite", "), (".join(map(repr, cells)))
    others = set(cache.glob("*"))
    with Verifier(tmp_path, workers=1, max_index_mb=2) as verifier:
        assert not ask(verifier, "dear", "anything").complete
    (index,) = set(cache.glob("*")) - others
    assert 1 << 20 < index.stat().st_size <= 2 << 20


def test_a_full_index_still_takes_a_column_of_categories(tmp_path):
    build(tmp_path / "big.sqlite", f"{many(20_000)}; INSERT INTO big VALUES ('last', 'Rarity')")
    with Verifier(tmp_path, workers=1, max_index_mb=1) as verifier:
        assert found(verifier, "big", "rarity") == [("big", "kind", "Rarity")]
        assert ask(verifier, "big", "").detail.endswith("before the end of big.title")


@pytest.mark.slow
def test_one_worker_gives_rewards_during_a_build_and_survives_a_kill(tmp_path, cache):
    build(tmp_path / "big.sqlite", many(60_000))
    results = []
    with Verifier(tmp_path, workers=1) as verifier:
        asking = threading.Thread(target=lambda: results.append(ask(verifier, "big", "item 59999")))
        asking.start()
        (draft,) = wait_for(lambda: list(cache.glob("*.draft")))
        for number in range(3):
            query = f"SELECT {number}"
            assert verifier.reward([item(query, query, "big")]).rewards == [1]
        assert draft.exists()
        (worker,) = verifier._portal._backend._service.pool._workers
        worker.kill()
        asking.join()
    assert results[0].complete
    assert results[0].values[0].value == "item 59999"


@pytest.mark.slow
def test_two_servers_share_one_build(tmp_path):
    build(tmp_path / "big.sqlite", many(10_000))
    results = []

    def serve():
        with Verifier(tmp_path, workers=1) as verifier:
            results.append(found(verifier, "big", "'item 9999'"))

    threads = [threading.Thread(target=serve) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert results == [[("big", "title", "item 9999")]] * 2


def test_a_file_that_is_no_database_is_an_error(served, folder):
    (folder / "junk.sqlite").write_bytes(b"SQLite format 3\0" + b"x" * 5000)
    with pytest.raises(DatabaseError, match=r"junk\.sqlite cannot be read"):
        ask(served, "junk", "anything")
