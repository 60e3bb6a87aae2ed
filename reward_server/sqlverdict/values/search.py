"""Chooses among a question's mentions: the best of each first, and few of any one."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sqlverdict.messages import Mentioned
from sqlverdict.values import words
from sqlverdict.values.building import LONGEST_CELL, Progress
from sqlverdict.values.index import Entry, Index
from sqlverdict.values.mentions import LEAST_SCORE, Finder, Mention
from sqlverdict.values.question import Question

#: Characters of a question that are searched, and of a value that are shown.
LONGEST_QUESTION, LONGEST_SHOWN = 4000, 100

# A value is dropped if another explains the same words this much better.
_MARGIN = 0.9
_MOST_WHOLE, _MOST_PARTS = 4, 3
_LONGEST_WHOLE = 300
_NAMES_LISTED = 5
_SEX_COLUMNS = frozenset({"sex", "gender", "性"})
_FLAGS = frozenset({"y", "n", "yes", "no", "t", "f", "true", "false"})
_FEMALE = ("f", "female", "woman", "girl", "lady", "女")
_MALE = ("m", "male", "man", "boy", "男")
#: The words of a question that ask for each code.
_SEXES = {code: names[1:] for names in (_FEMALE, _MALE) for code in names}


class Searcher:
    def __init__(self, path: Path) -> None:
        self._index = Index(path)
        progress = Progress(**self._index.state())
        self._columns = progress.columns
        self._stems = [tuple(map(words.name_stems, names)) for names in progress.columns]
        self._names = frozenset().union(*(stems for pair in self._stems for stems in pair))
        self._codes = {column: codes for column, codes in enumerate(progress.codes) if codes}
        self._cuts = [f"the index {why} {_listed(names)}" for why, names in progress.cuts.items()]

    def close(self) -> None:
        self._index.close()

    def search(self, text: str, most: int) -> Mentioned:
        question, cuts = Question(text[:LONGEST_QUESTION]), self._cuts
        if len(text) > LONGEST_QUESTION:
            cuts = [*cuts, f"only the question's first {LONGEST_QUESTION:,} characters were read"]
        mentions = [*Finder(self._index, self._names, question).mentions(), *self._coded(question)]
        scored = [self._in_context(mention, question) for mention in mentions]
        values = [
            (*self._columns[mention.entry.column], _shown(mention, question))
            for mention in _chosen(scored)[:most]
        ]
        return Mentioned(list(dict.fromkeys(values)), "; ".join(cuts) or None)

    def _in_context(self, mention: Mention, question: Question) -> Mention:
        """A value counts for more if the question names its column or its table."""
        table, column = self._stems[mention.entry.column]
        named = sum(
            weight * len(stems & question.stems) / len(stems)
            for weight, stems in ((0.3, table), (0.5, column))
            if stems
        )
        return mention._replace(score=mention.score + named)

    def _coded(self, question: Question) -> Iterator[Mention]:
        """Short forms in a column with few values: `F` for female, `Y` for what its name says."""
        places = {word.stem: at for at, word in enumerate(question.words)}
        marked = [(at, word.text) for at, word in enumerate(question.words) if word.is_marked]
        for column, codes in self._codes.items():
            stems = self._stems[column][1]
            named = [places[stem] for stem in stems if stem in places]
            is_sex = not stems.isdisjoint(_SEX_COLUMNS)
            if not (named or is_sex):
                continue
            shorts = [code.strip(" .").casefold() for code in codes]
            is_flag = 2 * len(named) >= len(stems) and not is_sex and _FLAGS.issuperset(shorts)
            for code, short in zip(codes, shorts, strict=True):
                if is_sex:
                    found = [places[stem] for stem in _SEXES.get(short, ()) if stem in places]
                elif is_flag:
                    found = named
                else:
                    found = [
                        at for at, text in marked if short.isalpha() and text.startswith(short)
                    ]
                if found:
                    at = min(found)
                    yield Mention(Entry(0, column, code, None), at, at, 2.5 if is_sex else 2.0)


def _chosen(mentions: list[Mention]) -> list[Mention]:
    ranked: list[tuple[int, Mention]] = []
    seen = set()
    best: dict[int, float] = {}
    counts: Counter[tuple[int, int, bool]] = Counter()
    for mention in sorted(mentions, key=lambda one: (-one.score, one.entry[1:3], one.first)):
        if mention.score < LEAST_SCORE:
            break
        value, span = mention.entry[1:3], range(mention.first, mention.last + 1)
        place = mention.first, mention.last, mention.is_whole
        if (
            value in seen
            or counts[place] >= (_MOST_WHOLE if mention.is_whole else _MOST_PARTS)
            or all(best.get(at, 0) > mention.score + _MARGIN for at in span)
        ):
            continue
        seen.add(value)
        ranked.append((counts[place] + all(at in best for at in span), mention))
        counts[place] += 1
        for at in span:
            best.setdefault(at, mention.score)
    return [mention for _, mention in sorted(ranked, key=lambda one: one[0] - one[1].score / 2)]


def _shown(mention: Mention, question: Question) -> str:
    """A long value is cut to the part around the words that matched."""
    text = mention.entry.shown or mention.entry.text
    if len(text) <= LONGEST_SHOWN or (mention.is_whole and len(text) <= _LONGEST_WHOLE):
        return text
    wanted = {word.stem for word in question.words[mention.first : mention.last + 1]}
    places = [
        found.start()
        for found in words.WORD.finditer(text)
        if not wanted.isdisjoint(words.terms_of(words.words_of(found[0])))
    ]
    reach = LONGEST_SHOWN // 2
    at = max(places, key=lambda one: sum(0 <= other - one < reach for other in places), default=0)
    start = max(min(at - LONGEST_SHOWN // 4, len(text) - LONGEST_SHOWN), 0)
    end = start + LONGEST_SHOWN
    return (
        "…" * (start > 0) + text[start:end] + "…" * (end < len(text) or len(text) >= LONGEST_CELL)
    )


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")
