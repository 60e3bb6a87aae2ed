"""`sqlverdict eval`."""

import json
from typing import Annotated

import typer

from sqlverdict.cli.options import AsJson, Databases
from sqlverdict.cli.output import print_result, print_table
from sqlverdict.verdict import CompareMode
from sqlverdict_train.cli.session import (
    ModelArgument,
    ServerOption,
    check_one_source,
    training_session,
)

_AS_TRAINED = "Default: as in the model's recipe."


def evaluate(
    model: ModelArgument,
    tasks: Annotated[
        str, typer.Argument(help="A task file, or bundled tasks such as samples:test_unseen.")
    ] = "samples:test",
    server: ServerOption = None,
    databases: Databases = None,
    compare: Annotated[
        CompareMode | None, typer.Option(help=f"The comparison rule. {_AS_TRAINED}")
    ] = None,
    max_tasks: Annotated[
        int, typer.Option(min=0, help="Use a random sample of this many tasks; 0 uses all.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="Chooses the sample.")] = 0,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help=f"The longest answer. {_AS_TRAINED}")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help=f"Prompts answered at once. {_AS_TRAINED}")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model's execution accuracy."""
    with training_session():
        from sqlverdict.tasks.files import read_tasks
        from sqlverdict_train.examples import ExampleMaker
        from sqlverdict_train.recipes.sources import task_file
        from sqlverdict_train.runs.saved_models import TrainedWith, locate_model, saved_settings
        from sqlverdict_train.scoring import describe_accuracy, judge, score
        from sqlverdict_train.service import connect

        check_one_source(server, databases)
        name = locate_model(model)
        trained = saved_settings(name) or TrainedWith()
        given = {"compare": compare, "max_new_tokens": max_new_tokens, "batch_size": batch_size}
        settings = trained.eval.model_copy(update={k: v for k, v in given.items() if v})
        all_tasks = read_tasks(task_file(tasks))
        with connect(server, databases or ()) as client:
            from sqlverdict_train.stages.generation import Answerer

            answerer = Answerer(name, trained.prompt, settings)
            maker = ExampleMaker(
                client, trained.prompt, answerer.count_tokens, answerer.token_limit
            )
            examples, counts = maker.make(
                tasks, all_tasks, "runnable", max_tasks=max_tasks, seed=seed
            )
            completions = answerer.answer([example["prompt"] for example in examples], "eval:")
            result = score(judge(client, examples, completions, settings.compare))
    if as_json:
        print_result(json.dumps({**result, "compare": settings.compare, "tasks": counts}))
    else:
        print_table(["status", "tasks"], [[s, str(n)] for s, n in result["statuses"].items()])
        print_result(f"Execution accuracy ({settings.compare}): {describe_accuracy(result)}")
