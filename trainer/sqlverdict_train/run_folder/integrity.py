"""`summary.json`, the last file of a run, and the checks of what a resumed run relies on."""

from itertools import filterfalse
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict, cast

from pydantic import AfterValidator, BaseModel, TypeAdapter, ValidationError, model_validator

from sqlverdict.errors import TaskFaultError
from sqlverdict.evaluation.accuracy import Score, measure
from sqlverdict_train.kinds import Kind
from sqlverdict_train.kinds.base import TaskCounts, none_scorable
from sqlverdict_train.kinds.grading import known_status
from sqlverdict_train.kinds.sets import held_out_sets, set_names
from sqlverdict_train.run_folder.checkpoints import remove
from sqlverdict_train.run_folder.control import read_times
from sqlverdict_train.run_folder.figures import AGAINST_CONTROL, beside_accuracy, set_scores
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder
from sqlverdict_train.run_folder.storage import damaged, is_blank, read_json, read_jsonl, read_steps


class Summary(TypedDict):
    format: int
    #: On the whole `test` set, by model: base, sft, any control, grpo.
    accuracy: dict[str, float | None]
    #: These are as in each model's score on `test`. An earlier release saved none of them.
    interval: NotRequired[dict[str, list[float] | None]]
    accuracy_all: NotRequired[dict[str, float | None]]
    interval_all: NotRequired[dict[str, list[float] | None]]
    left_out: NotRequired[dict[str, dict[str, int] | None]]
    failures: NotRequired[dict[str, dict[str, Any]]]
    comparison: NotRequired[dict[str, dict[str, Any]]]
    #: With a control: both sides' times and steps, and GRPO's paired test against it on `test`.
    control: NotRequired[dict[str, Any]]
    compare: str
    #: By held-out set, then by model. A set of several kinds also has `SET/KIND` for each.
    scores: dict[str, dict[str, Score]]
    tasks: dict[str, TaskCounts]


class _Step(BaseModel):
    stage: str
    step: int


class _Message(BaseModel):
    role: str
    content: str


class _Example(BaseModel):
    kind: Kind | None = None
    prompt: list[_Message]
    question: str
    db_id: str
    gold_sql: list[str]
    ordered: bool | None


class _JudgedAnswer(BaseModel):
    kind: Kind | None = None
    index: int = 0
    status: Annotated[str, AfterValidator(known_status)]


class _Score(BaseModel):
    accuracy: float | None
    matches: int
    scored: int


class _Summary(BaseModel):
    accuracy: dict[str, float | None]
    compare: str
    scores: dict[str, dict[str, _Score]]

    @model_validator(mode="after")
    def _every_model_has_its_scores(self) -> "_Summary":
        if any(self.accuracy.keys() - by_model.keys() for by_model in self.scores.values()):
            raise ValueError("a model's scores are missing")
        return self


def summarise(folder: RunFolder) -> Summary:
    counts = read_json(folder.task_counts)
    scores: dict[str, dict[str, Score]] = {}
    for split in held_out_sets(folder.recipe):
        records = {model: read_jsonl(folder.predictions(model, split)) for model in folder.models()}
        scores |= set_scores(split, records, counts.get(split, {}))
    summary = {
        "format": FORMAT,
        "accuracy": {model: result["accuracy"] for model, result in scores["test"].items()},
        **beside_accuracy(scores["test"]),
        "compare": folder.recipe.eval.compare.value,
        "scores": scores,
        "tasks": counts,
    }
    if "control" in folder.models():
        summary["control"] = {
            "start": "sft" if "sft" in folder.recipe.stages else "base",
            **read_times(folder).model_dump(),
            "comparison": scores["test"]["grpo"].get(AGAINST_CONTROL),
        }
    return cast(Summary, summary)


def read_summary(folder: RunFolder) -> Summary:
    summary: Summary = read_json(folder.summary, dict)
    _check(folder.summary, summary, _Summary)
    return summary


def check_files(folder: RunFolder) -> None:
    if not folder.task_counts.exists():
        raise damaged(folder.task_counts, "missing")
    _check(folder.task_counts, read_json(folder.task_counts), dict[str, dict[str, Any]])
    for path in map(folder.tasks, set_names(folder.recipe)):
        if not path.exists() or not (examples := read_jsonl(path)):
            raise damaged(path, "missing or empty")
        _check(path, examples, list[_Example])
        _check_left_out(folder, path.stem, has_indexes="index" in examples[0])
    for path in filter(Path.exists, (folder.metrics, folder.samples)):
        _check(path, read_steps(path), list[_Step])
    left_out = map(folder.left_out, set_names(folder.recipe))
    for path in filterfalse(is_blank, [*_predictions(folder), *left_out]):
        _check(path, read_jsonl(path), list[_JudgedAnswer])


def _check_left_out(folder: RunFolder, split: str, *, has_indexes: bool) -> None:
    """Without the file, the accuracy over all tasks would be too high."""
    counts = read_json(folder.task_counts).get(split, {})
    if (
        has_indexes
        and any(map(counts.get, ("dropped", "too_long")))
        and is_blank(folder.left_out(split))
    ):
        raise damaged(folder.left_out(split), "missing or empty")


def remove_blank_results(folder: RunFolder) -> None:
    """The evaluation then writes them again."""
    remove(filter(is_blank, [folder.summary, *_predictions(folder)]), below=folder.path)


def check_scored(folder: RunFolder) -> None:
    """Refuse answers of which none could be judged, and remove them so that a resume asks again."""
    unscored = {
        path: next((one for one in records if one.get("completion") is not None), records[0])
        for path in _predictions(folder)
        if (records := read_jsonl(path)) and not measure(records)["scored"]
    }
    remove(unscored, below=folder.path)
    for path, first in unscored.items():
        raise TaskFaultError(none_scorable(path.stem, first["status"], first.get("detail")))


def _predictions(folder: RunFolder) -> list[Path]:
    splits = held_out_sets(folder.recipe)
    return [folder.predictions(model, split) for model in folder.models() for split in splits]


def _check(path: Path, value: object, expected: Any) -> None:
    try:
        TypeAdapter(expected).validate_python(value, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = [str(part) for part in problem["loc"]]
        if path.suffix == ".jsonl":
            place[0] = f"line {int(place[0]) + 1}"
        raise damaged(path, ": ".join([*place, problem["msg"]])) from None
