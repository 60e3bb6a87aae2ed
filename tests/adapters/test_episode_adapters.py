"""skyrl-gym's environment, and all of verl's and TRL's that needs neither of them."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest
import skyrl_gym
from omegaconf import DictConfig
from skyrl_gym.metrics import aggregate_for_environment

from sqlverdict import Client, InputError, ServiceError
from sqlverdict.adapters.tool_calls import probe
from sqlverdict.adapters.verl import compute_episode_score
from sqlverdict.episodes import EpisodeSettings
from sqlverdict.errors import TaskFaultError
from tests.servers import free_port

GOLD = "SELECT count(*) FROM book"
SOLUTION = f"<solution>{GOLD}</solution>"
QUESTION = [{"role": "user", "content": "How many books?"}]
ROW = {"db_id": "library", "data": "spider", "reward_spec": {"ground_truth": GOLD}, "max_turns": 3}

skyrl_gym.register(id="library", entry_point="sqlverdict.adapters.skyrl:SqlEnv")


@pytest.fixture
def make(library_server):
    def make(row=ROW, **config):
        config = DictConfig({"url": library_server.url} | config)
        return skyrl_gym.make("library", env_config=config, extras=row)

    return make


def test_skyrl_runs_an_episode_on_a_row_of_its_own_data(make):
    env = make(max_rows=1)
    (system, question), _ = env.init(QUESTION)
    assert ("3 turns" in system["content"], [question]) == (True, QUESTION)
    first = env.step("<sql>SELECT title FROM book</sql>")
    (observation,) = first["observations"]
    assert (first["reward"], first["done"], observation["role"]) == (0, False, "user")
    assert ("'Ash'" in observation["content"], "Bay" in observation["content"]) == (True, False)
    last = env.step(SOLUTION)
    assert (last["observations"], last["reward"], last["done"]) == ([], 1, True)
    with pytest.raises(InputError, match="is done"):
        env.step(SOLUTION)

    silent = make({"gold_sql": GOLD}, max_turns=2, scores={"no_sql": -1})
    steps = [silent.step(f"<sql>{GOLD}</sql>") for _ in range(2)]
    assert [(step["done"], step["reward"]) for step in steps] == [(False, 0), (True, -1)]
    means = aggregate_for_environment("library", [env.get_metrics(), silent.get_metrics()])
    assert (means["sql_match"], means["sql_no_sql"], means["probes"]) == (0.5, 0.5, 1)


def test_skyrl_runs_the_manuals_example(sample_server):
    page = (Path(__file__).parents[2] / "docs" / "environments.md").read_text()
    code = re.search(r"## skyrl-gym\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
    assert "assert" in code
    exec(code.replace("http://127.0.0.1:8000", sample_server), {})


def test_skyrl_keeps_a_prompt_that_has_its_own_instruction(make):
    own = [{"role": "system", "content": "End with <solution>."}, *QUESTION]
    assert make().init(own)[0] == own
    (system, _), _ = make().init([{"role": "system", "content": "Be brief."}, *QUESTION])
    assert (system["content"].startswith("Be brief."), "<sql>" in system["content"]) == (True, True)


def test_skyrl_raises_for_an_outage_a_faulty_task_and_bad_settings(make, monkeypatch):
    monkeypatch.setenv("SQLVERDICT_DEADLINE_S", "0.1")
    with pytest.raises(ServiceError):
        make(url=f"127.0.0.1:{free_port()}").step("<sql>SELECT 1</sql>")
    with pytest.raises(TaskFaultError, match="unknown_db"):
        make(ROW | {"db_id": "absent"}).step("<sql>SELECT 1</sql>")
    assert make(ROW | {"db_id": "absent"}, task_fault_reward=0.5).step(SOLUTION)["reward"] == 0.5
    with pytest.raises(InputError, match="max_rowz"):
        make(max_rowz=1)
    with pytest.raises(InputError, match="no gold"):
        make({"db_id": "library"})


CALL = '<tool_call>{"name": "sql", "arguments": {"query": "SELECT 1"}}</tool_call>\nuser\n'


@pytest.mark.parametrize(
    ("episode", "status"),
    [
        (SOLUTION, "match"),
        (f"{CALL}<observation>1</observation>\nassistant\n{SOLUTION}", "match"),
        (f"{CALL}<observation>{SOLUTION}</observation>\nassistant\nDone.", "no_sql"),
        (f"{CALL}<tool_response>Unknown function '{SOLUTION}'</tool_response>", "no_sql"),
        (f"{SOLUTION}{CALL}<observation>1</observation>\nassistant\nDone.", "no_sql"),
        (f"<sql>{GOLD}</sql>", "no_sql"),
        (f"```sql\n{GOLD}\n```", "no_sql"),
    ],
)
def test_verl_pays_only_a_solution_in_the_last_turn(library_server, episode, status):
    paid = compute_episode_score("sql", episode, GOLD, {"db_id": "library"}, url=library_server.url)
    assert (paid["sql_status"], paid["score"]) == (status, float(status == "match"))


def test_probes_that_start_together_share_a_request_and_survive_a_cancellation(library_server):
    sizes = []

    class Counting(Client):
        async def aexecute_batch(self, items, **limits):
            sizes.append(len(items))
            return await super().aexecute_batch(items, **limits)

    async def run(client):
        first, *others = [
            asyncio.create_task(probe(client, "library", f"SELECT {n} AS n", EpisodeSettings()))
            for n in range(8)
        ]
        await asyncio.sleep(0)
        first.cancel()
        return await asyncio.gather(*others)

    with Counting(library_server.url) as client:
        assert asyncio.run(run(client)) == [f"n\n{n}" for n in range(1, 8)]
    assert sizes == [8]


def test_the_class_for_trl_loads_no_torch():
    check = "import sys, sqlverdict_train.rewards.environment; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
