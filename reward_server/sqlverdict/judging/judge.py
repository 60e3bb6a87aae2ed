"""One candidate's way from text to verdict: extract, run, compare."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from sqlverdict.answer import Answer, QueryError, RowFilter, describe_gold_failure
from sqlverdict.caches import SizedCache
from sqlverdict.compare.credit import for_coincidence
from sqlverdict.compare.fair import Database, Pair, Ran
from sqlverdict.compare.modes import MODES, Candidate, with_width
from sqlverdict.compare.rows import Expected, fits
from sqlverdict.compare.wording import Difference
from sqlverdict.engines.base import Engine, Gold, OnVariant, Version
from sqlverdict.engines.limits import Budget, Limits, Phase
from sqlverdict.judging.golds import Golds, as_spelt_in_json
from sqlverdict.messages import Case, Rules, Verdict, with_enough_variants
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.outline import outline_of
from sqlverdict.verdict import Cause, Status

# Rows fetched beyond the most that could match, so that `detail` can usually give the count.
_SPARE_ROWS = 100
# A result this many times the size of gold's would earn next to no credit.
_CREDIT_HORIZON = 10
_VERDICT_BYTES = 600
_UNCHECKED = "not checked on variants"

#: Why a `db_sql` cannot judge a task.
NOTHING_TO_COMPARE = "db_sql has no rows that answer it, and variants cannot stand in"
ROWS_NEED_DATA = "db_sql has no rows, so gold_rows cannot be checked; give gold_sql, or add rows"

_MATCH = Verdict(Status.MATCH)
NO_SQL = Verdict(Status.NO_SQL, "the completion holds no SQL")
_CONSTANT = Verdict(Status.COINCIDENCE, "its answer does not depend on the data", Cause.CONSTANT)


class Judge:
    def __init__(self, engine: Engine[Any], golds: Golds, limits: Limits, cache_bytes: int) -> None:
        self._engine = engine
        self._golds = golds
        self._limits = limits
        self._verdicts: SizedCache[Verdict] = SizedCache(cache_bytes)

    def judge(self, versions: tuple[Version, ...], case: Case, rules: Rules) -> Verdict:
        """A match holds on each of the databases."""
        sql = extract_sql(case.text, rules.answer_in) if case.is_completion else case.text
        key = (versions, case.gold_queries, case.gold_rows, case.ordered, sql, rules)
        if known := self._verdicts.get(key):
            return known
        if case.gold_rows:
            gold = Gold(versions[0], "", self._golds.given(versions[0], case.gold_rows))
            verdict = self._against_rows(gold, sql, bool(case.ordered), rules)
        else:
            verdict = self._against_queries(versions, case, sql, rules)
        verdict = verdict.as_sent(sql)
        texts = (*case.gold_queries, case.gold_rows, sql or "", verdict.detail or "")
        self._verdicts.put(key, verdict, _VERDICT_BYTES + sum(map(len, texts)) + 8 * len(versions))
        return verdict

    def _against_rows(
        self, gold: Gold[Any], sql: str | None, ordered: bool, rules: Rules
    ) -> Verdict:
        if self._engine.is_schema_only(gold.version):
            return Verdict(Status.GOLD_ERROR, ROWS_NEED_DATA)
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
            return Verdict(error.status, error.detail, error.cause)
        return verdict

    def _unless_constant(self, gold: Gold[Any], sql: str, rules: Rules) -> Verdict:
        """With no query to run beside it, variants can show only whether its answer moves."""
        budget = self._limits.lone_budget
        real = self._engine.run(gold.version, sql, budget, Phase.CANDIDATE)
        is_written_out = self._pair(gold, sql, budget, real).selects_constants()
        # Only `loose` lets a column vary beside a constant answer.
        is_loose, expected = MODES[rules.compare].is_loose, Expected.of_rows(gold.answer.rows)
        is_constant, tried = self._engine.variants.is_constant(
            Gold(gold.version, sql, real),
            is_written_out,
            lambda got: is_loose and fits(expected, got.rows, ordered=False, tolerant=True),
        )
        if is_constant:
            return _CONSTANT._replace(variants_checked=min(tried, rules.variants))
        return Verdict(Status.MATCH, f"{_UNCHECKED}: they need a gold query")

    def _against_queries(
        self, versions: Sequence[Version], case: Case, sql: str | None, rules: Rules
    ) -> Verdict:
        # Gold comes first, so that a broken task is null for every candidate of its group.
        accepted: list[list[Gold[Any]]] = []
        failures = []
        are_needed = self._engine.variants.are_needed
        for written in case.gold_queries:
            gold_sql = as_run(written, rules)
            try:
                golds = [Gold(on, gold_sql, self._golds.answer(on, gold_sql)) for on in versions]
            except QueryError as error:
                detail = describe_gold_failure(error.status, explained(error, written, rules))
                failures.append(Verdict(Status.GOLD_ERROR, detail, error.cause))
                continue
            if are_needed(golds[0]) and (why := self._why_unchecked(golds[0], rules)):
                failures.append(Verdict(Status.GOLD_ERROR, f"{NOTHING_TO_COMPARE}: {why}"))
            else:
                accepted.append(golds)
        if not accepted:
            return failures[0]
        if sql is None:
            return NO_SQL

        costs = [(gold.answer.steps, gold.answer.cpu_s) for golds in accepted for gold in golds]
        budget = self._budget(versions[0], *map(max, zip(*costs, strict=True)))
        misses = []
        written = sql
        try:
            if sql not in case.gold_queries:
                self._limits.check_length(sql)
            sql = as_run(sql, rules)
            for golds in sorted(accepted, key=lambda golds: golds[0].sql != sql):
                if are_needed(golds[0]):
                    verdict = self._without_data(golds[0], sql, budget, case.ordered, rules)
                else:
                    verdict = self._on_every_database(golds, sql, budget, case.ordered, rules)
                    if verdict is _MATCH and rules.variants:
                        verdict = self._on_variants(golds[0], sql, case.ordered, rules)
                if verdict.status is Status.MATCH:
                    return verdict
                misses.append(verdict)
        except QueryError as error:
            return Verdict(error.status, explained(error, written, rules), error.cause)
        return max(misses, key=lambda miss: (miss.status is Status.COINCIDENCE, miss.overlap))

    def _why_unchecked(self, gold: Gold[Any], rules: Rules) -> str | None:
        """It builds the variants that the candidates will run on, and runs nothing there."""
        count, budget = with_enough_variants(rules).variants, self._limits.lone_budget
        return self._engine.variants.check(
            gold, count, gold.sql, budget, lambda *_: None
        ).why_unchecked

    def _without_data(
        self, gold: Gold[Any], sql: str, budget: Budget, ordered: bool | None, rules: Rules
    ) -> Verdict:
        """For a `db_sql` on which gold's answer says nothing, so that variants must decide."""
        is_schema_only = self._engine.is_schema_only(gold.version)
        if is_schema_only:
            # Only for its errors: of no rows, `max` gives NULL and `LIMIT 1` gives no row.
            self._fetch(gold, sql, budget, lambda rows: islice(rows, _SPARE_ROWS))
            if not self._engine.reads_data(gold.version, sql):
                return _CONSTANT._replace(status=Status.MISMATCH)
        elif (miss := self._on_every_database([gold], sql, budget, ordered, rules)) is not _MATCH:
            return miss
        if ordered is None and (outline := outline_of(gold.sql, self._engine.dialect)).limited:
            ordered = outline.ordered  # no real result has shown that their order is right
        verdict = self._on_variants(gold, sql, ordered, with_enough_variants(rules))
        is_wrong = is_schema_only and verdict.status is Status.COINCIDENCE
        return verdict._replace(status=Status.MISMATCH) if is_wrong else verdict

    def _on_every_database(
        self, golds: list[Gold[Any]], sql: str, budget: Budget, ordered: bool | None, rules: Rules
    ) -> Verdict:
        if sql and sql == golds[0].sql:
            return _MATCH
        mode = MODES[rules.compare]
        for gold in golds:
            wanted = gold.answer.rows
            cap = len(wanted) * (_CREDIT_HORIZON if rules.partial_credit else 1) + _SPARE_ROWS
            pair = partial(self._pair, gold, sql, budget)
            candidate = Candidate(partial(self._fetch, gold, sql, budget), pair, cap, ordered)
            got, difference = mode.compare(Ran(gold.sql, gold.answer), candidate)
            if difference is None:
                continue
            share = 0.0
            if rules.partial_credit and len(got.rows) < cap:
                counted = wanted if mode.counts_duplicates else list(dict.fromkeys(wanted))
                share = pair(got).share(counted, got.rows)
            if gold is golds[0]:
                return Verdict(Status.MISMATCH, difference, difference.cause, share)
            detail = f"{difference} (on {gold.version.name} of the test suite)"
            return Verdict(Status.MISMATCH, detail, Cause.TEST_SUITE, share)
        return _MATCH

    def _on_variants(
        self, gold: Gold[Any], sql: str, ordered: bool | None, rules: Rules
    ) -> Verdict:
        def difference(variant: OnVariant, got: Answer) -> str | None:
            return self._on_variant(gold, sql, ordered, rules, variant, got)[2]

        variants, budget = self._engine.variants, self._budget(gold.version, 0, 0)
        found = variants.check(gold, rules.variants, sql, budget, difference)
        if found.is_constant:
            return _CONSTANT._replace(variants_checked=found.checked)
        if not found.counterexample:
            detail = found.why_unchecked and f"{_UNCHECKED}: {found.why_unchecked}"
            return Verdict(Status.MATCH, detail, variants_checked=found.checked)
        share = 0.0
        if rules.partial_credit:
            share = for_coincidence(variants.results(gold, rules.variants, sql, budget))
        gave = f"failed: {found.candidate_gave}" if found.candidate_failed else found.candidate_gave
        detail = (
            f"on variant {found.counterexample}, gold returned {found.gold_gave} "
            f"and the candidate {'' if found.candidate_failed else 'returned '}{gave}"
        )
        evidence = (found.checked, found.counterexample, (found.gold_gave, gave))
        return Verdict(Status.COINCIDENCE, detail, Cause.VARIANT, share, *evidence)

    def _on_variant(
        self,
        gold: Gold[Any],
        sql: str,
        ordered: bool | None,
        rules: Rules,
        variant: OnVariant,
        got: Answer,
    ) -> tuple[Pair, bool | None, Difference | None]:
        """Both results there, whether their order counts, and how they differ."""
        # Without views, like the outline from which a variant's ties were found.
        outline, mode = outline_of(gold.sql, self._engine.dialect), MODES[rules.compare]
        if ordered is None and outline.limited:
            ordered = False  # the ORDER BY of a top three is there to choose them
        on = self._database(gold.version, variant.run)
        pair = Pair(Ran(gold.sql, variant.gold), Ran(sql, got), on, outline, lambda: variant.ties)
        # Whatever `fair` accepts is no coincidence: the published rules punish mere ties.
        how = pair.difference(ordered, loose=mode.is_loose)
        return pair, ordered, None if how and mode.accepts_on_variant(variant.gold, got) else how

    def _budget(self, version: Version, gold_steps: int, gold_cpu_s: float) -> Budget:
        is_large = self._golds.contents(version).is_large
        return self._limits.budget_beside(gold_steps, gold_cpu_s, overtime=is_large)

    def _fetch(self, gold: Gold[Any], sql: str, budget: Budget, keep: RowFilter) -> Answer:
        kept = keep if gold.sql else lambda rows: keep(as_spelt_in_json(rows))
        return self._engine.run(gold.version, sql, budget, Phase.CANDIDATE, kept)

    def _pair(self, gold: Gold[Any], sql: str, budget: Budget, got: Answer) -> Pair:
        run = partial(self._engine.run, gold.version, budget=budget, phase=Phase.CANDIDATE)
        return Pair(
            Ran(gold.sql, with_width(gold.answer, got)),
            Ran(sql, got),
            self._database(gold.version, run),
            self._golds.outline(gold.version, gold.sql),
            partial(self._golds.ties, *gold),
        )

    def _database(self, real: Version, run: Callable[[str], Answer]) -> Database:
        """`run` reaches the real database or a variant of it."""
        return Database(
            lambda sql: run(sql).rows,
            partial(self._golds.column_names, real),
            self._golds.contents(real).views,
            self._engine.dialect,
        )


def explained(error: QueryError, written: str, rules: Rules) -> str:
    return MODES[rules.compare].explain(error, written, keep_distinct=rules.keep_distinct)


def as_run(sql: str, rules: Rules) -> str:
    return MODES[rules.compare].rewrite(sql, keep_distinct=rules.keep_distinct)
