"""Where everything lies in a run folder, and the recipe that it holds."""

import os
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.loading import bundled_counterpart, from_saved_tables
from sqlverdict_train.config.sections import Training
from sqlverdict_train.kinds.base import DATA_KEYS, Example
from sqlverdict_train.run_folder.storage import DamagedFileError, read_jsonl

#: The version of the folder's layout and files. Raise it when older code would misread them.
FORMAT = 1
#: What a whole model has, and what an adapter has.
MODEL_MARKERS = ("config.json", "adapter_config.json")


def holds_model(path: Path) -> bool:
    """The folder alone proves nothing: a user's file can keep it through `--fresh`."""
    return any((path / name).exists() for name in MODEL_MARKERS)


def _sql_tasks(path: Path) -> set[str]:
    """Alike for a bundled file, whose gold is text, and a run's examples, where it is a list."""
    return {
        repr((row["db_id"], row.get("question"), gold if isinstance(gold, list) else [gold]))
        for row in read_jsonl(path)
        if row.get("db_id")
        for gold in [row.get("gold_sql")]
    }


@dataclass(frozen=True)
class _Entry:
    name: str

    def __get__(self, folder: "RunFolder | None", owner: type) -> Path:
        return folder.path / self.name if folder else Path(self.name)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    #: Says that the folder is ours, and in which format.
    marker = _Entry("sqlverdict-run.json")
    state = _Entry("sqlverdict-state.json")
    config = _Entry("config.toml")
    #: The bundled recipe that the run was started with, as it then was.
    bundled = _Entry("sqlverdict-bundled.json")
    metrics = _Entry("metrics.jsonl")
    log = _Entry("train.log")
    times = _Entry("times.jsonl")
    samples = _Entry("samples.jsonl")
    report = _Entry("report.html")
    #: Which stage the main node has started, for the other nodes to join.
    node_status = _Entry("nodes.json")
    summary = _Entry("summary.json")
    model = _Entry("model")
    #: The model card, where the user has edited the one in `model/`.
    spare_card = _Entry("model-card.md")
    task_counts = _Entry("tasks/counts.json")
    #: For vLLM: the tokens of the longest training prompt.
    longest_prompt = _Entry("tasks/longest-prompt.json")
    overlap = _Entry("overlap.jsonl")
    #: Only with `--control`: how long GRPO and the control trained.
    control_times = _Entry("sqlverdict-control.json")

    @cached_property
    def recipe(self) -> Recipe:
        try:
            saved = from_saved_tables(tomllib.loads(self.config.read_text(encoding="utf-8")))
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot read {self.config}; restore it or choose another --out: {error}"
            ) from None
        return self.relocated(saved)

    def require_format(self, found: object, other_cure: str = "") -> None:
        if found != FORMAT:
            raise InputError(
                f"{self.path} is a run of format {found}, and this version reads format {FORMAT}: "
                f"use the sqlverdict that wrote it{other_cure}"
            )

    def relocated(self, recipe: Recipe) -> Recipe:
        """With our bundled task files in place of another installation's.

        An earlier release saved their absolute paths, which a new environment does not have.
        """
        data = recipe.data
        keys: dict[str, object] = {
            key: self._relocated(getattr(data, key), split) for split, key in DATA_KEYS.items()
        }
        keys["extra_tests"] = {
            split: self._relocated(source, split) for split, source in data.extra_tests.items()
        }
        return recipe.model_copy(update={"data": data.model_copy(update=keys)})

    def _relocated(self, source: str, split: str) -> str:
        """A user's file can have such a path too, so what it holds, or held, decides."""
        if ours := bundled_counterpart(Path(source)):
            with suppress(OSError, DamagedFileError):
                if os.access(source, os.R_OK):
                    is_ours = Path(source).read_bytes() == ours.read_bytes()
                elif self.tasks(split).exists():
                    is_ours = _sql_tasks(self.tasks(split)) <= _sql_tasks(ours)
                else:  # The run ended before it had read them.
                    is_ours = source in self.config.read_text(encoding="utf-8", errors="replace")
                return str(ours) if is_ours else source
        return source

    def tasks(self, split: str) -> Path:
        return self.path / "tasks" / f"{split}.jsonl"

    def left_out(self, split: str) -> Path:
        """The records of a held-out set's tasks that no model is asked, if there are any."""
        return self.path / "tasks" / f"{split}.left-out.jsonl"

    def examples(self, split: str) -> list[Example]:
        return read_jsonl(self.tasks(split))

    def predictions(self, model: str, split: str) -> Path:
        return self.path / "eval" / model / f"{split}.jsonl"

    def stage(self, stage: Training) -> Path:
        return self.path / stage

    def model_after(self, stage: Training) -> Path:
        """Where a stage saves its model."""
        return self.model if stage == self.recipe.stages[-1] else self.stage(stage) / "model"

    def is_finished(self, stage: Training) -> bool:
        return holds_model(self.model_after(stage))

    def model_before(self, stage: Training) -> str:
        position = self.recipe.stages.index("grpo" if stage == "control" else stage)
        if position == 0:
            return self.recipe.model.name
        return str(self.model_after(self.recipe.stages[position - 1]))

    def models(self) -> dict[str, str]:
        """The models to evaluate, by their name in the summary. The last is the run's result."""
        names: list[Training] = [*self.recipe.stages]
        if self.is_finished("control"):
            names.insert(-1, "control")
        trained: dict[str, str] = {name: str(self.model_after(name)) for name in names}
        return {"base": self.recipe.model.name, **trained}
