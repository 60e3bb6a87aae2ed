"""The final number of a worked solution, whether a model's or GSM8K's own."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

# Every repeat is bounded, so that a model's runaway output costs linear time.
_NUMBER = re.compile(
    r"""
    (?:(?<![\w)%])(?P<minus>-)|(?<![\w^])(?<!\d[.]))
    (?P<value>(?:\d{1,3}(?:,\d{3}){1,20}|\d{1,60})(?:[.]\d{1,60})?|(?<![.])[.]\d{1,60})(?![.]?\d)
    (?P<power>[eE][+-]?\d{1,2}\b)?
    (?:/(?P<divisor>[1-9]\d{0,19})(?![.]?\d))?
    """,
    re.VERBOSE,
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]{0,200}>>")
_SPELLINGS: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (_CALCULATOR_NOTE, ""),
    (re.compile(r"[\u2212\u2013]"), "-"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u2009\u202f])(?=\d{3})"), ","),
    (re.compile(r"\\?[$€£¥]|\*\*|`|\\[()\[\]!]"), ""),
    (re.compile(r"\\(?:text|textbf|mathbf|mathrm) ?\{([^{}]{0,200})\}"), r"\1"),
    (
        re.compile(r"(?<![\d.,])(\d{1,20}) ?\\[dt]?frac\{(\d{1,20})\}\{(\d{1,20})\}"),
        lambda mixed: f"{int(mixed[1]) * int(mixed[3]) + int(mixed[2])}/{mixed[3]}",
    ),
    (re.compile(r"\\[dt]?frac\{(-?\d{1,20})\}\{(\d{1,20})\}"), r"\1/\2"),
    (re.compile(r"\bnegative (?=\d)", re.IGNORECASE), "-"),
]
_MARKER = re.compile(
    r"""
    \\(?:boxed|fbox)[ ]?\{(?P<boxed>[^{}]{0,200})\}
    | <answer>(?P<tagged>(?:(?!</?answer>).){0,1000})</answer>
    | (?P<decoy>  # The start of the working, or of a list of people.
        \b(?-i:To)[ ]\w{1,20}[ ]the[ ](?:final[ ])?answer[ ]?:
        | ^(?-i:A):(?=[^\n]{0,300}\n{1,2}(?-i:B):)
    )
    | ^[ \t#]{0,9}(?:(?-i:A)[ ]?:|(?:final[ ])?answer[ ]?(?::|$))
    | (?<!\#)\#{4}(?!\#)
    | \banswer(?:[ ]is\b[ ]?:?|[ ]?[:=])
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_LINE = re.compile(r"(\s{0,20})([^\n]{0,300})")
_LIST_ITEM = re.compile(r"\d{1,2}[.)] +[^\W\d]")
_EQUATION = re.compile(r"(?:[a-z] ?|[-+*/x×÷\d.,() %]{1,200})= *", re.IGNORECASE)
_HEDGE = re.compile(r"(?:about|approximately|exactly) ", re.IGNORECASE)


@dataclass(frozen=True)
class MarkedAnswer:
    """A number that the text calls its answer, and the rest of the text."""

    number: Fraction
    rest: str


def final_number(text: str) -> Fraction | None:
    """The last number marked as the answer, or else the last number. Thinking does not count."""
    marked = marked_answer(text)
    return marked.number if marked else _last_number(_split_thinking(plain(text))[1])


def marked_answer(text: str) -> MarkedAnswer | None:
    """Only the last one, so that listing several guesses earns nothing extra."""
    thinking, reply = _split_thinking(plain(text))
    found = list(_marked(reply))
    if not found:
        return None
    kept, position = [thinking], 0
    for _, start, end in found:
        kept.append(reply[position:start])
        position = max(position, end)
    return MarkedAnswer(found[-1][0], "\n".join([*kept, reply[position:]]))


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(plain(text).strip()))


def plain(text: str) -> str:
    """Without the currency signs, Markdown and LaTeX that stand around and inside numbers."""
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def without_calculator_notes(solution: str) -> str:
    """GSM8K writes `9 * 2 = <<9*2=18>>18` for a calculator that our models do not have."""
    return _CALCULATOR_NOTE.sub("", solution)


def show_number(number: Fraction) -> str:
    return str(number) if number.denominator == 1 else str(float(number))


def _split_thinking(text: str) -> tuple[str, str]:
    thinking, end, reply = text.rpartition("</think>")
    reply, start, unfinished = reply.partition("<think>")
    return thinking + end + start + unfinished, reply


def _marked(text: str) -> Iterator[tuple[Fraction, int, int]]:
    """Each marked number, with where its marker starts and its own text ends."""
    last_digit = max((digits.end() for digits in re.finditer(r"\d+", text)), default=0)
    for marker in _MARKER.finditer(text):
        end = marker.end()
        if (inside := marker["boxed"] or marker["tagged"]) is not None:
            leading = _leading_number(inside.strip())
            number = leading[0] if leading else final_number(inside.replace("<", " "))
        elif marker["decoy"] or not (line := _LINE.match(text, end)) or _opens_list(marker, line):
            continue
        elif leading := _leading_number(line[2]):
            number, end = leading[0], line.start(2) + leading[1]
        elif _is_label(marker) and line.end() >= last_digit:
            number, end = _last_number(line[2]), line.end()
        else:
            continue
        if number is not None:
            yield number, marker.start(), end


def _is_label(marker: re.Match[str]) -> bool:
    """After these, the answer may be a whole sentence."""
    return marker[0].rstrip().lower().endswith((":", "answer"))


def _opens_list(marker: re.Match[str], line: re.Match[str]) -> bool:
    """`#### 2. Add the eggs` is a Markdown heading, and `Answer:` may stand above a list."""
    return bool(_LIST_ITEM.match(line[2])) and ("\n" in line[1] or marker[0].endswith("#"))


def _leading_number(line: str) -> tuple[Fraction, int] | None:
    """The number that opens the line, or the result of a sum that does, and where it ends."""
    position = hedge.end() if (hedge := _HEDGE.match(line)) else 0
    while equation := _EQUATION.match(line, position):
        position = equation.end()
    found = _NUMBER.match(line, position)
    return (_value(found), found.end()) if found else None


def _last_number(text: str) -> Fraction | None:
    found = list(_NUMBER.finditer(text))
    return _value(found[-1]) if found else None


def _value(found: re.Match[str]) -> Fraction:
    digits = (found["minus"] or "") + found["value"].replace(",", "") + (found["power"] or "")
    return Fraction(digits) / int(found["divisor"] or 1)
