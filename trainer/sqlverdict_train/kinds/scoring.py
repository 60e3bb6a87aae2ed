"""Accuracy of a model's completions: by execution for SQL, by the final number for GSM8K."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlverdict import Client
from sqlverdict.evaluation.metrics import Tally
from sqlverdict.protocol import is_unchecked
from sqlverdict.verdict import CompareMode, Status
from sqlverdict_train.config import EvalSettings
from sqlverdict_train.kinds.examples import Example, Kind, kind_of, required
from sqlverdict_train.rewards.gsm8k import NO_ANSWER, check_answer

#: `total`, `scored`, `matches`, `accuracy` and `statuses`, as `sqlverdict score` gives them;
#: with variants, also `unchecked`.
Score = dict[str, Any]
Record = dict[str, Any]


def judge(
    client: Client | None,
    examples: Sequence[Example],
    completions: Sequence[str],
    compare: CompareMode,
    **options: Any,
) -> list[Record]:
    """One record per example: the task, the model's completion and the verdict.

    Each has `question`, `db_id`, `completion`, `status`, `reward` and `detail`. Only SQL tasks
    need a `client`. `options` are the other ones of `POST /reward`.
    """
    pairs = list(zip(examples, completions, strict=True))
    verdicts = iter(
        _judge_sql(
            client, [p for p in pairs if kind_of(p[0]) == "sql"], {"compare": compare, **options}
        )
    )
    return [
        next(verdicts) if kind_of(example) == "sql" else _judge_problem(example, completion)
        for example, completion in pairs
    ]


def held_out_options(settings: EvalSettings, answer_in: str | None) -> dict[str, Any]:
    """The keywords of `judge`. A model is tested in the format that it was paid for."""
    return {"compare": settings.compare, "variants": settings.variants, "answer_in": answer_in}


def score(records: Sequence[Record]) -> Score:
    counts = Counter(record["status"] for record in records)
    # The server has no status for a missing number; it counts as any wrong answer does.
    known = (Status.MISMATCH if name == NO_ANSWER else Status(name) for name in counts.elements())
    asked = [is_unchecked(one) for one in records if one.get("variants_checked") is not None]
    tally = Tally(Counter(known), sum(asked) if asked else None)
    return {**tally.as_json(), "statuses": dict(counts.most_common())}


def score_by_kind(records: Sequence[Record]) -> dict[Kind, Score]:
    kinds = dict.fromkeys(map(kind_of, records))
    return {kind: score([one for one in records if kind_of(one) == kind]) for kind in kinds}


def describe_accuracy(result: Score) -> str:
    if result["accuracy"] is None:
        return "nothing scored"
    unchecked = f", {result['unchecked']} unchecked" if result.get("unchecked") else ""
    return f"{result['accuracy']:.1%} ({result['matches']}/{result['scored']}{unchecked})"


def _judge_sql(
    client: Client | None, pairs: Sequence[tuple[Example, str]], options: dict[str, Any]
) -> list[Record]:
    if not pairs:
        return []
    items = [_item(example, completion) for example, completion in pairs]
    results = required(client).reward(items, **options).results
    return [
        {"question": example["question"], **item, **result.model_dump(mode="json")}
        for (example, _), item, result in zip(pairs, items, results, strict=True)
    ]


def _item(example: Example, completion: str) -> dict[str, Any]:
    rows = example.get("gold_rows")
    gold = {"gold_sql": example["gold_sql"]} if rows is None else {"gold_rows": json.loads(rows)}
    return {
        "db_id": example["db_id"],
        **gold,
        "ordered": example["ordered"],
        "completion": completion,
    }


def _judge_problem(example: Example, completion: str) -> Record:
    verdict = check_answer(completion, example["answer"])
    return {
        "question": example["question"],
        "db_id": "",
        "answer": example["answer"],
        "completion": completion,
        **verdict._asdict(),
    }
