"""How often a shrunk prompt still has every table and column that the gold query uses.

`python -m benchmarks.shrinking train` measures on Spider's training set. Try a change to the
ranking there, and never on the sets whose figures are published.
"""

import random
import re
import sys
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import apsw

from benchmarks.report import check, print_table
from benchmarks.spider_data import spider_folder, test_data
from sqlverdict import Verifier
from sqlverdict.protocol import Column, DatabaseSchema, ForeignKey, Table
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.prompts import (
    Messages,
    PromptBuilder,
    PromptSettings,
    TokenLimit,
    describe_schema,
    shrunk_steps,
)
from sqlverdict.tasks.records import Task
from sqlverdict_train.cli.prompt_limits import estimate_tokens

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = PromptSettings(schema_style="ddl", sample_values=3, question_values=10)
_LIMITS = (512, 256, 192, 128)
Count = Callable[[Messages], int]


def run(_scratch: Path) -> None:
    count, bird = token_counter(), test_data() / "data" / "bird"
    print(f"ddl, 3 sample values and 10 of the question's, in tokens of {TOKENIZER}")
    heroes = bird / "dev.json", bird / "dev_databases", count
    spider = spider_folder() / "dev.json", spider_folder() / "database", count
    no_values = SETTINGS.model_copy(update={"question_values": 0})
    rows = [
        *survival("superhero, samples only", *heroes, (2048,), settings=no_values),
        *survival("superhero", *heroes, (2048, 512, 384, 256, 192)),
        *survival("Spider dev", *spider, _LIMITS),
    ]
    print_survival(rows)
    check(all(row[4] == row[2] for row in rows[:2]), "a task was lost at the default limit")
    ratios = [*estimates(spider_folder() / "database", count)]
    print(f"\nEstimate over tokens, on Spider's schemas: {min(ratios):.2f} to {max(ratios):.2f}")
    print_table(["Tables", "Shrinking, ms", "Tokenizing it whole, ms"], [speed(1000, count)])


def print_survival(rows: Sequence[Sequence[object]]) -> None:
    headers = ["Set", "Limit", "Tasks", "Fit whole", "Fit now", "Lost tables or columns"]
    print_table([*headers, "Columns survive", "Baseline", "Values survive too"], rows)


def token_counter() -> Count:
    from sqlverdict_train.modeling.models import encode, load_tokenizer

    tokenizer = load_tokenizer(TOKENIZER)
    return lambda prompt: len(encode(tokenizer, prompt, SETTINGS))


def survival(
    name: str,
    file: Path,
    databases: Path,
    count: Count,
    limits: Sequence[int],
    sample: int = 0,
    settings: PromptSettings = SETTINGS,
) -> Iterator[list[object]]:
    with Verifier(databases, workers=1) as verifier:
        served = set(verifier.databases())
        tasks = [task for task in read_tasks(file) if task.db_id in served]
        tasks = random.Random(0).sample(tasks, sample) if sample else tasks
        schemas = {db_id: verifier.schema(db_id) for db_id in {task.db_id for task in tasks}}
        needs = [(task, used(task.golds[0], statements(schemas[task.db_id]))) for task in tasks]
        needs = [(task, needed) for task, needed in needs if needed]
        whole = PromptBuilder(verifier.schema, settings, [databases])
        whole.fetch_values(tasks)
        wholes = [whole.for_task(task) for task, _ in needs]
        sizes = list(map(count, wholes))
        for most in limits:
            limit = TokenLimit(count, most)
            builder = PromptBuilder(verifier.schema, settings, [databases], limit=limit)
            builder.fetch_values(tasks)
            fit = cut = columns = everything = plain = 0
            for (task, needed), before in zip(needs, wholes, strict=True):
                prompt = builder.for_task(task)
                fit += (fits := limit.admits(prompt))
                cut += not {"tables", "columns"}.isdisjoint(shrunk_steps(prompt))
                columns += (survives := fits and needed <= shown(prompt))
                everything += survives and literals(task, before) <= literals(task, prompt)
                plain += needed <= shown(first_tables(task, schemas[task.db_id], limit))
            unshrunk = sum(size <= most for size in sizes)
            shares = (f"{one / len(needs):.1%}" for one in (columns, plain, everything))
            yield [name, most, len(needs), unshrunk, fit, cut, *shares]


def literals(task: Task, prompt: Messages) -> set[str]:
    """The gold's quoted texts that the prompt has, anywhere and in the same letter case."""
    quoted = re.findall(r"""'((?:[^']|'')*)'|"([^"]*)\"""", task.golds[0])
    texts = {(single or double).strip("%") for single, double in quoted}
    return {text for text in texts if text in prompt[-1]["content"]}


