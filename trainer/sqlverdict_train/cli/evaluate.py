"""`sqlverdict eval`."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli.options import (
    TASKS_HELP,
    VARIANTS_HELP,
    AnswerIn,
    AsJson,
    Columns,
    Databases,
    parse_columns,
)
from sqlverdict.cli.output import print_result, print_table
from sqlverdict.errors import InputError
from sqlverdict.evaluation.accuracy import Score, describe_accuracy, measure
from sqlverdict.evaluation.generator import Generator
from sqlverdict.protocol import MOST_VARIANTS
from sqlverdict.tasks.prompts import asking_for
from sqlverdict.verdict import CompareMode
from sqlverdict_train.cli import startup
from sqlverdict_train.kinds import KINDS, SQL, grading
from sqlverdict_train.kinds.base import PromptContext, TaskKind
from sqlverdict_train.kinds.sets import ExampleMaker
from sqlverdict_train.run_folder.saved_models import TrainedWith, locate_model, saved_settings


def evaluate(
    model: startup.ModelArgument,
    tasks: Annotated[
        str | None,
        typer.Argument(
            help=f"SQL tasks or word problems. {TASKS_HELP} Or bundled tasks, such as "
            "samples:test_unseen. Default: samples:test, or for word problems the run's test set."
        ),
    ] = None,
    server: startup.ServerOption = None,
    databases: Databases = None,
    compare: Annotated[
        CompareMode | None, typer.Option(help=f"The comparison rule for SQL. {startup.AS_TRAINED}")
    ] = None,
    max_tasks: Annotated[
        int, typer.Option(min=0, help="Use a random sample of this many tasks; 0 uses all.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="Chooses the sample.")] = 0,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help=f"The longest answer. {startup.AS_TRAINED}")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help=f"Prompts answered at once. {startup.AS_TRAINED}")
    ] = None,
    as_json: AsJson = False,
    kind: Annotated[
        startup.KindName | None,
        typer.Option(help="The kind of task. Default: what TASKS holds, or else the model's kind."),
    ] = None,
    columns: Columns = None,
    precision: startup.PrecisionOption = None,
    variants: Annotated[
        int | None,
        typer.Option(
            min=0, max=MOST_VARIANTS, metavar="N", help=f"{VARIANTS_HELP} {startup.AS_TRAINED}"
        ),
    ] = None,
    answer_in: AnswerIn = None,
) -> None:
    """Measure a model's accuracy.

    SQL is scored by execution, and a word problem by its final number.
    """
    with startup.training_session():
        startup.check_one_source(server, databases)
        name = locate_model(model)
        trained = saved_settings(name) or TrainedWith()
        given = {"compare": compare, "max_new_tokens": max_new_tokens, "batch_size": batch_size}
        changes = {k: v for k, v in (given | {"variants": variants}).items() if v is not None}
        trained.eval = trained.eval.model_copy(update=changes)
        trained.prompt = asking_for(trained.prompt, answer_in)
        trained.answer_in = answer_in or trained.answer_in
        chosen = KINDS[kind] if kind else _kind_in(tasks, KINDS[trained.kinds[0]])
        if (variants or answer_in) and not chosen.needs_server:
            raise InputError(
                f"--variants and --answer-in are for SQL tasks, not {chosen.name} {chosen.noun}"
            )
        result = evaluate_generator(
            partial(startup.open_generator, name, trained, precision, vllm=trained.vllm),
            trained,
            chosen,
            tasks or chosen.default_test(dict(trained)),
            columns=parse_columns(columns),
            server=server,
            databases=databases or (),
            max_tasks=max_tasks,
            seed=seed,
        )
    if as_json:
        print_result(json.dumps(result))
    else:
        print_table(["status", "tasks"], [[s, str(n)] for s, n in result["statuses"].items()])
        rule = f" ({result['compare']})" if result["compare"] else ""
        print_result(f"{chosen.accuracy_title}{rule}: {describe_accuracy(result)}")


def evaluate_generator(
    open_model: Callable[[], Generator],
    trained: TrainedWith,
    kind: TaskKind[Any, Any],
    source: str,
    *,
    columns: Mapping[str, str] | None = None,
    server: str | None = None,
    databases: Sequence[Path] = (),
    **sample: int,
) -> Score:
    """What `eval --json` prints. The model is opened only once the tasks have been read."""
    tasks = kind.read(source, "test", columns or {})
    with startup.client_for(kind, server, databases) as client:
        generator = open_model()
        context = PromptContext(client, trained.prompt, databases, dict(trained))
        maker = ExampleMaker(context, generator.count_tokens, generator.token_limit)
        examples, counts = maker.make(source, tasks, "runnable", kind=kind, **sample)
        answers = generator.answer([example["prompt"] for example in examples], "eval:")
        options = grading.held_out_options(trained.eval, trained.answer_in)
        result = measure(grading.judge(client, examples, answers, **options))
    rule = trained.eval.compare if kind.needs_server else None
    return {**result, "compare": rule, "tasks": counts}


def _kind_in(source: str | None, models_kind: TaskKind[Any, Any]) -> TaskKind[Any, Any]:
    """The kind that claims the source; else the model's, unless that disowns it; else SQL."""
    holds = {kind: kind.holds(source) if source else None for kind in KINDS.values()}
    fallback = models_kind if holds[models_kind] is None else SQL
    return next((kind for kind in holds if holds[kind]), fallback)
