"""Databases that are given as `.sql` scripts.

A child process runs a script into a new SQLite file, the only file that it can reach. That file is
kept in a cache folder, under a hash of the script's content.
"""

import contextlib
import errno
import hashlib
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import apsw
from cachetools import LRUCache

from sqlverdict.engines.cache_folders import cache_folders
from sqlverdict.engines.limits import BuildLimits
from sqlverdict.engines.shortages import (
    CURED_BY_RESTART,
    describe,
    is_shortage,
    raise_if_shortage,
    shortage_of,
)
from sqlverdict.engines.sqlite.build_process import BuildProcess, Order
from sqlverdict.engines.sqlite.connection import Snapshot, take_snapshot
from sqlverdict.errors import DatabaseError, ServiceError
from sqlverdict.sql.statement import COMMENT, QUOTED, skip_filler, statement_end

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
_PIECE = re.compile(rf"((?>'[^']*+')++)|({COMMENT})|{QUOTED}")

_DIGEST_CHARS = 16
DEFAULT_LIMITS = BuildLimits()
#: Versions of scripts that cannot be built, each with the reason. Plain tuples, to be marshalled.
Faults = Sequence[tuple[tuple[Any, ...], str]]

# Settings that bear on the content. The others tune the file or the whole process.
_PRAGMAS_OBEYED = frozenset(
    {
        "application_id",
        "case_sensitive_like",
        "defer_foreign_keys",
        "foreign_keys",
        "ignore_check_constraints",
        "legacy_alter_table",
        "recursive_triggers",
        "table_info",
        "user_version",
        "writable_schema",  # how a dump restores virtual tables
    }
)
_MACHINE_FAULTS = (apsw.CantOpenError, apsw.FullError, apsw.IOError, apsw.NoMemError)

log = logging.getLogger(__name__)


class ScriptError(DatabaseError):
    """The fault is in the script's text, so it stays until the script changes."""

    @classmethod
    def at(cls, script: Path, text: str, position: int, cause: str) -> "ScriptError":
        line = text.count("\n", 0, position) + 1
        return cls(f"{script}, line {line}: {cause}")


class NoCacheError(DatabaseError):
    """There is no folder to build in, which is no fault of the script."""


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
    except OSError as error:
        raise_if_shortage(error)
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


def run_script(script: Path, text: str, target: Path) -> None:
    """Into an empty file. Raises ScriptError, MemoryError, or OSError for the disk's faults."""
    try:
        # With no locks of SQLite's own, which on NFS would meet the one that marks a live draft.
        opened = apsw.Connection(str(target), apsw.SQLITE_OPEN_READWRITE, "unix-none")
        with contextlib.closing(opened) as connection:
            _run(script, text, connection)
    except apsw.NoMemError:
        raise MemoryError from None
    except apsw.FullError:
        raise shortage_of(errno.ENOSPC) from None
    except (apsw.CantOpenError, apsw.IOError) as error:
        raise OSError(errno.EIO, str(error)) from None


class _Guard:
    def __init__(self, connection: apsw.Connection) -> None:
        self.refusal: str | None = None
        # A draft that is cut short is thrown away, so it needs no journal on disk.
        connection.execute(
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; "
            "PRAGMA locking_mode = EXCLUSIVE"
        ).fetchall()
        # Older scripts put their text in double quotes.
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DDL, 1)
        connection.authorizer = self._authorize

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        if action == apsw.SQLITE_PRAGMA and second is not None:
            is_obeyed = (first or "").lower() in _PRAGMAS_OBEYED
            return apsw.SQLITE_OK if is_obeyed else apsw.SQLITE_IGNORE
        # VACUUM INTO attaches its target, and a plain VACUUM a scratch file with no name.
        if action == apsw.SQLITE_ATTACH and first != "":
            self.refusal = "ATTACH and VACUUM INTO would reach other files; remove the statement"
        elif action == apsw.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer"):
            self.refusal = f"{second}() is not allowed; remove it"
        return apsw.SQLITE_DENY if self.refusal else apsw.SQLITE_OK


def _run(script: Path, text: str, connection: apsw.Connection) -> None:
    guard = _Guard(connection)
    begun_at = 0
    for start, statement in statements(text):
        if statement.startswith("."):
            cause = f"{statement.split()[0][:40]} is not SQL but a command of the sqlite3 shell"
            raise ScriptError.at(script, text, start, f"{cause}; serve the file that it makes")
        if not connection.in_transaction:
            begun_at = start
        try:
            for _ in connection.execute(statement, can_cache=False):
                pass
        except (apsw.Error, UnicodeDecodeError) as error:
            if isinstance(error, _MACHINE_FAULTS):
                raise
            offset = max(getattr(error, "error_offset", 0), 0)
            start += len(statement.encode()[:offset].decode(errors="ignore"))
            cure = "mend the script, which must be for SQLite (one for PostgreSQL needs --postgres)"
            cause = guard.refusal or f"{_cause(error)}; {cure}"
            raise ScriptError.at(script, text, start, cause) from None
    if connection.in_transaction:
        cause = "this transaction has no COMMIT; is the file cut short?"
        raise ScriptError.at(script, text, begun_at, cause)
    if not connection.execute("SELECT count(*) FROM sqlite_schema").get:
        raise ScriptError(f"{script} creates no table; a database's script needs CREATE TABLE")


