"""All that a report says about a run, read once."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import get_args

from pydantic import ValidationError

from sqlverdict.errors import InputError
from sqlverdict_train.config.sections import ReportSettings, Training
from sqlverdict_train.kinds.sets import describe_shrunk
from sqlverdict_train.reports.control import describe_control
from sqlverdict_train.reports.held_out import HeldOutSet, read_held_out
from sqlverdict_train.reports.reading import History, Reader, Record, number, read_histories, table
from sqlverdict_train.reports.statistics import StageStatistics, is_needed, stage_statistics
from sqlverdict_train.reports.time_use import TimeUse, run_time
from sqlverdict_train.run_folder.control import is_asked_for
from sqlverdict_train.run_folder.figures import beside_accuracy
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder
from sqlverdict_train.run_folder.overlap import Overlap, describe_overlap
from sqlverdict_train.run_folder.state import StateName, saved_state
from sqlverdict_train.run_folder.times import read_spans

_LAST_LINES = 40
_MEANINGS = {
    "finished": "The run is finished.",
    "running": "The run is still going.",
    "failed": "The run failed.",
    "stopped": "The run was stopped. The same train command resumes it.",
    "unfinished": "The run is not finished. It was killed, unless it is going on "
    "another machine, in another container or under an earlier release.",
}


def check_run_folder(folder: RunFolder) -> None:
    if not folder.path.exists():
        raise InputError(f"{folder.path} does not exist: name the --out of `sqlverdict train`")
    if not (folder.marker.exists() or folder.metrics.exists()):
        raise InputError(f"{folder.path} is not a run folder: name the --out of `sqlverdict train`")
    folder.require_format(Reader().json(folder.marker).get("format", FORMAT))


@dataclass(frozen=True)
class RunState:
    name: StateName
    #: The last error, unless the run has finished since.
    error: str | None
    warnings: list[str]
    log_end: list[str]
    last_written: datetime | None
    error_code: str | None = None
    stage: str | None = None

    def describe(self) -> str:
        return _MEANINGS[self.name]

    @property
    def error_label(self) -> str:
        return "Error" if self.name == "failed" else "Earlier error"


class RunReport:
    """`windows` replace the recipe's, by stage. Only the metrics that are `wanted` are kept."""

    def __init__(
        self,
        folder: RunFolder,
        windows: Mapping[str, list[int] | None] | None = None,
        wanted: Callable[[str], bool] = is_needed,
    ) -> None:
        self.folder = folder
        self.reader = Reader()
        self._windows = windows or {}
        self._wanted = wanted
        # Not `folder.recipe`: one key of another version must not cost the whole report.
        self.recipe = self.reader.toml(folder.config)

    @cached_property
    def state(self) -> RunState:
        folder, reader = self.folder, self.reader
        saved = saved_state(folder, reader.problems)
        if saved.state == "running" and not (saved.process and saved.process.is_running(folder)):
            # Read again: a run that has ended meanwhile must not be taken for a killed one.
            latest = saved_state(folder)
            saved = saved.model_copy(update={"state": "unfinished"}) if latest == saved else latest
        # The summary decides: a kill can come just after it, and people remove it to re-evaluate.
        awaits_control = is_asked_for(folder) and "control" not in self.summary
        if folder.summary.exists() and (saved.state == "finished" or not awaits_control):
            saved.state, saved.error = "finished", None
        elif saved.state == "finished":
            saved.state = "unfinished"
        return RunState(
            name=saved.state,
            error=saved.error.message if saved.error else None,
            warnings=saved.warnings,
            log_end=[line.rstrip() for line in deque(reader.lines(folder.log), _LAST_LINES)],
            last_written=_last_written(folder),
            error_code=saved.error.code if saved.error else None,
            stage=saved.stage,
        )

    @cached_property
    def histories(self) -> dict[Training, History]:
        """Of the stages that the recipe plans or that have steps."""
        found = read_histories(self.reader, self.folder.metrics, self._wanted)
        planned = self.recipe.get("stages")
        stages = {*found, *map(str, planned if isinstance(planned, list) else [planned])}
        return {
            stage: found.get(stage, History()) for stage in get_args(Training) if stage in stages
        }

    @cached_property
    def summary(self) -> Record:
        return self.reader.json(self.folder.summary)

    @cached_property
    def overlap(self) -> list[Overlap]:
        """The held-out tasks that are like a training task."""
        found, unfit = [], 0
        for record in self.reader.records(self.folder.overlap):
            try:
                found.append(Overlap.model_validate(record))
            except ValidationError:
                unfit += 1
        self.reader.left_out(self.folder.overlap, unfit, "not a task")
        return found

    def describe_overlap(self) -> list[str]:
        return describe_overlap(self.overlap)

    def describe_shrunk(self) -> list[str]:
        """A line for each set, for training or held out, in which prompts were cut down."""
        lines = []
        for name in self.task_counts:
            with suppress(AttributeError):  # The counts are damaged.
                if shrunk := describe_shrunk(table(self.task_counts, name)):
                    lines.append(f"Prompts of {name}: {shrunk}.")
        return lines

    def describe_control(self) -> str:
        """What the control was, or how to get one. Nothing until the run has its figures."""
        return describe_control(self.summary, is_asked_for=is_asked_for(self.folder))

    def statistics(self, stage: Training) -> StageStatistics:
        kind = "sft" if stage == "control" else stage
        window = self._windows.get(kind) or getattr(self._settings, f"{kind}_window")
        return stage_statistics(stage, self.histories.get(stage, History()), window)

    @cached_property
    def task_counts(self) -> Record:
        return self.reader.json(self.folder.task_counts) or table(self.summary, "tasks")

    @cached_property
    def held_out(self) -> list[HeldOutSet]:
        """Until the run is finished, only of the models that have been evaluated."""
        return read_held_out(self.reader, self.folder, self.summary, self.task_counts)

    def time_use(self) -> TimeUse:
        """As of now."""
        problems: list[str] = []
        spans = read_spans(self.folder, problems)
        self.reader.problems += [one for one in problems if one not in self.reader.problems]
        return run_time(spans, self.histories)

    def as_json(self) -> Record:
        scores = {one.name: one.scores for one in self.held_out}
        beside = beside_accuracy(scores.get("test", {}) if self._accuracy() else {})
        return {
            "state": self.state.name,
            "stage": self.state.stage,
            "error": self.state.error,
            "error_code": self.state.error_code,
            "warnings": self.state.warnings,
            "stages": {stage: self.statistics(stage).as_json() for stage in self.histories},
            "accuracy": self._accuracy() or None,
            **{key: by_model or None for key, by_model in beside.items()},
            **({"control": control} if (control := table(self.summary, "control")) else {}),
            "scores": scores,
            "time": self.time_use().as_json(),
            "overlap": Counter(task.set for task in self.overlap),
            "problems": self.reader.problems,
        }

    def _accuracy(self) -> dict[str, float | None]:
        shares = table(self.summary, "accuracy").items()
        return {model: share if number(share) >= 0 else None for model, share in shares}

    @cached_property
    def _settings(self) -> ReportSettings:
        try:
            return ReportSettings.model_validate(self.recipe.get("report", {}))
        except ValidationError:
            self.reader.problems.append(
                f"used the default windows: [report] in {self.folder.config} is not valid"
            )
            return ReportSettings()


def _last_written(folder: RunFolder) -> datetime | None:
    times = []
    for path in (folder.log, folder.metrics, folder.summary):
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return datetime.fromtimestamp(max(times), UTC) if times else None
