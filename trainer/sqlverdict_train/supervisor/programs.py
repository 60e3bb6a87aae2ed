"""A running program whose output we read, and of which nothing is left afterwards."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlverdict.errors import SqlVerdictError
from sqlverdict_train.supervisor.commands import Command

POLL_S = 0.2
_KEEPER = (sys.executable, "-P", "-m", "sqlverdict_train.supervisor.reaper")
# A killed process can take long to give back a GPU's memory.
_STOP_LIMIT_S = 60
_DRAIN_LIMIT_S = 10

#: Called often while a program runs. It raises to end the program.
Watch = Callable[[], None]


class CrashError(SqlVerdictError):
    """A program ended without saying why, so another try may succeed."""


@contextmanager
def running(command: Command, hear: Callable[[str], None]) -> Iterator[subprocess.Popen[str]]:
    """`hear` gets each line of output, the last of them before the block is left."""
    process = subprocess.Popen(
        [*(_KEEPER if command.foreign else ()), *command.arguments],
        stdin=subprocess.PIPE,  # It closes when we die, which ends the program.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=command.environment(),
        # Its own group: Ctrl-C reaches only us, and one signal ends it with its data loaders.
        start_new_session=True,
    )
    # In a thread: a process that the program left behind can hold the pipe open.
    reader = threading.Thread(target=_read, args=(process, hear), daemon=True)
    try:
        reader.start()
        yield process
    finally:
        if process.stdin:
            process.stdin.close()
        if command.foreign:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_LIMIT_S)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        if reader.is_alive():
            reader.join(_DRAIN_LIMIT_S)


def has_ended(process: subprocess.Popen[str]) -> bool:
    """Waits a moment for it."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(POLL_S)
    return process.returncode is not None


def describe_exit(status: int) -> str:
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return "was killed, perhaps for lack of memory"
    return f"was ended by signal {-status}" if status < 0 else f"failed with exit status {status}"


def _read(process: subprocess.Popen[str], hear: Callable[[str], None]) -> None:
    if process.stdout:
        with process.stdout as lines:
            for line in lines:
                if line.strip():
                    hear(line.rstrip())
