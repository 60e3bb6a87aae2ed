"""A script's text, however it was saved, and its statements."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import apsw

from sqlverdict.errors import DatabaseError
from sqlverdict.verify.statement import COMMENT, QUOTED, skip_filler, statement_end

_SQLITE_HEADER = b"SQLite format 3\0"
# Every use of a database asks, and a short look nearly always settles it.
_BYTES_SEARCHED = (1 << 12, 1 << 20)
_NEW_TABLE = re.compile(rf"{QUOTED}|{COMMENT}|(\bCREATE\s+(?:\w+\s+)?TABLE\b)", re.IGNORECASE)
_TRIGGER = re.compile(r"CREATE\b.{0,200}?\bTRIGGER\b", re.IGNORECASE | re.DOTALL)
# Commands of the sqlite3 shell that only change what it prints.
_DISPLAY_COMMAND = re.compile(
    r"\.(?:bail|changes|echo|headers?|mode|nullvalue|print|schema|tables|timer|width)\b[^\n]*"
)
_DUMP_START = re.compile(r"PRAGMA foreign_keys=OFF;\s+BEGIN TRANSACTION;")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_PIECE = re.compile(rf"((?:'[^']*+')++)|({COMMENT})|{QUOTED}")


class ScriptError(DatabaseError):
    """The fault is in the script's text, so it stays until the script changes."""

    @classmethod
    def at(cls, script: Path, text: str, position: int, cause: str) -> "ScriptError":
        line = text.count("\n", 0, position) + 1
        return cls(f"{script}, line {line}: {cause}")


def is_script(path: Path) -> bool:
    """Some people name their SQLite files `x.sql`."""
    return path.suffix.lower() == ".sql" and _start_of(path, 16) != _SQLITE_HEADER


def creates_tables(script: Path) -> bool:
    """Tells a database from a file of queries, without running it."""
    for size in _BYTES_SEARCHED:
        start = _start_of(script, size)
        text = _with_plain_line_ends(start.decode(json.detect_encoding(start), "replace"))
        if any(found[1] for found in _NEW_TABLE.finditer(text)):
            return True
    return False


def decode(script: Path, content: bytes) -> str:
    encoding = json.detect_encoding(content)  # knows the marks, and UTF-16 without one
    try:
        text = content.decode(encoding, "surrogateescape" if "8" in encoding else "strict")
    except UnicodeDecodeError as error:
        text = content[: error.start].decode(encoding, "replace")
        cause = f"the text is not valid {encoding.upper()}; is the file cut short?"
        raise ScriptError.at(script, text, len(text), cause) from None
    text = _with_plain_line_ends(text).removesuffix("\x1a")
    if "\0" in text:
        cause = "it holds a NUL; give a SQL script or a SQLite file"
        raise ScriptError.at(script, text, text.index("\0"), cause)
    if not text.isascii() and _STRAY_BYTE.search(text):
        text = _without_stray_bytes(script, text)
    return text


def statements(text: str) -> Iterator[tuple[int, str]]:
    """Each with its position."""
    end = 0
    while (start := skip_filler(text, end)) < len(text):
        if command := _DISPLAY_COMMAND.match(text, start):
            end = command.end()
            continue
        end = statement_end(text, start)
        if _TRIGGER.match(text, start, end):
            while end < len(text) and not apsw.complete(text[start : end + 1]):
                end = statement_end(text, end + 1)
        yield start, text[start:end]


def _start_of(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def _with_plain_line_ends(text: str) -> str:
    """Where only some lines end in a carriage return, it may be part of a value."""
    if "\n" not in text:
        return text.replace("\r", "\n")
    return text.replace("\r\n", "\n") if text.count("\r\n") == text.count("\n") else text


def _without_stray_bytes(script: Path, text: str) -> str:
    """In a dump they are the database's own bytes. Elsewhere they mean an unknown encoding."""
    is_dump = _DUMP_START.match(text, skip_filler(text))

    def mend(piece: re.Match[str]) -> str:
        string, comment = piece.groups()
        if comment:
            return _STRAY_BYTE.sub("?", comment)
        if is_dump and string and _STRAY_BYTE.search(string):
            value = string[1:-1].replace("''", "'").encode(errors="surrogateescape")
            return f"(CAST(x'{value.hex()}' AS TEXT))" + "\n" * string.count("\n")
        return piece[0]

    text = _PIECE.sub(mend, text)
    if stray := _STRAY_BYTE.search(text):
        raise ScriptError.at(script, text, stray.start(), "the text is not UTF-8; save it as UTF-8")
    return text
