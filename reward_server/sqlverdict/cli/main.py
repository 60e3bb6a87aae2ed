"""The `sqlverdict` command, with its two short subcommands: `serve` and `variant`."""

import inspect
import io
import sys
from collections.abc import Callable
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli.audit import audit
from sqlverdict.cli.compare import compare as compare_files
from sqlverdict.cli.generate import generate
from sqlverdict.cli.import_tables import import_tables
from sqlverdict.cli.options import (
    Compare,
    Databases,
    Dumps,
    KeepDistinct,
    Server,
    note_samples,
    open_scorer,
)
from sqlverdict.cli.output import print_note, print_result
from sqlverdict.cli.score import score
from sqlverdict.engines.shortages import describe, is_shortage
from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict.parent_death import die_when_stdin_closes
from sqlverdict.settings import ENV_PREFIX, ServerSettings
from sqlverdict.verdict import CompareMode

_METAVARS: dict[object, str] = {
    int: "N",
    int | None: "N",
    float: "X",
    float | None: "X",
    Path | None: "PATH",
}


def serve(
    db: Databases = None,
    postgres: Dumps = None,
    exit_with_stdin: Annotated[bool, typer.Option(hidden=True)] = False,
    **flags: Any,
) -> None:
    """Serve rewards over HTTP.

    Prints the URL once it is ready. Open it for the playground, and /docs for the routes.
    """
    if exit_with_stdin:
        die_when_stdin_closes()
    settings = ServerSettings.load(**flags)
    if not db and not postgres:
        note_samples("give --db PATH")

    from sqlverdict.server import run

    run.serve(db or [], settings, on_ready=print_result, postgres=postgres or [])


def _flags() -> list[inspect.Parameter]:
    """A flag of `serve` for each setting."""
    parameters = []
    fields = ServerSettings.model_fields
    for name in dict.fromkeys(["host", "port", *fields]):
        field = fields[name]
        notes = [f"env: {ENV_PREFIX}{name.upper()}"]
        if field.default_factory is None and field.default is not None:
            notes.insert(0, f"default: {field.default}")
        is_switch = field.annotation is bool
        option = typer.Option(
            help=f"{field.description} [{'; '.join(notes)}]",
            metavar=None if is_switch else _METAVARS.get(field.annotation, "TEXT"),
            show_default=False,
        )
        # Values stay text, so that flags and variables are checked by the same code.
        annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
    return parameters


_own = list(inspect.signature(serve).parameters.values())[:-1]
serve.__signature__ = inspect.Signature([*_own, *_flags()])  # type: ignore[attr-defined]


def variant(
    db_id: Annotated[str, typer.Argument(metavar="DB_ID", help="The task's database.")],
    gold_sql: Annotated[str, typer.Argument(metavar="GOLD_SQL", help="Exactly as it was judged.")],
    number: Annotated[int, typer.Argument(metavar="NUMBER", help="A result's `counterexample`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The SQLite file to create.")],
    db: Databases = None,
    postgres: Dumps = None,
    server: Server = None,
    compare: Compare = CompareMode.FAIR,
    keep_distinct: KeepDistinct = False,
) -> None:
    """Write out a counterexample as a SQLite file.

    That is the generated database on which a candidate turned out to be a coincidence.
    """
    with open_scorer(db, server, postgres=postgres) as scorer:
        image = scorer.variant(
            db_id, gold_sql, number, compare=compare, keep_distinct=keep_distinct
        )
    try:
        with out.open("xb") as file:  # never over a file, which may be a real database
            file.write(image)
    except OSError as error:
        raise InputError(f"{out} cannot be created: {error.strerror}; choose another") from None
    print_note(f"wrote variant {number} to {out}")


def _show_version(wanted: bool) -> None:
    if wanted:
        print_result(f"sqlverdict {version('sqlverdict')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Result-match rewards for text-to-SQL: serve them, score with them, train on them."""


def build_app(chosen: str | None = None) -> typer.Typer:
    """With one of its own commands `chosen`, other packages' commands are not even imported."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    commands: dict[str, Callable[..., None]] = {
        command.__name__: command for command in (serve, score, compare_files, audit, variant)
    } | {"import": import_tables, "generate": generate}
    if chosen not in commands:
        commands |= {
            entry.name: entry.load() for entry in entry_points(group="sqlverdict.commands")
        }
    for name, command in commands.items():
        app.command(name)(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="sqlverdict")
    except SqlVerdictError as error:
        print_note(f"error: {error}")
        sys.exit(error.exit_status)
    except (MemoryError, OSError) as error:
        if not is_shortage(error):
            raise
        print_note(f"error: {describe(error)}")
        sys.exit(ServiceError.exit_status)
