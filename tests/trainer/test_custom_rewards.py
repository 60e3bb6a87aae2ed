"""`reward.custom`: the user's own reward functions."""

import json

import pytest

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds.grading import check_rewards, weighted_rewards
from sqlverdict_train.reports.charts import is_reported, stage_charts
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.rewards.tables import table_overlap
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.trainer.conftest import GOOD_TASKS
from tests.trainer.hooks.training import Training
from tests.trainer.report_runs import write_lines

CODE = """
import numpy, torch

def level(completions, level, scale=1.0, **kwargs):
    return [None if one is None else float(one) * scale for one in level]

async def later(prompts, completions, completion_ids, trainer_state, **kwargs):
    return numpy.full(len(completions), 0.5)

class Constant:
    def __init__(self, value):
        self.value = value
    def __call__(self, completions):
        return torch.full([len(completions)], self.value)

class Later(Constant):
    async def __call__(self, completions, **kwargs):
        return [self.value] * len(completions)

def sql(completions, **kwargs):
    return [True] * len(completions)

def echo(completions, value, **kwargs):
    return eval(value)

def contrary(completions, **kwargs):
    return [-10.0 * ("SELECT" in one[0]["content"]) for one in completions]

three = 3
"""
IN_ECHO = f"mine.py, line {CODE.splitlines().index('    return eval(value)') + 1}"
BATCH = {
    "completions": ["SELECT 1"] * 2,
    "db_id": ["shop"] * 2,
    "gold_sql": [["SELECT 1"], ["SELECT nothing"]],
}


@pytest.fixture
def custom(tmp_path):
    """The override for entries written as `name` or `name, more = keys`."""
    (file := tmp_path / "mine.py").write_text(CODE)

    def override(*entries):
        parts = (entry.partition(",") for entry in entries)
        tables = (f'{{ path = "{file}:{name}"{comma}{rest} }}' for name, comma, rest in parts)
        return f"reward.custom=[{', '.join(tables)}]"

    return override


def test_a_file_is_relative_to_where_it_was_written(tmp_path, monkeypatch):
    (tmp_path / "r.toml").write_text('[reward]\ncustom = ["a.py:f", { path = "pkg.mod:f" }]')
    (cwd := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(cwd)
    paths = [one.path for one in load_recipe("../r.toml").reward.custom]
    assert paths == [f"{tmp_path}/a.py:f", "pkg.mod:f"]
    assert load_recipe("smoke", ["reward.custom=a.py:f"]).reward.custom[0].path == f"{cwd}/a.py:f"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("absent", "it defines no absent"),
        ("three", "cannot be called"),
        ("Constant", "cannot build it from its options.*value"),
        ("level, options = { scal = 2 }", "did you mean scale"),
        ("level, options = { completions = 2 }", "TRL passes completions itself"),
        ("level, weight = inf", "weight"),
        ("level, wieght = 1", "did you mean reward.custom.weight"),
        ("not a name", "expected module:name"),
    ],
)
def test_a_bad_entry_is_explained(custom, entry, message):
    with pytest.raises(InputError, match=message):
        check_rewards(load_recipe("smoke", [custom(entry)]))


def test_each_reward_has_a_name_of_its_own(custom, client):
    def names(*entries):
        rewards = weighted_rewards(load_recipe("smoke", [custom(*entries)]), client)
        return [reward.__name__ for reward, _ in rewards]

    found = names("sql", "level", "level", "later, name = 'level'")
    assert found == ["sql", "sql_2", "level_2", "level_3", "level"]
    with pytest.raises(InputError, match="another reward is named 'sql'"):
        names("level, name = 'sql'")


@pytest.mark.filterwarnings("ignore::sqlverdict_train.rewards.sql.TaskFaultWarning")
@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("1.0", "returned 1.0: return a list"),
        ("None", "returned None"),
        ("{0: 1, 1: 1}", "return a list"),
        ("[1.0]", "1 rewards for 2 completions"),
        ("[1, '1']", "'1' for completion 1"),
        ("numpy.ones((2, 1))", r"\[1.0\] for completion 0"),
        ("[1, 1e999]", "inf for completion 1"),
        ("later(0, 0, 0, 0)", "a coroutine"),
        ("later", "a function: if it makes the reward"),
        ("1 / 0", f"raised ZeroDivisionError.*{IN_ECHO}"),
        ("numpy.linalg.inv([[0]])", f"raised LinAlgError.*{IN_ECHO}"),
        ("__import__('sys').exit(3)", "raised SystemExit: 3"),
    ],
)
def test_a_wrong_return_is_explained(custom, client, value, message):
    recipe = load_recipe("smoke", [custom(f'echo, options = {{ value = "{value}" }}')])
    (first, _), (own, _) = weighted_rewards(recipe, client)
    first(**BATCH)
    with pytest.raises(SqlVerdictError, match=message) as caught:
        own(**BATCH)
    assert "mine.py:echo" in str(caught.value)


