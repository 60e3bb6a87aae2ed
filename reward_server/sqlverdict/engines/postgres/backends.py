"""The cluster's process behind one connection: its CPU time, and how it is stopped.

Some functions never look for a request to cancel. Only SIGKILL stops them, and PostgreSQL then
drops every connection. So that a slow query still comes to an end among many such kills, work that
has been cut off once is redone under a truce, which the next kill waits for.
"""

import contextlib
import fcntl
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from sqlverdict.engines.postgres.address import log_file

POLL_S = 0.01
#: CPU time that a backend gets to obey a request to stop.
GRACE_S = 0.2
_LOG_TAIL_BYTES = 1 << 16
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE}


def cpu_time(pid: int) -> float:
    """Raises OSError or psutil.Error if the process has gone."""
    if sys.platform == "linux":
        # What clock_getcpuclockid(3) gives. It is exact, and a hundredth of the cost of /proc.
        return time.clock_gettime(~pid << 3 | 2)
    return sum(psutil.Process(pid).cpu_times()[:2])


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Truce:
    """A lock on a file, so that a process which is killed gives it up."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / "truce", os.O_RDWR | os.O_CREAT, 0o600)

    def begin(self) -> None:
        self._wait_for(fcntl.LOCK_SH)

    def end(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def kill(self, backend: psutil.Process, *, wait: bool = True) -> None:
        """Once nobody else is under the truce."""
        self.end()
        if wait:
            self._wait_for(fcntl.LOCK_EX)
        elif not try_lock(self._descriptor):
            return
        try:
            with contextlib.suppress(psutil.NoSuchProcess):
                backend.kill()
        finally:
            self.end()

    def _wait_for(self, kind: int) -> None:
        # Polling uses a little CPU, by which the pool knows that the worker has not stalled.
        while not try_lock(self._descriptor, kind):
            time.sleep(POLL_S)


def take_lease(folder: Path, pid: int) -> int:
    """A descriptor. While it is open, the watchdog leaves this backend to its worker."""
    draft = folder / "leases" / f"draft-{os.getpid()}"
    descriptor = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    draft.replace(draft.with_name(str(pid)))
    return descriptor


def abandoned(folder: Path, postmaster: int) -> Iterator[psutil.Process]:
    """Backends whose worker has died or hung up."""
    for lease in (folder / "leases").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError), lease.open() as file:
            if not try_lock(file.fileno()):
                continue
            with contextlib.suppress(psutil.NoSuchProcess):
                if (backend := psutil.Process(int(lease.name))).ppid() == postmaster:
                    yield backend
                    continue
            lease.unlink()


def crash_of(folder: Path, pid: int) -> str | None:
    """The signal's name, if the log says that this backend crashed and was not killed."""
    with log_file(folder).open("rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
        found = re.findall(rb"\(PID %d\) was terminated by signal (\d+)" % pid, log.read())
    return signal.Signals(int(found[-1])).name if found and int(found[-1]) in _CRASHES else None
