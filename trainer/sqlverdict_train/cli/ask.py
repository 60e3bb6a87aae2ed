"""`sqlverdict ask`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from sqlverdict.cli.options import AsJson, Databases
from sqlverdict.cli.output import print_note, print_result, print_table
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.cli.startup import (
    KindName,
    ModelArgument,
    PrecisionOption,
    ServerOption,
    check_one_source,
    open_answerer,
    training_session,
)

if TYPE_CHECKING:
    from sqlverdict.tasks.prompts import Messages
    from sqlverdict_train.modeling.generation import Answerer


def ask(
    model: ModelArgument,
    question: Annotated[
        str, typer.Argument(help="A question about the database, or a word problem.")
    ],
    server: ServerOption = None,
    databases: Databases = None,
    db_id: Annotated[
        str | None, typer.Option(help="Which database to ask, where there are several.")
    ] = None,
    evidence: Annotated[str | None, typer.Option(help="A hint to put in the prompt.")] = None,
    max_rows: Annotated[int, typer.Option(min=0, max=1_000_000, help="Rows to show.")] = 20,
    as_json: AsJson = False,
    kind: Annotated[
        KindName | None,
        typer.Option(
            help="The kind of question. Default: sql, unless the model was trained on GSM8K "
            "alone and no database is named."
        ),
    ] = None,
    precision: PrecisionOption = None,
) -> None:
    """Answer one question with a model.

    Prints its SQL and the rows, or for a word problem its solution.
    """
    with training_session():
        from sqlverdict.tasks.prompts import PromptBuilder
        from sqlverdict_train.cli.answers import run_completion
        from sqlverdict_train.kinds.examples import problem_prompt
        from sqlverdict_train.kinds.reward_server import connect
        from sqlverdict_train.run_folder.saved_models import (
            TrainedWith,
            locate_model,
            saved_settings,
        )

        check_one_source(server, databases)
        if not question.strip():
            raise InputError("the question is empty: give it in quotes after the model")
        name = locate_model(model)
        trained = saved_settings(name) or TrainedWith()
        if (kind or ("sql" if server or databases or db_id else trained.kinds[0])) == "gsm8k":
            if evidence:
                raise InputError("--evidence is for SQL: put the hint in the word problem itself")
            prompt = problem_prompt(trained.gsm8k_system, question.strip())
            _show_solution(_reply(open_answerer(name, trained, precision), prompt), as_json)
            return
        with connect(server, databases or ()) as client:
            db_id = db_id or _only_database(client.databases())
            prompts = PromptBuilder(client.schema, trained.prompt, databases or ())
            prompt = prompts.messages(db_id, question, evidence)
            completion = _reply(open_answerer(name, trained, precision), prompt)
            sql, result = run_completion(client, db_id, completion, max_rows, trained.answer_in)

    if as_json:
        answer = {"db_id": db_id, "completion": completion, "sql": sql, **result.model_dump()}
        print_result(json.dumps(answer))
    else:
        print_result(sql or completion)
        if result.status == "ok":
            rows = [["NULL" if cell is None else str(cell) for cell in row] for row in result.rows]
            print_table(result.columns, rows)
        if result.truncated:
            print_note(f"Only the first {max_rows} rows are shown; --max-rows shows more.")
    if result.status != "ok":
        raise SqlVerdictError(f"the model's answer gave no rows ({result.status}): {result.detail}")


def _reply(answerer: "Answerer", prompt: "Messages") -> str:
    if (size := answerer.count_tokens(prompt)) > answerer.token_limit:
        raise InputError(
            f"the prompt has {size} tokens; this model's limit is {answerer.token_limit}: "
            "shorten the question, or use a model trained with a higher prompt.max_tokens"
        )
    [completion] = answerer.answer([prompt], "ask:")
    return completion


def _show_solution(completion: str, as_json: bool) -> None:
    from sqlverdict_train.rewards.final_answer import final_number, show_number

    found = final_number(completion)
    number = None if found is None else show_number(found)
    if as_json:
        print_result(json.dumps({"completion": completion, "number": number}))
    else:
        print_result(f"{completion.strip()}\n\nAnswer: {number}" if number else completion)
    if number is None:
        raise SqlVerdictError("the model's answer holds no number")


def _only_database(names: list[str]) -> str:
    if not names:
        raise InputError("the server has no database: give it a SQLite file or folder with --db")
    if len(names) > 1:
        shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        raise InputError(f"the server has {len(names)} databases: choose with --db-id ({shown})")
    return names[0]
