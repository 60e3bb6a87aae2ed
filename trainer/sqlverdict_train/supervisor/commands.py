"""What `[launch]` stands for: command lines, their clashes, and what `--dry-run` prints."""

import os
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from itertools import combinations
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

import tomli_w
from packaging.version import Version

from sqlverdict.errors import InputError
from sqlverdict_train.config import FOLDER, Recipe
from sqlverdict_train.config.launch import LOOPBACK, LaunchSettings
from sqlverdict_train.config.loading import saved_tables
from sqlverdict_train.config.sections import Training
from sqlverdict_train.kinds.sets import needs_server
from sqlverdict_train.run_folder.changes import as_begun
from sqlverdict_train.run_folder.claim import check_folder, has_training, is_finished
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.supervisor.vllm_sizes import size_arguments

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

_THIS_MACHINE = (LOOPBACK, "localhost", "0.0.0.0", "::1")
_SET_BY_ROLLOUT = (
    "use_vllm",
    "vllm_mode",
    "vllm_server_base_url",
    "vllm_server_host",
    "vllm_server_port",
    "vllm_group_port",
)
# TRL's defaults.
_VLLM_PORT, _GROUP_PORT = 8000, 51216


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    #: On top of this process's environment.
    variables: Mapping[str, str]
    #: Someone else's program, which would outlive us if nothing saw to it.
    foreign: bool = False

    def environment(self) -> dict[str, str]:
        inherited = {name: text for name, text in os.environ.items() if name not in RANK_VARIABLES}
        # With the fault handler, a Python process prints its stacks if it crashes or is aborted.
        ours = {"PYTHONIOENCODING": "utf-8", "PYTHONFAULTHANDLER": "1"}
        return {**inherited, **ours, **self.variables}

    def __str__(self) -> str:
        settings = (f"{name}={shlex.quote(text)}" for name, text in self.variables.items())
        return " ".join([*settings, shlex.join(self.arguments)])


def is_distributed(launch: LaunchSettings, stage: str) -> bool:
    return launch.world_size > 1 and stage in get_args(Training)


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


def vllm_command(launch: LaunchSettings, model: str, plan: VllmPlan | None = None) -> Command:
    """vLLM's own server: `trl vllm-serve` is deprecated."""
    rollout = launch.rollout
    arguments = [
        *(rollout.program or [*_PYTHON, "vllm.entrypoints.cli.main"]),
        *("serve", model, "--host", LOOPBACK, "--port", str(rollout.port)),
        *size_arguments(rollout, plan or VllmPlan()),
        *_FOR_TRL,
    ]
    with suppress(PackageNotFoundError):
        if Version(version("vllm")) >= Version("0.30.0"):
            arguments.append("--enable-scale-out")
    variables = {"VLLM_SERVER_DEV_MODE": "1", **_variables(launch, rollout.devices)}
    return Command([*arguments, *rollout.arguments], variables, foreign=True)


def _variables(launch: LaunchSettings, devices: Sequence[int]) -> dict[str, str]:
    variables = {**launch.env, launch.device_variable: _visible(launch, devices)}
    is_local = {"off": False, "colocate": launch.nodes == 1, "server": True}[launch.rollout.vllm]
    if is_local and "VLLM_HOST_IP" not in os.environ:
        # Else vLLM looks for a route to the internet, and takes new weights on that interface.
        variables.setdefault("VLLM_HOST_IP", LOOPBACK)
    return variables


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


def check_launch(recipe: Recipe, server: str | None) -> None:
    """Raise for what the settings alone show to be wrong."""
    launch = recipe.launch
    if taken := sorted(launch.env.keys() & RANK_VARIABLES):
        raise InputError(f"bad recipe: launch.env.{taken[0]}: Accelerate sets it; remove it")
    if launch.rollout.vllm != "off" and (both := sorted(recipe.grpo.keys() & _SET_BY_ROLLOUT)):
        raise InputError(
            f"bad recipe: grpo.{both[0]}: [launch.rollout] sets it; remove one of the two"
        )
    for stage in (*recipe.stages, "control"):
        if launch.nodes > 1 and getattr(recipe, stage).get("save_on_each_node"):
            raise InputError(
                f"bad recipe: {stage}.save_on_each_node: the nodes share one folder; remove it"
            )
    # Building a command looks its devices up among the visible ones.
    stage_command(launch, recipe.stages[0], Path(), server)
    if launch.rollout.vllm == "server":
        vllm_command(launch, recipe.model.name, VllmPlan.of(recipe))
    for (first, place), (second, other) in combinations(_places(recipe, server), 2):
        if place == other:
            raise InputError(f"{first} and {second} overlap on port {place[1]}: change one of them")


