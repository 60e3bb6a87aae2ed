"""The `[prompt]` table, and the template that it holds."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from sqlverdict.protocol.values import MOST_VALUES

Messages = list[dict[str, str]]

_SLOTS = ("schema", "values", "hint", "evidence", "question", "db_id")
_OF_THE_QUESTION = ("hint", "evidence", "question")
_SLOT = re.compile(r"\{\{(\w+)\}\}|\{(\w+)\}")


class PromptSettings(BaseModel):
    """Everything that shapes a prompt. A trained model keeps a copy."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True
    )

    system: str = "Answer with one SQLite query."
    """The system message, or empty for none. On PostgreSQL, that name replaces SQLite's."""
    # The question comes last, so that prompts on one database share the longest prefix.
    template: str = "{schema}\n\n{hint}Question: {question}"
    """The user message, with slots in braces."""
    schema_style: Literal["names", "typed", "ddl"] = "typed"
    """Show tables as `names`, as `typed` columns with their keys, or as stored `ddl`."""
    sample_values: int = Field(0, ge=0)
    """Example values per column. More than a server can give are refused."""
    question_values: int = Field(0, ge=0, le=MOST_VALUES)
    """The most values to show of those in the database that the question mentions."""
    descriptions: Literal["full", "short", "none"] = "full"
    """BIRD's column descriptions: `full`, `short` (no notes on values) or `none`."""
    wrap: Literal["auto", "always", "never"] = "auto"
    """Apply the template `always`, `never`, or unless a row is a whole prompt (`auto`)."""
    max_tokens: int = Field(2048, gt=0)
    """The longest prompt. A task whose prompt cannot be made to fit is left out and counted."""
    shrink: bool = True
    """Make a longer prompt fit, by leaving out what is least related to its question."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Chat template arguments for every stage, such as `enable_thinking = false`."""

    @field_validator("template")
    @classmethod
    def _slots_are_known(cls, template: str) -> str:
        slots = slots_of(template)
        if unknown := [name for name in slots if name not in _SLOTS and name.isidentifier()]:
            raise ValueError(
                f"{{{unknown[0]}}} is not one of {', '.join(f'{{{name}}}' for name in _SLOTS)}; "
                "double its braces to keep it as text"
            )
        if "question" not in slots:
            raise ValueError("it has no {question}; add one where the question goes")
        return template


def slots_of(template: str) -> list[str]:
    return [name for _, name in _SLOT.findall(template) if name]


def fill(template: str, slots: Mapping[str, str]) -> str:
    # One pass, so that braces in a question or a schema are never read as slots.
    return _SLOT.sub(
        lambda slot: f"{{{slot[1]}}}" if slot[1] else slots.get(slot[2], slot[0]), template
    )


def with_values_slot(template: str) -> str:
    """With `{values}` after the schema, at the start of the paragraph where prompts part ways."""
    slots = [slot for slot in _SLOT.finditer(template) if slot[2]]
    if any(slot[2] == "values" for slot in slots):
        return template
    start = next((slot.end() for slot in slots if slot[2] == "schema"), 0)
    varying = (one.start() for one in slots if one[2] in _OF_THE_QUESTION and one.start() >= start)
    between = template[start : next(varying, start)]
    if "\n\n" in between:
        start += between.rindex("\n\n") + 2
    elif start and "\n" in between:
        start += between.index("\n") + 1
    elif start:
        return f"{template[:start]}\n{{values}}{template[start:]}"
    return f"{template[:start]}{{values}}{template[start:]}"
