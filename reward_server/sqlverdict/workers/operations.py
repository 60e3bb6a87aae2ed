"""What a worker does with a chunk of items."""

import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from sqlverdict.answer import GivenRowsError, QueryError, as_json, describe_gold_failure, printable
from sqlverdict.caches import SharedCache
from sqlverdict.engines.cpu_timer import Fuse, Phase
from sqlverdict.engines.limits import MEGABYTE, Limits
from sqlverdict.engines.sqlite.catalog import Catalog
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.schema import describe_tables
from sqlverdict.engines.sqlite.snapshot import Snapshot, take_snapshot
from sqlverdict.engines.sqlite.variants.store import NONE_WILL_DO, Variants
from sqlverdict.errors import DatabaseError, UnknownDatabaseError
from sqlverdict.judging.audit.auditor import Inspector
from sqlverdict.judging.golds import Golds
from sqlverdict.judging.judge import NO_SQL, Judge, as_run, cause_of
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.verdict import CompareMode, Status
from sqlverdict.workers.messages import Case, Fault, Operation, Rules

Item = tuple[Any, ...]
Snapshots = tuple[Snapshot, ...]

# A worker hands back what it has not begun after this long, so that other clients get a turn.
_TURN_S = 0.05
_TRIES_ON_A_CHANGING_FILE = 3
_LONGEST_DETAIL = 1000


