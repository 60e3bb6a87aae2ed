"""What a value looks like: a number, a date, or a typo for another."""

import re
from os.path import commonprefix

_NUMBER = re.compile(r" *-?\$?(?:(?:\d{1,3}(?:,\d{3})+|\d{1,30})(?:\.\d*)?|\.\d+)%? *", re.ASCII)
_DATE = re.compile(
    r"(?:\d{4}([-/])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4})(?:[ T].*)?"
    r"|\d\d?:\d\d(?::\d\d)?(?:\.\d+)?",
    re.ASCII,
)
_LONGEST_SHOWN = 60
# Shorter words are mostly codes, where one letter is the whole difference.
_SHORTEST_WITH_A_TYPO = 4


def as_number(value: object) -> int | float | None:
    """Also from text such as `$1,200.50`."""
    if isinstance(value, int | float):
        return value
    if not isinstance(value, str) or not _NUMBER.fullmatch(value):
        return None
    digits = re.sub("[$,%]", "", value)
    return float(digits) if "." in digits else int(digits)


def is_date(value: object) -> bool:
    """A date or a time of day, as text."""
    return isinstance(value, str) and bool(_DATE.fullmatch(value))


def is_typo(written: str, meant: str) -> bool:
    """Whether they differ by one character added, dropped or changed, or two swapped."""
    written, meant = written.casefold(), meant.casefold()
    if max(len(written), len(meant)) < _SHORTEST_WITH_A_TYPO:
        return False
    head = len(commonprefix([written, meant]))  # noqa: RUF071 (not paths)
    written, meant = written[head:][::-1], meant[head:][::-1]
    tail = len(commonprefix([written, meant]))  # noqa: RUF071 (not paths)
    written, meant = written[tail:], meant[tail:]
    if (written + meant).isdigit():
        return False  # another number, not another spelling
    return max(len(written), len(meant)) == 1 or (len(written) == 2 and written == meant[::-1])


def shown(value: object) -> str:
    if isinstance(value, str):
        return f"'{brief(value)}'"
    return "NULL" if value is None else brief(repr(value))


def brief(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
