"""The most that a run folder holds at one time, in bytes by part."""

import math
from collections.abc import Sequence

from sqlverdict_train.stages.estimate.memory import Parts, total
from sqlverdict_train.stages.estimate.plan import StagePlan


def peak(plans: Sequence[StagePlan]) -> Parts:
    checkpoints = models = 0.0
    moments: list[Parts] = []
    for plan in plans:
        written, size = _checkpoints_written(plan), _checkpoint_bytes(plan)
        kept = min(written, plan.config.save_total_limit or written)
        # An old checkpoint is removed only when the new one is whole.
        most = min(written, kept + 1)
        moments.append({"checkpoints": checkpoints + most * size, "models": models})
        checkpoints += kept * size
        merged = plan.shape.parameters * (4 if plan.adapter_bytes else plan.weight_bytes)
        models += plan.adapter_bytes if plan.keeps_adapters else merged
        moments.append({"checkpoints": checkpoints, "models": models})
    return max(moments, key=total)


def _checkpoints_written(plan: StagePlan) -> int:
    """There is none after the last step."""
    config = plan.config
    if config.save_strategy not in ("steps", "epoch"):
        return 0
    every = plan.steps_an_epoch if config.save_strategy == "epoch" else config.save_steps
    return int((plan.steps - 1) // (every if every >= 1 else math.ceil(every * plan.steps)))


def _checkpoint_bytes(plan: StagePlan) -> float:
    size = plan.trained_bytes + plan.optimizer_bytes
    if plan.adapter_bytes:
        return size + plan.reference_bytes
    if getattr(plan.config, "sync_ref_model", False):
        size += plan.reference_bytes * plan.processes
    return size + plan.trained_bytes * bool(plan.zero_stage)  # These save the weights twice.
