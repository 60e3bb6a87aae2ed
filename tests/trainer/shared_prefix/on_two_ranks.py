"""Run by torchrun: stock TRL and shared prompts under DDP."""

import sys
from pathlib import Path

from torch.nn.parallel import DistributedDataParallel
from trl import GRPOTrainer

from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer
from tests.trainer.shared_prefix.rollouts import (
    assert_same_training,
    build,
    train_on_fixed_rollouts,
)

folder = Path(sys.argv[1])
# A micro-batch is one group, so at some point one rank has only rows without an advantage.
sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "ddp_backend": "gloo"}
for options in ({}, {"beta": 0.5, "entropy_coef": 0.3}, {"lora": True, "beta": 0.5}):
    results = []
    for kind in (SharedPromptGRPOTrainer, GRPOTrainer):
        trainer = build(kind, folder / "model", folder / "out", **sizes, **options)
        results.append(train_on_fixed_rollouts(trainer))
        assert isinstance(trainer.model_wrapped, DistributedDataParallel)
    assert_same_training(*results)
# With its own sampling, the ranks generate for unlike numbers of steps.
trainer = build(SharedPromptGRPOTrainer, folder / "model", folder / "out", **sizes)
trainer.train()
(folder / f"rank-{trainer.accelerator.process_index}").touch()
