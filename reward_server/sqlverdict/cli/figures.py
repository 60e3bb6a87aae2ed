"""The figures of `score` and `eval`, as JSON and as text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from sqlverdict.cli.output import print_result, print_table
from sqlverdict.episodes import Ending
from sqlverdict.evaluation.accuracy import (
    Records,
    Score,
    describe_all,
    describe_interval,
    measure,
    measure_by,
    percent,
    shown_ks,
)
from sqlverdict.evaluation.failures import failures
from sqlverdict.evaluation.records import group_of, outcomes
from sqlverdict.protocol import is_unchecked

_GROUPS = {"database": "db_id", "difficulty": "difficulty"}
_CAUSES_SHOWN = 5
_EXAMPLES_IN_JSON = 3
_UNANSWERED = [ending for ending in Ending if ending is not Ending.ANSWERED]
_LINE = 160


def figures_json(records: Records) -> Score:
    return {
        **measure(records),
        **{f"by_{title}": measure_by(field, records) for title, field in _GROUPS.items()},
        "failures": {one.cause: one.as_json(_EXAMPLES_IN_JSON) for one in failures(records)},
    }


def print_figures(
    title: str,
    records: Records,
    examples: int = 1,
    counts: str = "{matches:,} of {scored:,} scored; {total:,} tasks",
) -> None:
    """`title` names the figure. `examples` are shown of each cause of failure.

    `counts` is the form that the command's first line has always had, which scripts look for.
    """
    score = measure(records)
    _print_headline(
        title, score, counts.format_map(score | {"matches": round(score["matches"], 1)})
    )
    print_result("")
    # Each task weighs the same, though one that was never asked has no samples.
    shares: defaultdict[str, float] = defaultdict(float)
    for task in outcomes(records):
        for sample in task.samples:
            shares[sample["status"]] += 1 / len(task.samples) / score["total"]
    print_table(
        ["status", "items", "share"],
        [(status, n, percent(shares[status])) for status, n in score["statuses"].items()],
    )
    for name, field in _GROUPS.items():
        _print_groups(name, field, records, any_left_out=bool(score["left_out"]))
    _print_failures(records, examples)
    _print_counted(
        "Matches that could not be checked on variants",
        (one["detail"] for one in records if is_unchecked(one)),
    )
    left_out = (task.samples[0] for task in outcomes(records) if task.left_out)
    _print_counted(
        "Not scored, and left out of the accuracy",
        (f"{one['status']}: {one['detail']}" for one in left_out),
    )


def _print_headline(title: str, score: Score, counts: str) -> None:
    mean = f", mean of {score['samples']} samples" if "samples" in score else ""
    print_result(
        f"{title}: {percent(score['accuracy'])} ({counts}){mean}, "
        f"95% interval {describe_interval(score['interval'])}"
    )
    print_result(f"Accuracy {describe_all(score)}")
    if not score.get("pass_at_k"):
        return
    rows = [
        [
            f"pass@{k}",
            *(
                describe_rate(score[f"pass_at_k{s}"][k], score[f"pass_at_k_intervals{s}"][k])
                for s in ("", "_all")
            ),
        ]
        for k in shown_ks(score["pass_at_k"])
    ]
    if "vote_accuracy" in score:
        cells = (
            describe_rate(score[f"vote_accuracy{s}"], score[f"vote_interval{s}"])
            for s in ("", "_all")
        )
        rows.append(["after voting", *cells])
    print_result("")
    shown = 3 if score["left_out"] else 2
    headers = ["samples", "accuracy (95% interval)", "over all tasks"]
    print_table(headers[:shown], [row[:shown] for row in rows])


def describe_rate(share: float | None, interval: list[float] | None) -> str:
    return "-" if share is None else f"{percent(share)} ({describe_interval(interval)})"


def _print_groups(name: str, field: str, records: Records, *, any_left_out: bool) -> None:
    if not (parts := measure_by(field, records)):
        return
    commonest: dict[str, tuple[int, str]] = {}
    for group in failures(records):
        for part, count in Counter(group_of(r, field) or "(none)" for r in group.records).items():
            if count > commonest.get(part, (0, ""))[0]:
                commonest[part] = count, f"{group.title} ({count:,})"
    print_result("")
    print_table(
        [
            *(name, "tasks", "scored", "matches", "accuracy", "95% interval"),
            *["over all"] * any_left_out,
            "commonest failure",
        ],
        [
            (
                *(part, one["total"], one["scored"], round(one["matches"], 1)),
                *(percent(one["accuracy"]), describe_interval(one["interval"])),
                *[percent(one["accuracy_all"])] * any_left_out,
                commonest.get(part, (0, ""))[1],
            )
            for part, one in parts.items()
        ],
    )


def _print_failures(records: Records, examples: int) -> None:
    if not (groups := failures(records)):
        return
    wrong = sum(len(group.records) for group in groups)
    print_result("")
    print_table(
        ["failure", "answers", "share"],
        [(g.title, len(g.records), f"{len(g.records) / wrong:.1%}") for g in groups],
    )
    for group in groups:
        for record in group.examples(examples):
            print_result(f"\n{group.title}: {describe_task(record)}")
            print_answer("answer", record)


def describe_task(record: Mapping[str, Any]) -> str:
    database = f" ({record['db_id']})" if record.get("db_id") else ""
    return one_line(
        f"task {record.get('id', record.get('index'))}{database} {record.get('question') or ''}"
    )


def print_answer(label: str, record: Mapping[str, Any]) -> None:
    transcript = record.get("transcript")
    if isinstance(transcript, list) and transcript and record.get("ending") in _UNANSWERED:
        print_result(f"  {label}: {one_line(str(transcript[-1].get('content')))}")
        print_result(f"    {record['status']}: no turn gave a <solution>; this was the last")
        return
    answer = record.get("sql") or record.get("completion") or "(none)"
    print_result(f"  {label}: {one_line(str(answer))}")
    if record.get("detail"):
        print_result(f"    {record['status']}: {one_line(str(record['detail']))}")


def one_line(text: str) -> str:
    words = " ".join(text.split())
    return words if len(words) <= _LINE else f"{words[: _LINE - 3]}..."


def _print_counted(heading: str, reasons: Iterable[str]) -> None:
    if not (counts := Counter(reasons)):
        return
    print_result(f"\n{heading}: {counts.total():,}")
    for reason, count in counts.most_common(_CAUSES_SHOWN):
        print_result(f"  {count:,} {reason}")
    if len(counts) > _CAUSES_SHOWN:
        print_result(f"  and {len(counts) - _CAUSES_SHOWN:,} more causes; --out lists all")
