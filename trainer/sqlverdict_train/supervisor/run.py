"""A whole run: check what can be checked, then start each unfinished stage, with retries."""

import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import cast, get_args

from sqlverdict import Client
from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict_train import reports
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.kinds.sets import read_sets, set_names
from sqlverdict_train.run_folder import claim, storage
from sqlverdict_train.run_folder.checkpoints import remove, remove_incomplete, remove_weights
from sqlverdict_train.run_folder.integrity import Summary, check_files, read_summary, summarise
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import locate_model
from sqlverdict_train.run_folder.state import logging_to, update_state
from sqlverdict_train.supervisor import commands, processes
from sqlverdict_train.supervisor.nodes import StatusWriter, run_secondary_node

log = logging.getLogger(__name__)


def run_recipe(
    recipe: Recipe, out: Path, server: str | None = None, *, fresh: bool = False
) -> Summary:
    """Start the run in `out`, or carry on with it. `fresh` discards what it has done so far."""
    folder = RunFolder(out.resolve())
    recipe = folder.relocated(recipe)
    is_main = recipe.launch.node_rank == 0
    if is_main or (folder.summary.exists() and not fresh):
        claim.check_folder(folder, recipe, fresh=fresh)
    if folder.summary.exists() and not fresh:
        log.info("The run in %s is already finished", out)
        return read_summary(folder)
    # Fail at once on what needs no torch, and before there is a folder.
    commands.check_launch(recipe, server)
    processes.check_vllm_is_installed(recipe.launch)
    locate_model(recipe.model.name)
    if is_main and (fresh or not claim.has_training(folder)):
        read_sets(recipe)
    with (
        storage.full_disk_explained(folder.path),
        closing(RewardService(recipe, server)) as service,
    ):
        service.open()
        if is_main:
            _run_main_node(folder, recipe, service, fresh)
        else:
            run_secondary_node(folder, recipe, service)
    return read_summary(folder)


class StageRunner:
    """Starts a stage again after a crash or an outage. All stages share one `retry.limit`."""

    def __init__(self, recipe: Recipe, service: RewardService, status: StatusWriter) -> None:
        self._recipe = recipe
        self._service = service
        self._status = status
        self._retries = 0

    def run(self, stage: str, folder: RunFolder) -> None:
        update_state(folder, stage=stage)
        after_outage = False
        training = cast(Stage, stage) if stage in get_args(Stage) else None
        # A crash can also come after the model is saved, while the process is closing.
        while not (training and folder.is_finished(training)):
            try:
                self._service.restore(after_outage=after_outage)
                self._attempt(stage, folder)
                return
            except (processes.CrashError, ServiceError) as failure:
                self._wait_to_retry(failure, folder)
                after_outage = isinstance(failure, ServiceError)

    def _attempt(self, stage: str, folder: RunFolder) -> None:
        launch, port = self._recipe.launch, 0
        watches = [self._service.watch]
        with ExitStack() as stack:
            if stage in get_args(Stage):
                stack.callback(_remove_half_written, folder, cast(Stage, stage))
            if stage == "grpo" and launch.rollout.vllm == "server":
                model = locate_model(folder.model_before("grpo"))
                watches.append(stack.enter_context(processes.vllm_server(launch, model)))
            if commands.is_distributed(launch, stage):
                port = launch.port or commands.free_port()
                stack.enter_context(self._status.attempt(cast(Stage, stage), port))
            command = commands.stage_command(launch, stage, folder.path, self._service.url, port)
            try:
                processes.run_child(stage, command, watches)
            except processes.CrashError:
                if storage.is_full(folder.path):
                    raise storage.no_room_left(folder.path) from None
                raise

    def _wait_to_retry(self, failure: SqlVerdictError, folder: RunFolder) -> None:
        retry = self._recipe.retry
        if self._retries >= retry.limit:
            raise type(failure)(
                f"{failure}. No retries are left (retry.limit is {retry.limit}). The output is in "
                f"{folder.log}; the same command resumes the run."
            ) from None
        self._retries += 1
        log.warning(
            "Warning: %s. Retry %d of %d in %g s", failure, self._retries, retry.limit, retry.wait_s
        )
        time.sleep(retry.wait_s)


