"""The learning rate and the entropy coefficient."""

import math

import pytest

from sqlverdict_train.config.hooks import EntropySettings
from sqlverdict_train.hooks.builtin.schedules import EntropySchedule
from tests.trainer.hooks.training import same


@pytest.mark.parametrize(
    ("overrides", "floor"), [((), 0.1), (("hooks.learning_rate.floor=0.5",), 0.5)]
)
def test_the_rate_warms_up_then_follows_a_cosine_to_its_floor(stage_of, overrides, floor):
    run = stage_of(
        "sft",
        "sft.max_steps=10",
        "sft.learning_rate=1e-3",
        "hooks.learning_rate={ enabled = true, warmup_steps = 2 }",
        *overrides,
    ).fit()
    cosine = [floor + (1 - floor) * (1 + math.cos(math.pi * at / 8)) / 2 for at in range(8)]
    rates = list(run.column("learning_rate").values())
    assert rates == pytest.approx([1e-3 * share for share in [0, 0.5, *cosine]])
    assert run.trainer.lr_scheduler.get_last_lr()[0] == pytest.approx(1e-3 * floor)


def test_the_schedule_reaches_only_the_stages_that_it_names(grpo):
    on = "hooks.learning_rate.enabled=true"
    assert grpo(on).build().args.lr_scheduler_type == "cosine_with_min_lr"
    assert grpo(on, "hooks.learning_rate.stages=sft").build().args.lr_scheduler_type == "linear"


@pytest.mark.parametrize(
    ("interpolate", "expected"),
    [(False, [None, 0.4, 0.4, 0.4, 0.0, 0.0]), (True, [None, 0.4, 0.3, 0.05, 0.0, 0.0])],
)
def test_a_milestone_holds_or_leads_to_the_next(interpolate, expected):
    settings = EntropySettings(milestones={"10": 0.0, "2": 0.4}, interpolate=interpolate)
    schedule = EntropySchedule(settings)
    assert [schedule.coefficient(step) for step in (1, 2, 4, 9, 10, 99)] == pytest.approx(expected)


def test_a_bonus_that_starts_at_zero_changes_the_loss_at_its_milestone(grpo):
    plain = grpo("grpo.save_steps=1").fit()
    bonus = grpo("grpo.save_steps=1", "hooks.entropy.milestones={ 0 = 0.0, 2 = 0.5 }").fit()
    assert bonus.column("entropy_coef") == {1: 0.0, 2: 0.5}
    assert same(plain.weights(1), bonus.weights(1))
    before, after = plain.lines[1], bonus.lines[1]
    assert after["entropy"] > 0.1
    assert after["loss"] == pytest.approx(before["loss"] - 0.5 * after["entropy"], abs=1e-5)
    assert not same(plain.weights(), bonus.weights())


def test_the_stages_own_coefficient_holds_until_the_first_milestone(grpo):
    run = grpo("grpo.entropy_coef=0.2", "hooks.entropy.milestones.2=0").fit()
    assert run.column("entropy_coef") == {1: 0.2, 2: 0.0}
