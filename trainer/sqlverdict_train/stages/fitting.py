"""What SFT and GRPO share: the starting model, exact resuming, and saving the result."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object, send_to_device
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from transformers.integrations.integration_utils import TensorBoardCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig

from sqlverdict import Client
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import LoraSettings, Recipe
from sqlverdict_train.config.sections import Training
from sqlverdict_train.hooks.runtime.runner import HookRunner
from sqlverdict_train.hooks.runtime.selection import attach_hooks
from sqlverdict_train.modeling.devices import check_gpu, choose_device
from sqlverdict_train.modeling.models import empty_model, load_model
from sqlverdict_train.progress import Part, begin
from sqlverdict_train.run_folder import checkpoints
from sqlverdict_train.run_folder.checkpoints import Checkpoint
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.metrics import rewind
from sqlverdict_train.run_folder.saved_models import is_adapter, locate_model, save_settings
from sqlverdict_train.run_folder.storage import move, partial

log = logging.getLogger(__name__)

# With `num_iterations` or `steps_per_generation`, one batch of rollouts serves several steps.
_GRPO_STATE = ("_step", "_buffered_inputs", "_some_dropped", "_task_history")
# Over this, the model in fp32 leaves no room on a 24 GB card, nor two copies on a 40 GB disk.
_MOST_PARAMETERS_MERGED = 3.5e9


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


def keeps_adapters(recipe: Recipe, parameters: int) -> bool:
    """Whether the run saves adapters in place of merged models, as `lora.merge` says."""
    lora = recipe.lora
    # A recipe is saved with every key, so one without this was saved when all runs merged.
    if not lora.enabled or "merge" not in lora.model_fields_set:
        return False
    return parameters > _MOST_PARAMETERS_MERGED if lora.merge == "auto" else not lora.merge


def _keeps_adapters(folder: RunFolder, stage: Training) -> bool:
    recipe, start = folder.recipe, folder.model_before(stage)
    if stage != "sft" and "sft" in recipe.stages:
        return is_adapter(start)
    return recipe.lora.enabled and keeps_adapters(recipe, empty_model(start).num_parameters())


def starting_model(
    folder: RunFolder, stage: Training, config: SFTConfig | GRPOConfig
) -> PreTrainedModel:
    """Never a checkpoint, even on resume: TRL reloads the KL reference from this path."""
    options = config.model_init_kwargs if isinstance(config.model_init_kwargs, dict) else {}
    config.model_init_kwargs = None  # Else TRL warns that it ignores them.
    check_gpu(folder.recipe)  # A resumed run is not prepared again, and may be on another machine.
    if _keeps_adapters(folder, stage):
        # Autocast would round the frozen weights to this type in every pass anyway.
        options = {"dtype": choose_device(folder.recipe.model.precision).dtype} | options
    begin(Part.LOADING)
    model = load_model(folder.model_before(stage), **options)
    begin(Part.SET_UP)
    return model


@contextmanager
def refusals_explained(stage: Training) -> Iterator[None]:
    """Some options are checked only by a trainer's constructor, which needs the weights."""
    try:
        yield
    except (ValueError, NotImplementedError, ImportError) as error:
        raise InputError(f"bad recipe: TRL cannot start {stage}: {error}") from None


def fit(
    trainer: Trainer,
    folder: RunFolder,
    stage: Training,
    client: Client | None = None,
    own_hooks: Sequence[TrainerCallback] = (),
) -> None:
    """Train from the last complete checkpoint, if any, and save the stage's model."""
    if is_adapter(start := locate_model(folder.model_before(stage))):
        _continue_adapter(trainer, start)
    checkpoint = _starting_point(trainer, folder, stage)
    trainer.remove_callback(PrinterCallback)
    _continue_tensorboard(trainer, folder.stage(stage), checkpoint.step if checkpoint else 0)
    attach_hooks(trainer, folder, stage, client)
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, HookRunner):
            callback.add(own_hooks)
    trainer.add_callback(SkipFinalCheckpoint())
    trainer.add_callback(ExactResume(trainer, folder.stage(stage), checkpoint))
    try:
        trainer.train(resume_from_checkpoint=str(checkpoint.path) if checkpoint else None)
    except torch.OutOfMemoryError:
        raise SqlVerdictError(
            f"{stage} ran out of memory: lower {stage}.per_device_train_batch_size and raise "
            f"{stage}.gradient_accumulation_steps, or set lora.enabled=true"
        ) from None
    begin(Part.SAVING)
    save_model(trainer, folder, stage)


