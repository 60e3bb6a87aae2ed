"""Running a stage until it is done: after a crash or an outage, wait and start it again."""

import logging
import time
from contextlib import ExitStack
from typing import cast, get_args

from sqlverdict.errors import ServiceError, SqlVerdictError
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.run_folder.checkpoints import remove_incomplete
from sqlverdict_train.run_folder.full_disk import is_full, no_room_left
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.ownership import remove_weights
from sqlverdict_train.run_folder.saved_models import locate_model
from sqlverdict_train.run_folder.storage import partial
from sqlverdict_train.supervisor.checks import free_port
from sqlverdict_train.supervisor.children import run_child
from sqlverdict_train.supervisor.commands import is_distributed, stage_command
from sqlverdict_train.supervisor.nodes import Announcer
from sqlverdict_train.supervisor.programs import CrashError
from sqlverdict_train.supervisor.vllm_server import vllm_server

log = logging.getLogger(__name__)


class Attempts:
    """One allowance of retries serves all the stages of a command."""

    def __init__(self, recipe: Recipe, service: RewardService, announcer: Announcer) -> None:
        self._recipe = recipe
        self._service = service
        self._announcer = announcer
        self._retries = 0

    def run(self, stage: str, folder: RunFolder) -> None:
        after_outage = False
        training = cast(Stage, stage) if stage in get_args(Stage) else None
        # A crash can also come after the model is saved, while the process is closing.
        while not (training and folder.is_finished(training)):
            try:
                self._service.restore(after_outage=after_outage)
                self._attempt(stage, folder)
            except (CrashError, ServiceError) as failure:
                self._wait_to_retry(failure, folder)
                after_outage = isinstance(failure, ServiceError)
            else:
                return

    def _attempt(self, stage: str, folder: RunFolder) -> None:
        launch, server, port = self._recipe.launch, self._service.url, 0
        watches = [self._service.watch]
        with ExitStack() as stack:
            if stage in get_args(Stage):
                stack.callback(_remove_half_written, folder, cast(Stage, stage))
            if stage == "grpo" and launch.rollout.vllm == "server":
                model = locate_model(folder.model_before("grpo"))
                watches.append(stack.enter_context(vllm_server(launch, model)))
            if is_distributed(launch, stage):
                port = launch.port or free_port()
                stack.enter_context(self._announcer.attempt(cast(Stage, stage), port))
            command = stage_command(launch, stage, folder.path, server, port)
            try:
                run_child(stage, folder, server, command, watches)
            except CrashError:
                if is_full(folder.path):
                    raise no_room_left(folder.path) from None
                raise

    def _wait_to_retry(self, failure: SqlVerdictError, folder: RunFolder) -> None:
        retry = self._recipe.retry
        if self._retries >= retry.limit:
            kind = ServiceError if isinstance(failure, ServiceError) else SqlVerdictError
            raise kind(
                f"{failure}. No retries are left (retry.limit is {retry.limit}). The output is in "
                f"{folder.log}; the same command resumes the run."
            ) from None
        self._retries += 1
        log.warning(
            "Warning: %s. Retry %d of %d in %g s", failure, self._retries, retry.limit, retry.wait_s
        )
        time.sleep(retry.wait_s)


def _remove_half_written(folder: RunFolder, stage: Stage) -> None:
    """On a full disk, this also makes room for the log's last line and the report."""
    remove_incomplete(folder.stage(stage))
    remove_weights(partial(folder.model_after(stage)))
