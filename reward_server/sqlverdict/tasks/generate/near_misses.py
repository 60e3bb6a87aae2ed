"""The wrong queries that are one slip away from a gold.

A task on which one of them gives gold's result would pay for that slip. Unlike a variant's mutants,
these must all be told apart on the real rows, so each of them changes what the query means.
"""

from collections.abc import Collection, Iterator
from enum import StrEnum

from sqlverdict.engines.sqlite.variants.mutants import end_of_test
from sqlverdict.sql.statement import without_comments
from sqlverdict.sql.tie_breaks import TOKEN


class Slip(StrEnum):
    BOUNDARY = "a boundary moved"
    FILTER = "a test left out"
    DISTINCT = "no DISTINCT"
    DIRECTION = "the other direction"
    OPERATOR = "another operator"
    ORDER = "no ORDER BY, or another LIMIT"


#: The first and the last token to replace, and the text for their place.
_Edit = tuple[Slip, int, int, str]

_SWAPS = {
    Slip.BOUNDARY: {">": [">="], ">=": [">"], "<": ["<="], "<=": ["<"]},
    Slip.DISTINCT: {"DISTINCT": [""]},
    Slip.DIRECTION: {"DESC": ["ASC"], "ASC": ["DESC"]},
    Slip.OPERATOR: {
        ">": ["<"],
        "<": [">"],
        ">=": ["<="],
        "<=": [">="],
        "OR": ["AND"],
        "INTERSECT": ["UNION", "EXCEPT"],
        "EXCEPT": ["UNION", "INTERSECT"],
        "UNION": ["INTERSECT"],
        "LEFT": [""],
    },
}
_FUNCTIONS = {"MAX": ["MIN"], "MIN": ["MAX"], "SUM": ["AVG"], "AVG": ["SUM", "MAX"]}
_OPENS_A_TEST = ("WHERE", "HAVING", "WHEN", "AND", "OR")
_CLAUSES = ("ON", "WHERE", "HAVING", "WHEN")


def near_misses(gold: str, slips: Collection[Slip] = frozenset(Slip)) -> dict[str, Slip]:
    sql = without_comments(gold)
    tokens = list(TOKEN.finditer(sql))
    texts = [token[0] for token in tokens]
    words = [text.upper() for text in texts]
    return {
        f"{sql[: tokens[first].start()]} {text} {sql[tokens[last].end() :]}": slip
        for slip, first, last, text in (*_of_words(texts, words), *_of_tests(texts, words))
        if slip in slips
    }


def _of_words(texts: list[str], words: list[str]) -> Iterator[_Edit]:
    depth = 0
    for at, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=False)):
        depth += (word == "(") - (word == ")")
        for slip, swaps in _SWAPS.items():
            # No row need lie exactly on an average.
            if slip is not Slip.BOUNDARY or "AVG" not in words[at + 2 : at + 4]:
                yield from ((slip, at, at, swap) for swap in swaps.get(word, ()))
        if following == "(":
            yield from ((Slip.OPERATOR, at, at, swap) for swap in _FUNCTIONS.get(word, ()))
        if word == "LIKE" and "%" in following:
            patterns = _other_patterns(texts[at + 1])
            yield from ((Slip.OPERATOR, at + 1, at + 1, other) for other in patterns)
        if word == "LIMIT" and following.isdecimal() and len(following) < 10:
            yield Slip.ORDER, at + 1, at + 1, str(int(following) + 1)
        if (word, following) == ("ORDER", "BY") and not depth:
            yield Slip.ORDER, at, [*words, "LIMIT"].index("LIMIT", at) - 1, ""


def _of_tests(texts: list[str], words: list[str]) -> Iterator[_Edit]:
    clause, in_range = "", False
    for at, word in enumerate(words):
        clause = word if word in _CLAUSES else clause
        if word == "AND" and in_range:
            in_range = False
        elif word in _OPENS_A_TEST and clause != "ON":  # A join's own test is no filter.
            yield from _of_test(texts, words, at + 1)
        in_range |= word == "BETWEEN"


def _of_test(texts: list[str], words: list[str], first: int) -> Iterator[_Edit]:
    last = end_of_test(words, first)
    if last < first:
        return
    is_either = words[first - 1] == "OR" or words[last + 1 : last + 2] == ["OR"]
    yield Slip.FILTER, first, last, "0" if is_either else "1"
    if words[last - 3 : last : 2] == ["BETWEEN", "AND"] and words[last - 4] != "NOT":
        value, low, high = " ".join(texts[first : last - 3]), texts[last - 2], texts[last]
        yield Slip.BOUNDARY, first, last, f"({value} > {low} AND {value} <= {high})"
        yield Slip.BOUNDARY, first, last, f"({value} >= {low} AND {value} < {high})"


def _other_patterns(pattern: str) -> list[str]:
    core = pattern[1:-1].strip("%")
    return [other for other in (f"'{core}'", f"'%{core}%'", f"'{core}%'") if other != pattern]
