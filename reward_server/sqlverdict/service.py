"""The one verdict path: validated requests in, JSON-ready replies out.

The server's routes and `Verifier` both end here. It runs no SQL and no parser itself.
"""

import logging
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlverdict import messages, protocol
from sqlverdict.answer import DEFAULT_SAMPLES, printable
from sqlverdict.engines.postgres.dumps import find_dumps
from sqlverdict.engines.shortages import describe
from sqlverdict.engines.sqlite.catalog import Catalog
from sqlverdict.engines.sqlite.scripts import Builds
from sqlverdict.errors import (
    DatabaseError,
    InputError,
    RequestTooLargeError,
    ServiceError,
    UnknownDatabaseError,
)
from sqlverdict.protocol.scores import Scores
from sqlverdict.samples import sample_databases
from sqlverdict.settings import VerifierSettings
from sqlverdict.verdict import TASK_FAULTS, Cause, Finding, Status
from sqlverdict.workers.indexing import ValueFinder
from sqlverdict.workers.pool import Pool
from sqlverdict.workers.reply_size import ReplySize
from sqlverdict.workers.voting import Question, vote

if TYPE_CHECKING:
    from sqlverdict.engines.postgres.host import Host

log = logging.getLogger(__name__)

Json = dict[str, Any]

_DEFAULT_SCORES = Scores({}, 0.0)


