"""A model that has shared prompts is still an ordinary model."""

import copy
import pickle

import pytest
import torch
from transformers import AutoModelForCausalLM

from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.config import EvalSettings
from sqlverdict_train.modeling.generation import SavedModelGenerator
from sqlverdict_train.modeling.shared_prefix import attention
from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer
from tests.trainer.shared_prefix.rollouts import (
    DEVICE,
    build,
    on_device,
    save_model,
    train_on_fixed_rollouts,
)

IDS = on_device([[3, 4, 5, 6], [3, 4, 7, 8]])


@pytest.fixture
def model(tmp_path):
    path = save_model(tmp_path / "model", "llama")
    trainer = build(SharedPromptGRPOTrainer, path, tmp_path, max_steps=1)
    train_on_fixed_rollouts(trainer)
    return trainer.model


def scores(model):
    inputs = {"input_ids": IDS, "attention_mask": torch.ones_like(IDS), "labels": IDS}
    return model(**inputs, fused_lm_head=True).log_probs


def test_it_saves_and_generates_the_plain_way(model, tmp_path):
    model.save_pretrained(tmp_path / "saved")
    assert "sqlverdict_tree" not in (tmp_path / "saved/config.json").read_text()
    plain = AutoModelForCausalLM.from_pretrained(tmp_path / "saved").to(DEVICE)
    padded = {"input_ids": IDS, "attention_mask": on_device([[1, 1, 1, 1], [0, 0, 1, 1]])}
    ours, wanted = (one.generate(**padded, max_new_tokens=8) for one in (model, plain))
    assert ours.equal(wanted)


def test_a_copy_scores_with_its_own_weights(model):
    twin, before = copy.deepcopy(model), scores(model)
    model.lm_head.weight.data.mul_(2)
    assert scores(twin).equal(before)
    assert not scores(model).equal(before)


def test_a_pickle_loads_without_this_package(model):
    pickled = pickle.dumps(model)
    assert b"sqlverdict_t" not in pickled
    torch.testing.assert_close(pickle.loads(pickled)(IDS).logits, model(IDS).logits)


def test_a_change_of_attention_does_not_spoil_the_scores(model):
    before = scores(model)
    model.set_attn_implementation("sdpa")
    assert scores(model).equal(before)


def test_cudnn_is_off_for_our_attention_alone(model, monkeypatch):
    enabled, seen = torch.backends.cuda.cudnn_sdp_enabled, []

    def attend(*arguments, **how):
        seen.append(enabled())
        return torch.nn.functional.scaled_dot_product_attention(*arguments, **how)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", attend)
    scores(model)
    assert (set(seen), enabled()) == ({False}, True)


@pytest.mark.cpu_only("a GPU holds the weights in bf16")
def test_bf16_answers_cast_each_weight_once(tmp_path):
    path = save_model(tmp_path, "llama")
    generator = SavedModelGenerator(path, PromptSettings(), EvalSettings(max_new_tokens=4), "bf16")
    with torch.profiler.profile(record_shapes=True) as profile:
        [answer] = generator.answer([[{"role": "user", "content": "w3 w2"}]], "eval")
    assert len(answer.split()) > 1
    casts = [event.input_shapes[0] for event in profile.events() if event.name == "aten::_to_copy"]
    assert casts.count([32, 48]) == 2  # Each layer has one weight of this shape.
