"""`summary.json`, the last file that a run writes."""

from typing import TypedDict

from sqlverdict_train.examples import TaskCounts
from sqlverdict_train.runs.folder import FORMAT, RunFolder
from sqlverdict_train.runs.storage import read_json, read_jsonl
from sqlverdict_train.scoring import Score, score


class Summary(TypedDict):
    format: int
    #: On `data.test`, by model: base, sft, grpo.
    accuracy: dict[str, float | None]
    compare: str
    #: By held-out set, then by model.
    scores: dict[str, dict[str, Score]]
    tasks: dict[str, TaskCounts]


def summarise(folder: RunFolder) -> Summary:
    models = folder.models()
    scores = {
        split: {model: score(read_jsonl(folder.predictions(model, split))) for model in models}
        for split in folder.recipe.data.held_out()
    }
    return Summary(
        format=FORMAT,
        accuracy={model: result["accuracy"] for model, result in scores["test"].items()},
        compare=folder.recipe.eval.compare.value,
        scores=scores,
        tasks=read_json(folder.task_counts),
    )
