"""What a kind of task has to say, and the types that it says it in."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NotRequired, TypedDict, TypeVar

from sqlverdict import Client
from sqlverdict.episodes import episode_instruction
from sqlverdict.errors import InputError
from sqlverdict.protocol import Database, Script
from sqlverdict.tasks.files import local_path
from sqlverdict.tasks.prompts import FindLimit, Messages, PromptBuilder, PromptSettings, TokenLimit
from sqlverdict.tasks.records import Task
from sqlverdict_train.config import FOLDER, DataSettings, EpisodeTable, Recipe
from sqlverdict_train.progress import advanced

log = logging.getLogger(__name__)

#: The set that SFT takes in place of `train`. No name in `data.extra_tests` has a dot.
SFT_SET = "train.sft"
SPLITS = ("train", "validation", "test")
#: The key under `[data]` of each set but the extra tests.
DATA_KEYS = {"train": "train", SFT_SET: "sft", "validation": "validation", "test": "test"}
_PART = re.compile(r"(?:train|dev)(?=[._])")

Keep = Literal["usable", "runnable"]
Reward = Callable[..., list[float | None]]
#: A judged example: its task, the model's completion and the verdict.
Record = dict[str, Any]


class Example(TypedDict):
    """A dataset row. Each kind's subclass adds the columns that its rewards read."""

    #: Set by `ExampleMaker`, and absent from older run folders: read it with `kind_of`.
    kind: NotRequired[str]
    prompt: Messages
    question: str
    #: Empty for a task that has no database.
    db_id: str
    #: A script that makes the task's own database, which `db_id` then only names.
    db_sql: NotRequired[str | None]
    #: Only in a held-out set: the task's position in its source, and its `labels`.
    index: NotRequired[int]
    id: NotRequired[str | int]
    difficulty: NotRequired[str | None]
    #: Only in a held-out set: the steps that made the prompt fit, with commas between them.
    shrunk: NotRequired[str]


class TaskCounts(TypedDict):
    read: int
    #: What the audit saw. A task can have several findings, and not every finding drops it.
    findings: dict[str, int]
    dropped: int
    too_long: int
    used: int
    #: Of those used, the prompts that were made to fit, and how many took each step. Absent if
    #: there are none.
    shrunk: NotRequired[int]
    shrunk_by: NotRequired[dict[str, int]]


@dataclass(frozen=True)
class PromptContext:
    """What prompts are written from: a recipe's settings, or those saved with a model."""

    client: Client | None
    settings: PromptSettings
    #: Column descriptions are looked for beside these.
    databases: Sequence[Path]
    #: What each kind's `saved_settings` gave.
    saved: Mapping[str, Any]
    #: What a longer prompt is shrunk to.
    limit: TokenLimit | FindLimit | None = None
    episodes: EpisodeTable = field(default_factory=EpisodeTable)

    @cached_property
    def builder(self) -> PromptBuilder:
        fetch = required(self.client).schema
        how = episode_instruction(self.episodes.max_turns) if self.episodes.enabled else ""
        return PromptBuilder(
            fetch,
            self.settings,
            self.databases,
            limit=self.limit,
            warn=log.warning,
            instruction=how,
        )


@dataclass(frozen=True)
class Question:
    """What `sqlverdict ask` was given."""

    text: str
    db_id: str | None = None
    evidence: str | None = None
    max_rows: int = 20


@dataclass(frozen=True)
class ShownAnswer:
    """What `sqlverdict ask` prints: `fields` as JSON, or else the text, the table and the note."""

    fields: dict[str, Any]
    text: str
    #: Headers and rows.
    table: tuple[Sequence[str], Sequence[Sequence[str]]] | None = None
    note: str | None = None
    #: Why the command fails after printing, if it does.
    failure: str | None = None


TaskT = TypeVar("TaskT")
ExampleT = TypeVar("ExampleT", bound=Example)


