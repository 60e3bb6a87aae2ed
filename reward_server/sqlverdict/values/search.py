"""The values that a question mentions, best first."""

from pathlib import Path

from sqlverdict.messages import Mentioned
from sqlverdict.values import words
from sqlverdict.values.building import Progress
from sqlverdict.values.index import Index
from sqlverdict.values.question import Question


class Searcher:
    def __init__(self, path: Path) -> None:
        self._index = Index(path)
        self._progress = Progress(**self._index.state())

    def close(self) -> None:
        self._index.close()

    def search(self, text: str, most: int) -> Mentioned:
        question = Question(text[:4000])
        keys = {
            key
            for key, first, last in question.spans()
            if any(words.is_telling(word.text) for word in question.words[first : last + 1])
        }
        found = sorted(self._index.with_keys(sorted(keys)), key=lambda e: (-len(e.text), e.id))
        values = [(*self._progress.columns[e.column], e.shown or e.text) for e in found[:most]]
        return Mentioned(values, "; ".join(self._progress.cuts) or None)