class Service:
    def __init__(
        self, databases: Sequence[Path], settings: VerifierSettings, postgres: Sequence[Path] = ()
    ) -> None:
        """No databases of either kind means the samples. Raises InputError for a bad path."""
        limits = settings.limits()
        builds = Builds(limits.for_builds)
        try:
            roots = [path.expanduser().absolute() for path in databases]
            roots = roots if roots or postgres else sample_databases(limits.for_builds)
            links = limits.follow_symlinks
            dumps = find_dumps(postgres, follow_symlinks=links)
            catalog = Catalog(roots, follow_symlinks=links, builds=builds, other_names=list(dumps))
            self.database_count = catalog.check() + len(dumps)
            self._postgres = _start_postgres(dumps, postgres, settings) if dumps else None
        except OSError as error:
            raise ServiceError(f"the databases cannot be read: {describe(error)}") from None
        self._max_execute_mb = settings.max_execute_mb
        self._max_candidates = settings.max_candidates
        self.pool = Pool(
            roots,
            limits,
            workers=settings.workers,
            stall_limit_s=settings.stall_limit_s,
            script_faults=builds.faults(),
            postgres=self._postgres.address if self._postgres else (),
        )
        self._value_finder = ValueFinder(self.pool)

    async def close(self) -> None:
        try:
            await self.pool.close()
        finally:
            if self._postgres:
                self._postgres.close()

    async def reward(self, request: protocol.RewardRequest, client: Hashable) -> Json:
        cases = [
            messages.Case(*_task(item), item.ordered, item.candidate(), item.sql is None)
            for item in request.items
        ]
        rules = messages.Rules(
            request.compare.value,
            request.keep_distinct,
            request.partial_credit > 0,
            request.variants,
            request.answer_in,
        )
        replies = await self._run_distinct(messages.JUDGE, rules, cases, client)
        is_default = not (request.scores or request.partial_credit)
        scores = _DEFAULT_SCORES if is_default else Scores(request.scores, request.partial_credit)
        results = []
        for item, verdict in zip(request.items, replies, strict=True):
            if isinstance(verdict, messages.Fault):
                verdict = messages.Verdict(*verdict, sql=item.sql and printable(item.sql))
            result: Json = {
                "status": verdict.status,
                "reward": scores.reward(verdict.status, verdict.overlap),
                "sql": verdict.sql,
                "detail": verdict.detail,
            }
            if request.variants or verdict.variants_checked:
                result["variants_checked"] = verdict.variants_checked
                result["counterexample"] = verdict.counterexample
                if protocol.is_unchecked(result):
                    result["reward"] = scores.unchecked
            if request.explain:
                gave = verdict.variant_results
                result["cause"] = verdict.cause
                result["variant_results"] = gave and {"gold": gave[0], "candidate": gave[1]}
            results.append(result)
        reply = {"rewards": [result["reward"] for result in results], "results": results}
        return reply | {"warnings": warnings} if (warnings := request.warnings()) else reply

    async def vote(self, request: protocol.VoteRequest, client: Hashable) -> Json:
        questions = [
            Question(item.for_worker(), [(one.text(), one.sql is None) for one in item.candidates])
            for item in request.items
        ]
        most = max((len(question.candidates) for question in questions), default=0)
        if most > self._max_candidates:
            raise RequestTooLargeError(
                f"an item has {most:,} candidates, over the limit of {self._max_candidates:,}; "
                "send fewer, or raise --max-candidates (SQLVERDICT_MAX_CANDIDATES)"
            )
        rules = messages.Rules(
            request.compare.value, request.keep_distinct, False, request.variants, request.answer_in
        )
        return {"results": await vote(self.pool, questions, rules, client)}

    async def audit(self, request: protocol.AuditRequest, client: Hashable) -> Json:
        tasks = [messages.Task(*_task(item)) for item in request.items]
        options = messages.AuditOptions(request.slow_s, request.variants)
        replies = await self._run_distinct(messages.AUDIT, options, tasks, client)
        return {"findings": list(map(_findings, replies))}

    async def variant(self, request: protocol.VariantRequest, client: Hashable) -> bytes:
        return _sound(*await self.pool.run(messages.VARIANT, *_variant(request), client)).file

    async def variant_tables(self, request: protocol.VariantRequest, client: Hashable) -> Json:
        (reply,) = await self.pool.run(messages.VARIANT_TABLES, *_variant(request), client)
        return {"tables": _sound(reply).tables}

    async def diff(self, request: protocol.DiffRequest, client: Hashable) -> Json:
        text, is_completion = protocol.text_of(request.sql, request.completion), request.sql is None
        task = messages.Task(request.for_worker(), (request.gold_sql,))
        case = messages.Case(*task, request.ordered, text, is_completion)
        number = request.counterexample or 0
        rules = messages.Rules(request.compare.value, request.keep_distinct, False, number)
        return _sound(*await self.pool.run(messages.DIFF, rules, [case], client))._asdict()

    async def execute(self, request: protocol.ExecuteRequest, client: Hashable) -> Json:
        options = self._execute_options(request)
        (reply,) = await self.pool.run(messages.EXECUTE, options, [_query(request)], client)
        is_task_fault = isinstance(reply, messages.Fault) and reply.status in TASK_FAULTS
        return _executed(_sound(reply) if is_task_fault else reply)

    async def execute_batch(self, request: protocol.ExecuteBatchRequest, client: Hashable) -> Json:
        cases = list(map(_query, request.items))
        copies = Counter(cases)
        distinct = sorted(copies, key=messages.task_of)
        size = ReplySize(self._max_execute_mb, [copies[case] for case in distinct])
        options = self._execute_options(request)
        replies = await self.pool.run(messages.EXECUTE, options, distinct, client, size.trim)
        results = dict(zip(distinct, map(_executed, replies), strict=True))
        return {"results": [results[case] for case in cases]}

    def _execute_options(self, request: protocol.ExecuteOptions) -> messages.ExecuteOptions:
        most_mb = self._max_execute_mb
        return messages.ExecuteOptions(request.max_rows, most_mb, request.max_cell_chars)

    async def databases(self, client: Hashable) -> Json:
        (reply,) = await self.pool.run(
            messages.NAMES, messages.NoOptions(), [messages.Task("")], client
        )
        if isinstance(reply, messages.Fault):
            raise DatabaseError(f"the databases cannot be listed: {reply.detail}")
        return {"databases": reply.databases}

    async def schema(self, db_id: str, client: Hashable, samples: int | None = None) -> Json:
        options = messages.SchemaOptions(DEFAULT_SAMPLES if samples is None else samples)
        (reply,) = await self.pool.run(messages.SCHEMA, options, [messages.Task(db_id)], client)
        schema = {"db_id": db_id, **_sound(reply)._asdict()}
        return schema if samples is None else schema | {"samples": samples}

    async def describe(self, request: protocol.DescribeRequest, client: Hashable) -> Json:
        schema = await self.schema(request.for_worker(), client, request.samples)
        return schema | {"db_id": request.db_id or ""}

    async def values(self, request: protocol.ValuesRequest, client: Hashable) -> Json:
        questions = [(item.db_id, item.question) for item in request.items]
        replies = await self._value_finder.find(questions, request.max_values, client)
        return {"results": [_mentioned(_sound(reply)) for reply in replies]}

    async def _run_distinct(
        self,
        operation: messages.Operation[messages.Options, messages.Item, messages.Reply],
        options: messages.Options,
        items: list[messages.Item],
        client: Hashable,
    ) -> list[messages.Reply | messages.Fault]:
        """Run each distinct item once, beside the others of its database and its gold."""
        if len(items) == 1:
            return await self.pool.run(operation, options, items, client)
        distinct = sorted(dict.fromkeys(items), key=messages.task_of)
        replies = await self.pool.run(operation, options, distinct, client)
        return list(map(dict(zip(distinct, replies, strict=True)).__getitem__, items))


