"""A stage resumed in this process from one of its checkpoints, against the unbroken stage."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import tomli_w
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers.trainer_utils import get_last_checkpoint

from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.checkpoints import MANIFEST_FOLLOWS, last_checkpoint, remove
from sqlverdict_train.run_folder.claim import claim_folder, results
from sqlverdict_train.run_folder.integrity import check_files
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_json, read_jsonl, write_json, write_jsonl
from sqlverdict_train.stages import grpo, sft
from sqlverdict_train.stages.fitting import whole_copy
from tests.trainer.runs.running import checkpoints, cut_back, history, planted, weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

STAGES = {"sft": sft, "grpo": grpo}
LORA = ["lora.enabled=true", "lora.dropout=0.1"]
# There are four tasks. The numbers are the steps to resume from, most of them past the first epoch.
CASES = {
    "sft": ("sft", ["per_device_train_batch_size=2"], [], [2, 5]),
    "sft, a short last accumulation, LoRA": (
        "sft",
        ["per_device_train_batch_size=1", "gradient_accumulation_steps=3"],
        LORA,
        [3],
    ),
    "sft by length": (
        "sft",
        ["per_device_train_batch_size=1", "train_sampling_strategy=group_by_length"],
        [],
        [5],
    ),
    "grpo with KL": ("grpo", ["beta=0.1"], [], [4, 5]),
    "grpo, accumulation, LoRA, KL": (
        "grpo",
        ["beta=0.1", "gradient_accumulation_steps=2"],
        LORA,
        [3],
    ),
    "grpo in the middle of its rollouts, filtered": (
        "grpo",
        ["num_iterations=2", "steps_per_generation=2", "max_steps=11"],
        ["hooks.filter.enabled=true", "hooks.filter.top_p=0.5"],
        [9],
    ),
    "grpo in the middle of a taught batch": (
        "grpo",
        ["num_iterations=2", "beta=0.1", "max_steps=3"],
        ["hooks.gold_fallback.enabled=true"],
        [1],
    ),
    "grpo, a short last accumulation, a moving reference": (
        "grpo",
        [
            *("gradient_accumulation_steps=3", "steps_per_generation=2", "beta=0.1"),
            *("sync_ref_model=true", "ref_model_sync_steps=2"),
        ],
        [],
        [3],
    ),
}


def short(stage, trained, *options):
    own = ["max_steps=7", "save_steps=1", "save_total_limit=0", "learning_rate=1e-4"]
    if stage == "grpo":
        # The bonus gives a gradient even to a group of equal rewards, so every task tells.
        own += ["num_generations=4", "per_device_train_batch_size=4", "entropy_coef=0.01"]
    named = [f"{stage}.{option}" for option in (*own, *options)]
    return [f"stages={stage}", f"model.name={trained[0].path}", *named]


@pytest.mark.parametrize(("stage", "options", "others", "steps"), CASES.values(), ids=CASES)
def test_a_resumed_stage_ends_as_an_unbroken_one(
    prepared, client, trained, tmp_path, caplog, stage, options, others, steps
):
    unbroken = prepared(*short(stage, trained, *options), *others, planted())
    STAGES[stage].run(unbroken, client)
    assert weights(unbroken.model) != weights(trained[0].model)
    for step in steps:
        resumed = cut_back(unbroken, stage, step, tmp_path / f"from-{step}")
        with caplog.at_level("INFO", "sqlverdict_train"):
            STAGES[stage].run(resumed, client)
        assert f"{stage}: resuming after step {step}" in caplog.text
        assert history(resumed) == history(unbroken)
        assert weights(resumed.model) == weights(unbroken.model)


def test_the_kl_reference_is_the_starting_model_after_a_resume(prepared, client, trained, tmp_path):
    folder = prepared(*short("grpo", trained, "beta=0.1", "max_steps=3"))
    grpo.run(folder, client)
    resumed = cut_back(folder, "grpo", 2, tmp_path / "resumed")
    trainer = grpo.build_trainer(resumed, client)
    grpo.fit(trainer, resumed, "grpo", client)
    start = sft.starting_model(resumed, "grpo", trainer.args).state_dict()
    assert all(start[name].equal(held) for name, held in trainer.ref_model.state_dict().items())
    assert read_jsonl(resumed.metrics)[-1]["kl"] > 0


def test_a_checkpoint_that_lacks_any_file_is_passed_over(prepared, client, trained):
    folder = prepared(*short("grpo", trained, "max_steps=3"))
    grpo.run(folder, client)
    stage, newest = folder.stage("grpo"), folder.stage("grpo") / "checkpoint-2"
    files = [path for path in newest.iterdir() if path.name != "sqlverdict.json"]
    assert {"optimizer.pt", "rng_state.pth"} < {path.name for path in files}
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        assert last_checkpoint(stage).step == 1, path.name
        path.unlink()
        assert last_checkpoint(stage).step == 1, path.name
        assert get_last_checkpoint(stage) == str(newest)  # The library would take it.
        path.write_bytes(content)
        assert last_checkpoint(stage).step == 2


def test_pruning_keeps_the_newest_the_best_and_a_users_folder(prepared, client, trained, tiny):
    validation = ["hooks.validation={enabled=true, every_steps=1}", "sft.learning_rate=0.0"]
    folder = prepared(
        *short("sft", trained, "save_total_limit=3", "max_steps=6"),
        *(*validation, f"data.validation={tiny / 'tasks.jsonl'}"),
    )
    (folder.stage("sft") / "checkpoint-mine").mkdir(parents=True)
    sft.run(folder, client)
    (folder.stage("sft") / "checkpoint-mine").rmdir()
    assert checkpoints(folder, "sft") == [1, 4, 5]


def test_tensorboard_has_each_step_once_inside_the_run_folder(
    prepared, client, trained, tmp_path, monkeypatch
):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    folder = prepared(*short("sft", trained, "report_to=tensorboard", "max_steps=4"))
    sft.run(folder, client)
    resumed = cut_back(folder, "sft", 2, tmp_path / "resumed")
    [first] = (resumed.stage("sft") / "tensorboard").iterdir()
    first.rename(first.with_name("events.out.tfevents.0"))  # They are read in the order of names.
    sft.run(resumed, client)
    events = EventAccumulator(str(resumed.stage("sft") / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4]
    assert not list(elsewhere.iterdir())


def test_all_that_the_libraries_write_is_known_to_be_ours(prepared, client, trained):
    options = ("max_steps=2", "report_to=tensorboard", "log_completions=true")
    folder = prepared(*short("grpo", trained, *options), *LORA)
    mine = [folder.model / "notes.txt", folder.stage("grpo") / "checkpoint-1" / "notes.txt"]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    grpo.run(folder, client)
    assert folder.is_finished("grpo")
    shutil.copytree(mine[1].parent, unsealed := folder.stage("grpo") / "checkpoint-9")
    (unsealed / "sqlverdict-files.json").unlink()
    remove(results(folder), below=folder.path)
    left = {path for path in folder.path.rglob("*") if path.is_file()}
    kept = {folder.marker, folder.config, folder.log, folder.state}
    assert left == {*kept, *mine, unsealed / "notes.txt"}


def test_a_folder_of_the_first_release_resumes(prepared, client, trained, tmp_path):
    unbroken = prepared(*short("grpo", trained, "max_steps=4"))
    grpo.run(unbroken, client)
    old = cut_back(unbroken, "grpo", 2, tmp_path / "old")

    # That release had these keys, columns and files, and no others.
    recipe = tomllib.loads(old.config.read_text())
    kept = {name: recipe[name] for name in ("seed", "stages", "model", "lora", "eval", "grpo")}
    for name, keys in {
        "data": ("train", "test", "extra_tests", "databases", "folder", "keep"),
        "prompt": ("system", "schema_style", "sample_values", "max_tokens"),
        "reward": ("compare", "scores", "partial_credit", "keep_distinct", "variants"),
    }.items():
        kept[name] = {key: recipe[name][key] for key in keys}
    old.config.write_text(text := tomli_w.dumps(kept))
    for split in ("train", "test"):
        columns = ("prompt", "question", "db_id", "gold_sql", "ordered")
        write_jsonl(old.tasks(split), [{c: row[c] for c in columns} for row in old.examples(split)])
    old.samples.unlink()
    for path in old.stage("grpo").glob("*/sqlverdict-*"):
        path.unlink()
    for path in old.stage("grpo").glob("*/trainer_state.json"):
        state = read_json(path)
        callbacks = state["stateful_callbacks"]
        assert MANIFEST_FOLLOWS in callbacks
        state["stateful_callbacks"] = {"TrainerControl": callbacks["TrainerControl"]}
        write_json(path, state)

    old = RunFolder(old.path)
    with claim_folder(old, load_recipe(str(old.config))):
        check_files(old)
        assert last_checkpoint(old.stage("grpo")).step == 2
        grpo.run(old, client)
    assert weights(old.model) == weights(unbroken.model)
    assert old.config.read_text() == text


@pytest.mark.parametrize("lora", ["false", "true"])
def test_gathered_weights_make_the_same_model(prepared, tiny, lora):
    """The way in which a sharded model is saved. No test here can shard one."""
    model = sft.build_trainer(prepared(f"lora.enabled={lora}")).model.eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    copy = whole_copy(model, model.state_dict(), str(tiny / "model")).eval()
    tokens = torch.tensor([[1, 2, 3]])
    assert copy is not model
    assert copy(tokens).logits.equal(model(tokens).logits)


def test_the_hubs_telemetry_is_off_in_a_stage():
    program = (
        "from sqlverdict_train.libraries import set_library_environment as settle; settle()\n"
        "import json, os, huggingface_hub.constants as hub\n"
        "print(json.dumps([hub.HF_HUB_DISABLE_TELEMETRY, os.environ['VLLM_NO_USAGE_STATS']]))"
    )
    environment = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k and "TRACK" not in k}
    environment.pop("VLLM_NO_USAGE_STATS", None)
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert json.loads(output) == [True, "1"]
