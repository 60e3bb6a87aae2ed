"""One stage of a run: its process, and another after a crash, a stall or an outage."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import cast, get_args

from sqlverdict.errors import ServiceError, SqlVerdictError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.sections import Training
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.progress import PROGRESS_FILE, Part, begin
from sqlverdict_train.run_folder import storage
from sqlverdict_train.run_folder.checkpoints import remove_incomplete, remove_weights
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import base_model, locate_model
from sqlverdict_train.run_folder.state import update_state
from sqlverdict_train.run_folder.times import Timekeeper
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.supervisor import commands, processes
from sqlverdict_train.supervisor.nodes import StatusWriter
from sqlverdict_train.supervisor.stalls import CrashError, StallError, watching

log = logging.getLogger(__name__)

#: Tells a stage that works in a scratch folder which disk the run will be on.
_RUN_FOLDER = "SQLVERDICT_RUN_FOLDER"


class StageRunner:
    """Starts a stage again after a crash or an outage. All stages share one `retry.limit`."""

    def __init__(
        self,
        recipe: Recipe,
        service: RewardService,
        status: StatusWriter,
        out: RunFolder | None = None,
        clock: Timekeeper | None = None,
    ) -> None:
        self._recipe = recipe
        self._service = service
        self._status = status
        self._out = out
        self._clock = clock or Timekeeper()
        self._retries = 0

    def run(self, stage: str, folder: RunFolder) -> None:
        update_state(folder, stage=stage)
        after_outage = False
        while not _has_saved(folder, stage):
            try:
                begin(Part.RETRY if after_outage else Part.SERVER)
                self._service.restore(after_outage=after_outage)
                with self._clock.attempt(stage):
                    self._attempt(stage, folder)
                break
            except (CrashError, ServiceError) as failure:
                if _has_saved(folder, stage):  # It came while the process was closing.
                    log.warning("Warning: %s, after it had saved its model", failure)
                    break
                self._wait_to_retry(failure, folder)
                # A stage also stalls if it is the server that hangs.
                after_outage = isinstance(failure, ServiceError | StallError)

    def _attempt(self, stage: str, folder: RunFolder) -> None:
        launch, port = self._recipe.launch, 0
        watches = [self._service.watch]
        with ExitStack() as stack:
            if stage in get_args(Training):
                stack.callback(_remove_half_written, folder, cast(Training, stage))
            if stage == "grpo" and launch.rollout.vllm == "server":
                # An adapter reaches the server merged into the weights that TRL sends it.
                model = base_model(locate_model(folder.model_before("grpo")))
                plan = VllmPlan.of(self._recipe, folder)
                watches.append(stack.enter_context(processes.vllm_server(launch, model, plan)))
            if commands.is_distributed(launch, stage):
                port = launch.port or commands.free_port()
                stack.enter_context(self._status.attempt(cast(Training, stage), port))
            limit_s = self._recipe.retry.stall_s
            tell = self._status.tell_of_stall if port and launch.nodes > 1 else lambda: None
            progress = stack.enter_context(watching(stage, folder, limit_s, tell))
            command = commands.stage_command(launch, stage, folder.path, self._service.url, port)
            ours = {
                PROGRESS_FILE: str(progress.signs),
                _RUN_FOLDER: str((self._out or folder).path),
            }
            command = replace(command, variables={**command.variables, **ours})
            try:
                processes.run_child(stage, command, [*watches, progress])
            except CrashError as failure:
                if isinstance(failure, StallError) and progress.work_is_done:
                    log.warning("Warning: the %s stage did its work, and hung as it exited", stage)
                    return
                if storage.is_full(folder.path):
                    raise storage.no_room_left(folder.path) from None
                raise

    def _wait_to_retry(self, failure: SqlVerdictError, folder: RunFolder) -> None:
        retry = self._recipe.retry
        if self._retries >= retry.limit:
            message = f"{failure}. No retries are left (retry.limit is {retry.limit})."
            if self._out in (None, folder):  # A scratch folder's log is about to go.
                message += f" The output is in {folder.log}; the same command resumes the run."
            raise type(failure)(message) from None
        self._retries += 1
        log.warning(
            "Warning: %s. Retry %d of %d in %g s", failure, self._retries, retry.limit, retry.wait_s
        )
        begin(Part.RETRY)
        time.sleep(retry.wait_s)


def _has_saved(folder: RunFolder, stage: str) -> bool:
    return stage in get_args(Training) and folder.is_finished(cast(Training, stage))


def _remove_half_written(folder: RunFolder, stage: Training) -> None:
    """On a full disk, this also makes room for the log's last line and the report."""
    remove_incomplete(folder.stage(stage))
    remove_weights(storage.partial(folder.model_after(stage)))
