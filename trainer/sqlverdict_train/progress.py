"""Progress: as whole lines for people, and as a sign of life for the supervisor.

Lines read as well in a log file as on a terminal. They prove nothing, since a hung stage can print.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_HEARTBEATS = 30.0
_SECONDS_BETWEEN_SIGNS = 0.1

#: Names the file that a stage touches as it advances. It writes to it once its work is done.
PROGRESS_FILE = "SQLVERDICT_PROGRESS_FILE"
_last_sign = float("-inf")


def advanced() -> None:
    """Say that a piece of work is done, so that the stage is not taken for a hung one."""
    global _last_sign
    if (now := time.monotonic()) - _last_sign >= _SECONDS_BETWEEN_SIGNS:
        _last_sign = now
        with suppress(KeyError, OSError):
            os.utime(os.environ[PROGRESS_FILE])


def work_is_done() -> None:
    """Should the stage now hang as it exits, there is nothing to start again."""
    with suppress(KeyError, OSError):
        Path(os.environ[PROGRESS_FILE]).write_text("done")


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Progress:
    """Reports the first advance, the last, and one every few seconds between them."""

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self._label = label
        self._total = total
        self._done_at_start = done
        self._started = time.monotonic()
        self._reported = float("-inf")

    def reach(self, done: int, detail: str = "") -> None:
        advanced()
        now = time.monotonic()
        if done < self._total and now - self._reported < _SECONDS_BETWEEN_LINES:
            return
        self._reported = now
        elapsed = now - self._started
        left = elapsed / max(done - self._done_at_start, 1) * (self._total - done)
        clock = f"{_duration(left)} left" if done < self._total else f"took {_duration(elapsed)}"
        log.info("  ".join(filter(None, (f"{self._label} {done}/{self._total}", detail, clock))))


@contextmanager
def working_on(label: str) -> Iterator[None]:
    """Announce work that cannot count its own progress, and keep saying that it is alive."""
    finished = threading.Event()
    started = time.monotonic()

    def beat() -> None:
        while not finished.wait(_SECONDS_BETWEEN_HEARTBEATS):
            log.info("%s (%s so far)", label, _duration(time.monotonic() - started))

    log.info(label)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
        advanced()
    finally:
        finished.set()
