"""The tagged parts of model text: its thinking, other turns, and blocks such as `<answer>`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_AUTHOR = r"(?:assistant|model|chatbot)"
_OTHERS = r"(?:user|human|system|developer|tool|ipython|observation|environment|functions\.\w++)"
_HEADER_START = (
    r"(?:<\|(?:im_start|start|begin|start_header_id|header_start|start_of_role|im_[a-z]{4,9})\|>"
    r"|<start_of_turn>|<\|turn>|<seed:bos>)"
)
_HEADER_END = r"(?:<\|(?:end_header_id|header_end|end_of_role|im_sep|im_middle|message)\|>)?"
_CHANNEL = r"(?:<\|start\|>[ ]?assistant[^<\n]{0,80}+)?<\|channel\|>[ ]?"
_TURN = rf"""
    (?P<thinking>{_CHANNEL}(?:analysis|commentary))
  | (?P<author>
        {_CHANNEL}final(?:[^\n]{{0,60}}?<\|message\|>)?
      | {_HEADER_START}[ ]?{_AUTHOR}{_HEADER_END}
      | <[|｜](?i:{_AUTHOR})(?:_TOKEN)?[|｜]> | \[\|assistant\|\] | \[/INST\]
    )
  | (?P<other>
        {_HEADER_START}[ ]?{_OTHERS}
      | <[|｜](?i:{_OTHERS})(?:_TOKEN)?[|｜]> | \[\|{_OTHERS}\|\]
      | (?:\A|(?<=s>)|(?<=s>[ ]))\[INST\]
    )
