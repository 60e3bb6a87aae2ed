"""The one verdict path: validated requests in, JSON-ready replies out.

The server's routes and `Verifier` both end here. It runs no SQL and no parser itself.
"""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from sqlverdict.answer import OUT_OF_TIME, printable
from sqlverdict.engines.sqlite.catalog import Catalog
from sqlverdict.errors import DatabaseError, UnknownDatabaseError
from sqlverdict.protocol import (
    AuditRequest,
    ExecuteRequest,
    ExecuteResponse,
    RewardRequest,
    VariantRequest,
    is_unchecked,
    text_of,
)
from sqlverdict.protocol.scores import Scores
from sqlverdict.samples import sample_databases
from sqlverdict.settings import VerifierSettings
from sqlverdict.verdict import Finding, Status
from sqlverdict.workers.messages import Operation
from sqlverdict.workers.pool import Pool

Reply = dict[str, Any]


class Service:
    def __init__(self, databases: Sequence[Path], settings: VerifierSettings) -> None:
        """No databases means the bundled samples. Raises InputError for a bad path."""
        roots = [path.expanduser().absolute() for path in databases] or sample_databases()
        self.database_count = Catalog(roots, follow_symlinks=settings.follow_symlinks).check()
        self._max_execute_mb = settings.max_execute_mb
        self.pool = Pool(
            roots, settings.limits(), workers=settings.workers, stall_limit_s=settings.stall_limit_s
        )

    async def reward(self, request: RewardRequest, client: Hashable) -> Reply:
        cases = [
            (item.db_id, item.golds(), item.ordered, item.candidate(), item.sql is None)
            for item in request.items
        ]
        rules = (
            request.compare.value,
            request.keep_distinct,
            request.partial_credit > 0,
            request.variants,
            request.answer_in,
        )
        answers = await self._run_distinct(Operation.JUDGE, rules, cases, client)

        scores = Scores(request.scores, request.partial_credit)
        results = []
        for item, answer in zip(request.items, answers, strict=True):
            if isinstance(answer, list):
                answer = (answer[0], item.sql and printable(item.sql), answer[1], 0.0, 0, None)
            status, sql, detail, overlap, checked, counterexample = answer
            reward = scores.reward(status, overlap)
            results.append({"status": status, "reward": reward, "sql": sql, "detail": detail})
            if request.variants:
                results[-1] |= {"variants_checked": checked, "counterexample": counterexample}
                if is_unchecked(results[-1]):
                    results[-1]["reward"] = scores.unchecked
        reply = {"rewards": [result["reward"] for result in results], "results": results}
        return reply | {"warnings": warnings} if (warnings := request.warnings()) else reply

    async def audit(self, request: AuditRequest, client: Hashable) -> Reply:
        tasks = [(item.db_id, item.golds()) for item in request.items]
        options = (request.slow_s, request.variants)
        answers = await self._run_distinct(Operation.AUDIT, options, tasks, client)
        return {"findings": [_as_findings(answer) for answer in answers]}

    async def variant(self, request: VariantRequest, client: Hashable) -> bytes:
        rules = (request.compare.value, request.keep_distinct, False, request.number)
        item = (request.db_id, (request.gold_sql,))
        (answer,) = await self.pool.run(Operation.VARIANT, rules, [item], client)
        if isinstance(answer, bytes):
            return answer
        raise _database_error(*answer) if isinstance(answer, list) else DatabaseError(answer)

    async def execute(self, request: ExecuteRequest, client: Hashable) -> Reply:
        item = (request.db_id, text_of(request.sql, request.completion), request.sql is None)
        options = (request.max_rows, self._max_execute_mb)
        (answer,) = await self.pool.run(Operation.EXECUTE, options, [item], client)
        reply = ExecuteResponse(status="ok").model_dump()
        if isinstance(answer, dict):
            return reply | answer
        if answer[0] in (Status.UNKNOWN_DB, Status.GOLD_ERROR):
            raise _database_error(*answer)
        return reply | {"status": answer[0], "detail": answer[1]}

    async def databases(self, client: Hashable) -> Reply:
        (names,) = await self.pool.run(Operation.NAMES, None, [("",)], client)
        if isinstance(names, list):
            raise DatabaseError(f"the databases cannot be listed: {names[1]}")
        return {"databases": list(names)}

    async def schema(self, db_id: str, client: Hashable) -> Reply:
        (answer,) = await self.pool.run(Operation.SCHEMA, None, [(db_id,)], client)
        if isinstance(answer, dict):
            return answer
        raise _database_error(*answer)

    async def _run_distinct(
        self, operation: Operation, options: object, items: list[Any], client: Hashable
    ) -> list[Any]:
        """Run each distinct item once, beside the others of its database and its gold."""
        distinct = sorted(dict.fromkeys(items), key=_by_gold)
        answers = await self.pool.run(operation, options, distinct, client)
        return list(map(dict(zip(distinct, answers, strict=True)).get, items))


def _by_gold(item: tuple[Any, ...]) -> tuple[Any, ...]:
    # Queries and rows cannot be compared with each other.
    return item[0], type(item[1]) is str, item[1]


def _as_findings(answer: dict[str, str] | list[str]) -> dict[str, str]:
    if isinstance(answer, dict):
        return answer
    status, detail = answer
    if status == Status.UNKNOWN_DB:
        return {Finding.UNKNOWN_DB.value: detail}
    slow = {Finding.GOLD_TOO_SLOW.value: detail} if detail.endswith(OUT_OF_TIME) else {}
    return {Finding.GOLD_ERROR.value: detail} | slow


def _database_error(status: str, detail: str) -> DatabaseError:
    return UnknownDatabaseError(detail) if status == Status.UNKNOWN_DB else DatabaseError(detail)
