"""Cells as programs write them, which can be read thousands at a time.

These shortcuts give what the readings in `cells` give, for a narrow part of what those accept.
"""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from sqlverdict.importing.cells import BARE, FRACTION, MOST_DIGITS, NOT_WHOLE, TIME


def _lines_of(cell: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?:{cell})?\n)*")


_WHOLE = rf"0|-?[1-9][0-9]{{0,{MOST_DIGITS - 1}}}"
_WHOLES = _lines_of(_WHOLE)
# So short that a float holds every digit.
_DECIMALS = {
    name: _lines_of(rf"(?=.{{1,{MOST_DIGITS}}}\n)-?(?:0|[1-9][0-9]*){mark}[0-9]+|{_WHOLE}")
    for name, mark in (("point", r"\."), ("comma", ","))
}
_STAMPS = _lines_of(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T](?:[01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}")


def _all_match(pattern: re.Pattern[str], texts: Collection[str]) -> bool:
    """Empty cells match too."""
    lines = "\n".join(texts) + "\n"
    return bool(pattern.fullmatch(lines)) and lines.count("\n") == len(texts)


def are_whole(texts: Collection[str]) -> bool:
    return _all_match(_WHOLES, texts)


def _are_stamps(texts: Collection[str]) -> bool:
    try:
        return _all_match(_STAMPS, texts) and all(map(datetime.fromisoformat, filter(None, texts)))
    except ValueError:
        return False


def add_nothing(reading: str, traits: set[str], texts: Collection[str]) -> bool:
    """Whether they surely fit the reading, and show nothing that matters beyond `traits`."""
    if reading in _DECIMALS:
        return traits >= {BARE, FRACTION, NOT_WHOLE} and _all_match(_DECIMALS[reading], texts)
    return TIME in traits and _are_stamps(texts)


def values(reading: str, sql_type: str, traits: set[str], texts: Sequence[str]) -> list[Any] | None:
    """None unless all are plain."""
    if sql_type == "INTEGER" and are_whole(texts):
        return [int(text) if text else None for text in texts]
    if sql_type == "REAL" and _all_match(_DECIMALS[reading], texts):
        return [float(text.replace(",", ".")) if text else None for text in texts]
    if TIME in traits and _are_stamps(texts):
        return [text.replace("T", " ") or None for text in texts]
    return None
