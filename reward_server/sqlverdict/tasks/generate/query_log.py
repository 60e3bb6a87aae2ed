"""Reads a file of SQL statements, with the comments that say what they ask."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.sql.extraction.bare_sql import has_english, starts_as_sql
from sqlverdict.sql.statement import COMMENT, QUOTED, without_comments
from sqlverdict.tasks.formats.text import read_text, without_fence
from sqlverdict.tasks.generate.english import singular, words_of

_TOKEN = re.compile(rf"{COMMENT}|^#.*|{QUOTED}|\w+|\S", re.MULTILINE)
_READS = {"SELECT", "WITH", "VALUES"}
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "CREATE", "ALTER", "DROP", "MERGE", "TRUNCATE"}
_OTHERS = {"BEGIN", "COMMIT", "ROLLBACK", "PRAGMA", "EXPLAIN", "VACUUM", "ANALYZE", "SHOW", "USE"}
_STARTS = _READS | _WRITES | _OTHERS
# After one of these, a statement cannot have ended.
_GOES_ON = {"UNION", "ALL", "INTERSECT", "EXCEPT", "AS", "DO", "OR", "ON", "FOR", ",", "SELECT"}
_LABEL = re.compile(r"^(?:q(?:uestion|uery)?\s*\d*\s*[:.)]|\d+[.)])\s+", re.IGNORECASE)
# Whole lines that programs write, and notes to oneself.
_NOT_PROSE = re.compile(
    r"(?:\w+=\S+[, ]*)+|.*\d\d:\d\d:\d\d.*|[\w -]{1,20}:\s*\S+(?: ms| s| :\w+)?|query\s*#?\d+"
    r"|\(?\d+ rows?(?: returned| affected| in set.*)?\)?|.*\b\d[\d.]* ?ms|(?:todo|fixme|author:).*",
    re.IGNORECASE,
)
_COMMENTED_OUT = re.compile(r"(?:SELECT|FROM|WHERE|AND|OR|JOIN|GROUP|ORDER|LIMIT)\b.*|select .*;")
_SAY_NOTHING = {"select", "from", "where", "and", "or", "in", "on", "by", "as", "is", "not", "with"}


class LoggedQuery(NamedTuple):
    sql: str
    comment: str | None
    line: int


@dataclass
class QueryLog:
    queries: list[LoggedQuery] = field(default_factory=list)
    #: Statements that gave no task, by a phrase that says why, and the line of the first.
    skipped: Counter[str] = field(default_factory=Counter)
    first_lines: dict[str, int] = field(default_factory=dict)

    def skip(self, why: str, line: int) -> None:
        self.skipped[why] += 1
        self.first_lines.setdefault(why, line)


@dataclass
class _Statement:
    start: int
    end: int
    #: Its words outside parentheses, in capitals.
    words: list[str]
    #: Those directly above it.
    comments: list[str]
    #: A comment after its last word, on the same line.
    remark: str = ""

    @property
    def verb(self) -> str:
        """A WITH may lead to a write."""
        verbs = (word for word in self.words if word in _STARTS - {"WITH"})
        return next(verbs, "WITH") if self.words[0] == "WITH" else self.words[0]

    def awaits(self, word: str) -> bool:
        """Whether a line that starts with `word` is still part of it."""
        if self.words[-1] in _GOES_ON or self.words[-1] in ("EXPLAIN", "PLAN"):
            return True
        if self.verb == "WITH" or word == "VALUES" or (word == "REPLACE" and self.verb in _READS):
            return True
        has_rows = not {"VALUES", "SELECT"}.isdisjoint(self.words)
        return self.verb in ("INSERT", "REPLACE") and word in _READS and not has_rows

    @property
    def is_in_trigger(self) -> bool:
        return self.words[0] == "CREATE" and "TRIGGER" in self.words[:3] and self.words[-1] != "END"


def read_query_log(path: Path) -> QueryLog:
    text = without_fence(read_text(path))
    log, line, counted_to = QueryLog(), 1, 0
    for statement in _statements(path, text):
        line += text.count("\n", counted_to, statement.start)
        counted_to = statement.start
        if statement.verb in _READS | {"("}:
            sql = _on_one_line(text[statement.start : statement.end])
            log.queries.append(
                LoggedQuery(sql, _question(statement.comments or [statement.remark], sql), line)
            )
        else:
            log.skip("are writes" if statement.verb in _WRITES else "are not queries", line)
    if not log.queries:
        raise InputError(
            f"{path} holds no SELECT statement; a log is a text file of SQL statements alone, so "
            "remove any times or names that stand before them"
        )
    return log


def _statements(path: Path, text: str) -> list[_Statement]:
    """A statement ends at a semicolon, or where a line starts another."""
    found: list[_Statement] = []
    is_open, depth, last_end = False, 0, 0
    comments: list[str] = []
    for token in _TOKEN.finditer(text):
        word, gap = token[0].upper(), text[last_end : token.start()]
        last_end = token.end()
        if gap.count("\n") > 1:  # A blank line parts a heading from what follows.
            comments = []
        if word.startswith(("--", "/*")) or (word[0] == "#" and len(word) > 1):
            is_trailing = found and text.find("\n", found[-1].end, token.start()) < 0
            if not is_trailing:
                comments.append(token[0])
            else:
                found[-1].remark = token[0]
            continue
        if fault := _fault(word, text[last_end : last_end + 1]):
            raise _unreadable(path, text, token.start(), fault)
        if word == "GO" and "\n" in gap and text[last_end : last_end + 1] in "\n":
            word = ";"
        if word == ";" and found and "\n" in text[found[-1].end : token.start()]:
            found[-1].remark = ""  # It was inside the statement.
        if is_open and not found[-1].is_in_trigger:
            starts_anew = "\n" in gap and not depth and word in _STARTS
            is_open = word != ";" and not (starts_anew and not found[-1].awaits(word))
        if not is_open and word != ";":
            found.append(_Statement(token.start(), token.end(), [], comments))
            is_open, depth = True, 0
        if is_open:
            depth -= word == ")"
            found[-1].words += [word] * (depth <= 0)
            found[-1].end, found[-1].remark = token.end(), ""
            depth += word == "("
        comments = []
    if is_open and depth > 0:
        raise _unreadable(path, text, found[-1].start, "a bracket is never closed; close it")
    return found


def _unreadable(path: Path, text: str, at: int, why: str) -> InputError:
    line = text.count("\n", 0, at) + 1
    return InputError(f"{path}, line {line}: {why}")


def _on_one_line(sql: str) -> str:
    return re.sub(rf"({QUOTED})|\s+", lambda found: found[1] or " ", without_comments(sql)).strip()


def _question(comments: list[str], sql: str) -> str | None:
    """A comment that neither asks anything nor shares a word with its query is a remark."""
    lines = (line.strip(" \t-*=#/") for comment in comments for line in comment.splitlines())
    lines = (_LABEL.sub("", line) for line in lines if not _COMMENTED_OUT.fullmatch(line))
    text = " ".join(" ".join(line for line in lines if not _NOT_PROSE.fullmatch(line)).split())
    if starts_as_sql(text) and re.search(r"[*(=<>]", text) and not has_english(text):
        return None
    said, written = ({singular(word) for word in words_of(one)} for one in (text, sql))
    is_about_it = " " in text and bool(said & written - _SAY_NOTHING)
    return text if is_about_it or "?" in text or not text.isascii() else None


def _fault(word: str, following: str) -> str | None:
    """What would make the rest of the file part of one statement."""
    if word == "\x1b":
        return "it holds a terminal's colour codes; save it without them"
    if word[0] in "'\"`[" and (len(word) == 1 or word[-1] != word[0].replace("[", "]")):
        return "a quote is never closed; close or remove it"
    if word.endswith("\\'") and following.isalnum():
        return "SQLite has no \\' in text; write '' for a quote"
    return None
