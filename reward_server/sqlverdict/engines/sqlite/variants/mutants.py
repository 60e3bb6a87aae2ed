"""Edits of a query's tokens: mutants, which mean something else, and rephrasings, which should not.

A variant is worth keeping if it tells gold from a mutant: it then holds a row on the boundary, or a
row that only one filter excludes. An edit that breaks the query does no harm. A rephrasing makes
SQLite's free choices another way. If gold's rows then change, it is ambiguous on that variant.
"""

from collections.abc import Collection, Iterator, Sequence

from sqlverdict.engines.sqlite.variants.analysis import Analysis
from sqlverdict.sql.statement import quote_name, without_comments
from sqlverdict.sql.tie_breaks import TOKEN, with_inner_ties_broken, with_insertions

_MOST = 80
_SWAPS = {
    ">": (">=", "="),
    ">=": (">", "="),
    "<": ("<=", "="),
    "<=": ("<", "="),
    "!=": ("<", ">"),
    "<>": ("<", ">"),
    "AND": ("OR",),
    "OR": ("AND",),
    "INTERSECT": ("UNION", "EXCEPT"),
    "EXCEPT": ("UNION", "INTERSECT"),
    "UNION": ("UNION ALL", "EXCEPT"),
    "MAX": ("MIN",),
    "MIN": ("MAX",),
    "SUM": ("MAX", "AVG", "COUNT"),
    "AVG": ("MAX", "SUM"),
    "RANK": ("ROW_NUMBER", "DENSE_RANK"),
    "DENSE_RANK": ("RANK",),
    "DISTINCT": ("",),
    "DESC": ("",),
    "LEFT": ("",),
    "LIKE": ("=",),
}
_OPENS_A_TEST = {"WHERE", "HAVING", "AND", "OR"}
_ENDS_A_TEST = {"AND", "OR", "GROUP", "ORDER", "LIMIT", "HAVING", "WHERE", "JOIN", "LEFT", "INNER"}
_ENDS_A_TEST |= {"UNION", "INTERSECT", "EXCEPT", "THEN", ")"}


