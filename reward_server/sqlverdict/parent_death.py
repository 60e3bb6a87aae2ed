"""Ties a child's life to its parent's, even if the parent is killed outright."""

import contextlib
import fcntl
import os
import resource
import select
import signal
from pathlib import Path

_STDIN = 0


def die_when_stdin_closes() -> None:
    """The parent holds a pipe to our standard input and never writes to it.

    When the pipe closes Linux sends SIGIO, whose default action ends the process even while it is
    deep inside SQLite. Other systems ignore the signal by default, so there a handler ends it.
    """
    if os.uname().sysname == "Linux":
        signal.signal(signal.SIGIO, signal.SIG_DFL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os._exit(1))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGIO})
    fcntl.fcntl(_STDIN, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(_STDIN, fcntl.F_SETFL, fcntl.fcntl(_STDIN, fcntl.F_GETFL) | os.O_ASYNC)
    if select.select([_STDIN], [], [], 0)[0]:
        raise SystemExit("the parent process is already gone")


def prepare_child() -> None:
    """For one that runs SQL, and that a CPU timer or a lack of memory may kill."""
    # A parent that ignored or blocked the signal would have handed that down.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPROF})
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # When memory runs out, Linux should take this process and leave the server.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
