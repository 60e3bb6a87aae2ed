"""Text-to-SQL tasks, which the reward server audits, rewards and judges."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NotRequired, TypeVar, cast

from sqlverdict import Client
from sqlverdict.answer import printable
from sqlverdict.errors import InputError
from sqlverdict.evaluation.records import task_fields, verdict_fields
from sqlverdict.protocol import ExecuteResponse, database_field
from sqlverdict.samples import sample_tasks
from sqlverdict.server.local import with_dumps
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.tasks.audit import AuditReport, audit_tasks
from sqlverdict.tasks.columns import list_names
from sqlverdict.tasks.files import read_tasks, with_database
from sqlverdict.tasks.prompts import Messages, answer_messages
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import Finding
from sqlverdict_train.config import FOLDER, SAMPLES, DataSettings, Recipe
from sqlverdict_train.kinds import base
from sqlverdict_train.kinds.demonstrations import source_columns
from sqlverdict_train.kinds.reasoning import thinking_block
from sqlverdict_train.progress import advanced, working_on
from sqlverdict_train.rewards.custom import own_columns
from sqlverdict_train.rewards.sql import SqlReward

log = logging.getLogger(__name__)

_T = TypeVar("_T")

# Each reply is a sign of progress, and this many still keep a large server busy.
_TASKS_A_REQUEST = 128
_FAULTS = (Finding.UNKNOWN_DB, Finding.GOLD_ERROR)
_QUALIFIED_TABLE = re.compile(r"\b(?:FROM|JOIN)\s+[^\s.(]+\.", re.IGNORECASE)


class SqlExample(base.Example):
    gold_sql: list[str]
    ordered: bool | None
    #: Expected rows in place of `gold_sql`, as JSON text: Arrow cannot hold rows of mixed types.
    #: Older run folders lack it.
    gold_rows: NotRequired[str | None]
    #: Only in a training set that has reasoning: the block that SFT teaches before the query.
    thinking: NotRequired[str]
    #: Only for `reward.custom`.
    own_columns: NotRequired[str]
    #: Only where episodes are taught: the messages after the prompt, as JSON text.
    demonstration: NotRequired[str]


@dataclass(frozen=True)
class _TrainingTask(Task):
    """With the columns of its example that depend on the recipe."""

    more: Mapping[str, str] | None = None


class SqlKind(base.TaskKind[Task, SqlExample]):
    name = "sql"
    table = "data"
    blank: ClassVar[Mapping[str, object]] = {
        "gold_sql": [],
        "ordered": None,
        "gold_rows": None,
        "db_sql": None,
    }
    accuracy_title = "Execution accuracy"
    needs_server = True
    progress_metric = "sql/match"
    format_metric = "rewards/sql_format/mean"

    def sources(self, recipe: Recipe) -> dict[str, str]:
        return _sources(recipe.data)

    def key(self, set_name: str) -> str:
        return f"data.{base.DATA_KEYS.get(set_name, f'extra_tests.{set_name}')}"

    def read_sets(self, recipe: Recipe) -> dict[str, list[Task]]:
        data, splits = recipe.data, {base.SFT_SET: "train"} | {name: name for name in base.SPLITS}
        sets = {
            name: self.read(_existing(data, source), splits.get(name, "test"), data.columns)
            for name, source in _sources(data).items()
        }
        for name in sets.keys() & {"train", base.SFT_SET}:
            sets[name] = _for_training(sets[name], recipe)
        return sets

    def read(self, source: str, split: str, columns: Mapping[str, str]) -> list[Task]:
        if source.startswith(SAMPLES):
            # The user's columns are not the samples'.
            return read_tasks(sample_tasks(source.removeprefix(SAMPLES)))
        return read_tasks(source, columns, default_split=split)

    def default_test(self, saved: Mapping[str, Any]) -> str:
        return f"{SAMPLES}test"

    def audit(
        self,
        name: str,
        tasks: Sequence[Task],
        client: Client | None,
        keep: base.Keep,
        variants: int,
    ) -> tuple[Sequence[Task], dict[str, int]]:
        client = base.required(client)
        report = _audited(name, tasks, client, keep, variants)
        kept = report.usable() if keep == "usable" else report.runnable()
        mixed = {task.golds for task, _ in report.examples(Finding.BROKEN_ALTERNATIVE)}
        kept = [_broken_golds_last(t, client) if t.golds in mixed else t for t in kept]
        return _without_qualifiers(kept, client), _finding_counts(report)

    def faults(
        self, name: str, tasks: Sequence[Task], client: Client | None
    ) -> tuple[Sequence[Task], dict[int, tuple[str, str]], dict[str, int]]:
        report = _audited(name, tasks, base.required(client), "runnable", 0)
        faults = {
            at: (fault.value, found[fault])
            for at, found in enumerate(report.findings)
            for fault in _FAULTS
            if fault in found
        }
        return report.tasks, faults, _finding_counts(report)

    def labels(self, index: int, task: Task) -> base.Record:
        # The gold in the form that a judged record has.
        return task_fields(index, task) | task.gold() | {"question": printable(task.question)}

    def vote(
        self,
        tasks: Sequence[Sequence[base.Record]],
        client: Client | None,
        options: Mapping[str, Any],
    ) -> list[int | None]:
        items = [
            database_field(base.database_in(some[0]))
            | {"candidates": [{"completion": r["completion"]} for r in some]}
            for some in tasks
        ]
        return [one.winner for one in base.required(client).vote(items, **options).results]

    def fault_of_all(
        self, examples: Sequence[SqlExample], client: Client | None
    ) -> tuple[str, str] | None:
        # The first task nearly always settles it.
        for some in (examples[:1], *_in_parts(examples[1:])):
            items = [_item(example, "SELECT 1") for example in some]
            results = base.required(client).reward(items).results
            if any(result.reward is not None for result in results):
                return None
        return results[0].status.value, results[0].detail or ""

    def golds(self, example: SqlExample) -> list[str]:
        return example["gold_sql"]

    def example(self, task: Task, context: base.PromptContext) -> SqlExample:
        example = SqlExample(
            prompt=context.builder.for_task(task),
            question=printable(task.question),
            db_id=task.db_id,
            db_sql=task.db_sql,
            gold_sql=list(task.golds),
            ordered=task.ordered,
            gold_rows=None if task.gold_rows is None else json.dumps(task.gold_rows),
        )
        more = task.more if isinstance(task, _TrainingTask) else None
        return cast(SqlExample, {**example, **(more or {})})

    def sft_target(self, example: SqlExample, answer_in: str | None) -> Messages | None:
        if transcript := example.get("demonstration"):
            return list(json.loads(transcript))
        if not example["gold_sql"]:
            return None
        (reply,) = answer_messages(example["gold_sql"][0], answer_in)
        parts = filter(None, (example.get("thinking"), reply["content"]))
        return [reply | {"content": "\n".join(parts)}]

    def rewards(self, recipe: Recipe, client: Client | None) -> list[tuple[base.Reward, float]]:
        reward = SqlReward(client, fill_nulls=False, **recipe.reward.for_reward())
        return [(reward, float(recipe.grpo.get("reward_weights", [1.0])[0]))]

    def earns_length_reward(self, recipe: Recipe) -> bool:
        return recipe.length.sql

    def judge(
        self,
        examples: Sequence[SqlExample],
        completions: Sequence[str],
        client: Client | None,
        options: Mapping[str, Any],
    ) -> list[base.Record]:
        items = list(map(_item, examples, completions))
        server = base.required(client)
        replies = (server.reward(some, explain=True, **options) for some in _in_parts(items))
        results = [result for reply in replies for result in reply.results]
        return [item | verdict_fields(one) for item, one in zip(items, results, strict=True)]

    def gold(self, record: base.Record) -> object:
        rows = record.get("gold_rows")
        return record.get("gold_sql") if rows is None else json.dumps(rows, ensure_ascii=False)

    def prompt(self, question: base.Question, context: base.PromptContext) -> Messages:
        db_id, trained_on = _database_of(question, context), context.saved.get("db_ids")
        if trained_on and db_id not in trained_on and not question.db_id:
            log.warning(
                "Note: asking %s; the model was trained on %s", db_id, list_names(trained_on)
            )
        return context.builder.messages(db_id, question.text, question.evidence)

    def database_of(self, question: base.Question, context: base.PromptContext) -> str:
        return _database_of(question, context)

    def show(
        self,
        question: base.Question,
        context: base.PromptContext,
        completions: Sequence[str],
        options: Mapping[str, Any],
    ) -> base.ShownAnswer:
        client, limit = base.required(context.client), question.max_rows
        db_id, completion = _database_of(question, context), completions[0]
        voting, notes = {}, []
        if len(completions) > 1:
            item = {"db_id": db_id, "candidates": [{"completion": text} for text in completions]}
            (vote,) = client.vote([item], **options).results
            completion = completions[vote.winner or 0]
            voting = {"samples": len(completions), "votes": vote.votes, "vote": vote.model_dump()}
            notes.append(f"{vote.votes} of {len(completions)} samples gave this result.")
            notes += [f"Note: {vote.detail}"] if vote.detail else []
        sql, result = run_completion(client, db_id, completion, limit, options["answer_in"])
        fields = {"db_id": db_id, "completion": completion, "sql": sql, **result.model_dump()}
        if result.status != "ok":
            whose = "no sample ran, and the first" if voting else "the model's answer"
            failure = f"{whose} gave no rows ({result.status}): {result.detail}"
            return base.ShownAnswer(fields | voting, sql or completion, failure=failure)
        rows = [["NULL" if cell is None else str(cell) for cell in row] for row in result.rows]
        if result.truncated:
            notes.append(f"Only the first {limit} rows are shown; --max-rows shows more.")
        table = result.columns, rows
        return base.ShownAnswer(fields | voting, sql or completion, table, "\n".join(notes) or None)


def database_paths(data: DataSettings) -> list[Path]:
    databases, dumps = (
        [Path(_existing(data, path)) for path in paths] for paths in (data.databases, data.postgres)
    )
    return with_dumps(databases, dumps)


def local_databases(data: DataSettings) -> list[Path]:
    """Where to look for column descriptions. With `--server`, the databases may be elsewhere."""
    with suppress(InputError):
        return database_paths(data)
    return []


def run_completion(
    client: Client, db_id: str, completion: str, max_rows: int, answer_in: str | None = None
) -> tuple[str | None, ExecuteResponse]:
    """The reply's query, if it has one, and the result of running it."""
    # A model may have been taught a tag that `/execute` does not look in.
    if answer_in and (sql := extract_sql(completion, answer_in)):
        return sql, client.execute(db_id, sql, max_rows)
    result = client.execute(db_id, completion=completion, max_rows=max_rows)
    return result.sql, result


