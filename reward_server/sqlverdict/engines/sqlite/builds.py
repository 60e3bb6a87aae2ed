"""Keeps each script's SQLite file in a cache folder, under a hash of the script's content."""

import contextlib
import hashlib
import logging
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from cachetools import LRUCache

from sqlverdict.engines.sqlite.scripts import ScriptError, decode, run_script
from sqlverdict.engines.sqlite.snapshot import Snapshot, take_snapshot
from sqlverdict.errors import DatabaseError
from sqlverdict.files import atomic_write

log = logging.getLogger(__name__)


class Builds:
    """Follows scripts as they change, and reads or fails on each version only once."""

    def __init__(self) -> None:
        self._outcomes: LRUCache[Snapshot, Path | str] = LRUCache(4096)

    def database(self, script: Path) -> Path:
        version = take_snapshot(script)
        outcome = self._outcomes.get(version)
        if outcome is None or (isinstance(outcome, Path) and not outcome.is_file()):
            try:
                outcome = build_database(script)
                _drop_other_versions(outcome)
            except ScriptError as error:
                outcome = str(error)
            self._outcomes[version] = outcome
        if isinstance(outcome, str):
            raise ScriptError(outcome)
        return outcome


def build_database(script: Path) -> Path:
    """The script as a SQLite file, built unless the cache has it. Raises DatabaseError."""
    try:
        content, mode = script.read_bytes(), script.stat().st_mode
    except OSError as error:
        raise DatabaseError(f"{script} cannot be read: {error.strerror}") from None
    place = Path(_digest(os.fsencode(script.absolute())), _digest(content), f"{script.stem}.sqlite")
    failures = []
    try:
        for cache in _cache_folders():
            try:
                if not (cache / place).is_file():
                    _build(script, decode(script, content), mode, cache / place)
                return cache / place
            except OSError as error:
                failures.append(f"{cache}: {error.strerror or error}")
                if isinstance(error, NotADirectoryError) and os.environ.get("XDG_CACHE_HOME"):
                    break  # a slip in the variable, which its owner will want to hear of
    except OSError as error:
        failures.append(str(error))
    raise DatabaseError(
        f"{script} cannot be built ({'; '.join(failures)}); "
        "set XDG_CACHE_HOME to a writable folder with room, or pass a SQLite file with --db"
    )


def _cache_folders() -> Iterator[Path]:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if not cache.startswith("~"):  # which stays where the user has no home
        yield Path(cache, "sqlverdict", "databases").absolute()
    spare = Path(tempfile.gettempdir(), f"sqlverdict-{os.getuid()}")
    spare.mkdir(mode=0o700, exist_ok=True)
    # Anybody can make a folder of that name, and would then choose our databases.
    found = spare.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise OSError(f"{spare} is not a folder of this user's alone")
    yield spare


def _build(script: Path, text: str, mode: int, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("building a database from %s", script)
    try:
        # Servers that start together each have a draft of their own, and never see half a file.
        with atomic_write(target, target.with_name(uuid.uuid4().hex)) as draft:
            draft.touch(0o600)
            run_script(script, text, draft)
            draft.chmod(mode & 0o044 | 0o600)  # no more public than the script
    finally:
        with contextlib.suppress(OSError):
            target.parent.rmdir()  # if nothing came of it


def _drop_other_versions(built: Path) -> None:
    """Those that are still being built have no SQLite file yet, and stay."""
    for other in list(built.parent.parent.glob("*/*.sqlite")):
        if other != built:
            shutil.rmtree(other.parent, ignore_errors=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
