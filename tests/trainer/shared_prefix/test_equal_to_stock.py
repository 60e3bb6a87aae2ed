"""The shared-prompt path against stock TRL, on the same rollouts."""

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM
from trl import GRPOTrainer, SFTConfig, SFTTrainer

from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer, share_scoring
from tests.trainer.shared_prefix.rollouts import (
    ON_CPU,
    PROMPTS,
    Gradients,
    assert_same_training,
    build,
    on_device,
    passes,
    save_model,
    text,
    train_on_fixed_rollouts,
)

pytestmark = pytest.mark.slow

ACCUMULATED = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4}
EVERYTHING = {"beta": 0.5, "entropy_coef": 0.3, **ACCUMULATED}


def compare(tmp_path, architecture="llama", tied=False, **options):
    model = save_model(tmp_path / "model", architecture, tie_word_embeddings=tied)
    results, tokens = [], []
    for kind in (SharedPromptGRPOTrainer, GRPOTrainer):
        trainer = build(kind, model, tmp_path / "out", **options)
        seen = passes(trainer.model)
        results.append(train_on_fixed_rollouts(trainer))
        tokens.append(sum(count for count, _ in seen))
    # TRL logs a mean of each micro-batch's mean, which moves a little when rows are regrouped.
    regrouped = "gradient_accumulation_steps" in options and "entropy_coef" not in options
    assert_same_training(*results, metrics=["loss"] if regrouped else ["loss", "entropy", "kl"])
    assert tokens[0] < 0.7 * tokens[1]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("options", [ACCUMULATED, EVERYTHING], ids=["plain", "kl-and-entropy"])
