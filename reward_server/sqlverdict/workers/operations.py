"""What a worker does with a request."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from sqlverdict import messages
from sqlverdict.answer import (
    DEFAULT_SAMPLES,
    GivenRowsError,
    QueryError,
    Row,
    as_json,
    describe_gold_failure,
    printable,
)
from sqlverdict.compare.modes import MODES
from sqlverdict.engines.base import Engine, Gold, NoVariantsError, Version
from sqlverdict.engines.limits import MEGABYTE, CpuTimer, Limits, Phase
from sqlverdict.errors import DatabaseError, UnknownDatabaseError
from sqlverdict.judging.audit.auditor import Auditor
from sqlverdict.judging.diffs import Differ
from sqlverdict.judging.golds import Golds
from sqlverdict.judging.judge import NO_SQL, Judge, as_run, explained
from sqlverdict.judging.vote import Voter
from sqlverdict.messages import (
    AnyOperation,
    Audited,
    AuditOptions,
    Case,
    Described,
    Executed,
    ExecuteOptions,
    Exported,
    Fault,
    IndexOptions,
    Listed,
    Rules,
    SchemaOptions,
    Task,
    ValuesOptions,
    brief,
)
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.values.store import ValueStore
from sqlverdict.verdict import Status

Versions = tuple[Version, ...]

# A worker hands back what it has not begun after this long, so that other clients get a turn.
_TURN_S = 0.05
_TRIES_ON_A_CHANGING_DATABASE = 3
_COMPARING = (messages.JUDGE, messages.BALLOT, messages.AGREE, messages.DIFF)
_AS_WRITTEN = (messages.EXTRACT, messages.EXECUTE)


class Operations:
    def __init__(self, engine: Engine[Any], limits: Limits, timer: CpuTimer) -> None:
        self._engine = engine
        self._limits = limits
        self._timer = timer
        quarter = limits.cache_mb * MEGABYTE // 4
        self._golds = Golds(engine, limits, 3 * quarter)
        self._judge = Judge(engine, self._golds, limits, quarter)
        voter = Voter(engine, self._golds, limits, cache_bytes=0)
        self._values = ValueStore(engine, limits)
        self._handlers: dict[AnyOperation, Callable[[Versions, Any, Any], object]] = {
            messages.JUDGE: self._judge.judge,
            messages.DIFF: Differ(engine, self._golds, limits, cache_bytes=0).diff,
            messages.AUDIT: self._findings,
            messages.VARIANT: self._variant,
            messages.VARIANT_TABLES: self._variant_tables,
            messages.EXECUTE: self._rows,
            messages.SCHEMA: self._schema,
            messages.INDEX: self._index,
            messages.VALUES: self._mentioned,
            messages.EXTRACT: _extracted,
            messages.BALLOT: voter.ballot,
            messages.AGREE: voter.agreed,
        }

    def perform(self, operation: AnyOperation, options: Any, items: list[Task | Case]) -> list[Any]:
        """Replies to the first items: at least one, and as many as fit in a turn."""
        self._timer.relax()
        if operation is messages.NAMES:
            self._timer.begin_item(0)
            return [Listed(self._engine.names())]
        with_suite = operation in _COMPARING and MODES[options.compare].uses_test_suite
        handle = self._handlers[operation]
        turn_ends = time.monotonic() + _TURN_S

        def on_one_database(first: int, versions: Versions) -> list[object]:
            replies: list[object] = []
            respell = self._engine.respelling(versions[0])
            for index in range(first, len(items)):
                item = items[index]
                if item.db_id != items[first].db_id or (replies and time.monotonic() > turn_ends):
                    break
                self._timer.begin_item(index)
                if respell and operation not in _AS_WRITTEN:
                    item = _respelt(item, respell, getattr(options, "answer_in", None))
                try:
                    work = partial(_handled, handle, item, options)
                    replies.append(self._engine.attempt(versions, item.gold_queries, work))
                except (DatabaseError, GivenRowsError) as error:
                    replies.append(_fault(error))
            return replies

        done: list[object] = []
        while len(done) < len(items) and not (done and time.monotonic() > turn_ends):
            self._timer.begin_item(len(done))
            try:
                for _ in range(_TRIES_ON_A_CHANGING_DATABASE):
                    versions = self._engine.versions(items[len(done)].db_id, with_suite)
                    replies = on_one_database(len(done), versions)
                    if all(map(self._engine.is_current, versions)):
                        break
                else:
                    raise DatabaseError(f"{versions[0].name} keeps changing; serve a copy of it")
            except DatabaseError as error:
                replies = [_fault(error)]
            done += replies
        return done

    def _findings(self, versions: Versions, task: Task, options: AuditOptions) -> Audited:
        auditor = Auditor(self._engine, self._golds, self._limits, options.slow_s, options.variants)
        if task.gold_rows:
            findings = auditor.inspect_rows(versions[0], task.gold_rows)
        else:
            findings = auditor.inspect(versions[0], task.gold_queries)
        return Audited({kind.value: brief(detail) for kind, detail in findings.items()})

    def _variant(self, versions: Versions, task: Task, rules: Rules) -> Exported:
        with self._gold_of_variant(versions[0], task, rules) as gold:
            return Exported(self._engine.variants.export(gold, rules.variants))

    def _variant_tables(self, versions: Versions, task: Task, rules: Rules) -> messages.Dumped:
        with self._gold_of_variant(versions[0], task, rules) as gold:
            found = self._engine.variants.tables(gold, rules.variants, self._limits.lone_budget)
        return messages.Dumped(
            [{"name": n, "columns": t.columns, "rows": _json(t.rows)} for n, t in found.items()]
        )

    @contextmanager
    def _gold_of_variant(self, version: Version, task: Task, rules: Rules) -> Iterator[Gold[Any]]:
        (written,) = task.gold_queries
        sql = as_run(written, rules)
        try:
            yield Gold(version, sql, self._golds.answer(version, sql))
        except QueryError as error:
            why = explained(error, written, rules)
            raise DatabaseError(describe_gold_failure(error.status, why)) from None
        except NoVariantsError as error:
            raise DatabaseError(f"there is no variant {rules.variants}: {error}") from None

    def _rows(self, versions: Versions, case: Case, options: ExecuteOptions) -> Executed:
        max_rows, max_mb, max_cell_chars = options
        sql = extract_sql(case.text) if case.is_completion else case.text
        if sql is None:
            return Executed(str(NO_SQL.status), detail=NO_SQL.detail)
        extracted = printable(sql) if case.is_completion else None
        budget = self._limits.lone_budget
        if respell := self._engine.respelling(versions[0]):
            sql = respell(sql)

        def keep(rows: Iterator[Row]) -> Iterator[Row]:
            rows = islice(rows, max_rows + 1)
            return rows if max_cell_chars is None else (_cut(row, max_cell_chars) for row in rows)

        try:
            self._limits.check_length(sql)
            answer = self._engine.run(versions[0], sql, budget, Phase.CANDIDATE, keep)
        except QueryError as error:
            return Executed(error.status.value, extracted, brief(error.detail))
        # These rows pass through the server's one thread, which every client shares.
        size = answer.size_bytes + sum(map(len, answer.columns))
        if size > max_mb * MEGABYTE:
            detail = f"the rows are over {max_mb} MB; lower max_rows, or raise --max-execute-mb"
            return Executed(Status.LIMIT.value, extracted, detail)
        rows, truncated = _json(answer.rows[:max_rows]), len(answer.rows) > max_rows
        return Executed("ok", extracted, None, answer.columns, rows, truncated, size)

    def _schema(self, versions: Versions, _task: Task, options: SchemaOptions) -> Described:
        engine = self._engine
        if options.samples == DEFAULT_SAMPLES:
            return Described(engine.schema(versions[0]), engine.dialect)
        return Described(engine.sampled_schema(versions[0], options.samples), engine.dialect)

    def _index(self, versions: Versions, _: Task, options: IndexOptions) -> messages.Indexed:
        return self._values.build(versions[0], options.skip)

    def _mentioned(
        self, versions: Versions, case: Case, options: ValuesOptions
    ) -> messages.Mentioned:
        return self._values.search(versions[0], case.text, options.max_values)


def _handled(
    handle: Callable[[Versions, Any, Any], object], item: object, options: object, on: Versions
) -> object:
    return handle(on, item, options)


def _extracted(_versions: Versions, case: Case, rules: Rules) -> messages.Extracted:
    return messages.Extracted(extract_sql(case.text, rules.answer_in))


def _respelt(
    item: Task | Case, respell: Callable[[str], str], answer_in: str | None
) -> Task | Case:
    item = item._replace(gold_queries=tuple(map(respell, item.gold_queries)))
    if isinstance(item, Task):
        return item
    sql = extract_sql(item.text, answer_in) if item.is_completion else item.text
    return item if sql is None else item._replace(text=respell(sql), is_completion=False)


def _cut(row: Row, most: int) -> Row:
    return tuple(cell[:most] if isinstance(cell, str | bytes) else cell for cell in row)


def _json(rows: list[Row]) -> list[list[Any]]:
    return [list(map(as_json, row)) for row in rows]


def _fault(error: DatabaseError | GivenRowsError) -> Fault:
    status = Status.UNKNOWN_DB if isinstance(error, UnknownDatabaseError) else Status.GOLD_ERROR
    return Fault(status.value, brief(str(error)))
