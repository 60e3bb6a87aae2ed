"""The frameworks' routes, called with the bodies that each framework sends."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import httpx
import pytest

from sqlverdict import Status
from tests.databases import holding
from tests.servers import running_server

GOLD = "SELECT count(*) FROM book"
LABEL = {"db_id": "library", "gold_sql": GOLD}
BROKEN = {"db_id": "library", "gold_sql": "SELECT absent"}
PROMPT = f"<|user|>\nLike this:\n```sql\n{GOLD}\n```\nHow  many?<|end|>\n<|assistant|>\n"
ROUTES = ["/openrlhf", "/slime", "/verify"]


def message(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": "m", "type": "message", "role": "assistant", "content": content}


def body(route, reply, label=LABEL):
    if route == "/openrlhf":
        query = f"<s>{PROMPT.replace('  ', ' ')}{reply}<|im_end|>[PAD]"
        return {"query": [query], "prompts": [PROMPT], "labels": [json.dumps(label)]}
    if route == "/slime":
        prompt = [{"role": "user", "content": PROMPT}]
        return {"prompt": prompt, "response": reply + "<turn|>", "label": label}
    response = {"id": "r", "output": [message(reply)]}
    return {"responses_create_params": {"input": PROMPT}, "response": response} | label


def reward(http, route, reply, label=LABEL, options=""):
    answer = http.post(route + options, json=body(route, reply, label)).raise_for_status().json()
    return answer if route == "/slime" else answer["reward" if route == "/verify" else "rewards"]


@pytest.fixture(scope="module")
def http(library_server):
    with httpx.Client(base_url=library_server.url, timeout=60) as http:
        yield http


@pytest.fixture(scope="module")
def strict_server(library, tmp_path_factory):
    """Two databases, a key, default options and small limits."""
    other = holding(tmp_path_factory.mktemp("other") / "other.sqlite", 1)
    flags = ["--workers=1", "--api-key=a:b/c", "--max-items=2", "--max-body-values=200"]
    flags += ["--framework-options=scores.mismatch=0.1&scores.no_sql=-1"]
    with running_server("--db", library, "--db", other, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def strict(strict_server):
    with httpx.Client(base_url=strict_server.url, auth=("key", "a:b/c"), timeout=60) as http:
        yield http


@pytest.mark.parametrize("route", ROUTES)
def test_the_rewards_are_those_of_the_reward_route(http, route):
    replies = [
        "SELECT count(id) FROM book",
        "SELECT 7",
        "SELECT id FROM book",
        "SELECT x",
        "No.",
        "",
    ]
    options = {"variants": 4, "scores": {"error": -1, "coincidence": 0.5, "mismatch": 0.1}}
    query = "?variants=4&scores.error=-1&scores.coincidence=0.5&scores.mismatch=0.1"
    items = [LABEL | {"completion": reply} for reply in replies]
    expected = http.post("/reward", json={"items": items} | options).json()["rewards"]
    assert [reward(http, route, reply, options=query) for reply in replies] == expected
    assert expected == [1, 0.5, 0.1, -1, 0, 0]


@pytest.mark.parametrize("route", ROUTES)
def test_gold_rows_and_the_only_database(http, route):
    assert reward(http, route, GOLD, {"gold_rows": [[7]]}) == 1
    assert reward(http, route, GOLD, {"gold_rows": [[8]]}) == 0
    assert reward(http, route, GOLD, {"SQL": "SELECT 7"}) == 1


def test_openrlhf_gets_numbers_for_one_sample_and_lists_for_more(http):
    right, wrong = body("/openrlhf", GOLD), body("/openrlhf", "SELECT 1")
    logs = {f"sql_{status}": 0 for status in Status}
    assert http.post("/openrlhf?scores.mismatch=-1", json=wrong).json() == {
        "rewards": -1,
        "scores": 0,
        "extra_logs": logs | {"sql_mismatch": 1},
    }
    both = http.post("/openrlhf", json={name: wrong[name] + right[name] for name in right}).json()
    assert both["rewards"] == both["scores"] == both["extra_logs"]["sql_match"] == [0, 1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"prompts": ["Another prompt."]}, "query[0]: prompts[0] is not in it"),
        ({"prompts": []}, "equally long"),
        ({"prompts": None}, "prompts"),
        ({"labels": [""]}, "labels[0]: no gold"),
        ({"labels": [{"\ud800": 1}]}, "labels[0]: no gold"),
    ],
)
def test_openrlhf_is_refused_rather_than_guessed_at(http, change, words):
    reply = http.post("/openrlhf", content=json.dumps(body("/openrlhf", "No.") | change))
    assert reply.status_code == 422
    assert words in reply.json()["message"]


@pytest.mark.parametrize("route", ["/openrlhf", "/slime"])
@pytest.mark.parametrize(
    ("label", "status"), [(BROKEN, "gold_error"), (LABEL | {"db_id": "gone"}, "unknown_db")]
)
def test_a_tasks_fault_is_refused_unless_a_reward_is_chosen(
    library_server, http, route, label, status
):
    for reply in (GOLD, "No."):
        refusal = http.post(route, json=body(route, reply, label))
        assert refusal.status_code == 409
        assert re.search(f"{status}.*task_fault_reward", refusal.json()["detail"])
        assert reward(http, route, reply, label, "?task_fault_reward=0.25") == 0.25
    assert len(re.findall(f"{status}.*paid task_fault_reward=0.25", library_server.log())) == 1


def test_nemo_gym_masks_a_tasks_fault(library_server, http):
    rows = [body("/verify", GOLD, BROKEN), body("/verify", GOLD), body("/verify", "No.")]
    replies = [http.post("/verify", json=row).json() for row in rows]
    assert [(one["reward"], one["mask_sample"], one["failure_kind"]) for one in replies] == [
        (0, True, "sqlverdict:gold_error"),
        (1, False, None),
        (0, False, None),
    ]
    assert "no such column: absent" in replies[0]["failure_reason"]
    assert "'SELECT absent' on 'library'; masked" in library_server.log()
    summary = http.post("/aggregate_metrics", json={"verify_responses": replies}).json()
    assert summary["key_metrics"] == {"masked": 1, "mean/reward": 0.5, "accuracy": 0.5}


def test_nemo_gym_gets_its_row_back_and_only_the_last_message_is_judged(http):
    right = f"```sql\n{GOLD}\n```"
    row = body("/verify", "", {"db_id": "library", "gt_sql": GOLD, "id": 3, "reward": 9})
    row["response"]["output"] = [
        message(right),
        message("SELECT 1"),
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": right}]},
        {"type": "function_call_output", "output": right},
        {"role": "user", "content": right},
    ]
    reply = http.post("/ng-rollout/0-1/verify", json=row).json()
    assert {name: reply[name] for name in row} == row | {"reward": 0}
    assert (reply["sql_status"], reply["extracted_sql"]) == ("mismatch", "SELECT 1")
    row["response"]["output"] = []
    assert http.post("/verify", json=row).json()["sql_status"] == "no_sql"


def test_a_row_nested_as_deeply_as_can_be_read_is_echoed(http):
    start = json.dumps(body("/verify", GOLD))[:-1]
    rows = (f'{start}, "x": {"[" * depth}{"]" * depth}}}' for depth in range(940, 1000))
    assert {http.post("/verify", content=row).status_code for row in rows} <= {200, 422}


@pytest.mark.parametrize("route", ["/seed_session", "/close_session", "/ng-rollout/0/seed_session"])
def test_nemo_gyms_sessions(http, route):
    assert http.post(route, json=body("/verify", "")).json() == {}
    session = {"resources_session_id": "s"}
    assert http.post(route, json=session | {"task_data": LABEL}).json() == session


@pytest.mark.parametrize("route", ROUTES)
def test_the_address_adds_to_the_servers_options(strict, route):
    assert reward(strict, route, "SELECT 1") == 0.1
    assert reward(strict, route, "SELECT 1", options="?scores.mismatch=0.2") == 0.2
    assert reward(strict, route, "No.", options="?scores.mismatch=0.2") == -1
    misspelt = strict.post(f"{route}?varients=4", json=body(route, GOLD))
    assert (misspelt.status_code, "varients" in misspelt.json()["message"]) == (422, True)


@pytest.mark.parametrize("route", ROUTES)
def test_no_database_is_guessed_among_several(strict, route):
    reply = strict.post(route, json=body(route, GOLD, {"gold_sql": GOLD}))
    assert (reply.status_code, "has 2 databases" in reply.text) == (422, True)


def test_the_key_may_be_the_password_in_the_address(strict_server, strict):
    url, sample = strict_server.url, body("/slime", GOLD)
    assert httpx.post(url.replace("//", "//key:a%3Ab%2Fc@") + "/slime", json=sample).json() == 1
    for header in ("Basic a2V5Ondyb25n", "Basic", "Basic a", "Basic é".encode(), "Token a:b/c"):
        refusal = strict.post("/slime", json=sample, auth=None, headers={"Authorization": header})
        assert refusal.status_code == 401
    for route in ("/close_session", "/aggregate_metrics", "/ng-rollout/0/verify"):
        assert strict.post(route, json={}, auth=None).status_code == 401


def test_limits_and_metrics_are_shared(strict_server, strict):
    three = {name: values * 3 for name, values in body("/openrlhf", GOLD).items()}
    assert "--max-items" in strict.post("/openrlhf", json=three).json()["detail"]
    wide = body("/slime", GOLD, json.dumps(LABEL | {"more": [0] * 200}))
    assert "--max-body-values" in strict.post("/slime", json=wide).json()["detail"]
    names = ('items_total{status="match"}', "reward_seconds_count")
    before = [strict_server.metric(name) for name in names]
    assert [reward(strict, route, GOLD) for route in ROUTES] == [1, 1, 1]
    assert [strict_server.metric(name) - 3 for name in names] == before
    assert strict_server.metric("queued_items") == strict_server.metric("queued_bytes") == 0


def test_the_curl_call_in_the_manual(sample_server):
    page = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text()
    call, shown = re.search(r"```sh\n(curl.*?)```\n+```json\n(.*?)```", page, re.DOTALL).groups()
    command = shlex.split(call.replace("http://127.0.0.1:8000", sample_server).replace("\\\n", ""))
    assert json.loads(subprocess.check_output(command)) == json.loads(shown)
