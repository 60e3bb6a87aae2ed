"""`sqlverdict serve`. Its flags are made from the table of settings."""

import inspect
from typing import Annotated, Any

import typer

from sqlverdict.cli.options import Databases
from sqlverdict.cli.output import print_result
from sqlverdict.parent_death import die_when_stdin_closes
from sqlverdict.settings import ENV_PREFIX, ServerSettings

_METAVARS: dict[object, str] = {int: "N", float: "X"}


def serve(
    db: Databases = None,
    exit_with_stdin: Annotated[bool, typer.Option(hidden=True)] = False,
    **flags: Any,
) -> None:
    """Serve rewards over HTTP.

    Prints the URL once it is ready. Open it for the playground, and /docs for the routes.
    """
    if exit_with_stdin:
        die_when_stdin_closes()
    settings = ServerSettings.load(**flags)

    from sqlverdict.server import run

    run.serve(db or [], settings, on_ready=print_result)


def _flags() -> list[inspect.Parameter]:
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
