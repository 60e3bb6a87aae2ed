"""The one prompt that SFT, GRPO, `eval` and `ask` show to a model, and the answer SFT teaches."""

from sqlverdict.answer import printable
from sqlverdict.tasks.prompts.answers import answer_messages, asking_for, names_mark
from sqlverdict.tasks.prompts.builder import (
    DEFAULT_SAMPLES,
    FindLimit,
    PromptBuilder,
    check_amounts,
)
from sqlverdict.tasks.prompts.schema_text import describe_schema, spell_name, spell_value
from sqlverdict.tasks.prompts.settings import Messages, PromptSettings
from sqlverdict.tasks.prompts.shrinking import STEPS, TokenLimit, shrunk_steps
from sqlverdict.tasks.prompts.whole_prompts import holds_schema

#: The name under which it was released.
encodable = printable

__all__ = [
    "DEFAULT_SAMPLES",
    "STEPS",
    "FindLimit",
    "Messages",
    "PromptBuilder",
    "PromptSettings",
    "TokenLimit",
    "answer_messages",
    "asking_for",
    "check_amounts",
    "describe_schema",
    "encodable",
    "holds_schema",
    "names_mark",
    "shrunk_steps",
    "spell_name",
    "spell_value",
]