def check_ports_are_free(recipe: Recipe) -> None:
    """Found now, and not after the whole of SFT."""
    for key, port in _own_ports(recipe).items():
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError as error:
            why = os.strerror(error.errno or 0)
            raise InputError(f"{key}: cannot use port {port} ({why}): choose another") from None


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _own_ports(recipe: Recipe) -> dict[str, int]:
    launch, ports = recipe.launch, {}
    if launch.port:
        ports["launch.port"] = launch.port
    if launch.rollout.vllm == "server":
        ports["launch.rollout.port"] = launch.rollout.port
        ports["launch.rollout.group_port"] = launch.rollout.group_port
    return ports


def _places(recipe: Recipe, server: str | None) -> Iterator[tuple[str, tuple[str, object]]]:
    """Where the run's own programs listen, and then the servers that the user has started."""
    yield from ((key, (LOOPBACK, port)) for key, port in _own_ports(recipe).items())
    if server:
        yield "--server", _place(server)
    options = recipe.grpo
    if options.get("use_vllm") and options.get("vllm_mode") == "server":
        yield "grpo.vllm_group_port", (LOOPBACK, options.get("vllm_group_port", _GROUP_PORT))
        if url := options.get("vllm_server_base_url"):
            yield "grpo.vllm_server_base_url", _place(str(url))
        else:
            host = options.get("vllm_server_host", LOOPBACK)
            port = options.get("vllm_server_port", _VLLM_PORT)
            yield "grpo.vllm_server_port", _place(f"{host}:{port}")


def _place(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        raise InputError(
            f"{url!r} is not a server address; write it like http://127.0.0.1:8000"
        ) from None
    # Behind a proxy, two servers can share a port under different paths.
    path = parts.path.rstrip("/").removesuffix("/reward")
    return (LOOPBACK if host in _THIS_MACHINE else host + path), port


def recipe_to_run(
    recipe: Recipe, folder: RunFolder, server: str | None, *, fresh: bool, control: bool = False
) -> Recipe:
    """What a run in `folder` would go by. Raises if the folder or the settings rule it out."""
    recipe = folder.relocated(recipe)
    if control and "grpo" not in recipe.stages:
        raise InputError(
            "--control spends GRPO's time on more SFT, and this recipe has no GRPO: leave the flag "
            "out, or add grpo to `stages`"
        )
    is_done = not fresh and is_finished(folder, with_control=control)
    if recipe.launch.node_rank == 0 or is_done:
        check_folder(folder, recipe, fresh=fresh)
    if not fresh and has_training(folder):
        recipe = as_begun(folder, recipe)
    if not is_done:
        check_launch(recipe, server)
    return recipe


def describe_run(
    recipe: Recipe,
    out: Path,
    server: str | None = None,
    *,
    fresh: bool = False,
    control: bool = False,
) -> str:
    """Starts nothing and writes nothing. The text is itself a recipe."""
    folder = RunFolder(out.resolve())
    recipe = recipe_to_run(recipe, folder, server, fresh=fresh, control=control)
    plan = VllmPlan()
    if recipe.launch.rollout.vllm == "server":
        plan = VllmPlan.of(recipe, folder if has_training(folder) and not fresh else None)
    lines = "\n".join(_commands(recipe, folder, server, plan, control)).splitlines()
    comments = "\n".join(f"# {line}".rstrip() for line in lines)
    return f"{tomli_w.dumps(saved_tables(recipe))}\n{comments}"


def _commands(
    recipe: Recipe, folder: RunFolder, server: str | None, plan: VllmPlan, control: bool
) -> Iterator[str]:
    launch = recipe.launch
    is_main = launch.node_rank == 0
    yield "The commands, in order. A finished stage is skipped, and port 0 stands for a free one."
    if not needs_server(recipe):
        server = None
    elif server is None:
        server = "http://127.0.0.1:0"
        root = recipe.data.folder or FOLDER
        databases = [
            f"--{flag}={path.replace(FOLDER, root, 1)}"
            for flag, paths in (("db", recipe.data.databases), ("postgres", recipe.data.postgres))
            for path in paths
        ]
        yield "\nreward server:"
        yield shlex.join(["sqlverdict", "serve", "--host=127.0.0.1", "--port=0", *databases])
    training = [*recipe.stages, *["control"] * control]
    for stage in ["prepare", *training, "evaluate"] if is_main else training:
        if stage == "grpo" and is_main and launch.rollout.vllm == "server":
            model = folder.stage("sft") / "model" if "sft" in recipe.stages else recipe.model.name
            yield f"\nvLLM server, during grpo:\n{vllm_command(launch, str(model), plan)}"
            yield "(Its length and split are settled once prepare has seen the prompts and model.)"
        yield f"\n{stage}:\n{stage_command(launch, stage, folder.path, server)}"
