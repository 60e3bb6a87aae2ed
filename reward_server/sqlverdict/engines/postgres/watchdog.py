"""The parent of the cluster: `python -m sqlverdict.engines.postgres.watchdog ORDER`.

It stops the cluster when the server closes its standard input, as a killed server does too. It also
ends backends that outlive their worker. It exits when the cluster does, leaving no process behind.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from sqlverdict.engines.postgres.address import log_file
from sqlverdict.engines.postgres.backends import GRACE_S, Truce, abandoned, cpu_time
from sqlverdict.engines.postgres.programs import unprivileged

#: Written to its standard input, it stops the cluster and leaves the socket's folder.
PAUSE = b"."

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LOOK_EVERY_S = 0.25
_SHUTDOWN_S = 3


class Order(NamedTuple):
    command: list[str]
    folder: str
    #: Handed down to the cluster.
    descriptors: list[int]
    #: For each process of the cluster.
    memory_bytes: int


def main(order: Order) -> None:
    folder = Path(order.folder)
    # A signal for all of a service's processes is the server's to act on: it still has to drain.
    signal.signal(signal.SIGTERM, lambda *_: None)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # backends outlive a killed postmaster
    with log_file(folder).open("ab") as log:
        postmaster = subprocess.Popen(
            order.command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=order.descriptors,
            preexec_fn=lambda: _confine(order.memory_bytes),
            **unprivileged(),
        )
    is_last = False
    try:
        is_last = _watch(postmaster, folder)
        postmaster.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            postmaster.wait(_SHUTDOWN_S)
    finally:
        while left := psutil.Process().children(recursive=True):
            for process in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(left, 1)
        if is_last:
            shutil.rmtree(folder, ignore_errors=True)


def _watch(postmaster: subprocess.Popen[bytes], folder: Path) -> bool:
    """Until the cluster ends or is to end. True if the server has gone."""
    truce = Truce(folder)
    first_seen: dict[int, float] = {}
    while postmaster.poll() is None:
        if select.select([sys.stdin], [], [], _LOOK_EVERY_S)[0]:
            return os.read(sys.stdin.fileno(), 1) != PAUSE
        before, first_seen = first_seen, {}
        for backend in abandoned(folder, postmaster.pid):
            with contextlib.suppress(OSError, psutil.Error):
                used = cpu_time(backend.pid)
                first_seen[backend.pid] = before.get(backend.pid, used)
                if used > first_seen[backend.pid] + GRACE_S:
                    truce.kill(backend, wait=False)
                else:
                    backend.terminate()
    return False


def _confine(memory_bytes: int) -> None:
    """Runs in the child, after it has changed its user."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGQUIT)  # should the watchdog itself be killed
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # `work_mem` does not bound a single value or an aggregate. This gives a clean error.
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = memory_bytes if most == resource.RLIM_INFINITY else min(memory_bytes, most)
    resource.setrlimit(resource.RLIMIT_DATA, (wanted, most))


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    main(Order(*json.loads(sys.argv[1])))
