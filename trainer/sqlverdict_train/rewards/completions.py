"""What TRL hands to a reward function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlverdict.errors import InputError

#: Text, or the chat messages that a model added.
Completion = str | Sequence[Mapping[str, Any]]
LogMetric = Callable[[str, float], None]
LogExtra = Callable[[str, list[Any]], None]


def text_of(completion: Completion) -> str:
    """The model's last message. Thinking that a chat parser set apart is put back in its tags."""
    if isinstance(completion, str):
        return completion
    replies = [one for one in completion if one.get("role", "assistant") == "assistant"]
    if not replies:
        return ""
    content = replies[-1].get("content") or ""
    if not isinstance(content, str):
        content = "".join(part.get("text") or "" for part in content)
    thinking = replies[-1].get("reasoning_content") or replies[-1].get("thinking")
    return f"<think>{thinking}</think>{content}" if thinking else content


def check_column(reward: str, name: str, values: Any, count: int) -> None:
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != count:
        raise InputError(f"{reward} needs {name!r} as a list with one value per completion")
