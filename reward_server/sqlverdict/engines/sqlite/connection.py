"""A SQLite file at one moment, and a connection to it that can only read, with a pinned clock."""

import contextlib
import errno
import os
import re
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from weakref import WeakValueDictionary

import apsw
from cachetools import TTLCache

from sqlverdict.answer import QueryError
from sqlverdict.engines.limits import MEGABYTE, Limits
from sqlverdict.engines.shortages import raise_if_shortage, shortage_of
from sqlverdict.engines.sqlite.heap import raise_if_starved
from sqlverdict.errors import DatabaseError
from sqlverdict.sql.statement import quote_name
from sqlverdict.verdict import Cause, Status

# File times move in ticks, so a second write in the same tick would go unseen.
_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_000_000_000

KEYWORDS = frozenset(apsw.keywords)
#: Itself, and its -wal and -shm files.
FILES_A_DATABASE = 3

_READ_ONLY = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
_SYSTEM_ERRORS = (apsw.CantOpenError, apsw.IOError, apsw.FullError)
_UNIX_EPOCH_AS_JULIAN_MS = 210_866_760_000_000
_LOCK_WAIT_S = 5.0
_LOCK_POLL_S = 0.02
# A file that stayed locked is not waited for again so soon, or each item would pay the whole wait.
_LOCK_MEMORY_S = 30.0
_stayed_locked: TTLCache[str, bool] = TTLCache(4096, _LOCK_MEMORY_S)

DENIED_FUNCTIONS = {
    "random": "random() would make the verdict a matter of luck",
    "randomblob": "randomblob() would make the verdict a matter of luck",
    "load_extension": "load_extension() is not allowed",
    "fts3_tokenizer": "fts3_tokenizer() is not allowed",
}
_ALWAYS_ALLOWED = frozenset({apsw.SQLITE_READ, apsw.SQLITE_SELECT, apsw.SQLITE_RECURSIVE})
# The full-text modules ask these of their own database while they answer a query.
_MODULE_PRAGMAS = frozenset({"data_version", "page_size"})
# SQLite has one error code for all of these.
_CAUSES = {
    Cause.SYNTAX: re.compile(r"near .*: syntax error|unrecognized token|incomplete input", re.S),
    Cause.UNKNOWN_TABLE: re.compile("no such (?:table|module|index)"),
    Cause.UNKNOWN_COLUMN: re.compile("no such column|cannot join using column"),
    Cause.UNKNOWN_FUNCTION: re.compile("no such (?:function|collation|window)"),
}


class Snapshot(NamedTuple):
    """The Version of a database file."""

    path: str
    real_path: str
    #: Device, inode, size and times of the file; then size and time of any journal that it has.
    state: tuple[int, ...]
    #: Non-zero, and never repeated, while the file is too fresh for its times to be trusted.
    nonce: int
    #: Tells apart two moments with one `state`: a commit to a write-ahead log shows only once it
    #: is synced, which can be long after the last write.
    edition: int = 0

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def has_journal(self) -> bool:
        return len(self.state) > 5

    def is_current(self) -> bool:
        try:
            return _state(self.path, self.real_path) == self.state
        except OSError as error:
            raise_if_shortage(error)
            return False


