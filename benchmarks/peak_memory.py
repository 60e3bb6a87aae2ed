"""A hook that logs the most memory that its stage has held."""

import resource
from typing import Any

import torch

from sqlverdict_train.hooks import Hook


class PeakMemory(Hook):
    def on_step_end(self, *arguments: Any, **named: Any) -> None:
        if torch.cuda.is_available():
            peak = torch.cuda.max_memory_reserved()
        else:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        self.run.record("peak_bytes", peak)