def _for_training(tasks: list[Task], recipe: Recipe) -> list[Task]:
    """A dataset takes its columns from its first row, so all tasks get a column or none does."""
    reward, reasons = recipe.reward, any(task.reasoning for task in tasks)

    def more(task: Task) -> dict[str, str]:
        columns = {"own_columns": own_columns(task.record)} if reward.custom else {}
        if reasons:
            reasoning = printable(task.reasoning or "")
            block = thinking_block(reasoning, task.golds, reward.think_in, reward.answer_in)
            columns["thinking"] = block or ""
        if recipe.episodes.enabled:
            columns |= source_columns(task)
        return columns

    if not (reasons or reward.custom or recipe.episodes.enabled):
        return tasks
    return [_TrainingTask(**vars(task), more=more(task)) for task in tasks]


def _sources(data: DataSettings) -> dict[str, str]:
    sources = {name: getattr(data, key) for name, key in base.DATA_KEYS.items()}
    return {name: source for name, source in (sources | data.extra_tests).items() if source}


def _existing(data: DataSettings, path: str) -> str:
    paths = [*_sources(data).values(), *data.databases, *data.postgres]
    wanted = ", ".join(base.within_folder(one) for one in paths if one.startswith(FOLDER))
    return base.existing_path(data, path, wanted)


