"""The ways to read a cell's text as a number, a date or a truth value.

Each raises ValueError for text that it would harm, and adds to `traits` what it saw.
"""

import math
import re
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from functools import lru_cache, partial

Read = Callable[[str, set[str]], int | float | str]

#: A longer whole number is an id, of which a spreadsheet or a float would lose the end.
MOST_DIGITS = 15
_SIGNS = "$€£¥₹₩"
# Much-used codes of ISO 4217, without those that are words, such as PHP and TRY.
_CODES = (
    "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|HKD|SGD|TWD|KRW|INR|IDR|MYR|THB|VND|SEK|NOK|DKK|ISK|PLN|"
    "CZK|HUF|UAH|BRL|MXN|CLP|ZAR|NGN|AED|ILS"
)
CURRENCIES = frozenset({*_SIGNS, *_CODES.split("|")})
FRACTION, POINT_ZERO, PERCENT, ROUNDED = "fraction", "point zero", "percent", "rounded"
#: A number with no unit; one with marks between thousands; one that a float cannot hold.
BARE, GROUPED, TOO_EXACT = "bare", "grouped", "too exact"
NOT_WHOLE, MINUS_LAST = "not whole", "minus last"
#: As in `CAD 101`, which may be no sum of money; and accounting's `$-`.
CODE_FIRST, DASH = "code first", "dash"
TIME, SHORT_YEAR = "time", "short year"
#: How databases export NULL.
NULLS = frozenset({"NULL", "\\N"})
#: These mean "missing" among numbers and dates. In text, NA is Namibia.
MISSING = NULLS | {
    *("null", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "None", "-", "–", "—"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
}

_SPACES = " \u00a0\u202f\u2009'’"
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    name: number for number, month in enumerate(_MONTHS.split(), 1) for name in (month, month[:3])
}
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<part>\.\d{1,9})?)?"
    # Without seconds, 10:00-11:00 is a span of time.
    r"(?:\s?(?P<half>[AaPp])[Mm])? ?(?P<zone>Z|UTC|(?(second)[+-]|\+)\d\d(?::?\d\d)?)?)?"
)
_YEAR_FIRST = re.compile(rf"(?P<y>\d{{4}})[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)日?{_CLOCK}")
_IN_WORDS = (
    re.compile(rf"(?P<d>\d\d?)\.?[- ](?P<m>[A-Za-z]{{3,9}})\.?[- ](?P<y>\d{{4}}|\d\d){_CLOCK}"),
    re.compile(rf"(?P<m>[A-Za-z]{{3,9}})\.? (?P<d>\d\d?),? (?P<y>\d{{4}}){_CLOCK}"),
)
# With dots and a short year, only padded numbers: 1.2.10 is a version. Dots put the day first.
_DAY_FIRST = (
    re.compile(rf"(?P<d>\d\d?)([-/])(?P<m>\d\d?)\2(?P<y>\d{{4}}|\d\d){_CLOCK}"),
    re.compile(
        rf"(?=\d\d\.\d\d\.|.{{4,6}}\d{{4}})(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{{4}}|\d\d){_CLOCK}"
    ),
)
_MONTH_FIRST = (re.compile(rf"(?P<m>\d\d?)([-/])(?P<d>\d\d?)\2(?P<y>\d{{4}}|\d\d){_CLOCK}"),)
#: As POSIX reads a year of two digits.
_FIRST_OF_1900S = 69
_IP_ADDRESS = re.compile(r"\d{1,3}(?:\.[012]\d\d){3}")
_DATES_REMEMBERED = 1 << 14
_ZERO = re.compile(rf"([{_SIGNS}]|{_CODES})\s*[-–]|[-–]\s*([{_SIGNS}]|{_CODES})")
#: Accounting puts the currency outside the brackets of a loss.
_BEFORE_LOSS = re.compile(rf"([{_SIGNS}]|{_CODES})\s*\((.+)\)")
_TRUTHS = {"true": 1, "false": 0}


class StoredNumber(str):
    """The text of what its source held as a number, whose decimal mark is therefore a point."""


class StoredText(str):
    """A cell that its source says is text, whatever it looks like."""


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    marks = re.escape(group + _SPACES)
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{marks}])\d{{3}}(?:(?P=mark)\d{{3}})*"
    pattern = (
        r"(?P<open>\()?(?P<sign>[-−])?"
        rf"(?:(?P<before>[{_SIGNS}]|(?:{_CODES})(?=\s))\s*(?P<late>-)?)?"
        rf"(?P<whole>0|[1-9]\d*|{grouped}|(?={re.escape(point)}\d))"
        rf"(?:{re.escape(point)}(?P<fraction>\d+))?(?P<power>[eE][-+]\d{{1,3}})?"
        rf"(?P<last>-)?(?:\s?(?P<after>[%{_SIGNS}]|(?<=\s)(?:{_CODES})))?(?(open)\))"
    )
    return re.compile(pattern.replace(r"\d", "[0-9]"))


