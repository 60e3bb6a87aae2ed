"""`sqlverdict ask`."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli.options import AsJson, Databases
from sqlverdict.cli.output import print_note, print_result, print_table
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.evaluation.generator import Generator
from sqlverdict.tasks.prompts import Messages
from sqlverdict_train.cli import startup
from sqlverdict_train.kinds import KINDS, SQL
from sqlverdict_train.kinds.base import PromptContext, Question, ShownAnswer, TaskKind
from sqlverdict_train.run_folder.saved_models import TrainedWith, locate_model, saved_settings


def ask(
    model: startup.ModelArgument,
    question: Annotated[
        str, typer.Argument(help="A question about the database, or a word problem.")
    ],
    server: startup.ServerOption = None,
    databases: Databases = None,
    db_id: Annotated[
        str | None, typer.Option(help="Which database to ask, where there are several.")
    ] = None,
    evidence: Annotated[str | None, typer.Option(help="A hint to put in the prompt.")] = None,
    max_rows: Annotated[int, typer.Option(min=0, max=1_000_000, help="Rows to show.")] = 20,
    as_json: AsJson = False,
    kind: Annotated[
        startup.KindName | None,
        typer.Option(
            help="The kind of question. Default: sql, unless the model was trained without SQL "
            "and no database is named."
        ),
    ] = None,
    precision: startup.PrecisionOption = None,
) -> None:
    """Answer one question with a model.

    Prints its SQL and the rows, or for a word problem its solution.
    """
    with startup.training_session():
        startup.check_one_source(server, databases)
        if not question.strip():
            raise InputError("the question is empty: give it in quotes after the model")
        name = locate_model(model)
        trained = saved_settings(name) or TrainedWith()
        kind = kind or (SQL.name if server or databases or db_id else trained.kinds[0])
        asked = Question(question, db_id, evidence, max_rows, trained.answer_in)
        local = partial(startup.open_generator, name, trained, precision)
        answer = ask_generator(local, trained, KINDS[kind], asked, server, databases or ())
    print_result(json.dumps(answer.fields) if as_json else answer.text)
    if answer.table and not as_json:
        print_table(*answer.table)
    if answer.note and not as_json:
        print_note(answer.note)
    if answer.failure:
        raise SqlVerdictError(answer.failure)


def ask_generator(
    open_model: Callable[[], Generator],
    trained: TrainedWith,
    kind: TaskKind[Any, Any],
    question: Question,
    server: str | None = None,
    databases: Sequence[Path] = (),
) -> ShownAnswer:
    """The model is opened only once its prompt is written, since that can take long."""

    def reply(prompt: Messages) -> str:
        generator = open_model()
        if (size := generator.count_tokens(prompt)) > generator.token_limit:
            raise InputError(
                f"the prompt has {size} tokens; this model's limit is {generator.token_limit}: "
                "shorten the question, or use a model trained with a higher prompt.max_tokens"
            )
        return generator.answer([prompt], "ask:")[0]

    with startup.client_for(kind, server, databases) as client:
        context = PromptContext(client, trained.prompt, databases, dict(trained))
        return kind.ask(question, context, reply)
