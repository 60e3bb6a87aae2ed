"""Shares the time that passes among named segments, each second to one of them at most."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


def _device_time() -> float:
    # An accelerator works through a queue: without the wait, the next segment would pay for it.
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


class SegmentClock:
    def __init__(self, now: Callable[[], float] = _device_time) -> None:
        self._now = now
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._current: str | None = None
        self._since = self._lap_start = now()

    def switch(self, segment: str | None) -> None:
        now = self._now()
        if self._current is not None:
            self._seconds[self._current] += now - self._since
        self._current, self._since = segment, now

    @contextmanager
    def segment(self, name: str | None) -> Iterator[None]:
        """Count a block under `name`, if any, and not under the segment around it."""
        outer = self._current
        self.switch(name)
        try:
            yield
        finally:
            self.switch(outer)

    def lap(self) -> dict[str, float]:
        """The seconds of each segment since the last lap, and the whole of it as `step`."""
        self.switch(self._current)
        seconds = {"step": self._since - self._lap_start, **self._seconds}
        self._seconds.clear()
        self._lap_start = self._since
        return seconds
