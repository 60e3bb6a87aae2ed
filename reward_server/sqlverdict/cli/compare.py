"""`sqlverdict compare`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli import options
from sqlverdict.cli.figures import describe_rate, describe_task, print_answer
from sqlverdict.cli.output import print_note, print_result, print_table
from sqlverdict.errors import InputError
from sqlverdict.evaluation.accuracy import Score, describe_all, measure
from sqlverdict.evaluation.item_files import Pairing, pair_tasks, read_items
from sqlverdict.evaluation.paired import Comparison, Pair, compare_pairs
from sqlverdict.evaluation.records import Outcome, Record
from sqlverdict.tasks.files import write_records
from sqlverdict.verdict import Status

_ITEMS_HELP = "A file from `score --out` or `eval --out`, or a run's eval/MODEL/SET.jsonl"
_TASK = ("id", "db_id", "question", "difficulty", "gold_sql")
_LEVEL = 0.05


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help=f"{_ITEMS_HELP}: the baseline.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another, for the same tasks.")],
    examples: Annotated[
        int, typer.Option(metavar="N", min=0, help="Examples shown of fixed and of broken tasks.")
    ] = 3,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write every fixed and broken task, as .jsonl, .json, .csv, .tsv or .parquet.",
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """What B fixed and broke against A, and whether chance explains it."""
    if out:
        options.check_output("--out", out, a, b)
    pairing = pair_tasks(read_items(a), read_items(b))
    if not pairing.pairs:
        raise InputError(
            f"{a} and {b} have no task in common; evaluate both models on the same task file"
        )
    comparison = compare_pairs(pairing.pairs)
    if not comparison.pairs:
        raise InputError(
            f"no task could be scored in both {a} and {b}; check the --db that they were judged on"
        )
    sides = [_records(side) for side in zip(*pairing.pairs, strict=True)]
    scores = list(map(measure, sides))
    warnings = list(_warnings(pairing, sides, scores))
    for warning in warnings:
        print_note(f"Warning: {warning}")
    changes = {"fixed": comparison.fixed, "broken": comparison.broken}
    if as_json:
        figures = {
            "a": {"file": str(a), **scores[0]},
            "b": {"file": str(b), **scores[1]},
            **comparison.as_json(),
            "left_out": len(comparison.left_out),
            "only_a": len(pairing.only_a),
            "only_b": len(pairing.only_b),
            "examples": {
                change: [_row(change, pair) for pair in _spread(pairs, examples)]
                for change, pairs in changes.items()
            },
            "warnings": warnings,
        }
        print_result(json.dumps(figures, indent=2, default=str))
    else:
        print_result(f"A: {a}\nB: {b}\n")
        _print_scores(scores)
        _print_test(comparison)
        for change, pairs in changes.items():
            _print_examples(change, _spread(pairs, examples))
    if out:
        write_records(out, [_row(c, pair) for c, pairs in changes.items() for pair in pairs])


def _records(tasks: Sequence[Outcome]) -> list[Mapping[str, Any]]:
    return [record for task in tasks for record in task.samples]


def _warnings(
    pairing: Pairing, sides: list[list[Mapping[str, Any]]], scores: list[Score]
) -> Iterator[str]:
    if pairing.only_a or pairing.only_b:
        yield (
            f"{len(pairing.only_a):,} tasks are only in A and {len(pairing.only_b):,} only in B. "
            f"Every figure is of the {len(pairing.pairs):,} tasks in both."
        )
    if pairing.other_gold:
        yield f"{pairing.other_gold:,} tasks have another gold in B than in A."
    for flag, (one, other) in _rules(sides).items():
        if one and other and one != other:
            yield (
                f"A and B were judged under different rules ({flag}: {' and '.join(sorted(one))} "
                f"against {' and '.join(sorted(other))}), which alone can change verdicts. Judge "
                "both alike: `score` takes either file as predictions."
            )
    if (counts := [score.get("samples", 1) for score in scores])[0] != counts[1]:
        yield (
            f"A has {counts[0]} and B has {counts[1]} samples a task, so a task's share of right "
            "answers can differ by that alone. The difference in accuracy still holds."
        )


def _rules(sides: list[list[Mapping[str, Any]]]) -> dict[str, list[set[str]]]:
    """For each option, each side's values. Files of earlier releases say little of them."""
    told = [[record for record in side if "compare" in record] for side in sides]
    rules = {
        f"--{name.replace('_', '-')}": [{str(r.get(name, unset)) for r in side} for side in told]
        for name, unset in (("compare", ""), ("variants", 0), ("keep_distinct", False))
    }
    if not all(told):
        rules["--variants"] = [
            {"some" if any("variants_checked" in record for record in side) else "none"}
            for side in sides
        ]
    return rules


