"""`sqlverdict prompt`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sqlverdict.cli.options import AnswerIn, Databases, Dumps
from sqlverdict.cli.output import print_note, print_result
from sqlverdict_train.cli import ask, model_setup, startup
from sqlverdict_train.kinds.base import PromptContext, Question
from sqlverdict_train.kinds.sets import shorter_prompt_cure


def prompt(
    source: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run folder, a model folder or a recipe.")
    ],
    question: ask.QuestionArgument,
    server: startup.ServerOption = None,
    databases: Databases = None,
    postgres: Dumps = None,
    db_id: ask.DbId = None,
    evidence: ask.Evidence = None,
    kind: ask.QuestionKind = None,
    overrides: model_setup.Overrides = None,
    answer_in: AnswerIn = None,
    request: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Print a whole request for /v1/chat/completions, to the model of this name.",
        ),
    ] = None,
    max_turns: model_setup.MaxTurns = None,
) -> None:
    """Print the exact messages that a trained model needs for a question.

    They are a JSON list, as chat APIs and `apply_chat_template` take them. It needs no torch,
    but uses the model's tokenizer, if it can, for a prompt that may have to be shrunk.
    """
    with startup.session():
        databases = startup.own_databases(server, databases, postgres)
        ask.check_question(question)
        setup = model_setup.setup_from(source)
        setup.change(overrides, answer_in, max_turns)
        trained = setup.trained
        chosen = ask.choose_kind(kind, trained, is_about_a_database=any((server, databases, db_id)))
        paths: list[Path] = []
        if chosen.needs_server:
            paths = setup.databases(databases, server, [db_id] if db_id else [])
        limit = setup.prompt_limit()
        with startup.client_for(chosen, server, paths) as client:
            context = PromptContext(
                client, trained.prompt, paths, dict(trained), limit, trained.episodes
            )
            messages = chosen.prompt(Question(question, db_id, evidence), context)
        ask.note_shrinking(messages)
        if limit and (found := limit(messages)) and not found.admits(messages):
            print_note(
                f"Warning: the prompt has {found.count(messages)} tokens, over the limit of "
                f"{found.tokens}: {shorter_prompt_cure(trained.prompt.shrink)}, or raise "
                "prompt.max_tokens"
            )
        switches = trained.prompt.chat_template_kwargs
        if switches and request is None:
            print_note(f"Note: its chat template also needs {json.dumps(switches)}")
    body = {
        "model": request,
        "messages": messages,
        "temperature": 0,
        "max_tokens": trained.eval.max_new_tokens,
        **({"chat_template_kwargs": switches} if switches else {}),
    }
    # In ASCII, since the terminal's escapes for control characters are not JSON's.
    print_result(
        json.dumps(messages if request is None else body, indent=2).replace("\x7f", "\\u007f")
    )
