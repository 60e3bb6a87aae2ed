"""A question's words, with the signs that one of them names a value."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlverdict.values import words

_LONGEST_SPAN = 14
_QUOTED = re.compile(
    r"""(?<![A-Za-z0-9])(?:"([^"\n]{1,300})"|'((?:[^'\n]|(?<=[A-Za-z])'{1,2}(?=[A-Za-z])){1,300})')"""
    r"""|[“‘「『《`]([^“”‘’」』》`\n]{1,300})[”’」』》`]"""
)
_SENTENCE_END = re.compile(r"[.?!;:]\s|\n")

#: Words with which questions are asked. One alone is a value only where it is marked as one.
ASKING_WORDS = frozenset(
    map(
        words.stem,
        re.findall(
            r"\w+",
            """alphabetical alphabetically among amount ascending average calculate called
            compute contain containing corresponding count descending different display distinct
            divide equal ever find first get give greater group highest include including
            information largest last least less letter list lowest many max maximum mean min
            minimum more most much multiply name named number order ordered per percent
            percentage please provide ratio refer refers result return same select show smallest
            sort sorted subtract sum tell ten three top total two unique using value""",
        ),
    )
)


class Word(NamedTuple):
    written: str
    text: str
    stem: str
    start: int
    end: int
    is_quoted: bool
    #: With a capital that the start of a sentence does not explain.
    is_capital: bool

    @property
    def is_marked(self) -> bool:
        return self.is_quoted or self.is_capital


class Question:
    def __init__(self, text: str) -> None:
        self.text = words.unaccented(text)[: 4 * len(text)]  # one ligature can be 18 letters
        #: Where each quotation begins and ends, within its marks.
        self.quotes = [found.span(found.lastindex or 0) for found in _QUOTED.finditer(self.text)]
        self.words: list[Word] = []
        is_shouted = self.text.isupper() and self.text.count(" ") > 2
        end = 0
        for found in words.WORD.finditer(self.text):
            written, start = found[0], found.start()
            opens = not self.words or _SENTENCE_END.search(self.text, end, start)
            capitals = written[1:] if opens else written
            end, lower = found.end(), written.casefold()
            is_quoted = any(first <= start < last for first, last in self.quotes)
            is_capital = capitals != capitals.lower() and not is_shouted and written != "I"
            self.words.append(
                Word(written, lower, words.stem(lower), start, end, is_quoted, is_capital)
            )
        self.stems = {word.stem for word in self.words}

    def written(self, first: int, last: int) -> str:
        return self.text[self.words[first].start : self.words[last].end]

    def spans(self) -> Iterator[tuple[str, int, int]]:
        """The key of each run of words, with its first and last word."""
        texts = [word.text for word in self.words]
        for first in range(len(texts)):
            for last in range(first, min(first + _LONGEST_SPAN, len(texts))):
                yield words.key_of(texts[first : last + 1], ""), first, last
        for start, end in self.quotes:
            inside = [at for at, word in enumerate(self.words) if start <= word.start < end]
            if len(inside) > _LONGEST_SPAN:
                yield words.key_of([texts[at] for at in inside], ""), inside[0], inside[-1]

    def signs(self) -> list[str]:
        """Quotations that hold no word, such as `'+'`."""
        quoted = (self.text[start:end].strip() for start, end in self.quotes)
        return [text for text in quoted if text and not words.WORD.search(text)]
