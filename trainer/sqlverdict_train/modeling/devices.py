"""The device that this machine offers, and the precision that suits it."""

import os
from dataclasses import dataclass

import torch

from sqlverdict.errors import InputError
from sqlverdict_train.config import Precision
from sqlverdict_train.config.launch import LaunchSettings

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
    if precision == "fp16" and kind == "cpu":
        raise InputError("model.precision: fp16 needs a GPU; use auto, bf16 or fp32")
    return Device(kind, _best_precision(kind) if precision == "auto" else precision)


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
