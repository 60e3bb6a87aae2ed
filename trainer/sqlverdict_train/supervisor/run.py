"""A whole run: check what can be checked, then start each unfinished stage, with retries."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train import reports
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.sections import Training
from sqlverdict_train.kinds.base import SFT_SET
from sqlverdict_train.kinds.grading import check_scorable
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.kinds.sets import read_sets, set_names
from sqlverdict_train.progress import Part, begin
from sqlverdict_train.reports.model_card import write_model_card
from sqlverdict_train.run_folder import claim, integrity, storage
from sqlverdict_train.run_folder.checkpoints import remove
from sqlverdict_train.run_folder.control import ask_for_control, has_begun
from sqlverdict_train.run_folder.integrity import Summary, check_files, read_summary, summarise
from sqlverdict_train.run_folder.layout import RunFolder, holds_model
from sqlverdict_train.run_folder.overlap import Overlap, describe_overlap, find_overlap
from sqlverdict_train.run_folder.saved_models import locate_model
from sqlverdict_train.run_folder.state import logging_to
from sqlverdict_train.run_folder.times import Timekeeper, keeping_time
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.supervisor import commands, processes
from sqlverdict_train.supervisor.attempts import StageRunner
from sqlverdict_train.supervisor.control import check_start, set_time
from sqlverdict_train.supervisor.nodes import StatusWriter, run_secondary_node
from sqlverdict_train.supervisor.notes import Note, notes_at_start, say
from sqlverdict_train.supervisor.vllm_sizes import size_arguments

log = logging.getLogger(__name__)


def run_recipe(
    recipe: Recipe,
    out: Path,
    server: str | None = None,
    *,
    fresh: bool = False,
    started: float | None = None,
    control: bool = False,
) -> Summary:
    """Start the run in `out`, or carry on with it. `fresh` discards what it has done so far.

    `control` adds a model that spends GRPO's time on more SFT, also to a run that is finished.
    The run's time counts from now, or from `started` on the clock of `time.monotonic`.
    """
    folder, asked = RunFolder(out.resolve()), recipe
    recipe = commands.recipe_to_run(asked, folder, server, fresh=fresh, control=control)
    if claim.is_finished(folder, with_control=control) and not fresh:
        log.info("The run in %s is already finished", out)
        return read_summary(folder)
    with keeping_time(started) as clock, _checked_service(folder, recipe, server, fresh) as service:
        if recipe.launch.node_rank == 0:
            notes = notes_at_start(recipe, folder.relocated(asked), server)
            _run_main_node(folder, recipe, service, fresh, notes, clock, control)
        else:
            run_secondary_node(folder, recipe, service)
    return read_summary(folder)


def check_run(
    recipe: Recipe,
    out: Path,
    server: str | None = None,
    *,
    fresh: bool = False,
    control: bool = False,
) -> None:
    """Raise what `run_recipe` would before it loads any weights. Nothing is written in `out`."""
    folder, asked = RunFolder(out.resolve()), recipe
    recipe = commands.recipe_to_run(asked, folder, server, fresh=fresh, control=control)
    if claim.is_finished(folder, with_control=control) and not fresh:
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
            if control:
                ask_for_control(trial)
            _prepare(trial, runner)
            _warn_of_overlap(find_overlap(trial), f"The run will list them in {folder.overlap}")
        else:
            _check_resumed(folder, service.client)
            _warn_of_overlap(find_overlap(folder), f"The run lists them in {folder.overlap}")
            _rehearse_the_rest(folder, recipe, trial, runner)
            if control:
                _check_added_control(folder, recipe, runner)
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


def _run_main_node(
    folder: RunFolder,
    recipe: Recipe,
    service: RewardService,
    fresh: bool,
    notes: Sequence[Note],
    clock: Timekeeper,
    control: bool,
) -> None:
    status = StatusWriter(folder.node_status)
    runner = StageRunner(recipe, service, status, folder, clock)
    with ExitStack() as stack:
        stack.enter_context(claim.lock_folder(folder))
        _check_machine(folder, recipe, fresh)
        if recipe.launch.nodes > 1:
            stack.enter_context(status.heartbeat())
        if replacing := fresh and claim.has_training(folder):
            _replace_run(folder, recipe, runner, control)
        else:
            if control and claim.has_training(folder):
                _check_added_control(folder, recipe, runner)
            remove([folder.log, folder.times, folder.state] if fresh else [], below=folder.path)
            claim.adopt_recipe(folder, recipe)
        if control:
            ask_for_control(folder)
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
        _finish(folder, runner, control)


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


def _check_added_control(folder: RunFolder, recipe: Recipe, runner: StageRunner) -> None:
    """Elsewhere, so that a refusal leaves a finished run as it was."""
    check_files(saved := RunFolder(folder.path))  # The caller's must not remember this recipe.
    check_start(saved)
    if not has_begun(saved):
        log.info("Checking the control")
        with _scratch(recipe) as trial:
            ask_for_control(trial)
            _copy_tasks(saved, trial)
            runner.run("control_check", trial)


def _copy_tasks(source: RunFolder, target: RunFolder) -> None:
    files = [
        *map(source.tasks, set_names(source.recipe)),
        *map(source.left_out, set_names(source.recipe)),
        source.longest_prompt,
        source.task_counts,
    ]
    for path in filter(Path.exists, files):
        storage.write_text(target.path / path.relative_to(source.path), path.read_text("utf-8"))


def _replace_run(folder: RunFolder, recipe: Recipe, runner: StageRunner, control: bool) -> None:
    """The new run is prepared elsewhere first, so that a mistake in it cannot cost the old one."""
    with _scratch(recipe) as trial:
        if control:
            ask_for_control(trial)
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


def _finish(folder: RunFolder, runner: StageRunner, control: bool) -> None:
    stages: list[Training] = [*folder.recipe.stages]
    # A finished run's models may have been moved away, and are not to be trained again.
    done = [stage for stage in stages if claim.is_finished(folder) or folder.is_finished(stage)]
    if control:
        stages.append("control")
    for stage in stages:
        if stage in done or folder.is_finished(stage):
            log.info("%s: already finished", stage)
            continue
        if stage == "control":
            set_time(folder)
        runner.run(stage, folder)
        with _optional(f"describe {stage}"):
            log.info("%s", reports.describe_stage(folder, stage))
    runner.run("evaluate", folder)
    begin(Part.SUMMARY)
    integrity.check_scored(folder)
    summary = summarise(folder)
    with _optional("write the model card"):  # First, since a run with a summary is finished.
        write_model_card(folder, summary)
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
    needed = {one["db_id"] for one in examples if one["db_id"] and not one.get("db_sql")}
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
