"""Where sharing would differ from stock TRL, it is not used, and the run says so."""

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from trl import GRPOTrainer, SFTConfig, SFTTrainer

from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.config import EvalSettings
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.modeling.generation import SavedModelGenerator, TrainerGenerator
from sqlverdict_train.modeling.models import load_tokenizer
from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer, share_scoring
from tests.trainer.shared_prefix.rollouts import (
    ON_CPU,
    PROMPTS,
    build,
    on_device,
    passes,
    save_model,
    text,
)

QUESTIONS = [[{"role": "user", "content": text(prompt)}] for prompt in PROMPTS]


@pytest.fixture
def said(caplog):
    with caplog.at_level("INFO", "sqlverdict_train"):
        yield caplog


@pytest.fixture
def recipe():
    return load_recipe("smoke", ["eval.max_new_tokens=4"])


def declare(model, **settings):
    config = GenerationConfig.from_pretrained(model)
    config.update(do_sample=True, **settings)
    config.save_pretrained(model)


def sft_trainer(model, out, **options):
    return SFTTrainer(
        AutoModelForCausalLM.from_pretrained(model),
        SFTConfig(str(out), use_cpu=ON_CPU, bf16=False, **options),
        train_dataset=Dataset.from_dict({"input_ids": PROMPTS}),
        processing_class=AutoTokenizer.from_pretrained(model),
    )


@pytest.mark.parametrize(
    "setting", [{"no_repeat_ngram_size": 1}, {"suppress_tokens": [2, 3, 4]}, {"min_p": 1.0}]
)
def test_a_models_own_generation_rule_is_honoured(tmp_path, said, setting):
    model = save_model(tmp_path / "model", "llama")
    declare(model, **setting)
    ours, stock = (
        build(kind, model, tmp_path)._generate_single_turn(PROMPTS[3:] * 4, None, {}, 1)[0]
        for kind in (SharedPromptGRPOTrainer, GRPOTrainer)
    )
    assert ours == stock
    assert said.text.count(f"generation_config sets {next(iter(setting))}") == 1


@pytest.mark.parametrize(
    "option", [{"max_completion_length": None}, {"cache_implementation": "static"}]
)
def test_generation_options_that_are_left_to_trl(tmp_path, said, option):
    model = save_model(tmp_path / "model", "llama")
    ours, stock = (
        build(kind, model, tmp_path, **option)._generate_single_turn(PROMPTS[3:], None, {}, 1)[0]
        for kind in (SharedPromptGRPOTrainer, GRPOTrainer)
    )
    assert ours == stock
    assert said.text.count(f"because {next(iter(option))} is") == 1


def test_settings_that_trl_overrides_are_no_obstacle(tmp_path, said):
    model = save_model(tmp_path / "model", "qwen2")
    sampling = {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.1}
    declare(model, bos_token_id=3, max_length=4096, use_cache=False, num_beams=1, **sampling)
    trainer = build(SharedPromptGRPOTrainer, model, tmp_path, max_completion_length=1)
    seen = passes(trainer.model)
    trainer._generate_single_turn(PROMPTS[:1] * 4, None, {}, 1)
    assert seen == [(len(PROMPTS[0]), False)]
    assert "share" not in said.text


def test_continuous_batching_keeps_an_attention_that_it_accepts(tmp_path, said):
    model = save_model(tmp_path / "model", "llama")
    options = {"use_transformers_continuous_batching": True}
    trainer = build(SharedPromptGRPOTrainer, model, tmp_path, **options)
    assert trainer.model.config._attn_implementation == "sdpa"
    assert said.text.count("continuous batching needs") == 1


@pytest.mark.parametrize("option", ["neftune_noise_alpha", "label_smoothing_factor"])
def test_sft_options_that_need_padded_rows(tmp_path, said, option):
    trainer = sft_trainer(save_model(tmp_path / "model", "llama"), tmp_path, **{option: 0.1})
    assert share_scoring(trainer) is None
    assert f"because {option}" in said.text


def test_a_model_on_two_devices(tmp_path, said):
    trainer = sft_trainer(save_model(tmp_path / "model", "llama"), tmp_path)
    trainer.model.model.layers[1].to("meta")
    assert share_scoring(trainer) is None
    assert "split across devices" in said.text


def test_a_call_with_other_arguments(tmp_path, said):
    """As TRL makes it for samples that vLLM drew from a few candidates."""
    trainer = build(SharedPromptGRPOTrainer, save_model(tmp_path / "model", "llama"), tmp_path)
    ids = on_device([[3, 4, 5]])
    for _ in range(2):
        scores, _, _ = trainer._get_per_token_logps_and_entropies(
            trainer.model, ids, torch.ones_like(ids), 2, sampling_mask=ids[:, 1:, None]
        )
        assert scores.abs().max() < 1e-6
    assert said.text.count("support_ids: using stock TRL") == 1


def test_evaluation_says_so_once(tmp_path, said):
    model = save_model(tmp_path, "phi3", pad_token_id=0)
    for _ in range(2):
        SavedModelGenerator(model, PromptSettings(), EvalSettings(max_new_tokens=1), "fp32").answer(
            QUESTIONS[3:], "eval"
        )
    assert said.text.count("because phi3 is none of the architectures") == 1


@pytest.mark.parametrize("shared", [True, False])
def test_validation_shares_only_if_its_trainer_does(tmp_path, recipe, shared):
    model = save_model(tmp_path / "model", "llama")
    trainer = sft_trainer(model, tmp_path, padding_free=not shared, max_length=None)
    share_scoring(trainer)
    attention, seen = trainer.model.config._attn_implementation, passes(trainer.model)
    trainer.processing_class = load_tokenizer(model)
    TrainerGenerator(trainer, recipe).answer(QUESTIONS)
    assert trainer.model.config._attn_implementation == attention
    assert (seen[0][0] < 2 * len(PROMPTS[0])) == shared


def test_validation_of_a_sharded_lora_model(tmp_path, recipe):
    path = save_model(tmp_path, "llama")
    adapters = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    trainer = sft_trainer(path, tmp_path / "out")
    model = trainer.model = get_peft_model(AutoModelForCausalLM.from_pretrained(path), adapters)
    trainer.processing_class = load_tokenizer(path)
    generator = TrainerGenerator(trainer, recipe)
    wanted = generator.answer(QUESTIONS)
    torch.distributed.init_process_group("fake", rank=0, world_size=1)
    try:
        fully_shard(model, mesh=init_device_mesh("cpu", (1,)))
        register_fsdp_forward_method(model, "generate")  # As Transformers' `Trainer` does.
        assert generator.answer(QUESTIONS) == wanted
    finally:
        torch.distributed.destroy_process_group()
