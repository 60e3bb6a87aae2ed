"""What SFT and GRPO share: the starting model, resuming, and saving the result."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from transformers import PreTrainedModel, PrinterCallback, Trainer
from trl import GRPOConfig, SFTConfig

from sqlverdict import Client
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import LoraSettings, Stage
from sqlverdict_train.hooks.final_checkpoint import SkipFinalCheckpoint
from sqlverdict_train.hooks.selection import attach_hooks
from sqlverdict_train.runs.checkpoints import last_checkpoint, remove_incomplete
from sqlverdict_train.runs.folder import RunFolder
from sqlverdict_train.runs.metrics import rewind
from sqlverdict_train.runs.saved_models import save_settings
from sqlverdict_train.runs.storage import partial
from sqlverdict_train.stages.models import load_model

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
    remove_incomplete(folder.stage(stage))
    checkpoint = last_checkpoint(folder.stage(stage))
    rewind(folder.metrics, stage, checkpoint.step if checkpoint else 0)
    if checkpoint:
        log.info("%s: resuming after step %d", stage, checkpoint.step)
    trainer.remove_callback(PrinterCallback)
    attach_hooks(trainer, folder, stage, client)
    trainer.add_callback(SkipFinalCheckpoint())
    try:
        trainer.train(resume_from_checkpoint=str(checkpoint.path) if checkpoint else None)
    except torch.OutOfMemoryError:
        raise SqlVerdictError(
            f"{stage} ran out of memory: lower {stage}.per_device_train_batch_size and raise "
            f"{stage}.gradient_accumulation_steps, or set lora.enabled=true"
        ) from None
    _save_model(trainer, folder, stage)


def _save_model(trainer: Trainer, folder: RunFolder, stage: Stage) -> None:
    model: Any = trainer.accelerator.unwrap_model(trainer.model)
    if isinstance(model, PeftModel):
        model = model.merge_and_unload()
    model.config.use_cache = True  # Training turns it off, which makes later generation slow.
    target = folder.model_after(stage)
    draft = partial(target)
    shutil.rmtree(draft, ignore_errors=True)
    model.save_pretrained(draft)
    if trainer.processing_class is not None:
        trainer.processing_class.save_pretrained(draft)
    save_settings(draft, folder.recipe)
    draft.rename(target)
