"""The device that this machine offers, and the precision that suits it."""

import logging
import os
from dataclasses import dataclass

import torch

from sqlverdict.errors import InputError
from sqlverdict_train.config import Precision, Recipe
from sqlverdict_train.config.launch import LaunchSettings
from sqlverdict_train.modeling.gpu_faults import gpu_fault, is_hidden, lacks_kernels

log = logging.getLogger(__name__)

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# Without one of these, torch emulates bf16 and is many times slower than in fp32.
_CPU_BF16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")


@dataclass(frozen=True)
class Device:
    type: str
    precision: str

    @property
    def is_cpu(self) -> bool:
        return self.type == "cpu"

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]


def choose_device(precision: Precision = "auto") -> Device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    kind = accelerator.type if accelerator else "cpu"
    if kind == "cuda" and lacks_kernels():
        kind = "cpu"
    if precision == "fp16" and kind == "cpu":
        raise InputError("model.precision: fp16 needs a GPU; use auto, bf16 or fp32")
    return Device(kind, _best_precision(kind) if precision == "auto" else precision)


def warn_of_unused_gpu() -> None:
    if choose_device().is_cpu and (fault := gpu_fault()):
        rule = "!" * 79
        log.warning(
            "Warning: THIS MACHINE'S GPU IS NOT USED. The work runs on the CPU, many times slower."
            "\n%s\nCause: %s.\nCure: %s.\n"
            'To use the CPU without this warning, set CUDA_VISIBLE_DEVICES="".\n%s',
            *(rule, fault.cause, fault.cure, rule),
        )


def check_gpu(recipe: Recipe) -> None:
    """Refuse the CPU if the recipe insists on a GPU. Else warn of one that is left idle."""
    if not choose_device().is_cpu or not recipe.resources.requires_gpu(recipe.model.name):
        warn_of_unused_gpu()
        return
    if fault := gpu_fault():
        why = f"{fault.cause}. Cure: {fault.cure}"
    else:
        why = "CUDA_VISIBLE_DEVICES hides any" if is_hidden() else "this machine shows none"
    raise InputError(
        f"the recipe needs a GPU for {recipe.model.name}, and torch can use none: {why}. To train "
        "on the CPU, choose a small model.name, or add --set resources.require_gpu=false"
    )


def device_memory(device: Device) -> tuple[int, int] | None:
    """An accelerator's free and total bytes, if its backend tells them."""
    try:
        free, total = torch.get_device_module(device.type).mem_get_info()
    except (AttributeError, RuntimeError):  # Asking needs a context, which a full card refuses.
        return None
    return free, total


def check_devices(device: Device, launch: LaunchSettings) -> None:
    if device.is_cpu:
        if launch.strategy == "fsdp":
            # Accelerate would run DDP without a word.
            raise InputError("launch.strategy: Accelerate has no FSDP on a CPU; use ddp")
    elif (wanted := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > torch.accelerator.device_count():
        raise InputError(
            f"[launch] asks for {wanted} devices and {torch.accelerator.device_count()} are "
            "visible: change launch.devices or launch.processes"
        )


def leave_process_group() -> None:
    """Together, so that no process takes another's exit for a crash."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _best_precision(kind: str) -> str:
    if kind == "cpu":
        features = torch.cpu.get_capabilities()
        return "bf16" if any(map(features.get, _CPU_BF16_FEATURES)) else "fp32"
    if kind == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    supports_bf16 = getattr(torch.get_device_module(kind), "is_bf16_supported", None)
    return "bf16" if supports_bf16 and supports_bf16() else "fp32"
