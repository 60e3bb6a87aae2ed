"""What `eval` and `ask` need to know of a model's run, beyond its `[prompt]` and `[eval]`."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from sqlverdict.errors import InputError
from sqlverdict_train.config import Precision, Recipe
from sqlverdict_train.config.data import Gsm8kSettings
from sqlverdict_train.examples import Kind
from sqlverdict_train.recipes.sources import expand_folder
from sqlverdict_train.runs.folder import RunFolder
from sqlverdict_train.runs.storage import write_json

_FILE = "sqlverdict-training.json"


class TrainingNotes(BaseModel):
    #: The kinds of task that the model was trained on, SQL first.
    kinds: list[Kind] = Field(default=["sql"], min_length=1)
    precision: Precision = "auto"
    share_prompts: bool = True
    gsm8k_system: str = Gsm8kSettings().system
    gsm8k_test: str = ""


def save_notes(model_folder: Path, recipe: Recipe) -> None:
    write_json(model_folder / _FILE, _notes_of(recipe).model_dump())


def saved_notes(model: str) -> TrainingNotes:
    """From the model's folder, or else from the run around it. Other models get the defaults."""
    folder = Path(model).resolve()
    if (path := folder / _FILE).exists():
        try:
            return TrainingNotes.model_validate_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path} is damaged or from a newer sqlverdict; upgrade, or remove it to use the "
                f"defaults: {error}"
            ) from None
    # `model/` lies one level down, and a stage's model or checkpoint two.
    for run in map(RunFolder, folder.parents[:2] if folder.is_dir() else ()):
        if run.marker.exists():
            with suppress(InputError):  # The model is usable without its run.
                return _notes_of(run.recipe)
    return TrainingNotes()


def _notes_of(recipe: Recipe) -> TrainingNotes:
    sources: dict[Kind, str] = {
        "sql": recipe.data.train or recipe.data.sft,
        "gsm8k": recipe.gsm8k.train,
    }
    return TrainingNotes(
        kinds=[kind for kind, source in sources.items() if source],
        precision=recipe.model.precision,
        share_prompts=recipe.share_prompts,
        gsm8k_system=recipe.gsm8k.system,
        gsm8k_test=expand_folder(recipe.data, recipe.gsm8k.test),
    )