def _number(pattern: re.Pattern[str], text: str, traits: set[str]) -> int | float:
    """Leading zeros, a plus sign and `1E5` are left as text: they are codes and phone numbers."""
    if not (found := pattern.fullmatch(text)):
        return _accounting(pattern, text, traits)
    opened, sign, before, late, whole, mark, fraction, power, last, after = found.groups()
    if mark:
        if mark == "." and _IP_ADDRESS.fullmatch(text):
            raise ValueError(text)
        whole = whole.replace(mark, "")
        traits.add(GROUPED)
    if len(whole) > MOST_DIGITS or (opened and not (before or after or fraction or mark)):
        raise ValueError(text)
    minus = "-" if opened or sign or late or last else ""
    if last:
        traits.add(MINUS_LAST)
    if before or after:
        traits.update(PERCENT if unit == "%" else unit for unit in (before, after) if unit)
        if before and before.isalpha():
            traits.add(CODE_FIRST)
    elif whole != "0" or fraction:
        traits.add(BARE)
    if not (fraction or power or after == "%"):
        return int(minus + whole)
    exponent = int(power[1:] if power else 0) - 2 * (after == "%")
    traits.add(POINT_ZERO if fraction == "0" and not exponent else FRACTION)
    if exponent >= 11:  # From there on, a spreadsheet saves a whole number with six digits.
        traits.add(ROUNDED)
    if not math.isfinite(
        value := float(exact := f"{minus}{whole or 0}.{fraction or 0}e{exponent}")
    ):
        raise ValueError(text)
    if not value.is_integer():
        traits.add(NOT_WHOLE)
    if len(text) > MOST_DIGITS and Decimal(repr(value)) != Decimal(exact):
        traits.add(TOO_EXACT)
    return value


def _accounting(pattern: re.Pattern[str], text: str, traits: set[str]) -> int | float:
    if zero := _ZERO.fullmatch(text):
        traits.update((zero[1] or zero[2], DASH))
        return 0
    if loss := _BEFORE_LOSS.fullmatch(text):
        return _number(pattern, f"({loss[1]} {loss[2]})", traits)
    raise ValueError(text)


def _remembering(read: Read) -> Read:
    """For dates: a million rows have only a few thousand days."""

    @lru_cache(_DATES_REMEMBERED)
    def once(text: str) -> tuple[int | float | str, tuple[str, ...]]:
        return read(text, seen := set[str]()), tuple(seen)

    def remembered(text: str, traits: set[str]) -> int | float | str:
        value, seen = once(text)
        traits.update(seen)
        return value

    return remembered


def _date(patterns: tuple[re.Pattern[str], ...], text: str, traits: set[str]) -> str:
    """Always with its time, which a column of whole days then drops."""
    found = next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)
    if not found:
        raise ValueError(text)
    year, month = int(found["y"]), _MONTH_NUMBERS.get(found["m"].lower()) or int(found["m"])
    if len(found["y"]) == 2:
        traits.add(SHORT_YEAR)
        year += 1900 if year >= _FIRST_OF_1900S else 2000
    day = date(year, month, int(found["d"])).isoformat()
    if not found["hour"]:
        return f"{day} 00:00:00"
    hour = int(found["hour"])
    if half := found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (half in "Pp")
    clock = time(hour, int(found["minute"]), int(found["second"] or 0)).isoformat()
    clock += (found["part"] or "").rstrip("0").rstrip(".") + _zone(found["zone"])
    if clock != "00:00:00":
        traits.add(TIME)
    return f"{day} {clock}"


def _zone(text: str | None) -> str:
    """In the form that SQLite's date functions read."""
    if not text or text in ("Z", "UTC"):
        return "+00:00" if text else ""
    return f"{text[:3]}:{text[3:].lstrip(':') or '00'}"


def _truth(text: str, traits: set[str]) -> int:
    if (value := _TRUTHS.get(text.lower())) is None:
        raise ValueError(text)
    return value


READINGS: dict[str, Read] = {
    "point": partial(_number, _number_pattern(".", ",")),
    "comma": partial(_number, _number_pattern(",", ".")),
    "dmy": _remembering(partial(_date, (_YEAR_FIRST, *_DAY_FIRST, *_IN_WORDS))),
    "mdy": _remembering(partial(_date, (_YEAR_FIRST, *_MONTH_FIRST, *_IN_WORDS))),
    "truth": _truth,
}
#: Pairs that can read one text in two ways.
NUMBERS, DATES = ("point", "comma"), ("dmy", "mdy")


def is_typed(text: str) -> bool:
    """Whether the text is a number or a date in any reading."""
    for name in (*NUMBERS, *DATES):
        try:
            READINGS[name](text, set())
        except ValueError:
            continue
        return True
    return False
