"""verl's and ms-swift's rewards, called as those frameworks call them."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from sqlverdict import InputError, ServiceError
from sqlverdict.adapters.swift import SqlVerdict
from sqlverdict.adapters.verl import compute_score
from tests.servers import running_server

GOLD = "SELECT count(*) FROM book"
LABEL = {"db_id": "library", "gold_sql": GOLD}


@pytest.fixture
def verl(library_server):
    def call(reply, label=LABEL, extra_info=None, **reward_kwargs):
        return compute_score(
            data_source="sql",
            solution_str=reply,
            ground_truth=label,
            extra_info=extra_info,
            url=library_server.url,
            **reward_kwargs,
        )

    return call


def test_verl_gets_a_score_and_the_same_keys_every_time(verl):
    options = {"scores": {"mismatch": 0.1}, "reward_router_address": "unused"}
    assert [verl(reply, **options) for reply in (f"```sql\n{GOLD}\n```", "SELECT 1")] == [
        {"score": 1, "acc": 1, "task_fault": 0, "sql_status": "match"},
        {"score": 0.1, "acc": 0, "task_fault": 0, "sql_status": "mismatch"},
    ]


@pytest.mark.parametrize("label", [json.dumps(LABEL), GOLD, [GOLD], {"gold_rows": [[7]]}])
def test_verl_labels(verl, label):
    assert verl(GOLD, label, {"index": 0, "query": "How many?"})["score"] == 1


def test_verl_reads_the_database_and_the_order_from_extra_info(verl):
    gold, backwards = "SELECT id FROM book", "SELECT id FROM book ORDER BY id DESC"
    assert verl(backwards, gold)["score"] == 1
    assert verl(backwards, gold + " ORDER BY id", {"ordered": False})["score"] == 1
    for name in ("db_id", "database"):
        with pytest.raises(InputError, match="unknown_db"):
            verl(gold, gold, {name: "gone"})


def test_verl_calls_from_many_threads(verl):
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(verl, [f"SELECT {n}" for n in range(24)])
    assert [result["score"] for result in results] == [n == 7 for n in range(24)]


def test_verl_raises_at_a_tasks_fault_unless_a_reward_is_chosen(verl, caplog):
    with pytest.raises(InputError, match=r"no such column: lost.*task_fault_reward"):
        verl(GOLD, "SELECT lost")
    paid = verl(GOLD, "SELECT lost", task_fault_reward=0)
    assert paid == {"score": 0, "acc": 0, "task_fault": 1, "sql_status": "gold_error"}
    assert "no such column: lost" in caplog.text


def test_swift_reads_each_rows_columns(library_server, caplog):
    columns = {
        "trainer_state": object(),
        "messages": [[{"role": "user", "content": f"```sql\n{GOLD}\n```"}]] * 4,
        "db_id": ["library", None, "library", "library"],
        "gold_sql": [GOLD, None, None, "SELECT mislaid"],
        "solution": [None, GOLD, json.dumps({"gold_rows": [[7]]}), None],
    }
    completions = [GOLD, "No.", "SELECT 7", GOLD]
    registered = partial(SqlVerdict, url=library_server.url, scores={"no_sql": -1})
    reward = pickle.loads(pickle.dumps(registered(args=None)))
    assert reward(completions, **columns) == [1, -1, 1, None]
    assert "no such column: mislaid" in caplog.text
    assert registered(task_fault_reward=0)(completions, **columns) == [1, -1, 1, 0]
    with pytest.raises(InputError, match=r"row 0: no gold.*it has messages"):
        reward(completions, messages=columns["messages"])


def test_a_misspelt_option_is_an_error(verl):
    for use in (partial(verl, GOLD), SqlVerdict):
        with pytest.raises(InputError, match="varients"):
            use(varients=4)


def test_an_outage_is_never_a_reward(library, monkeypatch):
    with running_server("--db", library, "--workers=1") as server:
        url = server.url
    monkeypatch.setenv("SQLVERDICT_DEADLINE_S", "0.2")
    with pytest.raises(ServiceError):
        compute_score("sql", GOLD, LABEL, url=url, task_fault_reward=0)
    with pytest.raises(ServiceError):
        SqlVerdict(url=url, task_fault_reward=0)([GOLD], gold_sql=[GOLD])


def test_they_load_neither_torch_nor_the_web_framework():
    code = "import sys, sqlverdict.adapters.verl, sqlverdict.adapters.swift; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"torch", "fastapi", "sqlverdict.client"}.intersection(loaded) == {"sqlverdict.client"}
