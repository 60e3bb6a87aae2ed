"""A task's reasoning as SFT teaches it: in one pair of tags, and without the query that follows."""

import re
from collections.abc import Sequence

from sqlverdict.sql.extraction import fences
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.extraction.thinking import blocks, marks
from sqlverdict_train.config.rewards import ANSWER_TAGS
from sqlverdict_train.rewards.sql_format import closing_tag, says_more, squeezed

THINKING_TAGS = ("<think>", "<thinking>", "<thought>", "<reasoning>", "<scratchpad>")

_QUERY_START = re.compile(r"(?<![a-z0-9_])(?:SELECT|WITH|VALUES)\b", re.IGNORECASE)
_AFTER_QUERY = " \t\r\n;.。`"


def thinking_block(
    reasoning: str, golds: Sequence[str], think_in: str, answer_in: str | None
) -> str | None:
    """None if nothing is left once the tags and the query are gone."""
    answers = [tag[1:-1] for tag in (*ANSWER_TAGS, answer_in or "") if tag.startswith("<")]
    names = [*answers, *(tag[1:-1] for tag in (*THINKING_TAGS, think_in))]
    # What it gives as its answer is not reasoning, even where the gold is spelt another way.
    given = (extract_sql(block.body) for block in blocks(reasoning, *answers))
    queries = {squeezed(sql) for sql in (*golds, *given) if sql} - {""}
    tags = re.compile(f"</?(?:{'|'.join(map(re.escape, names))})>", re.IGNORECASE)
    text = reasoning
    for tag in reversed(list(marks(tags, text))):
        before, after = text[: tag.start()].rstrip(), text[tag.end() :].lstrip()
        text = f"{before}\n{after}"
    text = _without_last_fence(text, queries)
    while (shorter := _without_ending(text, queries)) != text:
        text = shorter
    text = text.strip()
    # A fence left open would swallow the answer.
    if any(not fence.closed for fence in fences.find(text)):
        text += "\n```"
    is_empty = not says_more(text, golds[0] if golds else "")
    return None if is_empty else f"{think_in}\n{text}\n{closing_tag(think_in)}"


def _without_last_fence(text: str, queries: set[str]) -> str:
    """Earlier fences are drafts. A remark after the last one stays."""
    for fence in list(fences.find(text))[-1:]:
        if squeezed(fence.body) in queries:
            return f"{text[: fence.start].rstrip()}\n{text[fence.end :].lstrip()}"
    return text


def _without_ending(text: str, queries: set[str]) -> str:
    found = list(fences.find(text))
    if found and not text[found[-1].end :].strip():
        return _without_last_fence(text, queries) if squeezed(found[-1].body) in queries else text
    body = text.rstrip(_AFTER_QUERY)
    # Spacing and comments seldom make a query ten times as long, and the search is quadratic.
    earliest = len(body) - 10 * max(map(len, queries), default=0)
    for start in reversed(list(_QUERY_START.finditer(body, max(earliest, 0)))):
        if any(squeezed(body[start.start() :]) == sql.rstrip(_AFTER_QUERY) for sql in queries):
            return body[: start.start()].removesuffix("`").rstrip()
    return text