def first_tables(task: Task, schema: DatabaseSchema, limit: TokenLimit) -> Messages:
    """The baseline: no comments, no values, and as many of the first tables as fit."""

    def prompt(tables: int) -> Messages:
        some = schema.model_copy(update={"tables": schema.tables[:tables]})
        settings = PromptSettings(schema_style="ddl", descriptions="none")
        return PromptBuilder(lambda _: some, settings).for_task(task)

    sizes = range(1, len(schema.tables) + 1)
    return prompt(bisect_right(sizes, limit.tokens, key=lambda some: limit.count(prompt(some))))


def statements(schema: DatabaseSchema) -> str:
    return describe_schema(schema, PromptSettings(schema_style="ddl"))


def used(sql: str, ddl: str) -> set[tuple[str, str]]:
    """The columns that SQLite reads for a query, which for `*` is all. Empty if it is broken."""
    read = set()

    def note(action: int, table: str | None, column: str | None, *_: object) -> int:
        if action == apsw.SQLITE_READ:
            read.add(((table or "").lower(), (column or "").lower()))
        return apsw.SQLITE_OK

    with closing(apsw.Connection(":memory:")) as connection:
        connection.execute(ddl)
        connection.authorizer = note
        # Spider's gold has text in double quotes.
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
        try:
            connection.execute(sql).fetchall()
        except apsw.SQLError:
            return set()
    return read


def shown(prompt: Messages) -> set[tuple[str, str]]:
    """The columns that the prompt's own statements create, which also proves them valid."""
    query = """SELECT lower(t.name), lower(c.name)
               FROM sqlite_schema AS t, pragma_table_xinfo(t.name) AS c WHERE t.type = 'table'"""
    content = prompt[-1]["content"]
    end = min(
        at for mark in ("Values", "Hint", "Question") if (at := content.find(f"\n\n{mark}: ")) >= 0
    )
    with closing(apsw.Connection(":memory:")) as connection:
        connection.execute(content[:end])
        columns = set(connection.execute(query))
    return columns | {(table, "") for table, _ in columns}


def estimates(databases: Path, count: Count) -> Iterator[float]:
    """For each schema and style, what a hosted model's prompt is taken for, over its tokens."""
    with Verifier(databases, workers=1) as verifier:
        schemas = {db_id: verifier.schema(db_id) for db_id in verifier.databases()}
    for style, samples in product(("names", "typed", "ddl"), (0, 3)):
        settings = PromptSettings.model_validate({"schema_style": style, "sample_values": samples})
        for db_id in schemas:
            prompt = PromptBuilder(schemas.__getitem__, settings).messages(db_id, "How many?")
            yield estimate_tokens(prompt) / count(prompt)


def speed(tables: int, count: Count) -> list[object]:
    """CPU time for each question, on a random schema with twenty columns a table."""
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdeghiklmnoprstu", k=7)) for _ in range(3 * tables)]
    column = partial(Column, type="TEXT", not_null=False, samples=["one", "two", "three"])
    made = []
    for at, name in enumerate(words[:tables]):
        parent = words[draw.randrange(at or 1)]
        names = ["id", f"{parent}_id", *draw.sample(words, 18)]
        columns = [column(name=one, primary_key=one == "id") for one in names]
        key = ForeignKey(columns=names[1:2], table=parent, references=["id"])
        sql = f"CREATE TABLE {name} ({', '.join(f'{one} TEXT' for one in names)})"
        made.append(Table(name=name, kind="table", sql=sql, columns=columns, foreign_keys=[key]))
    schema = DatabaseSchema(db_id="wide", tables=made)
    settings = SETTINGS.model_copy(update={"question_values": 0})
    builder = PromptBuilder(lambda _: schema, settings, limit=TokenLimit(count, 2048))
    questions = [
        "Which {} has the most {} by {}?".format(*draw.sample(words, 3)) for _ in range(50)
    ]
    started = time.process_time()
    prompts = [builder.messages("wide", question) for question in questions]
    shrinking = (time.process_time() - started) / len(questions)
    check(all(count(prompt) <= 2048 for prompt in prompts), "a prompt was not made to fit")
    whole = PromptBuilder(lambda _: schema, settings).messages("wide", questions[0])
    started = time.process_time()
    count(whole)
    return [tables, round(1000 * shrinking), round(1000 * (time.process_time() - started))]


def on_training_set() -> None:
    train, databases = spider_folder() / "train_spider.json", spider_folder() / "database"
    print_survival([*survival("Spider train", train, databases, token_counter(), _LIMITS, 1000)])


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["train"]):
        sys.exit("usage: python -m benchmarks.shrinking [train]")
    on_training_set() if sys.argv[1:] else run(Path())
