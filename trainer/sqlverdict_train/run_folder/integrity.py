"""`summary.json`, the last file of a run, and the checks of what a resumed run relies on."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import AfterValidator, BaseModel, TypeAdapter, ValidationError, model_validator

from sqlverdict_train.kinds import Kind, kind_of
from sqlverdict_train.kinds.base import TaskCounts
from sqlverdict_train.kinds.grading import Score, counted_as, score
from sqlverdict_train.kinds.sets import held_out_sets, set_names
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder
from sqlverdict_train.run_folder.storage import damaged, read_json, read_jsonl


class Summary(TypedDict):
    format: int
    #: On the whole `test` set, by model: base, sft, grpo.
    accuracy: dict[str, float | None]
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
    status: Annotated[str, AfterValidator(counted_as)]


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
    scores: defaultdict[str, dict[str, Score]] = defaultdict(dict)
    for split in held_out_sets(folder.recipe):
        for model in folder.models():
            records = read_jsonl(folder.predictions(model, split))
            scores[split][model] = score(records)
            if len(kinds := dict.fromkeys(map(kind_of, records))) > 1:
                for kind in kinds:
                    own = [record for record in records if kind_of(record) == kind]
                    scores[f"{split}/{kind}"][model] = score(own)
    return Summary(
        format=FORMAT,
        accuracy={model: result["accuracy"] for model, result in scores["test"].items()},
        compare=folder.recipe.eval.compare.value,
        scores=dict(scores),
        tasks=read_json(folder.task_counts),
    )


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
    optional: dict[Path, Any] = {folder.metrics: list[_Step], folder.samples: list[_Step]}
    for model in folder.models():
        for split in held_out_sets(folder.recipe):
            optional[folder.predictions(model, split)] = list[_JudgedAnswer]
    for path, expected in optional.items():
        if path.exists():
            _check(path, read_jsonl(path), expected)


def _check(path: Path, value: object, expected: Any) -> None:
    try:
        TypeAdapter(expected).validate_python(value, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = [str(part) for part in problem["loc"]]
        if path.suffix == ".jsonl":
            place[0] = f"line {int(place[0]) + 1}"
        raise damaged(path, ": ".join([*place, problem["msg"]])) from None
