"""Our command line, variables and routes against the vLLM that is installed. It needs no GPU."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.supervisor.commands import vllm_command
from sqlverdict_train.supervisor.processes import check_vllm_arguments
from sqlverdict_train.supervisor.vllm_parser import parse

pytestmark = [pytest.mark.vllm, pytest.mark.slow]

NINE_HEADS = VllmPlan(longest_sequence=777, heads=9, key_value_heads=3)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def launch(*arguments, devices=2):
    rollout = f"vllm='server', devices={[*range(1, devices + 1)]}, arguments={[*arguments]}"
    return load_recipe("smoke", [f"launch.rollout={{{rollout}}}"]).launch


def parsed(settings):
    words = list(vllm_command(settings, "the/model", NINE_HEADS).arguments)
    assert find_spec(words[words.index("serve") - 1])
    return parse(words[words.index("serve") :])


def test_vllm_reads_our_flags_as_we_mean_them():
    read = parsed(launch("--gpu-memory-utilization", "0.85", devices=6))
    assert (read.model_tag, read.host, read.port) == ("the/model", "127.0.0.1", 8100)
    assert (read.tensor_parallel_size, read.data_parallel_size, read.api_server_count) == (3, 2, 1)
    assert (read.max_model_len, read.gpu_memory_utilization) == (777, 0.85)
    assert (read.logprobs_mode, read.max_logprobs) == ("processed_logprobs", 100)
    assert read.weight_transfer_config.backend == "nccl"


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        (["-tp", "1", "--max_model_len=1k"], (1, 6, 1, 1000)),
        (["-dp", "6", "--max-model-len", "99"], (1, 6, 1, 99)),
        (["-pp", "2", "-asc", "2"], (3, 1, 2, 777)),
    ],
)
def test_we_read_the_users_sizes_as_vllm_does(arguments, sizes):
    read = parsed(launch(*arguments, devices=6))
    names = (
        "tensor_parallel_size",
        "data_parallel_size",
        "pipeline_parallel_size",
        "max_model_len",
    )
    assert tuple(getattr(read, name) for name in names) == sizes


def test_our_variables_open_every_route_that_trl_calls(monkeypatch):
    from vllm import envs

    variables = vllm_command(launch(), "m").environment()
    ours = {"VLLM_SERVER_DEV_MODE", "VLLM_HOST_IP", "VLLM_NO_USAGE_STATS"}
    assert ours <= variables.keys() & envs.environment_variables.keys()
    monkeypatch.setenv("VLLM_SERVER_DEV_MODE", variables["VLLM_SERVER_DEV_MODE"])
    arguments = parsed(launch())
    from vllm.entrypoints.launchers.app import build_app

    app = build_app(arguments, ("generate",))
    client = Path(find_spec("trl").origin).with_name("generation") / "vllm_client.py"
    called = set(re.findall(r'base_url\}(/[\w/]+)"', client.read_text()))
    assert {"/health", "/update_weights", "/v1/completions"} < called
    assert called - {route.path for route in app.routes} == set()


def test_a_run_refuses_what_the_parser_does():
    with pytest.raises(InputError, match=r"arguments: .*unrecognized arguments: --gpu-memry"):
        check_vllm_arguments(launch("--gpu-memry", "0.5"))


def test_a_stage_ends_cleanly_with_vllms_own_process_groups():
    program = [sys.executable, "-P", Path(__file__).with_name("group_owner.py"), "vllm"]
    done = subprocess.run(program, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert done.stdout.endswith("a group is left: False\n")
