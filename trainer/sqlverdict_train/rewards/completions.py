"""What TRL hands to a reward function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.items import AUTHORS

#: Text, or the chat messages that a model added.
Completion = str | Sequence[Mapping[str, Any]]
LogMetric = Callable[[str, float], None]
LogExtra = Callable[[str, list[Any]], None]

_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def text_of(completion: Completion | None, think_in: str = "<think>") -> str:
    """The model's last message. Thinking that a chat parser set apart is put back in its tags."""
    if completion is None or isinstance(completion, str):
        return completion or ""
    messages: Sequence[Any] = [completion] if isinstance(completion, Mapping) else completion
    replies = [one for one in messages if str(one.get("role", "ai")).lower() in AUTHORS]
    if not replies:
        return ""
    reply = replies[-1]
    thinking = next((reply[name] for name in _THINKING_FIELDS if reply.get(name)), "")
    content = reply.get("content") or ""
    if not isinstance(content, str):
        parts, content = content, ""
        for part in parts:
            if part.get("type") in _THINKING_FIELDS or part.get("thought"):
                thinking += str(part.get("text") or part.get("thinking") or "")
            else:
                content += part.get("text") or ""
    return f"{think_in}{thinking}</{think_in[1:]}{content}" if thinking else content


def check_column(reward: str, name: str, values: Any, count: int) -> None:
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != count:
        raise InputError(f"{reward} needs {name!r} as a list with one value per completion")
