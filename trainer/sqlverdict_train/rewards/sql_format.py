"""The form of a reasoned answer: one block of reasoning, then one answer, and nothing else."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.requests import check_answer_in
from sqlverdict.sql.extraction import fences
from sqlverdict.sql.extraction.bare_sql import starts_as_sql
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.extraction.thinking import marks
from sqlverdict.sql.statement import without_comments
from sqlverdict_train.config.rewards import ANSWER_TAGS, THINK, check_think_in
from sqlverdict_train.rewards.completions import Completion, check_column, text_of

_ANY_TAG = re.compile(r"</?[\w-]{1,40}>")
_WORD = re.compile(r"[^\W_]")
_FENCE_MARK = re.compile(r"```[\w-]*+")


def sql_format(
    completions: Sequence[Completion | None],
    prompts: Sequence[Any] | None = None,
    completion_ids: Sequence[Sequence[int]] | None = None,
    *,
    think_in: str = THINK,
    answer_in: str | None = None,
    tokenizer: Any = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    **columns: Any,
) -> list[float | None]:
    """1.0 for reasoning in the tag `think_in` and then one query in `answer_in`, else 0.0.

    `answer_in` is a tag or a fence, as for `SqlReward`. Without it, a SQL fence, `<answer>` and
    `<solution>` all count. With the model's `tokenizer` it reads the very tokens that were
    sampled, and knows whether the chat template has opened the reasoning. Without it, a reply to
    chat messages may leave out the opening tag.
    """
    try:
        check_think_in(think_in, check_answer_in(answer_in))
    except (ValueError, TypeError) as error:
        raise InputError(f"sql_format: {error}") from None
    if prompts is not None:
        check_column("sql_format", "prompts", prompts, len(completions))
    if tokenizer is not None and completion_ids is not None:
        texts = _as_sampled(tokenizer, completion_ids, (think_in, answer_in or ""))
    else:
        texts = [text_of(completion, think_in) for completion in completions]
    rewards: list[float | None] = []
    last: tuple[object, bool | None] = (None, None)
    for text, prompt in zip(texts, prompts or [None] * len(texts), strict=True):
        if prompt != last[0]:  # A group's samples are neighbours.
            last = prompt, _is_opened(prompt, think_in, tokenizer, chat_template_kwargs or {})
        is_opened = last[1]
        # Only the tokens show what was sampled: a chat parser's message has its tags put back.
        if is_opened and (tokenizer is None or completion_ids is None):
            is_opened = is_opened if isinstance(prompt, str) else None
        starts = {True: [think_in], False: [""], None: ["", think_in]}[is_opened]
        rewards.append(float(any(is_well_formed(s + text, think_in, answer_in) for s in starts)))
    return rewards


def is_well_formed(text: str, think_in: str, answer_in: str | None) -> bool:
    closing, text = closing_tag(think_in), text.strip()
    thinking = _tags(text, think_in)
    if [tag[0] for tag in thinking] != [think_in, closing] or thinking[0].start():
        return False
    reasoning, answer = text[len(think_in) : thinking[1].start()], text[thinking[1].end() :].strip()
    places = (answer_in,) if answer_in else (*ANSWER_TAGS, "```sql")
    tags = [place for place in places if place.startswith("<")]
    if _tags(reasoning, *tags) or not any(_is_one_answer(answer, one, tags) for one in places):
        return False
    sql = extract_sql(answer, answer_in)
    # The query that is judged must be the one that stands in the answer's place.
    if not sql or not starts_as_sql(sql) or sql != extract_sql(text, answer_in):
        return False
    return says_more(reasoning, sql)


def says_more(reasoning: str, sql: str) -> bool:
    """Tags, punctuation and copies of the query are not reasoning."""
    words = _FENCE_MARK.sub("", _ANY_TAG.sub("", reasoning))
    return bool(_WORD.search("".join(words.casefold().split()).replace(squeezed(sql), "")))


def closing_tag(tag: str) -> str:
    return f"</{tag[1:]}"


def squeezed(sql: str) -> str:
    """A query but for its letter case, spacing, comments and semicolon."""
    return "".join(without_comments(sql).casefold().split()).rstrip(";")


def ends_in_tag(text: str, tag: str) -> bool:
    return text.rstrip().endswith(tag)


def _tags(text: str, *openings: str) -> list[re.Match[str]]:
    """Opening and closing tags in any letter case, but for those in quotes."""
    names = "|".join(re.escape(opening[1:-1]) for opening in openings)
    return list(marks(re.compile(f"</?(?:{names})>", re.IGNORECASE), text)) if names else []


def _is_one_answer(answer: str, place: str, tags: Sequence[str]) -> bool:
    if not answer.startswith(place):
        return False
    found, inner = _tags(answer, *tags), list(fences.find(answer))
    if len(inner) > 1 or not all(fence.closed for fence in inner):
        return False
    if place.startswith("<"):
        is_pair = [tag[0] for tag in found] == [place, closing_tag(place)]
        return is_pair and found[1].end() == len(answer)
    return not found and [(f"```{one.label}", one.end) for one in inner] == [(place, len(answer))]


def _is_opened(prompt: Any, tag: str, tokenizer: Any, options: Mapping[str, Any]) -> bool | None:
    """Whether the prompt ends by opening the reasoning. None if that cannot be told."""
    if isinstance(prompt, str):
        return ends_in_tag(prompt, tag)
    if prompt is None or tokenizer is None:
        return None
    text = tokenizer.apply_chat_template(
        prompt, tokenize=False, add_generation_prompt=True, **options
    )
    return ends_in_tag(text, tag)


def _as_sampled(tokenizer: Any, rows: Sequence[Sequence[int]], tags: Sequence[str]) -> list[str]:
    """TRL's text has lost any tag that is a special token, and what a chat parser passed over."""
    ours = {*tags, *map(closing_tag, tags)}
    added = tokenizer.added_tokens_decoder.items()
    ends = {number for number, token in added if token.special and token.content not in ours}
    ends.add(tokenizer.eos_token_id)
    texts = []
    for row in map(list, rows):
        while row and row[-1] in ends:
            row.pop()
        texts.append(tokenizer.decode(row, skip_special_tokens=False))
    return texts
