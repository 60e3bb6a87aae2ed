"""The tokens of a taught reply, through chat templates that have their own ideas on thinking."""

import re
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from sqlverdict.sql.extraction.thinking import TAG
from sqlverdict.tasks.prompts import Messages, PromptSettings
from sqlverdict_train.kinds.reasoning import THINKING_TAGS
from sqlverdict_train.modeling.models import encode
from sqlverdict_train.modeling.shared_prefix.tree import shared_length
from sqlverdict_train.rewards.sql_format import closing_tag, ends_in_tag

STAND_IN = "Xq7reply7qX"


class Exchange(NamedTuple):
    tokens: list[int]
    #: Where the reply begins.
    start: int


def thinks_first(reply: Messages, think_in: str) -> bool:
    return reply[-1]["content"].startswith(think_in)


def exchange(
    tokenizer: PreTrainedTokenizerBase,
    prompt: Messages,
    reply: Messages,
    settings: PromptSettings,
    think_in: str,
) -> Exchange:
    """A reply that reasons is laid after the prompt's tokens, as the model would have to write it.

    Given the whole exchange, DeepSeek-R1's template would cut the reasoning out, and others would
    put an empty block of their own before it.
    """
    asked = encode(tokenizer, prompt, settings)
    if not thinks_first(reply, think_in):
        whole = encode(tokenizer, prompt + reply, settings)
        return Exchange(whole, shared_length(whole, asked))
    frame = frame_of(tokenizer, prompt, settings)
    text = frame.as_written(reply[-1]["content"], think_in) + frame.tail
    written = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    return Exchange([*asked, *written], len(asked))


class Frame(NamedTuple):
    """What a chat template puts round a reply."""

    opening: str
    #: Between the prompt and the reply, such as an empty block of thinking.
    lead: str
    tail: str

    def as_written(self, content: str, think_in: str) -> str:
        """What the model has to write after the prompt, for the reply to be `content`."""
        is_opened, thinks = ends_in_tag(self.opening, think_in), content.startswith(think_in)
        if is_opened and thinks:
            content = content.removeprefix(think_in)
            return content.lstrip() if self.opening[-1].isspace() else content
        if is_opened:
            return f"{closing_tag(think_in)}\n{content}"
        has_block = any(closing_tag(tag) in self.lead for tag in (think_in, *THINKING_TAGS))
        return content if thinks and has_block else self.lead + content


def frame_of(
    tokenizer: PreTrainedTokenizerBase, prompt: Messages, settings: PromptSettings
) -> Frame:
    opening = rendered(tokenizer, prompt, settings)
    stand_in = [*prompt, {"role": "assistant", "content": STAND_IN}]
    head, _, tail = rendered(tokenizer, stand_in, settings).rpartition(STAND_IN)
    return Frame(opening, head.removeprefix(opening) if head.startswith(opening) else "", tail)


def rendered(
    tokenizer: PreTrainedTokenizerBase, messages: Messages, settings: PromptSettings
) -> str:
    """Call `encode` first, which explains a template's refusal."""
    options = {"add_generation_prompt": messages[-1]["role"] != "assistant"}
    options |= settings.chat_template_kwargs
    return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))  # type: ignore[arg-type]


def last_tag(tokenizer: PreTrainedTokenizerBase, prompt: Messages, settings: PromptSettings) -> str:
    """The opening or closing tag that the chat template ends a prompt with, or nothing."""
    encode(tokenizer, prompt, settings)
    text = rendered(tokenizer, prompt, settings).rstrip()
    found = re.search(rf"</?{TAG.pattern[1:]}\Z", text[-80:])
    return found[0] if found else ""
