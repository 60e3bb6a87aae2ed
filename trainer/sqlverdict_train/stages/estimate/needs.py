"""Each thing that a recipe needs, beside the room that there is for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlverdict_train.config import Recipe
from sqlverdict_train.config.control import control_recipe
from sqlverdict_train.run_folder.control import is_asked_for
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages.estimate import disk, memory
from sqlverdict_train.stages.estimate.machine import GIB, Machine, Room
from sqlverdict_train.stages.estimate.memory import Parts
from sqlverdict_train.stages.estimate.plan import StagePlan
from sqlverdict_train.stages.estimate.shape import Shape
from sqlverdict_train.stages.estimate.workload import Workload
from sqlverdict_train.stages.options import control_config, grpo_config, sft_config

#: These rest on the longest answers and on an allocator, so a refusal counts half of them.
_UNCERTAIN = ("activations", "rollout activations", "logits", "KV cache", "loading")
_CLOSE = 0.9
# The control's steps are not known beforehand. A guess: its rows for each of GRPO's samples.
_CONTROL_ROWS = 3


@dataclass(frozen=True)
class Need:
    who: str
    what: str
    parts: Parts
    room: Room | None

    @property
    def size(self) -> float:
        return memory.total(self.parts)

    @property
    def cannot_fit(self) -> bool:
        doubt = sum(self.parts.get(part, 0) for part in _UNCERTAIN) / 2
        return self.room is not None and self.size - doubt > self.room.total

    @property
    def is_close(self) -> bool:
        """Or over."""
        return self.room is not None and self.size > _CLOSE * self.room.free

    def summary(self) -> str:
        text = f"{self.who} needs {_gib(self.size)} GiB of {self.what}"
        if self.room is None:
            return text
        held = self.size > _CLOSE * self.room.free and self.room.free < _CLOSE * self.room.total
        return f"{text}, of {_gib(self.room.total)}" + f" ({_gib(self.room.free)} free)" * held

    def __str__(self) -> str:
        parts = sorted(self.parts.items(), key=lambda part: -part[1])
        shown = (f"{name} {_gib(size)}" for name, size in parts if size >= GIB / 200)
        return ": ".join(filter(None, (self.summary(), ", ".join(shown))))


def _gib(size: float) -> str:
    return f"{size / GIB:.{1 if size >= 10 * GIB else 2}f}"


@dataclass(frozen=True)
class Estimator:
    folder: RunFolder
    shape: Shape
    workload: Workload
    machine: Machine
    #: For a control that is added to a run.
    only_control: bool = False

    def plans(self, recipe: Recipe) -> list[StagePlan]:
        """Raises `InputError` for options that TRL refuses."""
        folder = RunFolder(self.folder.path)
        vars(folder)["recipe"] = recipe  # In place of the saved one, which it would read.
        configs = {"sft": sft_config, "grpo": grpo_config}
        rows, device = self.workload.rows, self.machine.device
        plans = [
            StagePlan(stage, recipe, configs[stage](folder), self.shape, rows[stage], device)
            for stage in recipe.stages
        ]
        if not is_asked_for(folder) or "sft" not in rows:
            return plans
        config, grpo = control_config(folder), plans[-1]
        own = control_recipe(recipe)
        control = StagePlan("sft", own, config, self.shape, rows["sft"], device, is_control=True)
        samples = grpo.steps * grpo.batch * grpo.accumulation
        config.max_steps = _CONTROL_ROWS * samples // (control.batch * control.accumulation) + 1
        return [control] if self.only_control else [*plans, control]

    def needs(self, recipe: Recipe) -> list[Need]:
        machine, plans = self.machine, self.plans(recipe)
        needs = [need for plan in plans for need in self._training(plan)]
        rows = self.workload.rows["evaluate"]
        answering = memory.evaluation(recipe, self.shape, rows, machine.device)
        if machine.device.is_cpu:
            needs.append(Need("evaluation", "memory", answering, machine.memory))
        else:
            needs.append(Need("evaluation", "GPU memory", answering, machine.gpu))
            host = max(map(memory.host, plans), key=memory.total)
            needs.append(Need("the host", "memory", host, machine.memory))
        files = disk.peak(plans)
        download = {"download": float(self.shape.parameters * self.shape.stored)}
        if machine.must_download and machine.cache_disk:
            needs.append(Need("the hub's cache (HF_HOME)", "disk", download, machine.cache_disk))
        elif machine.must_download:
            files |= download
        return [*needs, Need("the run", "disk", files, machine.disk)]

    def _training(self, plan: StagePlan) -> Iterator[Need]:
        gpu, launch = self.machine.gpu, plan.recipe.launch
        parts = memory.training(plan, gpu.total if gpu else 0)
        if plan.device.is_cpu:
            processes = len(launch.policy_devices)
            who = plan.name if processes == 1 else f"{plan.name} in {processes} processes"
            parts = {part: size * processes for part, size in parts.items()}
            yield Need(who, "memory", parts, self.machine.memory)
            return
        yield Need(plan.name, "GPU memory", parts, gpu)
        if plan.vllm_mode == "colocate" and gpu:
            share = plan.config.vllm_gpu_memory_utilization * gpu.total
            least = memory.vllm(plan, plan.config.vllm_tensor_parallel_size)
            yield Need(
                "vLLM (grpo.vllm_gpu_memory_utilization)", "GPU memory", least, Room(share, share)
            )
        elif plan.vllm_mode and launch.rollout.devices:
            least = memory.vllm(plan, len(launch.rollout.devices))
            yield Need("the vLLM server", "GPU memory", least, gpu)
