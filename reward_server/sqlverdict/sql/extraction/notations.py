"""Answers in another notation: a field of a JSON object, or LaTeX's `boxed`.

One field of such an object is the answer, and the others may hold drafts.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_STRING = r'"(?>[^"\\]++|\\.)*+"?'
_SQL_FIELD = re.compile(r'"sql"\s*+:\s*+("(?>[^"\\]++|\\.)*+")', re.IGNORECASE | re.DOTALL)
# An object may be cut off or lack a comma, so it is read as a run of JSON's tokens.
_OBJECT = re.compile(
    rf"""(?i:```[ ]?sql)(?>[^`]++|`(?!``))*+
      | (?P<object>(?<!['\[])\[?\{{\s*+(?="[\w -]{{1,60}}+"\s*+:)
            (?>\s*+(?:{_STRING}|[\d,:\[\]{{}}.+-]++|true|false|null))*+)""",
    re.DOTALL | re.VERBOSE,
)
_TOKEN = re.compile(rf"({_STRING})(\s*+:)?|null|[{{}}]", re.DOTALL)
#: The names of an answer's field, best first.
_ANSWER_KEYS = [
    re.compile(keys, re.IGNORECASE)
    for keys in (
        r"(?:final|corrected|revised)[_ ]?(?:sql|query|sql[_ ]?query)",
        r"sql",
        r"sql(?:ite)?[_ ]?(?:query|code|statement)|query|(?:final[_ ]?)?answer|solution",
    )
]
_THINKING_KEY = re.compile(r"reason|thought|think|analysis|draft|scratch|steps|plan", re.IGNORECASE)
_QUERY_WORD = re.compile(r"\s*+(?:```|(?:SELECT|WITH|VALUES)\b)", re.IGNORECASE)

_BOX = re.compile(r"(?<!['%])\\(?:boxed|fbox|framebox)[ ]?\{|<\|begin_of_box\|>")
# A brace in a string does not count. An apostrophe after a letter opens no string.
_BRACE = re.compile(r"(?<!\w)'[^'\n]{0,400}+'|\\.|[{}]|<\|end_of_box\|>")
_STYLE = (
    r"text(?:tt|bf|it|rm|sf|sc|normal)?|math(?:tt|bf|it|rm|sf)|operatorname|mbox|boxed|fbox|bm"
    r"|boldsymbol|emph|underline"
)
_LAYOUT = (
    r"\\begin\{(?:array|tabular)\}\{[lcr| ]{1,20}+\}|\\(?:begin|end|hspace|phantom)\{[^{}]{0,40}+\}"
    r"|\\\\(?:\[\w{1,6}+\])?|\\(?:q?quad|newline|displaystyle|left|right|small|large)(?![a-z])"
    r"|\\[ ,;:!]|[&~]"
)
_SYMBOLS = {
    **dict.fromkeys(("times", "cdot", "ast"), "*"),
    **dict.fromkeys(("ge", "geq", "geqslant"), ">="),
    **dict.fromkeys(("le", "leq", "leqslant"), "<="),
    **dict.fromkeys(("ne", "neq"), "<>"),
    **dict.fromkeys(("gt", "textgreater"), ">"),
    **dict.fromkeys(("lt", "textless"), "<"),
    "div": "/",
    "textunderscore": "_",
    "textquotesingle": "'",
}
_MARKUP = re.compile(
    rf"(?P<layout>{_LAYOUT})|\\(?P<escaped>[_%$#&{{}}*])|(?P<group>\\(?:{_STYLE})[ ]?\{{|\{{)"
    r"|\\(?P<command>[a-zA-Z]++)|[}'$]"
)


def sql_field(text: str) -> str | None:
    """The value of the last `sql` field."""
    fields = _SQL_FIELD.findall(text)
    return _decoded(fields[-1]) if fields else None


def with_answer_fields_only(text: str) -> str:
    """Each object becomes `{"sql": ...}`, or loses its thinking if it has no answer."""
    return _OBJECT.sub(_reduced, text) if "{" in text else text


def _reduced(found: re.Match[str]) -> str:
    if not found["object"]:
        return found[0]
    answers: dict[tuple[int, int], str] = {}
    kept: list[str] = []
    depth, key, has_thinking = 0, "", False
    for token in _TOKEN.finditer(found[0]):
        if token[0] in "{}":
            depth += 1 if token[0] == "{" else -1
        elif token[2]:
            key = token[1][1:-1][:60]
        elif (rank := _rank(key, token[0])) is not None:
            answers[rank, depth] = token[0]
        elif _THINKING_KEY.search(key):
            has_thinking = True
        else:
            kept.append(token[0])
    if answers:
        # A fence in the value is read when the field is, so it is hidden until then.
        value = json.dumps(_decoded(answers[min(answers)]) or "").replace("`", "\\u0060")
        return f'{{"sql": {value}}}'
    return "\n".join(kept) if has_thinking else found[0]


def _rank(key: str, value: str) -> int | None:
    rank = next((at for at, keys in enumerate(_ANSWER_KEYS) if keys.fullmatch(key)), None)
    # A `query` may be the user's question, and an `answer` the result.
    is_vague = rank == len(_ANSWER_KEYS) - 1
    return None if is_vague and not _QUERY_WORD.match(_decoded(value) or "") else rank


def _decoded(string: str) -> str | None:
    # Models escape an apostrophe, which JSON does not allow.
    for text in (string, string.replace("\\'", "'")):
        with contextlib.suppress(ValueError):
            value = json.loads(text, strict=False)
            return value if isinstance(value, str) else None
    return None


class Box(NamedTuple):
    content: str
    closed: bool
    start: int
    end: int


def boxes(text: str) -> Iterator[Box]:
    """The outermost boxes. One that is never closed runs to the end of the text."""
    position = 0
    while opening := _BOX.search(text, position):
        depth, content_end, position = 1, len(text), len(text)
        for brace in _BRACE.finditer(text, opening.end()):
            depth += {"{": 1, "}": -1, "<|end_of_box|>": -depth}.get(brace[0], 0)
            if not depth:
                content_end, position = brace.span()
                break
        yield Box(text[opening.end() : content_end], not depth, opening.start(), position)


def without_latex(text: str) -> str:
    """A quoted string keeps its own braces and signs. Unknown commands stay as they are."""
    if "\\" not in text and not text.lstrip().startswith("{"):
        return text
    in_string = False
    #: What to write at the end of each open group.
    closers: list[str] = []

    def plain(found: re.Match[str]) -> str:
        nonlocal in_string
        mark = found[0]
        in_string ^= mark == "'"
        if found["group"]:
            is_text = in_string and mark == "{"
            closers.append("}" if is_text else "")
            return mark if is_text else ""
        if mark == "}":
            closer = closers.pop() if closers else mark
            # In \text{SELECT} \text{name} the words stay apart, with or without the space.
            return closer or (" " if not in_string and text.startswith("\\t", found.end()) else "")
        if found["command"]:
            return _SYMBOLS.get(found["command"], mark)
        if found["escaped"] or mark == "'" or (in_string and len(mark) == 1):
            return mark[-1]
        return "\n" if mark.startswith("\\\\") else "" if mark == "$" else " "

    return _MARKUP.sub(plain, text)
