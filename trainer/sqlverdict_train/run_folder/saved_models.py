"""Finding a model, and the settings that it was trained with."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sqlverdict.errors import InputError
from sqlverdict.protocol.requests import AnswerIn
from sqlverdict.tasks.prompts import DEFAULT_SAMPLES, PromptSettings
from sqlverdict_train.config import EpisodeTable, EvalSettings, Precision, Recipe
from sqlverdict_train.config.sections import Training
from sqlverdict_train.kinds import KINDS, Kind
from sqlverdict_train.kinds.base import SFT_SET
from sqlverdict_train.kinds.sets import kind_settings, kinds_in
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder, holds_model
from sqlverdict_train.run_folder.storage import DamagedFileError, read_json, read_jsonl, write_json

_SETTINGS_FILE = "sqlverdict.json"
_ADAPTER_FILE = "adapter_config.json"


class TrainedWith(BaseModel):
    """Saved beside the weights, so that a model copied out of its run is still asked its way."""

    # For the kinds' `saved_settings`.
    model_config = ConfigDict(extra="allow")

    format: int = Field(FORMAT, le=FORMAT)
    prompt: PromptSettings = Field(default_factory=PromptSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    episodes: EpisodeTable = Field(default_factory=EpisodeTable)
    #: The kinds of task that the model was trained on, SQL first.
    kinds: list[Kind] = Field(default=["sql"], min_length=1)
    precision: Precision = "auto"
    share_prompts: bool = True
    answer_in: AnswerIn = None
    #: Whether the run generated with vLLM.
    vllm: bool = False
    #: The databases of its tasks. Their paths stay in the run folder, since models get uploaded.
    db_ids: list[str] = Field(default_factory=list)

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
        name = str(run.model)
    elif not _may_exist(name):
        raise InputError(f"no model folder {name}: give a folder that exists, or a hub name")
    base_model(name)  # So that an adapter without its base is refused before any work.
    return name


def _may_exist(name: str) -> bool:
    could_be_on_the_hub = not name.startswith((".", "/", "~")) and name.count("/") <= 1
    return could_be_on_the_hub or Path(name).is_dir()


def is_adapter(model: str) -> bool:
    """With a config of its own, Transformers takes the folder for a whole model."""
    return Path(model, _ADAPTER_FILE).exists() and not Path(model, "config.json").exists()


def base_model(model: str) -> str:
    """The whole model that an adapter sits on. Any other model is its own base."""
    if not is_adapter(model):
        return model
    # An adapter names the SFT model by the path that it had before the run was moved.
    run, stage = _run_of(model), Path(model).resolve().parent.name
    if run and stage in ("grpo", "control") and "sft" in run.recipe.stages:
        start = run.model_before("grpo")
        if not holds_model(Path(start)):
            raise InputError(f"{model} is an adapter for {start}, which is missing: restore it")
        if not is_adapter(start):
            return start
    path = Path(model, _ADAPTER_FILE)
    try:
        base = read_json(path, dict).get("base_model_name_or_path")
    except DamagedFileError:
        base = None
    cure = f"set base_model_name_or_path in {path} to that model's folder or hub name"
    if not base or not isinstance(base, str):
        raise InputError(f"{model} holds only LoRA adapters, and names no base model: {cure}")
    if not _may_exist(base) or (Path(base).is_dir() and not Path(base, "config.json").exists()):
        raise InputError(f"{model} is an adapter for {base}, which is missing: {cure}")
    return base


def _run_of(checkpoint: str) -> RunFolder | None:
    stage = Path(checkpoint).resolve().parent
    run = RunFolder(stage.parent)
    return run if stage.name in get_args(Training) and run.marker.exists() else None


def run_around(model: Path) -> RunFolder | None:
    """The run that a model folder or a checkpoint lies in."""
    parent = model.resolve().parent
    return RunFolder(parent) if RunFolder(parent).marker.exists() else _run_of(str(model))


def settings_of(recipe: Recipe, run: RunFolder | None = None) -> TrainedWith:
    own: dict[str, Any] = kind_settings(recipe)
    return TrainedWith(
        prompt=_as_trained(recipe.prompt),
        eval=recipe.eval,
        episodes=recipe.episodes,
        kinds=[kind.name for kind in kinds_in(recipe, "train", SFT_SET)],
        precision=recipe.model.precision,
        share_prompts=recipe.share_prompts,
        answer_in=recipe.reward.answer_in,
        vllm=recipe.uses_vllm(),
        db_ids=_db_ids(run) if run else [],
        **own,
    )


def _db_ids(run: RunFolder) -> list[str]:
    found: set[str] = set()
    for path in (run.tasks("train"), run.tasks(SFT_SET)):
        with suppress(OSError, DamagedFileError):
            found |= _db_ids_in(path, path.stat().st_mtime_ns)
    return sorted(found)


@cache  # Every checkpoint asks, and the file holds every prompt.
def _db_ids_in(tasks: Path, _written: int) -> frozenset[str]:
    """Tasks with their own schemas all count as `db_sql`."""
    rows = (row for row in read_jsonl(tasks) if row.get("db_id"))
    return frozenset("db_sql" if row.get("db_sql") else row["db_id"] for row in rows)


def save_settings(model_folder: Path, recipe: Recipe) -> None:
    """`recipe` is the one that the run folder holds."""
    settings = settings_of(recipe, run_around(model_folder))
    write_json(model_folder / _SETTINGS_FILE, settings.model_dump(mode="json"))


def saved_settings(model: str) -> TrainedWith | None:
    """None for a model that was not trained here. An adapter without its own has its base's."""
    path = Path(model) / _SETTINGS_FILE
    if not path.exists():
        if not is_adapter(model):
            return None
        if run := _run_of(model):
            return settings_of(run.recipe, run)
        return saved_settings(base_model(model))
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


def predated_keys(saved: PromptSettings) -> list[str]:
    """The keys whose absence says how a run's prompts were written, and which must stay absent."""
    return [key for key in ("descriptions", "shrink") if key not in saved.model_fields_set]


def _as_trained(saved: PromptSettings) -> PromptSettings:
    then: dict[str, object] = {"descriptions": "none"} if predates_descriptions(saved) else {}
    if "shrink" in predated_keys(saved):  # And a server gave three values, whatever was asked.
        then |= {"shrink": False, "sample_values": min(saved.sample_values, DEFAULT_SAMPLES)}
    return saved.model_copy(update=then)
