"""Stages run in this process, on a tiny model."""

import json
import re
import shutil
from importlib.metadata import version

import pytest
import torch
from packaging.version import Version

from sqlverdict.errors import InputError
from sqlverdict_train.libraries import set_library_environment
from sqlverdict_train.modeling.devices import choose_device
from sqlverdict_train.modeling.models import encode, load_model
from sqlverdict_train.run_folder.integrity import summarise
from sqlverdict_train.run_folder.storage import read_json, read_jsonl
from sqlverdict_train.stages import evaluate, grpo, sft

pytestmark = pytest.mark.slow

TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role == 'system' and not mood %}{{ raise_exception('No system role') }}{% endif %}"
    "{{ m.role }} {{ mood }}\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant {{ mood }}\n{% endif %}"
)


@pytest.fixture
def model_copy(tiny, tmp_path):
    return shutil.copytree(tiny / "model", tmp_path / "copy")


def test_the_loss_is_on_the_answer_only(prepared):
    trainer = sft.build_trainer(prepared())
    labels = trainer.data_collator([trainer.train_dataset[0]])["labels"][0]
    taught = trainer.processing_class.decode(labels[labels != -100])
    assert taught == "```sql\nSELECT count(*) FROM customers\n```<end>"


def test_sft_grpo_and_evaluation_see_the_same_tokens(prepared, model_copy, client):
    (model_copy / "chat_template.jinja").write_text(TEMPLATE)
    model, option = f"model.name={model_copy}", "prompt.chat_template_kwargs.mood=calm"
    with pytest.raises(InputError, match=r"No system role.*prompt\.system"):
        prepared(model)
    folder = prepared(model, option, "stages=sft", name="sft")
    prompt = folder.examples("train")[0]["prompt"]
    trainer = sft.build_trainer(folder)
    row = trainer.train_dataset[0]
    in_sft = row["input_ids"][: row["labels"].count(-100)]
    trainer = grpo.build_trainer(prepared(model, option, "stages=grpo", name="grpo"), client)
    [in_grpo], *_ = trainer._tokenize_prompts([prompt])
    assert in_sft == in_grpo == encode(trainer.processing_class, prompt, folder.recipe.prompt)
    assert "calm" in trainer.processing_class.decode(in_sft)


def test_sft_leaves_out_what_max_length_would_cut(prepared, caplog):
    whole = sft.build_trainer(prepared("data.keep=runnable")).train_dataset["input_ids"]
    limit = max(map(len, whole)) - 1
    fitting = [tokens for tokens in whole if len(tokens) <= limit]
    with caplog.at_level("INFO", "sqlverdict_train"):
        trainer = sft.build_trainer(prepared("data.keep=runnable", f"sft.max_length={limit}"))
    assert list(trainer.train_dataset["input_ids"]) == fitting
    assert f"left out {len(whole) - len(fitting)} tasks" in caplog.text


def test_the_models_context_limits_prompts_too(prepared):
    counts = read_json(prepared("prompt.max_tokens=100000").task_counts)
    assert counts["train"]["too_long"] == 1


def test_a_held_out_sample_follows_the_seed(prepared):
    def questions(*overrides):
        folder = prepared("data.test=samples:test", "prompt.max_tokens=400", *overrides)
        return [example["question"] for example in folder.examples("test")]

    sample = questions("eval.max_tasks=10")
    assert len(sample) == 10
    assert sample == questions("eval.max_tasks=10")
    assert set(sample) != set(questions()[:10])
    assert set(sample) != set(questions("eval.max_tasks=10", "seed=1"))


def test_sft_alone_with_lora_saves_a_plain_merged_model(prepared, client, tiny, changed_weights):
    folder = prepared(
        "stages=sft", "sft.max_steps=3", "lora.enabled=true", "lora.target_modules=v_proj"
    )
    sft.run(folder, client)
    evaluate.run(folder, client)
    assert not list(folder.model.glob("adapter*"))
    assert changed_weights(tiny / "model", folder.model) == {
        f"model.layers.{layer}.self_attn.v_proj.weight" for layer in (0, 1)
    }
    assert list(summarise(folder)["accuracy"]) == ["base", "sft"]


