"""Collapse detection, on a model that reads its prompt and on one that cannot."""

import math

import pytest
import torch

from sqlverdict_train.hooks.builtin.mutual_information import dependence, reasoning_span
from tests.trainer.hooks.training import custom, probe

EVERY_STEP = "hooks.mutual_information={ enabled = true, every_steps = 1 }"
ONE_STEP = ("grpo.max_steps=1", "grpo.temperature=1.0", "grpo.max_completion_length=16")


def test_the_estimate_and_the_accuracy_follow_their_definitions():
    chances = torch.tensor([[0.6, 0.2, 0.1], [0.5, 0.1, 0.3]], dtype=torch.float64)
    measured = dependence(chances.log(), [0, 2])
    assert measured.estimate == pytest.approx((math.log(0.6 / 0.3) + math.log(0.3 / 0.3)) / 2)
    assert measured.retrieval_accuracy == 0.5


@pytest.mark.parametrize(
    ("tokens", "scored"),
    [
        ("<|think|>|a|b|</|think>|SQL", "a|b"),
        ("a|b|</think>|SQL", "a|b"),
        ("So|<reasoning>|a|</reasoning>|4", "a"),
        ("<think>|\n|</think>|SQL", "<think>|\n|</think>|SQL"),
        ("<think>|cut|short", "<think>|cut|short"),
        ("SELECT| 1", "SELECT| 1"),
    ],
)
def test_the_reasoning_is_scored_if_there_is_any(tokens, scored):
    pieces = tokens.split("|")
    span = reasoning_span(range(len(pieces)), lambda ids: "".join(pieces[at] for at in ids))
    assert "|".join(pieces[span]) == scored


def test_a_model_that_reads_its_prompt_is_well_above_chance(grpo, caplog):
    (line,) = grpo(EVERY_STEP, *ONE_STEP).fit().lines
    assert line["mi/chance"] == 0.25
    assert line["mi/retrieval_accuracy"] > 0.7
    assert 0.05 < line["mi/estimate"] <= math.log(4)
    assert line["time/mutual_information"] > 0
    assert "stopped reading" not in caplog.text


def test_a_model_that_ignores_its_prompt_is_at_chance_with_normal_entropy(grpo, caplog):
    def blind(trainer):
        for layer in trainer.model.model.layers:  # Each token now sees only itself.
            layer.self_attn.o_proj.weight.data.zero_()

    (line,) = grpo(EVERY_STEP, *ONE_STEP).fit(change=blind).lines
    assert line["mi/estimate"] == pytest.approx(0, abs=1e-5)
    assert line["mi/retrieval_accuracy"] == pytest.approx(0.25)
    assert line["entropy"] > 0.5
    assert "stopped reading its input" in caplog.text


def test_it_is_measured_before_filtering_on_the_set_number_of_samples(grpo):
    scored = []

    def count(trainer):
        score = trainer.token_log_probs
        trainer.token_log_probs = lambda pairs: scored.append(len(pairs)) or score(pairs)

    run = grpo(
        "hooks.mutual_information={ enabled = true, every_steps = 2, samples = 5 }",
        "hooks.filter={ enabled = true, selection_eps = 100 }",
        "grpo.max_steps=4",
    ).fit(change=count)
    assert set(run.column("filter/kept").values()) == {0}
    assert list(run.column("mi/estimate")) == [2, 4]
    assert scored == [5 * 4, 5 * 4]


def test_it_is_still_measured_where_one_batch_feeds_two_steps(grpo):
    run = grpo(
        "hooks.mutual_information={ enabled = true, every_steps = 2 }",
        custom(probe("Watch")),
        "grpo.num_iterations=2",
        "grpo.max_steps=4",
    ).fit()
    assert [rollouts.step for rollouts in run.hook("Watch").rollouts] == [1, 3]
    assert list(run.column("mi/estimate")) == [3]


def test_one_prompt_gives_one_explanation_and_no_number(grpo, caplog):
    run = grpo(EVERY_STEP, "grpo.per_device_train_batch_size=4").fit()
    assert run.column("mi/estimate") == {}
    assert caplog.text.count("needs two different prompts") == 1
