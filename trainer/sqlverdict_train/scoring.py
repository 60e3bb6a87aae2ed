"""Execution accuracy of a model's completions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlverdict import Client
from sqlverdict.tasks.scoring import Tally
from sqlverdict.verdict import CompareMode, Status
from sqlverdict_train.examples import Example

#: `total`, `scored`, `matches`, `accuracy` and `statuses`, as `sqlverdict score` gives them.
Score = dict[str, Any]


def judge(
    client: Client, examples: Sequence[Example], completions: Sequence[str], compare: CompareMode
) -> list[dict[str, Any]]:
    """One record per example: the task, the model's completion and the server's verdict."""
    items = [
        {
            "db_id": example["db_id"],
            "gold_sql": example["gold_sql"],
            "ordered": example["ordered"],
            "completion": completion,
        }
        for example, completion in zip(examples, completions, strict=True)
    ]
    results = client.reward(items, compare=compare).results
    return [
        {"question": example["question"], **item, **result.model_dump(mode="json")}
        for example, item, result in zip(examples, items, results, strict=True)
    ]


def score(records: Sequence[dict[str, Any]]) -> Score:
    return Tally(Counter(Status(record["status"]) for record in records)).as_json()


def describe_accuracy(result: Score) -> str:
    if result["accuracy"] is None:
        return "nothing scored"
    return f"{result['accuracy']:.1%} ({result['matches']}/{result['scored']})"
