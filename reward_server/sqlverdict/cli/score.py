"""`sqlverdict score`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli import options
from sqlverdict.cli.figures import figures_json, print_figures
from sqlverdict.cli.output import print_note, print_result, progress
from sqlverdict.client.scorer import Scorer
from sqlverdict.errors import InputError
from sqlverdict.evaluation.record_file import RecordFile
from sqlverdict.evaluation.records import (
    LEFT_OUT,
    TOO_LONG,
    Record,
    task_fields,
    verdict_fields,
)
from sqlverdict.evaluation.submission import write_submission
from sqlverdict.protocol import database_field
from sqlverdict.tasks.files import read_tasks, with_database
from sqlverdict.tasks.predictions import Prediction, read_samples
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import CompareMode

_ITEMS_A_STEP = 512

#: A task with its position and its samples.
_Answered = tuple[int, Task, list[Prediction]]


def score(
    tasks_file: options.TaskSource,
    predictions_file: Annotated[
        Path,
        typer.Argument(
            metavar="PREDICTIONS",
            help="A query a line, in the tasks' order; BIRD's JSON; a batch API's output; or JSON, "
            "JSONL, CSV, TSV or Parquet with a column of queries, completions or lists of "
            "samples, paired by question_id, id or position.",
        ),
    ],
    db: options.Databases = None,
    postgres: options.Dumps = None,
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
    prediction_column: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The column of PREDICTIONS with the model's answers. a.b is a field of the "
            "object in a.",
        ),
    ] = None,
    examples: options.Examples = 1,
    submission: options.Submission = None,
    submission_format: options.SubmissionFormatOption = None,
) -> None:
    """Execution accuracy of a prediction file."""
    inputs = predictions_file, *(db or []), *(postgres or [])
    options.check_task_output(out, tasks_file, *inputs)
    options.check_submission(submission, submission_format, out, tasks_file, *inputs)
    tasks = read_tasks(tasks_file, options.parse_columns(columns), need_questions=False)
    published = compare in (CompareMode.BIRD, CompareMode.SPIDER)
    given = {"compare": compare.value, "variants": variants, "keep_distinct": keep_distinct}
    rule = {name: value for name, value in given.items() if value}
    with options.open_scorer(db, server, tasks, postgres) as scorer, RecordFile(out) as file:
        tasks = with_database(tasks, scorer.databases(), scorer.schema)
        samples = read_samples(
            predictions_file, tasks, cut_at_tab=published, column=prediction_column
        )
        if answer_in and not any("completion" in one.candidate for some in samples for one in some):
            raise InputError(
                f"--answer-in is for completions, and {predictions_file} holds only queries; "
                "put the model's text in a `completion` field of a JSONL file, or name its column "
                "with --prediction-column"
            )
        is_sampled = any(len(some) > 1 for some in samples)
        with progress("scoring", len(tasks)) as advance:
            for step in _steps(tasks, samples):
                judged = _judge(scorer, step, rule | {"answer_in": answer_in}, vote=is_sampled)
                file.add([record | rule for record in judged])
                advance(len(step))

    records = file.records
    if submission:  # before the figures, whose reader may close the pipe
        write_submission(submission, records, submission_format)
        print_note(f"wrote {len(tasks):,} queries to {submission}")
    if as_json:
        settings = {"compare": compare, "variants": variants, "unchecked": 0}
        print_result(json.dumps(settings | figures_json(records), indent=2))
    else:
        print_figures(f"Execution accuracy ({compare})", records, examples)
    if all(record["status"] in LEFT_OUT for record in records):
        raise InputError(f"no task could be scored ({records[0]['detail']})")


def _steps(tasks: Sequence[Task], samples: list[list[Prediction]]) -> Iterator[list[_Answered]]:
    answered = list(zip(range(len(tasks)), tasks, samples, strict=True))
    size = max(1, _ITEMS_A_STEP // max(map(len, samples)))
    return (answered[start : start + size] for start in range(0, len(answered), size))


def _judge(
    scorer: Scorer, step: list[_Answered], rule: dict[str, Any], *, vote: bool
) -> Iterator[Record]:
    items = [task.item(**one.candidate) for _, task, some in step for one in some]
    results = iter(scorer.reward(items, explain=True, **rule).results)
    ballots = [
        database_field(task.database) | {"candidates": [one.candidate for one in some]}
        for _, task, some in step
    ]
    votes = scorer.vote(ballots, **rule).results if vote else None
    for at, (index, task, some) in enumerate(step):
        for number, one in enumerate(some):
            record = task_fields(index, task) | _answer_fields(one, verdict_fields(next(results)))
            if votes:
                record |= {"sample": number, "voted": number == votes[at].winner}
            yield record


def _answer_fields(prediction: Prediction, verdict: Record) -> Record:
    if prediction.too_long and verdict["status"] not in LEFT_OUT:
        return {"status": TOO_LONG, "reward": 0.0, "sql": None, "detail": prediction.too_long}
    ended = {} if prediction.cut_off is None else {"cut_off": prediction.cut_off}
    if "completion" in prediction.candidate:
        return verdict | prediction.candidate | ended
    # On an unknown database the verdict has no query, and a submission still needs it.
    return verdict | {"sql": verdict.get("sql") or prediction.text} | ended
