"""Kills this process when it overspends, and leaves word of what it was doing.

Some SQLite functions never reach the progress handler and ignore `interrupt()`. Only a signal's
default action stops them. The note is in shared memory, so the pool can read it afterwards.
"""

import mmap
import signal
import struct
from enum import IntEnum

NOTE = struct.Struct("qq")
NO_ITEM = -1


class Phase(IntEnum):
    GOLD = 0
    CANDIDATE = 1


class CpuTimer:
    def __init__(self, note: mmap.mmap, longest_s: float) -> None:
        self._note = memoryview(note).cast("q")
        self._longest_s = longest_s

    def begin_item(self, index: int) -> None:
        self._note[0] = index

    def arm(self, phase: Phase, cpu_s: float) -> None:
        self._note[1] = phase
        signal.setitimer(signal.ITIMER_PROF, cpu_s)

    def disarm(self) -> None:
        """For the operator's own work, which has no bound in time and is no candidate's doing."""
        self.arm(Phase.GOLD, 0)

    def relax(self) -> None:
        """It keeps running between queries, only longer: extraction and comparison are timed."""
        self.arm(Phase.CANDIDATE, self._longest_s)
