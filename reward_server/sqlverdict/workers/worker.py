"""A worker process: `python -m sqlverdict.workers.worker SOCKET_FD NOTE_FD CACHE_FD`."""

import contextlib
import errno
import gc
import mmap
import os
import socket
import sys
import traceback
from functools import partial
from io import BufferedReader
from itertools import takewhile
from pathlib import Path
from typing import Any

from sqlverdict.caches import SharedCache
from sqlverdict.engines.limits import NOTE, CpuTimer, Limits
from sqlverdict.engines.postgres.address import Address
from sqlverdict.engines.shortages import CURED_BY_RESTART, describe, is_shortage
from sqlverdict.engines.sqlite.engine import SqliteEngine
from sqlverdict.errors import ServiceError
from sqlverdict.messages import (
    LENGTH,
    AnyOperation,
    Case,
    Start,
    Task,
    Turn,
    decode,
    encode,
    pack_replies,
    unpack_request,
)
from sqlverdict.parent_death import die_when_stdin_closes, prepare_child
from sqlverdict.workers.operations import Operations


def main(socket_fd: int, note_fd: int, cache_fd: int) -> None:
    die_when_stdin_closes()
    prepare_child()
    pool = socket.socket(fileno=socket_fd)
    pool.setblocking(True)
    incoming = pool.makefile("rb")
    start = Start(*_receive(incoming))
    limits = Limits(**start.limits)
    timer = CpuTimer(mmap.mmap(note_fd, NOTE.size), limits.max_cpu_s)
    shared = SharedCache(mmap.mmap(cache_fd, 0))
    roots = [Path(root) for root in start.roots]
    others: dict[str, Operations] = {}
    if start.postgres:
        from sqlverdict.engines.postgres.engine import PostgresEngine  # psycopg is an extra

        postgres = PostgresEngine(Address(*start.postgres), limits, timer)
        others = dict.fromkeys(postgres.names(), Operations(postgres, limits, timer))
    engine = SqliteEngine(roots, limits, timer, shared, start.script_faults, list(others))
    perform = partial(_perform, Operations(engine, limits, timer), others)
    # Rows hold no cycles, and the collector would walk every cached one again and again.
    gc.freeze()
    gc.set_threshold(100_000)
    pool.sendall(encode(tuple(Turn([]))))
    while True:
        request = _receive(incoming)
        try:
            reply = encode(tuple(Turn(pack_replies(perform(*unpack_request(request))))))
        except MemoryError:
            raise
        except Exception as error:
            reply = encode(tuple(_report(error)))
        pool.sendall(reply)


def _perform(
    sqlite: Operations,
    others: dict[str, Operations],
    operation: AnyOperation,
    options: Any,
    items: list[Task | Case],
) -> list[Any]:
    """Replies to the first items, as far as they are for one engine. SQLite's has the unknown."""
    chosen = others.get(items[0].db_id, sqlite)
    if others:
        items = list(takewhile(lambda item: others.get(item.db_id, sqlite) is chosen, items))
    return chosen.perform(operation, options, items)


def _report(error: Exception) -> Turn:
    """Whatever it is, it must become a 5xx and not a reward."""
    if isinstance(error, ServiceError):
        return Turn([], outage=str(error))
    if isinstance(error, OSError) and is_shortage(error):
        if error.errno in CURED_BY_RESTART:
            raise error
        return Turn([], outage=f"a database cannot be read: {describe(error)}")
    return Turn([], traceback.format_exc())


def _receive(incoming: BufferedReader) -> Any:
    header = incoming.read(LENGTH.size)
    if len(header) < LENGTH.size:
        raise EOFError
    return decode(incoming.read(*LENGTH.unpack(header)))


if __name__ == "__main__":
    # What a shortage cut off may have left a cache half made. A fresh worker redoes the work.
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            main(*map(int, sys.argv[1:]))
    except MemoryError:
        os._exit(errno.ENOMEM)
    except OSError as failure:
        if failure.errno in CURED_BY_RESTART:
            os._exit(failure.errno)
        raise
