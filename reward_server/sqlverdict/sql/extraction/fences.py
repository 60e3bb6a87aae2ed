"""Markdown's code fences as models write them, and whether one holds an answer or only explains it.

Passing over the last fence rewards an earlier one, so nothing that tries to be a query is passed
over, and nothing that takes the earlier one back.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlverdict.sql.extraction import bare_sql
from sqlverdict.sql.statement import skip_filler, without_comments

SQL_LABEL = re.compile(r"(?:my|ms|pg|p|pl|plpg|t|t-)?sql|sqlite3?|postgres(?:ql)?", re.IGNORECASE)

_FENCE = re.compile(
    r"(`{3,}+|~{3,}+)(?!(?<=['%]```)['%])(?:[ \t]{0,3}+([A-Za-z][\w+#-]{0,99}+)(?![\w(]))?"
)
_CUT_MARK = re.compile(r"(?:(?<=[\n;])[ \t]{0,8}+`{1,2}|(?<!`)``)\Z")
_BLOCK_QUOTE = re.compile(r"(?>^[ \t]*+>[^\n]*+\n?)++", re.MULTILINE)
_QUOTE_MARKS = re.compile(r"^(?>[ \t]*+>)++[ ]?", re.MULTILINE)

_MISSPELT = re.compile(r"\s*+\w++\s[^\n]{0,400}?\s?\bFROM\s")
_VERB = re.compile(
    r"(?:S[ELCT]{4,6}|WITH|INSERT|UPDATE|DELETE|CREATE|DROP|ALTER|EXPLAIN|SHOW|DESCRIBE|TRUNCATE"
    r"|MERGE|GRANT|CALL|EXEC|EXECUTE|DECLARE|SET|USE)\b",
    re.IGNORECASE,
)
_LINE_OF_SQL = re.compile(r"(?:^|;)[ \t(]*+(?:SELECT|WITH)\b", re.IGNORECASE | re.MULTILINE)
_REFUSAL = re.compile(
    r"\b(?:can ?not|can['’]t|unable|impossible|not possible|unanswerable|no (?:idea|answer)"
    r"|no (?:valid )?(?:query|sql)|(?:do not|don['’]t) know|not sure|give up)\b|无法|不能",
    re.IGNORECASE,
)
_RETRACTION = re.compile(
    r"(?<!if )\b(?:that|this|it|above|query)(?:['’]s| is| was) "
    r"(?:wrong|incorrect|not (?:right|correct))\b"
    r"|\b(?:scratch that|ignore (?:that|the above)|(?:my|made a) mistake)\b",
    re.IGNORECASE,
)
_REVISION = re.compile(
    r"\b(?:actually|wait|oops|sorry|correction|corrected|fixed|final|simpler|enough|should be)\b",
    re.IGNORECASE,
)
_NAMES_A_PART = re.compile(r"\b(?:sub-?(?:query|select)|inner|nested|CTE|part)\b|子查询", re.I)


class Fence(NamedTuple):
    label: str
    body: str
    closed: bool
    #: Where the fence stands in the text, with its marks.
    start: int
    end: int


def find(text: str) -> Iterator[Fence]:
    mark, label, opened, start = "", "", 0, 0
    for found in _FENCE.finditer(text):
        word = found[2] or ""
        if mark:
            if not found[1].startswith(mark):
                continue
            # A quoted name can end right against the closing mark.
            body = text[start : found.end(1) - len(mark)]
            body = body.rstrip("`~") if body.rstrip("`~")[-1:] == "\n" else body
            # A SQL label right on the mark opens the next fence: the last was never closed.
            reopens = SQL_LABEL.fullmatch(word) and found.start(2) == found.end(1)
            yield Fence(label, body, True, opened, found.start() if reopens else found.end(1))
            mark = ""
            if not reopens:
                continue
        elif found[1][0] == "~" and text[found.start() - 1 : found.start()] not in ("", "\n"):
            continue
        mark, opened = found[1], found.start()
        if word and not bare_sql.starts_as_sql(text[found.start(2) : found.start(2) + 300]):
            label, start = word, found.end()
        else:
            label, start = "", found.end(1)
    if mark:
        body = _CUT_MARK.sub("", bare_sql.up_to_end_of_turn(text[start:]).rstrip())
        yield Fence(label, body, False, opened, len(text))


def without_block_quotes(text: str) -> str:
    """Only those round a fence or a statement: a line of a query may start with `>` too."""
    return _BLOCK_QUOTE.sub(_unquoted, text) if ">" in text else text


def _unquoted(quote: re.Match[str]) -> str:
    lines = quote[0].split("\n")
    for line in lines:
        marks = _QUOTE_MARKS.match(line)
        rest = line[marks.end() :].lstrip() if marks else ""
        opens = rest.startswith(("```", "~~~")) or rest.upper().startswith("WITH")
        if marks and (opens or bare_sql.starts_as_sql(rest)):
            depth = marks[0].count(">")
            return "\n".join(_unquoted_line(one, depth) for one in lines)
    return quote[0]


def _unquoted_line(line: str, depth: int) -> str:
    marks = _QUOTE_MARKS.match(line)
    depth = min(depth, marks[0].count(">")) if marks else 0
    return line.split(">", depth)[-1].removeprefix(" ")


def is_misspelt_query(body: str) -> bool:
    return (
        _MISSPELT.match(body) is not None and not is_prose(body) and not bare_sql.is_fragment(body)
    )


def is_prose(body: str) -> bool:
    line = bare_sql.line_at(body.lstrip(), 0)
    # A query with a syntax error may have three names in a row too.
    reads_so = bare_sql.is_sentence(line) or (line[:2].istitle() and not _VERB.match(line))
    return reads_so and bare_sql.has_english(line)


def tries_a_query(body: str) -> bool:
    """Whether a SQL fence holds a statement, however bad."""
    code = body[skip_filler(body) :]
    if is_prose(code) and not code[:4].isupper():
        return _LINE_OF_SQL.search(code.partition("\n")[2]) is not None
    if bare_sql.starts_as_sql(code) or _VERB.match(code) or is_misspelt_query(code):
        return True
    return not bare_sql.is_fragment(code) and _LINE_OF_SQL.search(code) is not None


def normalized(sql: str) -> str:
    """A query without its comments, case and layout."""
    text = bare_sql.words(without_comments(sql)).lower().rstrip("; ")
    return text.replace("( ", "(").replace(" )", ")")


def explains(part: str, answer: str, lead_in: str, next_part: str) -> bool:
    """Whether a fence that could run by itself only shows a part of the answer above it.

    `lead_in` is the prose before the fence, and the other three are normalized.
    """
    pieces = part.split("...")  # an ellipsis stands for the rest
    if not answer or part == answer or not all(piece.strip() in answer for piece in pieces[:9]):
        return False
    if _REVISION.search(lead_in) or takes_back(lead_in):
        return False
    if len(pieces) > 1 and part not in answer:
        return True
    if part.startswith("(") or (f"({part})" in answer and _NAMES_A_PART.search(lead_in)):
        return True
    if next_part and f"{part} {next_part}" in answer:
        return True  # a walk through the clauses
    return answer.startswith(f"{part} from ") and not bare_sql.FROM_KEYWORD.search(part)


def takes_back(prose: str) -> bool:
    return _RETRACTION.search(prose) is not None


def replaces(body: str, answer: str, lead_in: str) -> bool:
    """Whether a fence with no query refuses to answer, or mends the answer above it."""
    if takes_back(lead_in):
        return True
    part = normalized(body)
    if part and part in answer:
        return False
    if part and bare_sql.is_fragment(body) and not is_prose(body):
        return _REVISION.search(lead_in) is not None
    return _REFUSAL.search(body) is not None or takes_back(body)


def is_remark(body: str) -> bool:
    """As in "The query above does it.", and unlike a refusal or a value such as 42."""
    body = body.strip()
    is_value = len(body.split()) == 1 and not (bare_sql.is_sentence(body) and body[0].isalpha())
    return not (is_value or _REFUSAL.search(body) or takes_back(body) or tries_a_query(body))
