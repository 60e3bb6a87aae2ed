"""SQLite files and scripts as an Engine."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cachetools import LRUCache

from sqlverdict.answer import DEFAULT_SAMPLES, Answer, Row, RowFilter, Table
from sqlverdict.caches import SharedCache
from sqlverdict.engines.base import Contents, Engine, Relation, TextSource
from sqlverdict.engines.limits import Budget, CpuTimer, Limits, Phase
from sqlverdict.engines.sqlite import schema, texts
from sqlverdict.engines.sqlite.catalog import Catalog
from sqlverdict.engines.sqlite.connection import InMemory, Snapshot, take_snapshot
from sqlverdict.engines.sqlite.item_scripts import ItemScripts
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.scripts import Builds, Faults, NoCacheError
from sqlverdict.engines.sqlite.variants.check import SqliteVariants
from sqlverdict.errors import ServiceError
from sqlverdict.messages import SCRIPT_MARK


class SqliteEngine(Engine[Snapshot]):
    dialect = "sqlite"

    def __init__(
        self,
        roots: Sequence[Path],
        limits: Limits,
        timer: CpuTimer,
        shared: SharedCache,
        script_faults: Faults = (),
        other_names: Sequence[str] = (),
    ) -> None:
        self._limits = limits
        self._timer = timer
        builds = Builds(limits.for_builds, script_faults)
        self._catalog = Catalog(
            roots, follow_symlinks=limits.follow_symlinks, builds=builds, other_names=other_names
        )
        self._sandbox = Sandbox(limits, timer)
        self._item_scripts = ItemScripts(limits, timer)
        self._snapshots: LRUCache[str, Snapshot] = LRUCache(4096)
        self.variants = SqliteVariants(self._sandbox, limits, shared)

    def names(self) -> list[str]:
        return self._catalog.names()

    def versions(self, db_id: str, with_test_suite: bool) -> tuple[Snapshot, ...]:
        main = self._snapshots.get(db_id)
        found = None
        if (
            main is None
            or main.nonce
            or (main.has_journal and not self._sandbox.is_open(main))  # nothing watched for commits
            or not self.is_current(main)
        ):
            if db_id.startswith(SCRIPT_MARK):
                return (self._item_scripts.version(db_id.removeprefix(SCRIPT_MARK)),)
            self._snapshots.pop(db_id, None)
            found = self._catalog.find(db_id)
            self._timer.disarm()
            try:
                file = self._catalog.sqlite_file(found)
            except NoCacheError as error:
                raise ServiceError(str(error)) from None
            finally:
                self._timer.relax()
            main = take_snapshot(file)
            if main.has_journal:
                main = main._replace(edition=time.monotonic_ns())
            if file == found:  # a built file says nothing of changes to its script
                self._snapshots[db_id] = main
        if not with_test_suite:
            return (main,)
        return main, *map(take_snapshot, self._catalog.suite(found or Path(main.path)))

    def is_current(self, version: Snapshot) -> bool:
        return version.is_current() and not self._sandbox.saw_commit(version)

    def run(
        self, version: Snapshot, sql: str, budget: Budget, phase: Phase, keep: RowFilter = iter
    ) -> Answer:
        return self._sandbox.run(version, sql, budget, phase, keep)

    def respelling(self, version: Snapshot) -> Callable[[str], str] | None:
        return self._item_scripts.respelling() if type(version) is InMemory else None

    def is_schema_only(self, version: Snapshot) -> bool:
        return type(version) is InMemory and not version.has_rows

    def reads_data(self, version: Snapshot, sql: str) -> bool:
        return self._sandbox.opens_a_table(version, sql)

    def schema(self, version: Snapshot) -> list[Table]:
        return self.sampled_schema(version, DEFAULT_SAMPLES)

    def sampled_schema(self, version: Snapshot, samples: int) -> list[Table]:
        return schema.describe_tables(version, self._sandbox, self._limits, samples)

    def identity(self, version: Snapshot) -> tuple[object, object] | None:
        if isinstance(version, InMemory):
            return super().identity(version)  # an index is a file
        # Without the device, whose number can change when a container or the machine restarts.
        return None if version.nonce else (version.real_path, version.state[1:])

    def text_sources(self, version: Snapshot) -> list[TextSource]:
        return texts.text_sources(version, self._limits)

    def read_text(
        self, version: Snapshot, source: TextSource, after: int | None, count: int, chars: int
    ) -> tuple[list[Row], int | None]:
        return texts.read_text(self._sandbox, self._limits, version, source, after, count, chars)

    def relations(self, version: Snapshot) -> Mapping[str, Relation]:
        return schema.relations(version, self._limits)

    def contents(self, version: Snapshot) -> Contents:
        budget = self._limits.gold_budget
        return schema.read_contents(lambda sql: self.run(version, sql, budget, Phase.GOLD).rows)

    def holds_rows(self, version: Snapshot) -> bool:
        return schema.holds_rows(version, self._limits)
