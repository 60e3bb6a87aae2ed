"""The process that builds scripts, within limits that the system enforces.

It reads an `Order` a line, and writes a `Report` for each. When its standard input closes, as it
does however its parent ends, it removes its draft and exits.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import queue
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from sqlverdict.engines.limits import MEGABYTE
from sqlverdict.engines.shortages import can_allocate, shortage_of
from sqlverdict.engines.sqlite.build_process import Order, Report, over_limit
from sqlverdict.engines.sqlite.scripts import ScriptError, built_name, decode, run_script
from sqlverdict.files import atomic_write
from sqlverdict.parent_death import prepare_child

# Held to create a draft, so that none appears once the parent has gone.
_drafting = threading.Lock()


def main() -> None:
    prepare_child()
    # Blocked, it stays pending: the one sign that a write failed for the limit on a file's size.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGXFSZ})
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
    threading.Thread(target=_take_orders, args=(orders,), daemon=True).start()
    while True:
        report = _fulfil(orders.get())
        with contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), json.dumps(report).encode() + b"\n")


def _take_orders(orders: queue.SimpleQueue[Order]) -> None:
    order = None
    try:
        for line in sys.stdin:
            orders.put(order := Order(*json.loads(line)))
        _drafting.acquire()
        if order:
            Path(order.draft).unlink()
    finally:
        os._exit(0)


def _fulfil(order: Order) -> Report:
    memory, size = order.memory_mb * MEGABYTE, order.file_mb * MEGABYTE
    signal.setitimer(signal.ITIMER_PROF, order.seconds)
    try:
        with _limited(resource.RLIMIT_DATA, memory), _limited(resource.RLIMIT_FSIZE, size):
            return Report(built=str(_build(order)))
    except ScriptError as error:
        return Report(fault=str(error))
    except MemoryError:
        pass  # asked below, once the traceback has let go of what it holds
    except OSError as error:
        if signal.SIGXFSZ not in signal.sigpending():
            return Report(error=[error.errno, error.strerror or str(error)])
        if _allows(resource.RLIMIT_FSIZE, size):
            return over_limit(order.script, f"{order.file_mb:,} MB of disk", "max_build_file_mb")
        return Report(error=list(shortage_of(errno.EFBIG).args))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if not can_allocate(memory):
        return Report(error=list(shortage_of(errno.ENOMEM).args))
    return over_limit(order.script, f"{order.memory_mb:,} MB of memory", "max_build_memory_mb")


def _build(order: Order) -> Path:
    script, draft = Path(order.script), Path(order.draft)
    content, mode = script.read_bytes(), script.stat().st_mode
    # Named by what was read here, since the script may have changed since the parent looked.
    target = Path(order.home) / built_name(script, hashlib.sha256(content).hexdigest())
    text = decode(script, content)
    del content
    _remove_abandoned(draft.parent)
    with _drafting:
        draft.touch(0o600)
    # Servers that start together each have a draft of their own, and never see half a file.
    # The first to finish wins: to a worker that reads it, a replaced file has changed.
    with draft.open("r+b") as held, atomic_write(target, draft, replace=False):
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(held, fcntl.LOCK_EX)
        run_script(script, text, draft)
        draft.chmod(mode & 0o044 | 0o600)  # no more public than the script
        target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _remove_abandoned(drafts: Path) -> None:
    """Those of a power cut, or of a kill that took parent and child at once."""
    for draft in drafts.iterdir():
        with contextlib.suppress(OSError), draft.open("r+b") as file:
            if file.read(1):  # an empty one may be about to be locked
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()


def _allows(kind: int, amount: int) -> bool:
    soft, _ = resource.getrlimit(kind)
    return soft == resource.RLIM_INFINITY or amount <= soft


@contextlib.contextmanager
def _limited(kind: int, amount: int) -> Iterator[None]:
    before = resource.getrlimit(kind)
    if _allows(kind, amount):
        with contextlib.suppress(ValueError):  # macOS takes no limit on memory
            resource.setrlimit(kind, (amount, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


if __name__ == "__main__":
    main()
