"""`sqlverdict eval`."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from sqlverdict.cli import options
from sqlverdict.cli.figures import figures_json, print_figures
from sqlverdict.cli.output import print_result, progress
from sqlverdict.errors import InputError
from sqlverdict.evaluation.episode_figures import describe_episodes, episode_figures
from sqlverdict.evaluation.generator import MANY_CUT_OFF, Generator, check_sampling
from sqlverdict.evaluation.journal import Journal
from sqlverdict.evaluation.record_file import RecordFile
from sqlverdict.evaluation.records import TOO_LONG
from sqlverdict.evaluation.submission import write_submission
from sqlverdict.protocol import MOST_VARIANTS
from sqlverdict.samples import ENGLISH_SPLITS
from sqlverdict.tasks.databases import brings_databases
from sqlverdict.tasks.files import local_path
from sqlverdict.tasks.prompts import FindLimit, PromptSettings
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import CompareMode
from sqlverdict_train.cli import model_setup, startup
from sqlverdict_train.config import FOLDER, SAMPLES
from sqlverdict_train.kinds import KINDS, SQL
from sqlverdict_train.kinds.base import PromptContext, Record, TaskCounts, TaskKind, expand_folder
from sqlverdict_train.kinds.evaluation import Evaluation
from sqlverdict_train.kinds.grading import held_out_options
from sqlverdict_train.kinds.held_out import held_out
from sqlverdict_train.kinds.sets import ExampleMaker, count_shrunk, describe_shrunk
from sqlverdict_train.run_folder.saved_models import TrainedWith

log = logging.getLogger(__name__)

_ENGLISH_SAMPLES = [SAMPLES + split for split in ENGLISH_SPLITS]


def evaluate(
    model: startup.ModelArgument,
    tasks: Annotated[
        str | None,
        typer.Argument(
            help=f"SQL tasks or word problems. {options.TASKS_HELP} Or bundled tasks, such as "
            "samples:test_unseen. Default: the run's test set if it has databases of its own, "
            "English samples or only word problems, or else samples:test."
        ),
    ] = None,
    server: startup.ServerOption = None,
    databases: options.Databases = None,
    postgres: options.Dumps = None,
    compare: Annotated[
        CompareMode | None, typer.Option(help=f"The comparison rule for SQL. {startup.AS_TRAINED}")
    ] = None,
    max_tasks: Annotated[
        int, typer.Option(min=0, help="Use a random sample of this many tasks; 0 uses all.")
    ] = 0,
    seed: Annotated[
        int | None,
        typer.Option(help="Chooses the tasks of --max-tasks, and fixes sampled answers."),
    ] = None,
    max_new_tokens: model_setup.MaxNewTokens = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"Answers that a local model writes at once. {startup.AS_TRAINED}"
        ),
    ] = None,
    as_json: options.AsJson = False,
    kind: Annotated[
        startup.KindName | None,
        typer.Option(help="The kind of task. Default: what TASKS holds, or else the model's kind."),
    ] = None,
    columns: options.Columns = None,
    precision: startup.PrecisionOption = None,
    variants: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MOST_VARIANTS,
            metavar="N",
            help=f"{options.VARIANTS_HELP} {startup.AS_TRAINED}",
        ),
    ] = None,
    answer_in: options.AnswerIn = None,
    keep_distinct: options.KeepDistinct = False,
    base_url: model_setup.BaseUrl = None,
    samples: model_setup.Samples = 1,
    temperature: model_setup.Temperature = None,
    prompt_from: model_setup.PromptFrom = None,
    overrides: model_setup.Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write each completion and its verdict as it comes, as .jsonl, .json, .csv, .tsv "
            "or .parquet. The answers that a .jsonl file already has are not asked for again.",
        ),
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Ask for every answer again, and write over --out.")
    ] = False,
    examples: options.Examples = 1,
    submission: options.Submission = None,
    submission_format: options.SubmissionFormatOption = None,
    concurrency: model_setup.Concurrency = 8,
    deadline_s: model_setup.Deadline = 600,
    extra_body: model_setup.ExtraBody = None,
    max_turns: model_setup.MaxTurns = None,
) -> None:
    """Measure a model's accuracy.

    SQL is scored by execution, and a word problem by its final number. After an interruption, the
    same command goes on where it stopped.
    """
    with startup.session():
        databases = startup.own_databases(server, databases, postgres)
        check_sampling(samples, temperature := model_setup.choose_temperature(samples, temperature))
        chosen = model_setup.Model(
            model, base_url, precision, seed, concurrency, deadline_s, extra_body
        )
        setup = chosen.setup(prompt_from)
        rule = {"compare": compare, "variants": variants, "keep_distinct": keep_distinct or None}
        sizes = {"max_new_tokens": max_new_tokens, "batch_size": batch_size}
        setup.change(overrides, answer_in, max_turns, **rule, **sizes)
        trained = setup.trained
        open_model = chosen.opener(setup, vllm=trained.vllm)
        about = KINDS[kind] if kind else _kind_in(tasks, KINDS[trained.kinds[0]])
        if (variants or answer_in or keep_distinct or submission) and not about.needs_server:
            raise InputError(
                "--variants, --keep-distinct, --submission and --answer-in are for SQL tasks, not "
                f"{about.name} {about.noun}"
            )
        startup.check_has_database(about, max_turns)
        source, mapped = _source(tasks, setup, about)
        read = about.read(source, "test", mapped | options.parse_columns(columns))
        if about.needs_server and source.startswith(SAMPLES) and not (databases or server):
            databases = model_setup.Setup().databases(None, None)
        elif about.needs_server and (databases or not _needs_no_database(read, setup)):
            databases = setup.databases(databases, server, {t.db_id for t in read if not t.db_sql})
        options.check_task_output(out, source, *(databases or []))
        options.check_submission(submission, submission_format, out, source, *(databases or []))
        max_tasks = max_tasks or _max_tasks(overrides, trained)
        if submission and 0 < max_tasks < len(read):
            raise InputError("a submission answers every task: leave out --max-tasks")
        plan = Plan(
            *(samples, temperature, max_tasks, seed or 0),
            *(out, fresh, chosen.identity(setup), base_url),
            prompt_limit=chosen.prompt_limit(setup),
        )
        records, counts = evaluate_generator(
            open_model, trained, about, source, read, plan, server, databases or ()
        )
        if submission:
            write_submission(submission, records, submission_format)
        if base_url or any("ending" in record for record in records):
            _warn_of_limits(records, trained.prompt, is_hosted=bool(base_url))
    rule = {key: getattr(trained.eval, key) if about.needs_server else None for key in rule}
    played = episode_figures(records)
    if as_json:
        asked: dict[str, object] = {"model": model, "temperature": temperature, "tasks": counts}
        if played:
            asked["max_turns"] = trained.episodes.max_turns
        print_result(json.dumps(figures_json(records) | rule | asked))
    else:
        mode = f" ({rule['compare']})" if about.needs_server else ""
        print_figures(f"{about.accuracy_title}{mode}", records, examples, "{matches}/{scored}")
        if played:
            print_result(f"\nEpisodes: {describe_episodes(played)}")
        if shrunk := describe_shrunk(counts):
            print_result(f"\nPrompts: {shrunk}")


@dataclass(frozen=True)
class Plan:
    samples: int = 1
    temperature: float = 0.0
    max_tasks: int = 0
    seed: int = 0
    out: Path | None = None
    fresh: bool = False
    #: Earlier answers are taken only from a model with the same.
    identity: object = None
    base_url: str | None = None
    #: For a model that has no tokenizer here.
    prompt_limit: FindLimit | None = None


class Evaluated(NamedTuple):
    records: list[Record]
    counts: TaskCounts


def evaluate_generator(
    open_model: Callable[[], Generator],
    trained: TrainedWith,
    kind: TaskKind[Any, Any],
    source: str,
    tasks: Sequence[Any],
    plan: Plan,
    server: str | None = None,
    databases: Sequence[Path] = (),
) -> Evaluated:
    """The model is opened only once the server is up, since that can take long."""
    with RecordFile(plan.out) as file, startup.client_for(kind, server, databases) as client:
        generator = open_model()
        context = PromptContext(
            client, trained.prompt, databases, dict(trained), plan.prompt_limit, trained.episodes
        )
        maker = ExampleMaker(context, generator.count_tokens, generator.token_limit)
        chosen = held_out(maker, source, tasks, kind, plan.max_tasks, plan.seed)
        prompts = [example["prompt"] for example in chosen.examples]
        asking = plan.identity, plan.temperature
        journal = Journal(asking, prompts, plan.samples, plan.out, plan.base_url or "")
        if plan.fresh:
            journal.clear()
        if earlier := {} if plan.fresh else journal.earlier():
            log.info(
                "Going on with the earlier answers to %d of %d %s; --fresh asks again",
                *(len(earlier), len(prompts), kind.noun),
            )
        rule = held_out_options(trained.eval, trained.answer_in)
        work = Evaluation(
            kind, chosen, client, rule, journal, plan.samples, plan.temperature, trained.episodes
        )
        # A local model logs its own progress.
        bar = progress("eval", len(prompts)) if plan.base_url else nullcontext(lambda count: None)
        with _saying_what_is_kept(journal, plan.fresh), bar as advance:
            advance(len(earlier))
            work.run(generator, earlier, file, advance, "eval:")
    journal.clear()
    # A server tells only now which prompts were too long.
    counts = chosen.counts
    refused = sum(one["status"] == TOO_LONG for one in file.records) - counts["too_long"]
    counts["too_long"] += refused
    counts["used"] -= refused
    unasked = {one["index"] for one in file.records if one["status"] == TOO_LONG}
    answered = (one["prompt"] for one in chosen.examples if one["index"] not in unasked)
    return Evaluated(file.records, count_shrunk(counts, answered))


@contextmanager
def _saying_what_is_kept(journal: Journal, fresh: bool) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if journal.kept:
            log.info(
                "Stopped with %d more tasks answered. The same command%s goes on from there.",
                *(journal.kept, " without --fresh" if fresh else ""),
            )
        raise


def _source(
    given: str | None, setup: model_setup.Setup, kind: TaskKind[Any, Any]
) -> tuple[str, dict[str, str]]:
    """Where the tasks are, and the run's names for their columns if they are the run's."""
    data = setup.data
    # A model that was taught only English is not asked the Chinese tasks.
    if not given and kind is SQL and data and data.test in _ENGLISH_SAMPLES:
        return data.test, {}
    if given or not (kind is SQL and setup.has_own_databases and data and data.test):
        return given or kind.default_test(dict(setup.trained)), {}
    if data.test.startswith(FOLDER) and not data.folder:
        raise InputError("the recipe does not say where its data lies: give TASKS and --db PATH")
    source = expand_folder(data, data.test)
    if data.test.startswith(FOLDER) and not local_path(source).exists():
        raise InputError(f"the run's test set {source} is not there: give TASKS after the model")
    return source, dict(data.columns)


def _needs_no_database(tasks: Sequence[Task], setup: model_setup.Setup) -> bool:
    """Whole prompts may show the run's own database, which is then the one to judge them on."""
    has_paths = bool(setup.data and (setup.data.databases or setup.data.postgres))
    return brings_databases(tasks) and not has_paths


