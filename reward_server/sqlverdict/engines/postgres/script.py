"""Splits a dump into statements as psql would. psql is not used, as it obeys `\\!` and `\\copy`."""

import mmap
import re
from collections.abc import Iterator
from typing import NamedTuple

Text = bytes | mmap.mmap

_FILLER = re.compile(rb"(?>[\s;]++|--[^\n]*+)*+")
_COMMENT_MARK = re.compile(rb"/\*|\*/")
_WORD = rb"[\w\x80-\xff][\w$\x80-\xff]*+"
_DOLLAR_TAG = re.compile(rb"\$(?:[A-Za-z_\x80-\xff][\w\x80-\xff]*+)?\$")
_ESCAPED = rb"'(?>[^'\\]++|\\.|'')*+'"


def _passing(string: bytes) -> re.Pattern[bytes]:
    """All up to a semicolon, a block comment, a dollar, a backslash or a quote that stays open."""
    return re.compile(
        rb"""(?>[eE]%s|%s|[^;'"$/\\\w\x80-\xff-]++|%s|"[^"]*+"|--[^\n]*+|/(?!\*)|-)*+"""
        % (_ESCAPED, _WORD, string),
        re.DOTALL,
    )


_PASSING = {True: _passing(rb"'[^']*+'"), False: _passing(_ESCAPED)}
_CONFORMING = re.compile(rb"SET\s+standard_conforming_strings\s*(?:=|TO)\s*'?(\w+)", re.I)
# These may hold semicolons of their own: a rule in parentheses, a function up to its END.
_NESTING = re.compile(rb"CREATE\s+(?:OR\s+REPLACE\s+)?(?:RULE|FUNCTION|PROCEDURE)\b", re.I)
_NESTING_PIECE = re.compile(
    rb"""'[^']*+'|"[^"]*+"|--[^\n]*+|/\*.*?\*/|(\$\w*\$).*?\1"""
    rb"|(\(|\bBEGIN\s+ATOMIC\b|\bCASE\b)|(\)|\bEND\b)",
    re.DOTALL | re.IGNORECASE,
)
_COPY = re.compile(rb"COPY\b.*\bFROM\s+STDIN\b", re.IGNORECASE | re.DOTALL)
_END_OF_ROWS = re.compile(rb"\n\\\.\r?(?:\n|\Z)")
_LINE = re.compile(rb"[^\n]*+")
_CHUNK_BYTES = 1 << 20


class Statement(NamedTuple):
    start: int
    #: A command of psql's begins with a backslash.
    sql: bytes
    #: Where the rows of a COPY lie.
    rows: range | None = None


class CutShortError(Exception):
    def __init__(self, position: int, what: str) -> None:
        super().__init__(f"{what} never ends; is the file cut short?")
        self.position = position


def statements(text: Text) -> Iterator[Statement]:
    """Raises CutShortError."""
    at, is_conforming = 0, True
    while (start := _past_filler(text, at)) < len(text):
        if text[start : start + 1] == b"\\":
            at = _end_of(_LINE, text, start)
            yield Statement(start, text[start:at].strip())
            continue
        at = _statement_end(text, start, start, is_conforming)
        while _NESTING.match(text, start) and _is_open(text[start:at]) and at < len(text):
            at = _statement_end(text, start, at + 1, is_conforming)
        sql, rows = text[start:at], None
        if setting := _CONFORMING.match(sql):
            is_conforming = setting[1].lower() != b"off"
        if _COPY.match(sql):
            line_end = _end_of(_LINE, text, at)
            if not (end := _END_OF_ROWS.search(text, line_end)):
                raise CutShortError(start, "this COPY")
            rows, at = range(line_end + 1, end.start() + 1), end.end()
        yield Statement(start, sql, rows)


def chunks(text: Text, part: range) -> Iterator[bytes]:
    return (text[at : min(at + _CHUNK_BYTES, part.stop)] for at in part[::_CHUNK_BYTES])


def line_at(text: Text, position: int) -> int:
    return 1 + sum(chunk.count(b"\n") for chunk in chunks(text, range(position)))


def _statement_end(text: Text, start: int, at: int, is_conforming: bool) -> int:
    while True:
        at = _end_of(_PASSING[is_conforming], text, at)
        following = text[at : at + 1]
        if following in (b"", b";", b"\\"):
            return at
        if following in b"'\"":
            raise CutShortError(start, "a quote in this statement")
        if tag := _DOLLAR_TAG.match(text, at):
            if (closing := text.find(tag[0], tag.end())) < 0:
                raise CutShortError(start, "a quote in this statement")
            at = closing + len(tag[0])
        else:
            at = _past_comment(text, at) if following == b"/" else at + 1


def _is_open(sql: bytes) -> bool:
    return sum(bool(piece[2]) - bool(piece[3]) for piece in _NESTING_PIECE.finditer(sql)) > 0


def _past_filler(text: Text, at: int) -> int:
    while text[(at := _end_of(_FILLER, text, at)) : at + 2] == b"/*":
        at = _past_comment(text, at)
    return at


def _past_comment(text: Text, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == b"/*" else -1
        if not depth:
            return mark.end()
    raise CutShortError(start, "this comment")


def _end_of(pattern: re.Pattern[bytes], text: Text, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
