"""The wrong queries that are one slip away from a gold.

A task on which one of them gives gold's result would pay for that slip. Unlike a variant's mutants,
these must all be told apart on the real rows, so each of them changes what the query means.
"""

from collections.abc import Iterator

from sqlverdict.engines.sqlite.variants.mutants import _TOKEN, _end_of_test
from sqlverdict.sql.statement import without_comments

#: The first and the last token to replace, and the text for their place.
_Edit = tuple[int, int, str]

_SWAPS = {
    ">": ("<",),
    "<": (">",),
    ">=": ("<=",),
    "<=": (">=",),
    "OR": ("AND",),
    "INTERSECT": ("UNION", "EXCEPT"),
    "EXCEPT": ("UNION", "INTERSECT"),
    "UNION": ("INTERSECT",),
    "DISTINCT": ("",),
    "DESC": ("ASC",),
    "ASC": ("DESC",),
    "LEFT": ("",),
}
_FUNCTIONS = {"MAX": ("MIN",), "MIN": ("MAX",), "SUM": ("AVG",), "AVG": ("SUM", "MAX")}
_BOUNDARIES = {">": ">=", ">=": ">", "<": "<=", "<=": "<"}
_OPENS_A_TEST = ("WHERE", "HAVING", "WHEN", "AND", "OR")
_CLAUSES = ("ON", "WHERE", "HAVING", "WHEN")


def near_misses(gold: str) -> list[str]:
    sql = without_comments(gold)
    tokens = list(_TOKEN.finditer(sql))
    texts = [token[0] for token in tokens]
    return [
        f"{sql[: tokens[first].start()]} {text} {sql[tokens[last].end() :]}"
        for first, last, text in dict.fromkeys(_edits(texts))
    ]


def _edits(texts: list[str]) -> Iterator[_Edit]:
    words = [text.upper() for text in texts]
    clause, depth, in_range = "", 0, False
    for at, word in enumerate(words):
        following = words[at + 1] if at + 1 < len(words) else ""
        depth += (word == "(") - (word == ")")
        clause = word if word in _CLAUSES else clause
        if (word, following) != ("LEFT", "(") and (word, following) != ("UNION", "ALL"):
            yield from ((at, at, swap) for swap in _SWAPS.get(word, ()))
        if following == "(":
            yield from ((at, at, swap) for swap in _FUNCTIONS.get(word, ()))
        # No row need lie exactly on an average.
        if word in _BOUNDARIES and "AVG" not in words[at + 2 : at + 4]:
            yield at, at, _BOUNDARIES[word]
        if word == "LIKE" and (pattern := texts[at + 1 : at + 2]) and "%" in pattern[0]:
            yield from ((at + 1, at + 1, other) for other in _other_patterns(pattern[0]))
        if word == "LIMIT" and following.isdecimal() and len(following) < 10:
            yield at + 1, at + 1, str(int(following) + 1)
        if (word, following) == ("ORDER", "BY") and not depth:
            yield at, words.index("LIMIT", at) - 1 if "LIMIT" in words[at:] else len(words) - 1, ""
        if word == "AND" and in_range:
            in_range = False
        elif word in _OPENS_A_TEST and clause != "ON":  # A join's own test is no filter.
            yield from _of_test(texts, words, at + 1)
        in_range |= word == "BETWEEN"


def _of_test(texts: list[str], words: list[str], first: int) -> Iterator[_Edit]:
    last = _end_of_test(words, first)
    if last < first:
        return
    is_either = words[first - 1] == "OR" or words[last + 1 : last + 2] == ["OR"]
    yield first, last, "0" if is_either else "1"
    if words[last - 3 : last : 2] == ["BETWEEN", "AND"] and words[last - 4] != "NOT":
        value, low, high = " ".join(texts[first : last - 3]), texts[last - 2], texts[last]
        yield first, last, f"({value} > {low} AND {value} <= {high})"
        yield first, last, f"({value} >= {low} AND {value} < {high})"


def _other_patterns(pattern: str) -> set[str]:
    core = pattern[1:-1].strip("%")
    return {f"'{core}'", f"'%{core}%'", f"'{core}%'"} - {pattern}
