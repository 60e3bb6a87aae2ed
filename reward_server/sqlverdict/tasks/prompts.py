"""The one prompt that SFT, GRPO, `eval` and `ask` show to a model, and the answer SFT teaches."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from sqlverdict.answer import printable
from sqlverdict.engines.sqlite.connection import KEYWORDS
from sqlverdict.protocol import Cell, Column, DatabaseSchema, Table
from sqlverdict.tasks.formats.benchmarks import (
    Descriptions,
    description_key,
    find_descriptions,
    read_descriptions,
)
from sqlverdict.tasks.records import Task

Messages = list[dict[str, str]]

_PLAIN_NAME = re.compile(r"[^\W\d]\w*")
_SLOTS = ("schema", "hint", "evidence", "question", "db_id")
# The sentence of `asking_for`, which a saved recipe has for the mark that it was trained with.
_WHERE = re.compile(r" Put the query between \S+ and \S+\.$|^Put the query between \S+ and \S+\.\n")
_SLOT = re.compile(r"\{\{(\w+)\}\}|\{(\w+)\}")

# Only ASCII joins on to a name, since Chinese and Japanese put no space round one.
_START, _END = "(?<![a-z0-9_])", "(?![a-z0-9_])"
_NAME = r"""(?:["'`\[][^\n(]{1,200}?["'`\]]|[^\s(]{1,200})"""
# One name, unlike "create table of singers (by age)".
_CREATE_TABLE = re.compile(
    rf"{_START}create\s+(?:table\s+(?:if not exists\s+)?{_NAME}\s*\(|view\s+{_NAME}\s+as\s+select)"
)
# Between a table and its first column: a closing quote or a short word, then a bracket or a colon.
_OPENS_LIST = r"[^\s(（\[{:：]{0,3}\s?[(（\[{:：]\W{0,12}"
# Or a label such as "Columns:", perhaps on the next line.
_LABELS_LIST = r"\W{1,8}\w{1,12} ?[:：=]\W{0,12}"
# A bullet, a word such as "Table", or a label such as "Schema:".
_LINE_START = r"^(?:[^\n:：]{0,30}[:：]|[^\w\n]*(?:\w+ )?)[^\w\n]*"
# More different columns than a question names.
_MANY_COLUMNS = 12


class PromptSettings(BaseModel):
    """Everything that shapes a prompt. A trained model keeps a copy."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True
    )

    system: str = "Answer with one SQLite query."
    """The system message, or empty for none."""
    # The question comes last, so that prompts on one database share the longest prefix.
    template: str = "{schema}\n\n{hint}Question: {question}"
    """The user message, with slots in braces."""
    schema_style: Literal["names", "typed", "ddl"] = "typed"
    """Show tables as `names`, as `typed` columns with their keys, or as stored `ddl`."""
    sample_values: int = Field(0, ge=0)
    """Example values per column, up to the number that the server offers."""
    descriptions: Literal["full", "short", "none"] = "full"
    """BIRD's column descriptions: `full`, `short` (no notes on values) or `none`."""
    wrap: Literal["auto", "always", "never"] = "auto"
    """Apply the template `always`, `never`, or unless a row is a whole prompt (`auto`)."""
    max_tokens: int = Field(2048, gt=0)
    """A task with a longer prompt is left out and counted, never truncated."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Chat template arguments for every stage, such as `enable_thinking = false`."""

    @field_validator("template")
    @classmethod
    def _slots_are_known(cls, template: str) -> str:
        slots = _slots_of(template)
        if unknown := [name for name in slots if name not in _SLOTS and name.isidentifier()]:
            raise ValueError(
                f"{{{unknown[0]}}} is not one of {', '.join(f'{{{name}}}' for name in _SLOTS)}; "
                "double its braces to keep it as text"
            )
        if "question" not in slots:
            raise ValueError("it has no {question}; add one where the question goes")
        return template


class PromptBuilder:
    """Builds chat prompts, fetching each schema once. `fetch_schema` is usually `Client.schema`.

    `databases` are the paths of `--db` or `data.databases`, where there are any: BIRD's column
    descriptions are looked for there, and then beside each task's file.
    """

    def __init__(
        self,
        fetch_schema: Callable[[str], DatabaseSchema],
        settings: PromptSettings | None = None,
        databases: Sequence[Path] = (),
    ) -> None:
        self._schema = cache(fetch_schema)
        self._settings = settings or PromptSettings()
        self._databases = databases
        self._described = cache(self._describe)

    def messages(self, db_id: str, question: str, evidence: str | None = None) -> Messages:
        return self.for_task(Task(db_id, question, (), evidence=evidence))

    def for_task(self, task: Task) -> Messages:
        hint = f"Hint: {task.evidence}\n" if task.evidence else ""
        if self._is_whole_prompt(task):
            content = (
                task.question if (task.evidence or "") in task.question else hint + task.question
            )
        else:
            content = self._fill(task, hint)
        system = task.system or self._settings.system
        user = {"role": "user", "content": printable(content)}
        return [{"role": "system", "content": printable(system)}, user] if system else [user]

    def _is_whole_prompt(self, task: Task) -> bool:
        if self._settings.wrap != "auto":
            return self._settings.wrap == "never"
        if task.instruction is None:
            return False
        parts = (task.instruction, task.question.removeprefix(task.instruction), task.system or "")
        return any(holds_schema(part, self._schema(task.db_id)) for part in parts)

    def _fill(self, task: Task, hint: str) -> str:
        template, evidence = self._settings.template, task.evidence or ""
        has_place = {"hint", "evidence"}.intersection(_slots_of(template))
        values = {
            "schema": self._described(task.db_id, task.folder),
            "hint": hint,
            "evidence": evidence,
            "question": task.question if has_place else hint + task.question,
            "db_id": task.db_id,
        }
        # One pass, so that braces in a question or a schema are never read as slots.
        return _SLOT.sub(
            lambda slot: f"{{{slot[1]}}}" if slot[1] else values.get(slot[2], slot[0]), template
        )

    def _describe(self, db_id: str, beside: Path | None) -> str:
        schema, detail, descriptions = self._schema(db_id), self._settings.descriptions, None
        if detail != "none" and (folder := find_descriptions(db_id, self._databases, beside)):
            descriptions = read_descriptions(folder, with_values=detail == "full")
        return describe_schema(schema, self._settings, descriptions)


def _slots_of(template: str) -> list[str]:
    return [name for _, name in _SLOT.findall(template) if name]


def answer_messages(sql: str, answer_in: str | None = None) -> Messages:
    """The reply that SFT teaches. The marks show where a query of many lines ends."""
    opening = answer_in or "```sql"
    return [{"role": "assistant", "content": f"{opening}\n{sql.strip()}\n{_closing(opening)}"}]


def names_mark(text: str, answer_in: str) -> bool:
    return bool(re.search(rf"{re.escape(answer_in)}(?!(?<!>)[\w-])", text, re.IGNORECASE))


def asking_for(settings: PromptSettings, answer_in: str | None) -> PromptSettings:
    """With a sentence that says where the answer goes, unless the prompt's own words name it."""
    if answer_in is None:
        return settings
    system, template = (_WHERE.sub("", text) for text in (settings.system, settings.template))
    if not names_mark(f"{system}\n{template}", answer_in):
        sentence = f"Put the query between {answer_in} and {_closing(answer_in)}."
        if system:
            system = f"{system} {sentence}"
        else:  # Some chat templates have no system role.
            template = f"{sentence}\n{template}"
    return settings.model_copy(update={"system": system, "template": template})


def _closing(opening: str) -> str:
    return f"</{opening[1:]}" if opening.startswith("<") else "```"


def describe_schema(
    schema: DatabaseSchema, settings: PromptSettings, descriptions: Descriptions | None = None
) -> str:
    lines = []
    for table in schema.tables:
        lines.append(_describe_table(table, settings.schema_style))
        for column in table.columns:
            meaning = (descriptions or {}).get(description_key(table.name, column.name))
            samples = ", ".join(map(spell_value, column.samples[: settings.sample_values]))
            lines += [f"-- {spell_name(column.name)}: {one}" for one in (meaning, samples) if one]
    return "\n".join(lines)


def _describe_table(table: Table, style: str) -> str:
    # Only a real table's statement lists its columns.
    if style == "ddl" and table.kind == "table":
        return f"{table.sql.strip().removesuffix(';')};"
    columns = (
        spell_name(column.name) if style == "names" else _describe_column(table, column)
        for column in table.columns
    )
    return f"{spell_name(table.name)}({', '.join(columns)})"


def _describe_column(table: Table, column: Column) -> str:
    words = [spell_name(column.name), column.type.lower(), "key" if column.primary_key else ""]
    for key in table.foreign_keys:
        for position, name in enumerate(key.columns):
            if name.lower() == column.name.lower():
                target = [key.table, *key.references[position : position + 1]]
                words.append(f"-> {'.'.join(map(spell_name, target))}")
    return " ".join(filter(None, words))


def spell_name(name: str) -> str:
    """A name as a query has to spell it: models copy what they see."""
    if _PLAIN_NAME.fullmatch(name) and name.upper() not in KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def spell_value(value: Cell) -> str:
    if isinstance(value, str):
        return "'" + " ".join(value.replace("'", "''").splitlines()) + "'"
    return "NULL" if value is None else str(value)


def holds_schema(text: str, schema: DatabaseSchema) -> bool:
    """Whether the text lays out tables, in any style. A question only mentions a few names."""
    text = text.casefold()
    if _CREATE_TABLE.search(text):
        return True
    lines = sum(bool(line.strip()) for line in text.splitlines())
    named: set[str] = set()
    whole_tables = 0
    for table in schema.tables:
        if not _mentions(text, table.name):
            continue
        columns = {c.name.casefold() for c in table.columns if _mentions(text, c.name)}
        is_whole = len(columns) == len(table.columns)
        # A list of only some columns, as schema linking leaves, has to open a line of its own.
        may_list = is_whole or (lines > 1 and len(columns) > 1)
        if may_list and _lists(text, table, _START if is_whole else _LINE_START):
            return True
        named |= columns
        whole_tables += is_whole
    return (
        len(named) >= _MANY_COLUMNS
        or (whole_tables >= 2 and len(named) >= _MANY_COLUMNS // 2)
        or (whole_tables >= 1 and len(named) >= 3 and lines >= 3)
    )


def _mentions(text: str, name: str) -> bool:
    name = name.casefold()
    return name in text and bool(re.search(f"{_START}{re.escape(name)}{_END}", text))


def _lists(text: str, table: Table, start: str) -> bool:
    """As in `orders(id, total)`, `orders: id` or `orders, columns = id, total`."""
    columns = "|".join(re.escape(column.name.casefold()) for column in table.columns)
    opening = rf"{_OPENS_LIST}|{_LABELS_LIST}(?:{columns})[,，、]\s*"
    pattern = f"{start}{re.escape(table.name.casefold())}(?:{opening})(?:{columns}){_END}"
    return bool(re.search(pattern, text, re.MULTILINE))
