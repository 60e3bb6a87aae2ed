"""`sqlverdict eval`."""

import json
from contextlib import ExitStack
from typing import Annotated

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
from sqlverdict.protocol import MOST_VARIANTS
from sqlverdict.verdict import CompareMode
from sqlverdict_train.cli.startup import (
    AS_TRAINED,
    KindName,
    ModelArgument,
    PrecisionOption,
    ServerOption,
    check_one_source,
    open_answerer,
    training_session,
)


def evaluate(
    model: ModelArgument,
    tasks: Annotated[
        str | None,
        typer.Argument(
            help=f"SQL tasks or GSM8K problems. {TASKS_HELP} Or bundled tasks, such as "
            "samples:test_unseen. Default: samples:test, or for GSM8K the run's own test set."
        ),
    ] = None,
    server: ServerOption = None,
    databases: Databases = None,
    compare: Annotated[
        CompareMode | None, typer.Option(help=f"The comparison rule for SQL. {AS_TRAINED}")
    ] = None,
    max_tasks: Annotated[
        int, typer.Option(min=0, help="Use a random sample of this many tasks; 0 uses all.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="Chooses the sample.")] = 0,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help=f"The longest answer. {AS_TRAINED}")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help=f"Prompts answered at once. {AS_TRAINED}")
    ] = None,
    as_json: AsJson = False,
    kind: Annotated[
        KindName | None,
        typer.Option(help="The kind of task. Default: what TASKS holds, or else the model's kind."),
    ] = None,
    columns: Columns = None,
    precision: PrecisionOption = None,
    variants: Annotated[
        int | None,
        typer.Option(min=0, max=MOST_VARIANTS, metavar="N", help=f"{VARIANTS_HELP} {AS_TRAINED}"),
    ] = None,
    answer_in: AnswerIn = None,
) -> None:
    """Measure a model's accuracy.

    SQL is scored by execution, and GSM8K by the final number.
    """
    with training_session(), ExitStack() as stack:
        from sqlverdict.tasks.prompts import asking_for
        from sqlverdict_train.kinds.examples import ExampleMaker
        from sqlverdict_train.kinds.problems import read_problems
        from sqlverdict_train.kinds.reward_server import connect
        from sqlverdict_train.kinds.scoring import describe_accuracy, held_out_options, judge, score
        from sqlverdict_train.kinds.sources import read_source
        from sqlverdict_train.run_folder.saved_models import (
            TrainedWith,
            locate_model,
            saved_settings,
        )

        check_one_source(server, databases)
        name = locate_model(model)
        trained = saved_settings(name) or TrainedWith()
        given = {"compare": compare, "max_new_tokens": max_new_tokens, "batch_size": batch_size}
        changes = {k: v for k, v in (given | {"variants": variants}).items() if v is not None}
        trained.eval = trained.eval.model_copy(update=changes)
        trained.prompt = asking_for(trained.prompt, answer_in)
        options = held_out_options(trained.eval, answer_in or trained.answer_in)
        kind = kind or (trained.kinds[0] if tasks is None else _kind_in(tasks, trained.kinds[0]))
        client = None
        if kind == "sql":
            tasks = tasks or "samples:test"
            sql_tasks = read_source(tasks, parse_columns(columns), "test")
            client = stack.enter_context(connect(server, databases or ()))
        elif columns:
            raise InputError("--column is for SQL tasks: a GSM8K problem has question and answer")
        elif variants or answer_in:
            raise InputError("--variants and --answer-in are for SQL tasks, not GSM8K problems")
        else:
            tasks = tasks or trained.gsm8k_test or "hf:openai/gsm8k"
            problems = read_problems(tasks, "test")

        answerer = open_answerer(name, trained, precision)
        maker = ExampleMaker(
            client, trained.prompt, answerer.count_tokens, answerer.token_limit, databases or ()
        )
        examples, counts = (
            maker.make(tasks, sql_tasks, "runnable", max_tasks=max_tasks, seed=seed)
            if kind == "sql"
            else maker.make_problems(
                tasks, problems, trained.gsm8k_system, max_tasks=max_tasks, seed=seed
            )
        )
        completions = answerer.answer([example["prompt"] for example in examples], "eval:")
        result = score(judge(client, examples, completions, **options))
    rule = trained.eval.compare if kind == "sql" else None
    if as_json:
        print_result(json.dumps({**result, "compare": rule, "tasks": counts}))
    else:
        print_table(["status", "tasks"], [[s, str(n)] for s, n in result["statuses"].items()])
        title = f"Execution accuracy ({rule})" if rule else "Accuracy of the final number"
        print_result(f"{title}: {describe_accuracy(result)}")


def _kind_in(tasks: str, models_kind: KindName) -> KindName:
    from sqlverdict_train.config import SAMPLES
    from sqlverdict_train.kinds.problems import holds_problems

    holds = False if tasks.startswith(SAMPLES) else holds_problems(tasks, "test")
    return models_kind if holds is None else "gsm8k" if holds else "sql"
