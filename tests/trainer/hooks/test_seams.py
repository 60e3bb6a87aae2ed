"""Each private method of TRL that the trainer overrides or calls."""

import pytest
import torch
from trl import GRPOTrainer

from sqlverdict_train.modeling.models import encode
from tests.trainer.hooks.training import custom, probe, same


def test_the_default_hooks_train_exactly_as_trl_does(grpo, taught):
    options = ("share_prompts=false", "grpo.beta=0.1", "grpo.weight_decay=0.1")
    ours = grpo(*options).fit()
    parts = grpo(*options).build()
    stock = GRPOTrainer(
        str(taught.folder.model),
        parts.reward_funcs,
        parts.args,
        train_dataset=parts.train_dataset,
        processing_class=parts.processing_class,
    )
    stock.train()
    assert same(ours.weights(), stock.model.state_dict())
    assert not same(ours.weights(), taught.weights())


def test_hooks_see_the_rows_completions_rewards_and_verdicts_that_trl_used(grpo):
    run = grpo(
        custom(probe("Watch")),
        "length={ sql = true, weight = 0.5, min_words = 5 }",
        "grpo.per_device_train_batch_size=8",
        "grpo.gradient_accumulation_steps=2",
    ).fit()
    batches = run.hook("Watch").rollouts
    assert [rollouts.step for rollouts in batches] == [1, 2]
    tokenizer, settings = run.trainer.processing_class, run.folder.recipe.prompt
    for rollouts, line in zip(batches, run.lines, strict=True):
        assert [len(group.samples) for group in rollouts.groups] == [4] * 4
        assert len({group.row["question"] for group in rollouts.groups}) == 4
        for group in rollouts.groups:
            assert list(group.prompt_ids) == encode(tokenizer, group.row["prompt"], settings)
            task = {name: group.row[name] for name in ("db_id", "gold_sql")}
            items = [task | {"completion": sample.completion} for sample in group.samples]
            verdicts = run.client.reward(items).results
            assert [s.status for s in group.samples] == [verdict.status for verdict in verdicts]
        rewards = [sample.reward for sample in rollouts.samples]
        assert rewards == pytest.approx(
            [s.rewards["sql"] + 0.5 * s.rewards["soft_length"] for s in rollouts.samples]
        )
        assert sum(rewards) / 16 == pytest.approx(line["reward"], abs=1e-6)
    samples = [sample for rollouts in batches for sample in rollouts.samples]
    assert len({sample.status for sample in samples}) > 1
    assert any(sample.detail for sample in samples)


def test_a_sample_that_no_function_scores_has_no_reward_and_no_part_in_the_spread(grpo):
    def use_nulls(trainer):
        trainer.reward_funcs = [lambda completions, **_: [None, 1.0, 1.0, 1.0] * 4]

    run = grpo(custom(probe("Watch")), "grpo.max_steps=1").fit(change=use_nulls)
    group = run.hook("Watch").rollouts[0].groups[0]
    assert [sample.reward for sample in group.samples] == [None, 1.0, 1.0, 1.0]
    assert (group.samples[0].rewards, group.samples[0].status) == ({"sql": None}, None)
    assert group.reward_spread == 0


def test_token_log_probs_are_those_of_the_plain_model_whatever_the_padding(grpo, taught):
    from transformers import AutoModelForCausalLM

    trainer = grpo("grpo.temperature=1.0", "grpo.per_device_train_batch_size=4").build()
    prompts, completions = [[5, 6, 7], [9, 8, 7, 6, 5, 4]], [[30], [31, 32, 33], [40, 41]]
    pairs = [(prompt, completion) for prompt in prompts for completion in completions]
    plain = AutoModelForCausalLM.from_pretrained(taught.folder.model)
    for (prompt, completion), got in zip(pairs, trainer.token_log_probs(pairs), strict=True):
        table = plain(torch.tensor([prompt + completion])).logits[0].log_softmax(-1)
        expected = [
            table[len(prompt) - 1 + at, token].item() for at, token in enumerate(completion)
        ]
        assert got == pytest.approx(expected, abs=1e-4)
