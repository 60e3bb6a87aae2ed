"""`[launch]`: what it refuses, the commands that it stands for, and the programs around a stage."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
import tomllib
from operator import attrgetter
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from sqlverdict.cli.main import build_app
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.loading import load_recipe, recipe_keys
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.supervisor import processes
from sqlverdict_train.supervisor.commands import (
    Command,
    check_launch,
    check_ports_are_free,
    describe_run,
    stage_command,
    vllm_command,
)
from sqlverdict_train.supervisor.nodes import StatusReader, StatusWriter, run_secondary_node
from sqlverdict_train.supervisor.processes import CrashError, run_child, running
from tests.servers import free_port, run_cli, wait_for
from tests.trainer.manual import documented_keys, manual_page
from tests.trainer.runs.running import all_gone

SERVER = ["launch.rollout.vllm=server", "launch.rollout.devices=2,3"]
STAND_IN = json.dumps([sys.executable, str(Path(__file__).with_name("vllm_stand_in.py"))])


@pytest.fixture(autouse=True)
def all_devices_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def launch(*overrides):
    return load_recipe("smoke", overrides).launch


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*SERVER, "launch.devices=[1, 2]"], "overlap on [2]"),
        ([*SERVER, "launch.processes=3"], "overlap on [2]"),
        (["launch.devices=0,0"], "names a device twice"),
        (["launch.devices=0,1", "launch.processes=3"], "each process takes one device"),
        (["launch.rollout.vllm=server"], "set both or neither"),
        (["launch.rollout={vllm='colocate', devices=[1]}"], "set both or neither"),
        (["launch.node_rank=1"], "below launch.nodes"),
        (["launch.strategy=fsdp"], "fsdp shards over several processes"),
        (["launch.env.RANK=1"], "Accelerate sets it"),
        (["launch.env={'A=B'='c'}"], "should match pattern"),
        ([*SERVER, "launch.port=8100"], "launch.port and launch.rollout.port overlap on port 8100"),
        ([*SERVER, "launch.rollout.group_port=8100"], "group_port overlap on port 8100"),
        ([*SERVER, "launch.rollout.port=8000"], "rollout.port and --server overlap on port 8000"),
        (["grpo.use_vllm=true", "grpo.vllm_mode=server"], "--server and grpo.vllm_server_port"),
        ([*SERVER, "grpo.use_vllm=true"], "grpo.use_vllm: [launch.rollout] sets it"),
        (["launch.devices=2", "launch.env.CUDA_VISIBLE_DEVICES=4,5"], "offers only 2"),
        (["launch.nodes=2", "sft.save_on_each_node=true"], "the nodes share one folder"),
        (["retry.limit=-1"], "retry.limit: Input should be greater"),
    ],
)
def test_clashes_are_refused(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check_launch(load_recipe("smoke", overrides), "localhost:8000")


def test_vllms_default_port_is_not_the_reward_servers():
    check_launch(load_recipe("smoke", SERVER), "http://127.0.0.1:8000")


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        recipe = load_recipe("smoke", [f"launch.port={taken.getsockname()[1]}"])
        with pytest.raises(InputError, match=r"launch\.port: cannot use port .*already in use"):
            check_ports_are_free(recipe)
    check_ports_are_free(recipe)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["launch.port=8100", *SERVER], "overlap on port"),
        (["launch.rollout.vllm=colocate", "launch.rollout.program=/no/vllm"], "no program /no"),
    ],
)
def test_the_command_refuses_before_it_makes_a_folder(tmp_path, overrides, message):
    done = run_cli("train", "--out", tmp_path / "run", *(f"--set={one}" for one in overrides))
    assert (done.returncode, message in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_missing_vllm_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(InputError, match=r"pip install '\.\[vllm\]'"):
        processes.check_vllm_is_installed(launch(*SERVER))


def test_devices_count_among_the_visible_ones(monkeypatch):
    name = "ASCEND_RT_VISIBLE_DEVICES"
    monkeypatch.setenv(name, "4,5,6,7")
    settings = launch(*SERVER, "launch.devices=1,0", f"launch.device_variable={name}")
    assert stage_command(settings, "grpo", Path(), None).variables[name] == "5,4"
    assert stage_command(settings, "evaluate", Path(), None).variables[name] == "5"
    assert vllm_command(settings, "model").variables[name] == "6,7"
    monkeypatch.setenv(name, "")
    assert stage_command(settings, "grpo", Path(), None).variables[name] == ""


def test_a_stage_gets_the_recipes_variables_and_no_stale_rank(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("WORLD_SIZE", "8")
    settings = launch("launch.env.HCCL_CONNECT_TIMEOUT=600", "launch.env.WORDS=a b;$c")
    command = Command(["env"], stage_command(settings, "sft", tmp_path, None).variables)
    with caplog.at_level("INFO", "sqlverdict_train"):
        run_child("sft", command)
    assert {"HCCL_CONNECT_TIMEOUT=600", "WORDS=a b;$c"} < set(caplog.messages)
    assert "WORLD_SIZE=8" not in caplog.messages


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_accelerate_reads_the_command_as_meant(strategy, tmp_path):
    from accelerate.commands.launch import launch_command_parser
    from accelerate.utils import prepare_multi_gpu_env

    nodes = ("launch.nodes=2", "launch.node_rank=1", "launch.main_address=127.0.0.1")
    settings = launch(*nodes, "launch.devices=0,1,2", f"launch.strategy={strategy}")
    arguments = list(stage_command(settings, "grpo", tmp_path, "url", 1234).arguments)
    read = launch_command_parser().parse_args(arguments[arguments.index("-m") + 2 :])
    variables = prepare_multi_gpu_env(read)
    assert (read.nnodes, read.nproc_per_node, read.node_rank) == ("2", "3", 1)
    assert read.rdzv_endpoint == "127.0.0.1:1234"
    assert read.training_script_args == ["grpo", str(tmp_path), "url"]
    assert variables.get("FSDP_VERSION") == {"ddp": None, "fsdp": "2"}[strategy]


def test_the_vllm_command_has_what_trl_asks_for():
    from trl.scripts.vllm_serve import ScriptArguments, build_command

    def options(arguments):
        rest = arguments[arguments.index("serve") + 2 :]
        return dict(zip(rest[::2], rest[1::2], strict=True))

    theirs = build_command(
        ScriptArguments("m", host="127.0.0.1", port=8100, tensor_parallel_size=2)
    )
    ours = vllm_command(launch(*SERVER), "m").arguments
    assert ours[ours.index("-m") :][:4] == theirs[1:5]
    assert options(ours).items() <= options(theirs).items()
    left_to_vllm = (
        "data-parallel-size gpu-memory-utilization dtype kv-cache-dtype model-impl "
        "uvicorn-log-level"
    )
    assert options(theirs).keys() - options(ours) == {f"--{name}" for name in left_to_vllm.split()}


def test_trl_is_told_of_the_rollout_server_and_of_the_whole_batch(prepared):
    from sqlverdict_train.stages.options import grpo_config

    halves = ("launch.processes=2", "grpo.per_device_train_batch_size=4")
    config = grpo_config(prepared(*SERVER, *halves, "launch.rollout.group_port=5000"))
    assert (config.use_vllm, config.vllm_mode, config.vllm_group_port) == (True, "server", 5000)
    assert config.vllm_server_base_url == "http://127.0.0.1:8100"
    assert config.generation_batch_size == 8
    assert grpo_config(prepared("launch.rollout.vllm=colocate")).vllm_mode == "colocate"
    with pytest.raises(InputError, match="GRPO takes 8 tasks at a time"):
        prepared("launch.processes=8")


def test_devices_that_cannot_serve_are_refused(monkeypatch):
    import torch

    from sqlverdict_train.modeling.devices import Device, check_devices

    with pytest.raises(InputError, match="no FSDP on a CPU"):
        check_devices(Device("cpu", "fp32"), launch("launch={strategy='fsdp', processes=2}"))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    with pytest.raises(InputError, match="asks for 2 devices and 1 are visible"):
        check_devices(Device("cuda", "bf16"), launch("launch.processes=2"))


def test_a_dry_run_prints_a_recipe_with_its_commands_and_writes_nothing(tmp_path):
    overrides = [*SERVER, "launch.devices=0,1", "launch.env.NOTE=two\nlines"]
    out = tmp_path / "my run"
    done = run_cli("train", "spider", "--out", out, "--dry-run", *(f"--set={o}" for o in overrides))
    # What this machine lacks is said after the plan, which is the same on any machine.
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert re.search("needs the package vllm|data.folder is not set", done.stderr)
    assert Recipe.model_validate(tomllib.loads(done.stdout)) == load_recipe("spider", overrides)
    headings = re.findall(r"^# (\w[\w ,]*):$", done.stdout, re.MULTILINE)
    assert headings == [
        *("reward server", "prepare", "sft", "vLLM server, during grpo", "grpo", "evaluate")
    ]
    assert re.search(rf"DEVICES=0,1 .*accelerate.* --num_processes=2 .* sft '{out}'", done.stdout)
    assert re.search(rf"DEVICES=2,3 .*vllm.* serve '{out}/sft/model'", done.stdout)


@pytest.mark.parametrize("page", ["runs", "devices"])
def test_the_manuals_examples_make_a_plan(page, tmp_path, monkeypatch, only_describing):
    text = manual_page(page).replace("\\\n", "")
    monkeypatch.chdir(tmp_path)
    with claim_folder(RunFolder(Path("runs/smoke")), load_recipe("smoke")):
        pass
    commands = re.findall(r"^sqlverdict (train [^#\n]*)", text, re.MULTILINE)
    for number, recipe in enumerate(re.findall(r"```toml\n(.*?)```", text, re.DOTALL)):
        Path(f"{number}.toml").write_text(recipe)
        commands.append(f"train {number}.toml --out runs/{number}")
    assert len(commands) >= 4
    for line in commands:
        done = CliRunner().invoke(build_app(), [*shlex.split(line), "--dry-run"])
        assert (done.exit_code, "# grpo:" in done.stdout) == (0, True), (line, done.exception)


def test_every_key_is_documented_with_its_default():
    rows = dict(documented_keys("launch.", "retry."))
    assert rows.keys() == {key for key in recipe_keys() if key.startswith(("launch.", "retry."))}
    assert all(default or attrgetter(key)(Recipe()) in ([], {}) for key, default in rows.items())
    given = load_recipe("smoke", [f"{key}={default}" for key, default in rows.items() if default])
    assert (given.launch, given.retry) == (Recipe().launch, Recipe().retry)


def test_a_run_without_sql_has_no_server(tmp_path, dead_url):
    recipe = load_recipe("gsm8k")
    assert "http://" not in describe_run(recipe, tmp_path)
    service = RewardService(recipe, dead_url)
    service.open()
    service.watch()
    service.restore(after_outage=True)
    assert service.client is None


def stand_in(*overrides):
    port = f"launch.rollout.port={free_port()}"
    return [*SERVER, f"launch.rollout.program={STAND_IN}", port, *overrides]


def told(caplog):
    lines = (line for line in caplog.messages if line.startswith("vllm: {"))
    return json.loads(wait_for(lambda: next(lines, None)).removeprefix("vllm: "))


def test_a_stage_ends_with_its_vllm_server_and_nothing_is_left(tmp_path, caplog):
    caplog.set_level("INFO", "sqlverdict_train")
    with processes.vllm_server(launch(*stand_in()), "the/model") as watch:
        seen = told(caplog)
        server, worker = map(psutil.Process, seen.pop("pids"))
        watch()
        server.kill()
        with pytest.raises(CrashError, match="the vLLM server was killed"):
            run_child("grpo", Command(["sleep", "3600"], {}), [watch])
    assert seen == {
        "model": "the/model",
        "CUDA_VISIBLE_DEVICES": "2,3",
        "VLLM_SERVER_DEV_MODE": "1",
    }
    assert not worker.is_running()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["launch.rollout.arguments=--fail"], "failed with exit status 3"),
        (
            ["launch.rollout.arguments=--never-ready", "launch.rollout.start_s=1"],
            "not ready within",
        ),
    ],
)
def test_a_vllm_server_that_does_not_start_is_a_crash(overrides, message):
    with (
        pytest.raises(CrashError, match=message),
        processes.vllm_server(launch(*stand_in(*overrides)), "model"),
    ):
        pass


def test_vllm_does_not_outlive_a_killed_supervisor():
    program = (
        "import sys\n"
        "from sqlverdict_train.supervisor.processes import vllm_server\n"
        "from sqlverdict_train.config.loading import load_recipe\n"
        "with vllm_server(load_recipe('smoke', sys.argv[1:]).launch, 'model'):\n"
        "    input('ready\\n')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, *stand_in()], **pipes) as supervisor:
        assert supervisor.stdout.readline() == b"ready\n"
        family = psutil.Process(supervisor.pid).children(recursive=True)
        supervisor.kill()
    assert len(family) == 3
    all_gone(family)


def test_accelerates_processes_end_even_if_their_reaper_is_killed():
    program = "import signal, sqlverdict_train.stages.__main__ as c; c.serve_parent(signal.pause)"
    command = Command(["setsid", "--wait", sys.executable, "-c", program], {"RANK": "1"}, True)
    with running(command, print) as reaper:
        [rank] = wait_for(psutil.Process(reaper.pid).children)
        wait_for(lambda: os.getsid(rank.pid) == rank.pid)  # As torchrun starts it.
        reaper.kill()
    all_gone([rank])


def test_a_node_does_not_believe_the_status_of_an_earlier_run(tmp_path):
    path = tmp_path / "nodes.json"
    with StatusWriter(path).heartbeat():
        pass
    assert json.loads(path.read_text())["ended"]
    with pytest.raises(SqlVerdictError, match=r"no word from the main node.*shared file system"):
        StatusReader(path, 0.3).latest()


def test_a_node_ends_with_the_main_nodes_error(tmp_path):
    folder, recipe = RunFolder(tmp_path), load_recipe("smoke", ["launch={nodes=2, node_rank=1}"])
    heard = threading.Event()

    def main():
        while not heard.wait(0.1):
            with pytest.raises(InputError), StatusWriter(folder.node_status).heartbeat():
                raise InputError("bad recipe")

    threading.Thread(target=main, daemon=True).start()
    try:
        with pytest.raises(SqlVerdictError, match="the main node gave up: bad recipe"):
            run_secondary_node(folder, recipe, RewardService(recipe, None))
    finally:
        heard.set()


def test_a_node_with_another_recipe_is_refused(prepared, tiny):
    folder = prepared("launch.nodes=2")
    recipe = load_recipe(str(tiny / "recipe.toml"), ["launch={nodes=2, node_rank=1}", "seed=9"])
    writer = StatusWriter(folder.node_status)
    with (
        writer.heartbeat(),
        writer.attempt("sft", free_port()),
        pytest.raises(InputError, match=r"differs from the main node's:\n  seed: 0 -> 9"),
    ):
        run_secondary_node(folder, recipe, RewardService(recipe, None))