class Operations:
    def __init__(
        self, roots: Sequence[Path], limits: Limits, fuse: Fuse, shared: SharedCache
    ) -> None:
        self._limits = limits
        self._fuse = fuse
        self._catalog = Catalog(roots, follow_symlinks=limits.follow_symlinks)
        self._sandbox = Sandbox(limits, fuse)
        quarter = limits.cache_mb * MEGABYTE // 4
        self._golds = Golds(self._sandbox, limits, 3 * quarter)
        self._variants = Variants(self._sandbox, limits, shared)
        self._judge = Judge(self._sandbox, self._golds, self._variants, limits, quarter)
        self._snapshots: LRUCache[str, Snapshot] = LRUCache(4096)

    def perform(self, operation: str, options: Any, items: list[Item]) -> list[Any]:
        """Answers for the first items: at least one, and as many as fit in a turn."""
        self._fuse.relax()
        if operation == Operation.NAMES:
            self._fuse.begin_item(0)
            return [tuple(self._catalog.names())]
        handlers: dict[str, Callable[[Snapshots, Item, Any], Any]] = {
            Operation.JUDGE: self._verdict,
            Operation.AUDIT: self._findings,
            Operation.VARIANT: self._variant,
            Operation.EXECUTE: self._rows,
            Operation.SCHEMA: self._schema,
        }
        with_suite = False
        if operation == Operation.JUDGE:
            options = Rules(*options)
            with_suite = options.compare == CompareMode.SPIDER
        handle = handlers[operation]
        turn_ends = time.monotonic() + _TURN_S

        def on_one_database(first: int, snapshots: Snapshots) -> list[Any]:
            answers: list[Any] = []
            for index in range(first, len(items)):
                if items[index][0] != items[first][0] or (answers and time.monotonic() > turn_ends):
                    break
                self._fuse.begin_item(index)
                try:
                    answers.append(handle(snapshots, items[index], options))
                except (DatabaseError, GivenRowsError) as error:
                    answers.append(_fault(error))
            return answers

        done: list[Any] = []
        while len(done) < len(items) and not (done and time.monotonic() > turn_ends):
            self._fuse.begin_item(len(done))
            db_id = items[len(done)][0]
            try:
                for _ in range(_TRIES_ON_A_CHANGING_FILE):
                    snapshots = self._take_snapshots(db_id, with_suite)
                    answers = on_one_database(len(done), snapshots)
                    if all(map(self._is_current, snapshots)):
                        break
                else:
                    raise DatabaseError(f"{snapshots[0].name} keeps changing; serve a copy of it")
            except DatabaseError as error:
                answers = [_fault(error)]
            done += answers
        return done

    def _take_snapshots(self, db_id: str, with_suite: bool) -> Snapshots:
        main = self._snapshots.get(db_id)
        found = None
        if (
            main is None
            or main.nonce
            or (main.has_journal and not self._sandbox.is_open(main))  # nothing watched for commits
            or not self._is_current(main)
        ):
            self._snapshots.pop(db_id, None)
            found = self._catalog.find(db_id)
            self._fuse.put_out()
            try:
                file = self._catalog.sqlite_file(found)
            finally:
                self._fuse.relax()
            main = take_snapshot(file)
            if main.has_journal:
                main = main._replace(edition=time.monotonic_ns())
            if file == found:  # a built file says nothing of changes to its script
                self._snapshots[db_id] = main
        if not with_suite:
            return (main,)
        return main, *map(take_snapshot, self._catalog.suite(found or Path(main.path)))

    def _is_current(self, snapshot: Snapshot) -> bool:
        return snapshot.is_current() and not self._sandbox.saw_commit(snapshot)

    def _verdict(self, snapshots: Snapshots, item: Item, rules: Rules) -> Any:
        sql, (status, detail, *rest) = self._judge.judge(snapshots, Case(*item), rules)
        return status.value, sql and printable(sql), detail and _brief(detail), *rest

    def _findings(self, snapshots: Snapshots, item: Item, options: tuple[float, int]) -> Any:
        inspector = Inspector(self._sandbox, self._golds, self._variants, self._limits, *options)
        inspect = inspector.inspect_rows if isinstance(item[1], str) else inspector.inspect
        findings = inspect(snapshots[0], item[1])
        return {kind.value: _brief(detail) for kind, detail in findings.items()}

    def _variant(self, snapshots: Snapshots, item: Item, options: tuple[Any, ...]) -> Any:
        """The file of the variant with this number, or why there is none."""
        rules = Rules(*options)
        gold = as_run(item[1][0], rules)
        try:
            real = self._golds.answer(snapshots[0], gold)
        except QueryError as error:
            return _brief(describe_gold_failure(error.status, cause_of(error, item[1][0], rules)))
        built = self._variants.of(snapshots[0], gold, real, rules.variants)
        if found := [one for one in built.variants if one.number == rules.variants]:
            return found[0].image.file()
        why = built.why_unchecked or NONE_WILL_DO
        return _brief(f"there is no variant {rules.variants}: {why}")

    def _rows(self, snapshots: Snapshots, item: Item, options: tuple[int, int]) -> Any:
        max_rows, max_mb = options
        _, text, is_completion = item
        sql = extract_sql(text) if is_completion else text
        if sql is None:
            return {"status": NO_SQL.status.value, "detail": NO_SQL.detail}
        reply = {"sql": printable(sql)} if is_completion else {}
        budget = self._limits.lone_budget
        try:
            self._limits.check_length(sql)
            answer = self._sandbox.run(
                snapshots[0], sql, budget, Phase.CANDIDATE, lambda r: islice(r, max_rows + 1)
            )
        except QueryError as error:
            return reply | {"status": error.status.value, "detail": _brief(error.detail)}
        # These rows pass through the server's one thread, which every client shares.
        if answer.size_bytes > max_mb * MEGABYTE:
            detail = f"the rows are over {max_mb} MB; lower max_rows, or raise --max-execute-mb"
            return reply | {"status": Status.LIMIT.value, "detail": detail}
        return reply | {
            "columns": answer.columns,
            "rows": [list(map(as_json, row)) for row in answer.rows[:max_rows]],
            "truncated": len(answer.rows) > max_rows,
        }

    def _schema(self, snapshots: Snapshots, item: Item, _options: None) -> Any:
        tables = describe_tables(snapshots[0], self._sandbox, self._limits)
        return {"db_id": item[0], "tables": tables}


def _fault(error: DatabaseError | GivenRowsError) -> Fault:
    status = Status.UNKNOWN_DB if isinstance(error, UnknownDatabaseError) else Status.GOLD_ERROR
    return [status.value, _brief(str(error))]


def _brief(detail: str) -> str:
    return printable(detail[:_LONGEST_DETAIL])
