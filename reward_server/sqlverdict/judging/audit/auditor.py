"""The audit's questions about one gold, asked where its rows are."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from sqlverdict.answer import Answer, QueryError, describe_gold_failure
from sqlverdict.engines.limits import Limits
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.schema import holds_rows
from sqlverdict.engines.sqlite.snapshot import Snapshot
from sqlverdict.engines.sqlite.variants.store import Variants
from sqlverdict.errors import DatabaseError
from sqlverdict.judging.audit.coercions import date_as_number, numbers_as_text
from sqlverdict.judging.audit.row_choice import (
    bare_column,
    inner_tie,
    null_sorts_first,
    unordered_list,
)
from sqlverdict.judging.audit.trial import Trial
from sqlverdict.judging.audit.typos import absent_value, mistyped_column, mistyped_value
from sqlverdict.judging.audit.values import says_nothing
from sqlverdict.judging.golds import Golds
from sqlverdict.sql.outline import outline_of
from sqlverdict.verdict import Finding, Status

_holds_rows = lru_cache(maxsize=256)(holds_rows)
_SAY_NOTHING = (Finding.EMPTY_RESULT, Finding.ONLY_NULL, Finding.ONLY_ZERO, Finding.EMPTY_DB)
_LONGEST_PARSED = 20_000

#: Each gives its finding's detail, or None.
CHECKS: dict[Finding, Callable[[Trial], str | None]] = {
    Finding.MISTYPED_VALUE: mistyped_value,
    Finding.MISTYPED_COLUMN: mistyped_column,
    Finding.DATE_AS_NUMBER: date_as_number,
    Finding.NUMBERS_AS_TEXT: numbers_as_text,
    Finding.NULL_SORTS_FIRST: null_sorts_first,
    Finding.BARE_COLUMN: bare_column,
    Finding.INNER_TIE: inner_tie,
    Finding.UNORDERED_LIST: unordered_list,
    Finding.ABSENT_VALUE: absent_value,
}


@dataclass(frozen=True)
class Inspector:
    sandbox: Sandbox
    golds: Golds
    variants: Variants
    limits: Limits
    slow_s: float
    variant_count: int

    def inspect(self, snapshot: Snapshot, queries: Sequence[str]) -> dict[Finding, str]:
        """Any accepted gold pays, so a weakness of one is a weakness of the task."""
        findings: dict[Finding, str] = {}
        failures = []
        for sql in queries:
            try:
                answer = self.golds.answer(snapshot, sql)
            except QueryError as error:
                failures.append(error)
                continue
            found = self._weaknesses(snapshot, sql, answer)
            findings = self._with_variants(snapshot, sql, answer, found) | findings
        if failures:
            first = failures[0]
            detail = describe_gold_failure(first.status, first.detail)
            if len(failures) == len(queries):
                slow = {Finding.GOLD_TOO_SLOW: detail} if first.status is Status.TIMEOUT else {}
                return {Finding.GOLD_ERROR: detail} | slow
            findings[Finding.BROKEN_ALTERNATIVE] = detail
        return findings

    def inspect_rows(self, snapshot: Snapshot, rows_json: str) -> dict[Finding, str]:
        found = self._emptiness(snapshot, self.golds.given(snapshot, rows_json), "gold_rows has")
        if self.variant_count:
            found[Finding.UNCHECKED] = _unchecked("gold_rows has no query to run on them")
        return found

    def _emptiness(self, snapshot: Snapshot, answer: Answer, gold_has: str) -> dict[Finding, str]:
        found = {}
        if not _holds_rows(snapshot, self.limits):
            found[Finding.EMPTY_DB] = "no table of the database has a row"
        if not answer.rows:
            found[Finding.EMPTY_RESULT] = f"{gold_has} no rows"
        elif all(cell is None for row in answer.rows for cell in row):
            found[Finding.ONLY_NULL] = f"{gold_has} only NULL"
        elif not found and says_nothing(answer.rows):
            found[Finding.ONLY_ZERO] = (
                f"{gold_has} only 0, as most wrong queries do; ask for something that the "
                "database holds"
            )
        return found

    def _weaknesses(self, snapshot: Snapshot, sql: str, answer: Answer) -> dict[Finding, str]:
        found = self._emptiness(snapshot, answer, "the gold query returns")
        if answer.cpu_s > self.slow_s:
            found[Finding.GOLD_TOO_SLOW] = f"the gold query takes {answer.cpu_s:.3g} s of CPU time"
        elif len(sql) <= _LONGEST_PARSED:
            found |= faults(partial(Trial, self.sandbox, self.golds, self.limits, snapshot, sql))
        if answer.read_clock:
            found[Finding.READS_CLOCK] = "the gold query's result depends on the date"
        if Finding.EMPTY_RESULT in found or Finding.ONLY_NULL in found:
            return found
        if outline_of(sql).limited and (ties := self.golds.ties(snapshot, sql, answer)):
            for group in ties.cut_groups:
                if ties.exhaustive and len(ties.groups) == 1:
                    found[Finding.ALL_ROWS_TIE] = f"LIMIT chooses among {len(group)} rows, all tied"
                else:
                    found[Finding.CUT_TIE] = f"LIMIT or OFFSET cuts through {len(group)} tied rows"
        return found

    def _with_variants(
        self, snapshot: Snapshot, sql: str, answer: Answer, found: dict[Finding, str]
    ) -> dict[Finding, str]:
        """They cure an answer that says nothing. A wrong gold is as wrong on them."""
        if not self.variant_count:
            return found
        if why := self.variants.why_unchecked(snapshot, sql, answer, self.variant_count):
            return found | {Finding.UNCHECKED: _unchecked(why)}
        curable = [detail for kind, detail in found.items() if kind in _SAY_NOTHING]
        others = {kind: detail for kind, detail in found.items() if kind not in _SAY_NOTHING}
        if not curable:
            return found
        cause = curable[0].partition(",")[0]
        return others | {Finding.NEEDS_VARIANTS: f"{cause}, but variants tell answers apart"}


def _unchecked(why: str) -> str:
    return f"variants cannot check a match, so a lucky one is paid: {why}"


def faults(begin: Callable[[], Trial]) -> dict[Finding, str]:
    found = {}
    with _unless_unreadable():
        trial = begin()
        for kind, check in CHECKS.items():
            with _unless_unreadable():
                if detail := check(trial):
                    found[kind] = detail
        if found and trial.is_faithful():
            return found
    return {}


@contextlib.contextmanager
def _unless_unreadable() -> Iterator[None]:
    """SQLite runs queries that sqlglot cannot read, and one must not fail its whole batch."""
    try:
        yield
    except DatabaseError:
        raise
    except Exception:
        return
