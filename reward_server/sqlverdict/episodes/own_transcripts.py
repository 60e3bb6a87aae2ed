"""A task's own `transcript`: the model's turns. Its observations are made again by running them."""

from collections.abc import Mapping
from typing import Any

from sqlverdict.answer import printable
from sqlverdict.episodes.demonstrations import Turn
from sqlverdict.episodes.turns import PROBE, read_turn
from sqlverdict.errors import InputError
from sqlverdict.protocol.items import AUTHORS
from sqlverdict.protocol.options import is_gap
from sqlverdict.tasks.chats import content_of, role_of
from sqlverdict.tasks.columns import as_lists, is_empty_list
from sqlverdict.tasks.formats.text import fields_of, parsed_cell
from sqlverdict.tasks.records import Task

_CHATS = ("messages", "conversations")
_OTHERS = ("system", "developer", "user", "human", "tool", "observation", "function", "environment")
_EXPECTED = (
    'expected a list of the model\'s turns, such as ["<sql>SELECT ...</sql>", '
    '"<solution>SELECT ...</solution>"], or of chat messages with `role` and `content`'
)


def own_turns(task: Task) -> list[Turn] | None:
    """None if the task has no transcript."""
    fields = fields_of(dict(task.record))
    chats = [name for name in _CHATS if _is_episode(fields.get(name))]
    for name in ("transcript", *chats):
        if not (is_gap(given := fields.get(name)) or is_empty_list(given)):
            break
    else:
        return None
    where, messages = f"{task.source}: `{name}`", as_lists(parsed_cell(given))
    if isinstance(messages, str) and messages.lstrip().startswith("["):
        raise InputError(
            f"{where} is not JSON: pandas writes a list with single quotes, so save the cell with "
            "json.dumps, or the file as JSON Lines or Parquet"
        )
    if not isinstance(messages, list):
        raise InputError(f"{where}: {_EXPECTED}")
    turns = [turn for message in messages if (turn := _turn(where, message))]
    if not turns:
        raise InputError(f"{where} has no turn of the model: {_EXPECTED}")
    for number, turn in enumerate(turns[:-1], 1):
        read = read_turn(turn.text)
        if turn.is_taught and not (read.is_answer or read.probe):
            raise InputError(
                f"{where}: turn {number} of {len(turns)} sends no query in <sql> "
                f"({turn.text!r:.60}): add the tags. "
                "If it is the question or a result, remove it or give it a `role`"
            )
        if read.is_answer:
            raise InputError(
                f"{where}: turn {number} of {len(turns)} has a <solution>, which ends an episode: "
                "remove the later turns, or send that query in <sql>"
            )
    return turns


def _is_episode(chat: object) -> bool:
    """A prompt may explain the probe's tag, and a single answer may stand in it."""
    messages = as_lists(parsed_cell(chat))
    if isinstance(messages, list):
        own = [one for one in messages if not isinstance(one, Mapping) or role_of(one) in AUTHORS]
        return PROBE in str(own[:-1])
    return PROBE in str(chat)


def _turn(where: str, message: Any) -> Turn | None:
    if isinstance(message, str):
        is_observation = message.lstrip().startswith("<observation>")
        return None if is_observation else Turn(printable(message))
    if not isinstance(message, Mapping):
        raise InputError(f"{where}: {_EXPECTED}")
    role = role_of(message)
    if role in _OTHERS:
        return None
    content = content_of(message)
    if message.get("tool_calls"):
        raise InputError(f"{where} has `tool_calls`: write each query between <sql> and </sql>")
    if role not in (*AUTHORS, "gpt") or not isinstance(content, str):
        raise InputError(f"{where}: {_EXPECTED}")
    if (weight := message.get("weight")) not in (None, 0, 1):
        raise InputError(
            f"{where}: `weight` is {weight!r:.20}: give 0 to leave a turn untaught, or 1"
        )
    text = _with_thinking(content, message)
    return Turn(printable(text), is_taught=weight != 0 and message.get("loss") is not False)


def _with_thinking(content: str, message: Mapping[str, Any]) -> str:
    thinking = next(filter(None, map(message.get, ("reasoning_content", "reasoning"))), None)
    return (
        f"<think>\n{thinking.strip()}\n</think>\n{content}"
        if isinstance(thinking, str)
        else content
    )
