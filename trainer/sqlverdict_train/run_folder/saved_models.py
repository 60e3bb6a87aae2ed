"""Finding a model, and the settings that it was trained with."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sqlverdict.errors import InputError
from sqlverdict.protocol.requests import AnswerIn
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.config import EvalSettings, Precision, Recipe
from sqlverdict_train.kinds import KINDS, Kind
from sqlverdict_train.kinds.base import SFT_SET
from sqlverdict_train.kinds.sets import kind_settings, kinds_in
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder, holds_model
from sqlverdict_train.run_folder.storage import write_json

_SETTINGS_FILE = "sqlverdict.json"


class TrainedWith(BaseModel):
    """Saved beside the weights, so that a model copied out of its run is still asked its way."""

    # For the kinds' `saved_settings`.
    model_config = ConfigDict(extra="allow")

    format: int = Field(FORMAT, le=FORMAT)
    prompt: PromptSettings = Field(default_factory=PromptSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    #: The kinds of task that the model was trained on, SQL first.
    kinds: list[Kind] = Field(default=["sql"], min_length=1)
    precision: Precision = "auto"
    share_prompts: bool = True
    answer_in: AnswerIn = None

    @model_validator(mode="after")
    def _kinds_save_text(self) -> Self:
        """People edit the file, so a key of no kind may hold anything."""
        for key, value in self:
            if key.partition("_")[0] in KINDS and not isinstance(value, str):
                raise ValueError(f"{key}: expected text")
        return self


def locate_model(name: str) -> str:
    """A name for `from_pretrained`. A run folder stands for its final model."""
    run = RunFolder(Path(name))
    if run.marker.exists():
        if not holds_model(run.model):
            raise InputError(f"the run {name} has no model yet: repeat its command to finish it")
        return str(run.model)
    could_be_on_the_hub = not name.startswith((".", "/", "~")) and name.count("/") <= 1
    if not could_be_on_the_hub and not run.path.is_dir():
        raise InputError(f"no model folder {name}: give a folder that exists, or a hub name")
    if (run.path / "adapter_config.json").exists() and not holds_model(run.path):
        raise InputError(
            f"{name} holds only LoRA adapters: give a model with them merged in, such as a "
            "finished run or its sft/model. To merge these: "
            "peft.AutoPeftModelForCausalLM.from_pretrained(ADAPTERS).merge_and_unload()"
            ".save_pretrained(FOLDER), then copy the tokenizer's files and sqlverdict.json there"
        )
    return name


def save_settings(model_folder: Path, recipe: Recipe) -> None:
    """`recipe` is the one that the run folder holds."""
    settings = TrainedWith(
        prompt=_as_trained(recipe.prompt),
        eval=recipe.eval,
        kinds=[kind.name for kind in kinds_in(recipe, "train", SFT_SET)],
        precision=recipe.model.precision,
        share_prompts=recipe.share_prompts,
        answer_in=recipe.reward.answer_in,
    )
    write_json(
        model_folder / _SETTINGS_FILE, settings.model_dump(mode="json") | kind_settings(recipe)
    )


def saved_settings(model: str) -> TrainedWith | None:
    """None for a model that was not trained here."""
    path = Path(model) / _SETTINGS_FILE
    if not path.exists():
        return None
    try:
        settings = TrainedWith.model_validate_json(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or from a newer sqlverdict; upgrade, or remove it to use the "
            f"default prompt: {error}"
        ) from None
    settings.prompt = _as_trained(settings.prompt)
    return settings


def predates_descriptions(saved: PromptSettings) -> bool:
    """Settings are saved with every key, so one that is absent did not exist yet."""
    return "descriptions" not in saved.model_fields_set


def _as_trained(saved: PromptSettings) -> PromptSettings:
    if predates_descriptions(saved):
        return saved.model_copy(update={"descriptions": "none"})
    return saved
