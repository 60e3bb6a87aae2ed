import json
import pickle
import subprocess
import sys
import warnings

import pytest

from sqlverdict import Client
from sqlverdict.errors import InputError, ServiceError, TaskFaultError
from sqlverdict.verdict import Status
from sqlverdict_train.rewards import SqlReward
from sqlverdict_train.rewards.sql import TaskFaultWarning

GOLD = "SELECT count(*) FROM customers"
WRONG = "SELECT -1"
BROKEN = "SELECT nothing FROM nowhere"

pytestmark = pytest.mark.filterwarnings("ignore:SqlReward. tasks with")


def call(reward, completions, gold=GOLD, **keywords):
    size = len(completions)
    return reward(
        completions=completions, db_id=["shop"] * size, gold_sql=[gold] * size, **keywords
    )


def test_it_takes_a_url_and_both_kinds_of_completion(sample_server):
    completions = [f"```sql\n{GOLD}\n```", [{"role": "assistant", "content": GOLD}], WRONG, "No."]
    reward = pickle.loads(pickle.dumps(SqlReward(sample_server, scores={"mismatch": 0.1})))
    assert call(reward, completions) == [1.0, 1.0, 0.1, 0.0]


def test_columns_can_be_renamed(client):
    reward = SqlReward(client, db_column="db", gold_column="query", ordered_column="strict")
    gold = "SELECT id FROM products ORDER BY id"
    rewards = reward(
        completions=[f"{gold} DESC"] * 3,
        db=["shop"] * 3,
        query=[gold] * 3,
        strict=[None, False, True],
    )
    assert rewards == [0.0, 1.0, 0.0]


def test_a_named_column_wins_over_another_spelling(client):
    assert call(SqlReward(client), [GOLD], dbId=[12], **{"Gold SQL": [WRONG]}) == [1.0]


def test_every_status_is_logged_on_every_call(client):
    logged = {}
    call(SqlReward(client), [GOLD, WRONG, WRONG, "No."], log_metric=logged.__setitem__)
    shares = {"sql/match": 0.25, "sql/mismatch": 0.5, "sql/no_sql": 0.25}
    assert logged == {f"sql/{status}": 0.0 for status in Status} | shares


def test_a_broken_task_is_null_whatever_its_neighbours_get(client):
    rewards = SqlReward(client)(
        completions=[GOLD] * 4,
        prompts=["same"] * 4,
        db_id=["shop"] * 4,
        gold_sql=[GOLD, GOLD, BROKEN, BROKEN],
    )
    assert rewards == [1.0, 1.0, None, None]


def faults_told(reward, db_ids, golds):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TaskFaultWarning)
        reward(completions=["No query."] * len(golds), db_id=db_ids, gold_sql=golds)
    return [str(one.message) for one in caught if one.category is TaskFaultWarning]


def test_each_cause_of_a_null_is_told_at_once_and_once(client):
    reward, batch = (
        SqlReward(client),
        (["shopp", "shopp", "shop", "shop"], [GOLD, WRONG, BROKEN, GOLD]),
    )
    unknown, broken = faults_told(reward, *batch)
    assert "'shopp'" in unknown
    assert "close names: shop" in unknown
    assert BROKEN in broken
    assert "syntax error" in broken
    assert faults_told(reward, *batch) == faults_told(reward, ["", "shop"], [[], GOLD]) == []


def test_many_broken_golds_neither_flood_nor_hide_a_database(client):
    golds = [f"SELECT {number} FROM table{number}" for number in range(50)]
    told = faults_told(SqlReward(client), ["shop"] * 49 + ["shopp"], golds)
    assert len(told) == 21
    assert told[-2].endswith("No more gold_error is shown.")
    assert "'shopp'" in told[-1]


def test_a_task_fault_can_raise(client):
    reward = SqlReward(client, on_task_fault="raise")
    assert call(reward, [BROKEN, GOLD]) == [0.0, 1.0]
    with pytest.raises(TaskFaultError, match="syntax error"):
        call(reward, [GOLD], BROKEN)
    with pytest.raises(TaskFaultError, match="close names: shop"):
        reward(completions=[GOLD], db_id=["shopp"], gold_sql=[GOLD])
    with pytest.raises(InputError, match="'warn' or 'raise', not 'stop'"):
        SqlReward(client, on_task_fault="stop")


def test_rows_of_another_kind_get_none_and_are_not_sent(client, items_judged):
    logged, extra, before = {}, {}, items_judged()
    rewards = SqlReward(client)(
        completions=["#### 4", GOLD, "#### 4", WRONG],
        db_id=["", "shop", None, "shop"],
        gold_sql=[[], [GOLD], None, [GOLD]],
        log_metric=logged.__setitem__,
        log_extra=extra.__setitem__,
    )
    assert rewards == [None, 1.0, None, 0.0]
    assert items_judged() - before == 2
    assert (logged["sql/match"], logged["sql/mismatch"]) == (0.5, 0.5)
    assert extra["sql_status"] == [None, "match", None, "mismatch"]
    assert [bool(detail) for detail in extra["sql_detail"]] == [False, False, False, True]


def test_another_kinds_solution_is_no_gold(client):
    label = json.dumps({"db_id": "shop", "gold_sql": GOLD})
    rewards = SqlReward(client)(
        completions=[GOLD] * 3,
        db_id=[None] * 3,
        gold_sql=[[]] * 3,
        solution=["x = 4", "{1, 2}", label],
    )
    assert rewards == [None, None, 1.0]


