"""`summary.json`, the last file that a run writes."""

from collections import defaultdict
from typing import TypedDict

from sqlverdict_train.kinds.examples import TaskCounts
from sqlverdict_train.kinds.scoring import Score, score, score_by_kind
from sqlverdict_train.kinds.sources import held_out_sets
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder
from sqlverdict_train.run_folder.storage import read_json, read_jsonl


class Summary(TypedDict):
    format: int
    #: On the whole `test` set, by model: base, sft, grpo.
    accuracy: dict[str, float | None]
    compare: str
    #: By held-out set, then by model. A set of both kinds also has `SET/sql` and `SET/gsm8k`.
    scores: dict[str, dict[str, Score]]
    tasks: dict[str, TaskCounts]


def summarise(folder: RunFolder) -> Summary:
    scores: defaultdict[str, dict[str, Score]] = defaultdict(dict)
    for split in held_out_sets(folder.recipe):
        for model in folder.models():
            records = read_jsonl(folder.predictions(model, split))
            scores[split][model] = score(records)
            if len(kinds := score_by_kind(records)) > 1:
                for kind, result in kinds.items():
                    scores[f"{split}/{kind}"][model] = result
    return Summary(
        format=FORMAT,
        accuracy={model: result["accuracy"] for model, result in scores["test"].items()},
        compare=folder.recipe.eval.compare.value,
        scores=dict(scores),
        tasks=read_json(folder.task_counts),
    )