def _cause(error: Exception) -> str:
    if isinstance(error, apsw.BindingsError):
        return "a parameter has no value"
    # One line, though SQLite quotes the whole rest of the file for an unclosed string.
    return " ".join(str(error)[:200].split())


class Builds:
    """Follows scripts as they change, and reads or fails on each version only once."""

    def __init__(self, limits: BuildLimits = DEFAULT_LIMITS, faults: Faults = ()) -> None:
        """`faults` are those of another `Builds`, so that a slow failure is not repeated."""
        self._limits = limits
        self._outcomes: LRUCache[Snapshot, Path | str] = LRUCache(4096)
        self._outcomes.update((Snapshot(*version), fault) for version, fault in faults)
        self._process: BuildProcess | None = None

    def faults(self) -> Faults:
        return [(tuple(key), fault) for key, fault in self._outcomes.items() if type(fault) is str]

    @contextlib.contextmanager
    def in_one_process(self) -> Iterator[None]:
        try:
            with contextlib.closing(BuildProcess()) as self._process:
                yield
        finally:
            self._process = None

    def database(self, script: Path) -> Path:
        version = take_snapshot(script)
        outcome = self._outcomes.get(version)
        if outcome is None or (isinstance(outcome, Path) and not outcome.is_file()):
            try:
                outcome = build_database(script, self._limits, self._process)
                _drop_other_versions(outcome)
            except ScriptError as error:
                outcome = str(error)
            self._outcomes[version] = outcome
        if isinstance(outcome, str):
            raise ScriptError(outcome)
        return outcome


def build_database(
    script: Path, limits: BuildLimits = DEFAULT_LIMITS, process: BuildProcess | None = None
) -> Path:
    """The script as a SQLite file, built unless the cache has it.

    Raises DatabaseError for the script's faults and the cache's, and ServiceError for a shortage.
    """
    if process is None:
        with contextlib.closing(BuildProcess()) as own:
            return build_database(script, limits, own)
    try:
        with script.open("rb") as file:
            name = built_name(script, hashlib.file_digest(file, "sha256").hexdigest())
            allowed = limits.for_script(file.tell())
    except OSError as error:
        kind = ServiceError if is_shortage(error) else DatabaseError
        raise kind(f"{script} cannot be read: {describe(error)}") from None
    place = hashlib.sha256(os.fsencode(script.absolute())).hexdigest()[:_DIGEST_CHARS]
    failures: list[tuple[str, OSError]] = []
    try:
        for cache in cache_folders("databases"):
            try:
                if (cache / place / name).is_file():
                    return cache / place / name
                draft = cache / "drafts" / uuid.uuid4().hex
                return _build(process, Order(str(script), str(draft), str(cache / place), *allowed))
            except OSError as error:
                if isinstance(error, ChildProcessError) or error.errno in CURED_BY_RESTART:
                    raise ServiceError(f"{script} cannot be built: {describe(error)}") from None
                failures.append((f"{cache}: ", error))
                if isinstance(error, NotADirectoryError) and os.environ.get("XDG_CACHE_HOME"):
                    break  # a typo in the variable, which its owner will want to hear of
    except OSError as error:
        failures.append(("", error))
    causes = "; ".join(f"{where}{describe(failure)}" for where, failure in failures)
    kind = ServiceError if any(is_shortage(failure) for _, failure in failures) else NoCacheError
    raise kind(
        f"{script} cannot be built ({causes}); "
        "set XDG_CACHE_HOME to a writable folder with room, or pass a SQLite file with --db"
    )


def built_name(script: Path, sha256: str) -> Path:
    return Path(sha256[:_DIGEST_CHARS], f"{script.stem}.sqlite")


def _build(process: BuildProcess, order: Order) -> Path:
    Path(order.draft).parent.mkdir(parents=True, exist_ok=True)
    log.info("building a database from %s", order.script)
    report = process.build(order)
    if report.built:
        return Path(report.built)
    raise OSError(*report.error) if report.error else ScriptError(report.fault)


def _drop_other_versions(built: Path) -> None:
    for other in list(built.parent.parent.glob("*/*.sqlite")):
        if other != built:
            shutil.rmtree(other.parent, ignore_errors=True)