def _max_tasks(overrides: Sequence[str] | None, trained: TrainedWith) -> int:
    """Unlike a run, `eval` takes all tasks unless it is told otherwise."""
    keys = (override.partition("=")[0].strip() for override in overrides or ())
    return trained.eval.max_tasks if "eval.max_tasks" in keys else 0


def _kind_in(source: str | None, models_kind: TaskKind[Any, Any]) -> TaskKind[Any, Any]:
    """The kind that claims the source; else the model's, unless that disowns it; else SQL."""
    holds = {kind: kind.holds(source) if source else None for kind in KINDS.values()}
    fallback = models_kind if holds[models_kind] is None else SQL
    return next((kind for kind in holds if holds[kind]), fallback)


def _warn_of_limits(
    records: Sequence[Record], settings: PromptSettings, *, is_hosted: bool
) -> None:
    if (cut_off := sum(bool(one.get("cut_off")) for one in records)) > MANY_CUT_OFF * len(records):
        log.warning(
            "Warning: %d of %d answers were cut off, so this may understate the model: raise "
            "--max-new-tokens, or %s",
            *(cut_off, len(records)),
            "the server's context" if is_hosted else "lower episodes.max_observation_tokens",
        )
    if too_long := is_hosted and sum(one["status"] == TOO_LONG for one in records):
        log.warning(
            "Warning: the server refused %d of the prompts as too long: give it a longer context, "
            "or %s",
            *(too_long, model_setup.shrinking_cure(settings)),
        )
