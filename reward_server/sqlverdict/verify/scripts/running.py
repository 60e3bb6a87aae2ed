"""Runs a script into a new SQLite file, which is the only file that it can reach."""

import contextlib
from pathlib import Path

import apsw

from sqlverdict.verify.scripts.text import ScriptError, statements

# Both grow with the script. They are there to end one that would never end by itself.
_BASE_STEPS, _STEPS_PER_CHAR = 1_000_000_000, 100
_BASE_BYTES, _BYTES_PER_CHAR = 4 << 30, 10
_STEPS_PER_CHECK = 100_000
_PAGE_BYTES = 4096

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
_DISK_FAULTS = (apsw.CantOpenError, apsw.FullError, apsw.IOError)


def run_script(script: Path, text: str, target: Path) -> None:
    """Raises ScriptError for the script's faults and OSError for the disk's."""
    try:
        with contextlib.closing(apsw.Connection(str(target))) as connection:
            _run(script, text, connection)
    except _DISK_FAULTS as error:
        raise OSError(str(error)) from None


class _Guard:
    def __init__(self, connection: apsw.Connection, chars: int) -> None:
        self.refusal: str | None = None
        self._steps_left = _BASE_STEPS + _STEPS_PER_CHAR * chars
        most_pages = (_BASE_BYTES + _BYTES_PER_CHAR * chars) // _PAGE_BYTES
        # A draft that is cut short is thrown away, so it needs no journal on disk.
        connection.execute(
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; "
            f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA max_page_count = {most_pages}"
        ).fetchall()
        # Older scripts put their text in double quotes.
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DDL, 1)
        connection.authorizer = self._authorize
        connection.set_progress_handler(self._is_spent, _STEPS_PER_CHECK)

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

    def _is_spent(self) -> bool:
        self._steps_left -= _STEPS_PER_CHECK
        if self._steps_left < 0:
            self.refusal = "the script does not seem to end; if it does, serve its SQLite file"
        return self._steps_left < 0


def _run(script: Path, text: str, connection: apsw.Connection) -> None:
    guard = _Guard(connection, len(text))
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
        except (apsw.Error, UnicodeDecodeError, MemoryError) as error:
            if isinstance(error, _DISK_FAULTS):
                raise
            offset = max(getattr(error, "error_offset", 0), 0)
            start += len(statement.encode()[:offset].decode(errors="ignore"))
            cause = guard.refusal or f"{_cause(error)}; mend the script, which must be for SQLite"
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
    return " ".join(str(error)[:200].split()) or "out of memory"
