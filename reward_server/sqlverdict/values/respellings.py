"""How else a database may write what a question says: `Europe`, `2005-08-23`, `USA`."""

import re
from collections.abc import Iterator, Sequence

from sqlverdict.values import words
from sqlverdict.values.question import Word

_MONTHS = re.findall(
    r"\w+", "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {name[:n]: at for at, name in enumerate(_MONTHS, 1) for n in (3, 4, len(name))}
_ENDINGS = ("", "e", "y", "a", "o", "ia", "n", "an", "ian", "ese", "ish", "i", "ed", "ing", "ion")
_SHORTEST_ROOT = 4
_BETWEEN = ("st", "nd", "rd", "th", "of", "年", "月")


def relatives(stem: str) -> list[str]:
    """With another ending: `canadian` and `canada`, `cancel` and `cancelled`. Most are no words."""
    roots = [stem.removesuffix(end) for end in _ENDINGS if stem.endswith(end)]
    roots = [root for root in roots if len(root) >= _SHORTEST_ROOT]
    forms = [root + end for root in roots for end in _ENDINGS]
    forms += [root[:-1] for root in roots if root[-1] == root[-2] and root != stem]
    forms += [stem + stem[-1] + end for end in ("ed", "ing")]
    return [form for form in dict.fromkeys(forms) if form != stem]


def dates(question: Sequence[Word]) -> Iterator[tuple[str, int, int]]:
    """The keys of each date as ISO 8601 writes it, alone and at midnight, with its span."""
    kept = [(at, w.text) for at, w in enumerate(question) if w.text not in _BETWEEN]
    for (first, one), (_, two), (last, three) in zip(kept, kept[1:], kept[2:], strict=False):
        for year, month, day in ((three, one, two), (three, two, one), (one, two, three)):
            number = _MONTH_NUMBERS.get(month) or _small(month)
            if len(year) == 4 and year.isdecimal() and 1 <= number <= 12 and _small(day):
                for time in ("", "000000", "0000000", "t000000"):
                    yield f"{year}{number:02}{_small(day):02}{time}", first, last


def initials(question: Sequence[Word]) -> Iterator[tuple[str, int, int]]:
    """Of names with two to five capitalised words: `ny` for New York."""
    for first, opening in enumerate(question):
        letters = ""
        for last, word in enumerate(question[first : first + 7], first):
            if word.is_capital and word.written.istitle():
                letters += word.text[0]
                if 2 <= len(letters) <= 5:
                    yield words.stem(letters), first, last
            elif word is opening or word.text not in ("of", "and", "the"):
                break


def clippings(one: Word, other: Word) -> list[str]:
    """The keys of two words that are both cut short: `Comp. Sci.`"""
    if not (len(one.text) > 4 and len(other.text) > 4 and (one.text + other.text).isalpha()):
        return []
    return [words.stem(one.text[:a] + other.text[:b]) for a in (3, 4) for b in (3, 4)]


def _small(text: str) -> int:
    return int(text) if len(text) <= 2 and text.isdecimal() else 0