def mutants_of(query: str, countable: Sequence[str] = ()) -> list[str]:
    """`countable` are columns whose distinct values one could count in place of rows."""
    sql = without_comments(query)
    tokens = list(TOKEN.finditer(sql))
    words = [token[0].upper() for token in tokens]
    edits = dict.fromkeys(_edits(words, countable))
    return [
        f"{sql[: tokens[first].start()]} {text} {sql[tokens[last].end() :]}"
        for first, last, text in list(edits)[:: 1 + len(edits) // _MOST]
    ]


def _edits(words: list[str], countable: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    for at, word in enumerate(words):
        following = words[at + 1] if at + 1 < len(words) else ""
        # Of two totals that draw, either may be called the greater.
        if not (word[0] in "<>" and following in ("SUM", "COUNT")):
            yield from ((at, at, swap) for swap in _SWAPS.get(word, ()))
        count_call = words[at : at + 7] if (word, following) == ("COUNT", "(") else []
        if ")" in count_call and count_call[2] != "*":
            yield at + 2, words.index(")", at) - 1, "*"
        if word == "COUNT" and words[at + 3 : at + 4] == [")"] and "GROUP" in words[:at]:
            yield from ((at + 2, at + 2, f"DISTINCT {column}") for column in countable)
        if word[0].isdecimal() and word.replace(".", "").isdecimal() and len(word) < 18:
            number = float(word) if "." in word else int(word)
            yield from ((at, at, str(number + step)) for step in (1, -1) if number + step)
        elif word == "=" and following[:1] in tuple("0123456789'\"("):
            yield from ((at, at, swap) for swap in (">=", "<="))
        elif word == "(" and words[at - 1] in ("COUNT", "SUM", "AVG"):
            if following not in ("*", "DISTINCT"):
                yield at, at, "(DISTINCT"
        elif word == "SELECT" and following != "DISTINCT" and not at:
            yield at, at, "SELECT DISTINCT"
        if word in _OPENS_A_TEST and (last := end_of_test(words, at + 1)) > at:
            yield from ((at + 1, last, constant) for constant in ("1", "0"))


def end_of_test(words: list[str], first: int) -> int:
    depth, in_between = 0, False
    for at in range(first, len(words)):
        word = words[at]
        if depth == 0 and word in _ENDS_A_TEST:
            if not (in_between and word == "AND"):
                return at - 1
            in_between = False
        in_between |= depth == 0 and word == "BETWEEN"
        depth += (word == "(") - (word == ")")
    return len(words) - 1


def rephrasings_of(query: str, analysis: Analysis) -> list[str]:
    rephrasings = with_inner_ties_broken(query) + with_rounding_nudged(query)
    if analysis.leaves_choices:
        names = dict.fromkeys(analysis.tables + analysis.views)
        rephrasings += with_rows_shuffled(query, names) + without_a_tied_extreme(query)
    return rephrasings


def with_rounding_nudged(query: str) -> list[str]:
    """A value halfway between two goes to either, by the noise of how it was computed."""
    sql = without_comments(query)
    starts: list[int | None] = []
    arguments, previous = [], ""
    for token in TOKEN.finditer(sql):
        if token[0] == "(":
            starts.append(token.end() if previous == "ROUND" else None)
        elif token[0] in ",)" and starts:
            if (start := starts[-1]) is not None:
                arguments += [(start, "("), (token.start(), ") {} 1e-7")]
            starts[-1:] = [None] * (token[0] == ",")
        previous = token[0].upper()
    return with_insertions(sql, arguments, "+-")


def ranking_subqueries(query: str) -> list[str]:
    """The text of each subquery that sorts its rows and cuts them, with the CTEs before it."""
    sql = without_comments(query)
    opened: list[tuple[int, set[str]]] = [(0, set())]
    found, ctes_end = [], 0
    for token in TOKEN.finditer(sql):
        word = token[0].upper()
        if word == "(":
            opened.append((token.end(), set()))
        elif word == ")" and len(opened) > 1:
            start, words = opened.pop()
            if {"ORDER", "LIMIT"} <= words:
                found.append(f"{sql[:ctes_end]} {sql[start : token.start()]}")
            if len(opened) == 1 and "WITH" in opened[0][1] and "SELECT" not in opened[0][1]:
                ctes_end = token.end() if "SELECT" in words else ctes_end
        else:
            opened[-1][1].add(word)
    return found


def with_rows_shuffled(query: str, names: Collection[str]) -> list[str]:
    """The query on the same rows in other orders, which moves what SQLite is free to choose."""
    shuffled = []
    for order in ("-row_number() OVER ()", *(f"row_number() OVER () * {n} % 23" for n in (9, 16))):
        shadows = ", ".join(
            f"{name} AS MATERIALIZED (SELECT * FROM main.{name} ORDER BY {order})"
            for name in map(quote_name, names)
        )
        shuffled.append(f"WITH {shadows} SELECT * FROM ({without_comments(query)})")
    return shuffled


def without_a_tied_extreme(query: str) -> list[str]:
    """`SELECT name, max(x) FROM ...` with no row if several rows share that x."""
    sql = without_comments(query)
    depth, outer = 0, []
    for token in TOKEN.finditer(sql):
        depth -= token[0] == ")"
        outer += [token] * (depth == 0)
        depth += token[0] == "("
    words = [token[0].upper() for token in outer]
    if "FROM" not in words or "GROUP" in words:
        return []
    source = words.index("FROM")
    calls = [at for at in range(source) if words[at : at + 2] in (["MIN", "("], ["MAX", "("])]
    if len(calls) != 1:
        return []
    (at,) = calls
    key = sql[outer[at + 1].start() : outer[at + 2].end()]
    direction = "DESC" if words[at] == "MAX" else "ASC"
    tied = (
        f"SELECT count(*) > 1 {sql[outer[source].start() :]} "
        f"GROUP BY {key} HAVING {key} NOTNULL ORDER BY {key} {direction} LIMIT 1"
    )
    return [f"SELECT * FROM ({sql}) WHERE ({tied}) IS NOT TRUE"]
