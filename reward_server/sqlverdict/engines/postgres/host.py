"""The server's side of the engine: dumps in, a running cluster's address out."""

import contextlib
import hashlib
import logging
import os
import re
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import psycopg

from sqlverdict.engines.limits import Limits
from sqlverdict.engines.postgres import privileges, subsets
from sqlverdict.engines.postgres.address import ADMIN, MOST_SESSIONS, READER, Address
from sqlverdict.engines.postgres.cluster import Cluster, Connection
from sqlverdict.engines.postgres.dumps import DumpError, digest_of, script_of
from sqlverdict.engines.postgres.programs import find_programs
from sqlverdict.engines.postgres.restore import Restore, within_limits
from sqlverdict.engines.postgres.store import Store
from sqlverdict.errors import ServiceError

log = logging.getLogger(__name__)

# As in `INSERT ... VALUES (CURRENT_DATE - 7)`. pg_dump writes the dates themselves.
_DATED_ROWS = re.compile(
    rb"\b(?:CURRENT_DATE|CURRENT_TIMESTAMP|LOCALTIMESTAMP|now\s*\(|DEFAULT\s+'now')", re.IGNORECASE
)
_LARGEST_HAND_WRITTEN_BYTES = 1 << 24
_GZIP = zlib.MAX_WBITS | 16
# An archive is compressed, and the limits of a build go by the size of a script.
_EXPANSION = 10
_UNLOGGED = """
    SELECT oid::regclass::text FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'
"""
_MOST_WORK_MEM_MB = 32


class Host:
    def __init__(
        self,
        dumps: Mapping[str, Path],
        limits: Limits,
        *,
        workers: int,
        stall_limit_s: float,
        programs: Path | None = None,
    ) -> None:
        """Returns once the cluster is serving. Raises InputError or ServiceError."""
        self._limits = limits
        self._workers = workers
        self._programs = find_programs(programs)
        self._faults: dict[str, str] = {}
        self._dumps = dumps
        self._databases: dict[str, str] = {}
        for db_id, dump in dumps.items():
            try:
                self._databases[db_id] = _database_name(dump)
            except DumpError as error:
                self._faults[db_id] = str(error)
        with contextlib.ExitStack() as stack:
            self._store = stack.enter_context(contextlib.closing(Store(self._programs)))
            cluster = Cluster(self._programs, self._store)
            self._cluster = stack.enter_context(contextlib.closing(cluster))
            manifest = self._store.manifest()
            try:
                self._start(manifest)
            except ServiceError as error:
                if manifest is None:
                    raise
                log.warning("%s; restoring the dumps afresh", error)
                cluster.stop()
                self._start(None)
            cluster.keep_running()
            self._store.sync_soon()
            self.close = stack.pop_all().close
        self.address = Address(str(cluster.folder), self._databases, self._faults, stall_limit_s)

    def _start(self, manifest: dict[str, str] | None) -> None:
        try:
            if manifest is None or not manifest.keys() >= set(self._databases.values()):
                self._restore_missing(manifest)
            self._serve()
        except psycopg.Error as error:
            raise ServiceError(f"PostgreSQL failed: {' '.join(str(error).split())}") from None

    def _serve(self) -> None:
        """From here on no role that can write is able to log in."""
        heap_mb = self._limits.max_heap_mb
        settings = {
            # Twice over, for the backends of a worker that has just died.
            "max_connections": 2 * self._workers * MOST_SESSIONS + 10,
            "temp_file_limit": f"{heap_mb}MB",
            "work_mem": f"{min(max(heap_mb // 16, 1), _MOST_WORK_MEM_MB)}MB",
        }
        self._cluster.start([READER], heap_mb, settings)
        for name in self._databases.values():
            with self._cluster.connect(name, READER) as reader:
                privileges.check_reader(reader)

    def _restore_missing(self, manifest: dict[str, str] | None) -> None:
        wanted = {name: str(self._dumps[db_id]) for db_id, name in self._databases.items()}
        if is_new := manifest is None:
            self._store.create()
        # An older version of a dump goes, and so does a dump that has been deleted.
        kept = {
            name: dump
            for name, dump in (manifest or {}).items()
            if name in wanted or (dump not in wanted.values() and os.path.exists(dump))  # noqa: PTH110
        }
        missing = {db_id: name for db_id, name in self._databases.items() if name not in kept}
        largest = max((self._dumps[db_id].stat().st_size for db_id in missing), default=0)
        _, memory_mb, file_mb = self._limits.for_builds.for_script(largest * _EXPANSION)
        settings = {"temp_file_limit": f"{min(file_mb, 1 << 20)}MB"}
        if not is_new:
            self._store.record(kept)
        self._cluster.start([ADMIN, *missing.values()], memory_mb, settings)
        if is_new:
            with self._cluster.connect("postgres", ADMIN) as admin:
                privileges.create_readers(admin)
        self._drop_all_but(kept)
        for db_id, name in missing.items():
            try:
                self._restore(self._dumps[db_id], name)
                kept[name] = wanted[name]
            except DumpError as error:
                self._faults[db_id] = str(error)
                del self._databases[db_id]
        self._drop_all_but(kept)
        self._cluster.stop()
        self._store.record(kept)

    def _drop_all_but(self, kept: Mapping[str, str]) -> None:
        with self._cluster.connect("postgres", ADMIN) as admin:
            owners = admin.execute("SELECT rolname FROM pg_roles WHERE rolname ~ '^dump_'")
            for name in {name for (name,) in owners} - kept.keys():
                admin.execute(f"DROP DATABASE IF EXISTS {name} (FORCE)")
                admin.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")
            admin.execute("CHECKPOINT")

    def _restore(self, dump: Path, name: str) -> None:
        log.info("restoring %s into PostgreSQL %d", dump, self._programs.major)
        with self._cluster.connect("postgres", ADMIN) as admin:
            admin.execute(f"CREATE ROLE {name} LOGIN")
            admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 STRATEGY file_copy")
            ((oid,),) = admin.execute(f"SELECT oid FROM pg_database WHERE datname = '{name}'")
        with (
            script_of(dump, self._programs, self._store.folder) as text,
            self._cluster.connect(name, ADMIN) as admin,
        ):
            privileges.admit_owner(admin, name)
            seconds, _, file_mb = self._limits.for_builds.for_script(len(text))
            allowed = self._store.data / "base" / str(oid), seconds, file_mb
            with self._cluster.connect(name, name) as owner, within_limits(dump, owner, *allowed):
                restore = Restore(dump, text, owner)
                restore.run()
                variants = _settle(dump, owner)
            if restore.search_path:
                _set_search_path(admin, name, restore.search_path)
            with admin.transaction():
                privileges.lock_down(admin)
                subsets.store_rows(admin, variants)
            admin.execute("VACUUM (ANALYZE) sqlverdict.kept")


