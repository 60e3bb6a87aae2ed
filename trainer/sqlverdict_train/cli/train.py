"""`sqlverdict train`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from sqlverdict.cli.output import print_result
from sqlverdict_train.cli.figures import print_held_out, print_remarks
from sqlverdict_train.cli.startup import ServerOption, training_session
from sqlverdict_train.config.loading import bundled_names, load_recipe
from sqlverdict_train.kinds.sets import needs_server
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.layout import RunFolder

# Python's start and the imports so far are work on the CPU. The system's time of the process's
# start would include all that a shell did before it became this command.
_STARTED = time.monotonic() - time.process_time()


def train(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder.")],
    recipe: Annotated[
        str, typer.Argument(help=f"A TOML file, or a bundled recipe: {', '.join(bundled_names())}.")
    ] = "shop",
    server: ServerOption = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a recipe key, as in grpo.max_steps=10. Repeatable. --dry-run lists the "
            "keys; [sft], [grpo] and [control] take any option of TRL's.",
        ),
    ] = None,
    fresh: Annotated[
        bool,
        typer.Option("--fresh", help="Discard the run in DIR and start again. Your files stay."),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Print the resolved recipe and the commands, then make the run's checks. It loads "
            "no weights, and writes nothing in DIR.",
        ),
    ] = False,
    control: Annotated[
        bool,
        typer.Option(
            "--control",
            help="Also spend GRPO's time on more SFT, and report that model beside GRPO's. On a "
            "finished run, it adds only this.",
        ),
    ] = False,
) -> None:
    """Train with SFT, then GRPO, then measure accuracy.

    The same command again resumes. The trained model is saved in DIR/model.
    """
    with training_session():
        from sqlverdict_train.supervisor.commands import describe_run
        from sqlverdict_train.supervisor.run import check_run, run_recipe

        # RECIPE may be the config.toml of another run than DIR.
        resolved = RunFolder(Path(recipe).parent).relocated(load_recipe(recipe, overrides or ()))
        if dry_run:
            print_result(describe_run(resolved, out, server, fresh=fresh, control=control))
            check_run(resolved, out, server, fresh=fresh, control=control)
            return
        summary = run_recipe(resolved, out, server, fresh=fresh, control=control, started=_STARTED)
    title = f"Execution accuracy ({summary['compare']})" if needs_server(resolved) else "Accuracy"
    run = RunReport(RunFolder(out))
    print_held_out(title, run.held_out)
    print_remarks(run)
