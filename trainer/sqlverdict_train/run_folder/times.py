"""`times.jsonl`: what the run was doing, from the start of each sitting to its end.

Only the supervisor writes it. The lines hold durations, so no clock has to agree with another, and
the time between sittings is in none of them.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from pydantic import BaseModel, Field, ValidationError

from sqlverdict.files import sync
from sqlverdict_train.progress import Part, parts_sent_to
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.state import ERROR, STOPPED
from sqlverdict_train.run_folder.storage import write_jsonl

# A kill loses the time since the last line: this long at most, or this share of a long sitting.
_LEAST_S_BETWEEN_LINES, _SHARE_BETWEEN_LINES = 1.0, 0.001
# In an earlier release's log, a longer silence before a model loads was a pause, and not imports.
_LONGEST_IMPORTS_S = 300
_LOGGED = re.compile(r"^(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\S*) (.*)", re.MULTILINE)


class Span(BaseModel):
    #: Empty for the supervisor's own work.
    stage: str = ""
    part: str
    seconds: float = Field(0.0, ge=0, lt=1e10)
    #: Counts the run's stage processes from 1. It is 0 outside them.
    attempt: int = 0
    #: For training steps, that of the checkpoint which they follow.
    step: int = 0


class Timekeeper:
    """Gives every moment to the part last begun. Until `writing_to`, it only remembers them."""

    def __init__(
        self, started: float | None = None, now: Callable[[], float] = time.monotonic
    ) -> None:
        self._now = now
        self._started = self._since = now() if started is None else started
        self._current = Span(part=Part.START_UP)
        self._unwritten: list[Span] = []
        self._attempts = 0
        self._folder: RunFolder | None = None
        self._lock = threading.RLock()  # A stage's parts arrive in a thread.

    def begin(self, part: str, step: int = 0) -> None:
        with self._lock:
            self.flush()
            self._current = self._current.model_copy(update={"part": part, "step": step})

    @contextmanager
    def attempt(self, stage: str) -> Iterator[None]:
        """The life of one stage's process."""
        with self._lock:
            self.flush()
            self._attempts += 1
            self._current = Span(stage=stage, part=Part.IMPORTS, attempt=self._attempts)
        try:
            yield
        finally:
            with self._lock:
                self.flush()
                self._current = Span(part=Part.START_UP)

    def flush(self) -> None:
        with self._lock:
            before, self._since = self._since, self._now()
            seconds = round(self._since - before, 4)
            self._unwritten.append(self._current.model_copy(update={"seconds": seconds}))
            if self._folder:
                lines = (one.model_dump_json(exclude_defaults=True) for one in self._unwritten)
                # A full disk is reported by the work that it stops.
                with suppress(OSError):
                    with self._folder.times.open("a", encoding="utf-8") as file:
                        file.write("".join(f"{line}\n" for line in lines))
                    self._unwritten.clear()

    @contextmanager
    def writing_to(self, folder: RunFolder) -> Iterator[None]:
        """For a folder that this process holds, before it adds to the log."""
        earlier = read_spans(folder)
        with suppress(OSError):  # This drops a line that a kill has torn.
            write_jsonl(folder.times, (one.model_dump(exclude_defaults=True) for one in earlier))
        self._attempts = max([self._attempts, *(one.attempt for one in earlier)])
        self._folder, over = folder, threading.Event()

        def keep_up() -> None:
            while not over.wait(
                max(_LEAST_S_BETWEEN_LINES, _SHARE_BETWEEN_LINES * (self._since - self._started))
            ):
                self.flush()

        threading.Thread(target=keep_up, daemon=True).start()
        try:
            yield
        finally:
            over.set()
            with self._lock, suppress(OSError):
                self.flush()
                self._folder = None
                sync(folder.times)


@contextmanager
def keeping_time(started: float | None = None) -> Iterator[Timekeeper]:
    """`started` is on the clock of `time.monotonic`."""
    keeper = Timekeeper(started)
    with parts_sent_to(keeper.begin):
        yield keeper


def read_spans(folder: RunFolder, problems: list[str] | None = None) -> list[Span]:
    """Never fails. The log stands in for the file in a run of an earlier release."""
    try:
        lines = folder.times.read_bytes().split(b"\n")[:-1]
    except OSError:
        with suppress(OSError):
            return list(_logged_spans(folder.log.read_text(encoding="utf-8", errors="replace")))
        return []
    spans = []
    for line in lines:
        with suppress(ValidationError):
            spans.append(Span.model_validate_json(line))
    if problems is not None and (damaged := len(lines) - len(spans)):
        problems.append(f"left out {damaged:,} of the lines of {folder.times} (damaged)")
    return spans


def _logged_spans(log: str) -> Iterator[Span]:
    """The time up to a line goes to the work that it tells of, unless the run had ended before."""
    last, doing, imports_s, is_midway = None, None, 0.0, False
    for stamp, message in _LOGGED.findall(log):
        if not (at := _parsed(stamp)):
            continue
        seconds = max(at - last, 0.0) if last else 0.0
        if message.startswith("Checking the options") or message.endswith(": already finished"):
            doing, is_midway = Span(stage="prepare", part=Part.LOGGED), False
        elif message.startswith("Loading ") and not message.endswith("so far)"):
            # With work under way and no word of its end, the run was killed and started again.
            imports_s += 0 if is_midway or seconds > _LONGEST_IMPORTS_S else seconds
            doing, is_midway = None, False
        elif found := re.match(r"(sft|grpo): (?!left out|TRL's)|eval: (\w+ on [\w-]+) ", message):
            doing = Span(stage=found[1] or "evaluate", part=found[2] or Part.LOGGED)
            if imports_s:
                yield Span(stage=doing.stage, part=Part.IMPORTS, seconds=imports_s)
            yield doing.model_copy(update={"seconds": seconds})
            imports_s = 0.0
            is_midway = not re.match(r"\w+: last step |eval: .* took ", message)
        elif message.startswith((ERROR, STOPPED)) or re.search(r"Retry \d+ of \d+ in ", message):
            if doing:
                yield doing.model_copy(update={"seconds": seconds})
            doing, is_midway = None, False
            if message.startswith((ERROR, STOPPED)):
                at = None
        elif doing and doing.stage == "prepare":
            yield doing.model_copy(update={"seconds": seconds})
        else:
            continue  # Whose time this was, a later line says.
        last = at


def _parsed(stamp: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(stamp).timestamp()
    return None
