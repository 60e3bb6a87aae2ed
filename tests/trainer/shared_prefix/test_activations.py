"""The training pass takes generation's products, and still gives stock TRL's gradients."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from trl import GRPOTrainer

from sqlverdict_train.modeling.shared_prefix import activations
from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer
from tests.trainer.shared_prefix.rollouts import (
    PROMPTS,
    Gradients,
    assert_same_training,
    build,
    save_model,
)

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only("a GPU keeps no activations")]

ACCUMULATED = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4}


def compare(tmp_path, architecture="llama", after=lambda trainer, rows: rows, **options):
    """Stock TRL trains on the samples that ours drew."""
    model, drawn, results = save_model(tmp_path / "model", architecture), [], []
    ours, stock = (
        build(kind, model, tmp_path, **options) for kind in (SharedPromptGRPOTrainer, GRPOTrainer)
    )
    generate = ours._generate_single_turn

    def draw(*arguments):
        with torch.random.fork_rng():  # So that both shuffle alike.
            drawn.append(generate(*arguments)[0])
        return after(ours, drawn[-1]), None, None

    ours._generate_single_turn = draw
    stock._generate_single_turn = lambda *_: (after(stock, drawn.pop(0)), None, None)
    for trainer in (ours, stock):
        trainer.add_callback(gradients := Gradients())
        torch.manual_seed(0)
        trainer.train()
        results.append((trainer.state.log_history[:-1], gradients.steps))
    assert_same_training(*results)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_each_architecture(tmp_path, architecture):
    compare(tmp_path, architecture, beta=0.5, **ACCUMULATED)


@pytest.mark.parametrize(
    "options",
    [
        {"num_iterations": 2},
        {"num_iterations": 2, "optim": "adamw_torch_fused", "adam_epsilon": 1.0},
        {**ACCUMULATED, "gradient_accumulation_steps": 2, "steps_per_generation": 4},
    ],
    ids=["iterations", "fused-optimizer", "steps-per-generation"],
)
def test_samples_that_serve_several_steps(tmp_path, options):
    compare(tmp_path, **options)


def test_completions_that_generation_did_not_make(tmp_path):
    def change_some(_, rows):
        return [[*row[:2], 3, 4, *row[2:]] if at % 3 else row for at, row in enumerate(rows)]

    compare(tmp_path, after=change_some)


def in_training(module, _, output):
    return output * 1.5 if module.training else None


@pytest.mark.parametrize(
    "change",
    [
        lambda decoder: decoder.layers[0].mlp.up_proj.weight.data.mul_(1.5),
        lambda decoder: decoder.layers[1].mlp.up_proj.weight.register_hook(lambda g: g / 2),
        lambda decoder: decoder.layers[0].mlp.register_forward_hook(in_training),
        lambda decoder: decoder.embed_tokens.register_forward_hook(in_training),
    ],
    ids=["weights", "gradient-hook", "layer-hook", "embedding-hook"],
)
def test_a_model_that_changes_after_generation(tmp_path, change):
    def after(trainer, rows):
        change(trainer.model.get_decoder())
        return rows

    compare(tmp_path, after=after)


@pytest.mark.parametrize("tokens", [0, 100, 200])
def test_more_tokens_than_are_kept(tmp_path, monkeypatch, tokens):
    monkeypatch.setattr(activations, "MOST_BYTES", tokens * 2200)
    compare(tmp_path)


def test_what_generation_multiplied_is_not_multiplied_again(tmp_path):
    model = save_model(tmp_path / "model", "llama")
    trainer = build(SharedPromptGRPOTrainer, model, tmp_path)
    trainer.model.train()
    [tokens], *_ = trainer._generate_single_turn([PROMPTS[0]], None, {}, 1)
    ids = torch.tensor([PROMPTS[0] + tokens])

    def products():
        with FlopCounterMode(display=False) as counter:
            trainer._get_per_token_logps_and_entropies(trainer.model, ids, ids * 0 + 1, len(tokens))
        return counter.get_flop_counts()["Global"][torch.ops.aten.mm]

    reused = products()
    trainer._scoring.activations.clear()
    assert reused < products() / 50
