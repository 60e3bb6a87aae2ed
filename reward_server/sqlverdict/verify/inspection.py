"""The audit's questions about one gold query, asked where its rows are."""

from collections.abc import Sequence
from functools import lru_cache

from sqlverdict.verdict import Finding, Status
from sqlverdict.verify.failure import QueryError, describe_gold_failure
from sqlverdict.verify.gold import Golds
from sqlverdict.verify.limits import Limits
from sqlverdict.verify.outline import outline_of
from sqlverdict.verify.sandbox import Answer
from sqlverdict.verify.schema import holds_rows
from sqlverdict.verify.snapshot import Snapshot

_holds_rows = lru_cache(maxsize=256)(holds_rows)


def inspect_task(
    snapshot: Snapshot, queries: Sequence[str], golds: Golds, limits: Limits, slow_s: float
) -> dict[Finding, str]:
    """Any accepted gold pays, so a weakness of one is a weakness of the task."""
    findings: dict[Finding, str] = {}
    failures = []
    for sql in queries:
        try:
            answer = golds.answer(snapshot, sql)
        except QueryError as error:
            failures.append(error)
        else:
            findings = _weaknesses(snapshot, sql, answer, golds, slow_s) | findings
    if failures:
        first = failures[0]
        detail = describe_gold_failure(first.status, first.detail)
        if len(failures) == len(queries):
            slow = {Finding.GOLD_TOO_SLOW: detail} if first.status is Status.TIMEOUT else {}
            return {Finding.GOLD_ERROR: detail} | slow
        findings[Finding.BROKEN_ALTERNATIVE] = detail
    if not _holds_rows(snapshot, limits):
        findings[Finding.EMPTY_DB] = "no table of the database has a row"
    return findings


def _weaknesses(
    snapshot: Snapshot, sql: str, answer: Answer, golds: Golds, slow_s: float
) -> dict[Finding, str]:
    findings = {}
    if answer.cpu_s > slow_s:
        findings[Finding.GOLD_TOO_SLOW] = f"the gold query takes {answer.cpu_s:.3g} s of CPU time"
    if answer.read_clock:
        findings[Finding.READS_CLOCK] = "the gold query's result depends on the date"
    if not answer.rows:
        findings[Finding.EMPTY_RESULT] = "the gold query returns no rows"
    elif all(cell is None for row in answer.rows for cell in row):
        findings[Finding.ONLY_NULL] = "the gold query returns only NULL"
    elif outline_of(sql).limited and (ties := golds.ties(snapshot, sql, answer)):
        for group in ties.cut_groups:
            if ties.exhaustive and len(ties.groups) == 1:
                findings[Finding.ALL_ROWS_TIE] = f"LIMIT chooses among {len(group)} rows, all tied"
            else:
                findings[Finding.CUT_TIE] = f"LIMIT or OFFSET cuts through {len(group)} tied rows"
    return findings
