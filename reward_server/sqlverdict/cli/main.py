"""The `sqlverdict` command."""

import io
import sys
from collections.abc import Callable
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from sqlverdict.cli.audit import audit
from sqlverdict.cli.output import print_note, print_result
from sqlverdict.cli.score import score
from sqlverdict.cli.serve import serve
from sqlverdict.cli.variant import variant
from sqlverdict.errors import SqlVerdictError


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
        "serve": serve,
        "score": score,
        "audit": audit,
        "variant": variant,
    }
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
