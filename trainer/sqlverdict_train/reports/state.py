"""Whether a run is finished, going or stopped, and what its log has to say."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import psutil

from sqlverdict_train.reports.reading import Reader
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.state import ERROR, STOPPED

_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\S* ")
_WARNING = re.compile(r"Warning: |\w+: warning at step ")
_LAST_ENTRIES = 20
_LAST_WARNINGS = 10
_LINES_PER_ENTRY = 40
_MEANINGS = {
    "finished": "The run is finished.",
    "running": "The run is still going.",
    "failed": "The run failed.",
    "stopped": "The run was stopped. The same train command resumes it.",
    "unfinished": "The run is not finished. It was killed, unless it is going on "
    "another machine or under another user.",
}


@dataclass(frozen=True)
class RunState:
    name: Literal["finished", "running", "failed", "stopped", "unfinished"]
    #: The log's last error, unless the run has finished since.
    error: str | None
    warnings: list[str]
    log_end: list[str]
    last_written: datetime | None

    def describe(self) -> str:
        return _MEANINGS[self.name]

    @property
    def error_label(self) -> str:
        return "Error" if self.name == "failed" else "Earlier error"


def read_state(reader: Reader, folder: RunFolder) -> RunState:
    # Asked before the files: a run that ends meanwhile is then not taken for a killed one.
    in_use = not folder.summary.exists() and _in_use(folder.marker)
    error, message = None, ""
    warnings: deque[str] = deque(maxlen=_LAST_WARNINGS)
    log_end: deque[str] = deque(maxlen=_LAST_ENTRIES)
    for entry in _entries(reader.lines(folder.log)):
        log_end.append(entry)
        message = entry[time.end() :] if (time := _TIME.match(entry)) else entry
        if message.startswith(ERROR):
            error = message.removeprefix(ERROR)
        elif _WARNING.match(message):
            warnings.append(entry)
    rest = (list(warnings), list(log_end), _last_written(folder))
    if folder.summary.exists():
        return RunState("finished", None, *rest)
    if in_use:
        return RunState("running", error, *rest)
    if message.startswith(ERROR):
        return RunState("failed", error, *rest)
    return RunState("stopped" if message.startswith(STOPPED) else "unfinished", error, *rest)


def _entries(lines: Iterable[str]) -> Iterator[str]:
    """A line without a time belongs to the entry before it."""
    entry: list[str] = []
    for line in lines:
        if entry and (_TIME.match(line) or line.startswith(ERROR)):
            yield "".join(entry).rstrip()
            entry = []
        if line.strip() and len(entry) < _LINES_PER_ENTRY:
            entry.append(line)
    if entry:
        yield "".join(entry).rstrip()


def _in_use(marker: Path) -> bool:
    """A run holds its marker open for the lock. Trying that lock could turn a starting run away."""
    path = os.path.realpath(marker)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # A run that reports on itself is at its end.
            if process.pid != os.getpid() and any(
                file.path == path and getattr(file, "mode", "") != "r"
                for file in process.open_files()
            ):
                return True
    return False


def _last_written(folder: RunFolder) -> datetime | None:
    times = []
    for path in (folder.log, folder.metrics, folder.summary):
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return datetime.fromtimestamp(max(times), UTC) if times else None
