"""The filter's rule, and that what is dropped teaches nothing."""

import pytest
import torch

from sqlverdict_train.config.hooks import FilterSettings
from sqlverdict_train.hooks import Group, Sample
from sqlverdict_train.hooks.builtin.groups import select_groups
from tests.trainer.hooks.training import custom, probe, same

EVERY_TERM = ("grpo.beta=0.5", "grpo.entropy_coef=0.1", "grpo.weight_decay=0.1")


@pytest.mark.parametrize(
    ("spreads", "settings", "kept"),
    [
        ([0.05, 0.6, 0.0, 0.35], {}, {1, 3}),
        ([0.15, 0.6, 0.0, 0.25], {}, {0, 1, 3}),
        ([0.105, 0.895], {}, {1}),  # Reaches the target only thanks to selection_eps.
        ([0.105, 0.895], {"selection_eps": 0.0}, {0, 1}),
        ([0.5, 0.5], {"top_p": 0.5, "selection_eps": 0.0}, {0}),
        ([0.0, 0.0], {}, set()),
        ([0.005, 0.005], {}, set()),
        ([0.0, 0.0], {"include_zero": True}, set()),
        ([0.0, 0.5], {"include_zero": True}, {1}),
        ([0.0, 0.001, 0.5], {"top_p": 1.0}, {1, 2}),
        ([0.0, 0.5], {"top_p": 1.5, "include_zero": True}, {0, 1}),
        ([], {}, set()),
    ],
)
def test_groups_are_taken_highest_first_up_to_the_target(spreads, settings, kept):
    assert select_groups(spreads, FilterSettings(**settings)) == kept


@pytest.mark.parametrize(
    ("rewards", "spread"),
    [([0.0, 1.0], 0.5**0.5), ([0.1] * 7, 0.0), ([None, 0.0, 2.0, 4.0], 2.0), ([None, 1.0], 0.0)],
)
def test_the_spread_is_the_sample_standard_deviation(rewards, spread):
    group = Group({}, [], [Sample("", [], {}, reward) for reward in rewards])
    assert group.reward_spread == pytest.approx(spread, abs=0)


def test_the_recipe_switches_the_filter_on(grpo):
    def four_spreads(trainer):
        rewards = [*(0, 0, 0, 0.05), *(0, 0, 0, 0.6), *(1, 1, 1, 1), *(0, 0, 0, 0.35)]
        trainer.reward_funcs = [lambda completions, **_: rewards]

    run = grpo("hooks.filter.enabled=true", custom(probe("Watch"))).fit(change=four_spreads)
    groups = run.hook("Watch").rollouts[0].groups
    assert [group.dropped for group in groups] == [True, False, True, False]
    assert run.column("filter/kept") == {1: 0.5, 2: 0.5}
    assert all(seconds > 0 for seconds in run.column("time/filter").values())


def _gradient(grpo, taught, *overrides, spoil=()):
    """Of one step. The groups in `spoil` get other completions, of another length."""

    def change(trainer):
        generate = trainer._generate_single_turn

        def spoiled(*arguments, **options):
            completions, *rest = generate(*arguments, **options)
            rows = enumerate(completions)
            return [[7, 8, 9 + at] if at // 4 in spoil else ids for at, ids in rows], *rest

        trainer._generate_single_turn = spoiled
        trainer.reward_funcs = [lambda completions, **_: [0.0, 1.0, 0.5, 0.2] * 4]
        # Away from the reference, so that the KL term has a gradient.
        with torch.no_grad():
            for parameter in trainer.model.parameters():
                parameter += 0.01 * parameter.requires_grad

    run = grpo("grpo.max_steps=1", "grpo.max_grad_norm=0.0", *overrides).fit(change=change)
    return run.hook("Watch").gradients[0], run.lines[0]


@pytest.mark.parametrize(
    "overrides",
    [
        (),
        ("grpo.loss_type=grpo", "lora.enabled=true"),
        ("grpo.per_device_train_batch_size=4", "grpo.gradient_accumulation_steps=4"),
    ],
    ids=["plain", "lora", "accumulation"],
)
def test_nothing_in_a_dropped_group_reaches_the_gradient(grpo, taught, overrides):
    dropping = (*EVERY_TERM, *overrides, custom(probe("Drop", "{groups=[0, 2]}"), probe("Watch")))
    gradient, line = _gradient(grpo, taught, *dropping)
    spoiled, _ = _gradient(grpo, taught, *dropping, spoil=[0, 2])
    control, _ = _gradient(grpo, taught, *dropping, spoil=[1])
    assert line["kl"] > 0
    assert (spoiled - gradient).norm() < 1e-4 * gradient.norm()
    assert (control - gradient).norm() > 0.1 * gradient.norm()


def test_the_kept_groups_are_not_diluted_by_the_dropped(grpo, taught):
    def part(dropped, *overrides):
        hooks = custom(probe("Drop", f"{{groups={dropped}}}"), probe("Watch"))
        return _gradient(grpo, taught, "grpo.beta=0.5", hooks, *overrides, spoil=range(4))

    # All groups have as many tokens, so the whole's gradient is the mean of its halves'.
    (whole, _), (first, line), (second, _) = part([]), part([0, 1]), part([2, 3])
    assert ((first + second) / 2 - whole).norm() < 1e-4 * whole.norm()

    # Nor are their metrics, by micro-batches that are left without a token.
    _, pieces = part(
        [0, 1], "grpo.per_device_train_batch_size=4", "grpo.gradient_accumulation_steps=4"
    )
    assert pieces["entropy"] == pytest.approx(line["entropy"], rel=0.3)


@pytest.mark.parametrize("batch", [16, 8])
def test_an_empty_step_moves_no_weight_and_the_next_one_does(grpo, batch, caplog):
    run = grpo(
        *EVERY_TERM,
        custom(probe("Drop", "{groups=[0, 1, 2, 3], steps=[2]}")),
        f"grpo.per_device_train_batch_size={batch}",
        f"grpo.gradient_accumulation_steps={16 // batch}",
        "grpo.max_steps=3",
        "grpo.save_steps=1",
    ).fit()
    assert same(run.weights(1), run.weights(2))
    assert not same(run.weights(2), run.weights())
    assert run.column("filter/kept") == {1: 1, 2: 0, 3: 1}
    assert run.column("entropy")[2] is None
    assert "entropy is 0," not in caplog.text
