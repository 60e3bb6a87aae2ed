"""One connection of the reader's, with its backend's CPU time watched from here.

Queries share a read-only transaction, each under a savepoint that is rolled back. `now()` is the
transaction's start, so a gold query and its candidates see the same clock.
"""

import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
import psycopg
from psycopg import pq
from psycopg.pq.abc import PGconn, PGresult

from sqlverdict.answer import OUT_OF_TIME, QueryError
from sqlverdict.engines.limits import MEGABYTE, Limits
from sqlverdict.engines.postgres.address import READER, Address, connection_options
from sqlverdict.engines.postgres.backends import GRACE_S, POLL_S, Truce, cpu_time, take_lease
from sqlverdict.engines.shortages import raise_if_shortage
from sqlverdict.errors import ServiceError
from sqlverdict.verdict import Status

_BEGIN = (b"BEGIN READ ONLY", b"SAVEPOINT query")
_UNDO = b"ROLLBACK TO query"
# Most replies have come by then, and looking at our own memory is slow.
_READS_UNWATCHED = 4
# libpq's buffer and its result each hold the reply, and the buffer doubles as it grows.
_COPIES_OF_A_REPLY = 2
# Well within what a backend is given beyond a query's own memory.
_MOST_GROWTH_BYTES = 16 * MEGABYTE
# Little memory can be filled in this much CPU time.
_WEIGH_EVERY_S = 0.005
_SYNC, _FAILED = int(pq.ExecStatus.PIPELINE_SYNC), int(pq.ExecStatus.FATAL_ERROR)
_CONNECTED = int(pq.ConnStatus.OK)
_LOSSES = (psycopg.OperationalError, psutil.NoSuchProcess, OSError)


class ConnectionLostError(Exception):
    """As a rule, another worker has had to kill its backend."""

    def __init__(self, query: str = "", pid: int = 0) -> None:
        self.query = query
        self.pid = pid


