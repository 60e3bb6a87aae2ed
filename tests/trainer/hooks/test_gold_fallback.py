"""A group without a right sample is taught its gold answer."""

import json

import pytest
import torch

from sqlverdict_train.kinds.sets import sft_target
from tests.trainer.hooks.training import custom, probe

ON = ("hooks.gold_fallback={ enabled = true, advantage = 3.0 }", custom(probe("Watch")))
LONG_ENOUGH = "grpo.max_completion_length=24"
ACCUMULATED = ("grpo.per_device_train_batch_size=4", "grpo.gradient_accumulation_steps=4")


def always_wrong(trainer):
    trainer._generate_single_turn = lambda prompts, *_: ([[7, 8]] * len(prompts), None, None)


def wrong_with_vllms_top_k(trainer):
    def rollouts(prompts, *_):
        return [[7, 8]] * len(prompts), None, [[[7, 9], [8]]] * len(prompts)

    trainer._generate_single_turn = rollouts


def wrong_after_a_tool(trainer):
    always_wrong(trainer)
    generate = trainer._generate

    def with_tool_mask(prompts):
        prompt_ids, completion_ids, _, *rest = generate(prompts)
        return prompt_ids, completion_ids, [[0, 1]] * len(prompts), *rest

    trainer._generate = with_tool_mask


@pytest.mark.parametrize(
    ("overrides", "wrong"),
    [
        ((), always_wrong),
        (("share_prompts=false", "hooks.filter.enabled=true"), always_wrong),
        (("grpo.beta=0.5", "grpo.num_iterations=2", *ACCUMULATED), always_wrong),
        (ACCUMULATED, wrong_with_vllms_top_k),
        (("share_prompts=false", "grpo.beta=0.5"), wrong_with_vllms_top_k),
        (ACCUMULATED, wrong_after_a_tool),
    ],
    ids=["plain", "stock-and-filter", "kl-and-old-scores", "top-k", "top-k-stock", "tool-mask"],
)
def test_the_gradient_is_that_of_supervised_learning(stage_of, overrides, wrong):
    options = ("grpo.max_steps=1", "grpo.max_grad_norm=0.0", "grpo.temperature=1.0", LONG_ENOUGH)
    run = stage_of("grpo", *ON, *options, *overrides)
    model = run.build().model.cpu()
    watch = run.fit(change=wrong).hook("Watch")

    tokenizer, total, count = run.trainer.processing_class, 0, 0
    for group in watch.rollouts[0].groups:
        answer = tokenizer.encode(sft_target(group.row)[0]["content"] + tokenizer.eos_token)
        labels = torch.tensor([[-100] * len(group.prompt_ids) + answer])
        tokens = torch.tensor([[*group.prompt_ids, *answer]])
        total += model(tokens, labels=labels).loss * len(answer)
        count += len(answer)
    (3 * total / count).backward()
    wanted = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert (watch.gradients[0].cpu() - wanted).norm() < 1e-4 * wanted.norm()
    [line] = run.lines
    assert (line["gold_fallback/taught"], line["sql/match"]) == (1, 0)


def test_only_groups_without_a_match_are_taught(grpo):
    def spoil_some(trainer):
        generate = trainer._generate_single_turn

        def spoiled(*arguments):
            rows = enumerate(generate(*arguments)[0])
            return [[7, 8] if at < 7 else tokens for at, tokens in rows], None, None

        trainer._generate_single_turn = spoiled

    run = grpo(*ON, LONG_ENOUGH, "grpo.max_steps=1", "grpo.top_k=1").fit(change=spoil_some)
    groups = run.hook("Watch").rollouts[0].groups
    assert [sum(s.status == "match" for s in group.samples) for group in groups] == [0, 1, 4, 4]
    assert [group.lesson is not None for group in groups] == [True, False, False, False]


def test_with_trls_sampler_a_whole_stage_follows_stock_trls(grpo):
    options = (*ON, LONG_ENOUGH, "grpo.max_steps=4")
    ours = grpo(*options, "grpo.cache_implementation=dynamic").fit()
    stock = grpo(*options, "share_prompts=false").fit()
    assert ours.trainer._scoring
    assert any(0 < share < 1 for share in stock.column("gold_fallback/taught").values())
    for name in ("reward", "completions/mean_length", "grad_norm"):
        assert ours.column(name) == pytest.approx(stock.column(name), rel=1e-3)


def test_a_run_that_is_being_taught_is_not_dead(stage_of):
    run = stage_of("grpo", *ON, LONG_ENOUGH, "hooks.dead_run.steps=1").fit(change=always_wrong)
    assert run.column("gold_fallback/taught") == {1: 1, 2: 1}


def test_a_gold_that_would_not_fit_is_not_taught(stage_of):
    run = stage_of("grpo", *ON, "grpo.max_completion_length=3").fit(change=always_wrong)
    assert run.column("gold_fallback/taught") == {1: 0, 2: 0}


def test_a_task_with_only_rows_has_nothing_to_teach(stage_of, tmp_path):
    tasks = [{"db_id": "shop", "question": f"{n}?", "gold_rows": [[n]]} for n in range(1, 5)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    run = stage_of("grpo", *ON, LONG_ENOUGH, f"data.train={tmp_path / 'rows.jsonl'}")
    assert run.fit(change=always_wrong).column("gold_fallback/taught") == {1: 0, 2: 0}


def test_the_lesson_is_what_the_template_gives_sft(stage_of):
    def think_first(trainer):
        always_wrong(trainer)
        tokenizer = trainer.processing_class
        tokenizer.chat_template = tokenizer.chat_template.replace(
            "message.content + eos_token", "'count' + message.content + eos_token + '\\n'"
        )

    run = stage_of("grpo", *ON, LONG_ENOUGH, "grpo.max_steps=1").fit(change=think_first)
    for group in run.hook("Watch").rollouts[0].groups:
        taught = run.trainer.processing_class.decode(group.lesson.completion_ids)
        assert taught == f"count{sft_target(group.row)[0]['content']}<end>"
