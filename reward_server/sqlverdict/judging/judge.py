"""One candidate's way from text to verdict: extract, run, compare."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import apsw

from sqlverdict.answer import Answer, QueryError, Row, describe_gold_failure
from sqlverdict.caches import SizedCache
from sqlverdict.compare import bird, fair, spider
from sqlverdict.compare.credit import for_coincidence
from sqlverdict.compare.pair import Database, Pair, Ran
from sqlverdict.compare.rows import Expected, fits
from sqlverdict.compare.wording import other_count
from sqlverdict.engines.cpu_timer import Phase
from sqlverdict.engines.limits import Budget, Limits
from sqlverdict.engines.sqlite.sandbox import RowFilter, Sandbox
from sqlverdict.engines.sqlite.snapshot import Snapshot
from sqlverdict.engines.sqlite.variants.building import NoVariantsError, ReadsNothingError
from sqlverdict.engines.sqlite.variants.check import UNCHECKED, Checker, passed
from sqlverdict.engines.sqlite.variants.constants import is_a_spelt_figure, is_constant
from sqlverdict.engines.sqlite.variants.search import Variant
from sqlverdict.engines.sqlite.variants.store import Variants
from sqlverdict.judging.golds import Golds, as_spelt_in_json
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.outline import outline_of
from sqlverdict.verdict import CompareMode, Status
from sqlverdict.workers.messages import Case, Rules

# Rows fetched beyond the most that could match, so that `detail` can usually give the count.
_SPARE_ROWS = 100
# A result this many times the size of gold's would earn next to no credit.
_CREDIT_HORIZON = 10
_VERDICT_BYTES = 600


class Verdict(NamedTuple):
    status: Status
    detail: str | None = None
    overlap: float = 0.0
    variants_checked: int = 0
    counterexample: int | None = None


class _Gold(NamedTuple):
    snapshot: Snapshot
    #: Empty for rows that the item gave.
    sql: str
    answer: Answer


_MATCH = Verdict(Status.MATCH)
NO_SQL = Verdict(Status.NO_SQL, "the completion holds no SQL")
_UNCHECKED = Verdict(Status.MATCH, f"{UNCHECKED}: they need a gold query")
_CONSTANT = "its answer does not depend on the data"


class Judge:
    def __init__(
        self, sandbox: Sandbox, golds: Golds, variants: Variants, limits: Limits, cache_bytes: int
    ) -> None:
        self._variants = variants
        self._checker = Checker(sandbox, variants)
        self._sandbox = sandbox
        self._golds = golds
        self._limits = limits
        self._verdicts: SizedCache[Verdict] = SizedCache(cache_bytes)

    def judge(
        self, snapshots: tuple[Snapshot, ...], case: Case, rules: Rules
    ) -> tuple[str | None, Verdict]:
        """The SQL that was judged, and the verdict. It must pass on every snapshot."""
        sql = extract_sql(case.text, rules.answer_in) if case.is_completion else case.text
        key = (snapshots, case.golds, case.ordered, sql, rules)
        if known := self._verdicts.get(key):
            return sql, known
        if isinstance(case.golds, str):
            gold = _Gold(snapshots[0], "", self._golds.given(snapshots[0], case.golds))
            verdict = self._against_rows(gold, sql, bool(case.ordered), rules)
            size = len(case.golds)
        else:
            verdict = self._against_queries(snapshots, case, sql, rules)
            size = sum(map(len, case.golds))
        size += _VERDICT_BYTES + len(sql or "") + len(verdict.detail or "") + 8 * len(snapshots)
        self._verdicts.put(key, verdict, size)
        return sql, verdict

    def _against_rows(self, gold: _Gold, sql: str | None, ordered: bool, rules: Rules) -> Verdict:
        if sql is None:
            return NO_SQL
        try:
            self._limits.check_length(sql)
            # Spider's rule takes DISTINCT from both queries, and these rows cannot lose theirs.
            sql = as_run(sql, rules._replace(keep_distinct=True))
            verdict = self._on_every_database([gold], sql, self._limits.lone_budget, ordered, rules)
            if verdict is _MATCH and rules.variants:
                return self._unless_constant(gold, sql, rules)
        except QueryError as error:
            return Verdict(error.status, error.detail)
        return verdict

    def _unless_constant(self, gold: _Gold, sql: str, rules: Rules) -> Verdict:
        """With no query to run beside it, variants can show only whether its answer moves."""
        real = self._sandbox.run(gold.snapshot, sql, self._limits.lone_budget, Phase.CANDIDATE)
        is_written_out = self._pair(gold, sql, real, self._limits.lone_budget).selects_constants()

        def matches(got: Answer) -> bool:
            # Only `loose` lets a column vary beside a constant answer.
            expected = Expected.of_rows(gold.answer.rows)
            return _is_loose(rules) and fits(expected, got.rows, ordered=False, tolerant=True)

        tried = 0
        try:
            with self._variants.workshop(gold.snapshot, sql, real, Phase.CANDIDATE) as workshop:
                is_refuted, tried = is_constant(workshop, sql, real, is_written_out, matches)
        except NoVariantsError as error:
            is_refuted = is_written_out or isinstance(error, ReadsNothingError)
            is_refuted = is_refuted or is_a_spelt_figure(sql, real.rows)
        if is_refuted:
            return Verdict(
                Status.COINCIDENCE, _CONSTANT, variants_checked=min(tried, rules.variants)
            )
        return _UNCHECKED

    def _against_queries(
        self, snapshots: Sequence[Snapshot], case: Case, sql: str | None, rules: Rules
    ) -> Verdict:
        # Gold comes first, so that a broken task is null for every candidate of its group.
        accepted: list[list[_Gold]] = []
        failures = []
        for written in case.golds:
            gold_sql = as_run(written, rules)
            try:
                accepted.append(
                    [_Gold(on, gold_sql, self._golds.answer(on, gold_sql)) for on in snapshots]
                )
            except QueryError as error:
                failures.append(
                    describe_gold_failure(error.status, cause_of(error, written, rules))
                )
        if not accepted:
            return Verdict(Status.GOLD_ERROR, failures[0])
        if sql is None:
            return NO_SQL

        costs = [(gold.answer.steps, gold.answer.cpu_s) for golds in accepted for gold in golds]
        budget = self._budget(snapshots[0], *map(max, zip(*costs, strict=True)))
        misses = []
        written = sql
        try:
            if sql not in case.golds:
                self._limits.check_length(sql)
            sql = as_run(sql, rules)
            for golds in sorted(accepted, key=lambda golds: golds[0].sql != sql):
                verdict = self._on_every_database(golds, sql, budget, case.ordered, rules)
                if verdict is _MATCH and rules.variants:
                    verdict = self._on_variants(golds[0], sql, case.ordered, rules)
                if verdict.status is Status.MATCH:
                    return verdict
                misses.append(verdict)
        except QueryError as error:
            return Verdict(error.status, cause_of(error, written, rules))
        return max(misses, key=lambda miss: (miss.status is Status.COINCIDENCE, miss.overlap))

    def _budget(self, snapshot: Snapshot, gold_steps: int, gold_cpu_s: float) -> Budget:
        is_large = self._golds.contents(snapshot).is_large
        return self._limits.budget_beside(gold_steps, gold_cpu_s, overtime=is_large)

    def _database(
        self, real: Snapshot, source: Callable[[], Snapshot | apsw.Connection], budget: Budget
    ) -> Database:
        """`source` gives the real database or a variant of it."""
        return Database(
            lambda sql: self._sandbox.run(source(), sql, budget, Phase.CANDIDATE).rows,
            partial(self._golds.column_names, real),
            self._golds.contents(real).views,
        )

    def _on_variants(self, gold: _Gold, sql: str, ordered: bool | None, rules: Rules) -> Verdict:
        budget = self._budget(gold.snapshot, 0, 0)

        def difference(variant: Variant, got: Answer) -> str | None:
            on = self._database(gold.snapshot, lambda: self._variants.connection(variant), budget)
            # Without views, like the outline from which the variant's ties were found.
            outline = outline_of(gold.sql)
            pair = Pair(
                Ran(gold.sql, variant.gold), Ran(sql, got), on, outline, lambda: variant.ties
            )
            # Whatever `fair` accepts is no coincidence: the published rules punish mere ties.
            how = pair.difference(ordered, loose=_is_loose(rules))
            if how and rules.compare == CompareMode.BIRD:
                return how if set(got.rows) != set(variant.gold.rows) else None
            if how and rules.compare == CompareMode.SPIDER and not got.rows:
                return how if variant.gold.rows else None
            return how

        if ordered is None and outline_of(gold.sql).limited:
            ordered = False  # the ORDER BY of a top three is there to choose them
        built = self._variants.of(*gold, rules.variants)
        outcome = (
            passed(built)
            if sql == gold.sql
            else self._checker.check(built, sql, budget, difference)
        )
        status, share = Status.MATCH, 0.0
        if outcome.counterexample:
            status = Status.COINCIDENCE
            if rules.partial_credit:
                share = for_coincidence(self._checker.results(built, sql, budget))
        return Verdict(status, outcome.detail, share, outcome.checked, outcome.counterexample)

    def _on_every_database(
        self, golds: list[_Gold], sql: str, budget: Budget, ordered: bool | None, rules: Rules
    ) -> Verdict:
        if sql and sql == golds[0].sql:
            return _MATCH
        for gold in golds:
            got, difference = self._compare(gold, sql, budget, ordered, rules)
            if difference is None:
                continue
            if gold is not golds[0]:
                difference += f" (on {gold.snapshot.name} of the test suite)"
            if not rules.partial_credit:
                return Verdict(Status.MISMATCH, difference)
            wanted = gold.answer.rows
            if rules.compare == CompareMode.BIRD:
                wanted = list(dict.fromkeys(wanted))
            share = self._pair(gold, sql, got, budget).share(wanted, got.rows) if got else 0.0
            return Verdict(Status.MISMATCH, difference, share)
        return _MATCH

    def _pair(self, gold: _Gold, sql: str, got: Answer, budget: Budget) -> Pair:
        return Pair(
            Ran(gold.sql, _with_width(gold.answer, got)),
            Ran(sql, got),
            self._database(gold.snapshot, lambda: gold.snapshot, budget),
            self._golds.outline(gold.snapshot, gold.sql),
            partial(self._golds.ties, *gold),
        )

    def _compare(
        self, gold: _Gold, sql: str, budget: Budget, ordered: bool | None, rules: Rules
    ) -> tuple[Answer | None, str | None]:
        """The result if it can earn credit, and how it differs from gold's (None for a match)."""

        def fetch(keep: RowFilter) -> Answer:
            kept = keep if gold.sql else lambda rows: keep(as_spelt_in_json(rows))
            return self._sandbox.run(gold.snapshot, sql, budget, Phase.CANDIDATE, kept)

        wanted = gold.answer
        cap = len(wanted.rows) * (_CREDIT_HORIZON if rules.partial_credit else 1) + _SPARE_ROWS
        if rules.compare == CompareMode.BIRD:
            got = fetch(lambda rows: islice(_distinct(rows), cap))
            wanted = _with_width(wanted, got)
            complete = len(got.rows) < cap
            return got if complete else None, bird.difference(wanted, got, complete=complete)

        got = fetch(lambda rows: islice(rows, cap))
        if got.rows == wanted.rows and got.rows and rules.compare != CompareMode.SPIDER:
            return None, None
        wanted = _with_width(wanted, got)
        credited = got if len(got.rows) < cap else None
        too_many = partial(other_count, cap, len(wanted.rows), "row", at_least=True)
        if rules.compare == CompareMode.SPIDER:
            if len(got.rows) == cap:
                return credited, too_many()
            ordered = spider.is_ordered(gold.sql) if ordered is None else ordered
            return credited, spider.difference(wanted, got, ordered=ordered)

        is_wide_enough = not fair.width_difference(wanted, got, loose=_is_loose(rules))
        if len(got.rows) == cap and is_wide_enough:
            is_limited = self._golds.outline(gold.snapshot, gold.sql).limited
            tied = self._golds.ties(*gold) if is_limited else None
            if not tied or tied.most_rows < cap:
                return credited, too_many()
            got = fetch(lambda rows: islice(rows, tied.most_rows + 1))
            if len(got.rows) > tied.most_rows:
                return credited, too_many()
        pair = self._pair(gold, sql, got, budget)
        return credited, pair.difference(ordered, loose=_is_loose(rules))


def _with_width(wanted: Answer, got: Answer) -> Answer:
    """An empty `gold_rows` has no number of columns, so the candidate's is right."""
    return wanted if wanted.columns else replace(wanted, columns=got.columns)


def _is_loose(rules: Rules) -> bool:
    return rules.compare == CompareMode.LOOSE


def cause_of(error: QueryError, written: str, rules: Rules) -> str:
    if rules.compare == CompareMode.SPIDER and not rules.keep_distinct:
        return spider.explain_error(written, error.detail)
    return error.detail


def as_run(sql: str, rules: Rules) -> str:
    if rules.compare == CompareMode.SPIDER:
        return spider.rewrite(sql, keep_distinct=rules.keep_distinct)
    return sql


def _distinct(rows: Iterator[Row]) -> Iterator[Row]:
    seen: set[Row] = set()
    for row in rows:
        if row not in seen:
            seen.add(row)
            yield row
