"""A stage's result: one plain model, which appears whole or not at all."""

from typing import Any

from peft import PeftModel, get_peft_model
from transformers import Trainer

from sqlverdict_train.config import Stage
from sqlverdict_train.modeling.models import load_model
from sqlverdict_train.run_folder.checkpoints import remove_weights, snapshot, weight_files
from sqlverdict_train.run_folder.checkpoints import write_manifest as seal
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import save_settings
from sqlverdict_train.run_folder.storage import partial


def save_model(trainer: Trainer, folder: RunFolder, stage: Stage) -> None:
    """Every process must call this, though only the main one writes."""
    model: Any = trainer.accelerator.unwrap_model(trainer.model)
    is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    weights = trainer.accelerator.get_state_dict(trainer.model_wrapped) if is_sharded else None
    if not trainer.is_world_process_zero():
        return
    if weights is not None:
        model = whole_copy(model, weights, folder.model_before(stage))
    if isinstance(model, PeftModel):
        model = model.merge_and_unload()
    model.config.use_cache = True  # Training turns it off, which makes later generation slow.

    target = folder.model_after(stage)
    draft = partial(target)
    remove_weights(draft)
    earlier = snapshot(draft)
    model.save_pretrained(draft)
    if trainer.processing_class is not None:
        trainer.processing_class.save_pretrained(draft)
    save_settings(draft, folder.recipe)
    seal(draft, earlier)
    if not target.exists() and not earlier:
        draft.rename(target)
        return
    # Someone's own files are in the way. The one that marks a finished stage is moved last.
    for path in reversed(weight_files(draft)):
        moved = target / path.relative_to(draft)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.replace(moved)
    remove_weights(draft)


def whole_copy(sharded: Any, weights: dict[str, Any], starting_model: str) -> Any:
    """The same model with its gathered `weights`, on the CPU, where adapters can be merged."""
    model: Any = load_model(starting_model, config=sharded.config)
    model.generation_config = sharded.generation_config
    if isinstance(sharded, PeftModel):
        model = get_peft_model(model, sharded.active_peft_config)
    model.load_state_dict(weights)
    return model
