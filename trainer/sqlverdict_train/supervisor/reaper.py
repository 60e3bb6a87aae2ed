"""Runs someone else's program, and ends all that it started once it ends or our parent does.

torchrun gives each worker a session of its own, and neither it nor vLLM notices a killed parent.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_S = 0.1
_NOT_FOUND = 127


def main(command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans become our children, so that they can be told from other people's processes.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        program = subprocess.Popen(command)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}")
        return _NOT_FOUND
    try:
        # The parent never writes to our standard input, which is readable only once it closes.
        while (status := program.poll()) is None:
            if select.select([sys.stdin], [], [], _POLL_S)[0]:
                return 1
        return status if status >= 0 else 128 - status
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end_descendants()


def _end_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