def test_each_architecture(tmp_path, architecture, lora, options):
    compare(tmp_path, architecture, lora=lora, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beta": 0.5, **ACCUMULATED},
        {"entropy_coef": 0.3},
        {"temperature": 0.7, "mask_truncated_completions": True},
        {"activation_checkpointing": True},
        {"activation_checkpointing": True, "lora": True},
        {"activation_checkpointing": True, "lora": True, "beta": 0.5},
        {"tied": True, "cast_lm_head_to_fp32": True, "beta": 0.5},
        {"sync_ref_model": True, "ref_model_sync_steps": 1, "beta": 0.5},
        {"pad_to_multiple_of": 16, **ACCUMULATED},
        {"top_entropy_quantile": 0.5, **ACCUMULATED},
        {"num_iterations": 2, "importance_sampling_level": "sequence", **ACCUMULATED},
        {**ACCUMULATED, "gradient_accumulation_steps": 2, "steps_per_generation": 4},
        {**ACCUMULATED, "gradient_accumulation_steps": 3, "steps_per_generation": 4},
        *(
            {"loss_type": kind, **ACCUMULATED}
            for kind in ("grpo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo", "vespo")
        ),
    ],
    ids=lambda options: ",".join(f"{k}={v}" for k, v in options.items() if "per_dev" not in k),
)
def test_each_option(tmp_path, options):
    compare(tmp_path, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"bf16": True, "beta": 0.5},
        {"bf16": True, "lora": True, "activation_checkpointing": True},
        {"dtype": "bfloat16"},
        {"dtype": "bfloat16", "bf16": True, "cast_lm_head_to_fp32": True},
    ],
    ids=lambda options: ",".join(options),
)
def test_bf16_strays_from_fp32_no_further_than_stock_does(tmp_path, options):
    model = save_model(tmp_path / "model", "qwen3", tie_word_embeddings=True)

    def gradient(kind, **changes):
        trainer = build(kind, model, tmp_path, max_steps=1, **options | changes)
        [step] = train_on_fixed_rollouts(trainer)[1]
        return trainer, torch.cat([values.float().flatten() for values in step.values()])

    _, exact = gradient(GRPOTrainer, bf16=False, dtype="float32")
    _, stock = gradient(GRPOTrainer)
    trainer, ours = gradient(SharedPromptGRPOTrainer)
    assert 1e-4 * exact.norm() < (ours - exact).norm() < 2 * (stock - exact).norm()
    assert (ours - exact).norm() < 0.2 * exact.norm()

    del trainer._generate_single_turn
    trainer.top_k = 1
    completions = trainer._generate_single_turn(PROMPTS, None, {}, 1)[0]
    for prompt, tokens in zip(PROMPTS, completions, strict=True):
        logits = trainer.model(on_device([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        # Rounding may pick the second of two that are nearly tied.
        assert (logits.amax(dim=1) - logits[range(len(tokens)), tokens]).max() < 0.2


def test_the_reference_pass_is_shared(tmp_path):
    model = save_model(tmp_path / "model", "llama")
    trainer = build(SharedPromptGRPOTrainer, model, tmp_path, max_steps=1, beta=0.1)
    seen = passes(trainer.ref_model)
    train_on_fixed_rollouts(trainer)
    [(tokens, _)] = seen
    assert tokens < len(PROMPTS[1]) + 16 * 8


@pytest.mark.parametrize(
    "mask", [[[0, 1, 1, 1], [1, 1, 1, 0], [0, 1, 0, 0]], [[0, 1, 0, 0]] * 3], ids=["some", "none"]
)
def test_prompts_of_one_token_and_masked_completions(tmp_path, mask):
    model = save_model(tmp_path / "model", "llama")
    ids, results = on_device([[0, 3, 4, 5], [2, 3, 4, 0], [0, 3, 9, 9]]), []
    for kind in (SharedPromptGRPOTrainer, GRPOTrainer):
        trainer = build(kind, model, tmp_path)
        scores = trainer._get_per_token_logps_and_entropies(
            trainer.model, ids, on_device(mask), 2, compute_entropy=True
        )[:2]
        sum(scores).sum().backward()
        results.append([*scores, *(weights.grad for weights in trainer.model.parameters())])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_an_advantage_for_each_token(tmp_path):
    model, results = save_model(tmp_path / "model", "llama"), []
    for kind in (SharedPromptGRPOTrainer, GRPOTrainer):

        class PerToken(kind):
            def _compute_loss(self, model, inputs):
                weights = on_device(range(inputs["completion_ids"].size(1)))
                advantages = inputs["advantages"][:, None] * weights
                return super()._compute_loss(model, inputs | {"advantages": advantages})

        results.append(train_on_fixed_rollouts(build(PerToken, model, tmp_path)))
    assert_same_training(*results)


@pytest.mark.cpu_only("two processes would need two GPUs")
def test_two_processes(tmp_path, run_module):
    save_model(tmp_path / "model", "qwen2")
    run_module("tests.trainer.shared_prefix.on_two_ranks", tmp_path)
    assert sorted(path.name for path in tmp_path.glob("rank-*")) == ["rank-0", "rank-1"]


@pytest.mark.parametrize(
    ("options", "idle"), [({}, 1), ({"beta": 0.1}, 0), ({"entropy_coef": 1}, 0)]
)
def test_a_prompt_is_computed_once_and_idle_rows_build_no_graph(tmp_path, options, idle):
    model = save_model(tmp_path / "model", "llama")
    trainer = build(SharedPromptGRPOTrainer, model, tmp_path, max_steps=1, **options)
    seen = passes(trainer.model)
    train_on_fixed_rollouts(trainer)
    assert [graph for _, graph in seen] == [True] + [False] * idle
    assert seen[0][0] < len(PROMPTS[1]) + 16 * 8


def test_accumulation_gets_whole_groups(tmp_path):
    model = save_model(tmp_path / "model", "llama")
    trainer = build(SharedPromptGRPOTrainer, model, tmp_path, **ACCUMULATED)
    train_on_fixed_rollouts(trainer)
    assert [len(batch["prompt_ids"].unique(dim=0)) for batch in trainer._buffered_inputs] == [1] * 4


@pytest.mark.parametrize("loss_type", ["nll", "dft"])
def test_sft(tmp_path, loss_type):
    model = save_model(tmp_path / "model", "qwen3")
    answers = [[1, 2, 3], [1, 2], [9]]
    rows = [{"prompt": text(p), "completion": f" {text(a)} "} for p in PROMPTS for a in answers]
    config = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "optim": "sgd"}
    config |= {"use_cpu": ON_CPU, "bf16": False, "logging_steps": 1, "save_strategy": "no"}
    results = []
    for shared in (True, False):
        trainer = SFTTrainer(
            AutoModelForCausalLM.from_pretrained(model),
            SFTConfig(str(tmp_path), max_steps=2, loss_type=loss_type, **config),
            train_dataset=Dataset.from_list(rows),
            callbacks=[gradients := Gradients()],
        )
        assert not shared or share_scoring(trainer)
        seen = passes(trainer.model)
        trainer.train()
        results.append((trainer.state.log_history[:-1], gradients.steps, sum(n for n, _ in seen)))
    assert_same_training(*results, metrics=("loss", "entropy", "mean_token_accuracy"))
    assert results[0][2] < results[1][2] / 2


@pytest.mark.parametrize(
    ("architecture", "options", "reason"),
    [
        ("mistral", {}, "mistral is none of the architectures"),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}, "sliding-window"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "position"),
    ],
)
def test_other_models_train_the_stock_way_and_say_so_once(
    tmp_path, caplog, architecture, options, reason
):
    model = save_model(tmp_path / "model", architecture, **options)
    with caplog.at_level("INFO", "sqlverdict_train"):
        ours = build(SharedPromptGRPOTrainer, model, tmp_path, beta=0.1)
        ours.train()
    assert caplog.text.count("using stock TRL") == 1
    assert reason in caplog.text
    stock = build(GRPOTrainer, model, tmp_path, beta=0.1)
    stock.train()
    assert all(map(torch.equal, ours.model.parameters(), stock.model.parameters()))
