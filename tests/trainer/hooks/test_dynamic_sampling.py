"""Refilled batches are TRL's own in every other way, and survive a crash and a second process."""

from collections import Counter

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.reports.charts import is_reported, stage_charts
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.storage import read_json, read_jsonl, write_jsonl
from sqlverdict_train.stages.dynamic_sampling import TaskQueue
from tests.trainer.hooks import two_processes
from tests.trainer.hooks.training import custom, probe, same

ON = "hooks.dynamic_sampling.enabled=true"
HOPELESS = "SELECT 'no model writes this'"


def visits(count, has_spread, turns, seed=0, most=7):
    queue = TaskQueue([], seed, most)
    queue.fill(count)
    for _ in range(turns):
        (turn,) = queue.take(1)
        queue.put_back(turn, has_spread(turn[1], int(turn[0])))
        yield turn[1], int(turn[0])


@pytest.mark.parametrize(
    ("most", "epochs"), [(0, range(31)), (3, [0, 2, *range(6, 31, 4)]), (7, [0, 2, 6, 14, 22, 30])]
)
def test_a_task_without_a_spread_comes_back_less_and_less_often(most, epochs):
    seen = [one for one in visits(3, lambda task, _: task > 0, 200, most=most) if one[1] <= 30]
    assert [epoch for task, epoch in seen if task == 0] == list(epochs)
    assert [epoch for task, epoch in seen if task == 1] == list(range(31))


def test_one_spread_ends_the_wait():
    seen = visits(1, lambda _, epoch: epoch == 6, 6)
    assert [epoch for _, epoch in seen] == [0, 2, 6, 7, 9, 13]


def test_each_epoch_and_seed_has_its_own_order_unless_shuffling_is_off():
    def order(seed):
        return [task for task, _ in visits(20, lambda *_: True, 40, seed)]

    assert sorted(order(0)[:20]) == sorted(order(0)[20:]) == list(range(20))
    assert order(0)[:20] != order(0)[20:]
    assert order(0) == order(0) != order(1)
    assert order(None) == [*range(20), *range(20)]


def test_it_cannot_be_combined_with_the_gold_fallback():
    with pytest.raises(InputError, match=r"gold_fallback would teach: turn one off"):
        load_recipe("shop", [ON, "hooks.gold_fallback.enabled=true"])


def with_hopeless_tasks(run):
    """Three tasks in four, whose samples all earn nothing."""
    tasks = run.folder.examples("train")
    hopeless = [task | {"gold_sql": [HOPELESS]} for task in tasks * 3]
    write_jsonl(run.folder.tasks("train"), hopeless + tasks)
    return run


@pytest.fixture
def sparse(grpo):
    shape = ("reward.scores={}", "grpo.per_device_train_batch_size=8")
    shape += ("grpo.temperature=1.2", "grpo.max_completion_length=24", "grpo.learning_rate=1e-5")
    return lambda *overrides: with_hopeless_tasks(grpo(*shape, *overrides))


def test_one_round_in_the_files_order_trains_just_as_trl_does(grpo):
    plain = ("grpo.shuffle_dataset=false", "grpo.max_steps=1", "grpo.beta=0.1")
    stock = grpo(*plain).fit()
    ours = grpo(*plain, ON, "hooks.dynamic_sampling.max_rounds=1").fit()
    (line,), (expected,) = ours.untimed_lines, stock.untimed_lines
    assert expected.pop("stage") == "grpo"
    assert expected["grad_norm"] > 0
    assert {name: line[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("spread_in", ["reward", "accuracy"])
def test_batches_are_refilled_and_the_metrics_cover_every_sample(sparse, spread_in):
    settings = f'{{ enabled = true, max_rounds = 9, spread_in = "{spread_in}" }}'
    options = ("grpo.max_steps=3", "grpo.learning_rate=0.0", custom(probe("Watch")))
    run = sparse(f"hooks.dynamic_sampling={settings}", *options).fit()
    batches = run.hook("Watch").rollouts
    assert [[bool(group.reward_spread) for group in one.groups] for one in batches] == [[1, 1]] * 3
    for group in (group for one in batches for group in one.groups):
        assert all(sample.reward == (sample.status == "match") for sample in group.samples)
        assert group.row["question"] in run.trainer.processing_class.decode(group.prompt_ids)
    assert max(run.column("sampling/groups").values()) > 2
    for line in run.lines:
        assert line["reward"] == pytest.approx(line["sql/match"])
        assert line["rewards/sql/mean"] == pytest.approx(line["sql/match"])
        assert line["sampling/with_spread"] * line["sampling/groups"] >= 2 - 1e-9
    assert Counter(task for _, task, _ in run.trainer._task_history) == Counter(range(16))


def test_a_batch_that_cannot_be_filled_stops_at_the_bound_and_keeps_its_size(sparse):
    # The length reward parts the samples, and is no reason to keep them.
    settings = '{ enabled = true, max_rounds = 2, spread_in = "accuracy" }'
    options = ("grpo.shuffle_dataset=false", "length.sql=true", custom(probe("Watch")))
    run = sparse(f"hooks.dynamic_sampling={settings}", *options).fit()
    assert run.column("sampling/rounds") == {1: 2, 2: 2}
    assert run.column("sampling/with_spread") == {1: 0, 2: 0}
    assert [len(one.groups) for one in run.hook("Watch").rollouts] == [2, 2]
    report = RunReport(run.folder, wanted=is_reported)
    charts = {one.title: one for one in stage_charts("grpo", report.histories["grpo"], {})}
    assert charts["Sampled groups with a spread"].note == "Last: 0.0% at step 2."


@pytest.mark.slow
def test_a_resumed_run_ends_like_an_unbroken_one(sparse):
    options = (ON, "grpo.max_steps=7", "grpo.num_iterations=2", "grpo.save_steps=1")
    unbroken = sparse(*options).fit()
    resumed = sparse(*options).crash_after(1).crash_after(4).fit()
    assert max(unbroken.column("grad_norm").values()) > 0
    assert sum(unbroken.column("sampling/groups").values()) > 16
    assert same(resumed.weights(), unbroken.weights())
    assert resumed.untimed_lines == unbroken.untimed_lines
    assert resumed.trainer._task_history == unbroken.trainer._task_history
    assert read_jsonl(resumed.folder.samples) == read_jsonl(unbroken.folder.samples)


@pytest.mark.slow
@pytest.mark.cpu_only("two processes would need two GPUs")
def test_two_processes_refill_alike_and_resume(sparse, sample_server, run_module, tmp_path):
    # Three groups of four on two processes: the middle one lies across them.
    shape = ("launch.processes=2", "grpo.per_device_train_batch_size=6", "grpo.save_steps=2")
    run = sparse(ON, *shape, "grpo.max_steps=4", custom(probe("Watch")))

    outputs = [tmp_path / "whole", tmp_path / "from-step-2"]
    for output in outputs:
        output.mkdir()
    run_module(two_processes.__name__, run.folder.path, sample_server, *outputs)
    whole, resumed = (read_json(output / "0.json") for output in outputs)
    assert [read_json(output / "1.json") for output in outputs] == [whole, resumed]
    assert whole["group_sizes"] == [[4, 4, 4]] * 4
    assert max(run.column("sampling/rounds").values()) > 1
    assert resumed["completions"] == whole["completions"][2:]
    assert resumed["weights"] == whole["weights"]
