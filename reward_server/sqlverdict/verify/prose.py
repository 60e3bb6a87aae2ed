"""Tells a bare SQL statement from the prose around it."""

import contextlib
import json
import re
from collections.abc import Iterator

from sqlverdict.verify.statement import COMMENT, QUOTED, first_statement, skip_filler

_NAME = r"""(?:[\w.]{1,128}+|["`\[][^"`\]\n]{1,128}+["`\]])"""
_CTE = rf"{_NAME}\s*+(?:\([^()]{{1,400}}+\)\s*+)?AS\s*+(?:NOT\s++)?(?:MATERIALIZED\s*+)?\("
_OPENING = re.compile(
    rf"""(?<![A-Za-z0-9_])(?:
        (?:EXPLAIN\s++(?:QUERY\s++PLAN\s++)?)?SELECT\b | WITH\s++(?:RECURSIVE\s++)?{_CTE}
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
_END_OF_TURN = r"<[|｜][\w▁ ]{1,40}+[|｜]>|</\w{1,20}+>|<(?:eos|pad|end_of_turn)>|\[/SQL\]"
_QUOTED_OR_END_OF_TURN = re.compile(rf"({_END_OF_TURN})|{QUOTED}|{COMMENT}")
_LANDMARK = re.compile(
    r"""(?=[`*<\['"/();\n.-])(?:"""  # most characters fail here, at once
    rf"(?P<stop>```|\*\*|{_END_OF_TURN})|{QUOTED}|{COMMENT}|[();]|\n\s*+"
    r"|(?P<full_stop>\.(?=\s++[A-Z][a-z' ])|(?<=[a-z])\.(?=[ \t\r]*+\n)))"
)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_CLAUSE = re.compile(
    r"(?:FROM|WHERE|GROUP|ORDER|HAVING|LIMIT|OFFSET|WINDOW|UNION|INTERSECT|EXCEPT|JOIN|LEFT|RIGHT"
    r"|FULL|INNER|CROSS|NATURAL|ON|AND|OR)\b|[,();]|--|/\*",
    re.IGNORECASE,
)
_UNFINISHED = re.compile(
    r"(?:,|\b(?:SELECT|DISTINCT|FROM|WHERE|BY|UNION|ALL|INTERSECT|EXCEPT|JOIN|ON|AND|OR))\s*+$",
    re.IGNORECASE,
)
_HEADING = re.compile(r"#|\*\*|- [A-Z`*]|\w{1,20}+(?: \w{1,20}+)?[:：]")
# A sentence with no full stop: a capital, then three plain words that do not read as SQL.
_PLAIN_WORDS = re.compile(
    r"(?!Select|With|Case|When|Then|Else|End|Not|Between)[A-Z][a-z']*+"
    r"(?: (?!(?:as|from|on|join|where|and|or|like|in|desc|asc)\b)[a-z']++\b){2}"
)
_FROM = re.compile(r"\bFROM\b", re.IGNORECASE)
_SENTENCE_ENDS = tuple(".!?:。！？：")
_LEAD_INS = ("", "\n", "\r", ":", "：", "`", ">", "*", "\ufeff")
# Bounds every look around a position, which keeps the search linear.
_REACH = 400
_QUOTATION_REACH = 1000


def starts_as_sql(text: str) -> bool:
    return _OPENING.match(text, skip_filler(text)) is not None


def up_to_end_of_turn(sql: str) -> str:
    if "<" in sql or "[/" in sql:
        for found in _QUOTED_OR_END_OF_TURN.finditer(sql):
            if found[1]:
                return sql[: found.start()]
    return sql


def without_closing_remark(sql: str) -> str:
    """Drops sentences after the semicolon, but never a second statement."""
    if not sql.rstrip().endswith(_SENTENCE_ENDS):
        return sql
    end = len(first_statement(sql)) + 1
    rest = sql[end:].strip()
    return sql[:end] if _is_sentence(rest) and bare_statement(rest) is None else sql


def bare_statement(text: str) -> str | None:
    """The last statement that looks whole, or else the last one."""
    best, best_rank = None, -1
    for statement, is_inline in _statements(text):
        if is_inline and best and _words(statement) in _words(best):
            continue  # an explanation that quotes part of the answer
        is_sentence = statement.endswith(_SENTENCE_ENDS)
        whole = statement.endswith(";") or _FROM.search(statement) is not None
        rank = whole + (not is_sentence) * 2
        if rank >= best_rank:
            best, best_rank = statement.rstrip(".。") if is_sentence else statement, rank
    return best


def _words(statement: str) -> str:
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
                yield text[start:position].strip(), len(_line_at(text, position + 1)) > 1
        elif _is_english(text, opening, lead_in):
            continue
        elif text[start - 1 : start] == '"' and (quoted := _JSON_STRING.match(text, start - 1)):
            position = quoted.end()
            statement = quoted[0].strip('"')
            with contextlib.suppress(ValueError):
                statement = json.loads(quoted[0], strict=False)
            if _FROM.search(statement):
                yield statement.strip(), len(_line_at(text, position)) > 1
        else:
            position = _end_of_statement(text, start)
            yield text[start:position].strip(), False


def _is_english(text: str, opening: re.Match[str], lead_in: str) -> bool:
    """As in "Select the right table." or "I would use a SELECT here"."""
    start = opening.start()
    in_capitals = text[start : start + 4].isupper()
    line = _line_at(text, start)
    if lead_in in _LEAD_INS:
        return not in_capitals and _is_sentence(line)
    if line.endswith((":", "：")) or not in_capitals:
        return True
    return "FROM" not in (line if _is_sentence(line) else text[start : start + _REACH])


def _end_of_statement(text: str, start: int) -> int:
    depth = 0
    # The SELECT that follows a WITH clause is not a second statement.
    awaits_body = text[start : start + 4].upper() == "WITH"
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
        elif mark[0] == "\n" and depth <= 0:
            if awaits_body and _OPENING.match(text, landmark.end()):
                awaits_body = False
            elif _leaves_sql(text, landmark):
                return landmark.start()
    return len(text)


def _leaves_sql(text: str, line_break: re.Match[str]) -> bool:
    line = _line_at(text, line_break.end())
    before = text[max(0, line_break.start() - 20) : line_break.start()]
    if _UNFINISHED.search(before) or before.rstrip().endswith(";"):
        return False
    clause = _CLAUSE.match(line)
    if clause and not (clause[0].istitle() and _is_sentence(line)):
        return False
    is_prose = _is_sentence(line) or _HEADING.match(line) or _PLAIN_WORDS.match(line)
    return line_break[0].count("\n") > 1 or bool(is_prose)


def _line_at(text: str, start: int) -> str:
    return text[start : start + _REACH].partition("\n")[0].rstrip()


def _is_sentence(line: str) -> bool:
    return line.endswith(_SENTENCE_ENDS) and "--" not in line and ";" not in line
