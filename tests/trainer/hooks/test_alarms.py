"""Warnings, and the stop of a dead run."""

import re
from types import SimpleNamespace

import pytest
from transformers import TrainerState

from sqlverdict.errors import SqlVerdictError
from sqlverdict_train.config import Recipe
from sqlverdict_train.hooks import Run
from sqlverdict_train.hooks.builtin.monitoring import Warnings
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.state import logging_to

FORMAT = "rewards/gsm8k_format/mean"


@pytest.fixture
def warned_at(caplog):
    """The steps, of 250 with the same metrics, at which there is a warning."""

    def steps(logs, stage="grpo", **settings):
        recipe = Recipe.model_validate({"hooks": {"warnings": settings}})
        trainer = SimpleNamespace(state=TrainerState(), is_world_process_zero=lambda: True)
        hook = Warnings(recipe.hooks.warnings)
        hook.run = Run(trainer, SimpleNamespace(recipe=recipe), stage, None)
        for trainer.state.global_step in range(1, 251):
            hook.on_log(None, trainer.state, None, logs=logs)
        return [int(step) for step in re.findall(r"warning at step (\d+)", caplog.text)]

    return steps


@pytest.mark.parametrize(
    ("logs", "settings", "steps"),
    [
        ({"entropy": 0.15, "grad_norm": 3.0, FORMAT: 0.8}, {}, []),
        ({"entropy": None, FORMAT: None}, {}, []),
        ({"entropy": 0.14}, {}, [1]),
        ({"entropy": 0.14}, {"repeat_steps": 99}, [1, 100]),
        ({"entropy": 0.14}, {"entropy_until_step": 200}, [1, 101]),
        ({"entropy": 0.06}, {"min_entropy": 0.02}, []),
        ({"entropy": 0.06}, {"stage": "sft"}, []),
        ({"grad_norm": 3.1}, {}, [1, 101, 201]),
        ({"grad_norm": float("nan")}, {"stage": "sft"}, [1, 101, 201]),
        ({"grad_norm": 3.1}, {"max_grad_norm": 10}, []),
        ({FORMAT: 0.79}, {}, [101, 201]),
        ({FORMAT: 0.79}, {"format_after_step": 220}, [221]),
        ({FORMAT: 0.79}, {"min_format_reward": 0.5}, []),
        ({"entropy": 0.1, "grad_norm": 9}, {"repeat_steps": 1000}, [1, 1]),
    ],
)
def test_a_threshold_warns_in_its_steps_and_does_not_flood(warned_at, logs, settings, steps):
    assert warned_at(logs, **settings) == steps


@pytest.mark.parametrize(("enabled", "count"), [("true", 1), ("false", 0)])
def test_a_real_run_warns_once_even_across_a_resume(grpo, caplog, enabled, count):
    run = grpo(
        f"hooks.warnings={{ enabled = {enabled}, min_entropy = 50, max_grad_norm = 1e-9 }}",
        "grpo.save_steps=1",
    )
    with logging_to(run.folder):
        run.crash_after(1).fit()
    assert len(RunReport(run.folder).state.warnings) == 2 * count
    assert caplog.text.count("under hooks.warnings.min_entropy") == count
    assert caplog.text.count("over hooks.warnings.max_grad_norm") == count


def test_a_dead_run_stops_with_the_reason_and_counts_across_a_resume(stage_of):
    run = stage_of("grpo", "hooks.dead_run.steps=3", "grpo.max_steps=9").crash_after(2)
    with pytest.raises(SqlVerdictError, match=r"step 3: no reward signal for 3 steps") as caught:
        run.fit()
    assert type(caught.value) is SqlVerdictError
    assert "100% no_sql" in str(caught.value)
    assert [line["step"] for line in run.lines] == [1, 2, 3]
    assert not run.folder.model.exists()


def test_the_stop_can_be_switched_off(stage_of):
    assert len(stage_of("grpo", "hooks.dead_run={ enabled = false, steps = 1 }").fit().lines) == 2


def test_a_signal_starts_the_count_again(stage_of):
    def signal_at_step_two(trainer):
        trainer.reward_funcs = [
            lambda trainer_state, **_: [float(trainer_state.global_step == 1)] + [0.0] * 15
        ]

    run = stage_of("grpo", "hooks.dead_run.steps=2", "grpo.max_steps=9", "grpo.logging_steps=9")
    with pytest.raises(SqlVerdictError, match="stopped at step 4"):
        run.fit(change=signal_at_step_two)


def test_a_filter_that_drops_everything_is_named(grpo):
    run = grpo("hooks.dead_run.steps=2", "hooks.filter={ enabled = true, selection_eps = 100 }")
    with pytest.raises(SqlVerdictError, match=r"Loosen \[hooks.filter\]"):
        run.fit()


def test_a_model_that_is_always_right_is_saved_and_not_called_dead(grpo, caplog):
    caplog.set_level("INFO", "sqlverdict_train")
    greedy = ("grpo.top_k=1", "grpo.max_completion_length=24", "grpo.max_steps=9")
    run = grpo("hooks.dead_run.steps=2", *greedy).fit()
    assert run.column("sql/match") == {1: 1.0, 2: 1.0}
    assert run.folder.model.is_dir()
    assert "no more to teach" in caplog.text