def test_grpo_starts_from_the_saved_sft_model_and_keeps_it_as_reference(prepared, client):
    folder = prepared("sft.max_steps=2", "grpo.beta=0.1")
    sft.run(folder, client)
    trainer = grpo.build_trainer(folder, client)
    saved = str(folder.path / "sft" / "model")
    assert trainer.model.name_or_path == trainer.ref_model.name_or_path == saved


@pytest.mark.parametrize("lora", ["false", "true"])
def test_grpo_alone_resumes_to_the_same_weights(prepared, client, trained, changed_weights, lora):
    start = trained[0].path
    folder = prepared("stages=grpo", f"model.name={start}", f"lora.enabled={lora}", "grpo.beta=0.1")
    grpo.run(folder, client)
    assert changed_weights(start / "model", folder.model)
    unbroken = folder.model.rename(folder.path / "unbroken")
    (folder.stage("grpo") / "checkpoint-3").mkdir()
    before = read_jsonl(folder.metrics)

    grpo.run(folder, client)
    after = read_jsonl(folder.metrics)
    assert not changed_weights(unbroken, folder.model)
    assert [row["step"] for row in after] == [1, 2, 3, 4]
    assert after[:2] == before[:2]  # Their timings would differ had they been trained again.


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("grpo.betta=0.1", "did you mean grpo.beta?"),
        ("sft.beta=0.1", "sft.beta: not an option of TRL's SFTConfig"),
        ("sft.learning_rate=fast", "sft.learning_rate: Input should be a valid number"),
        ("sft.packing=False", "sft.packing: Input should be a valid boolean"),
        ("sft.lr_scheduler_type=wavy", "[sft]: wavy is not a valid"),
        ("sft.max_steps=0", "leave it out of `stages`"),
        ("grpo.epsilon=nan", "grpo.epsilon: must be a number"),
        ("grpo.optim=adamw_bnb_8bit", "[grpo]: You need to install `bitsandbytes`"),
        ("grpo.adam_beta1=2", "[grpo]: Invalid beta"),
        ("grpo.lr_scheduler_type=cosine_with_min_lr", "[grpo]: One of min_lr or min_lr_rate"),
        ("sft.output_dir=x", "--out sets it"),
        ("grpo.loss_type=best", "grpo.loss_type: Input should be 'grpo'"),
        ("grpo.temperature=0", "grpo.temperature: Input should be greater than 0"),
        ("grpo.num_generations=3", "must be divisible by num_generations"),
        ("grpo.report_to=diary", "diary is unknown or not installed"),
        ("grpo.per_device_train_batch_size=64", "GRPO takes 8 tasks at a time and only 4"),
        ("grpo.max_completion_length=512", "no room in the model's context of 512"),
        ("prompt.max_tokens=5", "every prompt of data.train is over the limit of 5 tokens"),
        ("data.test=samples:dev", "choose from train, validation"),
        ('lora={enabled=true, target_modules="nowhere"}', "lora.target_modules"),
    ],
)
def test_mistakes_are_found_before_any_weights_load(prepared, model_copy, override, message):
    (model_copy / "model.safetensors").unlink()
    with pytest.raises(InputError, match=re.escape(message)):
        prepared(f"model.name={model_copy}", override)


@pytest.mark.parametrize(
    ("override", "cure"),
    [
        ("grpo.max_prompt_length=512", "prompt.max_tokens"),
        ("sft.warmup_ratio=0.1", "sft.warmup_steps"),
    ],
)
def test_an_option_that_trl_dropped_names_its_successor(prepared, override, cure):
    with pytest.raises(InputError, match=f"TRL no longer has it; set {cure}"):
        prepared(override)


