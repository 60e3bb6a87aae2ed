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

_STAND_IN = "Xq7reply7qX"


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
    opening, content = rendered(tokenizer, prompt, settings), reply[-1]["content"]
    stand_in = [*prompt, {"role": "assistant", "content": _STAND_IN}]
    head, _, tail = rendered(tokenizer, stand_in, settings).rpartition(_STAND_IN)
    lead = head.removeprefix(opening) if head.startswith(opening) else ""
    if ends_in_tag(opening, think_in):
        lead, content = "", content.removeprefix(think_in)
        content = content.lstrip() if opening[-1].isspace() else content
    elif any(closing_tag(tag) in lead for tag in (think_in, *THINKING_TAGS)):
        lead = ""
    written = tokenizer.encode(lead + content + tail, add_special_tokens=False, verbose=False)
    return Exchange([*asked, *written], len(asked))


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
