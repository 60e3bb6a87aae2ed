"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

import sqlverdict
from sqlverdict.errors import InputError
from sqlverdict.scorer import Scorer
from sqlverdict.verdict import CompareMode

Databases = Annotated[
    list[Path] | None,
    typer.Option(
        "--db",
        metavar="PATH",
        help="A SQLite file, or a folder of x.sqlite, x.db, x.sqlite3 or x/x.sqlite. "
        "Repeatable. By default the bundled samples.",
    ),
]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="Ask this server, in place of --db.")
]
Compare = Annotated[CompareMode, typer.Option(help="The comparison rule.")]
KeepDistinct = Annotated[
    bool, typer.Option("--keep-distinct", help="In spider mode, keep DISTINCT.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def open_scorer(databases: list[Path] | None, server: str | None) -> Scorer:
    if server is None:
        return sqlverdict.Verifier(databases)
    if databases:
        raise InputError("give either --db or --server, not both")
    client = sqlverdict.Client(server)
    client.check()
    return client


def check_output(out: Path | None, *inputs: Path) -> None:
    """Before the work, so that a slip costs neither the work nor an input file."""
    if out is None or not out.exists():
        return
    if out.is_dir():
        raise InputError(f"--out {out} is a folder; name a file")
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is one of the inputs; name another file")
