"""`sqlverdict init`. It needs no training library."""

import math
import os
import shlex
from itertools import islice, zip_longest
from pathlib import Path
from string import Template
from typing import Annotated

import tomli_w
import typer

import sqlverdict
from sqlverdict.cli.generate import MOST_TASKS
from sqlverdict.cli.output import print_note, print_result, progress
from sqlverdict.client.scorer import Scorer
from sqlverdict.errors import InputError
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.files import file_content
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings
from sqlverdict.tasks.records import Task
from sqlverdict.tasks.starters import starter_tasks
from sqlverdict.verdict import Finding

_TEMPLATE = Path(__file__).with_name("init_recipe.toml")
_COLUMNS = ("question", "gold_sql", "split", "db_id", "shape", "difficulty")
_FEWEST = 5
_MOST_SECONDS = 180
# SFT repeats a few tasks until it has seen this many.
_FEWEST_SEEN = 128
_EXAMPLES = 12
_HELD_OUT_EVERY = 4
_VARIANTS = 16
_SLOW_S = 1.0
# The recipe's model; a schema takes about a token for every three bytes.
_CONTEXT_TOKENS = 8192
_BYTES_A_TOKEN = 3


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    db: Annotated[
        Path,
        typer.Option(metavar="FILE", help="A SQLite file, a .sql script, or a folder of them."),
    ],
    count: Annotated[
        int, typer.Option(metavar="N", min=_FEWEST, max=MOST_TASKS, help="Tasks to generate.")
    ] = 500,
) -> None:
    """Start a project on your own database.

    Writes DIR/recipe.toml, generates DIR/tasks.csv from the database, and prints the commands
    that audit the tasks and train on them. Nothing is overwritten.
    """
    recipe_file, tasks_file = folder / "recipe.toml", folder / "tasks.csv"
    for path in (recipe_file, tasks_file):
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and init never overwrites; choose another folder")
    # A recipe follows links, and a database takes its name from the file at their end.
    database = Path(os.path.realpath(db.expanduser()))
    with sqlverdict.Verifier(database) as verifier:
        rows, needs_variants = _generated(verifier, count), False
        if len(rows) < _FEWEST:
            rows, needs_variants = _starters(verifier, db)
        tasks = [Task(row["db_id"], row["question"], (row["gold_sql"],)) for row in rows]
        prompts = PromptBuilder(verifier.schema, PromptSettings(schema_style="names"), [database])
        longest = max(len(prompts.for_task(task)[-1]["content"].encode()) for task in tasks)
    tokens = longest // _BYTES_A_TOKEN
    recipe = _recipe(database, folder, tokens, sum(row["split"] == "train" for row in rows))
    _create({recipe_file: recipe, tasks_file: file_content(tasks_file, rows)})
    if tokens > _CONTEXT_TOKENS:
        print_note(
            f"warning: the schema takes about {tokens:,} tokens, and the recipe's model reads "
            f"{_CONTEXT_TOKENS:,}, so prompts keep the tables most related to their question; "
            "set model.name to show all"
        )
    run, source = _argument(folder / "run"), _argument(tasks_file)
    served = ["--db", _argument(db if db.stem == database.stem else database)]
    audit_options = ["--variants", str(_VARIANTS)] if needs_variants else []
    db_id = [f"--db-id={tasks[0].db_id}"] if database.is_dir() else []
    print_result(f"Wrote {recipe_file} and {tasks_file}, which has {len(tasks):,} tasks.")
    print_result("Add any questions and queries of your own, which teach most. Then:\n")
    for command in (
        ["audit", source, *served, *audit_options],
        ["train", _argument(recipe_file), "--out", run],
        ["ask", run, tasks[0].question, *served, *db_id],
    ):
        print_result(f"  sqlverdict {shlex.join(command)}")


def _generated(scorer: Scorer, count: int) -> list[dict[str, str]]:
    from sqlverdict.tasks.generate import generate_tasks, splits

    made = generate_tasks(
        scorer, scorer.databases(), count, max_seconds=_MOST_SECONDS, progress=progress
    )
    if made.is_interrupted:
        raise KeyboardInterrupt
    if made.is_out_of_time:
        print_note(
            f"Note: the database is slow, so init stopped after {_MOST_SECONDS} s; "
            "`sqlverdict generate` goes on for longer."
        )
    elif _FEWEST <= len(made.tasks) < count:
        print_note(f"Note: the data gives only {len(made.tasks):,} of {count:,} tasks.")
    held = splits.held_out_tasks(made.tasks, splits.TEST_SHARE, seed=0)
    return [{name: one[name] for name in _COLUMNS} for one in splits.task_records(made.tasks, held)]


def _starters(scorer: Scorer, db: Path) -> tuple[list[dict[str, str]], bool]:
    """For a schema with next to no rows. Also whether some tasks pass only on generated rows."""
    each = [starter_tasks(scorer.schema(db_id)) for db_id in scorer.databases()[:_EXAMPLES]]
    mixed = (task for tasks in zip_longest(*each) for task in tasks if task)
    drafts = list(islice(mixed, 3 * _EXAMPLES))
    for variants in (0, _VARIANTS):
        report = audit_tasks(drafts, scorer, variants=variants, slow_s=_SLOW_S)
        if len(usable := report.usable()) >= _HELD_OUT_EVERY:
            return _rows(usable[:_EXAMPLES]), Finding.NEEDS_VARIANTS in report.counts()
    details = [detail for found in report.findings for detail in found.values()]
    raise InputError(
        f"--db {db} has no table that can be asked about{f' ({details[0]})' if details else ''}; "
        "give a SQLite file or a .sql script with tables"
    )


def _rows(tasks: list[Task]) -> list[dict[str, str]]:
    return [
        {
            "question": task.question,
            "gold_sql": task.golds[0],
            "split": "train" if number % _HELD_OUT_EVERY else "test",
            "db_id": task.db_id,
        }
        for number, task in enumerate(tasks, start=1)
    ]


def _recipe(database: Path, folder: Path, tokens: int, taught: int) -> bytes:
    home = Path(os.path.realpath(folder))
    # Inside the folder it moves with the recipe.
    path = f"./{database.relative_to(home)}" if database.is_relative_to(home) else str(database)
    text = Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        databases=tomli_w.dumps({"databases": [path]}).strip(),
        max_tokens=max(PromptSettings().max_tokens, 2 * tokens),
        variants=_VARIANTS,
        epochs=math.ceil(_FEWEST_SEEN / taught),
    )
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError(f"a recipe cannot hold the path {path}; rename it in UTF-8") from None


def _create(contents: dict[Path, bytes]) -> None:
    """All of the files or none, so that the same command can be tried again."""
    created = []
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                created.append(path)
                file.write(content)
    except OSError as error:
        for made in created:
            made.unlink()
        raise InputError(
            f"{path} cannot be created: {error.strerror}; choose another folder"
        ) from None


def _argument(path: Path) -> str:
    """Never taken for an option, or for a name such as `hf:x`."""
    text = str(path)
    return f"./{text}" if text.startswith("-") or ":" in text.partition("/")[0] else text