def _continue_adapter(trainer: Any, adapter: str) -> None:
    """The trainer's new adapter takes these weights. TRL's KL reference is one named `ref`."""
    model = trainer.model
    model.load_adapter(adapter, "default", is_trainable=True)
    if isinstance(trainer, GRPOTrainer) and trainer.beta:
        model.load_adapter(adapter, "ref")
        model.set_adapter("default")


def _starting_point(trainer: Trainer, folder: RunFolder, stage: Training) -> Checkpoint | None:
    """The main process chooses: nodes need not see a shared folder alike at the same moment."""
    step = 0
    if trainer.is_world_process_zero():
        checkpoints.remove_incomplete(folder.stage(stage))
        if checkpoint := checkpoints.last_checkpoint(folder.stage(stage)):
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


class SkipFinalCheckpoint(TrainerCallback):
    """After the last step the stage's model is saved: the same weights, at a third of the size."""

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.global_step >= state.max_steps:
            control.should_save = False

    # A hook may ask in these too, and a resume from that checkpoint would train a step too many.
    on_log = on_epoch_end = on_step_end


class ExactResume(TrainerCallback):
    """Saves and restores what Transformers leaves out, so that a resume changes nothing.

    Added after the others, so that the manifest lists what they have written to a checkpoint.
    """

    def __init__(self, trainer: Trainer, stage_folder: Path, start: Checkpoint | None) -> None:
        self._trainer = trainer
        self._stage_folder = stage_folder
        self._start = start
        self._earlier = checkpoints.snapshot(stage_folder)
        # Transformers would prune before the other processes have finished the new checkpoint,
        # and by the folders' times, which copying changes.
        self._keep = trainer.args.save_total_limit or 0
        trainer.args.save_total_limit = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        callback_states: Any = state.stateful_callbacks
        callback_states[checkpoints.MANIFEST_FOLLOWS] = {}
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
            checkpoints.write_manifest(checkpoint, self._earlier)
            if self._keep > 0:
                checkpoints.prune(self._stage_folder, self._keep, state.best_global_step)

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


def save_model(trainer: Trainer, folder: RunFolder, stage: Training) -> None:
    """A model or adapter that appears whole or not at all. Every process calls; one writes."""
    model: Any = trainer.accelerator.unwrap_model(trainer.model)
    is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    weights = trainer.accelerator.get_state_dict(trainer.model_wrapped) if is_sharded else None
    if not trainer.is_world_process_zero():
        return
    options: dict[str, Any] = {}
    if _keeps_adapters(folder, stage):
        options = {"state_dict": weights, "selected_adapters": ["default"]}
    else:
        if weights is not None:
            model = whole_copy(model, weights, folder.model_before(stage))
        if isinstance(model, PeftModel):
            model = _merged(model)
    model.config.use_cache = True  # Training turns it off, which makes later generation slow.

    target = folder.model_after(stage)
    draft = partial(target)
    checkpoints.remove_weights(draft)
    earlier = checkpoints.snapshot(draft)
    model.save_pretrained(draft, **options)
    if trainer.processing_class is not None:
        trainer.processing_class.save_pretrained(draft)
    save_settings(draft, folder.recipe)
    # PEFT's card names the base model's path, and would replace a card of the user's.
    if (card := draft / "README.md") not in earlier:
        card.unlink(missing_ok=True)
    checkpoints.write_manifest(draft, earlier)
    if not target.exists() and not earlier:
        move(draft, target)
        return
    # Someone's own files are in the way. The one that marks a finished stage is moved last.
    for path in reversed(checkpoints.weight_files(draft)):
        move(path, target / path.relative_to(draft))
    checkpoints.remove_weights(draft)


def _merged(model: Any) -> Any:
    """In fp32: rounding the sum to 16 bits would erase most of a small update."""
    if model.dtype != torch.float32 and not getattr(model, "is_quantized", False):
        model = model.cpu().float()  # The device may have no room for twice the size.
    return model.merge_and_unload()


def whole_copy(sharded: Any, weights: dict[str, Any], starting_model: str) -> Any:
    """The same model with its gathered `weights`, on the CPU, where adapters can be merged."""
    # Under ZeRO-3, loading would partition the weights, and wait for ranks that are not here.
    unset_hf_deepspeed_config()  # type: ignore[no-untyped-call]
    model: Any = load_model(starting_model, config=sharded.config)
    model.generation_config = sharded.generation_config
    if isinstance(sharded, PeftModel):
        model = get_peft_model(model, sharded.active_peft_config)
    model.load_state_dict({name: value for name, value in weights.items() if ".ref." not in name})
    return model
