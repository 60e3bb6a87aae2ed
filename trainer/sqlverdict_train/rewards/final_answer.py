"""The final number of a worked solution: how numbers are written, then how one is marked."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.sql.extraction.notations import boxes
from sqlverdict.sql.extraction.thinking import TAG, blocks, split_thinking

# Chinese and Japanese put no space before a number, so only other letters make it part of a name.
_LETTER = r"[^\W\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
# Every repeat is bounded, so that a model's runaway output costs linear time.
NUMBER = re.compile(
    rf"""
    (?:(?<!{_LETTER})(?<![)%])(?P<minus>-)|(?<!{_LETTER})(?<!\^)(?<!\d[.]))
    (?P<value>(?:\d{{1,3}}(?:,\d{{3}}){{1,20}}|\d{{1,60}})(?:[.]\d{{1,60}})?|(?<![.])[.]\d{{1,60}})
    (?![.]?\d)
    (?P<power>[eE][+-]?\d{{1,2}}\b)?
    (?:/(?P<divisor>(?=[0.]{{0,20}}[1-9])\d{{1,20}}(?:,\d{{3}}){{0,6}}(?:[.]\d{{1,20}})?)(?![.]?\d))?
    """,
    re.VERBOSE,
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]{0,200}>>")
_STYLED = re.compile(
    r"\\(?:text(?:bf|it|rm|tt|normal)?|math(?:bf|rm|it|sf|tt)|mbox|bm|boldsymbol|underline)"
    r" ?\{([^{}]{0,200})\}"
)
_WHOLE = r"(?<![\d.,/^])(\d{1,3}(?:,\d{3}){1,6}|\d{1,20})"
_PART = r"(?:\{ ?(-?[\d.,]{1,20}) ?\}|(\d))"
_SHARES = {"half": 2, "third": 3, "quarter": 4, "fourth": 4}
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3}


def _mixed(found: re.Match[str]) -> str:
    whole, above, below = (int(part.replace(",", "")) for part in found.groups())
    # "4 3/2" is two numbers.
    return f"{whole * below + above}/{below}" if 0 < above < below else found[0]


def _fraction(found: re.Match[str]) -> str:
    above, below = found[2] or found[3], found[4] or found[5]
    return f"{found[1] and f'{found[1]} '}{above}/{below}"


_Rewrites = list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]]
_UNICODE: _Rewrites = [
    (re.compile(r"[\u2212\u2013\uff0d]|负(?=\d)"), "-"),
    (re.compile(r"(?<=\d)[\u2009\u202f](?=\d{3})"), ","),
    (re.compile(r"[\u00a0\u2009\u202f]"), " "),
    (
        re.compile(r"(\d?)([¼-¾⅐-⅞])"),
        lambda found: f"{found[1] and f'{found[1]} '}{unicodedata.normalize('NFKC', found[2])}",
    ),
    (re.compile(r"(?<=\d)[\u2044\u2215／](?=\d)"), "/"),
    (re.compile(r"(?<=\d)．(?=\d)"), "."),
    (re.compile(r"(?<![\d.])(\d{1,20})分之(\d{1,20})"), r"\2/\1"),
    (re.compile(r"(?<=\d)万"), "e4 "),
]
_LATEX: _Rewrites = [
    (re.compile(r"(?<=\d)(?:,\\!|\\,)(?=\d{3})"), ","),
    (re.compile(r"\\[$€£¥()\[\]!]|\\(?:displaystyle|left|right)\b ?"), ""),
    # Twice more, for a style inside a style.
    *[(_STYLED, r"\1")] * 3,
    (re.compile(r"\\[ ,;:]|\\q?quad\b|(?<=\d)~"), " "),
    (re.compile(r"\^\{(-?\d{1,3}|\\circ)\}"), r"^\1"),
    (re.compile(r"\\%"), "%"),
    (re.compile(rf"(\d?)\\[dtcs]?frac ?{_PART} ?{_PART}"), _fraction),
]
_ANY: _Rewrites = [
    (re.compile(r"[$€£¥￥`]|\*\*"), ""),
    (
        re.compile(rf" and (?<=\d and )({'|'.join(_COUNTS)})[ -]({'|'.join(_SHARES)})s?\b"),
        lambda found: f" {_COUNTS[found[1]]}/{_SHARES[found[2]]}",
    ),
    (re.compile(r"(?=[Nn])\b(?i:negative) (?=\d)"), "-"),
]
_MIXED = re.compile(
    rf"{_WHOLE}(?: {{1,3}}(?:and {{1,3}})?|又)(\d{{1,4}})/(\d{{1,4}})(?![./]?\d|-\w)"
)
_POWER_OF_TEN = re.compile(r"(?<=\d) ?(?:\\times|\\cdot|[×x*]) ?10\^(?=-?\d)")


def plain(text: str) -> str:
    """Without the currency signs, Markdown and LaTeX that stand around and inside numbers."""
    text = without_calculator_notes(text).replace("{,}", ",")
    # Most text needs neither of the long lists.
    rewrites = [*(() if text.isascii() else _UNICODE), *(_LATEX if "\\" in text else ()), *_ANY]
    for pattern, replacement in rewrites:
        text = pattern.sub(replacement, text)
    text = _MIXED.sub(_mixed, text) if "/" in text else text
    return _POWER_OF_TEN.sub("e", text) if "^" in text else text


def without_calculator_notes(solution: str) -> str:
    """Solutions hold `9 * 2 = <<9*2=18>>18` for a calculator that our models do not have."""
    return _CALCULATOR_NOTE.sub("", solution)


def value_of(found: re.Match[str]) -> Fraction:
    """Of a match of `NUMBER`."""
    digits = (found["minus"] or "") + found["value"] + (found["power"] or "")
    divisor = found["divisor"] or "1"
    return Fraction(digits.replace(",", "")) / Fraction(divisor.replace(",", ""))


_BOX, _HASHES = r"\boxed{}", "####"
_MARKER = re.compile(
    r"""(?:^|(?=[ATR#\\答정о]))(?:  # Most characters fail here, at once.
    (?P<decoy>  # The start of the working, or of a list of people.
        \b(?-i:To)[ ]\w{1,20}[ ]the[ ](?:final[ ])?answer[ ]?:
        | ^(?-i:A):(?=[^\n]{0,300}\n{1,2}(?-i:B):)
    )
    | ^[ \t#]{0,9}(?:(?-i:A)[ ]?:|(?:final[ ])?answer[ ]?(?::|$))
    | (?<!\#)\#{4}(?!\#)
    | \banswer(?:[ ]is\b[ ]?:?|[ ]?[:=：]|":[ ]?"?)
    | \\boxed[ ](?!\{)
    | 答案(?:就|应该)?[是为為][:：]?|答[案え]?[:：]|答えは|정답은|정답:
    | \b(?:antwort|réponse|respuesta|resposta|risposta|ответ)(?:[ ]finale?)?
        (?:[ ](?:ist|lautet|est|es|é|è)\b[ ]?:?|[ ]?:)
    )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_UP_TO_LAST_DIGIT = re.compile(r".*\d", re.DOTALL)
_LINE = re.compile(r"(\s{0,20})([^\n]{0,300})")
_MENTION = re.compile(r"[ ,.:;)]++[^\W\d]|\W*+\Z")
_LIST_ITEM = re.compile(r"\d{1,2}[.)] +[^\W\d]")
_OPERATOR = r"(?:[-+*/x×÷^]|\\times|\\cdot|\\div)"
_EQUATION = re.compile(
    rf"(?:[a-z] ?|(?>{_OPERATOR}|[\d.,() %]){{1,200}}+)(?:=|≈|\\approx) *", re.IGNORECASE
)
_HEDGE = re.compile(
    r"[ {]{0,5}(?:(?:about|approximately|exactly) |(?:\\approx|[≈约]|大约) ?)?", re.IGNORECASE
)
_SPACED = re.compile(r"-?\d{1,3}(?: \d{3}){1,6}\.?|-?\d{1,20} / \d{1,20}\.?")
# What makes a number only the start of a value, as in 2^3, 3\sqrt{2} or 18 + 2.
_GOES_ON = re.compile(
    rf"\^-?\d|:\d\d| ?(?:\\sqrt|\\pi\b|\\[dt]?frac|[√π])|[²³]| ?{_OPERATOR} ?[\d.]{{1,60}}+(?! ?\w)"
)
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt)")


@dataclass(frozen=True)
class MarkedAnswer:
    """A number that the text calls its answer, and the rest of the text."""

    number: Fraction
    rest: str


class _Mark(NamedTuple):
    #: Where the mark starts, and where its number or its own text ends.
    start: int
    end: int
    #: None for an answer that is not one number, which still replaces those before it.
    number: Fraction | None


def final_number(text: str, answer_in: str | None = None) -> Fraction | None:
    """The last number marked as the answer, or else the last number. Thinking does not count.

    `answer_in` names the only mark that counts.
    """
    reply = _parts(text, answer_in)[1]
    if found := _marks(reply, answer_in):
        return found[-1].number
    return None if answer_in else _last_number(reply)


def marked_answer(text: str, answer_in: str | None = None) -> MarkedAnswer | None:
    """Only the last one, so that listing several guesses earns nothing extra."""
    thinking, reply = _parts(text, answer_in)
    found = _marks(reply, answer_in)
    if not found or found[-1].number is None:
        return None
    kept, position = [thinking], 0
    for start, end, _ in found:
        kept.append(reply[position:start])
        position = max(position, end)
    return MarkedAnswer(found[-1].number, "\n".join([*kept, reply[position:]]))


def check_answer_in(answer_in: str | None) -> None:
    if answer_in not in (None, _BOX, _HASHES) and not TAG.fullmatch(str(answer_in)):
        raise InputError(
            f"answer_in is {answer_in!r}: write a tag such as <answer>, {_BOX} or {_HASHES}"
        )


def with_plain_thinking(text: str) -> str:
    """As `plain`, with any vendor's thinking between `<think>` tags."""
    return "".join(_parts(text, None))


def is_number(text: str) -> bool:
    return bool(NUMBER.fullmatch(plain(text).strip()))


def show_number(number: Fraction) -> str:
    return str(number) if number.denominator == 1 else str(float(number))


def _parts(text: str, answer_in: str | None) -> tuple[str, str]:
    check_answer_in(answer_in)
    thinking, reply = split_thinking(text, (answer_in or "").strip("<>"))
    return f"<think>{plain(thinking)}</think>" if thinking else "", plain(reply)


def _marks(text: str, answer_in: str | None) -> list[_Mark]:
    if answer_in == _BOX:
        return list(_boxed(text))
    if answer_in == _HASHES:
        return [mark for mark in _labelled(text) if _HASHES in text[mark.start : mark.end]]
    if answer_in:
        return list(_tagged(text, answer_in[1:-1]))
    tagged = [mark for mark in _tagged(text, "answer", "final_answer") if mark.number is not None]
    found: list[_Mark] = []
    enclosed_up_to = 0
    enclosures = {*tagged, *_boxed(text)}
    for mark in sorted([*enclosures, *_labelled(text)], key=lambda mark: mark.start):
        # What stands in a tag or a box was read with it.
        if mark.start >= enclosed_up_to:
            found.append(mark)
            enclosed_up_to = mark.end if mark in enclosures else enclosed_up_to
    return found


def _boxed(text: str) -> Iterator[_Mark]:
    for box in boxes(text):
        # An empty box only repeats the prompt's instruction.
        if box.content.strip(" .") and box.closed:
            yield _Mark(box.start, box.end, _number_in(box.content))
        elif not box.closed:
            yield _Mark(box.start, box.end, None)  # cut off, maybe in the middle of its number


def _tagged(text: str, *names: str) -> Iterator[_Mark]:
    for block in blocks(text, *names):
        # A stop sequence often takes the closing tag, but prose may also just mention the other.
        if block.closed or not _MENTION.match(block.body):
            body = block.body.replace("<", " ")
            inner = _marks(body, None)
            yield _Mark(block.start, block.end, inner[-1].number if inner else _number_in(body))


def _number_in(text: str) -> Fraction | None:
    if leading := _leading_number(text.strip()):
        return leading[0]
    return None if _FORMULA.search(text) else _last_number(text)


def _labelled(text: str) -> Iterator[_Mark]:
    last_digit = up_to.end() if (up_to := _UP_TO_LAST_DIGIT.match(text)) else 0
    for marker in _MARKER.finditer(text):
        line = _LINE.match(text, marker.end())
        if marker["decoy"] or not line or _opens_list(marker, line):
            continue
        if leading := _leading_number(line[2]):
            yield _Mark(marker.start(), line.start(2) + leading[1], leading[0])
        elif _is_label(marker) and line.start(2) < last_digit <= line.end():
            number = _last_number(line[2])
            if number is not None:
                yield _Mark(marker.start(), line.end(), number)


def _is_label(marker: re.Match[str]) -> bool:
    """After these, the answer may be a whole sentence."""
    return marker[0].rstrip().lower().endswith((":", "：", "answer"))


def _opens_list(marker: re.Match[str], line: re.Match[str]) -> bool:
    """`#### 2. Add the eggs` is a Markdown heading, and `Answer:` may stand above a list."""
    return bool(_LIST_ITEM.match(line[2])) and ("\n" in line[1] or marker[0].endswith("#"))


def _leading_number(line: str) -> tuple[Fraction | None, int] | None:
    """The number that opens the line, or the result of a sum that does, and where it ends."""
    if _SPACED.fullmatch(line.strip()):
        return _last_number(line.replace(" ", "")), len(line)
    position = hedge.end() if (hedge := _HEDGE.match(line)) else 0
    while equation := _EQUATION.match(line, position):
        position = equation.end()
    if not (found := NUMBER.match(line, position)):
        return None
    return None if _GOES_ON.match(line, found.end()) else value_of(found), found.end()


def _last_number(text: str) -> Fraction | None:
    found = list(NUMBER.finditer(text))
    return value_of(found[-1]) if found else None