def _settle(dump: Path, owner: Connection) -> list[set[subsets.Row]]:
    """The last work that can run the dump's own code. It gives the rows of each variant."""
    try:
        owner.execute("DISCARD ALL")
        owner.execute("SET search_path = pg_catalog; SET client_encoding = UTF8")
        # Recovery from a kill would empty these. One must wait for those that it refers to.
        for _ in owner.execute(_UNLOGGED).fetchall():
            for (table,) in owner.execute(_UNLOGGED).fetchall():
                with contextlib.suppress(psycopg.errors.InvalidTableDefinition):
                    owner.execute(f"ALTER TABLE {table} SET LOGGED")
        if circle := owner.execute(_UNLOGGED).fetchone():
            raise DumpError(f"{dump}: {circle[0]} cannot be kept; take UNLOGGED out of the dump")
        owner.execute("VACUUM (FREEZE, ANALYZE)")
        return subsets.choose_rows(owner)
    except psycopg.Error as error:
        if isinstance(error, psycopg.OperationalError):
            raise
        cause = error.diag.message_primary
        raise DumpError(f"{dump} is restored, but its tables cannot be read: {cause}") from None


def _set_search_path(admin: Connection, name: str, path: str) -> None:
    with admin.transaction():
        admin.execute("SELECT set_config('search_path', %s, true)", [path])
        admin.execute(f"ALTER ROLE {READER} IN DATABASE {name} SET search_path FROM CURRENT")


def _database_name(dump: Path) -> str:
    """It changes with the dump, and each day if the dump dates its rows by the clock."""
    marks = [digest_of(dump).encode(), os.fsencode(dump)]
    if dump.stat().st_size <= _LARGEST_HAND_WRITTEN_BYTES:
        text = dump.read_bytes()
        with contextlib.suppress(zlib.error):  # as a rule, it is not compressed
            text = zlib.decompressobj(_GZIP).decompress(text, _LARGEST_HAND_WRITTEN_BYTES)
        is_hand_written = not text.startswith(b"PGDMP") and b"-- Dumped by pg_dump" not in text
        if is_hand_written and _DATED_ROWS.search(text):
            marks.append(datetime.now(UTC).date().isoformat().encode())
    return "dump_" + hashlib.sha256(b"\0".join(marks)).hexdigest()[:24]