class InMemory(Snapshot):
    """The Version of a `db_sql`. `path` is the script's hash, and `state` whether it has rows."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return "db_sql"

    @property
    def has_rows(self) -> bool:
        return bool(self.state[0])

    def is_current(self) -> bool:
        return True


class MemoryFile:
    """While it lives, its version can be opened. Caches keep the version, and so not the bytes."""

    def __init__(self, version: InMemory, content: bytes) -> None:
        self.version, self.content = version, content
        _memory_files[version.path] = self


_memory_files: WeakValueDictionary[str, MemoryFile] = WeakValueDictionary()


def take_snapshot(path: Path) -> Snapshot:
    real_path = os.path.realpath(path)
    try:
        state = _state(str(path), real_path)
    except OSError as error:
        raise_if_shortage(error)
        raise DatabaseError(f"{path.name} cannot be read: {error.strerror}") from None
    changed_ns = max(state[4::2])
    tick_ns = _TICK_NS if changed_ns % 1_000_000_000 else _COARSE_TICK_NS
    fresh = abs(time.time_ns() - changed_ns) < tick_ns
    return Snapshot(str(path), real_path, state, time.monotonic_ns() if fresh else 0)


def _state(path: str, real_path: str) -> tuple[int, ...]:
    file = os.stat(path)  # noqa: PTH116
    state = [file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns]
    for suffix in ("-wal", "-journal"):
        try:
            journal = os.stat(real_path + suffix)  # noqa: PTH116
        except FileNotFoundError:
            continue
        except OSError as error:
            raise_if_shortage(error)
            continue
        if journal.st_size:
            # Not ctime: SQLite, run as root, changes that merely by opening a journal.
            state += [journal.st_size, journal.st_mtime_ns]
    return tuple(state)


class Clock(apsw.VFS):
    """The default file system with a clock that stands still."""

    NAME = "sqlverdict"

    def __init__(self, now_unix_s: float) -> None:
        super().__init__(self.NAME, base="")
        self._julian_ms = _UNIX_EPOCH_AS_JULIAN_MS + round(now_unix_s * 1000)
        self.was_read = False

    def xCurrentTimeInt64(self) -> int:  # noqa: N802
        self.was_read = True
        return self._julian_ms


class Authorizer:
    """Allows reading and nothing else, and remembers why it last refused."""

    def __init__(self) -> None:
        self.refusal: str | None = None
        self.saw_recursion = False
        #: If a list, it gathers each table and column that is read.
        self.reads: list[tuple[str, str]] | None = None

    def authorize(
        self, action: int, first: str | None, second: str | None, _db: object, _view: object
    ) -> int:
        if action in _ALWAYS_ALLOWED:
            if self.reads is not None and action == apsw.SQLITE_READ:
                self.reads.append((first or "", second or ""))
            elif action == apsw.SQLITE_RECURSIVE:
                self.saw_recursion = True
            return 0  # SQLITE_OK; this runs for every column of every query
        if action == apsw.SQLITE_FUNCTION:
            if second not in DENIED_FUNCTIONS:
                return apsw.SQLITE_OK
            self.refusal = DENIED_FUNCTIONS[second]
        elif action == apsw.SQLITE_PRAGMA and first in _MODULE_PRAGMAS and second is None:
            return apsw.SQLITE_OK
        else:
            name = str(apsw.mapping_authorizer_function[action]).removeprefix("SQLITE_")
            self.refusal = f"{name.replace('_', ' ')} is not allowed in a read-only query"
        return apsw.SQLITE_DENY


def open_read_only(snapshot: Snapshot, limits: Limits) -> apsw.Connection:
    """Open with the schema loaded, so that a query's step count never includes loading it."""
    # `immutable` takes no locks and creates no -shm or -wal file, but it would ignore a journal.
    # The caller checks afterwards that the file stood still.
    mode = "mode=ro" if snapshot.has_journal else "mode=ro&immutable=1"
    uri = f"file:{quote(os.fsencode(snapshot.real_path))}?{mode}"
    try:
        # A reused statement carries its step count over.
        if isinstance(snapshot, InMemory):
            connection = open_in_memory(_memory_files[snapshot.path].content, 0, limits)
        else:
            connection = _connect(uri, _READ_ONLY, Clock.NAME, limits, statement_cache=0)
        connection.set_busy_handler(partial(_wait_for_lock, snapshot.real_path))
        connection.execute("PRAGMA query_only = ON")
        _connect_virtual_tables(connection)
    except (apsw.Error, UnicodeDecodeError) as error:
        raise unreadable(snapshot, error, limits) from None
    _stayed_locked.pop(snapshot.real_path, None)
    return connection


def open_in_memory(image: bytes | None, statement_cache: int, limits: Limits) -> apsw.Connection:
    flags = apsw.SQLITE_OPEN_READWRITE
    connection = _connect(":memory:", flags, Clock.NAME, limits, statement_cache)
    if image:
        connection.deserialize("main", image)
        connection.execute("SELECT 1 FROM sqlite_schema LIMIT 0")
    return connection


