"""Noticing that a stage has stopped advancing, and logging where each of its threads stands."""

import ctypes
import logging
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import psutil

from sqlverdict.errors import SqlVerdictError
from sqlverdict_train.run_folder.layout import RunFolder

log = logging.getLogger(__name__)

_LOOKS_PER_LIMIT = 10
_MOST_SECONDS_BETWEEN_LOOKS = 30.0
# A longer gap between two calls is our own: the machine slept, or the user pressed Ctrl-Z.
_LONGEST_TICK_S = 5.0
# A waiting process still reads a page now and then.
_LEAST_BYTES_READ = 1 << 20
_WEIGHTS_BEING_SAVED = ("*/checkpoint-*/**/*", "model.partial/*", "*/model.partial/*")
_DUMP_LIMIT_S = 5
_DUMP_POLL_S = 0.1
_MOST_CHARACTERS = 200


class CrashError(SqlVerdictError):
    """A program ended without saying why, so another try may succeed."""

    code = "crashed"


class StallError(CrashError):
    """A program no longer advances."""

    code = "stalled"
    #: Called once the program's processes are frozen, and before they are ended.
    when_frozen: Callable[[], None] | None = None


class StallWatch:
    """Call it often. It raises once a stage has shown no progress for `limit_s`.

    Our own code touches `signs` as it works. A library's downloading, loading and saving show on
    the disk. Neither output nor a busy CPU counts: a hung stage can have both.
    """

    def __init__(
        self, stage: str, folder: RunFolder, signs: Path, limit_s: float, tell: Callable[[], None]
    ) -> None:
        self.signs = signs
        self._stage = stage
        self._folder = folder
        self._limit_s = limit_s
        self._tell = tell
        self._between_looks_s = min(limit_s / _LOOKS_PER_LIMIT, _MOST_SECONDS_BETWEEN_LOOKS)
        self._called = time.monotonic()
        self._idle_s = self._looked_s = 0.0
        self._touched = signs.stat().st_mtime_ns
        self._written: object = None
        self._read = 0

    @property
    def work_is_done(self) -> bool:
        return self.signs.stat().st_size > 0

    def __call__(self) -> None:
        if not self._limit_s:
            return
        before, self._called = self._called, time.monotonic()
        self._idle_s += min(self._called - before, _LONGEST_TICK_S)
        touched, self._touched = self._touched, self.signs.stat().st_mtime_ns
        if touched != self._touched:
            self._idle_s = self._looked_s = 0.0
        elif self._idle_s >= min(self._looked_s + self._between_looks_s, self._limit_s):
            if self._disk_shows_progress():
                self._idle_s = 0.0
            self._looked_s = self._idle_s
        if self._idle_s >= self._limit_s:
            problem = (
                f"the {self._stage} stage made no progress for {self._limit_s:g} s (retry.stall_s)"
            )
            log.info("Logging the stacks, because %s", problem)
            stall = StallError(problem)
            stall.when_frozen = self._tell
            raise stall

    def _disk_shows_progress(self) -> bool:
        written, self._written = self._written, _files_written(self._folder)
        read, self._read = self._read, _bytes_read()
        return written != self._written or self._read - read >= _LEAST_BYTES_READ


@contextmanager
def watching(
    stage: str, folder: RunFolder, limit_s: float, tell: Callable[[], None] = lambda: None
) -> Iterator[StallWatch]:
    """`tell` is called on a stall, once the stage's processes are frozen."""
    with tempfile.NamedTemporaryFile(prefix="sqlverdict-progress-") as signs:
        yield StallWatch(stage, folder, Path(signs.name), limit_s, tell)


def _files_written(folder: RunFolder) -> dict[Path, tuple[int, int]]:
    from huggingface_hub.constants import HF_HUB_CACHE

    found = {}
    with suppress(OSError):  # A file may go at any moment.
        saved = chain.from_iterable(map(folder.path.glob, _WEIGHTS_BEING_SAVED))
        # Whoever downloads: the stage may be waiting for that file, and a download comes to an end.
        downloads = Path(HF_HUB_CACHE).glob("*/blobs/*.incomplete")
        for path in chain(saved, downloads):
            status = path.lstat()
            found[path] = status.st_size, status.st_mtime_ns
    return found


def _bytes_read() -> int:
    """From storage, as when weights are loaded, by all that we have started."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, AttributeError):  # macOS does not count them.
            total += process.io_counters().read_bytes
    return total


def log_stacks(pid: int, stall: StallError, *, spare_first: bool) -> None:
    """End a process and its descendants, each printing the stacks of its threads as it goes.

    Python's fault handler does that on SIGABRT, and needs neither the GIL nor a working
    interpreter. All are stopped first, so that none reacts to another's end or mixes up its output.
    """
    family = []
    with suppress(psutil.Error):
        family = [first := psutil.Process(pid), *first.children(recursive=True)]
    states = {}
    try:
        for process in family:
            with suppress(psutil.Error):
                states[process] = process.status()
                process.suspend()
        if stall.when_frozen:
            stall.when_frozen()
        # Children first, as some end with their parent.
        for process in reversed(family[spare_first:]):
            with suppress(psutil.Error, KeyError):
                _abort(process, states[process])
    finally:
        for process in family:
            with suppress(psutil.Error):
                process.resume()


def _abort(process: psutil.Process, state: str) -> None:
    command = " ".join(process.cmdline())[-_MOST_CHARACTERS:]
    log.info("Stacks of process %d (%s): %s", process.pid, state, command)
    with suppress(AttributeError, ValueError, psutil.AccessDenied):
        # No core file of many gigabytes. Linux ignores a limit of 0 where cores go to a program.
        process.rlimit(psutil.RLIMIT_CORE, (1, 1))
    # To the main thread, which would else run on while another one prints where it stood.
    to_thread = getattr(ctypes.CDLL(None), "tgkill", None)
    if not to_thread or to_thread(process.pid, process.pid, signal.SIGABRT):
        process.send_signal(signal.SIGABRT)
    process.resume()
    if not _ends(process):  # Its main thread may be stuck in a driver, where no signal reaches it.
        process.send_signal(signal.SIGABRT)
        _ends(process)
    time.sleep(_DUMP_POLL_S)  # For its last lines to be logged before the next heading.


def _ends(process: psutil.Process) -> bool:
    """Not `wait`, which would take a child's exit status from its `Popen`."""
    with suppress(psutil.NoSuchProcess):
        for _ in range(round(_DUMP_LIMIT_S / _DUMP_POLL_S)):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(_DUMP_POLL_S)
        return False
    return True
