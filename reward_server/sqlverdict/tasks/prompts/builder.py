"""A task's prompt: its schema, the values that it mentions and its question, within a limit."""

import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlverdict.answer import printable
from sqlverdict.client.scorer import Scorer
from sqlverdict.errors import InputError
from sqlverdict.protocol import MOST_SAMPLES, Database, DatabaseSchema
from sqlverdict.protocol.values import Value, ValuesResponse, ValuesResult
from sqlverdict.sql.statement import DIALECT_NAMES, SQLITE
from sqlverdict.tasks.formats.benchmarks import find_descriptions, read_descriptions
from sqlverdict.tasks.prompts.schema_text import SchemaText, describe_values
from sqlverdict.tasks.prompts.settings import (
    Messages,
    PromptSettings,
    fill,
    slots_of,
    with_values_slot,
)
from sqlverdict.tasks.prompts.shrinking import Shrinker, TokenLimit
from sqlverdict.tasks.prompts.whole_prompts import creates_tables, holds_schema
from sqlverdict.tasks.records import Task

log = logging.getLogger(__name__)

#: The sample values of a column that a server gives unless it is asked for more.
DEFAULT_SAMPLES = 3
_QUESTIONS_A_REQUEST = 128
# Tasks with their own schemas may have a million.
_SCHEMAS_KEPT = 4096

#: Given the whole prompt, so that a tokenizer is loaded only if that may be too long.
FindLimit = Callable[[Messages], TokenLimit | None]
FindValues = Callable[..., ValuesResponse]


