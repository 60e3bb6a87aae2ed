"""A database file at one moment. Caches are keyed on this, so they cannot serve stale rows."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from sqlverdict.errors import DatabaseError

# File times move in ticks, so a second write in the same tick would go unseen.
_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_000_000_000


class Snapshot(NamedTuple):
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
        except OSError:
            return False


def take_snapshot(path: Path) -> Snapshot:
    real_path = os.path.realpath(path)
    try:
        state = _state(str(path), real_path)
    except OSError as error:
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
        except OSError:
            continue
        if journal.st_size:
            # Not ctime: SQLite, run as root, changes that merely by opening a journal.
            state += [journal.st_size, journal.st_mtime_ns]
    return tuple(state)
