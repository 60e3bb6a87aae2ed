"""The limit on a prompt where no model is loaded: for `prompt`, and for a model on a server."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import Messages, PromptSettings, TokenLimit
from sqlverdict_train.libraries import require_train_extra
from sqlverdict_train.run_folder.storage import DamagedFileError, read_json

log = logging.getLogger(__name__)

# About a token each. Tokenizers take digits one at a time, and cut capitals up finely.
_PIECE = re.compile(rb"[A-Z]?[a-z]{1,5}|[A-Z]{1,2}|[0-9\n]|[\x80-\xff]{1,2}|\s{2,}|\S")
# What a chat template adds.
_TEMPLATE_TOKENS = 32
# Taken for a model whose own is not at hand.
_SHORTEST_CONTEXT = 2048


@dataclass(frozen=True)
class LazyLimit:
    """That of `model`, whose tokenizer is loaded for the first prompt that may be too long."""

    model: str | None
    settings: PromptSettings
    new_tokens: int

    def __call__(self, whole: Messages) -> TokenLimit | None:
        # No token is shorter than a byte.
        return self._limit if _bytes(whole) + _TEMPLATE_TOKENS > self._least else None

    @cached_property
    def _least(self) -> int:
        if not self.model:
            return self.settings.max_tokens
        context = _SHORTEST_CONTEXT
        with suppress(OSError, DamagedFileError, KeyError, TypeError, ValueError):
            context = int(read_json(Path(self.model, "config.json"))["max_position_embeddings"])
        return min(self.settings.max_tokens, context - self.new_tokens)

    @cached_property
    def _limit(self) -> TokenLimit:
        why = "the model's tokenizer is not known here"
        if self.model:
            with suppress(InputError):
                why = "a tokenizer needs the training libraries"
                require_train_extra()
                why = f"the tokenizer of {self.model} cannot be loaded"
                return self._counted(self.model)
        log.info(
            "Note: %s, so prompts are held to prompt.max_tokens (%d) by an estimate%s",
            *(why, self.settings.max_tokens),
            ". One that is shrunk may differ from the local model's" if self.model else "",
        )
        return TokenLimit(estimate_tokens, self.settings.max_tokens)

    def _counted(self, model: str) -> TokenLimit:
        from sqlverdict_train.modeling import models

        most = models.prompt_limit(models.load_config(model), self.settings, self.new_tokens)
        tokenizer = models.load_tokenizer(model)
        return TokenLimit(lambda prompt: len(models.encode(tokenizer, prompt, self.settings)), most)


def estimate_tokens(prompt: Messages) -> int:
    return _TEMPLATE_TOKENS + sum(len(_PIECE.findall(one["content"].encode())) for one in prompt)


def _bytes(prompt: Messages) -> int:
    return sum(len(message["content"].encode()) for message in prompt)