class TaskKind(ABC, Generic[TaskT, ExampleT]):
    """How one kind of task is read, prompted, taught, rewarded and judged."""

    name: ClassVar[str]
    #: Its recipe table, which has the keys `train`, `validation` and `test`.
    table: ClassVar[str]
    #: Its columns, as a row of another kind holds them. Its rewards give such a row None.
    blank: ClassVar[Mapping[str, object]]
    #: What progress lines call its tasks, and `eval` its figure.
    noun: ClassVar[str] = "tasks"
    accuracy_title: ClassVar[str] = "Accuracy"
    #: Whether the reward server audits and judges it, so that the server's options apply.
    needs_server: ClassVar[bool] = False
    #: Statuses that the server lacks. Each counts as a wrong answer.
    own_statuses: ClassVar[tuple[str, ...]] = ()
    #: The metric for GRPO's progress line, and that of the format reward, if there is one.
    progress_metric: ClassVar[str]
    format_metric: ClassVar[str | None] = None

    def sources(self, recipe: Recipe) -> dict[str, str]:
        """Where each set's tasks are, for the sets that have some of this kind."""
        table = getattr(recipe, self.table)
        return {split: source for split in SPLITS if (source := getattr(table, split))}

    def key(self, set_name: str) -> str:
        """The recipe key that names a set's tasks."""
        return f"{self.table}.{'train' if set_name == SFT_SET else set_name}"

    def read_sets(self, recipe: Recipe) -> dict[str, list[TaskT]]:
        return {
            name: self.read(existing_path(recipe.data, source, self.key(name)), name, {})
            for name, source in self.sources(recipe).items()
        }

    @abstractmethod
    def read(self, source: str, split: str, columns: Mapping[str, str]) -> list[TaskT]:
        """The tasks of a file, or of `split` in a data set whose name gives no other."""

    def holds(self, source: str) -> bool | None:
        """Whether a source has tasks of this kind, or None if that cannot be told."""
        return None

    def saved_settings(self, recipe: Recipe) -> dict[str, str]:
        """What prompts and `eval` need of the recipe, as `NAME_key`. It is saved with a model."""
        return {}

    def default_test(self, saved: Mapping[str, Any]) -> str:
        """The source that `eval` takes when it is given none."""
        raise InputError(f"{self.name} has no default tasks: name a file after the model")

    def audit(
        self, name: str, tasks: Sequence[TaskT], client: Client | None, keep: Keep, variants: int
    ) -> tuple[Sequence[TaskT], dict[str, int]]:
        """The tasks to keep, and how many have each finding."""
        return tasks, {}

    def faults(
        self, name: str, tasks: Sequence[TaskT], client: Client | None
    ) -> tuple[Sequence[TaskT], dict[int, tuple[str, str]], dict[str, int]]:
        """For a held-out set: every task, the status and the detail of each that cannot be scored
        by its position, and how many have each finding."""
        return tasks, {}, {}

    def labels(self, index: int, task: TaskT) -> Record:
        """What a held-out record says of its task, even if the task has no prompt."""
        return {"index": index, "id": index}

    def vote(
        self, tasks: Sequence[Sequence[Record]], client: Client | None, options: Mapping[str, Any]
    ) -> list[int | None]:
        """Of each task's judged samples, the position of the one that most agree with.

        It must not look at the verdicts. `options` are those of `judge`.
        """
        raise InputError(f"{self.name} {self.noun} cannot be voted on: leave out --samples")

    def fault_of_all(
        self, examples: Sequence[ExampleT], client: Client | None
    ) -> tuple[str, str] | None:
        """If none of them can be scored any more, the status and the detail of one."""
        return None

    def golds(self, example: ExampleT) -> list[str]:
        """The answers that a model could learn by heart. Many tasks share a bare result."""
        return []

    def prefetch(self, tasks: Sequence[TaskT], context: PromptContext) -> None:
        """Get at once what `example` would ask the server for, task by task."""
        if on_databases := [task for task in tasks if isinstance(task, Task)]:
            context.builder.fetch_values(on_databases, advanced)

    @abstractmethod
    def example(self, task: TaskT, context: PromptContext) -> ExampleT:
        """The task with its prompt."""

    @abstractmethod
    def sft_target(self, example: ExampleT, answer_in: str | None) -> Messages | None:
        """The reply that SFT teaches, or None if the task has none. Of an episode, all turns."""

    @abstractmethod
    def rewards(self, recipe: Recipe, client: Client | None) -> list[tuple[Reward, float]]:
        """TRL reward functions and their weights. The first says whether an answer is right."""

    def earns_length_reward(self, recipe: Recipe) -> bool:
        return True

    @abstractmethod
    def judge(
        self,
        examples: Sequence[ExampleT],
        completions: Sequence[str],
        client: Client | None,
        options: Mapping[str, Any],
    ) -> list[Record]:
        """Each has `status`, `reward`, `detail` and the gold. `options` are the server's."""

    @abstractmethod
    def gold(self, record: Record) -> object:
        """The right answer in a record, for the report to show."""

    @abstractmethod
    def prompt(self, question: Question, context: PromptContext) -> Messages:
        """The messages for a question that has no known answer."""

    def database_of(self, question: Question, context: PromptContext) -> str | None:
        """What the model may query in an episode. None gives it a single turn."""
        return None

    @abstractmethod
    def show(
        self,
        question: Question,
        context: PromptContext,
        completions: Sequence[str],
        options: Mapping[str, Any],
    ) -> ShownAnswer:
        """The model's answer, or of several the one that most agree with. `options` are those of
        `judge`."""


def database_in(row: Mapping[str, Any]) -> Database:
    """Of an example, a record or an item."""
    return Script(row["db_sql"]) if row.get("db_sql") else str(row["db_id"])


def required(client: Client | None) -> Client:
    if client is None:
        raise InputError("SQL tasks need a reward server, and none was started: give --server")
    return client


def none_scorable(name: str, status: str, detail: str | None) -> str:
    return (
        f"no task of {name} can be scored any more ({status}: {detail}): put the databases back as "
        "they were, or use a --server that has them; the same command then resumes the run"
    )


def expand_folder(data: DataSettings, path: str) -> str:
    """With `data.folder` in place of `{folder}`, whether or not the result exists."""
    if not path.startswith(FOLDER):
        return path
    folder, name = Path(data.folder), within_folder(path)
    if data.folder and (part := _PART.match(name)):
        # BIRD's archives unpack to `train/` and `dev_20240627/`, and some tools then put
        # `train_databases` inside a folder of the same name.
        if not local_path(str(folder / name)).exists():
            homes = [one for one in folder.glob(f"{part[0]}*") if (one / name).exists()]
            folder = homes[0] if len(homes) == 1 else folder
        if name.endswith("_databases") and (folder / name / name).is_dir():
            folder /= name
    return str(folder / name)


def existing_path(data: DataSettings, path: str, wanted: str) -> str:
    """As `expand_folder`, but the result must exist. The error says that it holds `wanted`."""
    if not path.startswith(FOLDER):
        return path
    cure = f"add --set data.folder=PATH, naming the folder that holds {wanted}"
    if not data.folder:
        raise InputError(f"data.folder is not set: {cure}")
    expanded = expand_folder(data, path)
    if not local_path(expanded).exists():
        raise InputError(f"{expanded} does not exist: {cure}")
    return expanded


def within_folder(path: str) -> str:
    return path.removeprefix(FOLDER).lstrip("/")