def _run_main_node(folder: RunFolder, recipe: Recipe, service: RewardService, fresh: bool) -> None:
    status = StatusWriter(folder.node_status)
    runner = StageRunner(recipe, service, status)
    with ExitStack() as stack:
        stack.enter_context(claim.lock_folder(folder))
        commands.check_ports_are_free(recipe)
        if recipe.launch.nodes > 1:
            stack.enter_context(status.heartbeat())
        if replacing := fresh and claim.has_training(folder):
            _replace_run(folder, recipe, runner)
        else:
            remove([folder.log, folder.state] if fresh else [], below=folder.path)
            claim.adopt_recipe(folder, recipe)
        stack.callback(_write_report, folder)  # After the state has the error, for the page.
        stack.enter_context(logging_to(folder))
        stack.enter_context(storage.file_errors_explained())
        stack.enter_context(storage.full_disk_explained(folder.path))
        for warning in RunFolder(folder.path).recipe.warnings():
            log.warning("Warning: %s", warning)
        if claim.has_training(folder):
            check_files(folder)
            _check_databases(folder, service.client)
        elif not replacing:
            _prepare(folder, runner)
        _finish(folder, runner)


def _prepare(folder: RunFolder, runner: StageRunner) -> None:
    log.info("Checking the options, the model and the tasks")
    runner.run("prepare", folder)


def _replace_run(folder: RunFolder, recipe: Recipe, runner: StageRunner) -> None:
    """The new run is prepared elsewhere first, so that a mistake in it cannot cost the old one."""
    with tempfile.TemporaryDirectory() as scratch:
        trial = RunFolder(Path(scratch))
        with claim.claim_folder(trial, recipe):
            _prepare(trial, runner)
        log.info("Removing the earlier run in %s", folder.path)
        remove([*claim.results(folder), folder.log, folder.state], below=folder.path)
        if claim.has_training(folder):
            raise InputError(
                f"{folder.path} links to a model or checkpoint elsewhere, which --fresh leaves "
                "alone: remove the link, or choose another --out"
            )
        claim.adopt_recipe(folder, recipe)
        shutil.copytree(trial.task_counts.parent, folder.task_counts.parent, dirs_exist_ok=True)
        shutil.copyfile(trial.log, folder.log)
        shutil.copyfile(trial.state, folder.state)


def _finish(folder: RunFolder, runner: StageRunner) -> None:
    for stage in folder.recipe.stages:
        if folder.is_finished(stage):
            log.info("%s: already finished", stage)
            continue
        runner.run(stage, folder)
        with _optional(f"describe {stage}"):
            log.info("%s", reports.describe_stage(folder, stage))
    runner.run("evaluate", folder)
    storage.write_json(folder.summary, summarise(folder))
    log.info("The trained model is in %s", folder.model)


def _check_databases(folder: RunFolder, client: Client | None) -> None:
    """A resumed run may have another server, and a missing database would only give nulls."""
    if client is None:
        return
    examples = (example for name in set_names(folder.recipe) for example in folder.examples(name))
    needed = {example["db_id"] for example in examples if example["db_id"]}
    if missing := sorted(needed.difference(client.databases())):
        raise InputError(
            f"the server at {client.url} lacks {len(missing)} of this run's databases, such as "
            f"{missing[0]}: use a server that has them"
        )


def _write_report(folder: RunFolder) -> None:
    # A run that its first checks refused has nothing to show.
    if folder.task_counts.exists():
        with _optional(f"write {folder.report}"):
            reports.write_report(folder)


@contextmanager
def _optional(work: str) -> Iterator[None]:
    """A report that fails must neither end a run nor hide how it ended."""
    try:
        yield
    except Exception as error:
        log.warning("Warning: could not %s: %s", work, error)


def _remove_half_written(folder: RunFolder, stage: Stage) -> None:
    """On a full disk, this also makes room for the log's last line and the report."""
    remove_incomplete(folder.stage(stage))
    remove_weights(storage.partial(folder.model_after(stage)))
