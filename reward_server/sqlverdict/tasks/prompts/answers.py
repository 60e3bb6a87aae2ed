"""Where the answer goes: the reply that SFT teaches, and the sentence that asks for it."""

import re

from sqlverdict.tasks.prompts.settings import Messages, PromptSettings

# The sentence of `asking_for`, which a saved recipe has for the mark that it was trained with.
_WHERE = re.compile(r" Put the query between \S+ and \S+\.$|^Put the query between \S+ and \S+\.\n")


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
    settings = without_answer_format(settings)
    system, template = settings.system, settings.template
    if not names_mark(f"{system}\n{template}", answer_in):
        sentence = f"Put the query between {answer_in} and {_closing(answer_in)}."
        if system:
            system = f"{system} {sentence}"
        else:  # Some chat templates have no system role.
            template = f"{sentence}\n{template}"
    return settings.model_copy(update={"system": system, "template": template})


def without_answer_format(settings: PromptSettings) -> PromptSettings:
    """Without the sentence that `asking_for` added."""
    system, template = (_WHERE.sub("", text) for text in (settings.system, settings.template))
    return settings.model_copy(update={"system": system, "template": template})


def _closing(opening: str) -> str:
    return f"</{opening[1:]}" if opening.startswith("<") else "```"
