"""The same last turn earns the same through every framework."""

import json

import pytest
from websockets.sync.client import connect

from sqlverdict import InputError
from sqlverdict.adapters.skyrl import SqlEnv
from sqlverdict.adapters.verl import compute_episode_score
from sqlverdict_train.rewards.environment import EpisodeReward

GOLD = "SELECT count(*) FROM book"
TASK = {"db_id": "library", "gold_sql": GOLD}


def through_ws(url, turn, **options):
    task = TASK | options | {"question": "How many?", "max_turns": 1}
    with connect(url.replace("http", "ws") + "/ws", proxy=None) as socket:
        for message in ({"type": "reset", "data": task}, {"type": "step", "data": {"text": turn}}):
            socket.send(json.dumps(message))
            if (reply := json.loads(socket.recv()))["type"] == "error":
                raise InputError(reply["data"]["message"])
    return reply["data"]["reward"]


def through_skyrl(url, turn, **options):
    return SqlEnv(extras=TASK, url=url, max_turns=1, **options).step(turn)["reward"]


def through_verl(url, turn, **options):
    return compute_episode_score("", turn, TASK, url=url, **options)["score"]


def through_trl(url, turn, **options):
    columns = {name: [value] for name, value in TASK.items()}
    return EpisodeReward(url, **options)([[{"role": "assistant", "content": turn}]], **columns)[0]


@pytest.mark.parametrize("pay", [through_ws, through_skyrl, through_verl, through_trl])
def test_only_the_query_in_the_solution_is_paid(library_server, pay):
    turns = {
        f"<solution>{GOLD}</solution>": 1,
        f"<sql>{GOLD}</sql><solution></solution>": 0,
        f"```sql\n{GOLD}\n```\n<solution>See the query above.</solution>": 0,
        f"<solution>SELECT 0</solution><answer>{GOLD}</answer>": 0,
    }
    assert {turn: pay(library_server.url, turn) for turn in turns} == turns
    with pytest.raises(InputError, match="an episode ends with <solution>"):
        pay(library_server.url, "", answer_in="<answer>")
