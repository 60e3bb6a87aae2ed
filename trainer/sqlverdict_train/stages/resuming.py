"""What Transformers leaves out of a checkpoint, and needs for a resume to change nothing."""

from collections import deque
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import send_to_device
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from trl import GRPOTrainer

from sqlverdict_train.run_folder.checkpoints import MANIFEST_FOLLOWS as SEAL_FOLLOWS
from sqlverdict_train.run_folder.checkpoints import Checkpoint, prune, snapshot
from sqlverdict_train.run_folder.checkpoints import write_manifest as seal

# With `num_iterations` or `steps_per_generation`, one batch of rollouts serves several steps.
_GRPO_STATE = ("_step", "_buffered_inputs", "_some_dropped")


class ExactResume(TrainerCallback):
    """The last callback, so that a checkpoint is sealed after every other has written to it."""

    def __init__(self, trainer: Trainer, stage_folder: Path, start: Checkpoint | None) -> None:
        self._trainer = trainer
        self._stage_folder = stage_folder
        self._start = start
        self._earlier = snapshot(stage_folder)
        # Transformers would prune before the other processes have finished the new checkpoint,
        # and by the folders' times, which copying changes.
        self._keep = trainer.args.save_total_limit or 0
        trainer.args.save_total_limit = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        callback_states: Any = state.stateful_callbacks
        callback_states[SEAL_FOLLOWS] = {}
        _skip_epochs(_sampler_of(kwargs["train_dataloader"]), int(state.epoch or 0), args.seed)
        if self._start and (path := self._own_file(self._start.path)).exists():
            self._load_grpo_state(path)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        checkpoint = self._stage_folder / f"checkpoint-{state.global_step}"
        if isinstance(self._trainer, GRPOTrainer):
            torch.save(_grpo_state(self._trainer), self._own_file(checkpoint))
        self._trainer.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            seal(checkpoint, self._earlier)
            if self._keep > 0:
                prune(self._stage_folder, self._keep, state.best_global_step)

    def _own_file(self, checkpoint: Path) -> Path:
        return checkpoint / f"sqlverdict-grpo-{self._trainer.args.process_index}.pt"

    def _load_grpo_state(self, path: Path) -> None:
        trainer: Any = self._trainer
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if reference := saved.pop("reference", None):
            trainer.ref_model.load_state_dict(reference)
        vars(trainer).update(send_to_device(saved, trainer.accelerator.device))


def _grpo_state(trainer: Any) -> dict[str, Any]:
    state = {name: getattr(trainer, name) for name in _GRPO_STATE if hasattr(trainer, name)}
    if trainer.args.sync_ref_model:  # Otherwise the reference is the stage's starting model.
        state["reference"] = trainer.ref_model.state_dict()
    return state


def _sampler_of(loader: Any) -> Any:
    """Accelerate wraps it, more deeply with several processes."""
    while inner := getattr(loader, "batch_sampler", None):
        loader = inner
    return getattr(loader, "sampler", None)


def _skip_epochs(sampler: Any, epochs: int, seed: int) -> None:
    """Else a run resumed in a later epoch gets the first epoch's shuffle again."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epochs)
    elif hasattr(sampler, "generator"):
        if sampler.generator is None:
            sampler.generator = torch.Generator().manual_seed(seed)
        for _ in range(epochs):
            deque(sampler, maxlen=0)
