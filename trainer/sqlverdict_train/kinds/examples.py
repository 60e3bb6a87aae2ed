"""From tasks to the rows that a model trains or is tested on, counting all that is left out."""

import json
import logging
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.files import with_database
from sqlverdict.tasks.prompts import Messages, PromptBuilder, PromptSettings, encodable
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import Finding
from sqlverdict_train.kinds.problems import Problem
from sqlverdict_train.progress import working_on

log = logging.getLogger(__name__)

Kind = Literal["sql", "gsm8k"]


class Example(TypedDict):
    """A dataset row of either kind, with the columns that the rewards read by default.

    A dataset takes its columns from its first row, so every new row has every key. Older run
    folders lack the optional ones.
    """

    prompt: Messages
    question: str
    #: Empty for a GSM8K problem.
    db_id: str
    gold_sql: list[str]
    ordered: bool | None
    #: Expected rows in place of `gold_sql`, as JSON text: Arrow cannot hold rows of mixed types.
    gold_rows: NotRequired[str | None]
    #: GSM8K's worked solution; None for an SQL task.
    answer: NotRequired[str | None]


class TaskCounts(TypedDict):
    read: int
    #: What the audit saw, by kind. A task can have several findings, and not every kind drops it.
    findings: dict[str, int]
    dropped: int
    too_long: int
    used: int


def kind_of(example: Mapping[str, object]) -> Kind:
    """The kind of an example, or of its record from `scoring.judge`."""
    return "sql" if example.get("answer") is None else "gsm8k"


def add_counts(parts: Sequence[TaskCounts]) -> TaskCounts:
    return TaskCounts(
        read=sum(part["read"] for part in parts),
        findings=dict(sum((Counter(part["findings"]) for part in parts), Counter())),
        dropped=sum(part["dropped"] for part in parts),
        too_long=sum(part["too_long"] for part in parts),
        used=sum(part["used"] for part in parts),
    )


def problem_prompt(system: str, question: str) -> Messages:
    user = {"role": "user", "content": encodable(question)}
    return [{"role": "system", "content": system}, user] if system else [user]


class ExampleMaker:
    """Audits tasks, writes their prompts, and leaves out those over `token_limit`.

    GSM8K problems need no `client`. Column descriptions are looked for beside `databases`.
    """

    def __init__(
        self,
        client: Client | None,
        settings: PromptSettings,
        count_tokens: Callable[[Messages], int],
        token_limit: int,
        databases: Sequence[Path] = (),
    ) -> None:
        self._client = client
        self._prompts = PromptBuilder(
            lambda db_id: required(client).schema(db_id), settings, databases
        )
        self._count_tokens = count_tokens
        self._token_limit = token_limit

    def make(
        self,
        name: str,
        tasks: Sequence[Task],
        keep: Literal["usable", "runnable"],
        *,
        max_tasks: int = 0,
        seed: int = 0,
        variants: int = 0,
    ) -> tuple[list[Example], TaskCounts]:
        client = required(self._client)
        if not all(task.db_id for task in tasks):
            tasks = with_database(tasks, client.databases())
        with working_on(f"Checking the {len(tasks)} tasks of {name}"):
            report = audit_tasks(tasks, client, variants=variants)
            kept = report.usable() if keep == "usable" else report.runnable()
            mixed = {task.golds for task, _ in report.examples(Finding.BROKEN_ALTERNATIVE)}
            kept = [self._broken_golds_last(t) if t.golds in mixed else t for t in kept]
            rows = list(map(self._example, kept))
        findings = {kind.value: count for kind, count in report.counts().items() if count}
        if not kept:
            raise InputError(_nothing_left(name, keep, findings))
        examples, too_long = self._fitting(name, rows, max_tasks, seed)
        counts = TaskCounts(
            read=len(tasks),
            findings=findings,
            dropped=len(tasks) - len(kept),
            too_long=too_long,
            used=len(examples),
        )
        log.info(
            "%s: using %d of %d tasks; %d not %s, %d with a prompt over %d tokens%s",
            *(name, len(examples), len(tasks), counts["dropped"], keep),
            *(too_long, self._token_limit, _list_findings(findings)),
        )
        return examples, counts

    def make_problems(
        self,
        name: str,
        problems: Sequence[Problem],
        system: str,
        *,
        max_tasks: int = 0,
        seed: int = 0,
    ) -> tuple[list[Example], TaskCounts]:
        rows = [
            Example(
                prompt=problem_prompt(system, problem.question),
                question=encodable(problem.question),
                db_id="",
                gold_sql=[],
                ordered=None,
                gold_rows=None,
                answer=encodable(problem.answer),
            )
            for problem in problems
        ]
        examples, too_long = self._fitting(name, rows, max_tasks, seed)
        log.info(
            "%s: using %d of %d problems; %d with a prompt over %d tokens",
            *(name, len(examples), len(rows), too_long, self._token_limit),
        )
        return examples, TaskCounts(
            read=len(rows), findings={}, dropped=0, too_long=too_long, used=len(examples)
        )

    def _fitting(
        self, name: str, rows: Sequence[Example], max_tasks: int, seed: int
    ) -> tuple[list[Example], int]:
        """The rows to use, and how many were too long."""
        with working_on(f"Measuring the {len(rows)} prompts of {name}"):
            sized = [(row, self._count_tokens(row["prompt"])) for row in rows]
        examples = [example for example, size in sized if size <= self._token_limit]
        if not examples:
            raise InputError(
                f"every prompt of {name} is over the limit of {self._token_limit} tokens (the "
                f"shortest has {min(size for _, size in sized)}): raise prompt.max_tokens, choose "
                "a shorter prompt.schema_style, or use a model with a longer context"
            )
        too_long = len(rows) - len(examples)
        if 0 < max_tasks < len(examples):
            # Task files are often sorted by database, so a prefix would be a biased sample.
            examples = random.Random(seed).sample(examples, max_tasks)
        return examples, too_long

    def _broken_golds_last(self, task: Task) -> Task:
        """SFT teaches the first gold, so that one has to run."""
        items = [{"db_id": task.db_id, "gold_sql": sql} for sql in task.golds]
        found = required(self._client).audit(items)
        broken = {sql: Finding.GOLD_ERROR in of for sql, of in zip(task.golds, found, strict=True)}
        return replace(task, golds=tuple(sorted(task.golds, key=broken.__getitem__)))

    def _example(self, task: Task) -> Example:
        return Example(
            prompt=self._prompts.for_task(task),
            question=encodable(task.question),
            db_id=task.db_id,
            gold_sql=list(task.golds),
            ordered=task.ordered,
            gold_rows=None if task.gold_rows is None else json.dumps(task.gold_rows),
            answer=None,
        )


def required(client: Client | None) -> Client:
    if client is None:
        raise InputError("SQL tasks need a reward server, and none was started: give --server")
    return client


def _list_findings(findings: dict[str, int]) -> str:
    listed = ", ".join(f"{kind} {count}" for kind, count in findings.items())
    return f" (audit: {listed})" if listed else ""


def _nothing_left(name: str, keep: str, findings: dict[str, int]) -> str:
    if Finding.UNKNOWN_DB in findings:
        cure = "give the server their databases (data.databases in a recipe, --db elsewhere)"
    elif keep == "usable":
        cure = "see `sqlverdict audit`; data.keep=runnable keeps every task whose gold runs"
    else:
        cure = "see `sqlverdict audit`"
    return f"no task of {name} is {keep}{_list_findings(findings)}: {cure}"
