"""What SFT and GRPO share: the starting model, resuming, and saving the result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from peft import LoraConfig
from transformers import PreTrainedModel, PrinterCallback, Trainer
from transformers.integrations.integration_utils import TensorBoardCallback
from trl import GRPOConfig, SFTConfig

from sqlverdict import Client
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import LoraSettings, Stage
from sqlverdict_train.hooks.runtime.final_checkpoint import SkipFinalCheckpoint
from sqlverdict_train.hooks.runtime.selection import attach_hooks
from sqlverdict_train.modeling.models import load_model
from sqlverdict_train.run_folder.checkpoints import Checkpoint, last_checkpoint, remove_incomplete
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.metrics import rewind
from sqlverdict_train.stages.resuming import ExactResume
from sqlverdict_train.stages.saving import save_model

log = logging.getLogger(__name__)


def lora_config(settings: LoraSettings) -> LoraConfig | None:
    if not settings.enabled:
        return None
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=settings.target_modules or "all-linear",
    )


def starting_model(
    folder: RunFolder, stage: Stage, config: SFTConfig | GRPOConfig
) -> PreTrainedModel:
    """Never a checkpoint, even on resume: TRL reloads the KL reference from this path."""
    options = config.model_init_kwargs if isinstance(config.model_init_kwargs, dict) else {}
    config.model_init_kwargs = None  # Else TRL warns that it ignores them.
    return load_model(folder.model_before(stage), **options)


@contextmanager
def refusals_explained(stage: Stage) -> Iterator[None]:
    """Some options are checked only by a trainer's constructor, which needs the weights."""
    try:
        yield
    except (ValueError, NotImplementedError, ImportError) as error:
        raise InputError(f"bad recipe: TRL cannot start {stage}: {error}") from None


def fit(trainer: Trainer, folder: RunFolder, stage: Stage, client: Client | None = None) -> None:
    """Train from the last complete checkpoint, if any, and save the stage's model."""
    checkpoint = _starting_point(trainer, folder, stage)
    trainer.remove_callback(PrinterCallback)
    _continue_tensorboard(trainer, folder.stage(stage), checkpoint.step if checkpoint else 0)
    attach_hooks(trainer, folder, stage, client)
    trainer.add_callback(SkipFinalCheckpoint())
    trainer.add_callback(ExactResume(trainer, folder.stage(stage), checkpoint))
    try:
        trainer.train(resume_from_checkpoint=str(checkpoint.path) if checkpoint else None)
    except torch.OutOfMemoryError:
        raise SqlVerdictError(
            f"{stage} ran out of memory: lower {stage}.per_device_train_batch_size and raise "
            f"{stage}.gradient_accumulation_steps, or set lora.enabled=true"
        ) from None
    save_model(trainer, folder, stage)


def _starting_point(trainer: Trainer, folder: RunFolder, stage: Stage) -> Checkpoint | None:
    """The main process chooses: nodes need not see a shared folder alike at the same moment."""
    step = 0
    if trainer.is_world_process_zero():
        remove_incomplete(folder.stage(stage))
        if checkpoint := last_checkpoint(folder.stage(stage)):
            step = checkpoint.step
            log.info("%s: resuming after step %d", stage, step)
        rewind(folder.metrics, stage, step)
    step = gather_object([step])[0]
    return Checkpoint(step, folder.stage(stage) / f"checkpoint-{step}") if step else None


def _continue_tensorboard(trainer: Trainer, stage_folder: Path, step: int) -> None:
    """One curve for the stage. By default each start gets its own, with the lost steps in it."""
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, TensorBoardCallback) and trainer.is_world_process_zero():
            callback.logging_dir = callback.logging_dir or str(stage_folder / "tensorboard")
            writer: Any = callback._SummaryWriter  # From whichever package is installed.
            callback.tb_writer = writer(callback.logging_dir, purge_step=step + 1)
