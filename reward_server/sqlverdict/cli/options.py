"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import sqlverdict
from sqlverdict.cli.output import print_note
from sqlverdict.client.scorer import Scorer
from sqlverdict.errors import InputError
from sqlverdict.evaluation.record_file import check_writable, is_stream
from sqlverdict.evaluation.submission import SubmissionFormat
from sqlverdict.protocol.requests import check_answer_in
from sqlverdict.tasks.columns import FIELDS
from sqlverdict.tasks.databases import brings_databases
from sqlverdict.tasks.files import file_content, local_path
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import CompareMode

Databases = Annotated[
    list[Path] | None,
    typer.Option(
        "--db",
        metavar="PATH",
        help="A SQLite file or a .sql script, or a folder of x.sqlite, x.db, x.sqlite3, x.sql or "
        "x/x.sqlite. Repeatable. By default the bundled samples.",
    ),
]
Dumps = Annotated[
    list[Path] | None,
    typer.Option(
        "--postgres",
        metavar="PATH",
        help="A PostgreSQL dump, or a folder of them, to restore into a private cluster. "
        "Repeatable.",
    ),
]
Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="Ask this server, in place of --db, with any key in SQLVERDICT_API_KEY."
    ),
]
COMPARE_HELP = (
    "The comparison rule. fair forgives column order, ties and float noise; loose also rounding "
    "and extra columns; bird and spider are those benchmarks' own."
)
Compare = Annotated[CompareMode, typer.Option(help=COMPARE_HELP)]
KeepDistinct = Annotated[
    bool, typer.Option("--keep-distinct", help="In spider mode, keep DISTINCT.")
]
VARIANTS_HELP = "Check each match on up to N generated databases."


def _checked_mark(mark: str | None) -> str | None:
    try:
        return check_answer_in(mark)
    except ValueError as error:
        raise InputError(f"--answer-in: {error}") from None


AnswerIn = Annotated[
    str | None,
    typer.Option(
        metavar="MARK",
        callback=_checked_mark,
        help="Take a completion's query from this tag or fence and nowhere else, as in "
        "'<answer>' or '```sql', with the single quotes.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=NAME",
        help="Read a task's FIELD from the column NAME, as in question=Frage. Repeatable. "
        f"Fields: {', '.join(FIELDS)}.",
    ),
]
#: The help of a TASKS argument.
TASKS_HELP = (
    "A JSON, JSONL, CSV, TSV, Parquet or gold file; FILE:train or FILE:test for a part of one; "
    "or a Hugging Face data set, as FOLDER[:SPLIT] or hf:NAME[[:CONFIG]:SPLIT]."
)
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TaskSource = Annotated[str, typer.Argument(metavar="TASKS", help=TASKS_HELP)]

Examples = Annotated[
    int, typer.Option(metavar="N", min=0, help="Examples shown of each cause of failure.")
]
Submission = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Write the queries as BIRD's or Spider's evaluator reads them. With samples, the "
        "vote's winners.",
    ),
]
SubmissionFormatOption = Annotated[
    SubmissionFormat | None,
    typer.Option("--submission-format", help="By default bird for a .json file, or else spider."),
]


def parse_columns(pairs: list[str] | None) -> dict[str, str]:
    """The `--column` options, as `read_tasks` takes them."""
    columns: dict[str, str] = {}
    for pair in pairs or ():
        field, _, name = (part.strip() for part in pair.partition("="))
        if not field or not name:
            raise InputError(f"--column {pair}: expected FIELD=NAME, such as question=Frage")
        if columns.setdefault(field, name) != name:
            raise InputError(f"--column names two columns for {field}; keep one")
    return columns


def note_samples(cure: str = "give --db PATH or --server URL") -> None:
    """Tasks that name no database, or a table that `shop` has too, would be judged on it unseen."""
    print_note(f"Note: using the bundled sample database `shop`. For your own, {cure}.")


def open_scorer(
    databases: list[Path] | None,
    server: str | None,
    tasks: Sequence[Task] = (),
    postgres: list[Path] | None = None,
) -> Scorer:
    if server is None:
        if not databases and not postgres and not brings_databases(tasks):
            note_samples()
        return sqlverdict.Verifier(databases, postgres=postgres)
    if databases or postgres:
        raise InputError(
            f"give either {'--db' if databases else '--postgres'} or --server, not both"
        )
    client = sqlverdict.Client(server)
    client.check()
    return client


def check_task_output(out: Path | None, tasks_source: str, *inputs: Path) -> None:
    """Before the work, so that a slip costs neither the work nor an input file."""
    if out is not None:
        check_output("--out", out, local_path(tasks_source), *inputs)
        file_content(out, [])  # fails now if the format needs an extra


def check_submission(
    submission: Path | None,
    submission_format: SubmissionFormat | None,
    out: Path | None,
    tasks_source: str,
    *inputs: Path,
) -> None:
    """As `check_task_output`, for `--submission` and `--submission-format`."""
    if submission is None:
        if submission_format:
            raise InputError("--submission-format needs --submission FILE; add it")
        return
    check_output("--submission", submission, local_path(tasks_source), *inputs)
    if is_stream(submission):
        return
    if out and out.resolve() == submission.resolve():
        raise InputError(f"--out and --submission are both {out}; name two files")
    check_writable(submission)


def check_output(flag: str, out: Path, source: Path, *inputs: Path) -> None:
    """`source` is an input that may be a data set's folder."""
    if out.is_dir():
        raise InputError(f"{flag} {out} is a folder; name a file")
    if out.exists() and any(path.exists() and out.samefile(path) for path in (source, *inputs)):
        raise InputError(f"{flag} {out} is one of the inputs; name another file")
    if out.exists() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{flag} {out} is part of the data set {source}; name another file")