class Session:
    def __init__(self, address: Address, database: str, limits: Limits, truce: Truce) -> None:
        """Waits while the cluster recovers. Raises ServiceError or ConnectionLostError."""
        self._limits = limits
        self._stall_limit_s = address.stall_limit_s
        self._truce = truce
        self._connection = _connect(address, database)
        self.pid = self._connection.backend_pid
        self._lease: int | None = take_lease(Path(address.folder), self.pid)
        try:
            self._backend = psutil.Process(self.pid)
            self._cpu_at_end = self._cpu_when_weighed = cpu_time(self.pid)
            self._first_size = self._backend.memory_info().vms
            self._connection.nonblocking = 1
            self._connection.enter_pipeline_mode()
            self._poll = select.poll()
            self._poll.register(self._connection.socket, select.POLLIN)
        except _LOSSES as error:
            raise self._lost(error) from None
        self._opening: Sequence[bytes] = _BEGIN
        #: When its transaction began, by `time.monotonic`.
        self.moment = time.monotonic()
        self._cpu_at_start = self._stop_at_cpu_s = 0.0

    @property
    def is_open(self) -> bool:
        return self._lease is not None

    def renew(self) -> None:
        """The next query begins a new transaction."""
        if self._opening[-1] == _UNDO:
            self._opening = (b"ROLLBACK", *_BEGIN)
        self.moment = time.monotonic()

    def start(self, statements: Sequence[bytes], cpu_s: float) -> PGresult:
        """Undoes the last query, and runs the first statements of the next. See `proceed`."""
        self._cpu_at_start = self._cpu_at_end  # it has been idle since
        self._stop_at_cpu_s = self._cpu_at_start + cpu_s
        opening, self._opening = self._opening, (_UNDO,)
        return self.proceed([*opening, *statements])

    def proceed(self, statements: Sequence[bytes]) -> PGresult:
        """The first error, or else the last result, in one round trip.

        The extended protocol takes one statement at a time, whatever its text hides. Raises
        QueryError at a limit, and ConnectionLostError.
        """
        connection = self._connection
        try:
            for statement in statements:
                connection.send_query_params(statement, None)
            connection.pipeline_sync()
            waits = self._waits()
            last = failure = None
            while True:
                while connection.is_busy():
                    next(waits)
                    connection.consume_input()
                if (result := connection.get_result()) is None:
                    if connection.status != _CONNECTED:
                        raise psycopg.OperationalError
                elif (status := result.status) == _SYNC:
                    break
                elif status == _FAILED:
                    failure = failure or result
                else:
                    last = result
            self._cpu_at_end = cpu_time(self.pid)
        except _LOSSES as error:
            raise self._lost(error) from None
        # Also if it has ended since, so that the verdict does not hang on when we looked.
        if self._cpu_at_end > self._stop_at_cpu_s:
            raise QueryError(Status.TIMEOUT, OUT_OF_TIME)
        final = failure or last
        assert final
        return final

    def cpu_s(self) -> float:
        """What the backend has spent on this query."""
        return self._cpu_at_end - self._cpu_at_start

    def close_if_grown(self) -> None:
        """A backend never frees some caches, as of time zones, and later queries need the room."""
        if self.is_open and self._cpu_at_end > self._cpu_when_weighed + _WEIGH_EVERY_S:
            self._cpu_when_weighed = self._cpu_at_end
            with contextlib.suppress(psutil.NoSuchProcess):  # the next query finds that out
                if self._backend.memory_info().vms > self._first_size + _MOST_GROWTH_BYTES:
                    self.close()

    def close(self) -> None:
        """If the backend is still at work, the watchdog ends it."""
        self._connection.finish()
        if self._lease is not None:
            os.close(self._lease)
            self._lease = None

    def _waits(self) -> Iterator[None]:
        """Yields whenever there is something to read, and stops a query that goes too far."""
        used, progressed_at = self._cpu_at_start, time.monotonic()
        reads = memory = 0
        while True:
            self._connection.flush()
            is_readable = self._poll.poll(POLL_S * 1000)
            reads += bool(is_readable)
            if is_readable and reads <= _READS_UNWATCHED:
                yield
                continue
            if (now_used := cpu_time(self.pid)) > self._stop_at_cpu_s:
                self._stop()
                raise QueryError(Status.TIMEOUT, OUT_OF_TIME)
            if now_used > used or is_readable:
                used, progressed_at = now_used, time.monotonic()
            elif time.monotonic() - progressed_at > self._stall_limit_s:
                self._truce.kill(self._backend)
                self.close()
                raise ServiceError(f"PostgreSQL did no work for {self._stall_limit_s:g} s")
            if is_readable:
                # libpq takes in a whole reply, whatever its size.
                resident = psutil.Process().memory_info().rss
                memory = memory or resident
                most_mb = self._limits.max_result_mb
                if resident - memory > _COPIES_OF_A_REPLY * most_mb * MEGABYTE:
                    self._stop()
                    raise QueryError(Status.LIMIT, f"the result is over {most_mb} MB")
                yield

    def _stop(self) -> None:
        """Ends the backend: by asking, or else at the cost of every other connection."""
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            last_chance = cpu_time(self.pid) + GRACE_S
            deadline = time.monotonic() + self._stall_limit_s
            self._backend.send_signal(signal.SIGTERM)
            self._connection.finish()
            while self._backend.is_running() and self._backend.status() != psutil.STATUS_ZOMBIE:
                if cpu_time(self.pid) > last_chance or time.monotonic() > deadline:
                    self._truce.kill(self._backend)
                    break
                time.sleep(POLL_S)
        self.close()

    def _lost(self, error: Exception) -> ConnectionLostError:
        self.close()
        raise_if_shortage(error)
        return ConnectionLostError()


def _connect(address: Address, database: str) -> PGconn:
    options = connection_options(Path(address.folder), database, READER)
    options["connect_timeout"] = str(math.ceil(min(address.stall_limit_s, 10)))
    conninfo = psycopg.conninfo.make_conninfo("", **options).encode()
    deadline = time.monotonic() + address.stall_limit_s
    while (connection := pq.PGconn.connect(conninfo)).status != pq.ConnStatus.OK:
        if time.monotonic() > deadline:
            said = " ".join(connection.error_message.decode(errors="replace").split())
            raise ServiceError(f"PostgreSQL is down: {said.partition('failed: ')[2] or said}")
        connection.finish()
        time.sleep(3 * POLL_S)
    return connection
