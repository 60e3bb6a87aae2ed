"""The ways in which a question can mention a value, each with how sure a sign it is.

The weights were chosen on Spider's training set. A plain word that is a whole value scores 3.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sqlverdict.values import words
from sqlverdict.values.aliases import ALIASES
from sqlverdict.values.index import Entry, Index
from sqlverdict.values.question import ASKING_WORDS, Question, Word
from sqlverdict.values.respellings import clippings, dates, initials, relatives

#: A mention that scores less is not shown.
LEAST_SCORE = 1.9

# These bound the work for one question, however long it is and however common its words.
_MOST_RESPELT, _MOST_LOOKUPS, _FOUND_A_LOOKUP = 12, 24, 8
_RESPELT_SPAN = 3
# What follows one of these is meant to be only a part of a value.
_SEARCHING_WORDS = frozenset(
    {"about", "contain", "containing", "include", "including", "mention", "mentioning"}
    | {"keyword", "like", "substring", "word", "含", "带", "到"}
)


class Mention(NamedTuple):
    entry: Entry
    #: The question's first and last word that name it.
    first: int
    last: int
    score: float
    is_whole: bool = True


class Finder:
    def __init__(self, index: Index, names: frozenset[str], question: Question) -> None:
        """`names` are the stems in the names of tables and columns."""
        self._index, self._names, self._question = index, names, question
        self._words = question.words
        self._weights = list(map(self._weight, question.words))
        self._marks = [2 if word.is_quoted else int(word.is_capital) for word in question.words]

    def mentions(self) -> list[Mention]:
        exact = list(self._whole(self._as_written()))
        sure = {at for one in exact if one.score >= 3 for at in range(one.first, one.last + 1)}
        others = self._other_stems(sure)
        respelt = self._whole(self._respelt(others))
        return [*exact, *respelt, *self._spelt_out(sure), *self._parts(others, exact)]

    def _weight(self, word: Word) -> float:
        """How likely the word is to be a value's, and not the question's own."""
        if word.is_quoted:
            return 1.0
        if word.text in words.STOP_WORDS:
            return 0.8 if word.is_capital and word.written.isupper() else 0.2 * word.is_capital
        if word.stem in self._names or word.stem in ASKING_WORDS:
            return 0.7 if word.is_capital else 0.3 if word.stem in ASKING_WORDS else 0.45
        if word.text.isdigit():
            return 0.8 if len(word.text) > 2 else 0.45
        return 0.8 if words.is_unspaced(word.text) else 1.0

    def _strength(self, positions: Sequence[int]) -> float:
        weight = sum(self._weights[at] for at in positions)
        marks = max(self._marks[at] for at in positions)
        return 3 * min(weight, 1) + min(max(weight - 1, 0), 3) + marks

    def _as_written(self) -> Iterator[tuple[str, int, int, float]]:
        for key, first, last in self._question.spans():
            yield key, first, last, 0.0
            if key in ALIASES and (len(key) > 3 or self._words[first].is_marked):
                yield from ((alias, first, last, 1.0) for alias in ALIASES[key])
        for sign in self._question.signs():
            yield sign, -1, -1, 0.0

    def _respelt(self, others: dict[int, list[str]]) -> Iterator[tuple[str, int, int, float]]:
        texts = [word.text for word in self._words]
        for at, stems in others.items():
            for first in range(max(at - _RESPELT_SPAN, 0), at + 1):
                for last in range(at, min(at + _RESPELT_SPAN + 1, len(texts))):
                    for stem in stems:
                        span = [*texts[first:at], stem, *texts[at + 1 : last + 1]]
                        yield words.key_of(span, ""), first, last, 1.0
        for key, first, last in dates(self._words):
            yield key, first, last, 0.0
        for key, first, last in initials(self._words):
            yield key, first, last, 2.0
        for at, neighbours in enumerate(pairwise(self._words)):
            yield from ((key, at, at + 1, 1.5) for key in clippings(*neighbours))

    def _whole(self, keys: Iterator[tuple[str, int, int, float]]) -> Iterator[Mention]:
        """Each key comes with its span, and with what it loses for not being as written."""
        spans = defaultdict(list)
        for key, first, last, loss in keys:
            spans[key].append((first, last, loss))
        # The longest first, since a short key may be in hundreds of columns.
        for entry in self._index.with_keys(sorted(spans, key=len, reverse=True)):
            parts = words.words_of(entry.text)
            for first, last, loss in spans.get(words.key_of(parts, entry.text), ())[:3]:
                if first < 0:
                    yield Mention(entry, -entry.id, -entry.id, 5.0)
                    continue
                score = self._strength(range(first, last + 1)) - loss
                if not loss:
                    score += self._likeness(entry.text, parts, first, last)
                yield Mention(entry, first, last, score)

    def _likeness(self, text: str, parts: list[str], first: int, last: int) -> float:
        """Of two values with one key, the one that is written as in the question comes first."""
        span, bare = self._words[first : last + 1], words.unaccented(text).strip()
        around = self._question.text[max(span[0].start - 2, 0) : span[-1].end + 2]
        if bare.lower() in around.lower():
            return 0.01 * min(len(bare), 9) + 0.2 * (bare in around)
        if list(map(words.stem, parts)) == [word.stem for word in span]:
            return -0.2
        # Words that were split or joined. Short ones do so by chance: `in a` and `INA`.
        is_chance = len(bare) < 6 and not all(
            word.is_marked for word in span if word.text.isalpha()
        )
        return -3.0 if is_chance or bare.replace(".", "").isdigit() else -0.4

    def _spelt_out(self, sure: set[int]) -> Iterator[Mention]:
        """The names that a word in capitals may be the initials of, if there are few."""
        short = [
            (at, word.text)
            for at, word in enumerate(self._words)
            if at not in sure and word.is_capital and word.written.isupper()
            if 2 <= len(word.text) <= 3 and word.stem not in self._names
        ]
        for at, letters in short[:4]:
            entries = self._index.with_terms([words.initials_term(letters)], _FOUND_A_LOOKUP)
            if len(entries) < _FOUND_A_LOOKUP:
                yield from (Mention(entry, at, at, 2.0, is_whole=False) for entry in entries)

    def _other_stems(self, sure: set[int]) -> dict[int, list[str]]:
        """The database's words that each word may stand for: a relative, or itself spelt right."""
        open_words = [
            (at, word)
            for at, word in enumerate(self._words)
            if (word.is_marked or at not in sure)
            and self._weights[at] >= 0.7
            and words.is_spelt(word.text)
        ]
        open_words = sorted(open_words, key=lambda one: not one[1].is_marked)[:_MOST_RESPELT]
        guesses = {at: relatives(word.stem) for at, word in open_words}
        asked = [stem for at, word in open_words for stem in (word.stem, *guesses[at])]
        known = self._index.known(asked)
        others = {}
        for at, word in open_words:
            found = [stem for stem in guesses[at] if stem in known]
            if word.stem not in known and (word.is_marked or len(word.stem) > 4):
                slips = self._index.spelt_like(word.stem)
                found += [one for one in slips if word.is_marked or one[0] == word.stem[0]]
                if word.is_marked:
                    found += self._index.starting_with(word.stem)
            if found:
                others[at] = list(dict.fromkeys(found))[:4]
        return others

    def _parts(self, others: dict[int, list[str]], exact: list[Mention]) -> Iterator[Mention]:
        telling = [
            at
            for at, word in enumerate(self._words)
            if words.is_telling(word.text) and self._weights[at]
        ]
        stems = {at: [self._words[at].stem, *others.get(at, ())[:2]] for at in telling}
        places = defaultdict(list)
        for at in telling:
            for stem in stems[at]:
                places[stem].append(at)
        taken = {(one.first, one.last) for one in exact if one.score >= 3}
        seen = {one.entry.id for one in exact if one.score >= 3}
        for entry, is_common in self._having_terms(telling, stems, taken):
            if entry.id not in seen:
                seen.add(entry.id)
                if mention := self._part(entry, is_common, places):
                    yield mention

    def _having_terms(
        self, telling: list[int], stems: dict[int, list[str]], taken: set[tuple[int, int]]
    ) -> Iterator[tuple[Entry, bool]]:
        """Values with a word of the question, or two neighbours, and whether many more have."""
        pairs = [
            (self._strength((one, other)), [words.pair(a, b)], one, other)
            for one, other in pairwise(telling)
            for a in stems[one]
            for b in stems[other]
            if self._weights[one] + self._weights[other] >= 1
        ]
        singles = [
            (self._strength((at,)), [stem], at, at)
            for at in telling
            for stem in stems[at]
            if self._weights[at] >= 0.7 and not words.is_unspaced(stem)
        ]
        wanted = sorted([*pairs, *singles], key=lambda lookup: -lookup[0])
        common: dict[int, tuple[list[str], int]] = {}
        found: list[tuple[Entry, bool]] = []
        done: set[str] = set()
        for _, terms, first, last in wanted:
            if terms[0] in done or any(a <= first and last <= b and a < b for a, b in taken):
                continue
            if len(done) == _MOST_LOOKUPS:
                break
            done.add(terms[0])
            entries = self._index.with_terms(terms, _FOUND_A_LOOKUP)
            is_common = len(entries) == _FOUND_A_LOOKUP
            found += [(entry, is_common) for entry in entries]
            if is_common and first < last:
                common.setdefault(first, (terms, last))
        # Where each pair is common, a run of them may still be rare.
        for terms, last in list(common.values())[:4]:
            if last in common:
                entries = self._index.with_terms(terms + common[last][0], _FOUND_A_LOOKUP)
                yield from ((entry, len(entries) == _FOUND_A_LOOKUP) for entry in entries)
        yield from sorted(found, key=lambda one: one[1])

    def _part(self, entry: Entry, is_common: bool, places: dict[str, list[int]]) -> Mention | None:
        stems = [words.stem(word) for word in words.words_of(entry.text) if words.is_telling(word)]
        shared = sorted({at for stem in stems for at in places.get(stem, ())})
        if not shared:
            return None
        run = max(self._runs(shared), key=self._strength)
        first, last = run[0], run[-1]
        share = sum(stem in places for stem in stems) / len(stems)
        is_respelt = any(self._words[at].stem not in stems for at in run)
        score = self._strength(run) - 2.6 + 1.6 * share - 0.5 * is_common - is_respelt
        if all(self._words[at].text.isdigit() for at in run):
            score -= 0.5
        elif any(word.stem in _SEARCHING_WORDS for word in self._words[max(first - 3, 0) : first]):
            score += 1.5
        if not (is_common or is_respelt) and any(map(self._is_proper_name, run)):
            # However long the value: a surname in a list of authors, or a town in an address.
            score = max(score, LEAST_SCORE + 0.1 * share)
        return Mention(entry, first, last, score, is_whole=False)

    def _is_proper_name(self, at: int) -> bool:
        return self._words[at].is_capital and self._weights[at] == 1

    def _runs(self, positions: Sequence[int]) -> Iterator[list[int]]:
        """Those that have at most one other word between them."""
        run = [positions[0]]
        for at in positions[1:]:
            if sum(words.is_telling(word.text) for word in self._words[run[-1] + 1 : at]) > 1:
                yield run
                run = []
            run.append(at)
        yield run
