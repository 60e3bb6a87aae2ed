"""Finds the one SQL answer in model text. Every pattern here runs in linear time."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence

from sqlverdict.errors import InputError
from sqlverdict.sql.extraction import fences
from sqlverdict.sql.extraction.bare_sql import (
    bare_statement,
    is_fragment,
    starts_as_sql,
    up_to_end_of_turn,
    without_closing_remark,
)
from sqlverdict.sql.extraction.fences import SQL_LABEL, Fence, without_block_quotes
from sqlverdict.sql.extraction.notations import (
    Box,
    boxes,
    sql_field,
    with_answer_fields_only,
    without_latex,
)
from sqlverdict.sql.extraction.thinking import TAG, Block, blocks, split_thinking
from sqlverdict.sql.statement import skip_filler

_ANSWER_TAGS = ("solution", "answer", "final_answer")
_FENCE_SETTING = re.compile(r"```([A-Za-z][\w-]*+)")
_MENTION = re.compile(r"[ ,.:;)`'\"]|\s*+\Z")
#: An answer that was given and taken back. Unlike None, it ends the search.
_WITHDRAWN = ""


def extract_sql(completion: str | None, answer_in: str | None = None) -> str | None:
    """The query in a model's reply, or None.

    `answer_in` names the only place to take it from: a tag such as "<answer>", or a fence such as
    "```sql".
    """
    if not isinstance(completion, str | None):
        kind = type(completion).__name__
        raise InputError(f"extract_sql takes the text of a reply, not a {kind}: pass its content")
    text = completion or ""
    if answer_in is None:
        sql = _anywhere(_reply(text))
    elif tag := TAG.fullmatch(str(answer_in)):
        sql = _in_last_tag(_reply(text, tag[1]), tag[1])
    elif label := _FENCE_SETTING.fullmatch(str(answer_in)):
        sql = _in_last_fence(_reply(text), label[1])
    else:
        raise InputError(
            f"answer_in is {answer_in!r}: write a tag such as <answer>, or a fence such as ```sql"
        )
    return sql.strip() if sql and skip_filler(sql) < len(sql) else None


def _reply(completion: str, answer_tag: str = "") -> str:
    text = without_block_quotes(split_thinking(completion, answer_tag).reply)
    # JSON inside a query is only data.
    return text if starts_as_sql(text) else with_answer_fields_only(text)


def holds_query(block: Block) -> bool:
    return starts_as_sql(block.body) or block.body.lstrip().startswith("```")


def _in_last_tag(text: str, name: str) -> str | None:
    for block in reversed(list(blocks(text, name))):
        if block.closed or holds_query(block):
            return _sql_in(block.body, is_block=True)
        if not _MENTION.match(block.body):
            break
    return None


def _in_last_fence(text: str, label: str) -> str | None:
    for fence in reversed(list(fences.find(text))):
        is_named = fence.label.lower() == label.lower() and text[fence.start] == "`"
        if is_named and (fence.closed or (fence.body.strip() and not _is_mention(fence))):
            return sql_field(fence.body) if label.lower() == "json" else _unescaped(fence.body)
    return None


def _anywhere(text: str) -> str | None:
    found = list(blocks(text, *_ANSWER_TAGS))
    for block in reversed(found):
        sql = _sql_in(block.body, is_block=True)
        if sql is not None:
            return sql
        # A stop sequence often takes the closing tag, but prose may also just mention the other.
        is_mention = not block.closed and _MENTION.match(block.body)
        if not is_mention and not fences.is_remark(up_to_end_of_turn(block.body)):
            return None
    return _sql_in(_without(text, found), is_block=False)


def _sql_in(text: str, *, is_block: bool) -> str | None:
    """A block is an answer from end to end, so a second statement in it is not overlooked."""
    found = [fence for fence in fences.find(text) if not _is_mention(fence)]
    labelled = [fence for fence in found if SQL_LABEL.fullmatch(fence.label)]
    # A lone mark may close a fence that the prompt opened.
    plain = [one for one in found if not one.label and (one.closed or starts_as_sql(one.body))]
    sql, at = _last_answer(text, labelled, _in_sql_fence)
    if sql is None:
        sql, at = _last_answer(text, plain, _in_plain_fence)
    boxed = _last_boxed(text, 0 if sql is None else at) if "box" in text else None
    # LaTeX that cannot be read is more likely a copy of the fence than a better query.
    if boxed and (sql is None or "\\" not in boxed):
        return boxed
    if sql is None:
        rest = _without(text, sorted([*labelled, *plain], key=lambda fence: fence.start))
        rest = _without(rest, list(boxes(rest))) if "box" in rest else rest
        sql = _unfenced(rest, is_block=is_block)
    if sql is None and labelled and skip_filler(labelled[-1].body) < len(labelled[-1].body):
        return _unescaped(labelled[-1].body)  # for SQLite to refuse
    return sql


def _last_answer(
    text: str, found: Sequence[Fence], read: Callable[[str], str | None]
) -> tuple[str | None, int]:
    """The last query in these fences that does not just explain another, and where it stands."""
    if len(found) < 2:
        return (read(found[0].body), found[0].start) if found else (None, 0)
    sql, at, answer, prose_start = None, 0, "", 0
    parts = [fences.normalized(fence.body) for fence in found]
    for index, fence in enumerate(found):
        lead_in, prose_start = text[prose_start : fence.start], fence.end
        query = read(fence.body)
        if query is not None:
            next_part = "".join(parts[index + 1 : index + 2])
            if not (fence.closed and fences.explains(parts[index], answer, lead_in, next_part)):
                sql, at, answer = query, fence.start, parts[index]
        elif sql and fences.replaces(fence.body, answer, lead_in):
            sql, at, answer = _WITHDRAWN, fence.start, ""
    return sql, at


def _in_sql_fence(body: str) -> str | None:
    body = _unescaped(body)
    return without_closing_remark(body) if fences.tries_a_query(body) else None


def _in_plain_fence(body: str) -> str | None:
    only_explains = is_fragment(body) and not fences.tries_a_query(body)
    return None if only_explains else _unfenced(body, is_block=True)


def _last_boxed(text: str, after: int) -> str | None:
    for box in reversed(list(boxes(text))):
        if box.start >= after and (sql := _unfenced(without_latex(box.content), is_block=True)):
            return None if fences.takes_back(text[box.end :]) else sql
    return None


def _unfenced(text: str, *, is_block: bool) -> str | None:
    if starts_as_sql(text):
        if is_block and fences.tries_a_query(text):
            return without_closing_remark(up_to_end_of_turn(text))
    elif (field := sql_field(text)) is not None:
        fenced = [fence.body for fence in fences.find(field)] if not starts_as_sql(field) else []
        return fenced[-1] if fenced else field
    # A misspelt query is SQLite's to refuse: schemes may pay `error` and `no_sql` differently.
    return bare_statement(text) or (text if is_block and fences.is_misspelt_query(text) else None)


def _without(text: str, spans: Sequence[Fence | Block | Box]) -> str:
    """A closing tag stands in the place of each, so that no statement runs across the gap."""
    kept, position = [], 0
    for span in spans:
        kept.append(text[position : span.start])
        position = span.end
    return "\n</gap>\n".join([*kept, text[position:]])


def _is_mention(fence: Fence) -> bool:
    """As in "I used a ```sql fence."."""
    first_line = fence.body.partition("\n")[0]
    return not fence.closed and bool(first_line.strip()) and not starts_as_sql(fence.body)


def _unescaped(body: str) -> str:
    """A fence inside a JSON string has its line breaks spelt out."""
    if body.startswith("\\n"):
        with contextlib.suppress(ValueError):
            return str(json.loads(f'"{body}"', strict=False))
    return body
