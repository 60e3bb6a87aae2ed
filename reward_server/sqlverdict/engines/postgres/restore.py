"""Runs a dump's statements as a plain role, which can reach no file, program or other database."""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from sqlverdict.engines.limits import MEGABYTE
from sqlverdict.engines.postgres.cluster import Connection
from sqlverdict.engines.postgres.dumps import DumpError
from sqlverdict.engines.postgres.script import (
    CutShortError,
    Statement,
    Text,
    chunks,
    line_at,
    statements,
)

log = logging.getLogger(__name__)


def _starting(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.replace(" ", r"\s+").encode(), re.IGNORECASE | re.DOTALL)


_NAME = r'(?:"(?:[^"]|"")*"|[^\s;"]+)'
# Names and keywords, but no string, and not the words before `owner TO` where that is a column.
_WORDS = r"""(?>"[^"]*+"|(?!\bRENAME\s)[^;'"])*"""
# Who may do what, and what ties a database to its own server.
_IGNORED = _starting(
    r"(?:GRANT|REVOKE|SECURITY LABEL|REASSIGN OWNED|ALTER DEFAULT PRIVILEGES|ALTER SYSTEM"
    r"|(?:RE)?SET (?:SESSION |LOCAL )?(?:ROLE|SESSION AUTHORIZATION|default_tablespace)"
    r"|(?:CREATE|ALTER|DROP|COMMENT ON) (?:ROLE|USER|GROUP|DATABASE|TABLESPACE|POLICY|PUBLICATION"
    r"|SUBSCRIPTION|EVENT TRIGGER|SERVER|FOREIGN)|IMPORT FOREIGN)\b"
    rf"|ALTER {_WORDS}\sOWNER TO {_NAME}\s*\Z|ALTER TABLE {_WORDS}\sROW LEVEL SECURITY\s*\Z"
)
_SEARCH_PATH = _starting(rf"ALTER DATABASE {_NAME} SET search_path(?: TO |\s*=)(.*)")
_OWNED_SCHEMA = _starting(rf"(CREATE SCHEMA (?:IF NOT EXISTS )?{_NAME}) AUTHORIZATION {_NAME}\s*\Z")
# psql goes on after any error. These are the ones that lose no table and no row.
_FORGIVEN: dict[re.Pattern[bytes], tuple[type[psycopg.Error], ...]] = {
    _starting(r"SET (?!client_encoding|datestyle|time)|SET \w+_timeout|COMMENT ON "): (
        psycopg.ProgrammingError,
        psycopg.DataError,
    ),
    _starting(r"CREATE SCHEMA "): (errors.DuplicateSchema,),
    _starting(r"CREATE EXTENSION "): (
        errors.InsufficientPrivilege,
        errors.FeatureNotSupported,
        errors.UndefinedFile,
        errors.DuplicateObject,
    ),
    # From `pg_dump --clean`, which empties a view before it drops it.
    _starting(rf"CREATE OR REPLACE VIEW {_WORDS}\sAS SELECT NULL::"): (
        errors.InvalidSchemaName,
        errors.UndefinedObject,
    ),
    _starting(r"SELECT pg_catalog\.lo_unlink\("): (errors.UndefinedObject,),
    _starting(rf"DROP |ALTER TABLE {_WORDS}\sDROP (?:CONSTRAINT|DEFAULT)"): (
        errors.UndefinedTable,
        errors.UndefinedObject,
        errors.UndefinedFunction,
        errors.InvalidSchemaName,
        errors.InsufficientPrivilege,
    ),
    _starting(rf"ALTER TABLE {_WORDS}\s(?:DIS|EN)ABLE TRIGGER ALL"): (
        errors.InsufficientPrivilege,
    ),
}
_TRIGGER = _starting(r"CREATE (?:CONSTRAINT )?TRIGGER ")
_EXTENSION = _starting(rf"CREATE EXTENSION (?:IF NOT EXISTS )?({_NAME})")
_HARMLESS_COMMAND = _starting(
    r"\\(?:(?:un)?restrict|q?echo|timing|pset|set (?:ON_ERROR_|QUIET|ECHO))"
)
_CONNECT = _starting(r"\\c(?:onnect)?\b")
_ENCODING = _starting(r"\\encoding (\w+)")
_HEADER, _FOOTER = b"\n-- PostgreSQL database dump\n", b"-- PostgreSQL database dump complete"
_ENDS_BYTES = 1000
_TABLES = """
    SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_roles r ON r.oid = c.relowner
    WHERE r.rolname = session_user AND c.relkind IN ('r', 'p', 'v', 'm') AND c.relpersistence <> 't'
"""
_LOOK_EVERY_S = 0.25


