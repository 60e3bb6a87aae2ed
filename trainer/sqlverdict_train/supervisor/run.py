"""A whole run: check what can be checked, then start each unfinished stage, with retries."""

import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from sqlverdict import Client
from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict_train import reports
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.kinds.base import SFT_SET
from sqlverdict_train.kinds.grading import check_scorable
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.kinds.sets import read_sets, set_names
from sqlverdict_train.progress import PROGRESS_FILE, Part, begin
from sqlverdict_train.reports.model_card import write_model_card
from sqlverdict_train.run_folder import claim, integrity, storage
from sqlverdict_train.run_folder.checkpoints import remove, remove_incomplete, remove_weights
from sqlverdict_train.run_folder.integrity import Summary, check_files, read_summary, summarise
from sqlverdict_train.run_folder.layout import RunFolder, holds_model
from sqlverdict_train.run_folder.overlap import Overlap, describe_overlap, find_overlap
from sqlverdict_train.run_folder.saved_models import base_model, locate_model
from sqlverdict_train.run_folder.state import logging_to, update_state
from sqlverdict_train.run_folder.times import Timekeeper, keeping_time
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.supervisor import commands, processes
from sqlverdict_train.supervisor.nodes import StatusWriter, run_secondary_node
from sqlverdict_train.supervisor.notes import Note, notes_at_start, say
from sqlverdict_train.supervisor.stalls import CrashError, StallError, watching
from sqlverdict_train.supervisor.vllm_sizes import size_arguments

log = logging.getLogger(__name__)

#: Tells a stage that works in a scratch folder which disk the run will be on.
_RUN_FOLDER = "SQLVERDICT_RUN_FOLDER"


def run_recipe(
    recipe: Recipe,
    out: Path,
    server: str | None = None,
    *,
    fresh: bool = False,
    started: float | None = None,
) -> Summary:
    """Start the run in `out`, or carry on with it. `fresh` discards what it has done so far.

    The run's time counts from now, or from `started` on the clock of `time.monotonic`.
    """
    folder, asked = RunFolder(out.resolve()), recipe
    recipe = commands.recipe_to_run(asked, folder, server, fresh=fresh)
    if claim.is_finished(folder) and not fresh:
        log.info("The run in %s is already finished", out)
        return read_summary(folder)
    with keeping_time(started) as clock, _checked_service(folder, recipe, server, fresh) as service:
        if recipe.launch.node_rank == 0:
            notes = notes_at_start(recipe, folder.relocated(asked), server)
            _run_main_node(folder, recipe, service, fresh, notes, clock)
        else:
            run_secondary_node(folder, recipe, service)
    return read_summary(folder)


def check_run(recipe: Recipe, out: Path, server: str | None = None, *, fresh: bool = False) -> None:
    """Raise what `run_recipe` would before it loads any weights. Nothing is written in `out`."""
    folder, asked = RunFolder(out.resolve()), recipe
    recipe = commands.recipe_to_run(asked, folder, server, fresh=fresh)
    if claim.is_finished(folder) and not fresh:
        log.info("The run in %s is already finished", out)
        read_summary(folder)
        return
    say(notes_at_start(recipe, folder.relocated(asked), server))
    with _checked_service(folder, recipe, server, fresh) as service, _scratch(recipe) as trial:
        if recipe.launch.node_rank == 0:
            claim.check_lock(folder)
            _check_machine(folder, recipe, fresh)
        runner = StageRunner(recipe, service, StatusWriter(trial.node_status), folder)
        if fresh or not claim.has_training(folder):
            _prepare(trial, runner)
            _warn_of_overlap(find_overlap(trial), f"The run will list them in {folder.overlap}")
        else:
            _check_resumed(folder, service.client)
            _warn_of_overlap(find_overlap(folder), f"The run lists them in {folder.overlap}")
            _rehearse_the_rest(folder, recipe, trial, runner)
    log.info("The dry run found nothing to refuse")


@contextmanager
def _checked_service(
    folder: RunFolder, recipe: Recipe, server: str | None, fresh: bool
) -> Iterator[RewardService]:
    """Fails at once on what needs no torch, and before there is a folder."""
    processes.check_vllm_is_installed(recipe.launch)
    locate_model(recipe.model.name)
    if recipe.launch.node_rank == 0 and (fresh or not claim.has_training(folder)):
        read_sets(recipe)
    with (
        storage.full_disk_explained(folder.path),
        closing(RewardService(recipe, server)) as service,
    ):
        begin(Part.SERVER)
        service.open()
        begin(Part.START_UP)
        yield service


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
            if stage in get_args(Stage):
                stack.callback(_remove_half_written, folder, cast(Stage, stage))
            if stage == "grpo" and launch.rollout.vllm == "server":
                # An adapter reaches the server merged into the weights that TRL sends it.
                model = base_model(locate_model(folder.model_before("grpo")))
                plan = VllmPlan.of(self._recipe, folder)
                watches.append(stack.enter_context(processes.vllm_server(launch, model, plan)))
            if commands.is_distributed(launch, stage):
                port = launch.port or commands.free_port()
                stack.enter_context(self._status.attempt(cast(Stage, stage), port))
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
    return stage in get_args(Stage) and folder.is_finished(cast(Stage, stage))