def _in_parts(values: Sequence[_T]) -> Iterator[Sequence[_T]]:
    for start in range(0, len(values), _TASKS_A_REQUEST):
        yield values[start : start + _TASKS_A_REQUEST]
        advanced()


def _audited(
    name: str, tasks: Sequence[Task], client: Client, keep: base.Keep, variants: int
) -> AuditReport:
    if not all(task.db_id and not task.db_sql for task in tasks):
        tasks = with_database(tasks, client.databases(), client.schema)
    with working_on(f"Checking the {len(tasks)} tasks of {name}"):
        report = audit_tasks(
            tasks, client, advance=lambda _: advanced(), step=_TASKS_A_REQUEST, variants=variants
        )
    _name_faults(name, report, keep)
    return report


def _finding_counts(report: AuditReport) -> dict[str, int]:
    return {finding.value: count for finding, count in report.counts().items()}


def _name_faults(name: str, report: AuditReport, keep: base.Keep) -> None:
    """The counts alone do not show a mistyped `db_id`, or which name is close to it."""
    causes = [
        f"{fault.value} {len(found)}, such as {found[0][0].source}: {found[0][1]}"
        for fault in _FAULTS
        if (found := report.examples(fault))
    ]
    if causes and not report.runnable():
        cure = "see `sqlverdict audit`"
        if report.examples(Finding.UNKNOWN_DB):
            cure = (
                "correct their db_id, or give the server their databases (data.databases in a "
                "recipe, --db elsewhere)"
            )
        raise InputError(
            f"no task of {name} is {keep}, as none can be scored ({'; '.join(causes)}): {cure}"
        )
    for cause in causes:
        log.info("%s: some tasks cannot be scored (%s)", name, cause)


