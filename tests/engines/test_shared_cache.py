import mmap
from random import Random

from sqlverdict import Client
from sqlverdict.caches import SharedCache
from tests.databases import UNSTOPPABLE, build, item, statuses
from tests.servers import running_server


def test_what_one_worker_puts_another_gets_until_it_is_overwritten():
    memory, chance = mmap.mmap(-1, 1 << 18), Random(0)
    writer, reader = SharedCache(memory), SharedCache(memory)
    entries = [(b"%d" % at, chance.randbytes(chance.randrange(8000))) for at in range(2000)]
    for at, (key, value) in enumerate(entries):
        writer.put(key, value)
        assert all(reader.get(old) == kept for old, kept in entries[max(0, at - 10) : at + 1])
    assert all(reader.get(key) in (None, value) for key, value in entries)
    assert reader.get(entries[0][0]) is None


def test_a_torn_entry_is_absent_and_a_huge_one_is_not_kept():
    memory = mmap.mmap(-1, 1 << 18)
    cache = SharedCache(memory)
    cache.put(b"torn", b"whole value")
    cache.put(b"sound", b"other")
    memory[memory.find(b"value")] = 0
    cache.put(b"huge", bytes(1 << 18))
    assert [cache.get(key) for key in (b"torn", b"sound", b"huge")] == [None, b"other", None]


def test_variants_outlive_a_worker(tmp_path):
    """Building them reads the wide table, which neither query does."""
    rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 5000) SELECT"
    script = "CREATE TABLE t (x); INSERT INTO t VALUES (1), (2); CREATE TABLE wide (y);"
    path = build(tmp_path / "d.db", f"{script} INSERT INTO wide {rows} printf('%900d', i) FROM n")
    flags = "--db", tmp_path, "--workers=1", "--cpu-floor-s=0.3"
    with running_server(*flags) as server, Client(server.url) as client:

        def bytes_read_for(sql):
            client.reward([item("SELECT 1", "SELECT 1", "d")])
            (worker,) = server.workers()
            before = worker.io_counters().read_chars
            reply = client.reward([item("SELECT count(*) FROM t", sql, "d")], variants=16)
            assert statuses(reply) == ["coincidence"]
            return worker.pid, worker.io_counters().read_chars - before

        first, cold = bytes_read_for("SELECT 2")
        assert statuses(client.reward([item("SELECT 1", UNSTOPPABLE, "d")])) == ["timeout"]
        second, warm = bytes_read_for("SELECT 1 + 1")
    assert first != second
    assert warm < path.stat().st_size / 10 < cold