class Restore:
    def __init__(self, dump: Path, text: Text, owner: Connection) -> None:
        self._dump = dump
        self._text = text
        self._owner = owner
        self._left_out: list[str] = []
        #: What the dump sets for its database, as a value of the setting.
        self.search_path: str | None = None

    def run(self) -> None:
        """Raises DumpError for the dump's faults, and psycopg's errors for the cluster's."""
        text = self._text
        if _HEADER in text[:_ENDS_BYTES] and text.rfind(_FOOTER) < 0:
            raise self._fault(len(text), "pg_dump's last line is missing; is the file cut short?")
        try:
            for statement in statements(text):
                self._run(statement)
        except CutShortError as error:
            raise self._fault(error.position, str(error)) from None
        if self._owner.info.transaction_status != TransactionStatus.IDLE:
            raise self._fault(len(text), "a transaction has no COMMIT; is the file cut short?")
        if not self._has_tables():
            raise DumpError(f"{self._dump} creates no table; give a dump that has the schema too")
        if self._left_out:
            log.warning("%s: %s", self._dump, self._about_extensions())

    def _run(self, statement: Statement) -> None:
        start, sql, rows = statement
        if b"\0" in sql:
            raise self._fault(start, "it holds a NUL; give a file that pg_dump wrote")
        if encoding := _ENCODING.match(sql):
            sql = b"SET client_encoding = '%s'" % encoding[1]
        elif sql.startswith(b"\\"):
            self._check_command(start, sql)
            return
        elif schema := _OWNED_SCHEMA.match(sql):
            sql = schema[1]
        elif path := _SEARCH_PATH.match(sql):
            self.search_path = path[1].decode(errors="replace").replace("'", '"').strip()
        if _IGNORED.match(sql):
            return
        forgiven = next((kinds for form, kinds in _FORGIVEN.items() if form.match(sql)), ())
        if self._left_out and _TRIGGER.match(sql):  # such as moddatetime's; no query can fire it
            forgiven = (errors.UndefinedFunction,)
        is_nested = forgiven and self._owner.info.transaction_status != TransactionStatus.IDLE
        try:
            with self._owner.transaction() if is_nested else contextlib.nullcontext():
                self._execute(sql, rows)
        except forgiven as error:
            if (name := _EXTENSION.match(sql)) and not isinstance(error, errors.DuplicateObject):
                self._left_out.append(name[1].decode(errors="replace"))
        except psycopg.Error as error:
            if self._owner.broken or isinstance(error, errors.DiskFull | errors.IoError):
                raise
            raise self._fault(start, self._cause(error)) from None

    def _execute(self, sql: bytes, rows: range | None) -> None:
        if rows is None:
            self._owner.execute(sql)
            return
        with self._owner.cursor().copy(sql) as copy:
            for chunk in chunks(self._text, rows):
                copy.write(chunk)

    def _check_command(self, start: int, command: bytes) -> None:
        if _CONNECT.match(command):
            if self._has_tables():
                cause = "it goes on to another database; dump each one to a file of its own"
                raise self._fault(start, cause)
        elif not _HARMLESS_COMMAND.match(command):
            name = command.split()[0][:40].decode(errors="replace")
            raise self._fault(
                start,
                f"{name} is a command of psql, and a dump may not run programs or touch files; "
                "serve what pg_dump writes of the finished database",
            )

    def _has_tables(self) -> bool:
        return bool(self._owner.execute(_TABLES).rowcount)

    def _cause(self, error: psycopg.Error) -> str:
        cause = error.diag.message_primary or str(error)
        if error.diag.context and error.diag.context.startswith("COPY"):
            cause += f" ({error.diag.context.partition(':')[0]})"
        cure = "mend the dump, which must be for PostgreSQL"
        if isinstance(error, errors.InsufficientPrivilege):
            cure = "a dump may not run programs, touch files or act as a superuser, so remove this"
        elif isinstance(error, errors.OutOfMemory):
            cure = "raise --max-build-memory-mb"
        elif isinstance(error, errors.CharacterNotInRepertoire):
            cure = "save the file as UTF-8"
        elif self._left_out:
            cure = self._about_extensions()
        return f"{' '.join(cause[:300].split())}; {cure}"

    def _about_extensions(self) -> str:
        names = ", ".join(self._left_out)
        return f"extensions that are not installed or need a superuser are left out: {names}"

    def _fault(self, position: int, cause: str) -> DumpError:
        return DumpError(f"{self._dump}, line {line_at(self._text, position)}: {cause}")


@contextlib.contextmanager
def within_limits(
    dump: Path, owner: Connection, files: Path, seconds: float, file_mb: int
) -> Iterator[None]:
    """A dump can lift any timeout of the server's, so its backend is watched from outside."""
    backend, done = psutil.Process(owner.info.backend_pid), threading.Event()
    deadline = time.monotonic() + seconds
    excess: list[str] = []

    def watch() -> None:
        while not excess and not done.wait(_LOOK_EVERY_S):
            with contextlib.suppress(OSError):  # files come and go
                if time.monotonic() > deadline:
                    excess.append(f"takes over {seconds:g} s; raise --max-build-s")
                elif sum(file.stat().st_size for file in files.iterdir()) > file_mb * MEGABYTE:
                    excess.append(f"fills over {file_mb} MB; raise --max-build-file-mb")
        if excess:
            with contextlib.suppress(psutil.NoSuchProcess):
                backend.kill()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    except psycopg.Error:
        if not excess:
            raise
    finally:
        done.set()
        watcher.join()
    if excess:
        raise DumpError(f"restoring {dump} {excess[0]}")
