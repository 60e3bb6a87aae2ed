"""Audits one task's gold queries, in the worker that holds their rows."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlverdict.answer import Answer, QueryError, describe_gold_failure, says_something
from sqlverdict.engines.base import Engine, Gold, Version
from sqlverdict.engines.limits import Limits
from sqlverdict.engines.shortages import forgiving_bugs
from sqlverdict.errors import DatabaseError
from sqlverdict.judging.audit import coercions, row_choice, typos
from sqlverdict.judging.audit.trial import Trial
from sqlverdict.judging.golds import Golds
from sqlverdict.judging.judge import NOTHING_TO_COMPARE, ROWS_NEED_DATA
from sqlverdict.messages import VARIANTS_NEEDED
from sqlverdict.sql.outline import outline_of
from sqlverdict.verdict import Finding, Status

_SAY_NOTHING = (Finding.EMPTY_RESULT, Finding.ONLY_NULL, Finding.ONLY_ZERO, Finding.EMPTY_DB)
_LONGEST_PARSED = 20_000
_UNCHECKED = "variants cannot check a match, so a lucky one is paid"

#: Each gives its finding's detail, or None.
CHECKS: dict[Finding, Callable[[Trial], str | None]] = {
    Finding.MISTYPED_VALUE: typos.mistyped_value,
    Finding.MISTYPED_COLUMN: typos.mistyped_column,
    Finding.DATE_AS_NUMBER: coercions.date_as_number,
    Finding.NUMBERS_AS_TEXT: coercions.numbers_as_text,
    Finding.NULL_SORTS_FIRST: row_choice.null_sorts_first,
    Finding.BARE_COLUMN: row_choice.bare_column,
    Finding.INNER_TIE: row_choice.inner_tie,
    Finding.UNORDERED_LIST: row_choice.unordered_list,
    Finding.ABSENT_VALUE: typos.absent_value,
}


@dataclass(frozen=True)
class Auditor:
    engine: Engine[Any]
    golds: Golds
    limits: Limits
    slow_s: float
    variant_count: int

    def inspect(self, version: Version, queries: Sequence[str]) -> dict[Finding, str]:
        """Any accepted gold pays, so a weakness of one is a weakness of the task."""
        findings: dict[Finding, str] = {}
        failures: list[tuple[str, bool]] = []
        for sql in queries:
            try:
                gold = Gold(version, sql, self.golds.answer(version, sql))
            except QueryError as error:
                detail = describe_gold_failure(error.status, error.detail)
                failures.append((detail, error.status is Status.TIMEOUT))
                continue
            if self.engine.variants.are_needed(gold):
                count = max(self.variant_count, VARIANTS_NEEDED)
                if why := self.engine.variants.why_unchecked(gold, count):
                    failures.append((f"{NOTHING_TO_COMPARE}: {why}", False))
                else:
                    findings = _cured(self._weaknesses(gold)) | findings
                continue
            findings = self._with_variants(gold, self._weaknesses(gold)) | findings
        if failures:
            detail, is_slow = failures[0]
            if len(failures) == len(queries):
                slow = {Finding.GOLD_TOO_SLOW: detail} if is_slow else {}
                return {Finding.GOLD_ERROR: detail} | slow
            findings[Finding.BROKEN_ALTERNATIVE] = detail
        return _with_advice(findings)

    def inspect_rows(self, version: Version, rows_json: str) -> dict[Finding, str]:
        if self.engine.is_schema_only(version):
            return {Finding.GOLD_ERROR: ROWS_NEED_DATA}
        found = self._emptiness(version, self.golds.given(version, rows_json), "gold_rows has")
        if self.variant_count:
            found[Finding.UNCHECKED] = f"{_UNCHECKED}: gold_rows has no query to run on them"
        return _with_advice(found)

    def _emptiness(self, version: Version, answer: Answer, gold_has: str) -> dict[Finding, str]:
        found = {}
        if not self.engine.holds_rows(version):
            found[Finding.EMPTY_DB] = "no table of the database has a row"
        if not answer.rows:
            found[Finding.EMPTY_RESULT] = f"{gold_has} no rows"
        elif all(cell is None for row in answer.rows for cell in row):
            found[Finding.ONLY_NULL] = f"{gold_has} only NULL"
        elif not found and not says_something(answer.rows):
            found[Finding.ONLY_ZERO] = f"{gold_has} only 0"
        return found

    def _weaknesses(self, gold: Gold[Any]) -> dict[Finding, str]:
        version, sql, answer = gold
        found = self._emptiness(version, answer, "the gold query returns")
        if answer.cpu_s > self.slow_s:
            found[Finding.GOLD_TOO_SLOW] = f"the gold query takes {answer.cpu_s:.3g} s of CPU time"
        elif len(sql) <= _LONGEST_PARSED and self.engine.dialect == "sqlite":
            found |= self._mistakes(gold)
        if answer.read_clock:
            found[Finding.READS_CLOCK] = "the gold query's result depends on the date"
        if Finding.EMPTY_RESULT in found or Finding.ONLY_NULL in found:
            return found
        is_limited = outline_of(sql, self.engine.dialect).limited
        if is_limited and (ties := self.golds.ties(version, sql, answer)):
            for group in ties.cut_groups:
                if ties.exhaustive and len(ties.groups) == 1:
                    found[Finding.ALL_ROWS_TIE] = f"LIMIT chooses among {len(group)} rows, all tied"
                else:
                    found[Finding.CUT_TIE] = f"LIMIT or OFFSET cuts through {len(group)} tied rows"
        return found

    def _mistakes(self, gold: Gold[Any]) -> dict[Finding, str]:
        """These checks know SQLite's quirks, and no other engine's."""
        found = {}
        with _unless_unreadable():
            trial = Trial(self.engine, self.golds, self.limits, gold)
            for kind, check in CHECKS.items():
                with _unless_unreadable():
                    if detail := check(trial):
                        found[kind] = detail
            if found and trial.is_faithful():
                return found
        return {}

    def _with_variants(self, gold: Gold[Any], found: dict[Finding, str]) -> dict[Finding, str]:
        """They cure an answer that says nothing. A wrong gold is as wrong on them."""
        if not self.variant_count:
            return found
        if why := self.engine.variants.why_unchecked(gold, self.variant_count):
            return found | {Finding.UNCHECKED: f"{_UNCHECKED}: {why}"}
        return _cured(found)


def _cured(found: dict[Finding, str]) -> dict[Finding, str]:
    curable = [detail for kind, detail in found.items() if kind in _SAY_NOTHING]
    others = {kind: detail for kind, detail in found.items() if kind not in _SAY_NOTHING}
    if not curable:
        return found
    return others | {Finding.NEEDS_VARIANTS: f"{curable[0]}, but variants tell answers apart"}


def _with_advice(found: dict[Finding, str]) -> dict[Finding, str]:
    if Finding.ONLY_ZERO in found:
        advice = "as most wrong queries do; ask for something that the database holds"
        found[Finding.ONLY_ZERO] += f", {advice}"
    return found


def _unless_unreadable() -> contextlib.AbstractContextManager[None]:
    """SQLite runs queries that sqlglot cannot read, and one must not fail its whole batch."""
    return forgiving_bugs(DatabaseError)