def _start_postgres(
    dumps: Mapping[str, Path], given: Sequence[Path], settings: VerifierSettings
) -> "Host":
    if not find_spec("psycopg"):
        raise InputError(
            "--postgres needs the `postgres` extra: run pip install '.[postgres]' in sqlverdict's "
            "folder, or scripts/setup postgres if that installed it"
        )
    from sqlverdict.engines.postgres.host import Host

    host = Host(
        dumps,
        settings.limits(),
        workers=settings.workers,
        stall_limit_s=settings.stall_limit_s,
        programs=settings.postgres_bin,
    )
    # As with scripts, a stray dump in a folder must not take the others with it.
    named = {path.expanduser().absolute() for path in given}
    for db_id, fault in host.address.faults.items():
        if dumps[db_id] in named or not host.address.databases:
            host.close()
            raise DatabaseError(fault)
        log.warning("%s (its tasks will get gold_error)", fault)
    return host


def _task(item: protocol.GoldItem) -> tuple[str, tuple[str, ...], str]:
    golds = item.golds()
    database = item.db_id or item.for_worker()
    return (database, (), golds) if isinstance(golds, str) else (database, golds, "")


def _variant(request: protocol.VariantRequest) -> tuple[messages.Rules, list[messages.Task]]:
    rules = messages.Rules(request.compare.value, request.keep_distinct, False, request.number)
    return rules, [messages.Task(request.for_worker(), (request.gold_sql,))]


def _query(item: protocol.ExecuteItem) -> messages.Case:
    text = protocol.text_of(item.sql, item.completion)
    # Items with one gold wait for each other and share its faults. Each query is its own here.
    return messages.Case(item.for_worker(), (text,), "", None, text, item.sql is None)


def _executed(reply: messages.Executed | messages.Fault) -> Json:
    if isinstance(reply, messages.Fault):
        reply = messages.Executed(reply.status, detail=reply.detail)
    fields = reply._asdict()
    del fields["size_bytes"]
    if reply.sql is None:
        del fields["sql"]
    if not reply.crowded_out:
        del fields["crowded_out"]
    return fields


def _findings(reply: messages.Audited | messages.Fault) -> dict[str, str]:
    if not isinstance(reply, messages.Fault):
        return reply.findings
    if reply.status == Status.UNKNOWN_DB:
        return {Finding.UNKNOWN_DB.value: reply.detail}
    slow = {Finding.GOLD_TOO_SLOW.value: reply.detail} if reply.cause == Cause.BUDGET else {}
    return {Finding.GOLD_ERROR.value: reply.detail} | slow


def _mentioned(reply: messages.Mentioned) -> Json:
    values = [{"table": t, "column": c, "value": value} for t, c, value in reply.values or ()]
    return {"values": values, "complete": not reply.cut, "detail": reply.cut}


def _sound(reply: messages.Reply | messages.Fault) -> messages.Reply:
    if not isinstance(reply, messages.Fault):
        return reply
    kind = UnknownDatabaseError if reply.status == Status.UNKNOWN_DB else DatabaseError
    raise kind(reply.detail)
