"""The command lines and environments that `[launch]` stands for."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import get_args

from packaging.version import Version

from sqlverdict.errors import InputError
from sqlverdict_train.config import Stage
from sqlverdict_train.config.launch import LaunchSettings

LOOPBACK = "127.0.0.1"
#: Accelerate sets these for each process. One left by a scheduler would make a lone process wait.
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")

# -P keeps a stray `datasets/` or `trl.py` in the working directory from being imported.
_PYTHON = (sys.executable, "-P", "-u", "-m")
_FSDP = (
    "--use_fsdp",
    "--fsdp_version=2",
    "--fsdp_auto_wrap_policy=TRANSFORMER_BASED_WRAP",
    "--fsdp_state_dict_type=FULL_STATE_DICT",
    "--fsdp_cpu_ram_efficient_loading=false",
)
# Without these, TRL can neither send the server new weights nor correct for its sampling.
_FOR_TRL = (
    *("--weight-transfer-config", '{"backend": "nccl"}'),
    *("--logprobs-mode", "processed_logprobs"),
    *("--max-logprobs", "100"),
)


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    #: On top of this process's environment.
    variables: Mapping[str, str]
    #: Someone else's program, which would outlive us if nothing saw to it.
    foreign: bool = False

    def environment(self) -> dict[str, str]:
        inherited = {name: text for name, text in os.environ.items() if name not in RANK_VARIABLES}
        return {**inherited, "PYTHONIOENCODING": "utf-8", **self.variables}

    def __str__(self) -> str:
        settings = (f"{name}={shlex.quote(text)}" for name, text in self.variables.items())
        return " ".join([*settings, shlex.join(self.arguments)])


def is_distributed(launch: LaunchSettings, stage: str) -> bool:
    return launch.world_size > 1 and stage in get_args(Stage)


def stage_command(
    launch: LaunchSettings, stage: str, run: Path, server: str | None, port: int = 0
) -> Command:
    work = ["sqlverdict_train.stages", stage, str(run), *([server] if server else [])]
    if not is_distributed(launch, stage):
        # TRL refuses one process that sees several GPUs.
        return Command([*_PYTHON, *work], _variables(launch, launch.policy_devices[:1]))
    options = [
        # Also on a CPU: Accelerate's --cpu starts only one process, unless it is given MPI.
        *(_FSDP if launch.strategy == "fsdp" else ["--multi_gpu"]),
        f"--num_processes={launch.world_size}",
        f"--num_machines={launch.nodes}",
        f"--machine_rank={launch.node_rank}",
        f"--main_process_ip={launch.main_address}",
        f"--main_process_port={port or launch.port}",
        # Spelt out, so that the answers of an earlier `accelerate config` do not apply.
        *("--gpu_ids=all", "--mixed_precision=no", "--dynamo_backend=no", "--rdzv_backend=static"),
    ]
    defaults = {"PYTHONSAFEPATH": "1"}
    if launch.nodes == 1 and sys.platform == "linux" and "GLOO_SOCKET_IFNAME" not in os.environ:
        defaults["GLOO_SOCKET_IFNAME"] = "lo"  # Else gloo needs the host's name to resolve.
    return Command(
        [*_PYTHON, "accelerate.commands.launch", *options, "--module", *work],
        defaults | _variables(launch, launch.policy_devices),
        foreign=True,
    )


def vllm_command(launch: LaunchSettings, model: str) -> Command:
    """vLLM's own server: `trl vllm-serve` is deprecated."""
    rollout = launch.rollout
    arguments = [
        *(rollout.program or [*_PYTHON, "vllm.entrypoints.cli.main"]),
        *("serve", model, "--host", LOOPBACK, "--port", str(rollout.port)),
        *("--tensor-parallel-size", str(len(rollout.devices))),
        *_FOR_TRL,
    ]
    with suppress(PackageNotFoundError):
        if Version(version("vllm")) >= Version("0.30.0"):
            arguments.append("--enable-scale-out")
    variables = {"VLLM_SERVER_DEV_MODE": "1", **_variables(launch, rollout.devices)}
    return Command([*arguments, *rollout.arguments], variables, foreign=True)


def _variables(launch: LaunchSettings, devices: Sequence[int]) -> dict[str, str]:
    return {**launch.env, launch.device_variable: _visible(launch, devices)}


def _visible(launch: LaunchSettings, devices: Sequence[int]) -> str:
    """Devices are counted among those that we were given, as under a cluster's scheduler."""
    name = launch.device_variable
    given = launch.env.get(name, os.environ.get(name))
    if given is None:
        return ",".join(map(str, devices))
    if given.strip() in ("", "-1"):  # The usual ways to ask for the CPU.
        return given
    offered = [device.strip() for device in given.split(",")]
    if max(devices) >= len(offered):
        raise InputError(
            f"[launch] asks for device {max(devices)}, and {name}={given} offers only "
            f"{len(offered)}, counted from 0: ask for fewer or lower ones, or unset the variable"
        )
    return ",".join(offered[device] for device in devices)
