"""Finding a model, and the settings that it was trained with."""

from pathlib import Path

from pydantic import BaseModel, Field

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.config import EvalSettings, Recipe
from sqlverdict_train.runs.folder import FORMAT, RunFolder, holds_model
from sqlverdict_train.runs.storage import write_json
from sqlverdict_train.runs.training_notes import save_notes

_SETTINGS_FILE = "sqlverdict.json"


class TrainedWith(BaseModel):
    """Saved beside the weights, so that a model copied out of its run is still asked its way."""

    format: int = Field(FORMAT, le=FORMAT)
    prompt: PromptSettings = Field(default_factory=PromptSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)


def locate_model(name: str) -> str:
    """A name for `from_pretrained`. A run folder stands for its final model."""
    run = RunFolder(Path(name))
    if run.marker.exists():
        if not holds_model(run.model):
            raise InputError(f"the run {name} has no model yet: repeat its command to finish it")
        return str(run.model)
    if name.startswith((".", "/")) and not run.path.is_dir():
        raise InputError(f"no model folder {name}: give a folder that exists, or a hub name")
    if (run.path / "adapter_config.json").exists() and not (run.path / "config.json").exists():
        raise InputError(
            f"{name} holds only LoRA adapters: give a model with them merged in, such as a "
            "finished run or its sft/model. To merge these: "
            "peft.AutoPeftModelForCausalLM.from_pretrained(ADAPTERS).merge_and_unload()"
            ".save_pretrained(FOLDER), then copy the tokenizer's files and sqlverdict.json there"
        )
    return name


def save_settings(model_folder: Path, recipe: Recipe) -> None:
    settings = TrainedWith(prompt=recipe.prompt, eval=recipe.eval)
    write_json(model_folder / _SETTINGS_FILE, settings.model_dump(mode="json"))
    save_notes(model_folder, recipe)


def saved_settings(model: str) -> TrainedWith | None:
    """None for a model that was not trained here."""
    path = Path(model) / _SETTINGS_FILE
    if not path.exists():
        return None
    try:
        return TrainedWith.model_validate_json(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or from a newer sqlverdict; upgrade, or remove it to use the "
            f"default prompt: {error}"
        ) from None
