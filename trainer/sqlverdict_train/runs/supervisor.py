"""A whole run: check what can be checked, then start each stage that is not finished."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlverdict import Client
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import Recipe
from sqlverdict_train.recipes.sources import database_paths, read_splits
from sqlverdict_train.runs.children import run_child
from sqlverdict_train.runs.claim import check_folder, claim_folder, has_training
from sqlverdict_train.runs.folder import RunFolder
from sqlverdict_train.runs.saved_models import locate_model
from sqlverdict_train.runs.storage import read_json, write_json
from sqlverdict_train.runs.summary import Summary, summarise
from sqlverdict_train.service import connect

log = logging.getLogger(__name__)


def run_recipe(recipe: Recipe, out: Path, server: str | None = None) -> Summary:
    """Start the run in `out`, or carry on with it."""
    folder = RunFolder(out.resolve())
    check_folder(folder, recipe)
    if folder.summary.exists():
        log.info("The run in %s is already finished", out)
    else:
        _finish(folder, recipe, server)
    summary: Summary = read_json(folder.summary)
    return summary


def _finish(folder: RunFolder, recipe: Recipe, server: str | None) -> None:
    # Fail at once on what needs no torch, and before there is a folder.
    locate_model(recipe.model.name)
    if not has_training(folder):
        read_splits(recipe.data)
    databases = [] if server else database_paths(recipe.data)
    with connect(server, databases) as client, claim_folder(folder, recipe), _logging_to(folder):
        if has_training(folder):
            _check_databases(folder, client)
        else:
            log.info("Checking the options, the model and the tasks")
            run_child("prepare", folder, client.url)
        for stage in recipe.stages:
            if folder.model_after(stage).exists():
                log.info("%s: already finished", stage)
            else:
                run_child(stage, folder, client.url)
        run_child("evaluate", folder, client.url)
        write_json(folder.summary, summarise(folder))
        log.info("The trained model is in %s", folder.model)


def _check_databases(folder: RunFolder, client: Client) -> None:
    """A resumed run may have another server, and a missing database would only give nulls."""
    splits = ["train", *folder.recipe.data.held_out()]
    needed = {example["db_id"] for split in splits for example in folder.examples(split)}
    if missing := sorted(needed.difference(client.databases())):
        raise InputError(
            f"the server at {client.url} lacks {len(missing)} of this run's databases, such as "
            f"{missing[0]}: use a server that has them"
        )


@contextmanager
def _logging_to(folder: RunFolder) -> Iterator[None]:
    handler = logging.FileHandler(folder.log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger = logging.getLogger("sqlverdict_train")
    logger.addHandler(handler)
    try:
        yield
    except SqlVerdictError as error:
        # To the file alone: the command line prints the error itself.
        handler.handle(logging.makeLogRecord({"msg": f"error: {error}"}))
        raise
    finally:
        logger.removeHandler(handler)
        handler.close()