def _broken_golds_last(task: Task, client: Client) -> Task:
    """SFT teaches the first gold, so that one has to run."""
    advanced()
    found = client.audit([task.gold() | {"gold_sql": sql} for sql in task.golds])
    broken = {sql: Finding.GOLD_ERROR in of for sql, of in zip(task.golds, found, strict=True)}
    return replace(task, golds=tuple(sorted(task.golds, key=broken.__getitem__)))


def _without_qualifiers(tasks: list[Task], client: Client) -> list[Task]:
    """A prompt shows `sales.orders` as `orders`, so SFT must not teach the guess `sales`."""
    tasks = list(tasks)
    chosen = [
        at
        for at, task in enumerate(tasks)
        if task.db_sql and not task.shown_sql and _QUALIFIED_TABLE.search("".join(task.golds[:1]))
    ]
    for some in _in_parts(chosen):
        results = client.reward([tasks[at].item(sql=tasks[at].golds[0]) for at in some]).results
        for at, result in zip(some, results, strict=True):
            first, *others = tasks[at].golds
            tasks[at] = replace(tasks[at], golds=(result.sql or first, *others))
    return tasks


def _item(example: SqlExample, completion: str) -> dict[str, Any]:
    rows = example.get("gold_rows")
    gold = {"gold_sql": example["gold_sql"]} if rows is None else {"gold_rows": json.loads(rows)}
    return {
        **database_field(base.database_in(example)),
        **gold,
        "ordered": example["ordered"],
        "completion": completion,
    }


def _database_of(question: base.Question, context: base.PromptContext) -> str:
    if question.db_id:
        return question.db_id
    names = base.required(context.client).databases()
    if len(trained_on := context.saved.get("db_ids", ())) == 1 and trained_on[0] in names:
        return str(trained_on[0])
    if not names:
        raise InputError("the server has no database: give it a SQLite file or folder with --db")
    if len(names) > 1:
        shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        raise InputError(f"the server has {len(names)} databases: choose with --db-id ({shown})")
    return names[0]