def open_through(file_system: str, limits: Limits) -> apsw.Connection:
    """The one file of a VFS of our own. Unlike a real database, it keeps statements prepared."""
    uri = "file:/variant?mode=ro&nolock=1"
    connection = _connect(uri, _READ_ONLY, file_system, limits, statement_cache=4)
    connection.execute("SELECT 1 FROM sqlite_schema LIMIT 0")
    return connection


def data_version(connection: apsw.Connection) -> int | None:
    """A number that changes when another connection commits. None if the file cannot be read."""
    try:
        version: int = connection.execute("PRAGMA data_version").get
    except apsw.NoMemError:
        raise MemoryError from None
    except apsw.Error:
        return None
    return version


def unreadable(snapshot: Snapshot, error: Exception, limits: Limits) -> DatabaseError:
    """Raises MemoryError or OSError instead, if the machine is at fault and not the file."""
    raise_if_starved(error, limits)
    if isinstance(error, apsw.CantOpenError):
        _require_descriptors()
    if isinstance(error, _SYSTEM_ERRORS) and snapshot.is_current() and _is_open_to_us(snapshot):
        if isinstance(error, apsw.FullError):
            raise shortage_of(errno.ENOSPC)
        raise OSError(errno.EIO, f"{snapshot.name}: {error}")
    if isinstance(error, apsw.CorruptError | apsw.NotADBError):
        cure = "replace it with a sound SQLite file"
        if isinstance(error, apsw.NotADBError):
            cure += ", or give it as --postgres if it is a PostgreSQL dump"
    elif isinstance(error, apsw.BusyError | apsw.LockedError):
        cure = "let the program that is writing to it finish, or serve a copy"
    elif snapshot.has_journal:
        cure = "it has a journal; run `PRAGMA wal_checkpoint(TRUNCATE)` on it with write access"
    else:
        cure = "check the file and its permissions"
    return DatabaseError(f"{snapshot.name} cannot be read ({error}); {cure}")


def _require_descriptors() -> None:
    """SQLite does not say why it cannot open a file."""
    with contextlib.ExitStack() as opened:
        for _ in range(FILES_A_DATABASE):
            opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))


def _is_open_to_us(snapshot: Snapshot) -> bool:
    """By its permissions. Reading through a journal may take a new file beside it."""
    files = [Path(snapshot.real_path + suffix) for suffix in ("", "-wal", "-shm", "-journal")]
    if snapshot.has_journal and not files[2].exists() and not os.access(files[0].parent, os.W_OK):
        return False
    return all(os.access(file, os.R_OK) for file in files if file.exists())


def refusal(error: Exception) -> QueryError:
    """A query that SQLite would not run, with the cause that its message names."""
    cause = next((cause for cause, words in _CAUSES.items() if words.match(str(error))), None)
    return QueryError(Status.ERROR, str(error), cause)


def _wait_for_lock(path: str, tries: int) -> bool:
    if path in _stayed_locked:
        return False
    if tries * _LOCK_POLL_S >= _LOCK_WAIT_S:
        _stayed_locked[path] = True
        return False
    time.sleep(_LOCK_POLL_S)
    return True


def _connect(
    name: str, flags: int, file_system: str, limits: Limits, statement_cache: int
) -> apsw.Connection:
    flags |= apsw.SQLITE_OPEN_NOMUTEX
    connection = apsw.Connection(name, flags, file_system, statement_cache)
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)  # a fifth of Spider's golds need it
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
    connection.limit(apsw.SQLITE_LIMIT_LENGTH, limits.max_value_mb * MEGABYTE)
    # Sorts stay in memory, where the heap limit holds; on disk they grow by 500 MB a second.
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def _connect_virtual_tables(connection: apsw.Connection) -> None:
    """Modules prepare writes as they connect, which the authorizer would refuse."""
    tables = connection.execute(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage = 0"
    ).fetchall()
    for (name,) in tables:
        # A table whose module is missing must not take the others with it.
        with contextlib.suppress(apsw.SQLError):
            connection.execute(f"SELECT 1 FROM {quote_name(str(name))} LIMIT 0")
