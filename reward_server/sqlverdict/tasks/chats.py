"""A row's prompt and reply, as OpenAI's `messages`, ShareGPT's `conversations` or plain text."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.protocol.items import AUTHORS
from sqlverdict.tasks.columns import as_lists
from sqlverdict.tasks.formats.text import parsed_cell

_SYSTEM = ("system", "developer")
_USER = ("user", "human")
_RESULTS = ("tool", "observation", "function", "environment", "function_call")
_EXPECTED = (
    'expected chat messages such as {"role": "user", "content": "..."}, or ShareGPT\'s '
    '{"from": "human", "value": "..."}'
)


class Chat(NamedTuple):
    system: str = ""
    question: str = ""
    #: The model's last turn, if the chat ends with one.
    reply: str = ""


def role_of(message: Mapping[str, Any]) -> str:
    return str(message.get("role") or message.get("from")).lower()


def content_of(message: Mapping[str, Any]) -> object:
    """Text, unless the message is malformed."""
    content = message.get("content")
    content = as_lists(message.get("value") if content is None else content)
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        return "".join(str(part.get("text") or "") for part in content)
    return content


def read_chat(where: str, given: object) -> Chat:
    """Plain text is a question. Turns between the question and the reply must be an episode's."""
    messages = as_lists(parsed_cell(given))
    if isinstance(given, str) and given.lstrip().startswith("[{") and isinstance(messages, str):
        raise InputError(
            f"{where} is not JSON: pandas writes a list with single quotes, so save the cell with "
            "json.dumps, or the file as JSON Lines or Parquet"
        )
    if isinstance(messages, str):
        return Chat(question=messages.strip())
    if not isinstance(messages, list) or not all(isinstance(one, Mapping) for one in messages):
        raise InputError(f"{where}: {_EXPECTED}")
    system: list[str] = []
    asked: list[str] = []
    reply, is_probe = None, False
    for number, message in enumerate(messages, start=1):
        role, text = role_of(message), content_of(message) or ""
        if role not in (*_SYSTEM, *_USER, *_RESULTS, *AUTHORS) or not isinstance(text, str):
            raise InputError(f"{where}, message {number}: {_EXPECTED}")
        if role in AUTHORS:
            reply, is_probe = text, "<sql>" in text or bool(message.get("tool_calls"))
        elif reply is None and role not in _RESULTS:
            (system if role in _SYSTEM else asked).append(text.strip())
        elif role in _USER and not is_probe:
            raise InputError(
                f"{where}: message {number} asks again after an answer, but a task is one "
                "question; keep one question and its answer in each row"
            )
        else:
            reply = ""
    return Chat("\n\n".join(system).strip(), "\n\n".join(asked).strip(), (reply or "").strip())
