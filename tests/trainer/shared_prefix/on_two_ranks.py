"""Stock TRL and shared prompts under DDP, on the model in FOLDER."""

from pathlib import Path

from torch.nn.parallel import DistributedDataParallel
from trl import GRPOTrainer

from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer
from tests.trainer.ranks import exit_after_two_ranks
from tests.trainer.shared_prefix.rollouts import (
    assert_same_training,
    build,
    train_on_fixed_rollouts,
)

# A micro-batch is one group, so at some point one rank has only rows without an advantage.
SIZES = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "ddp_backend": "gloo"}


def main(path):
    folder = Path(path)
    for options in ({}, {"beta": 0.5, "entropy_coef": 0.3}, {"lora": True, "beta": 0.5}):
        results = []
        for kind in (SharedPromptGRPOTrainer, GRPOTrainer):
            trainer = build(kind, folder / "model", folder / "out", **SIZES, **options)
            results.append(train_on_fixed_rollouts(trainer))
            assert isinstance(trainer.model_wrapped, DistributedDataParallel)
        assert_same_training(*results)
    # With its own sampling, the ranks generate for unlike numbers of steps.
    trainer = build(SharedPromptGRPOTrainer, folder / "model", folder / "out", **SIZES)
    trainer.train()
    (folder / f"rank-{trainer.accelerator.process_index}").touch()


if __name__ == "__main__":
    exit_after_two_ranks(main)
