"""The ways in which a number is written."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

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


_Spellings = list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]]
_UNICODE: _Spellings = [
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
_LATEX: _Spellings = [
    (re.compile(r"(?<=\d)(?:,\\!|\\,)(?=\d{3})"), ","),
    (re.compile(r"\\[$€£¥()\[\]!]|\\(?:displaystyle|left|right)\b ?"), ""),
    # Twice more, for a style inside a style.
    *[(_STYLED, r"\1")] * 3,
    (re.compile(r"\\[ ,;:]|\\q?quad\b|(?<=\d)~"), " "),
    (re.compile(r"\^\{(-?\d{1,3}|\\circ)\}"), r"^\1"),
    (re.compile(r"\\%"), "%"),
    (re.compile(rf"(\d?)\\[dtcs]?frac ?{_PART} ?{_PART}"), _fraction),
]
_ANY: _Spellings = [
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
    spellings = [*(() if text.isascii() else _UNICODE), *(_LATEX if "\\" in text else ()), *_ANY]
    for pattern, replacement in spellings:
        text = pattern.sub(replacement, text)
    text = _MIXED.sub(_mixed, text) if "/" in text else text
    return _POWER_OF_TEN.sub("e", text) if "^" in text else text


def without_calculator_notes(solution: str) -> str:
    """GSM8K writes `9 * 2 = <<9*2=18>>18` for a calculator that our models do not have."""
    return _CALCULATOR_NOTE.sub("", solution)


def value_of(found: re.Match[str]) -> Fraction:
    """Of a match of `NUMBER`."""
    digits = (found["minus"] or "") + found["value"] + (found["power"] or "")
    divisor = found["divisor"] or "1"
    return Fraction(digits.replace(",", "")) / Fraction(divisor.replace(",", ""))
