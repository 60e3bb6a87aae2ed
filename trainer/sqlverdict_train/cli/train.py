"""`sqlverdict train`."""

from pathlib import Path
from typing import Annotated

import typer

from sqlverdict.cli.output import print_table
from sqlverdict_train.cli.session import ServerOption, training_session


def train(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder.")],
    recipe: Annotated[
        str, typer.Argument(help="A TOML file, or a bundled recipe: smoke, shop or spider.")
    ] = "shop",
    server: ServerOption = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key; repeatable."),
    ] = None,
) -> None:
    """Train with SFT, then GRPO, then measure accuracy. The same command again resumes."""
    with training_session():
        from sqlverdict_train.recipes.loading import load_recipe
        from sqlverdict_train.runs.supervisor import run_recipe
        from sqlverdict_train.scoring import describe_accuracy

        summary = run_recipe(load_recipe(recipe, overrides or ()), out, server)
    scores = summary["scores"]
    rows = [
        [model, *(describe_accuracy(by_model[model]) for by_model in scores.values())]
        for model in summary["accuracy"]
    ]
    print_table(["model", *scores], rows, title=f"Execution accuracy ({summary['compare']})")
