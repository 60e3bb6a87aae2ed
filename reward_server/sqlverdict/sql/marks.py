"""Text from a database, written so that no tokenizer or parser takes a part of it for a mark."""

import re
from collections.abc import Collection
from functools import lru_cache

_TAGS = (
    r"solution|sql|observation|answer|think(?:ing)?|thoughts?|reason(?:ing)?|s|[be]os|eo[dht]|end"
    r"|pad|unk|mask|sep|cls|unused\d+|\w*[_:][\w:]*"
)
_BRACKETED = r"INST|THINK|ARGS|[BE]OS|CLS|SEP|PAD|UNK|[gs]?MASK|[A-Z]{1,20}_[A-Z_]{1,40}"
# The first character of an episode's tags, and of the control tokens of the usual chat templates.
# A hosted model's tokenizer is unknown here, and its server looks for these in any text.
_USUAL = (
    rf"<(?=/?(?i:{_TAGS})\|?>|/?[|｜]|\w{{1,40}}\|>)"
    rf"|\[(?=\|\w{{1,40}}\|\]|/?(?:{_BRACKETED})\]|e~\[)|◁(?=/?think)"
)
# What would break a line, or that nobody could see and copy.
_CONTROLS = re.compile(r"([\x00-\x1f\x7f-\x9f\u2028\u2029]+)")


@lru_cache(8)
def _mark_starts(reserved: Collection[str]) -> re.Pattern[str]:
    # Some vocabularies reserve runs of spaces, and one character cannot be broken.
    own = (mark for mark in reserved if len(mark.strip()) > 1)
    return re.compile(
        "|".join([_USUAL, *(f"{re.escape(m[0])}(?={re.escape(m[1:])})" for m in own)])
    )


def quoted(text: str, reserved: frozenset[str] = frozenset()) -> str:
    """An SQL expression for the text: a literal, or several joined where it holds a mark.

    `reserved` are a tokenizer's added tokens.
    """
    return "'" + _mark_starts(reserved).sub(r"\g<0>' || '", text.replace("'", "''")) + "'"


def quoted_exactly(text: str, reserved: frozenset[str] = frozenset()) -> str:
    """As `quoted`, and on one line."""
    parts = [
        f"char({', '.join(str(ord(one)) for one in part)})" if at % 2 else quoted(part, reserved)
        for at, part in enumerate(_CONTROLS.split(text))
        if part
    ]
    return " || ".join(parts) or "''"


def escaped(text: str, reserved: frozenset[str] = frozenset()) -> str:
    """A name or a message on one line, with a backslash in each mark."""
    return _mark_starts(reserved).sub(r"\g<0>\\", _CONTROLS.sub(" ", text))
