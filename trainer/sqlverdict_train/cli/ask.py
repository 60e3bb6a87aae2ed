"""`sqlverdict ask`."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli.options import AnswerIn, AsJson, Databases, Dumps
from sqlverdict.cli.output import print_note, print_result, print_table
from sqlverdict.episodes import Ending
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.evaluation.generator import Generator, check_sampling
from sqlverdict.protocol import MOST_VARIANTS
from sqlverdict.tasks.prompts import FindLimit, Messages, TokenLimit, shrunk_steps
from sqlverdict_train.cli import model_setup, startup
from sqlverdict_train.kinds import KINDS, SQL
from sqlverdict_train.kinds.answering import Answering
from sqlverdict_train.kinds.base import PromptContext, Question, ShownAnswer, TaskKind
from sqlverdict_train.kinds.grading import held_out_options
from sqlverdict_train.kinds.sets import shorter_prompt_cure
from sqlverdict_train.run_folder.saved_models import TrainedWith

QuestionArgument = Annotated[
    str, typer.Argument(help="A question about the database, or a word problem.")
]
DbId = Annotated[str | None, typer.Option(help="Which database to ask, where there are several.")]
Evidence = Annotated[str | None, typer.Option(help="A hint to put in the prompt.")]
QuestionKind = Annotated[
    startup.KindName | None,
    typer.Option(
        help="The kind of question. Default: sql, unless the model was trained without SQL "
        "and no database is named."
    ),
]
_UNANSWERED = {
    Ending.OUT_OF_TURNS: "the model gave no <solution> in its turns: --max-turns allows more",
    Ending.CUT_OFF: "a turn was cut off before any <solution>: --max-new-tokens allows more",
    Ending.OUT_OF_CONTEXT: "the episode filled the model's context before any <solution>: lower "
    "episodes.max_observation_tokens or prompt.max_tokens with --set",
    Ending.NO_DATABASE: "the database could not be read during the episode: ask again",
}


def ask(
    model: startup.ModelArgument,
    question: QuestionArgument,
    server: startup.ServerOption = None,
    databases: Databases = None,
    postgres: Dumps = None,
    db_id: DbId = None,
    evidence: Evidence = None,
    max_rows: Annotated[int, typer.Option(min=0, max=1_000_000, help="Rows to show.")] = 20,
    as_json: AsJson = False,
    kind: QuestionKind = None,
    precision: startup.PrecisionOption = None,
    base_url: model_setup.BaseUrl = None,
    samples: model_setup.Samples = 1,
    temperature: model_setup.Temperature = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the sampled answers.")] = None,
    variants: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MOST_VARIANTS,
            metavar="N",
            help="In a vote, part the queries that differ on N generated databases.",
        ),
    ] = None,
    max_new_tokens: model_setup.MaxNewTokens = None,
    prompt_from: model_setup.PromptFrom = None,
    overrides: model_setup.Overrides = None,
    answer_in: AnswerIn = None,
    concurrency: model_setup.Concurrency = 8,
    deadline_s: model_setup.Deadline = 600,
    extra_body: model_setup.ExtraBody = None,
    max_turns: model_setup.MaxTurns = None,
) -> None:
    """Answer one question with a model.

    Prints its SQL and the rows, or for a word problem its solution.
    """
    with startup.session():
        databases = startup.own_databases(server, databases, postgres)
        check_question(question)
        check_sampling(samples, temperature := model_setup.choose_temperature(samples, temperature))
        chosen = model_setup.Model(
            model, base_url, precision, seed, concurrency, deadline_s, extra_body
        )
        setup = chosen.setup(prompt_from)
        setup.change(
            overrides, answer_in, max_turns, max_new_tokens=max_new_tokens, variants=variants
        )
        trained, open_model = setup.trained, chosen.opener(setup)
        about = choose_kind(kind, trained, is_about_a_database=any((server, databases, db_id)))
        startup.check_has_database(about, max_turns)
        if about.needs_server:
            databases = setup.databases(databases, server, [db_id] if db_id else [])
        asked = Question(question, db_id, evidence, max_rows)
        paths, limit = databases or (), chosen.prompt_limit(setup)
        answer = ask_generator(
            open_model, trained, about, asked, server, paths, samples, temperature, limit
        )
    print_result(json.dumps(answer.fields) if as_json else answer.text)
    if answer.table and not as_json:
        print_table(*answer.table)
    if answer.note and not as_json:
        print_note(answer.note)
    if answer.failure:
        raise SqlVerdictError(answer.failure)


def check_question(question: str) -> None:
    if not question.strip():
        raise InputError("the question is empty: give it in quotes after the model")


def note_shrinking(prompt: Messages) -> None:
    if steps := shrunk_steps(prompt):
        print_note(f"Note: the prompt was shrunk to fit, losing {', '.join(steps)}")


def choose_kind(
    name: str | None, trained: TrainedWith, *, is_about_a_database: bool
) -> TaskKind[Any, Any]:
    return KINDS[name or (SQL.name if is_about_a_database else trained.kinds[0])]


def ask_generator(
    open_model: Callable[[], Generator],
    trained: TrainedWith,
    kind: TaskKind[Any, Any],
    question: Question,
    server: str | None = None,
    databases: Sequence[Path] = (),
    samples: int = 1,
    temperature: float = 0.0,
    prompt_limit: FindLimit | None = None,
) -> ShownAnswer:
    """The model is opened only once its prompt is written, since that can take long.

    `prompt_limit` is for a model that has no tokenizer here.
    """
    open_model = cache(open_model)

    def own_limit(_whole: Messages) -> TokenLimit | None:
        most = open_model().token_limit
        return TokenLimit(open_model().count_tokens, most) if most < sys.maxsize else None

    with startup.client_for(kind, server, databases) as client:
        context = PromptContext(
            client,
            trained.prompt,
            databases,
            dict(trained),
            prompt_limit or own_limit,
            trained.episodes,
        )
        prompt, generator = kind.prompt(question, context), open_model()
        if (size := generator.count_tokens(prompt)) > generator.token_limit:
            raise InputError(
                f"the prompt has {size} tokens; this model's limit is {generator.token_limit}: "
                f"{shorter_prompt_cure(trained.prompt.shrink)}, or raise the limit with "
                "--set prompt.max_tokens=N"
            )
        note_shrinking(prompt)
        answering = Answering.through(client, generator, trained.episodes)
        db_id = kind.database_of(question, context) if trained.episodes.enabled else None
        ((_, replies),) = answering.stream_prompts([prompt], [db_id], samples, temperature, "ask:")
        if replies[0].too_long:
            raise InputError(
                f"the prompt is too long for the model ({replies[0].too_long}): give its server a "
                f"longer context, or {model_setup.shrinking_cure(trained.prompt)}"
            )
        if cut_off := sum(reply.cut_off for reply in replies):
            some = f"{cut_off} of the answers were" if samples > 1 else "the answer was"
            print_note(f"Warning: {some} cut off; --max-new-tokens allows a longer one")
        options = held_out_options(trained.eval, trained.answer_in)
        shown = kind.show(question, context, [reply.text for reply in replies], options)
    winner = replies[shown.fields.get("vote", {}).get("winner") or 0]
    return _with_episode(shown, winner.episode) if winner.episode else shown


def _with_episode(shown: ShownAnswer, episode: dict[str, Any]) -> ShownAnswer:
    """The way to the answer goes to standard error, so that the result stays alone."""
    has_answered = episode["ending"] == Ending.ANSWERED
    for message in episode["transcript"][: -1 if has_answered else None]:
        print_note(message["content"])
    failure = shown.failure if has_answered else _UNANSWERED[episode["ending"]]
    return replace(shown, fields=shown.fields | episode, failure=failure)
