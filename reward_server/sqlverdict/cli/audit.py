"""`sqlverdict audit`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli import options
from sqlverdict.cli.output import print_note, print_result, print_table, progress
from sqlverdict.tasks.audit import AuditReport, audit_tasks
from sqlverdict.tasks.files import read_tasks, with_database, write_tasks
from sqlverdict.tasks.formats.text import as_text
from sqlverdict.verdict import NOTES, Finding

_LONGEST_LINE = 600


def audit(
    tasks_file: options.TaskSource,
    db: options.Databases = None,
    postgres: options.Dumps = None,
    server: options.Server = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the usable tasks, as .jsonl, .json, .csv, .tsv or .parquet."
        ),
    ] = None,
    examples: Annotated[int, typer.Option(min=0, help="Examples shown of each finding.")] = 2,
    slow_s: Annotated[float, typer.Option(help="CPU seconds allowed to a gold query.")] = 10.0,
    variants: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Audit for rewards with N variants: keep a task whose result is empty or 0 "
            "if they tell wrong answers from it, and note each task that they cannot check.",
        ),
    ] = 0,
    as_json: options.AsJson = False,
    columns: options.Columns = None,
) -> None:
    """Find the tasks that would teach nothing or the wrong thing."""
    options.check_task_output(out, tasks_file, *(db or []), *(postgres or []))
    tasks = read_tasks(tasks_file, options.parse_columns(columns), need_questions=False)
    with (
        options.open_scorer(db, server, tasks, postgres) as scorer,
        progress("auditing", len(tasks)) as advance,
    ):
        tasks = with_database(tasks, scorer.databases(), scorer.schema)
        report = audit_tasks(tasks, scorer, advance=advance, slow_s=slow_s, variants=variants)
    usable, counts = report.usable(), report.counts()
    shown = {kind: _examples(report, kind, examples) for kind in counts}
    if as_json:
        summary = {"total": len(tasks), "usable": len(usable), "findings": counts}
        print_result(json.dumps(summary | {"examples": shown}, indent=2))
    else:
        print_result(f"{len(usable):,} of {len(tasks):,} tasks are usable.")
        _print_findings(counts, shown)
    if out:
        write_tasks(out, usable)
        print_note(f"wrote {len(usable):,} tasks to {out}")


def _examples(report: AuditReport, kind: Finding, count: int) -> list[dict[str, Any]]:
    return [
        {
            "source": task.source,
            "db_id": task.db_id,
            "question": task.question,
            **({"gold_sql": task.golds[0]} if task.golds else task.gold_field()),
            "detail": detail,
        }
        for task, detail in report.examples(kind)[:count]
    ]


def _print_findings(counts: dict[Finding, int], shown: dict[Finding, list[dict[str, Any]]]) -> None:
    if counts:
        print_result("")
        print_table(
            ["finding", "tasks", "effect"],
            [(kind, n, "noted" if kind in NOTES else "unusable") for kind, n in counts.items()],
        )
    for kind, examples in shown.items():
        if examples:
            print_result(f"\n{kind}")
        for example in examples:
            print_result(f"  {example['source']} ({example['db_id']}): {example['detail']}")
            gold = example["gold_sql"] if "gold_sql" in example else as_text(example["gold_rows"])
            for line in filter(None, (example["question"], gold)):
                print_result(f"    {_one_line(line)}")


def _one_line(text: str) -> str:
    """A whole prompt is cut in the middle, since its question may stand at either end."""
    line, half = " ".join(text.split()), _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} ... {line[-half:]}"
