"""What vLLM is told of the run, and how a stage that has used it ends."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.supervisor.commands import check_launch, stage_command, vllm_command

SMOLLM = {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
QWEN = {"num_attention_heads": 12, "num_key_value_heads": 2, "vocab_size": 151936}


def served(folder, config, devices, *arguments):
    (folder / "config.json").write_text(json.dumps(config))
    rollout = f"vllm='server', devices={[*range(1, devices + 1)]}, arguments={[*arguments]}"
    return load_recipe("smoke", [f"model.name={folder}", f"launch.rollout={{{rollout}}}"])


def sizes(recipe, folder=None):
    words = list(vllm_command(recipe.launch, "m", VllmPlan.of(recipe, folder)).arguments)
    ours = words[words.index("--port") + 2 : words.index("--weight-transfer-config")]
    return {flag.split("-")[2]: int(size) for flag, size in zip(ours[::2], ours[1::2], strict=True)}


@pytest.mark.parametrize(
    ("config", "devices", "arguments", "tensor", "data"),
    [
        (SMOLLM, 1, [], 1, None),
        (SMOLLM, 2, [], 1, 2),
        (SMOLLM, 6, [], 3, 2),
        (QWEN, 4, [], 4, None),
        (QWEN, 3, [], 1, 3),  # Three divides its heads, and not its key-value heads.
        (QWEN, 6, [], 2, 3),  # Six suits both, and not the vocabulary.
        ({"text_config": QWEN}, 8, [], 4, 2),
        ({"n_head": 25}, 2, [], 1, 2),
        (QWEN, 4, ["-tp", "2"], None, 2),
        (QWEN, 4, ["--data_parallel_size=2"], 2, None),
        (QWEN, 4, ["--pipeline-parallel-size", "4"], 1, None),
    ],
)
def test_the_split_suits_the_model(tmp_path, config, devices, arguments, tensor, data):
    found = sizes(served(tmp_path, config, devices, *arguments))
    assert (found.get("tensor"), found.get("data")) == (tensor, data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tensor-parallel-size=2"], "9 attention heads .* over 2 devices.* allow 1, 3:"),
        (["-tp", "3"], "take 3 devices, and launch.rollout.devices names 2"),
        (["-dp", "two"], "takes a number above 0, not 'two'"),
    ],
)
def test_an_impossible_split_is_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        check_launch(served(tmp_path, SMOLLM, 2, *arguments), None)


def test_the_length_is_the_users_or_at_most_the_context(tmp_path):
    assert sizes(served(tmp_path, QWEN, 1))["max"] == 2048 + 24
    assert sizes(served(tmp_path, {"max_position_embeddings": 512}, 1))["max"] == 512
    assert "max" not in sizes(served(tmp_path, QWEN, 1, "--max-model-len", "4k"))
    assert sizes(served(tmp_path, QWEN, 2, "--config", "mine.yaml")) == {"tensor": 2}


@pytest.mark.slow
def test_both_modes_get_the_longest_prompt_and_answer(prepared, client, caplog):
    from sqlverdict_train.modeling.models import encode, load_tokenizer
    from sqlverdict_train.stages.options import grpo_config
    from sqlverdict_train.stages.rehearsal import rehearse

    caplog.set_level("INFO", "sqlverdict_train")
    colocate = "launch.rollout.vllm=colocate"
    for mode in (colocate, "launch.rollout={vllm='server', devices=[1]}"):
        rehearse(folder := prepared(mode, "grpo.max_completion_length=7"), client)
        tokenizer, settings = load_tokenizer(folder.recipe.model.name), folder.recipe.prompt
        lengths = [
            len(encode(tokenizer, one["prompt"], settings)) for one in folder.examples("train")
        ]
        told = grpo_config(folder).vllm_max_model_length or sizes(folder.recipe, folder)["max"]
        assert told == max(lengths) + 7 < settings.max_tokens
    assert "must wait for the weights" not in caplog.text
    own = prepared(colocate, "grpo.vllm_max_model_length=300")
    assert grpo_config(own).vllm_max_model_length == 300
    for size, message in ((3, "4 attention heads"), (2, "does not divide the run's 1 training")):
        with pytest.raises(InputError, match=message):
            prepared(colocate, f"grpo.vllm_tensor_parallel_size={size}")


def test_vllm_keeps_to_this_machine_only_where_all_of_it_runs_here(monkeypatch):
    def address(*overrides):
        command = stage_command(load_recipe("smoke", overrides).launch, "grpo", Path(), None)
        return command.environment().get("VLLM_HOST_IP")

    monkeypatch.delenv("VLLM_HOST_IP", raising=False)
    assert address("launch.rollout={vllm='server', devices=[1]}", "launch.nodes=2") == "127.0.0.1"
    assert address("launch.rollout.vllm=colocate", "launch.nodes=2") is None
    assert address("grpo.use_vllm=true", "grpo.vllm_mode=server") is None
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.2")
    assert address("launch.rollout.vllm=colocate") == "127.0.0.2"


@pytest.mark.slow
def test_a_stage_leaves_its_process_group_after_a_library_has_left_its_own(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    program = [sys.executable, "-P", Path(__file__).with_name("group_owner.py")]
    done = subprocess.run(program, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "a group is left: False\n"), done.stderr
    assert "Traceback" not in done.stderr