def _print_scores(scores: list[Score]) -> None:
    names = {"accuracy": "interval", "accuracy_all": "interval_all"}
    headers = ["", "tasks", "scored", "accuracy (95% interval)", "over all tasks"]
    if any("vote_accuracy" in score for score in scores):
        names["vote_accuracy"] = "vote_interval"
        headers.append("after voting")
    print_table(
        headers,
        [
            (
                *(side, score["total"], score["scored"]),
                *(describe_rate(score.get(rate), score.get(ends)) for rate, ends in names.items()),
            )
            for side, score in zip("AB", scores, strict=True)
        ],
    )
    for side, score in zip("AB", scores, strict=True):
        if "samples" in score:
            print_result(f"{side}'s accuracy is the mean of {score['samples']} samples a task.")
        if score["left_out"]:
            print_result(f"{side} {describe_all(score)}.")


def _print_test(comparison: Comparison) -> None:
    print_result(f"\nB {comparison.describe()}.")
    if comparison.left_out:
        print_result(
            f"This leaves out {len(comparison.left_out):,} with a faulty gold or database."
        )
    p = comparison.p_value
    if not comparison.difference:
        print_result("Neither is ahead on these tasks.")
        return
    often = "less than 0.1%" if p < 0.001 else f"{p:.1%}"
    ahead = "B" if comparison.difference > 0 else "A"
    conclusion = (
        f"So chance is an unlikely cause, and {ahead} is better."
        if p < _LEVEL
        else "So these tasks do not show which is better; more tasks might."
    )
    print_result(
        "If the two were equally good, the choice of tasks alone would give a gap at least this "
        f"large {often} of the time. {conclusion}"
    )


def _spread(pairs: list[Pair], count: int) -> list[Pair]:
    """Files are often sorted by database."""
    count = min(count, len(pairs))
    return [pairs[at * len(pairs) // count] for at in range(count)]


def _shown(pair: Pair) -> list[Mapping[str, Any]]:
    """A right sample of the better side, and a wrong one of the other."""
    best = max(task.share for task in pair)
    return [
        min(task.samples, key=lambda one: (one["status"] == Status.MATCH) != (task.share == best))
        for task in pair
    ]


def _row(change: str, pair: Pair) -> Record:
    shown = _shown(pair)
    task_fields = {**shown[1], **shown[0]}
    row = {"change": change} | {name: task_fields[name] for name in _TASK if name in task_fields}
    for side, task, record in zip("ab", pair, shown, strict=True):
        row[f"{side}_share"] = float(task.share)
        row |= {f"{side}_{name}": record.get(name) for name in ("status", "sql", "detail")}
    return row


def _print_examples(change: str, pairs: list[Pair]) -> None:
    for pair in pairs:
        shown = _shown(pair)
        print_result(f"\n{change}: {describe_task({**shown[1], **shown[0]})}")
        for side, task, record in zip("AB", pair, shown, strict=True):
            share = f" ({task.right} of {len(task.samples)} right)" if task.samples[1:] else ""
            print_answer(f"{side}{share}", record)
