"""A machine that runs out of descriptors, memory or disk, under real limits of the system."""

import json
import os
import resource
import shlex
import subprocess

import httpx
import pytest

from sqlverdict import ServiceError, Verifier
from tests.databases import build, holding, item, statuses
from tests.servers import COMMAND, running_server, wait_for

pytestmark = pytest.mark.slow
MEGABYTE = 1 << 20
#: It takes 200 MB, well within the default budget.
HUNGRY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) "
    "SELECT count(DISTINCT zeroblob(1000000) || i) FROM n"
)


def under(ulimit):
    """Both the soft and the hard limit."""
    return ["bash", "-c", f'ulimit {ulimit}; exec {shlex.join(COMMAND)} "$@"', "-"]


def post(server, items, route="reward", **options):
    return httpx.post(f"{server.url}/{route}", json={"items": items, **options}, timeout=300)


def is_outage(reply, words):
    body = reply.json()
    return (reply.status_code, body.get("code")) == (500, "service_error") and words in str(body)


def limit(process, kind, soft):
    resource.prlimit(process.pid, kind, (soft, resource.prlimit(process.pid, kind)[1]))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    model = holding(folder.parent / "model.sqlite", 1).read_bytes()
    for n in range(100):
        (folder / f"d{n}.sqlite").write_bytes(model)
    return folder


def test_more_databases_than_descriptors(many):
    items = [item("SELECT x FROM t", "SELECT x + 0 FROM t", f"d{n}") for n in range(100)]
    with running_server("--db", many, "--workers=1", command=under("-n 64")) as server:
        results = post(server, items, variants=2).json()["results"]
        assert {(one["status"], one["variants_checked"]) for one in results} == {("match", 2)}
        assert "ran short" not in server.log()

        # With none left, a fresh worker takes over. No candidate can tell.
        limit(server.workers()[0], resource.RLIMIT_NOFILE, 3)
        assert post(server, items).json()["rewards"] == [1.0] * 100
        assert "Too many open files; raise `ulimit -n`" in server.log()


def test_a_folder_is_not_taken_for_empty_when_it_cannot_be_listed(many):
    with running_server("--db", many, "--workers=1") as server:
        limit(server.workers()[0], resource.RLIMIT_NOFILE, 3)
        assert len(httpx.get(f"{server.url}/databases", timeout=60).json()["databases"]) == 100


def test_a_worker_that_cannot_be_replaced(library):
    one = [item("SELECT 1", "SELECT 1")]
    with (
        running_server("--db", library, "--workers=1", "--stall-limit-s=0.5") as server,
        httpx.Client(base_url=server.url, timeout=60) as http,
    ):
        assert http.post("/reward", json={"items": one}).status_code == 200
        limit(server.process, resource.RLIMIT_NOFILE, 3)
        server.workers()[0].kill()
        assert is_outage(http.post("/reward", json={"items": one}), "raise `ulimit -n`")
        assert http.get("/readyz").status_code == 503
        limit(server.process, resource.RLIMIT_NOFILE, 256)
        wait_for(lambda: http.get("/readyz").status_code == 200)
        assert http.post("/reward", json={"items": one}).json()["rewards"] == [1.0]


def test_memory_that_the_machine_lacks_is_no_verdict(library):
    with running_server("--db", library, "--workers=1") as server:
        (worker,) = server.workers()
        room = worker.memory_info().vms + 100 * MEGABYTE
        for process in (worker, server.process):  # the server hands its limit down
            limit(process, resource.RLIMIT_DATA, room)
        for items, route in [
            ([item(HUNGRY, "SELECT 200")], "reward"),
            ([item("SELECT 200", HUNGRY)], "reward"),
            ([{"db_id": "library", "gold_sql": HUNGRY}], "audit"),
        ]:
            assert is_outage(post(server, items, route), "give it more memory")
        assert "Cannot allocate memory" in server.log()

        wait_for(lambda: server.metric("workers"))
        for process in (server.process, *server.workers()):
            limit(process, resource.RLIMIT_DATA, resource.RLIM_INFINITY)
        assert post(server, [item(HUNGRY, "SELECT 200")]).json()["rewards"] == [1.0]


def test_a_candidate_over_its_own_budget_is_to_blame_even_on_a_small_machine(library):
    with running_server("--db", library, "--workers=1", "--max-heap-mb=20") as server:
        (worker,) = server.workers()
        limit(worker, resource.RLIMIT_AS, worker.memory_info().vms + 100 * MEGABYTE)
        at_once = "SELECT length(hex(zeroblob(15000000)))"
        reply = post(server, [item("SELECT 200", HUNGRY), item("SELECT 1", at_once)])
        assert [one["status"] for one in reply.json()["results"]] == ["limit", "limit"]
        assert server.workers() == [worker]


def test_a_variant_check_is_not_skipped_for_want_of_memory(tmp_path):
    build(tmp_path / "d.sqlite", "CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2)")
    # Cheap on the real rows, and hungry on a table with none.
    gold = f"SELECT iif(count(*), sum(x), ({HUNGRY})) FROM t"
    with running_server("--db", tmp_path, "--workers=1") as server:
        (worker,) = server.workers()
        for process in (worker, server.process):
            limit(process, resource.RLIMIT_DATA, worker.memory_info().vms + 100 * MEGABYTE)
        assert post(server, [item(gold, "SELECT 3", "d")]).json()["rewards"] == [1.0]
        assert is_outage(post(server, [item(gold, "SELECT 3", "d")], variants=2), "more memory")


def test_no_room_to_build_a_script(tmp_path):
    folder = holding(tmp_path / "served" / "small.sqlite", 1).parent
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    with running_server("--db", folder, "--workers=1", env=env, command=under("-f 512")) as server:
        (folder / "big.sql").write_text("CREATE TABLE t AS SELECT zeroblob(2000000) AS x;")
        assert is_outage(post(server, [item("SELECT 1", "SELECT 1", "big")]), "`ulimit -f`")
        assert "big.sql cannot be built" in server.log()
        reply = post(server, [item("SELECT x FROM t", "SELECT 1", "small")], variants=2)
        assert reply.json()["results"][0]["status"] == "coincidence"

    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(json.dumps({"db_id": "big", "question": "?", "gold_sql": "SELECT 1"}))
    command = [*under("-f 512"), "audit", tasks, "--db", folder]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"error: {folder}/big.sql cannot be built")
    assert not list(tmp_path.glob("**/drafts/*"))


@pytest.mark.parametrize("given", ["served", "served/d.sqlite"])
def test_what_db_names_goes_away_and_comes_back(tmp_path, given):
    folder = holding(tmp_path / "served" / "d.sqlite", 1).parent
    one = [item("SELECT x FROM t", "SELECT 1", "d")]
    with Verifier(tmp_path / given, workers=1) as verifier:
        assert statuses(verifier.reward(one)) == ["match"]
        folder.rename(tmp_path / "away")
        for call in (lambda: verifier.reward(one), verifier.databases):
            with pytest.raises(ServiceError, match=f"{given} has gone"):
                call()
        (tmp_path / "away").rename(folder)
        assert statuses(verifier.reward(one)) == ["match"]
