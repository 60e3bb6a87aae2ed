"""A run's held-out figures, from its records. They are those of `sqlverdict eval`.

An earlier release kept no record of a task that it left out, and no `cause`. Its counts and its
details still give most of the same figures.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, ValidationError

from sqlverdict.evaluation.accuracy import Score, measure
from sqlverdict.evaluation.failures import failures
from sqlverdict.evaluation.intervals import wilson
from sqlverdict.evaluation.paired import Comparison, compare_pairs
from sqlverdict.evaluation.records import LEFT_OUT, TOO_LONG, Record, outcomes
from sqlverdict.verdict import Cause, Status
from sqlverdict_train.kinds import KINDS, kind_of
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_jsonl

#: What `summary.json` has of each model beside `accuracy`, under the key of its score.
BESIDE_ACCURACY = ("interval", "accuracy_all", "interval_all", "left_out", "failures", "comparison")
#: In GRPO's score: its paired test against the control.
AGAINST_CONTROL = "against_control"

# As the releases that saved no `cause` worded a detail, whatever today's wording is.
_EARLIER_DETAILS = {
    Cause.SYNTAX: r"(?s)near .*: syntax error|unrecognized token|incomplete input",
    Cause.UNKNOWN_TABLE: "no such (table|module|index)",
    Cause.UNKNOWN_COLUMN: "no such column|cannot join using column",
    Cause.UNKNOWN_FUNCTION: "no such (function|collation|window)",
    Cause.COLUMN_COUNT: r"[\d,]+ columns?, expected",
    Cause.COLUMN_ORDER: "same rows, other column order",
    Cause.GUESSES: "a list of guesses",
    Cause.ROW_COUNT: r"(at least )?[\d,]+ rows?, expected",
    Cause.ROW_ORDER: "same rows, other order",
    Cause.VALUES: "other values",
}


class _Counts(BaseModel, strict=True):
    read: int
    findings: dict[str, int]
    too_long: int
    used: int


def with_left_out(folder: RunFolder, split: str, judged: Iterable[Record]) -> list[Record]:
    """A record for every task of the set, in the order of its files."""
    path = folder.left_out(split)
    records = [*judged, *(read_jsonl(path) if path.exists() else ())]
    return sorted(records, key=lambda one: (list(KINDS).index(kind_of(one)), one.get("index", 0)))


def with_cause(record: Record) -> Record:
    if "cause" in record or record["status"] not in (Status.ERROR, Status.MISMATCH):
        return record
    detail = str(record.get("detail"))
    causes = (cause.value for cause, words in _EARLIER_DETAILS.items() if re.match(words, detail))
    return record | {"cause": next(causes, None)}


def score_of(
    records: Sequence[Record], counts: Mapping[str, Any], *, is_part: bool = False
) -> Score:
    """`counts` are the set's. `is_part` says that the records are only one kind's."""
    score = measure(records)
    has_every_task = any("index" in record for record in records)
    return score if has_every_task else with_counts(score, counts, is_part=is_part)


def with_counts(score: Score, counts: Mapping[str, Any], *, is_part: bool = False) -> Score:
    """An earlier release's score with what follows from its counts, and None for what does not."""
    matches, scored = score["matches"], score["scored"]
    score = score | {"interval": list(wilson(matches, scored)) if scored else None}
    unknown = score | dict.fromkeys(("accuracy_all", "interval_all", "left_out"))
    if (unasked := left_out_of(counts)) is None:
        return unknown
    # A sample was drawn from the tasks that were left, so it has no known share of the others.
    if unasked and (is_part or counts["used"] + unasked.total() != counts["read"]):
        return unknown
    statuses = score.get("statuses", {})
    left_out = unasked + Counter({why: statuses.get(why, 0) for why in LEFT_OUT})
    if not (total := scored + left_out.total()):
        return unknown
    return score | {
        "total": total,
        "accuracy_all": matches / total,
        "interval_all": list(wilson(matches, total)),
        "left_out": dict(sorted(left_out.items(), key=lambda pair: (-pair[1], pair[0]))),
    }


def left_out_of(counts: Mapping[str, Any]) -> Counter[str] | None:
    """By reason, from a set's entry in `tasks/counts.json`. None if that is missing or damaged."""
    try:
        known = _Counts.model_validate(counts)
    except ValidationError:
        return None
    faults = Counter({why: known.findings.get(why, 0) for why in LEFT_OUT})
    return faults + Counter({TOO_LONG: known.too_long})


def compare_models(before: Sequence[Record], after: Sequence[Record]) -> Comparison | None:
    """A run's models answer the same tasks in the same order. None if these did not."""
    first, second = ([one.get("question") for one in records] for records in (before, after))
    pairs = list(zip(outcomes(before), outcomes(after), strict=False)) if first == second else []
    comparison = compare_pairs(pairs)
    return comparison if comparison.pairs else None


def compared_models(models: Collection[str]) -> list[tuple[str, str]]:
    """Each model after the one that it started from, and last GRPO after its control."""
    pairs = list(pairwise(model for model in models if model != "control"))
    if "control" in models and "grpo" in models:
        pairs += [(start, "control") for start, after in pairs if after == "grpo"]
        pairs.append(("control", "grpo"))
    return pairs


def set_scores(
    name: str, by_model: Mapping[str, Sequence[Record]], counts: Mapping[str, Any]
) -> dict[str, dict[str, Score]]:
    """By model, under the set's name, and under `NAME/KIND` too if it has several kinds."""
    scores = {name: _model_scores(by_model, counts, is_part=False)}
    kinds = dict.fromkeys(kind_of(one) for records in by_model.values() for one in records)
    for kind in kinds if len(kinds) > 1 else ():
        own = {model: [r for r in some if kind_of(r) == kind] for model, some in by_model.items()}
        scores[f"{name}/{kind}"] = _model_scores(own, counts, is_part=True)
    return scores


def _model_scores(
    by_model: Mapping[str, Sequence[Record]], counts: Mapping[str, Any], *, is_part: bool
) -> dict[str, Score]:
    scores: dict[str, Score] = {}
    for model, records in by_model.items():
        # Without examples: people pass a summary on, and it has never quoted their tasks.
        by_cause = {
            group.cause: {key: part for key, part in group.as_json(0).items() if key != "examples"}
            for group in failures(map(with_cause, records))
        }
        scores[model] = score_of(records, counts, is_part=is_part) | {"failures": by_cause}
    for before, after in compared_models(by_model):
        if comparison := compare_models(by_model[before], by_model[after]):
            key = AGAINST_CONTROL if before == "control" else "comparison"
            scores[after][key] = {"against": before, **comparison.as_json()}
    return scores


def beside_accuracy(by_model: Mapping[str, Score]) -> dict[str, dict[str, Any]]:
    return {
        key: {model: score[key] for model, score in by_model.items() if key in score}
        for key in BESIDE_ACCURACY
    }
