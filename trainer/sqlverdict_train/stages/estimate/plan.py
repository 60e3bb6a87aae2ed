"""A training stage's resolved options, as the few numbers that decide its memory and disk."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.modeling.devices import Device
from sqlverdict_train.stages.estimate.shape import Shape
from sqlverdict_train.stages.estimate.workload import Rows
from sqlverdict_train.stages.fitting import keeps_adapters

#: Values that an optimizer keeps for each parameter, by the first word here that its name has.
#: Those with 0 keep factors or projections, which are small beside the weights.
_MOMENTS = {
    **dict.fromkeys(("adafactor", "galore", "apollo", "lomo"), 0),
    **dict.fromkeys(("lion", "rmsprop", "adagrad", "schedule_free_sgd"), 1),
    **dict.fromkeys(("ademamix", "grokadamw"), 3),
    "sgd": 0,
    "": 2,
}


@dataclass(frozen=True)
class StagePlan:
    stage: Stage
    recipe: Recipe
    #: TRL's, as the first stage makes it: with the batch of all processes.
    config: Any
    shape: Shape
    rows: Rows
    device: Device
    #: The control is planned as the SFT of a recipe of its own.
    is_control: bool = False

    @property
    def name(self) -> str:
        return "control" if self.is_control else self.stage

    @property
    def processes(self) -> int:
        return self.recipe.launch.world_size

    @property
    def batch(self) -> int:
        return max(int(self.config.per_device_train_batch_size) // self.processes, 1)

    @property
    def accumulation(self) -> int:
        return int(self.config.gradient_accumulation_steps)

    @property
    def steps_an_epoch(self) -> int:
        config = self.config
        if self.stage == "sft":
            return math.ceil(self.rows.count / (self.batch * self.processes * self.accumulation))
        rollouts = self.rows.count // (config.generation_batch_size // config.num_generations)
        batches = rollouts * config.steps_per_generation * config.num_iterations
        return max(math.ceil(batches / self.accumulation), 1)

    @property
    def steps(self) -> int:
        by_epochs: int = math.ceil(self.config.num_train_epochs * self.steps_an_epoch)
        return self.config.max_steps if self.config.max_steps > 0 else by_epochs

    @property
    def checkpoints_activations(self) -> bool:
        options = getattr(self.recipe, self.stage)
        keys = ("gradient_checkpointing", "activation_checkpointing")
        # Not read from the config, which is for this machine and not for a planned card.
        return bool(next((options[key] for key in keys if key in options), not self.device.is_cpu))

    @property
    def keeps_adapters(self) -> bool:
        return keeps_adapters(self.recipe, self.shape.parameters)

    @cached_property
    def weight_bytes(self) -> int:
        """For each of the model's own parameters."""
        options = self.config.model_init_kwargs
        asked = options.get("dtype") if isinstance(options, dict) else None
        if asked == "auto":
            return self.shape.stored
        if isinstance(dtype := getattr(torch, str(asked), None), torch.dtype):
            return dtype.itemsize
        return self.device.dtype.itemsize if self.keeps_adapters else 4

    @property
    def compute_bytes(self) -> int:
        """For each value that a layer computes."""
        options = getattr(self.recipe, self.stage)
        asked = [options.get(key, self.device.precision == key) for key in ("bf16", "fp16")]
        return 2 if any(asked) else self.weight_bytes

    @property
    def adapter_bytes(self) -> int:
        lora = self.recipe.lora
        return 4 * self.shape.adapters(lora).parameters if lora.enabled else 0

    @property
    def trained_bytes(self) -> int:
        return self.adapter_bytes or self.shape.parameters * self.weight_bytes

    @property
    def optimizer_bytes(self) -> float:
        name = str(self.config.optim.value)
        moments = next(count for word, count in _MOMENTS.items() if word in name)
        each = 4 if self.recipe.lora.enabled else self.weight_bytes
        stored = 1 if "8bit" in name else 0.5 if "4bit" in name else each
        return self.trained_bytes / each * moments * stored

    @property
    def reference_bytes(self) -> int:
        """With LoRA, the KL reference is the frozen model, and at most another adapter."""
        if self.stage == "sft" or not self.config.beta:
            return 0
        if self.recipe.lora.enabled:
            return self.adapter_bytes * (self.keeps_adapters and "sft" in self.recipe.stages)
        return self.trained_bytes

    @property
    def zero_stage(self) -> int:
        """1 shards the optimizer, 2 also the gradients, and 3 also the weights, as FSDP does."""
        if self.recipe.launch.strategy == "fsdp" or self.config.fsdp:
            return 3
        stage = self.deepspeed("stage")
        return stage if isinstance(stage, int) else 0

    def deepspeed(self, key: str) -> object:
        settings = getattr(self.config, "hf_deepspeed_config", None)
        return settings.get_value(f"zero_optimization.{key}") if settings else None

    @property
    def shares_prompts(self) -> bool:
        options = ("torch_compile", "use_liger_kernel", "packing", "padding_free", "deepspeed")
        in_the_way = self.zero_stage or any(getattr(self.config, key, None) for key in options)
        return self.recipe.share_prompts and self.shape.can_share and not in_the_way

    @property
    def vllm_mode(self) -> str | None:
        return self.config.vllm_mode if getattr(self.config, "use_vllm", False) else None