class PromptBuilder:
    """Builds chat prompts, fetching each schema once. `fetch_schema` is usually `Client.schema`.

    For a task with `db_sql` it is given a `Script`. Such a prompt has no `question_values`.

    `databases` are the paths of `--db` or `data.databases`, where there are any: BIRD's column
    descriptions are looked for there, and then beside each task's file.

    `find_values` is as `Client.values`, and by default is that of `fetch_schema`'s client.
    With a `limit`, a longer prompt is shrunk. One that cannot be made to fit is returned whole.
    An `instruction` is added to every prompt, even to one with a system message of its own.
    """

    def __init__(
        self,
        fetch_schema: Callable[[Any], DatabaseSchema],
        settings: PromptSettings | None = None,
        databases: Sequence[Path] = (),
        *,
        find_values: FindValues | None = None,
        limit: TokenLimit | FindLimit | None = None,
        warn: Callable[[str], None] = log.warning,
        instruction: str = "",
    ) -> None:
        self._instruction = instruction
        self._settings = settings = settings or PromptSettings()
        check_amounts(settings)
        kept = lru_cache(_SCHEMAS_KEPT)
        self._schema = kept(_with_samples(fetch_schema, settings.sample_values))
        self._databases, self._warn = databases, warn
        self._incomplete: set[str] = set()
        self._find_values = find_values or _values_beside(fetch_schema, settings)
        self._values: dict[tuple[str, str], list[Value]] = {}
        self._limit = limit if settings.shrink else None
        self._text, self._shrinker = kept(self._describe), kept(Shrinker)
        self._with_values = with_values_slot(settings.template)
        self._slots = slots_of(settings.template)

    def messages(self, db_id: str, question: str, evidence: str | None = None) -> Messages:
        return self.for_task(Task(db_id, question, (), evidence=evidence))

    def for_task(self, task: Task) -> Messages:
        hint = f"Hint: {task.evidence}\n" if task.evidence else ""
        if self._is_whole_prompt(task):
            has_hint = (task.evidence or "") in task.question
            return self._chat(task, task.question if has_hint else hint + task.question)
        has_place = "hint" in self._slots or "evidence" in self._slots
        slots = {
            "hint": hint,
            "evidence": task.evidence or "",
            "question": task.question if has_place else hint + task.question,
            "db_id": task.db_id,
        }

        def write(schema: str, values: Sequence[Value]) -> Messages:
            template = self._with_values if values else self._settings.template
            shown = {"schema": schema, "values": describe_values(values, text.dialect)}
            return self._chat(task, fill(self._naming_dialect(template, task), slots | shown))

        text = self._text(task.database, task.folder)
        self.fetch_values([task])
        values = [] if task.db_sql else self._values.get(_asked(task), [])
        whole = write(text.whole, values)
        limit = self._limit(whole) if callable(self._limit) else self._limit
        if limit is None or limit.admits(whole):
            return whole
        return self._shrinker(text).fit(_asked(task)[1], values, write, limit) or whole

    def fetch_values(
        self, tasks: Iterable[Task], advance: Callable[[], None] = lambda: None
    ) -> None:
        """Look up many tasks' values in few requests, where `for_task` would make one for each."""
        if not (most := self._settings.question_values) or not self._find_values:
            return
        asked = {_asked(task) for task in tasks if not (task.db_sql or self._is_whole_prompt(task))}
        # By database, so that the server is done with one index before it needs the next.
        wanted = sorted(one for one in asked if one not in self._values)
        for start in range(0, len(wanted), _QUESTIONS_A_REQUEST):
            some = wanted[start : start + _QUESTIONS_A_REQUEST]
            items = [{"db_id": db_id, "question": text} for db_id, text in some]
            results = self._find_values(items=items, max_values=most).results
            for one, result in zip(some, results, strict=True):
                self._values[one] = self._found(one[0], result)
            advance()

    def _found(self, db_id: str, result: ValuesResult) -> list[Value]:
        if not result.complete and db_id not in self._incomplete:
            self._incomplete.add(db_id)
            self._warn(
                f"Warning: a prompt on {db_id} may lack a value that its question mentions: "
                f"{result.detail}"
            )
        return result.values

    def _chat(self, task: Task, content: str) -> Messages:
        system = task.system or self._naming_dialect(self._settings.system, task)
        if self._instruction and system:
            system = f"{system} {self._instruction}"
        elif self._instruction:  # Some chat templates have no system role.
            content = f"{self._instruction}\n{content}"
        user = {"role": "user", "content": printable(content)}
        return [{"role": "system", "content": printable(system)}, user] if system else [user]

    def _naming_dialect(self, wording: str, task: Task) -> str:
        """One recipe serves both engines, and a stored one keeps its words for SQLite."""
        usual = DIALECT_NAMES[SQLITE]
        if usual not in wording or task.db_sql or not task.db_id:
            return wording
        with suppress(InputError, LookupError):  # a whole prompt needs no schema
            return wording.replace(usual, DIALECT_NAMES[self._schema(task.db_id).dialect])
        return wording

    def _is_whole_prompt(self, task: Task) -> bool:
        if self._settings.wrap != "auto":
            return self._settings.wrap == "never"
        if task.instruction is None:
            return creates_tables(task.question)
        parts = (task.instruction, task.question.removeprefix(task.instruction), task.system or "")
        return any(holds_schema(part, self._schema(task.database)) for part in parts)

    def _describe(self, db_id: Database, beside: Path | None) -> SchemaText:
        schema, detail, descriptions = self._schema(db_id), self._settings.descriptions, None
        if "schema" not in self._slots:  # Then it has nothing to shrink, either.
            schema = schema.model_copy(update={"tables": []})
        name = db_id if isinstance(db_id, str) else ""
        if detail != "none" and (folder := find_descriptions(name, self._databases, beside)):
            descriptions = read_descriptions(folder, with_values=detail == "full")
        return SchemaText(schema, self._settings, descriptions)


def check_amounts(settings: PromptSettings) -> None:
    """Not a validator, since a stored recipe may hold a number that once meant three."""
    if settings.sample_values > MOST_SAMPLES:
        raise InputError(
            f"prompt.sample_values is {settings.sample_values}, and a server gives at most "
            f"{MOST_SAMPLES} of a column: lower it. prompt.question_values shows the "
            "values that a question mentions"
        )


def _asked(task: Task) -> tuple[str, str]:
    """All that chooses a prompt's values and tables. The gold is no part of it."""
    return task.db_id, printable("\n".join(filter(None, (task.question, task.evidence))))


def _with_samples(
    fetch: Callable[..., DatabaseSchema], samples: int
) -> Callable[[Database], DatabaseSchema]:
    """A function of the user's that takes only a name decides for itself how many it gives."""
    with suppress(TypeError, ValueError):
        if samples > DEFAULT_SAMPLES:
            inspect.signature(fetch).bind("", samples=samples)
            return lambda db_id: fetch(db_id, samples=samples)
    return fetch


def _values_beside(fetch_schema: object, settings: PromptSettings) -> FindValues | None:
    if not settings.question_values:
        return None
    if isinstance(scorer := getattr(fetch_schema, "__self__", None), Scorer):
        return scorer.values
    raise InputError(
        "prompt.question_values needs a database's values: give PromptBuilder "
        "find_values=client.values, or set it to 0"
    )
