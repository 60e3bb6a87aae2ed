"""Starts the private cluster on a store, and starts it again if it ends."""

import contextlib
import json
import logging
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psycopg

from sqlverdict.engines.limits import MEGABYTE
from sqlverdict.engines.postgres import watchdog
from sqlverdict.engines.postgres.address import PORT, connection_options, log_file
from sqlverdict.engines.postgres.backends import POLL_S
from sqlverdict.engines.postgres.programs import Programs, hand_over, path_through
from sqlverdict.engines.postgres.store import Store
from sqlverdict.errors import ServiceError

log = logging.getLogger(__name__)

# A socket's whole path has about 100 bytes.
_LONGEST_TEMPORARY_FOLDER = 50
_START_LIMIT_S = 120
_RESTART_PAUSE_S = 1.0
# What a backend needs before it runs a query.
_OWN_MEMORY_MB = 32

_SETTINGS = {
    "listen_addresses": "",
    "port": PORT,
    # All of it can be made again from the dumps, and recovery from a kill is then quick.
    "fsync": "off",
    "full_page_writes": "off",
    "synchronous_commit": "off",
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "min_wal_size": "8MB",
    "max_wal_size": "128MB",
    "max_locks_per_transaction": 256,
    "dynamic_shared_memory_type": "mmap",  # leaves nothing in /dev/shm after a kill
    # One process does all of a query's work, and in the same way each time.
    "autovacuum": "off",
    "jit": "off",
    "max_worker_processes": 0,
    "max_parallel_workers_per_gather": 0,
    "max_parallel_maintenance_workers": 0,
    "max_logical_replication_workers": 0,
    "synchronize_seqscans": "off",
    "cursor_tuple_fraction": 1,
    "timezone": "UTC",
    "datestyle": "ISO, MDY",
    "default_text_search_config": "pg_catalog.english",
    # The text of a query, which may be gold, is kept nowhere.
    "track_activities": "off",
    "track_counts": "off",
    "update_process_title": "off",
    "log_min_error_statement": "panic",
    "log_min_messages": "log",
    "log_checkpoints": "off",
    "client_min_messages": "error",
}

Connection = psycopg.Connection[tuple[Any, ...]]


class Cluster:
    def __init__(self, programs: Programs, store: Store) -> None:
        self._programs = programs
        self._store = store
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
        #: Nobody else can enter it.
        self.folder = Path(tempfile.mkdtemp(prefix="sqlverdict-", dir=None if is_short else "/tmp"))
        (self.folder / "leases").mkdir()
        (self.folder / "socket").mkdir(mode=0o700)
        hand_over(self.folder / "socket")
        self._socket_folder = os.open(self.folder / "socket", os.O_RDONLY)
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._order = watchdog.Order([], "", [], 0)
        self._changing = threading.Lock()
        self._closed = threading.Event()

    def start(self, roles: Sequence[str], memory_mb: int, settings: Mapping[str, object]) -> None:
        """Only these roles can log in, and only for this system user. Raises ServiceError."""
        user = pwd.getpwuid(os.geteuid()).pw_name
        socket = path_through(self._socket_folder, self.folder / "socket")
        settings = {**_SETTINGS, **settings, "unix_socket_directories": f'"{socket}"'}
        self._write("pg_hba.conf", "local all all peer map=service\n")
        self._write("pg_ident.conf", "".join(f'service "{user}" {role}\n' for role in roles))
        command = [str(self._programs.folder / "postgres"), "-D", self._store.data_for_child]
        command += [f"--{name}={value}" for name, value in settings.items()]
        descriptors = [self._store.descriptor, self._socket_folder]
        memory_bytes = (memory_mb + _OWN_MEMORY_MB) * MEGABYTE
        self._order = watchdog.Order(command, str(self.folder), descriptors, memory_bytes)
        self._spawn()
        self.connect("postgres", roles[0]).close()

    def connect(self, database: str, role: str) -> Connection:
        """Waits while the cluster starts or recovers. Raises ServiceError."""
        options = connection_options(self.folder, database, role)
        conninfo = psycopg.conninfo.make_conninfo("", **options)
        deadline = time.monotonic() + _START_LIMIT_S
        was_up = False
        while True:
            try:
                connection = psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
                # libpq sends PGTZ and PGDATESTYLE, whatever it is told.
                return connection.execute("SET timezone = UTC; SET datestyle = ISO, MDY").connection
            except psycopg.OperationalError as error:
                has_ended = not self._watchdog or self._watchdog.poll() is not None
                if was_up or has_ended or time.monotonic() > deadline:
                    said = log_file(self.folder).read_text(errors="replace") if has_ended else error
                    cause = " ".join(str(said).split())[-500:]
                    raise ServiceError(f"PostgreSQL does not start: {cause}") from None
            was_up = psycopg.pq.PGconn.ping(conninfo.encode()) == psycopg.pq.Ping.OK
            time.sleep(2 * POLL_S)

    def keep_running(self) -> None:
        threading.Thread(target=self._restart_when_it_ends, name="postgres", daemon=True).start()

    def stop(self) -> None:
        """It can be started again."""
        if self._watchdog:
            self._watchdog.communicate(watchdog.PAUSE)
            self._watchdog = None

    def close(self) -> None:
        with self._changing:
            self._closed.set()
            self.stop()
        os.close(self._socket_folder)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _write(self, name: str, text: str) -> None:
        path = self._store.data / name
        path.unlink(missing_ok=True)
        with path.open("x") as file:  # which follows no link that the cluster's account has left
            file.write(text)
            os.fchmod(file.fileno(), 0o644)

    def _spawn(self) -> None:
        log_file(self.folder).write_bytes(b"")
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", "-m", watchdog.__name__, json.dumps(self._order)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=self._order.descriptors,
            start_new_session=True,  # it has to outlive a signal for the server's whole group
        )

    def _restart_when_it_ends(self) -> None:
        while ended := self._watchdog:
            ended.wait()
            with self._changing, contextlib.suppress(OSError):  # a shortage may pass
                if self._closed.is_set():
                    return
                said = log_file(self.folder).read_text(errors="replace").splitlines()[-1:]
                log.warning("PostgreSQL has ended; starting it again. It last said %s", said)
                ended.communicate()
                self._spawn()
            self._closed.wait(_RESTART_PAUSE_S)
