"""How related each table and column is to a question, from the words that they share."""

import heapq
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from sqlverdict.protocol import Table
from sqlverdict.tasks.prompts.joins import Joins
from sqlverdict.tasks.prompts.schema_text import Place

# Chosen on Spider's training set, so that gold's columns rank as high as they can.
_PARTIAL_WORD = 0.6
_TABLE_NAME = 2.0
_VALUE = 1.0
_NEIGHBOUR = 0.2
_TABLE_IN_COLUMN = 0.4
_KEY_COLUMN = 0.5
# Spider has no descriptions to choose this on. A word of one counts for less than one of a name.
_DESCRIPTION = 0.25

_SHORTEST_PART = 4
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|(\d+|[^\W\d_{_UNSPACED}]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("[\u0300-\u036f]")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ing|ed|es|(?<!s)s|e|y)$")
_FILLERS = re.compile(
    "a|all|an|and|any|are|as|at|be|by|did|do|does|each|find|for|from|give|had|has|have|how|in|is"
    "|it|its|list|many|me|much|not|of|on|or|refers?|return|s|show|than|that|the|their|there|to"
    "|was|were|what|which|who|with"
)
_THE_TABLE = -1


def words_of(text: str) -> list[str]:
    """Stems, in order. A script without spaces gives each pair of its characters."""
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    words = []
    for run, word in _WORD.findall(_HUMP.sub(" ", text).casefold()):
        if run:
            words += [run[at : at + 2] for at in range(max(len(run) - 1, 1))]
        elif not _FILLERS.fullmatch(word):
            words.append(_ENDING.sub("", word))
    return list(dict.fromkeys(words))


@dataclass(frozen=True)
class Scores:
    tables: list[float]
    #: Of the columns that share a word or a value with the question.
    matched: Mapping[Place, float]
    #: How many columns each table has.
    widths: Sequence[int]

    def best_first(self, places: Iterable[Place]) -> list[Place]:
        return sorted(places, key=self._rank)

    def ranked_columns(self) -> Iterator[Place]:
        """Every column, best first. A table's are ranked only when its turn comes."""
        # A table stands in the queue as its score, and leaves it as its best column.
        queue = [(-score, (at, _THE_TABLE)) for at, score in enumerate(self.tables)]
        heapq.heapify(queue)
        while queue:
            table, column = place = heapq.heappop(queue)[1]
            if column != _THE_TABLE:
                yield place
                continue
            ranks = sorted(self._rank((table, one)) for one in range(self.widths[table]))
            yield from (best for _, best in ranks[:1])
            for rank in ranks[1:]:
                heapq.heappush(queue, rank)

    def _rank(self, place: Place) -> tuple[float, Place]:
        return -_TABLE_IN_COLUMN * self.tables[place[0]] - self.matched.get(place, 0), place


class Relevance:
    def __init__(
        self, tables: Sequence[Table], descriptions: Mapping[Place, str], joins: Joins
    ) -> None:
        self._joins = joins
        #: For each word, the share that it has of each name or description that holds it.
        self._index: defaultdict[str, dict[Place, float]] = defaultdict(dict)
        self._widths = [len(table.columns) for table in tables]
        words = cache(words_of)
        for place, description in descriptions.items():
            for word in words(description):
                self._index[word][place] = _DESCRIPTION
        for at, table in enumerate(tables):
            keys = {place for joining in joins.links[at].values() for place in joining}
            names = [table.name, *(column.name for column in table.columns)]
            for position, name in enumerate(names, start=_THE_TABLE):
                # `customer_id` in `orders` is a sign of `customers` more than of `orders`.
                weight = _KEY_COLUMN if (at, position) in keys else 1
                for word in words(name):
                    self._index[word][at, position] = weight / math.sqrt(len(words(name)))
        self._matches = cache(self._find)

    def scores(self, question: str, values: Iterable[Place]) -> Scores:
        """`values` are the columns that hold a value which the question mentions, best first."""
        own = [0.0] * len(self._widths)
        matched: defaultdict[Place, float] = defaultdict(float)
        found = [self._matches(word) for word in words_of(question)]
        found += [
            {place: _VALUE * self._rarity(1) / math.sqrt(rank)}
            for rank, place in enumerate(dict.fromkeys(values), start=1)
        ]
        for matches in found:
            # A word counts once for a table, or a wide table would win every question.
            best: defaultdict[int, float] = defaultdict(float)
            for place, score in matches.items():
                matched[place] += score
                weight = _TABLE_NAME if place[1] == _THE_TABLE else 1
                best[place[0]] = max(best[place[0]], weight * score)
            for table, score in best.items():
                own[table] += score
        tables = [
            score + _NEIGHBOUR * max((own[other] for other in links if other != at), default=0)
            for at, (score, links) in enumerate(zip(own, self._joins.links, strict=True))
        ]
        return Scores(tables, matched, self._widths)

    def _find(self, word: str) -> dict[Place, float]:
        matches: dict[Place, float] = {}
        for other, shares in self._index.items():
            if likeness := _likeness(word, other):
                weight = likeness * self._rarity(len({table for table, _ in shares}))
                for place, share in shares.items():
                    matches[place] = max(matches.get(place, 0), weight * share)
        return matches

    def _rarity(self, tables: int) -> float:
        """A word that most tables have, such as `name`, tells little about which is meant."""
        return math.log(1 + len(self._widths) / tables)


def _likeness(asked: str, named: str) -> float:
    if asked == named:
        return 1
    short, long = sorted((asked, named), key=len)
    if not short.isalpha() or len(short) < _SHORTEST_PART - 1:
        return 0
    if len(short) < _SHORTEST_PART:  # Inside a word, as `age` is in `manager`, it would be chance.
        return _PARTIAL_WORD / 2 if long.startswith(short) or long.endswith(short) else 0
    # As in `countrylanguage`, and in `populous` for `population`.
    is_part = short in long or long.startswith(short[: _SHORTEST_PART + 1])
    return _PARTIAL_WORD if is_part else 0
