"""The cluster's files, which are kept between starts.

Only one server can run on a data directory, so the cache has numbered stores, and a server takes
the first that is free. A store's manifest names the databases that are whole.
"""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import threading
import time
from pathlib import Path

import psutil

from sqlverdict.engines.cache_folders import cache_folders
from sqlverdict.engines.postgres.address import ADMIN
from sqlverdict.engines.postgres.backends import POLL_S, try_lock
from sqlverdict.engines.postgres.programs import Programs, account, hand_over, path_through
from sqlverdict.engines.shortages import describe
from sqlverdict.errors import ServiceError
from sqlverdict.files import atomic_write, sync

# Raise it when a restored database would come out differently.
_FORMAT = 3
# For the cluster of a server that has just been killed.
_SHUTDOWN_S = 6
# ICU sorts as most servers do, and alike on every machine, whatever locales it has.
_INITDB = (
    *("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"),
    *(f"--username={ADMIN}", "--auth=reject", "--wal-segsize=4", "--no-sync"),
)


class Store:
    def __init__(self, programs: Programs) -> None:
        """Raises ServiceError if there is no folder to keep it in."""
        self._programs = programs
        self._syncing: threading.Thread | None = None
        self._closing = threading.Event()
        build = hashlib.sha256(os.fsencode(programs.folder)).hexdigest()[:8]
        failures = []
        try:
            for cache in cache_folders("postgres"):
                try:
                    self._claim(cache / f"postgres-{programs.major}-{build}-{_FORMAT}")
                except OSError as error:
                    failures.append(f"{cache}: {describe(error)}")
                else:
                    return
        except OSError as error:
            failures.append(describe(error))
        raise ServiceError(
            f"PostgreSQL's files cannot be kept ({'; '.join(failures)}); "
            "set XDG_CACHE_HOME to a writable folder with room"
        )

    def _claim(self, stores: Path) -> None:
        for number in itertools.count(1):
            self.folder = stores / str(number)
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._owned = os.open(self.folder / "owner.lock", os.O_RDWR | os.O_CREAT, 0o600)
            #: The cluster's processes inherit it, so its lock lasts until the last has ended.
            self.descriptor = os.open(self.folder, os.O_RDONLY)
            deadline = time.monotonic() + _SHUTDOWN_S
            while try_lock(self._owned) and time.monotonic() < deadline:
                if try_lock(self.descriptor):
                    if account():
                        self.folder.chmod(0o711)
                    (self.data / "postmaster.pid").unlink(missing_ok=True)
                    return
                time.sleep(POLL_S)
            self._release()

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def data_for_child(self) -> str:
        return f"{path_through(self.descriptor, self.folder)}/data"

    def manifest(self) -> dict[str, str] | None:
        """Each database's dump. None if there is no cluster, or a power cut may have torn it."""
        try:
            databases, unsynced_since = json.loads((self.folder / "manifest.json").read_text())
        except (FileNotFoundError, ValueError, TypeError):
            return None
        is_lost = unsynced_since and unsynced_since < psutil.boot_time()
        return None if is_lost else dict(databases)

    def record(self, manifest: dict[str, str], *, is_synced: bool = False) -> None:
        with atomic_write(self.folder / "manifest.json") as draft:
            draft.write_text(json.dumps([manifest, None if is_synced else time.time()]))

    def sync_soon(self) -> None:
        """The cluster never waits for the disk. Its thousands of files would delay the start."""

        def sync_all() -> None:
            with contextlib.suppress(OSError):
                manifest, unsynced_since = json.loads((self.folder / "manifest.json").read_text())
                for path in self.data.rglob("*") if unsynced_since else ():
                    if self._closing.is_set():
                        return
                    with contextlib.suppress(FileNotFoundError):
                        sync(path)
                self.record(manifest, is_synced=True)

        self._syncing = threading.Thread(target=sync_all, daemon=True)
        self._syncing.start()

    def create(self) -> None:
        """An empty cluster, in place of whatever is there."""
        (self.folder / "manifest.json").unlink(missing_ok=True)
        shutil.rmtree(self.data, ignore_errors=True)
        self.data.mkdir(mode=0o700)
        hand_over(self.data)
        where = f"--pgdata={self.data_for_child}"
        if said := self._programs.run("initdb", where, *_INITDB, pass_fds=[self.descriptor]):
            raise ServiceError(f"PostgreSQL's files cannot be made in {self.folder}: {said}")

    def close(self) -> None:
        self._closing.set()
        if self._syncing:
            self._syncing.join()
        self._release()

    def _release(self) -> None:
        os.close(self.descriptor)
        os.close(self._owned)
