"""The `[launch]` and `[retry]` tables."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sqlverdict_train.config.sections import ONE_OR_MANY, Section, Text

LOOPBACK = "127.0.0.1"
INSTALL_VLLM = (
    "install the vllm extra, in a clone with pip install '.[vllm]', or else with "
    "pip install 'sqlverdict[vllm] @ git+URL'"
)


def _device_list(value: object) -> object:
    """Also `1` and `0,1`, which is how `--set` gets them from someone used to CUDA's variable."""
    if isinstance(value, str) and all(part.strip().isdecimal() for part in value.split(",")):
        return [int(part) for part in value.split(",")]
    return [value] if isinstance(value, int) else value


def _as_text(value: object) -> object:
    """`--set launch.env.NAME=1` arrives as a number."""
    return json.dumps(value) if isinstance(value, int | float) else value


_Devices = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_device_list)]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Word = Annotated[str, Field(pattern=r"^[^\x00]*$"), BeforeValidator(_as_text)]
_Seconds = Annotated[float, Field(gt=0, le=1e6)]


class RolloutSettings(Section):
    vllm: Literal["off", "colocate", "server"] = "off"
    """Run vLLM in each training process (`colocate`) or on its own devices (`server`)."""
    devices: _Devices = Field(default_factory=list)
    """The devices on the main node for the vLLM server, which splits or copies the model."""
    port: int = Field(8100, gt=0, lt=2**16)
    """The vLLM server's port. Its usual 8000 is taken by `sqlverdict serve`."""
    group_port: int = Field(51216, gt=0, lt=2**16)
    """The port over which the vLLM server gets new weights."""
    program: Annotated[list[_Word], ONE_OR_MANY] = Field(default_factory=list)
    """A command to run in place of this environment's `vllm`."""
    arguments: Annotated[list[_Word], ONE_OR_MANY] = Field(default_factory=list)
    """More arguments for `vllm serve`."""
    start_s: _Seconds = 900.0
    """How long the vLLM server may take to become healthy."""


def rollout_options(rollout: RolloutSettings) -> dict[str, Any]:
    """The options of TRL's that `[launch.rollout]` stands for."""
    if rollout.vllm == "off":
        return {}
    options: dict[str, Any] = {"use_vllm": True, "vllm_mode": rollout.vllm}
    if rollout.vllm == "server":
        options["vllm_server_base_url"] = f"http://{LOOPBACK}:{rollout.port}"
        options["vllm_group_port"] = rollout.group_port
    return options


class LaunchSettings(Section):
    processes: int = Field(0, ge=0, le=1024)
    """Training processes per node; 0 means one for each of `launch.devices`, or one."""
    devices: _Devices = Field(default_factory=list)
    """The policy's devices, counted within the device variable's list if that is set."""
    device_variable: _Variable = "CUDA_VISIBLE_DEVICES"
    """The environment variable that selects devices."""
    strategy: Literal["ddp", "fsdp"] = "ddp"
    """`ddp`, or `fsdp`: FSDP 2, sharded by layer, with unsharded checkpoints."""
    nodes: int = Field(1, gt=0)
    """Machines, each with the same number of processes."""
    node_rank: int = Field(0, ge=0)
    """This machine's number; 0 is the main node."""
    main_address: Annotated[Text, Field(pattern=r"^\w[\w.-]*$")] = LOOPBACK
    """The main node's name or IPv4 address, as the others reach it."""
    port: int = Field(0, ge=0, lt=2**16)
    """The rendezvous port; 0 takes a free one at each start."""
    wait_s: _Seconds = 600.0
    """How long another node waits to hear from the main one."""
    env: dict[_Variable, _Word] = Field(default_factory=dict)
    """Variables for the stages and vLLM. They are saved with the run, so hold no secrets."""
    rollout: RolloutSettings = Field(default_factory=RolloutSettings)

    @property
    def policy_devices(self) -> list[int]:
        """One for each training process of a node."""
        return self.devices or list(range(self.processes or 1))

    @property
    def world_size(self) -> int:
        return len(self.policy_devices) * self.nodes

    @model_validator(mode="after")
    def _processes_fit(self) -> Self:
        if self.devices and self.processes not in (0, len(self.devices)):
            raise ValueError(
                f"launch.processes is {self.processes} and launch.devices names "
                f"{len(self.devices)}: each process takes one device, so set only launch.devices"
            )
        if self.node_rank >= self.nodes:
            raise ValueError(f"launch.node_rank must be below launch.nodes, which is {self.nodes}")
        if self.strategy == "fsdp" and self.world_size == 1:
            raise ValueError("fsdp shards over several processes: name them in launch.devices")
        return self

    @model_validator(mode="after")
    def _devices_are_apart(self) -> Self:
        rollout = self.rollout
        for key, devices in (("devices", self.devices), ("rollout.devices", rollout.devices)):
            if len(set(devices)) < len(devices):
                raise ValueError(f"launch.{key} names a device twice: {devices}")
        if shared := sorted(set(self.policy_devices) & set(rollout.devices)):
            raise ValueError(
                f"the policy's devices {self.policy_devices} and launch.rollout.devices overlap on "
                f"{shared}: give each its own, or share all with launch.rollout.vllm=colocate"
            )
        if (rollout.vllm == "server") != bool(rollout.devices):
            raise ValueError(
                "launch.rollout.vllm=server and launch.rollout.devices go together: "
                "set both or neither"
            )
        return self


class RetrySettings(Section):
    limit: int = Field(3, ge=0)
    """Restarts after a crash or a stall that one command may make, over all its stages."""
    wait_s: float = Field(10.0, ge=0, le=1e6)
    """The wait before each restart."""
    stall_s: float = Field(1200.0, ge=0, le=1e6)
    """Log the stacks of a stage that makes no progress for this long, and restart it; 0 is off."""
