"""Tells a bare SQL statement from the prose around it.

In doubt a statement goes on into the next line. A query that takes in prose is an error, but one
that is cut short may be rewarded for what the model did not write.
"""

import contextlib
import json
import re
from collections.abc import Iterator

from sqlverdict.sql.statement import COMMENT, QUOTED, first_statement, skip_filler

SENTENCE_ENDS = tuple(".!?:。！？：")
FROM_KEYWORD = re.compile(r"\bFROM\b", re.IGNORECASE)

_CLAUSES = (
    "FROM|WHERE|GROUP|ORDER|HAVING|LIMIT|OFFSET|WINDOW|UNION|INTERSECT|EXCEPT|JOIN|LEFT|RIGHT|FULL"
    "|INNER|OUTER|CROSS|NATURAL|ON|AND|OR"
)
# These also open English sentences, far more often than a line of SQL.
_INFIXES = (
    "AS|BY|WHEN|THEN|ELSE|END|ASC|DESC|NULLS|COLLATE|IN|NOT|IS|ISNULL|NOTNULL|LIKE|GLOB|REGEXP"
    "|MATCH|ESCAPE|BETWEEN|USING|OVER|FILTER|INDEXED"
)
_KEYWORD = re.compile(
    rf"{_CLAUSES}|{_INFIXES}|SELECT|DISTINCT|ALL|CASE|NULL|EXISTS|WITH|RECURSIVE|MATERIALIZED"
    "|VALUES|PARTITION|FIRST|LAST|ROWS|RANGE|GROUPS|UNBOUNDED|PRECEDING|FOLLOWING|CURRENT|ROW",
    re.IGNORECASE,
)
_CONTINUATION = re.compile(
    rf"(?P<clause>{_CLAUSES})\b|(?P<infix>{_INFIXES})\b|[,();]|\.(?=[A-Za-z_])"
    r"|(?P<operator>\|\||[-+/%&]|\*(?!\*)|!=|=(?!==)|>|<(?![/|]?\w++[>|]))",
    re.IGNORECASE,
)
# Matched against the text backwards, which spares a search.
_UNFINISHED = re.compile(
    r"[-,+*/%=<>|&]|(?:{})\b".format(
        "SELECT|DISTINCT|FROM|WHERE|GROUP|ORDER|BY|HAVING|LIMIT|OFFSET|UNION|ALL|INTERSECT|EXCEPT"
        "|JOIN|ON|USING|AND|OR|NOT|AS|CASE|WHEN|THEN|ELSE|IN|IS|LIKE|GLOB|BETWEEN|EXISTS|OVER"
        "|WINDOW|COLLATE|ESCAPE|NULLS|WITH|RECURSIVE|MATERIALIZED|VALUES"[::-1]
    ),
    re.IGNORECASE,
)
_FOREIGN_COMMENT = re.compile(rf"(?:#|//)[^\n]*+\n[ \t]*+(?:{_CLAUSES})\b")
_ALIAS_AND_CLAUSE = re.compile(
    rf"(?:\w++|{QUOTED})(?>\s++|{COMMENT})*+(?:;|,\s*+[\w(]|(?:{_CLAUSES}|USING|AS)\b)"
)
_HEADING = re.compile(r"#|\*\*|\w{1,20}+(?: \w{1,20}+)?[:：]|\|.*\|$|[•–—] |\d{1,2}[.)] ")
# A sentence with no full stop: a capital, then three plain words that do not read as SQL.
_PLAIN_WORDS = re.compile(
    r"(?!Select|With|Case)[A-Z][a-z']*+"
    r"(?: (?!(?:as|from|on|join|where|and|or|like|in|desc|asc)\b)[a-z']++\b){2}"
)
_TOKEN = re.compile(rf"{COMMENT}|(?P<name>\w++(?>['.]\w++)*+|{QUOTED})|\S")
_ENGLISH = re.compile(r"the|this|that|these|those|you|your|which|will|here|there|(?:it|that)'s")
_BULLET = re.compile(r"[-+*>]\s*+(?:\*\*|`[^`]*+`\s*+[-–—:(]\s?[A-Za-z]++ [a-z])")
_ITEM_WORDS = re.compile(
    r"[-+*>] ++(?:(?:[A-Z][a-z]++(?<=s)|It|We)"
    r"(?> (?!(?:as|from|and|or|where|end)\b)[a-z]++\b)++\.?$"
    r"|\S++ [a-z]++(?<=s) (?!from\b)(?<!\b[ai]s )[a-z]++\.?$)"
)