def _run_main_node(
    folder: RunFolder,
    recipe: Recipe,
    service: RewardService,
    fresh: bool,
    notes: Sequence[Note],
    clock: Timekeeper,
) -> None:
    status = StatusWriter(folder.node_status)
    runner = StageRunner(recipe, service, status, folder, clock)
    with ExitStack() as stack:
        stack.enter_context(claim.lock_folder(folder))
        _check_machine(folder, recipe, fresh)
        if recipe.launch.nodes > 1:
            stack.enter_context(status.heartbeat())
        if replacing := fresh and claim.has_training(folder):
            _replace_run(folder, recipe, runner)
        else:
            remove([folder.log, folder.times, folder.state] if fresh else [], below=folder.path)
            claim.adopt_recipe(folder, recipe)
        stack.enter_context(clock.writing_to(folder))
        stack.callback(_write_report, folder)  # After the state has the error, for the page.
        stack.callback(_stop_server, service)  # Before the page, which then has its time.
        stack.enter_context(logging_to(folder))
        stack.enter_context(storage.file_errors_explained())
        stack.enter_context(storage.full_disk_explained(folder.path))
        say(notes)
        if claim.has_training(folder):
            _check_resumed(folder, service.client)
            integrity.remove_blank_results(folder)
        elif not replacing:
            _prepare(folder, runner)
        # An earlier release did not look.
        if not folder.overlap.exists():
            found = find_overlap(folder)
            _warn_of_overlap(found, f"{folder.overlap} lists them")
            storage.write_jsonl(folder.overlap, (task.model_dump() for task in found))
        _finish(folder, runner)


def _check_machine(folder: RunFolder, recipe: Recipe, fresh: bool) -> None:
    commands.check_ports_are_free(recipe)
    if "grpo" in recipe.stages and (fresh or not holds_model(folder.model)):
        processes.check_vllm_arguments(recipe.launch)


def _warn_of_overlap(found: Sequence[Overlap], where: str) -> None:
    if found:
        log.warning("Warning: %s\n%s", "\n".join(describe_overlap(found)), where)
    else:
        log.info("No held-out task shares a question or a gold with the training set")


def _prepare(folder: RunFolder, runner: StageRunner) -> None:
    log.info("Checking the options, the model and the tasks")
    runner.run("prepare", folder)
    _settle_vllm(folder)


def _settle_vllm(folder: RunFolder) -> None:
    """Only now are the prompts measured, and is the config of a model from the hub at hand."""
    recipe = folder.recipe
    if recipe.launch.rollout.vllm == "server" and "grpo" in recipe.stages:
        sizes = size_arguments(recipe.launch.rollout, VllmPlan.of(recipe, folder))
        log.info("For the vLLM server: %s", " ".join([*sizes, *recipe.launch.rollout.arguments]))


@contextmanager
def _scratch(recipe: Recipe) -> Iterator[RunFolder]:
    with tempfile.TemporaryDirectory() as scratch:
        trial = RunFolder(Path(scratch))
        with claim.claim_folder(trial, recipe), storage.file_errors_explained():
            yield trial


def _rehearse_the_rest(
    folder: RunFolder, recipe: Recipe, trial: RunFolder, runner: StageRunner
) -> None:
    """A resumed run is not prepared again, so each of its stages does its own refusing."""
    if left := [stage for stage in recipe.stages if not folder.is_finished(stage)]:
        claim.adopt_recipe(trial, recipe.model_copy(update={"stages": left}))
        _copy_tasks(folder, trial)
        runner.run("rehearsal", trial)


def _copy_tasks(source: RunFolder, target: RunFolder) -> None:
    files = [
        *map(source.tasks, set_names(source.recipe)),
        *map(source.left_out, set_names(source.recipe)),
        source.longest_prompt,
        source.task_counts,
    ]
    for path in filter(Path.exists, files):
        storage.write_text(target.path / path.relative_to(source.path), path.read_text("utf-8"))


def _replace_run(folder: RunFolder, recipe: Recipe, runner: StageRunner) -> None:
    """The new run is prepared elsewhere first, so that a mistake in it cannot cost the old one."""
    with _scratch(recipe) as trial:
        _prepare(trial, runner)
        earlier = {path: path.read_text("utf-8") for path in (trial.log, trial.state)}
        log.info("Removing the earlier run in %s", folder.path)
        remove([*claim.results(folder), folder.log, folder.times, folder.state], below=folder.path)
        if claim.has_training(folder):
            raise claim.linked_elsewhere(folder)
        claim.adopt_recipe(folder, recipe)
        _copy_tasks(trial, folder)
        for path, text in earlier.items():
            storage.write_text(folder.path / path.name, text)
        storage.write_text(folder.times, "")  # Or the log would be taken for an earlier release's.


def _finish(folder: RunFolder, runner: StageRunner) -> None:
    for stage in folder.recipe.stages:
        if folder.is_finished(stage):
            log.info("%s: already finished", stage)
            continue
        runner.run(stage, folder)
        with _optional(f"describe {stage}"):
            log.info("%s", reports.describe_stage(folder, stage))
    runner.run("evaluate", folder)
    begin(Part.SUMMARY)
    integrity.check_scored(folder)
    summary = summarise(folder)
    with _optional("write the model card"):  # First, since a run with a summary is finished.
        write_model_card(folder)
    storage.write_json(folder.summary, summary)
    log.info("The trained model is in %s", folder.model)


def _check_resumed(folder: RunFolder, client: Client | None) -> None:
    check_files(folder)
    _check_databases(folder, client)
    for name in set_names(folder.recipe):
        if name != SFT_SET:
            check_scorable(name, folder.examples(name), client)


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


def _stop_server(service: RewardService) -> None:
    begin(Part.SERVER)
    service.close()


def _write_report(folder: RunFolder) -> None:
    begin(Part.REPORT)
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
