"""`sqlverdict generate`."""

import json
import math
import os
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sqlverdict.cli import options
from sqlverdict.cli.output import print_note, print_result, progress
from sqlverdict.client.scorer import Scorer
from sqlverdict.errors import InputError
from sqlverdict.evaluation.record_file import check_writable, is_stream
from sqlverdict.tasks.columns import list_names
from sqlverdict.tasks.files import file_content, write_records
from sqlverdict.tasks.prompts import Messages

if TYPE_CHECKING:
    from sqlverdict.tasks.generate import Generation
    from sqlverdict.tasks.generate.model_written import Ask
    from sqlverdict.tasks.generate.query_log import QueryLog

MOST_TASKS = 200_000


class SplitBy(StrEnum):
    TASK = "task"
    SHAPE = "shape"


def generate(
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="Write the tasks, as .jsonl, .json, .csv, .tsv or .parquet."
        ),
    ],
    db: options.Databases = None,
    server: options.Server = None,
    db_id: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this one of the databases. Repeatable."),
    ] = None,
    count: Annotated[
        int, typer.Option(metavar="N", min=1, max=MOST_TASKS, help="Tasks, over all databases.")
    ] = 1000,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same tasks.")] = 0,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Leave out every column of this name. Repeatable."),
    ] = None,
    phrasings: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=4, help="Write each training task in N wordings."),
    ] = 1,
    test_share: Annotated[
        float, typer.Option(metavar="X", min=0, max=1, help="The share that is held out.")
    ] = 0.2,
    split_by: Annotated[
        SplitBy, typer.Option(help="Hold out some tasks of every shape, or whole shapes.")
    ] = SplitBy.TASK,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="SHAPE", help="Hold out this shape, and nothing else. Repeatable."),
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of real queries to make tasks of.")
    ] = None,
    log_share: Annotated[
        float,
        typer.Option(
            metavar="X",
            min=0,
            max=1,
            help="The log's share, with its values varied. 1 makes it the only source.",
        ),
    ] = 0.5,
    base_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="An OpenAI-compatible server, whose model rewords questions and writes more. "
            "It sees the schema and some values. The key, if any, is OPENAI_API_KEY.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model's name, where the server has several."),
    ] = None,
    max_new_tokens: Annotated[
        int, typer.Option(metavar="N", help="The model's longest reply.")
    ] = 2048,
    concurrency: Annotated[int, typer.Option(metavar="N", help="Requests to it at a time.")] = 8,
    deadline_s: Annotated[
        float, typer.Option(metavar="X", help="How long its outage is waited out.")
    ] = 600,
    extra_body: Annotated[
        str | None, typer.Option(metavar="JSON", help="Fields to add to each request to it.")
    ] = None,
    max_seconds: Annotated[
        float | None,
        typer.Option(
            metavar="X", min=0, help="Stop after about this long, and write what there is."
        ),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace FILE.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Write tasks for a database, from its schema, keys and values."""
    from sqlverdict.tasks.generate import generate_tasks, splits
    from sqlverdict.tasks.generate.query_log import read_query_log

    _check_out(out, [*(db or []), *filter(None, [log])], replace)
    if math.isnan(test_share + log_share + (max_seconds or 0)):
        raise InputError("--test-share, --log-share and --max-seconds take numbers; nan is none")
    splits.check_shapes(hold_out or ())
    logged = read_query_log(log) if log else None
    ask = _model(base_url, model, extra_body, max_new_tokens, concurrency, deadline_s, seed)
    with options.open_scorer(db, server) as scorer:
        db_ids = _chosen(scorer, db_id, is_logged=bool(log))
        _check_excluded(scorer, db_ids, exclude or [])
        made = generate_tasks(
            scorer,
            db_ids,
            count,
            seed=seed,
            log=logged,
            log_share=log_share,
            exclude=exclude or (),
            ask=ask,
            max_seconds=math.inf if max_seconds is None else max_seconds,
            progress=progress,
        )
    tasks = made.tasks
    _print_notes(made, logged, count)
    if made.is_interrupted and not tasks:
        raise KeyboardInterrupt
    if made.is_out_of_time and not tasks:
        raise InputError("no task was made within --max-seconds; raise it")
    if not tasks:
        raise InputError(
            f"no task could be made for {list_names(db_ids)}, since tasks are made of real values; "
            + ("check that the log is for this database" if log else "give a database with rows")
            + ", and what --exclude leaves" * bool(exclude)
        )
    if hold_out or split_by is SplitBy.SHAPE:
        shapes = set(hold_out or splits.held_out_shapes(tasks, test_share, seed))
        held = [task.shape in shapes for task in tasks]
        shapes &= {task.shape for task in tasks}
        print_note(f"Held out these shapes: {', '.join(sorted(shapes)) or 'none'}.")
    else:
        held = splits.held_out_tasks(tasks, test_share, seed)
    write_records(out, splits.task_records(tasks, held, phrasings))
    _print_summary(_summary(made, logged, count, sum(held)), out, as_json)
    if made.outage:
        print_note("The model stopped answering, so fewer tasks are its work.")
        raise made.outage
    if made.is_interrupted:
        raise KeyboardInterrupt


def _check_out(out: Path, inputs: list[Path], replace: bool) -> None:
    """Before the work. A task file may have been edited by hand since it was written."""
    options.check_output("--out", out, Path(os.devnull), *inputs)
    file_content(out, [])  # fails now if the format needs an extra
    if is_stream(out):
        return
    if out.exists() and not replace:
        raise InputError(f"--out {out} exists; name another file, or add --replace")
    check_writable(out)


def _model(
    base_url: str | None,
    name: str | None,
    extra_body: str | None,
    max_new_tokens: int,
    concurrency: int,
    deadline_s: float,
    seed: int,
) -> "Ask | None":
    if base_url is None:
        if name or extra_body:
            raise InputError("--model and --extra-body are for a server; add --base-url URL")
        return None
    from sqlverdict.evaluation.hosted import HostedGenerator, only_model

    try:
        extra = json.loads(extra_body or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"--extra-body is not JSON ({error}); write it like '{{\"top_k\": 20}}'"
        ) from None
    generator = HostedGenerator(
        name or only_model(base_url),
        base_url,
        max_new_tokens=max_new_tokens,
        concurrency=concurrency,
        deadline_s=deadline_s,
        seed=seed,
        extra_body=extra,
    )
    warn = cache(print_note)

    def ask(prompts: Sequence[Messages], temperature: float) -> list[str]:
        replies = [reply for (reply,) in generator.replies(prompts, 1, temperature)]
        if any(reply.cut_off for reply in replies):
            warn("Warning: some replies were cut off, and are not used; raise --max-new-tokens.")
        return ["" if reply.cut_off else reply.text for reply in replies]

    return ask


def _chosen(scorer: Scorer, names: list[str] | None, is_logged: bool) -> list[str]:
    db_ids = list(dict.fromkeys(names or scorer.databases()))
    if is_logged and len(db_ids) > 1:
        raise InputError(
            f"--log is for one database, and there are {len(db_ids)} ({list_names(db_ids)}); "
            "name it with --db-id"
        )
    return db_ids


def _check_excluded(scorer: Scorer, db_ids: list[str], names: list[str]) -> None:
    """A slip in a name would let out what was meant to stay in."""
    tables = (table for db_id in db_ids if names for table in scorer.schema(db_id).tables)
    known = {column.name.lower() for table in tables for column in table.columns}
    for name in names:
        if name.lower() not in known:
            close = ", ".join(get_close_matches(name.lower(), known, cutoff=0))
            raise InputError(f"--exclude {name}: no column has this name; the nearest are {close}")


def _print_notes(made: "Generation", log: "QueryLog | None", count: int) -> None:
    from sqlverdict.tasks.generate.drawing import JOIN_SHARE

    if made.empty:
        print_note(f"Note: no table of {list_names(made.empty)} has a row that can be read.")
    for why, skipped in log.skipped.most_common() if log else ():
        line = log.first_lines[why] if log else 0
        print_note(f"Log: skipped {skipped:,} that {why}, the first on line {line}.")
    if log:
        print_note(
            f"Log: {sum(task.is_users for task in made.tasks):,} questions are its comments."
        )
    if made.model_counts:
        print_note(f"Model: {', '.join(f'{n:,} {what}' for what, n in made.model_counts.items())}.")
    if made.tasks and (made.is_out_of_time or made.is_interrupted):
        print_note(f"Warning: stopped early, with {len(made.tasks):,} of {count:,} tasks.")
    elif 0 < len(made.tasks) < count:
        print_note(
            f"Warning: the data gives only {len(made.tasks):,} of the {count:,} tasks that were "
            "asked for. Further queries were repeats, or could not be told from a near miss. More "
            "rows or keys would give more, and --phrasings words each task several ways."
        )
    if sum(task.has_join for task in made.tasks) < JOIN_SHARE * len(made.tasks) and not log:
        print_note(
            "Note: few tasks have a join. That takes a foreign key between two different tables; "
            "if one is missing, `sqlverdict import --foreign-key` can declare it."
        )


def _summary(made: "Generation", log: "QueryLog | None", count: int, held: int) -> dict[str, Any]:
    tasks = made.tasks
    return {
        "asked": count,
        "total": len(tasks),
        "test": held,
        "joins": sum(task.has_join for task in tasks),
        "model_written": sum(task.model_written for task in tasks),
        "difficulties": dict(Counter(task.difficulty for task in tasks).most_common()),
        "origins": dict(Counter(task.origin for task in tasks).most_common()),
        "shapes": dict(Counter(task.shape for task in tasks).most_common()),
        "log_skipped": dict(log.skipped) if log else {},
    }


def _print_summary(summary: dict[str, Any], out: Path, as_json: bool) -> None:
    show = print_note if is_stream(out) else print_result
    if as_json:
        show(json.dumps(summary, indent=2))
        return
    total, test = summary["total"], summary["test"]
    levels = ", ".join(f"{n:,} {name}" for name, n in summary["difficulties"].items())
    show(f"Wrote {total:,} tasks to {out}: {total - test:,} to train on and {test:,} held out.")
    show(f"Shapes: {len(summary['shapes'])}. With a join: {summary['joins']:,}. Levels: {levels}.")
    if logged := summary["origins"].get("log"):
        show(f"{logged:,} come from the log.")