@pytest.mark.parametrize(
    "others",
    [
        {"solution": ["```python\nprint(1)\n```"]},
        {"database": ["mongo"], "query": ["db.find()"]},
    ],
)
def test_a_row_with_an_empty_database_and_gold_is_not_judged(client, others):
    logged = {}
    columns = {"db_id": [None], "gold_sql": [None], **others}
    assert SqlReward(client)(completions=[GOLD], log_extra=logged.__setitem__, **columns) == [None]
    assert logged["sql_status"] == [None]


def test_a_batch_without_sql_asks_no_server(dead_url):
    reward = SqlReward(Client(dead_url, deadline_s=0.3))
    assert reward(completions=["4"], db_id=[""], gold_sql=[[]]) == [None]


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_expected_rows_stand_in_for_gold_sql(client, spell):
    rows, mixed = spell([[1, "a", None]]), "SELECT 1, 'a', NULL"
    reward = SqlReward(client, rows_column="rows")
    assert reward(completions=[mixed, WRONG], db_id=["shop"] * 2, rows=[rows] * 2) == [1.0, 0.0]
    rewards = SqlReward(client)(
        completions=[mixed, GOLD, "SELECT 1 WHERE 0"],
        db_id=["shop"] * 3,
        gold_sql=[[], [GOLD], None],
        gold_rows=[rows, None, spell([])],
    )
    assert rewards == [1.0, 1.0, 1.0]


def test_an_outage_raises(dead_url):
    with pytest.raises(ServiceError):
        call(SqlReward(Client(dead_url, deadline_s=0.3)), [GOLD])


def test_mistakes_are_explained(client):
    with pytest.raises(InputError, match=r"'gold_sql' and got \['db_id', 'query'\].*gold_column="):
        SqlReward(client)(completions=[GOLD], db_id=["shop"], query=["How many?"])
    with pytest.raises(InputError, match=r"'gold_sql' and got \['answer', 'db_id'\].*gold_column="):
        SqlReward(client)(completions=[GOLD], db_id=["shop"], answer=[GOLD])
    with pytest.raises(InputError, match=r"needs the column 'db'.*db_column="):
        SqlReward(client, db_column="db")(completions=[GOLD], db_id=["shop"], gold_sql=[GOLD])
    with pytest.raises(InputError, match="one value per completion"):
        SqlReward(client)(completions=[GOLD] * 4, db_id="shop", gold_sql=[GOLD] * 4)
    with pytest.raises(InputError, match="'gold_rows' holds text that is not JSON"):
        SqlReward(client)(completions=[GOLD], db_id=["shop"], gold_rows=["[(1, 2)]"])
    with pytest.raises(InputError, match="compair"):
        SqlReward(client, compair="fair")


def test_rewards_commands_and_supervisor_import_no_torch():
    modules = ["rewards", "supervisor.run", "cli.train", "cli.evaluate", "cli.ask"]
    imports = "; ".join(f"import sqlverdict_train.{name}" for name in modules)
    check = "import sys; assert not {'torch', 'transformers', 'trl'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=True)


class Scripted(Client):
    """Sends the real server chosen items in place of a random model's."""

    script = ()

    def reward(self, items, **options):
        items = [{**item, **change} for item, change in zip(items, self.script, strict=True)]
        return super().reward(items, **options)


RIGHT_ITEM, WRONG_ITEM = {"completion": GOLD}, {"completion": WRONG}
NULL_ITEM = {"completion": GOLD, "gold_sql": BROKEN}


@pytest.fixture
def advantages(tiny, sample_server, tmp_path):
    """The advantages that a stock GRPOTrainer gives one group, beside a second reward."""
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    def run(script, other_rewards, **options):
        def tidiness(**_):
            return other_rewards

        client = Scripted(sample_server)
        client.script = script
        trainer = GRPOTrainer(
            model=str(tiny / "model"),
            processing_class=AutoTokenizer.from_pretrained(tiny / "model"),
            reward_funcs=[SqlReward(client), tidiness],
            train_dataset=Dataset.from_list([{"prompt": "Q", "db_id": "shop", "gold_sql": GOLD}]),
            args=GRPOConfig(
                str(tmp_path),
                max_steps=1,
                num_generations=4,
                per_device_train_batch_size=4,
                max_completion_length=2,
                logging_steps=1,
                save_strategy="no",
                use_cpu=True,
                bf16=False,
                **options,
            ),
        )
        with client:
            trainer.train()
        assert trainer.state.log_history[0]["sql/gold_error"] == script.count(NULL_ITEM) / 4
        return list(trainer._logs["advantages"])

    return run


@pytest.mark.slow
@pytest.mark.parametrize("aggregation", ["sum_then_normalize", "normalize_then_sum"])
def test_a_null_beside_another_reward_has_no_advantage(advantages, aggregation):
    script = [RIGHT_ITEM, RIGHT_ITEM, WRONG_ITEM, NULL_ITEM]
    right, _, wrong, null = advantages(script, [1.0] * 4, multi_objective_aggregation=aggregation)
    assert right > 0.1 > -0.1 > wrong
    assert null == pytest.approx(0, abs=1e-5)


@pytest.mark.slow
def test_a_group_of_nulls_is_ranked_by_the_other_reward_alone(advantages):
    result = advantages([NULL_ITEM] * 4, [1.0, 0.0, 0.5, 0.5], scale_rewards="none")
    assert result == pytest.approx([0.5, -0.5, 0, 0])