"""
_TURN_TOKEN = re.compile(rf"(?=[<\[])(?:{_TURN})", re.VERBOSE)
# Decoded without special tokens, gpt-oss's headers leave their words run into the text.
_STRIPPED_CHANNEL = re.compile(
    r"""(?:\A|(?=assistant))(?:
    (?P<thinking>
        assistant(?:analysis|commentary|[ ]to=functions)
      | \A\s*+(?:analysis(?=[^\s:：_,.]|\s{1,2}[A-Z])|(?:analysis|commentary)[ ]to=)
    )
  | (?P<author>
        assistantfinal | (?<![a-z][ ])assistant\s{1,2}final\b
      | \A\s*+final(?=[^a-z\s:：_,.]|select\b|with\b)(?:<\|message\|>)?
    ))""",
    re.VERBOSE,
)
# ChatML's leave the role on a line of its own, and a base model's transcript has only labels.
_STRIPPED_ROLE = re.compile(
    r"^(?:(?P<author>assistant$|Assistant:)|(?P<other>(?:user|system|tool)$|(?:User|Human):))",
    re.MULTILINE,
)

_NAMES = r"think(?:ing)?|thoughts?|reason(?:ing)?|reflection|analysis|scratch_?pad|inner_monologue"
_THINKING_MARK = re.compile(
    rf"""(?=[<\[◁])(?:
        <\|?(?:(?P<end>end)|begin|start)_(?:of_)?(?P<token>{_NAMES}|working_out)\|?>
      | <\|?(?P<slash>/)?(?P<tag>(?:[a-z]{{1,12}}+[:_](?=think))?(?:{_NAMES}))
            (?:[ ]\w{{1,20}}+="[^"<>\n]{{0,80}}+"){{0,5}}[ ]?\|?>
      | (?P<opening>◁think▷|<\|channel>thought|<unused94>|<\|inner_prefix\|>|<\|im_start\|>think
          # Elsewhere, [THINK] may be the name of a column.
          | (?:(?<![^\n>\]])|(?<=[\n.!][ ])|(?<=\A[ ]))
            (?:(?-i:\[(?:THINK|THINKING|THOUGHT|REASONING)\])|\A\[think\]))
      | ◁/think▷ | <channel\|> | <unused95> | <\|inner_suffix\|> | <\|im_start\|>answer
      | \[/(?:{_NAMES})\]
      | \[BEGIN[ ]FINAL[ ]RESPONSE\] | <\|(?:begin_of_solution|START_RESPONSE|START_TEXT|content)\|>
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# These marks are plain words, so neither of a pair counts without the other.
_IN_PLAIN_WORDS = re.compile(
    r"\s*+(?:Here(?: is|'s) my thought process:(.*?)Here(?: is|'s) my response:"
    r"|## Thinking\b(.*?)## Final Response\b"
    r"|Thinking\.{3}(.*?)\.{3}done thinking\.)",
    re.DOTALL,
)
_END_OF_RESPONSE = "[END FINAL RESPONSE]"

#: How a setting names a tag.
TAG = re.compile(r"<([A-Za-z][\w-]*+)>")


class Parts(NamedTuple):
    thinking: str
    reply: str


def split_thinking(text: str, answer_tag: str = "") -> Parts:
    """The model's last turn. A tag named `answer_tag` is never taken for thinking."""
    # Most replies have no header, which a substring shows sooner than a pattern does.
    channels, turn = _last_turn(text, _TURN_TOKEN) if _may_have_header(text) else ("", text)
    stripped_channels = ""
    if "assistant" in turn or turn.lstrip().startswith(("analysis", "commentary", "final")):
        stripped_channels, turn = _last_turn(turn, _STRIPPED_CHANNEL)
    if worded := _IN_PLAIN_WORDS.match(turn):
        turn = f"<think>{''.join(worded.groups(''))}</think>{turn[worded.end() :]}"
    has_marks = "<" in turn or "[" in turn or "◁" in turn
    tagged, reply = _without_blocks(turn, answer_tag.lower()) if has_marks else ("", turn)
    if "ssistant" in reply and len({role.lastgroup for role in _STRIPPED_ROLE.finditer(reply)}) > 1:
        reply = _last_turn(reply, _STRIPPED_ROLE).reply
    thinking = "\n".join(filter(None, (channels, stripped_channels, tagged)))
    return Parts(thinking, reply.partition(_END_OF_RESPONSE)[0])


def marks(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """A mark with a quote on each side is a string in a query, or prose that names the mark."""
    for found in pattern.finditer(text):
        start, end = found.span()
        quoted = start and text[start - 1] in "'%`" and text.startswith(("'", "%", "`"), end)
        if not quoted or text.startswith("```", end):
            yield found


def _may_have_header(text: str) -> bool:
    return "|" in text or "｜" in text or "_turn>" in text or ":bos>" in text or "INST]" in text


def _sections(text: str, headers: re.Pattern[str]) -> Iterator[tuple[str | None, str]]:
    """Each stretch of text, with the kind of header above it."""
    kind, start = None, 0
    for header in marks(headers, text):
        yield kind, text[start : header.start()]
        kind, start = header.lastgroup, header.end()
    yield kind, text[start:]


def _last_turn(text: str, headers: re.Pattern[str]) -> Parts:
    thinking: list[str] = []
    reply, is_final = "", False
    for kind, section in _sections(text, headers):
        if kind == "other":
            is_final = False
        elif kind == "thinking":
            thinking.append(section)
            reply = reply if is_final else ""
        else:
            reply, is_final = section, kind == "author"
    return Parts("\n".join(thinking), reply)


def _without_blocks(text: str, answer_tag: str) -> Parts:
    thinking: list[str] = []
    kept: list[str] = []
    #: The names of the open blocks, outermost first, each with its depth.
    depths: dict[str, int] = {}
    start = 0
    for mark in marks(_THINKING_MARK, text):
        name = (mark["tag"] or mark["token"] or "").lower()
        if name and name == answer_tag:
            continue
        (thinking if depths else kept).append(text[start : mark.start()])
        start = mark.end()
        if mark["opening"] or (name and not mark["slash"] and not mark["end"]):
            depths.setdefault(name, len(depths))
        elif depths:
            depth = depths.get(name, 0)
            while len(depths) > depth:
                depths.popitem()
        else:
            thinking += kept  # the chat template opened the thinking
            kept.clear()
    (thinking if depths else kept).append(text[start:])
    return Parts("\n".join(thinking), "\n".join(kept))


class Block(NamedTuple):
    body: str
    closed: bool
    #: Where the block stands in the text, with its tags.
    start: int
    end: int


def blocks(text: str, *names: str) -> Iterator[Block]:
    """Only the last may be unclosed. Of two opening tags in a row, the second counts."""
    opening = None
    for tag in marks(_pattern(names), text):
        if not tag[1]:
            opening = tag
        elif opening:
            yield Block(text[opening.end() : tag.start()], True, opening.start(), tag.end())
            opening = None
    if opening:
        yield Block(text[opening.end() :], False, opening.start(), len(text))


@lru_cache
def _pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"<(/?)(?:{'|'.join(map(re.escape, names))})>", re.IGNORECASE)
