import json

import httpx
import pytest

from sqlverdict import Client
from sqlverdict.errors import AuthenticationError
from tests.databases import ENDLESS, item
from tests.servers import running_server

GOOD = item("SELECT 1", "SELECT 1.0")


@pytest.fixture(scope="module")
def http(library_server):
    with httpx.Client(base_url=library_server.url, timeout=60) as http:
        yield http


def test_the_reply_of_the_contract(sample_server):
    task = {"db_id": "shop", "gold_sql": "SELECT count(*) FROM customers"}
    sql = "SELECT count(id) FROM customers"
    request = {
        "items": [task | {"sql": sql}, task | {"completion": "I cannot tell."}],
        "compare": "fair",
        "variants": 0,
        "scores": {"mismatch": 0.1},
    }
    assert httpx.post(f"{sample_server}/reward", json=request).json() == {
        "rewards": [1.0, 0.0],
        "results": [
            {"status": "match", "reward": 1.0, "sql": sql, "detail": None},
            {
                "status": "no_sql",
                "reward": 0.0,
                "sql": None,
                "detail": "the completion holds no SQL",
            },
        ],
    }


def test_results_come_in_the_order_of_4096_items(http):
    items = [item(f"SELECT {n % 7}", f"SELECT {n % 5}.0") for n in range(4096)]
    rewards = http.post("/reward", json={"items": items}).json()["rewards"]
    assert rewards == [float(n % 7 == n % 5) for n in range(4096)]


def test_bad_text_affects_its_own_item_alone(http):
    items = [
        GOOD | {field: text}
        for text in ("SELECT '\ud800'", "SELECT 1\0")
        for field in ("sql", "gold_sql", "db_id")
    ]
    items += [GOOD | {"sql": None, "completion": [{"content": "SELECT '\udfff'"}]}, GOOD]
    reply = http.post("/reward", content=json.dumps({"items": items}))
    assert reply.json()["rewards"] == [0.0, None, None] * 2 + [0.0, 1.0]
    # Strict JSON readers refuse a whole reply for one lone surrogate.
    json.dumps(reply.json(), ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "items: Field required"),
        ([GOOD], "must be a JSON object"),
        ({"items": [GOOD, {"db_id": "x", "sql": "1"}]}, "items[1].gold_sql: Field required"),
        ({"items": [GOOD | {"gold_sql": []}]}, "items[0].gold_sql: expected a query"),
        ({"items": [GOOD | {"completion": "x"}]}, "items[0]: give exactly one of"),
        ({"items": [GOOD | {"sql": None}]}, "items[0]: give exactly one of"),
        ({"items": [GOOD | {"sql": 1}]}, "items[0].sql"),
        ({"items": [GOOD | {"ordered": "no"}]}, "items[0].ordered"),
        ({"items": [GOOD | {"orderd": True}]}, "items[0].orderd"),
        ({"items": [GOOD | {"\ud800": True}]}, "items[0]"),
        ({"items": [GOOD | {"x": 1}] * 30}, "[4].x: Extra inputs are not permitted; and 25 more"),
        ({"items": [GOOD], "compare": "exact"}, "compare: Input should be 'fair'"),
        ({"items": [GOOD], "scores": {"gold_error": 0}}, "always null"),
        ({"items": [GOOD], "scores": {"wrong": 0}}, "scores.wrong"),
        ({"items": [GOOD], "scores": {"match": float("nan")}}, "scores.match"),
        (b'{"items": [', "not valid JSON"),
        (b'{"items": ["\xff"]}', "not valid JSON"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_malformed_requests_name_the_item_and_field(http, body, words):
    reply = http.post("/reward", content=body if isinstance(body, bytes) else json.dumps(body))
    assert reply.status_code == 422
    assert words in reply.json()["message"]
    assert reply.json()["detail"][0]["loc"][0] == "body"


def test_health(http):
    assert [http.get(path).json() for path in ("/healthz", "/readyz")] == [{"status": "ok"}] * 2


def test_databases(http):
    assert http.get("/databases").json() == {"databases": ["library"]}
    author, book = http.get("/databases/library").json()["tables"]
    assert author["columns"][1] == {
        "name": "name",
        "type": "TEXT",
        "primary_key": False,
        "not_null": True,
        "samples": ["Ada", "Ben", "Cho"],
    }
    assert book["foreign_keys"] == [
        {"columns": ["author_id"], "table": "author", "references": ["id"]}
    ]
    missing = http.get("/databases/libary")
    assert (missing.status_code, "close names: library" in missing.text) == (404, True)


def test_execute(http):
    def execute(sql, **more):
        return http.post("/execute", json={"db_id": "library", "sql": sql, **more})

    assert execute("SELECT id, x'00ff' AS b, -1e999 AS f FROM book", max_rows=1).json() == {
        "status": "ok",
        "detail": None,
        "columns": ["id", "b", "f"],
        "rows": [[1, "x'00ff'", "-Inf"]],
        "truncated": True,
    }
    assert execute("SELECT id FROM book", max_rows=7).json()["truncated"] is False
    failing = ("DELETE FROM book", "SELECT nothing", ENDLESS)
    assert [execute(sql).json()["status"] for sql in failing] == ["rejected", "error", "timeout"]
    huge = execute("SELECT zeroblob(3000000) FROM book").json()
    assert (huge["status"], "--max-execute-mb" in huge["detail"]) == ("limit", True)
    assert execute("SELECT 1", db_id="absent").status_code == 404


def test_metrics_count_items_by_status(http, library_server):
    names = [f'items_total{{status="{status}"}}' for status in ("match", "error")]
    before = list(map(library_server.metric, names))
    http.post("/reward", json={"items": [GOOD, GOOD, GOOD | {"sql": "SELECT x"}]})
    assert list(map(library_server.metric, names)) == [before[0] + 2, before[1] + 1]
    assert library_server.metric("queued_items") == library_server.metric("queued_bytes") == 0


def test_the_key_guards_every_route_but_the_open_ones(library):
    with running_server("--db", library, env={"SQLVERDICT_API_KEY": "s3cret"}) as server:
        paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
        for header in (None, "Bearer wrong", "s3cret", "Bearer sécret".encode()):
            headers = {"Authorization": header} if header else {}
            let_in = {
                path
                for path, methods in paths.items()
                for method in methods
                if httpx.request(method, server.url + path, headers=headers).status_code != 401
            }
            assert let_in == {"/healthz", "/readyz", "/metrics", "/schema"}
        with Client(server.url, api_key="s3cret") as client:
            assert client.reward([GOOD]).rewards == [1.0]
        with pytest.raises(AuthenticationError, match="SQLVERDICT_API_KEY"):
            Client(server.url).check()
        assert "s3cret" not in server.log()


@pytest.mark.parametrize(
    ("arguments", "warned"),
    [([], False), (["--host=0.0.0.0"], True), (["--host=0.0.0.0", "--api-key=k"], False)],
)
def test_warns_beyond_loopback_without_a_key(library, arguments, warned):
    with running_server("--db", library, "--workers=1", *arguments) as server:
        assert ("no API key" in server.log()) is warned
