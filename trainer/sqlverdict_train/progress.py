"""Progress: as whole lines for people, and as a sign of life for the supervisor.

Lines read as well in a log file as on a terminal. They prove nothing, since a hung stage can print.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from enum import StrEnum
from pathlib import Path

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_HEARTBEATS = 30.0
_SECONDS_BETWEEN_SIGNS = 0.1

#: Names the file that a stage touches as it advances. It writes to it once its work is done.
PROGRESS_FILE = "SQLVERDICT_PROGRESS_FILE"
_last_sign = float("-inf")

_part_listeners: list[Callable[[str, int], None]] = []


class Part(StrEnum):
    """What a run spends its time on. Evaluation has a part for each model and set besides."""

    START_UP = "start_up"
    SERVER = "server"
    RETRY = "retry"
    SUMMARY = "summary"
    REPORT = "report"
    VLLM = "vllm"
    IMPORTS = "imports"
    CHECKS = "checks"
    TASKS = "tasks"
    SET_UP = "set_up"
    LOADING = "loading"
    STEPS = "steps"
    SAVING = "saving"
    EXIT = "exit"
    #: All that an earlier release's log cannot tell apart.
    LOGGED = "logged"


def begin(part: str, step: int = 0) -> None:
    """Say what the run's time goes to from now on. Training steps follow the checkpoint `step`."""
    for listener in _part_listeners:
        listener(part, step)


@contextmanager
def parts_sent_to(listener: Callable[[str, int], None]) -> Iterator[None]:
    _part_listeners.append(listener)
    try:
        yield
    finally:
        _part_listeners.remove(listener)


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

    def reach(self, done: int, detail: str = "", total: int | None = None) -> None:
        """`total` is for work whose size is estimated as it goes."""
        advanced()
        self._total = total or self._total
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
