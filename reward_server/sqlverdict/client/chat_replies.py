"""Reading what an OpenAI-compatible server says: its choices, and the causes in its errors.

Servers agree on the shape of a completion, but hardly on errors, so these go by code where there
is one and otherwise by wording.
"""

import re
from dataclasses import dataclass
from typing import Any

_CUT_OFF = ("length", "model_length", "max_tokens")
# The server gave up on the request, and the text so far is not the model's answer.
_ABANDONED = ("error", "abort", "insufficient_system_resource")

# Not llama.cpp's "Context size has been exceeded": there, parallel requests filled its cache.
_OVER_CONTEXT = (
    r"context_length_exceeded|exceed_context_size"
    r"|maximum context length|maximum model length|context length of only"
    r"|(exceeds?|longer than|larger than) (the )?(\S+ ){0,2}context (size|window|length|limit)"
    r"|(prompt|input) is too long|input token count .*exceeds|`inputs` (tokens|must have)"
)
_TOKEN_LIMIT = r"max_(completion_|new_|output_)?tokens"
_UNSUPPORTED = (
    r"unsupported|unknown|unrecogni[sz]ed|unexpected|deprecated|only .*(default|allowed|supported)"
    r"|(not|n't) (be )?(support|allow|permit|accept)"
)


@dataclass(frozen=True)
class Choice:
    text: str
    cut_off: bool = False
    reasoning: str | None = None
    #: The model or a content filter declined, and `text` is empty.
    declined: bool = False


def read_choices(body: Any) -> list[Choice]:
    """Raises ValueError unless every choice is a model's answer."""
    choices = body.get("choices") if isinstance(body, dict) else None
    if not choices or not isinstance(choices, list) or body.get("error"):
        raise ValueError("a reply with no choices")
    return [_read_choice(choice) for choice in choices]


def _read_choice(choice: Any) -> Choice:
    if not isinstance(choice, dict):
        raise ValueError("a choice with no message")
    ending, message = choice.get("finish_reason"), choice.get("message")
    if ending in _ABANDONED or choice.get("error"):
        raise ValueError(f"a completion that ended with finish_reason {ending!r}")
    if ending == "content_filter":
        return Choice("", declined=True)
    if not isinstance(message, dict):
        raise ValueError("a choice with no message")
    content = message.get("content")
    if not isinstance(content, str | list | None):
        raise ValueError("a message whose content is not text")
    text = _text(content, "text")
    reasoning = _text(message.get("reasoning_content") or message.get("reasoning"), "text")
    parts = [p for p in content if isinstance(p, dict)] if isinstance(content, list) else []
    reasoning = reasoning or _text(parts, "thinking")
    declined = not text and bool(message.get("refusal") or _text(parts, "refusal"))
    return Choice(text, ending in _CUT_OFF, reasoning or None, declined)


def _text(content: Any, kind: str) -> str:
    """A string as it is, or the parts of one kind from a list."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    texts = []
    for part in content:
        if not isinstance(part, dict):
            texts.append(_text(part, "text"))
        elif part.get("type", "text") in (kind, f"output_{kind}"):
            texts.append(_text(part.get(kind), "text"))
    return "".join(texts)


class RefusedError(Exception):
    """A server's error, which is read for its cause before anyone sees it."""

    def __init__(self, status: int, message: str, code: str = "", param: str = "") -> None:
        super().__init__(f"HTTP {status}: {message}")
        self.status, self.message, self.code, self.param = status, message, code, param

    def _says(self, pattern: str) -> bool:
        return re.search(pattern, f"{self.code} {self.message}", re.IGNORECASE) is not None

    def names(self, field: str) -> bool:
        # Not as a part of a model's name, such as Seed-Coder.
        return self.param == field or self._says(rf"(?<![\w/-]){field}(?![\w-])")

    @property
    def over_context(self) -> bool:
        # A limit on tokens a minute can be worded like one on the context.
        return self.status != 429 and self._says(_OVER_CONTEXT)

    @property
    def counts_new_tokens(self) -> bool:
        """The room asked for the answer is part of the complaint."""
        return self.names_token_limit or self._says(r"completion|output")

    @property
    def names_token_limit(self) -> bool:
        return self.names(_TOKEN_LIMIT) or re.fullmatch(_TOKEN_LIMIT, self.param) is not None

    @property
    def blames_token_limit(self) -> bool:
        return self._says(rf"{_TOKEN_LIMIT}\W* is too large")

    @property
    def wants_other_token_limit(self) -> bool:
        return self.unsupported or self._says(r"use \W?max_completion_tokens")

    @property
    def unsupported(self) -> bool:
        """A field is refused as such, and not for being out of range."""
        return self._says(_UNSUPPORTED)

    @property
    def filtered(self) -> bool:
        return self.status < 500 and self._says(r"content_filter|content_policy|invalid_prompt")

    @property
    def unparsed(self) -> bool:
        """llama.cpp's HTTP 500 for what the model wrote, such as half a UTF-8 character."""
        return self.message.startswith("Failed to parse input at pos")

    @property
    def out_of_credit(self) -> bool:
        return self.status == 402 or self._says("insufficient_quota")

    @property
    def one_choice_only(self) -> bool:
        """llama.cpp's refusals of `n`, which some builds send as HTTP 500."""
        return self._says("only one completion choice|n_cmpl")

    @property
    def unknown_model(self) -> bool:
        return self.status in (400, 403, 404, 422) and self._says(
            r"model_not_found|(invalid|unknown|no such) model\b"
            r"|\bmodel\b.{0,200}(not found|not exist)|not a valid model"
        )


def read_error(body: Any) -> tuple[str, str, str]:
    """The message, the code and type, and the field at fault. Each may be empty."""
    if isinstance(body, list) and body:  # Gemini wraps its error in a list.
        body = body[0]
    if not isinstance(body, dict):
        return "", "", ""
    error = body.get("error")
    fields = error if isinstance(error, dict) else body
    message = fields.get("message") or fields.get("detail") or error or ""
    code = " ".join(str(fields[key]) for key in ("code", "type") if fields.get(key))
    return str(message), code, str(fields.get("param") or "")
