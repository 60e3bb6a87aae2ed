"""A worker process: `python -m sqlverdict.workers.worker SOCKET_FD NOTE_FD CACHE_FD`."""

import contextlib
import gc
import mmap
import resource
import signal
import socket
import sys
import traceback
from io import BufferedReader
from pathlib import Path
from typing import Any

from sqlverdict.caches import SharedCache
from sqlverdict.engines.limits import NOTE, CpuTimer, Limits
from sqlverdict.engines.sqlite.engine import SqliteEngine
from sqlverdict.messages import LENGTH, Start, Turn, decode, encode, pack_replies, unpack_request
from sqlverdict.parent_death import die_when_stdin_closes
from sqlverdict.workers.operations import Operations


def main(socket_fd: int, note_fd: int, cache_fd: int) -> None:
    _prepare_process()
    pool = socket.socket(fileno=socket_fd)
    pool.setblocking(True)
    incoming = pool.makefile("rb")
    start = Start(*_receive(incoming))
    limits = Limits(**start.limits)
    timer = CpuTimer(mmap.mmap(note_fd, NOTE.size), limits.max_cpu_s)
    shared = SharedCache(mmap.mmap(cache_fd, 0))
    engine = SqliteEngine([Path(root) for root in start.roots], limits, timer, shared)
    operations = Operations(engine, limits, timer)
    # Rows hold no cycles, and the collector would walk every cached one again and again.
    gc.freeze()
    gc.set_threshold(100_000)
    pool.sendall(encode(tuple(Turn([]))))
    while True:
        request = _receive(incoming)
        try:
            reply = encode(tuple(Turn(pack_replies(operations.perform(*unpack_request(request))))))
        except Exception:
            # Our own bug, which must become a 5xx and not a reward.
            reply = encode(tuple(Turn([], traceback.format_exc())))
        pool.sendall(reply)


def _prepare_process() -> None:
    die_when_stdin_closes()
    # A parent that ignored or blocked the signal would have handed that down.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPROF})
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # When memory runs out, Linux should take a worker and leave the server.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _receive(incoming: BufferedReader) -> Any:
    header = incoming.read(LENGTH.size)
    if len(header) < LENGTH.size:
        raise EOFError
    return decode(incoming.read(*LENGTH.unpack(header)))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        main(*map(int, sys.argv[1:]))