_NAME = r"""(?:[\w.]{1,128}+|["`\[][^"`\]\n]{1,128}+["`\]])"""
# Space and comments, bounded so that a search may try it at every word.
_GAP = r"(?>\s++|--[^\n]{0,1000}+|/\*(?>[^*]{1,1000}+|\*(?!/)){0,80}+\*/){0,200}+"
_CTE = (
    rf"{_NAME}{_GAP}(?:\((?>--[^\n]{{0,200}}+|[^()]){{1,400}}+\){_GAP})?"
    rf"AS{_GAP}(?:NOT\b{_GAP})?(?:MATERIALIZED{_GAP})?\("
)
_OPENING = re.compile(
    rf"""(?<![A-Za-z0-9_])(?:
        (?:EXPLAIN\b{_GAP}(?:QUERY\s++PLAN\b{_GAP})?)?
        (?:SELECT\b | WITH\b{_GAP}(?:RECURSIVE\b{_GAP})?{_CTE})
      | VALUES\s*+\( | (?:INSERT(?:\s++OR\s++[a-z]++)?|REPLACE)\s++INTO\b | DELETE\s++FROM\b
      | UPDATE\s++{_NAME}\s++SET\b | ATTACH\s++(?:DATABASE\b|') | PRAGMA\s++\w
      | (?:CREATE|DROP|ALTER)\s++(?:(?:TEMP|TEMPORARY|UNIQUE|VIRTUAL)\s++)?
        (?:TABLE|VIEW|INDEX|TRIGGER)\b
      | (?-i:VACUUM|ANALYZE|REINDEX|DETACH|BEGIN|COMMIT|ROLLBACK|SAVEPOINT)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_COMMENT_OR_OPENING = re.compile(
    rf"(?P<comment>(?:^|(?<=;))[ \t]*+(?:{COMMENT}))|{_OPENING.pattern}",
    _OPENING.flags | re.MULTILINE,
)
_END_OF_TURN = (
    r"<[|｜][\w▁ ]{1,40}+[|｜]>|</\w{1,20}+>|<(?:eos|pad|end_of_turn|turn\||seed:eos)>|\[/SQL\]"
    r"|\[\|endofturn\|\]|\[e~\["
)
_QUOTED_OR_END_OF_TURN = re.compile(rf"({_END_OF_TURN})|{QUOTED}|{COMMENT}")
_LANDMARK = re.compile(
    r"""(?=[`*<\['"/();\n.Ss-])(?:"""  # most characters fail here, at once
    rf"(?P<stop>```|\*\*|(?<=\n)``?\s*+\Z|{_END_OF_TURN})|{QUOTED}|[();]"
    rf"|(?P<gap>(?:\n|{COMMENT})(?>\s++|{COMMENT})*+)|(?P<select>\b(?i:SELECT)\b)"
    r"|(?P<full_stop>\.(?=\s++[A-Z][a-z' ])|(?<=[a-z])\.(?=[ \t\r]*+\n)))"
)
_BLANK_LINE = re.compile(r"\n[ \t\r]*+\n")
_LEADS_TO_SELECT = re.compile(r"WITH|INSERT|REPLACE|EXPLAIN", re.IGNORECASE)
_JSON_STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"?', re.DOTALL)
_LEAD_INS = ("", "\n", "\r", ":", "：", "`", ">", "*", "\ufeff")
# Bounds every look around a position, which keeps the search linear.
_REACH = 400
_QUOTATION_REACH = 2000


def is_sentence(line: str) -> bool:
    return line.endswith(SENTENCE_ENDS) and "--" not in line and ";" not in line


def has_english(line: str, longest_run: int = 2) -> bool:
    """Whether it has words that no query would: SQL puts at most a name and its alias in a row."""
    run = 0
    for token in _TOKEN.finditer(line):
        name = token["name"]
        if name and _ENGLISH.fullmatch(name.lower()):
            return True
        is_operand = name and not _KEYWORD.fullmatch(name)
        run = run + 1 if is_operand else int(token[0] == ")")
        if run > longest_run or token[0] in "，。：":
            return True
    return False


def is_fragment(body: str) -> bool:
    """As in `WHERE id = 1`. A query in brackets is not one."""
    return _CONTINUATION.match(body[skip_filler(body) :][:_REACH].lstrip("( \n")) is not None


def _goes_on(text: str, gap: re.Match[str], capitalises: bool) -> bool:
    """Whether a statement goes on after a line break, and any comments, at `gap`.

    `capitalises` says that the statement writes its keywords as in "Select".
    """
    before = text[max(0, gap.start() - _REACH) : gap.start()].rstrip()[-20:]
    if before.endswith(";"):
        return True
    after, line = text[gap.end() : gap.end() + _REACH], line_at(text, gap.end())
    has_blank_line = _BLANK_LINE.search(gap[0]) is not None
    if _UNFINISHED.match(before[::-1]):
        return not (is_sentence(line) and has_english(line))
    if found := _CONTINUATION.match(line):
        return not _only_looks_like_sql(found, line, capitalises)
    if not has_blank_line and _FOREIGN_COMMENT.match(after):
        return True
    if is_sentence(line) or _HEADING.match(line) or _PLAIN_WORDS.match(line):
        return False
    return not has_blank_line or bool(_ALIAS_AND_CLAUSE.match(after) and not has_english(line))


def _only_looks_like_sql(start: re.Match[str], line: str, capitalises: bool) -> bool:
    if " " not in line and not start[0].istitle():
        return False
    ends_sentence = is_sentence(line)
    if start["operator"]:
        return _is_list_item(line, ends_sentence)
    if not start[0].istitle():
        return (ends_sentence or line.endswith(".)") or start[0] == "(") and has_english(line)
    if start["infix"] and not capitalises:
        return ends_sentence or has_english(line) or not re.search(r"['\d(=<>]", line)
    if ends_sentence:
        # As in "Where id = 2." and "Order by name."
        is_sql = re.search(r"['\d=<>]|^\w++ [Bb]y ", line) and not has_english(line, 1)
        return not is_sql
    return has_english(line)


def _is_list_item(line: str, ends_sentence: bool) -> bool:
    """As in "- Counts the rows", and unlike "- MIN(price)"."""
    if _BULLET.match(line) or has_english(line, 1 if ends_sentence else 2):
        return True
    tokens = [token[0] for token in _TOKEN.finditer(line)]
    # "- Counts buyers" and "- COUNT(*) counts rows" could be SQL, with an alias or without a comma.
    return ":" in tokens or _ITEM_WORDS.match(line) is not None


def starts_as_sql(text: str) -> bool:
    return _OPENING.match(text, skip_filler(text)) is not None


def up_to_end_of_turn(sql: str) -> str:
    if "<" in sql or "[" in sql:
        for found in _QUOTED_OR_END_OF_TURN.finditer(sql):
            if found[1]:
                return sql[: found.start()]
    return sql


def without_closing_remark(sql: str) -> str:
    """Drops sentences after the statement, but never a second statement."""
    if not sql.rstrip().endswith(SENTENCE_ENDS):
        return sql
    end = len(first_statement(sql)) + 1
    if end > len(sql):
        end = _end_of_statement(sql, skip_filler(sql))
    rest = sql[end:].strip()
    return sql[:end] if is_sentence(rest) and bare_statement(rest) is None else sql


def bare_statement(text: str) -> str | None:
    """The last statement that looks whole, or else the last one."""
    best, best_words, best_rank = None, "", -1
    for statement, is_inline in _statements(text):
        ends_sentence = statement.endswith(SENTENCE_ENDS)
        statement = statement.rstrip(".。") if ends_sentence else statement
        said = words(statement)
        is_quotation = best is not None and said in best_words
        if is_inline and is_quotation:
            continue  # an explanation that quotes part of the answer
        whole = statement.endswith(";") or FROM_KEYWORD.search(statement) is not None
        in_doubt = (ends_sentence or not whole) and (is_quotation or has_english(said))
        whole = whole or not (in_doubt or is_inline)
        rank = whole + (not (ends_sentence and in_doubt)) * 2
        if rank >= best_rank:
            best, best_words, best_rank = statement, said, rank
    return best


def words(statement: str) -> str:
    """Its start, in a form in which a quotation can be looked for."""
    return " ".join(statement[:_QUOTATION_REACH].split())


def _statements(text: str) -> Iterator[tuple[str, bool]]:
    """Each statement, and whether it is a quotation that more text follows on its line."""
    position = 0
    pattern = _COMMENT_OR_OPENING if "--" in text or "/*" in text else _OPENING
    while opening := pattern.search(text, position):
        start, position = opening.span()
        if opening.lastgroup == "comment":
            continue
        lead_in = text[max(0, start - _REACH) : start].rstrip(" \t")[-1:]
        if lead_in == "`" and not text.endswith("```", 0, start):
            close = text.find("`", start)
            position = len(text) if close < 0 else close
            if text[opening.end() : position].strip():  # more than the keyword's name
                yield text[start:position].strip(), len(line_at(text, position + 1)) > 1
        elif _is_english(text, opening, lead_in):
            continue
        elif text[start - 1 : start] == '"' and (quoted := _JSON_STRING.match(text, start - 1)):
            position = quoted.end()
            statement = quoted[0].strip('"')
            with contextlib.suppress(ValueError):
                statement = json.loads(quoted[0], strict=False)
            if FROM_KEYWORD.search(statement):
                yield statement.strip(), len(line_at(text, position)) > 1
        else:
            position = _end_of_statement(text, start)
            yield text[start:position].strip(), False


def _is_english(text: str, opening: re.Match[str], lead_in: str) -> bool:
    """As in "Select the right table." or "I would use a SELECT here"."""
    start = opening.start()
    in_capitals = text[start : start + 4].isupper()
    line = line_at(text, start)
    if lead_in in _LEAD_INS:
        return not in_capitals and is_sentence(line)
    if line.endswith((":", "：")) or not in_capitals:
        return True
    if "FROM" in line and has_english(line.partition("FROM")[0]):
        return True
    return "FROM" not in (line if is_sentence(line) else text[start : start + _REACH])


def _end_of_statement(text: str, start: int) -> int:
    depth = 0
    # The SELECT that follows a WITH clause is not a second statement.
    awaits_body = _LEADS_TO_SELECT.match(text, start) is not None
    capitalises = text[start : start + 4].istitle()
    for landmark in _LANDMARK.finditer(text, start):
        mark = landmark[0]
        if landmark["stop"]:
            return landmark.start()
        if landmark["full_stop"]:
            return landmark.end()
        if mark == ";":
            # A statement straight after it is part of the same answer, which is then rejected.
            following = text[landmark.end() : landmark.end() + _REACH]
            following = following[skip_filler(following) :]
            opening = _OPENING.match(following)
            if not opening or _is_english(following, opening, ""):
                return landmark.end()
        elif mark in "()":
            depth += 1 if mark == "(" else -1
        elif landmark["select"]:
            awaits_body = awaits_body and depth > 0
        elif landmark["gap"] and "\n" in mark and depth <= 0:
            if awaits_body and _OPENING.match(text, landmark.end()):
                continue
            if not _goes_on(text, landmark, capitalises):
                return landmark.start()
    return len(text)


def line_at(text: str, start: int) -> str:
    return text[start : start + _REACH].partition("\n")[0].rstrip()
