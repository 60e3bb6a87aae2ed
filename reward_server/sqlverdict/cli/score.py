"""`sqlverdict score`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli import options
from sqlverdict.cli.output import print_result, print_table, progress
from sqlverdict.errors import InputError
from sqlverdict.evaluation.metrics import Tally, tally, tally_by
from sqlverdict.protocol import Result
from sqlverdict.tasks.files import read_tasks, with_database, write_records
from sqlverdict.tasks.predictions import read_predictions
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import TASK_FAULTS, CompareMode

_ITEMS_A_STEP = 512
_CAUSES_SHOWN = 5
_EASIEST_FIRST = ("easy", "simple", "medium", "moderate", "hard", "challenging", "extra")


def score(
    tasks_file: options.TaskSource,
    predictions_file: Annotated[
        Path,
        typer.Argument(
            metavar="PREDICTIONS",
            help="A query a line, in the tasks' order; BIRD's JSON; or JSONL with a sql, "
            "prediction or completion field, paired by question_id, id or position.",
        ),
    ],
    db: options.Databases = None,
    server: options.Server = None,
    compare: options.Compare = CompareMode.FAIR,
    keep_distinct: options.KeepDistinct = False,
    variants: Annotated[int, typer.Option(metavar="N", help=options.VARIANTS_HELP)] = 0,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write each item's verdict, as .jsonl, .json, .csv, .tsv or .parquet.",
        ),
    ] = None,
    as_json: options.AsJson = False,
    columns: options.Columns = None,
    answer_in: options.AnswerIn = None,
) -> None:
    """Execution accuracy of a prediction file."""
    options.check_task_output(out, tasks_file, predictions_file, *(db or []))
    tasks = read_tasks(tasks_file, options.parse_columns(columns), need_questions=False)
    published = compare in (CompareMode.BIRD, CompareMode.SPIDER)
    results: list[Result] = []
    with options.open_scorer(db, server) as scorer, progress("scoring", len(tasks)) as advance:
        tasks = with_database(tasks, scorer.databases())
        candidates = read_predictions(predictions_file, tasks, cut_at_tab=published)
        if answer_in and not any("completion" in candidate for candidate in candidates):
            raise InputError(
                f"--answer-in is for completions, and {predictions_file} holds only queries; "
                "put the model's text in a `completion` field of a JSONL file"
            )
        items = [task.item(**candidate) for task, candidate in zip(tasks, candidates, strict=True)]
        for start in range(0, len(items), _ITEMS_A_STEP):
            some = items[start : start + _ITEMS_A_STEP]
            results += scorer.reward(
                some,
                compare=compare,
                keep_distinct=keep_distinct,
                variants=variants,
                answer_in=answer_in,
            ).results
            advance(len(some))

    whole = tally(results)
    by_database = tally_by(lambda task: task.db_id, tasks, results)
    by_difficulty = tally_by(lambda task: task.difficulty, tasks, results)
    levels = [name for name in (*_EASIEST_FIRST, *by_difficulty) if name in by_difficulty]
    groups = {
        "database": dict(sorted(by_database.items())),
        "difficulty": {name: by_difficulty[name] for name in levels},
    }
    if as_json:
        by_group = {
            f"by_{kind}": {name: part.as_json() for name, part in parts.items()}
            for kind, parts in groups.items()
        }
        settings = {"compare": compare, "variants": variants, "unchecked": 0}
        print_result(json.dumps(settings | whole.as_json() | by_group, indent=2))
    else:
        _print_tables(compare, whole, groups, results)
    if out:
        write_records(out, map(_item_record, range(len(tasks)), tasks, results))
    if not whole.scored:
        raise InputError(f"no task could be scored ({results[0].detail})")


def _item_record(index: int, task: Task, result: Result) -> dict[str, Any]:
    return {
        "index": index,
        "db_id": task.db_id,
        "question": task.question,
        "difficulty": task.difficulty,
        **task.gold_field(),
        **result.model_dump(exclude_unset=True),
    }


def _print_tables(
    compare: CompareMode, whole: Tally, groups: dict[str, dict[str, Tally]], results: list[Result]
) -> None:
    print_result(
        f"Execution accuracy ({compare}): {_percent(whole)} "
        f"({whole.matches:,} of {whole.scored:,} scored; {whole.total:,} tasks)\n"
    )
    print_table(
        ["status", "items", "share"],
        [(status, n, f"{n / whole.total:.1%}") for status, n in whole.statuses.most_common()],
    )
    for kind, parts in groups.items():
        if parts:
            print_result("")
            print_table(
                [kind, "tasks", "scored", "matches", "accuracy"],
                [(name, p.total, p.scored, p.matches, _percent(p)) for name, p in parts.items()],
            )
    if whole.unchecked:
        print_result(f"\nMatches that could not be checked on variants: {whole.unchecked:,}")
        details = Counter(r.detail for r in results if r.is_unchecked)
        for detail, count in details.most_common(_CAUSES_SHOWN):
            print_result(f"  {count:,} {detail}")
    causes = Counter((r.status, r.detail) for r in results if r.status in TASK_FAULTS)
    if causes:
        print_result(f"\nNot scored, and left out of the accuracy: {causes.total():,}")
        for (status, detail), count in causes.most_common(_CAUSES_SHOWN):
            print_result(f"  {count:,} {status}: {detail}")
        if len(causes) > _CAUSES_SHOWN:
            print_result(f"  and {len(causes) - _CAUSES_SHOWN:,} more causes; --out lists all")


def _percent(part: Tally) -> str:
    return "-" if part.accuracy is None else f"{part.accuracy:.1%}"
