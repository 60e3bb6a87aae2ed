"""The one prompt that SFT, GRPO, `eval` and `ask` show to a model, and the answer SFT teaches."""

import re
from collections.abc import Callable
from typing import Any, Literal

import apsw
from pydantic import BaseModel, ConfigDict, Field

from sqlverdict.protocol import Cell, Column, DatabaseSchema, Table

Messages = list[dict[str, str]]

_PLAIN_NAME = re.compile(r"[^\W\d]\w*")


class PromptSettings(BaseModel):
    """Everything that shapes a prompt. A trained model keeps a copy."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    system: str = "Answer with one SQLite query."
    schema_style: Literal["names", "typed", "ddl"] = "typed"
    sample_values: int = Field(0, ge=0)
    max_tokens: int = Field(2048, gt=0)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)


class PromptBuilder:
    """Builds chat prompts, fetching each schema once. `fetch_schema` is usually `Client.schema`."""

    def __init__(
        self, fetch_schema: Callable[[str], DatabaseSchema], settings: PromptSettings | None = None
    ) -> None:
        self._fetch_schema = fetch_schema
        self._settings = settings or PromptSettings()
        self._schemas: dict[str, str] = {}

    def messages(self, db_id: str, question: str, evidence: str | None = None) -> Messages:
        if db_id not in self._schemas:
            self._schemas[db_id] = describe_schema(self._fetch_schema(db_id), self._settings)
        # The question comes last, so that prompts on one database share the longest prefix.
        hint = f"Hint: {evidence}\n" if evidence else ""
        content = encodable(f"{self._schemas[db_id]}\n\n{hint}Question: {question}")
        user = {"role": "user", "content": content}
        system = self._settings.system
        return [{"role": "system", "content": system}, user] if system else [user]


def answer_messages(sql: str) -> Messages:
    """The reply that SFT teaches. The fence marks where a query of many lines ends."""
    return [{"role": "assistant", "content": f"```sql\n{sql.strip()}\n```"}]


def encodable(text: str) -> str:
    """JSON files and command lines can hold lone surrogates, which tokenizers refuse."""
    return text.encode(errors="replace").decode()


def describe_schema(schema: DatabaseSchema, settings: PromptSettings) -> str:
    lines = []
    for table in schema.tables:
        lines.append(_describe_table(table, settings.schema_style))
        for column in table.columns:
            if samples := column.samples[: settings.sample_values]:
                lines.append(f"-- {_quote(column.name)}: {', '.join(map(_literal, samples))}")
    return "\n".join(lines)


def _describe_table(table: Table, style: str) -> str:
    # Only a real table's statement lists its columns.
    if style == "ddl" and table.kind == "table":
        return f"{table.sql.strip().removesuffix(';')};"
    columns = (
        _quote(column.name) if style == "names" else _describe_column(table, column)
        for column in table.columns
    )
    return f"{_quote(table.name)}({', '.join(columns)})"


def _describe_column(table: Table, column: Column) -> str:
    words = [_quote(column.name), column.type.lower(), "key" if column.primary_key else ""]
    for key in table.foreign_keys:
        for position, name in enumerate(key.columns):
            if name.lower() == column.name.lower():
                target = [key.table, *key.references[position : position + 1]]
                words.append(f"-> {'.'.join(map(_quote, target))}")
    return " ".join(filter(None, words))


def _quote(name: str) -> str:
    """A name as a query has to spell it: models copy what they see."""
    if _PLAIN_NAME.fullmatch(name) and name.upper() not in apsw.keywords:
        return name
    return '"' + name.replace('"', '""') + '"'


def _literal(value: Cell) -> str:
    if isinstance(value, str):
        return "'" + " ".join(value.replace("'", "''").splitlines()) + "'"
    return "NULL" if value is None else str(value)
