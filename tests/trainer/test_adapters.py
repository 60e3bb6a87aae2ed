"""LoRA adapters: kept apart from a 16-bit model, merged without loss, and answered with."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from transformers.integrations import deepspeed

from sqlverdict.errors import InputError
from sqlverdict_train.cli.ask import ask
from sqlverdict_train.cli.evaluate import evaluate
from sqlverdict_train.cli.startup import open_generator
from sqlverdict_train.modeling.models import empty_model
from sqlverdict_train.run_folder.checkpoints import remove_weights
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import TrainedWith, base_model, saved_settings
from sqlverdict_train.run_folder.storage import read_jsonl
from sqlverdict_train.stages import evaluate as evaluation
from sqlverdict_train.stages import fitting, grpo, sft

pytestmark = pytest.mark.slow

LORA = ("lora.enabled=true", "sft.max_steps=3", "sft.save_steps=2")
# Few tokens, since a CPU may only emulate bf16.
APART = (
    *(*LORA, "lora.merge=false", "model.precision=bf16", "sft.per_device_train_batch_size=1"),
    *("grpo.beta=0.1", "eval.max_tasks=1", "eval.max_new_tokens=12"),
)
TOKENS = torch.tensor([[1, 2, 3, 4]])


def adapter(folder):
    return load_file(folder / "adapter_model.safetensors")


def same(first, second):
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)


def logits(model):
    return model.cpu().float().eval()(TOKENS).logits


def test_a_bf16_base_goes_through_both_stages_and_a_resume(prepared, client, trained):
    start = trained[0].model
    folder = prepared(*APART, f"model.name={start}", "grpo.learning_rate=1e-3", "grpo.max_steps=3")
    sft.run(folder, client)
    assert folder.is_finished("sft")
    trainer = grpo.build_trainer(folder, client)
    types = {(one.requires_grad, one.dtype) for one in trainer.model.parameters()}
    assert types == {(False, torch.bfloat16), (True, torch.float32)}
    fitting.fit(trainer, folder, "grpo", client)

    after_sft, unbroken = adapter(folder.model_after("sft")), adapter(folder.model)
    assert same(adapter(folder.stage("grpo") / "checkpoint-2" / "ref"), after_sft)
    assert not same(unbroken, after_sft)
    # GRPO began at SFT's adapter, which is also its reference.
    divergence = [row["kl"] for row in read_jsonl(folder.metrics) if row["stage"] == "grpo"]
    assert divergence[0] == pytest.approx(0, abs=1e-6)
    assert divergence[-1] > 1e-5

    remove_weights(folder.model)
    grpo.run(folder, client)
    assert same(adapter(folder.model), unbroken)

    expected = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(start), folder.model)
    assert logits(AutoModelForCausalLM.from_pretrained(folder.model)).equal(logits(expected))
    evaluation.run(folder, client)
    assert read_jsonl(folder.predictions("grpo", "test"))

    with pytest.raises(InputError, match=r"--set lora\.enabled=true --set lora\.rank=16"):
        prepared(f"model.name={folder.path}", name="next")
    further = prepared(*APART, f"model.name={folder.path}", "sft.learning_rate=0.0", name="next")
    sft.run(further, client)
    assert same(adapter(further.model_after("sft")), unbroken)


def test_merging_into_a_bf16_model_keeps_a_small_update(prepared, client, tiny):
    small = "stages=sft", "sft.learning_rate=1e-6", "sft.model_init_kwargs.dtype=bfloat16"
    folder = prepared(*LORA, *small)
    sft.run(folder, client)
    name = "model.layers.0.self_attn.v_proj.weight"
    before = load_file(tiny / "model" / "model.safetensors")[name].bfloat16()
    after = AutoModelForCausalLM.from_pretrained(folder.model).state_dict()[name]
    assert (after != before).float().mean() > 0.9
    assert (after.bfloat16() != before).float().mean() < 0.1


def test_a_large_model_keeps_adapters_unless_its_run_predates_that(prepared, client, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_PARAMETERS_MERGED", 1000)
    new, old = (prepared(*LORA, "stages=sft", name=name) for name in ("new", "old"))
    old.config.write_text(old.config.read_text().replace('merge = "auto"\n', ""))
    for folder in (new, RunFolder(old.path)):
        sft.run(folder, client)
    assert [path.name for path in new.model.glob("*.safetensors")] == ["adapter_model.safetensors"]
    assert [path.name for path in old.model.glob("*.safetensors")] == ["model.safetensors"]


def test_a_checkpoint_of_a_moved_run_sits_on_the_model_that_it_was_trained_on(
    prepared, client, trained, tiny, sample_server, tmp_path, capsys
):
    start = trained[0].model
    before = prepared(*LORA, f"model.name={start}", "sft.learning_rate=1e-4")
    sft.run(before, client)
    grpo.run(before, client)
    run = before.path.rename(tmp_path / "moved")
    for stage, base in (("sft", start), ("grpo", run / "sft" / "model")):
        checkpoint = str(run / stage / "checkpoint-2")
        expected = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), checkpoint)
        generator = open_generator(checkpoint, saved_settings(checkpoint), None)
        assert torch.allclose(logits(generator._model), logits(expected), atol=1e-5)

    (run / "grpo" / "checkpoint-2" / "sqlverdict.json").unlink()
    assert saved_settings(checkpoint).prompt.system == "Write SQL."
    ask(checkpoint, "How many orders?", server=sample_server)
    assert capsys.readouterr().out.startswith("SELECT count(*) FROM orders")
    evaluate(checkpoint, str(tiny / "tasks.jsonl"), server=sample_server, as_json=True)
    assert json.loads(capsys.readouterr().out)["matches"] > 0

    shutil.rmtree(run / "sft" / "model")
    with pytest.raises(InputError, match=r"adapter for .*moved/sft/model, which is missing"):
        evaluate(checkpoint, server=sample_server)


def test_any_adapter_folder_takes_the_rest_from_its_base(trained, sample_server, tmp_path, capsys):
    base, own = shutil.copytree(trained[0].model, tmp_path / "base"), tmp_path / "adapter"
    config = LoraConfig(task_type="CAUSAL_LM", r=2)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(own)
    assert base_model(str(own)) == str(base)
    ask(str(own), "How many orders?", server=sample_server)
    assert capsys.readouterr().out.startswith("SELECT count(*) FROM orders")

    (own / "adapter_model.safetensors").write_text("damaged")
    with pytest.raises(InputError, match="cannot put the adapter"):
        open_generator(str(own), TrainedWith(), None).answer([[{"role": "user", "content": "?"}]])
    shutil.rmtree(base)
    with pytest.raises(InputError, match="which is missing: set base_model_name_or_path"):
        ask(str(own), "How many orders?", server=sample_server)


def test_one_rank_rebuilds_a_zero3_model_without_the_others(tiny, monkeypatch):
    """With the setting left on, loading would import DeepSpeed and partition the weights."""
    model = AutoModelForCausalLM.from_pretrained(tiny / "model")

    class Zero3:
        def is_zero3(self):
            return True

    monkeypatch.setattr(deepspeed, "_hf_deepspeed_config_weak_ref", Zero3)
    assert deepspeed.is_deepspeed_zero3_enabled()
    assert empty_model(str(tiny / "model")).num_parameters() == model.num_parameters()
    copy = fitting.whole_copy(model, model.state_dict(), str(tiny / "model"))
    assert logits(copy).equal(logits(model))