def test_tasks_for_other_databases_are_explained(prepared, tmp_path):
    task = {"db_id": "absent", "question": "Why?", "gold_sql": "SELECT 1"}
    (tmp_path / "other.jsonl").write_text(json.dumps(task))
    with pytest.raises(InputError, match=r"unknown_db 1.*data\.databases"):
        prepared(f"data.train={tmp_path / 'other.jsonl'}")


@pytest.mark.parametrize("damaged", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_model_that_cannot_load_names_the_cures(prepared, model_copy, damaged):
    (model_copy / damaged).write_text("damaged")
    with pytest.raises(InputError, match=r"(?s)cannot load.*HF_TOKEN.*local folder.*HF_ENDPOINT"):
        sft.build_trainer(prepared(f"model.name={model_copy}"))


@pytest.mark.parametrize(
    ("kind", "has_bf16", "precision"),
    [(None, True, "bf16"), (None, False, "fp32"), ("cuda", True, "bf16"), ("cuda", False, "fp16")],
)
def test_precision_follows_the_device(monkeypatch, kind, has_bf16, precision):
    accelerator = kind and torch.device(kind)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: accelerator)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bf16)
    assert choose_device().precision == precision
    assert choose_device("fp32").precision == "fp32"


def test_sft_teaches_a_gold_that_runs(prepared, tmp_path):
    golds = ["SELECT nothing FROM nowhere", "SELECT count(*) FROM orders"]
    task = {"db_id": "shop", "question": "How many orders?", "gold_sql": golds}
    (tmp_path / "mixed.jsonl").write_text(json.dumps(task))
    trainer = sft.build_trainer(prepared(f"data.train={tmp_path / 'mixed.jsonl'}", "stages=sft"))
    taught = trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"])
    assert golds[1] in taught


@pytest.mark.parametrize(
    ("stage", "overrides", "message"),
    [
        (sft, ["sft.eos_token=<none>"], "cannot start sft.*eos_token"),
        (grpo, ["stages=grpo", "grpo.sync_ref_model=true"], "cannot start grpo.*sync_ref_model"),
    ],
    ids=["sft", "grpo"],
)
def test_a_trainers_own_refusal_is_explained(prepared, client, stage, overrides, message):
    with pytest.raises(InputError, match=message):
        stage.run(prepared(*overrides), client)


@pytest.mark.cpu_only("on a GPU, opting in needs the hub")
def test_a_model_asks_the_hub_for_no_kernels_unless_the_user_opts_in(tiny, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS")
    set_library_environment()
    assert not load_model(str(tiny / "model")).use_kernels
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    set_library_environment()
    is_known = Version(version("transformers")) >= Version("5.25")
    assert load_model(str(tiny / "model")).use_kernels is is_known


PLAIN = "{% for m in messages %}{{ m.content }}\n{% endfor %}Answer:"
SWITCH = "{%% if enable_thinking is defined and enable_thinking is %s %%}%s{%% endif %%}"


@pytest.mark.parametrize(
    ("ending", "overrides", "cure"),
    [
        (SWITCH % ("false", "<think></think>"), [], "enable_thinking=false"),
        (SWITCH % ("false", "<think></think>"), ["enable_thinking=false"], None),
        (SWITCH % ("true", "<think>"), [], None),
        ("<think>\n", [], "has no switch"),
    ],
    ids=["on by default", "turned off", "off by default", "always on"],
)
def test_thinking_by_default_is_warned_of(prepared, model_copy, caplog, ending, overrides, cure):
    (model_copy / "chat_template.jinja").write_text(PLAIN + ending)
    prepared(f"model.name={model_copy}", *(f"prompt.chat_template_kwargs.{o}" for o in overrides))
    assert ("thinks before it answers" in caplog.text) == bool(cure)
    assert (cure or "") in caplog.text