def test_mistakes_are_found_before_any_training(prepared, custom, caplog):
    with pytest.raises(InputError, match="it needs 'level', which no training task has"):
        prepared(custom("level"))
    with pytest.raises(InputError, match="1 rewards for 8 completions"):
        prepared(custom('echo, options = { value = "[1]" }'), name="short")
    prepared(custom('echo, options = { value = "1 / 0" }'), name="raises")
    assert any("GRPO is likely to fail" in message for message in caplog.messages)


def test_a_function_that_makes_the_reward_is_called_with_the_options(client):
    options = "{ max_completion_len = 4, soft_punish_cache = 2 }"
    entry = f'{{ path = "trl.rewards:get_soft_overlong_punishment", options = {options} }}'
    (first, _), (own, _) = weighted_rewards(
        load_recipe("smoke", [f"reward.custom={entry}"]), client
    )
    batch = BATCH | {"gold_sql": [["SELECT 1"]] * 2, "completion_ids": [[1], [1] * 5]}
    assert (first(**batch), own(**batch)) == ([1, 1], [0, -1])


@pytest.mark.filterwarnings("ignore::sqlverdict_train.rewards.sql.TaskFaultWarning")
def test_a_run_pays_logs_and_plots_each_and_a_null_stays_neutral(
    prepared, custom, client, tmp_path
):
    # Types differ, the first task lacks the column, and `scores` is one of the server's options.
    own = [{"scores": {"no_sql": 50}}, {"level": 2}, {"level": "2"}, {"level": 2.0}]
    write_lines(tmp_path / "own.jsonl", [a | b for a, b in zip(GOOD_TASKS, own, strict=True)])
    folder = prepared(
        custom(
            "level, weight = 0.5, options = { scale = 3 }",
            "later",
            "Constant, options = { value = 2.0 }, weight = 0",
            "Later, options = { value = 4 }",
        ),
        *("stages=grpo", f"data.train={tmp_path / 'own.jsonl'}", "reward.format_weight=0.2"),
        *("length.sql=true", "grpo.max_steps=1", "grpo.max_completion_length=2"),
        *("grpo.num_generations=2", "hooks.samples.per_step=8"),
    )
    examples = folder.examples("train")
    examples[1]["gold_sql"] = ["SELECT nothing"]  # As if its table had gone since the audit.
    write_lines(folder.tasks("train"), examples)
    (line,) = [one for one in Training(folder, "grpo", client).fit().lines if "reward" in one]
    means = {"sql": -0.2, "sql_format": 0, "soft_length": 0.1, "level": 6}
    means |= {"later": 0.5, "Constant": 2, "Later": 4}
    assert {name: line[f"rewards/{name}/mean"] for name in means} == pytest.approx(means)
    assert line["reward"] == pytest.approx(-0.2 + 0.01 + 0.5 * 6 * 2 / 3 + 0.5 + 4)
    faults = [one for one in read_jsonl(folder.samples) if one["status"] == "gold_error"]
    assert {json.dumps(one["rewards"]) for one in faults} == {json.dumps(dict.fromkeys(means))}
    run = RunReport(folder, wanted=is_reported)
    titles = {chart.title for chart in stage_charts("grpo", run.histories["grpo"], run.recipe)}
    assert titles >= {f"Reward: {name}" for name in means}


def test_a_reward_that_prefers_wrong_answers_is_pointed_out(prepared, custom, client, caplog):
    def right_and_wrong(trainer):
        encode = trainer.processing_class.encode
        answers = [encode(GOOD_TASKS[0]["gold_sql"]), encode("No")]
        trainer._generate_single_turn = lambda prompts, *_: (answers * 4, None, None)

    folder = prepared(
        custom("contrary"), "stages=grpo", "grpo.max_steps=1", "grpo.num_generations=2"
    )
    Training(folder, "grpo", client).fit(change=right_and_wrong)
    assert any("in 1 of 4 groups a wrong answer earned more" in one for one in caplog.messages)


def test_table_overlap_counts_the_tables_that_are_read():
    queries = [
        "WITH o AS (SELECT * FROM Orders) SELECT 1 FROM o JOIN customers",
        "SELECT 'customers' FROM orders -- JOIN customers",
        "SELECT 1 FROM orders, customers, products, order_items",
        "SELECT FROM FROM (",
    ]
    assert table_overlap(queries, [["orders", "customers"]] * 4) == [1, 0.5, 0.5, 0]
    assert table_overlap(queries[:2], ['["orders", "customers"]', None]) == [1, None]
