"""A run as any node but the main one sees it: join each stage that the main node starts."""

import logging
import time
from contextlib import suppress

from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.run_folder.changes import describe_changes
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.supervisor.children import run_child
from sqlverdict_train.supervisor.commands import stage_command
from sqlverdict_train.supervisor.nodes import Attempt, Listener
from sqlverdict_train.supervisor.programs import POLL_S, CrashError

log = logging.getLogger(__name__)


class _AttemptOverError(Exception):
    """The main node has moved on."""


def follow(folder: RunFolder, recipe: Recipe, service: RewardService) -> None:
    """Return once the main node has finished the run. It alone decides on retries."""
    log.info("Node %d: waiting for the main node", recipe.launch.node_rank)
    listener = Listener(folder.orders, recipe.launch.wait_s)
    joined = None
    while not (orders := listener.orders()).ended:
        if orders.attempt in (None, joined):
            time.sleep(POLL_S)
        elif joined := orders.attempt:
            _check_recipe(folder, recipe)
            try:
                _join(joined, listener, folder, recipe, service)
            except (CrashError, ServiceError) as failure:
                log.warning("Warning: %s. Waiting for the main node", failure)
    if orders.error is not None:
        raise SqlVerdictError(f"the main node gave up: {orders.error}")


def _join(
    attempt: Attempt, listener: Listener, folder: RunFolder, recipe: Recipe, service: RewardService
) -> None:
    def watch() -> None:
        if listener.orders().attempt != attempt:
            raise _AttemptOverError

    log.info("%s: joining the main node", attempt.stage)
    service.restore()
    command = stage_command(recipe.launch, attempt.stage, folder.path, service.url, attempt.port)
    with suppress(_AttemptOverError):
        run_child(attempt.stage, folder, service.url, command, [watch, service.watch])


def _check_recipe(folder: RunFolder, recipe: Recipe) -> None:
    main = RunFolder(folder.path).recipe
    changes = describe_changes(main, recipe)
    if main.launch.nodes != recipe.launch.nodes:
        changes = f"  launch.nodes: {main.launch.nodes} -> {recipe.launch.nodes}\n{changes}"
    if changes:
        raise InputError(
            f"this node's recipe differs from the main node's:\n{changes.rstrip()}\n"
            "Give every node the same command, but for launch.node_rank."
        )
