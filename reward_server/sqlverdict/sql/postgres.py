"""PostgreSQL's text, where it is not SQLite's: strings, comments, names and the clock."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

_LETTER = r"A-Za-z_\x80-\U0010ffff"
# An unclosed string runs to the end of the text, which the server then refuses.
_PIECE = re.compile(
    rf"""(?<![{_LETTER}0-9$])(?:[eE]'(?>[^'\\]++|\\.|'')*+'?|\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$)"""
    r"""|'[^']*+'?|"[^"]*+"?|--[^\n\r]*+|/\*""",
    re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_WORD = re.compile(r'"([^"]+)"|([\w$]+)')
_CALL = re.compile(r'(?:"([^"]++)"|(?<![\w$])([\w$]++))\s*+\(\s*+')
_PLAIN_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_MAY_READ_CLOCK = re.compile(r"(?i)now|today|tomorrow|yesterday|current_|localtime|_timestamp|age")
_CLOCK_CALL = re.compile(
    r"\b(?:current_(?:date|time|timestamp)|localtime(?:stamp)?)\b"
    r"|\b(?:now|transaction_timestamp)\s*\(",
    re.IGNORECASE,
)
_AGE_OR_MARK = re.compile(r"(?i)\bage\s*+\(|[(),]")
_CLOCK_WORD = re.compile(r"(?i)'\s*(?:now|today|tomorrow|yesterday)(?:\s[\d\s:.]*)?'")
#: Those that cannot name a column unless they are quoted.
RESERVED = frozenset(
    """all analyse analyze and any array as asc asymmetric authorization binary both case cast check
    collate collation column concurrently constraint create cross current_catalog current_date
    current_role current_schema current_time current_timestamp current_user default deferrable desc
    distinct do else end except false fetch for foreign freeze from full grant group having ilike in
    initially inner intersect into is isnull join lateral leading left like limit localtime
    localtimestamp natural not notnull null offset on only or order outer overlaps placing primary
    references returning right select session_user similar some symmetric system_user table
    tablesample then to trailing true union unique user using variadic verbose when where window
    with""".split()  # noqa: SIM905
)


def _pieces(sql: str) -> Iterator[tuple[int, int, bool]]:
    """Where each string, quoted name and comment begins and ends, and whether it is a comment."""
    at = 0
    while found := _PIECE.search(sql, at):
        at = found.end()
        if found[0] == "/*":
            at = _comment_end(sql, found.start())
        elif found[0][0] == "$":
            closing = sql.find(found[0], at)
            at = len(sql) if closing < 0 else closing + len(found[0])
        yield found.start(), at, found[0][0] in "-/"


def _comment_end(sql: str, start: int) -> int:
    """Comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)


def masked(sql: str) -> str:
    """As long as `sql`, with spaces for each comment and quotes for all that is quoted."""
    parts, at = [], 0
    for start, end, is_comment in _pieces(sql):
        parts += [sql[at:start], (" " if is_comment else "'") * (end - start)]
        at = end
    return "".join(parts) + sql[at:]


def without_comments(sql: str) -> str:
    parts, at = [], 0
    for start, end, is_comment in _pieces(sql):
        if is_comment:
            parts += [sql[at:start], " "]
            at = end
    return "".join(parts) + sql[at:]


def with_argument(sql: str, functions: Collection[str], argument: str) -> str:
    """With one more argument in each call of these functions, which are given in lower case."""

    def edited(call: re.Match[str]) -> str:
        if (call[1] or call[2]).lower() not in functions:
            return call[0]
        return call[0] + argument + ("" if call.string.startswith(")", call.end()) else ", ")

    return _CALL.sub(edited, without_comments(sql)) if mentions(sql, functions) else sql


def mentions(sql: str, names: Collection[str]) -> bool:
    """Whether any of these, given in lower case, stands anywhere in the text."""
    return bool(names) and any((a or b) in names for a, b in _WORD.findall(sql.lower()))


@lru_cache(maxsize=16)  # a gold query's items come together
def reads_clock(sql: str) -> bool:
    if not _MAY_READ_CLOCK.search(sql):
        return False
    code = masked(sql)
    if _CLOCK_CALL.search(code) or _has_age_of_one_date(code):
        return True
    return any(_CLOCK_WORD.fullmatch(sql, start, end) for start, end, _ in _pieces(sql))


def _has_age_of_one_date(code: str) -> bool:
    #: For each open parenthesis, whether it is age()'s and has had no comma yet.
    opened = [False]
    for mark in _AGE_OR_MARK.findall(code):
        if mark == ",":
            opened[-1] = False
        elif mark != ")":
            opened.append(mark != "(")
        elif len(opened) > 1 and opened.pop():
            return True
    return False


def spell_name(name: str) -> str:
    """As a query has to spell it. Capitals are kept only in quotes."""
    if _PLAIN_NAME.fullmatch(name) and name not in RESERVED:
        return name
    return '"' + name.replace('"', '""') + '"'


def spell_table(name: str) -> str:
    """A schema's listing gives a table that needs its own schema named as a query spells it."""
    return name if "." in name or '"' in name else spell_name(name)
