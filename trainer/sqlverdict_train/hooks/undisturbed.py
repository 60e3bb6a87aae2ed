"""Measuring a model in the middle of training without changing what it goes on to learn."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import Trainer


@contextmanager
def undisturbed(trainer: Trainer) -> Iterator[None]:
    """Dropout is off inside. Each module's mode and torch's random state are put back after."""
    model, device = trainer.accelerator.unwrap_model(trainer.model), trainer.accelerator.device
    modes = [(module, module.training) for module in model.modules()]
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    try:
        with torch.random.fork_rng(devices, device_type=kind), torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes:
            module.training = training
