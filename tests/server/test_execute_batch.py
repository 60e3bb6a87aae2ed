import asyncio
import itertools

import httpx
import pytest

from sqlverdict import Client, InputError, ServiceError, Verifier
from sqlverdict.messages import Executed
from sqlverdict.workers.reply_size import ReplySize
from tests.databases import LIBRARY, UNSTOPPABLE, build, counting_to
from tests.servers import free_port, running_server

SMALL = {"max_execute_mb": 1, "cpu_floor_s": 0.1}


def query(sql, db_id="library"):
    return {"db_id": db_id, "sql": sql}


def text_of_length(length):
    return query(f"SELECT printf('%.*c', {length}, 'a') AS a")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = build(tmp_path_factory.mktemp("execute") / "library.sqlite", LIBRARY).parent
    sound = (folder / "library.sqlite").read_bytes()
    (folder / "broken.sqlite").write_bytes(sound[:100] + b"\xff" * (len(sound) - 100))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    with running_server("--db", folder, "--max-items=4096", *flags) as server:
        yield server


@pytest.fixture(scope="module", params=["client", "verifier"])
def scorer(request, server, folder):
    is_remote = request.param == "client"
    with Client(server.url) if is_remote else Verifier(folder, workers=1, **SMALL) as scorer:
        yield scorer


def post(server, **body):
    return httpx.post(f"{server.url}/execute", json=body, timeout=60)


def test_each_item_gets_what_it_would_alone(server):
    items = [
        query("SELECT id, x'00ff' FROM book"),
        query("SELECT nope"),
        query("DELETE FROM book"),
        {"db_id": "library", "completion": "```sql\nSELECT 2\n```"},
        {"db_id": "library", "completion": None},
        query("SELECT id, x'00ff' FROM book"),
    ]
    results = post(server, items=items, max_rows=2).json()["results"]
    assert results == [post(server, **item, max_rows=2).json() for item in items]
    assert [one["status"] for one in results] == ["ok", "error", "rejected", "ok", "no_sql", "ok"]
    assert post(server, items=[]).json() == {"results": []}


def test_a_fault_stays_with_its_item(scorer):
    items = [
        query("SELECT 1", "libary"),
        query("SELECT * FROM book", "broken"),
        query(UNSTOPPABLE),
        query("SELECT '\ud800'"),
        text_of_length(2_000_000),
        query("SELECT 1"),
    ]
    unknown, broken, killed, garbled, huge, good = scorer.execute_batch(items)
    assert (unknown.status, "close names: library" in unknown.detail) == ("unknown_db", True)
    assert (broken.status, "broken" in broken.detail) == ("gold_error", True)
    assert (killed.status, huge.status, good.rows) == ("timeout", "limit", [[1]])
    assert garbled.status in ("error", "rejected")


def test_4096_items_fit_and_come_in_order(server):
    items = [query(f"SELECT {number}") for number in range(4097)]
    results = post(server, items=items[:-1]).json()["results"]
    assert [one["rows"] for one in results] == [[[number]] for number in range(4096)]
    assert post(server, items=items).status_code == 413
    with Client(server.url, batch_size=5000) as client:
        assert [one.rows[0][0] for one in client.execute_batch(items)] == list(range(4097))


@pytest.mark.timeout(60)
def test_identical_items_run_once(verifier):
    """Each by itself, they would take many minutes."""
    results = verifier.execute_batch([query(counting_to(1_000_000))] * 4096)
    assert {one.rows[0][0] for one in results} == {1_000_000}


def test_a_full_reply_drops_its_largest_results(server):
    items = [text_of_length(length) for length in (700_000, 10, 400_000, 500_000)]
    reply = post(server, items=items)
    results = reply.json()["results"]
    assert [one["status"] for one in results] == ["limit", "ok", "ok", "ok"]
    assert (results[0]["crowded_out"], "smaller batch" in results[0]["detail"]) == (True, True)
    assert len(reply.content) < 1 << 20
    assert len(post(server, items=[text_of_length(400_000)] * 50).content) < 1 << 20


def test_what_is_dropped_does_not_depend_on_the_order_of_arrival():
    sizes = [600_000, 300_000, 300_000, 300_000, 300_000]
    dropped = set()
    for order in itertools.permutations(range(len(sizes))):
        size, answers = ReplySize(1, [1] * len(sizes)), {}
        for index in order:
            answers[index] = Executed("ok", size_bytes=sizes[index])
            size.trim(answers, index)
        dropped.add(frozenset(index for index in answers if answers[index].crowded_out))
    assert dropped == {frozenset({0, 1})}


def test_python_asks_again_for_what_was_dropped(scorer):
    lengths = [700_000, 10, 700_000, 700_001, 900_000]
    results = scorer.execute_batch(map(text_of_length, lengths))
    assert [len(one.rows[0][0]) for one in results] == lengths


def test_long_cells_are_cut_before_they_are_measured(scorer):
    sql = "SELECT printf('%.*c', 10000000, 'a'), zeroblob(10000000), '李白和杜甫', 123456, NULL"
    cut = [["aaa", "x'000000'", "李白和", 123456, None]]
    assert scorer.execute("library", sql).status == "limit"
    assert scorer.execute("library", sql, max_cell_chars=3).rows == cut
    assert asyncio.run(scorer.aexecute_batch([query(sql)], max_cell_chars=3))[0].rows == cut


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"items": [query("SELECT 1"), {"db_id": "library"}]}, "items[1]: give exactly one"),
        ({"items": [query("SELECT 1") | {"max_rows": 1}]}, "outside any `items`"),
        ({"items": [], "sql": "SELECT 1"}, "sql: Extra inputs"),
        ({"items": "SELECT 1"}, "items: Input should be a valid list"),
        ({"items": [], "max_cell_chars": 0}, "max_cell_chars: Input should be greater"),
    ],
)
def test_a_malformed_batch_is_named(server, body, said):
    reply = post(server, **body)
    assert (reply.status_code, said in reply.json()["message"]) == (422, True), reply.text


def test_an_outage_is_an_error_and_a_bad_item_is_found_before_it():
    with Client(f"127.0.0.1:{free_port()}", deadline_s=0.2) as client:
        with pytest.raises(ServiceError, match="gave no answer"):
            client.execute_batch([query("SELECT 1")])
        with pytest.raises(InputError, match=r"items\[0\].db_id"):
            client.execute_batch([{"sql": "SELECT 1"}])


def test_queries_are_counted_and_both_forms_are_documented(server):
    before = server.metric('queries_total{status="error"}')
    post(server, items=[query("SELECT nope")] * 2)
    post(server, **query("SELECT nope"))
    assert server.metric('queries_total{status="error"}') == before + 3
    document = httpx.get(f"{server.url}/openapi.json").json()
    body = document["paths"]["/execute"]["post"]["requestBody"]["content"]["application/json"]
    names = [form["$ref"].rpartition("/")[2] for form in body["schema"]["oneOf"]]
    assert names == ["ExecuteRequest", "ExecuteBatchRequest"]
    assert {*names, "ExecuteBatchResponse"} <= set(document["components"]["schemas"])
