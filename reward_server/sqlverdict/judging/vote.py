"""A worker's part in a vote: what one query returns, and whether two queries agree."""

import marshal
import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import chain
from typing import Any

from sqlverdict.answer import Answer, QueryError, Row, RowFilter, says_something
from sqlverdict.compare import spider
from sqlverdict.compare.fair import Pair
from sqlverdict.compare.modes import MODES
from sqlverdict.compare.noise import LARGEST_NOISE
from sqlverdict.compare.ties import Ties
from sqlverdict.engines.base import Gold, Version
from sqlverdict.engines.limits import Budget, Phase
from sqlverdict.judging.judge import Judge, as_run, explained
from sqlverdict.messages import VARIANTS_NEEDED, Agreed, Ballot, Case, Rules, Task, brief
from sqlverdict.verdict import CompareMode, Status

# Later versions mark objects that are shared, so equal rows could be written differently.
_PLAIN_MARSHAL = 2
# Far above the tolerance of one value and the rounding of a sum of millions.
_RELATIVE_SLACK = 1e-7


class Voter(Judge):
    """Two candidates agree by the judge's own rule, with one of them in the place of gold."""

    def ballot(self, versions: Sequence[Version], task: Task, rules: Rules) -> Ballot:
        """Run the task's query as a candidate, and describe a result of any size in a few bytes."""
        (written,) = task.gold_queries
        real, mode = versions[0], MODES[rules.compare]
        digest = blake2b(digest_size=16)
        try:
            self._limits.check_length(written)
            sql = as_run(written, rules)
            # The real database comes last, and its answer stays.
            for version in reversed(versions):
                answer = self._engine.run(version, sql, self._limits.lone_budget, Phase.CANDIDATE)
                self._golds.keep(version, sql, answer)
                ordered, limited = self._shape(real, sql, rules)
                rows = answer.rows if mode.counts_duplicates else list(dict.fromkeys(answer.rows))
                digest.update(_digest(rows, ordered=ordered) + b";")
        except QueryError as error:
            return Ballot(error.status.value, brief(explained(error, written, rules)))
        if self._engine.is_schema_only(real):
            return self._without_rows(Gold(real, sql, answer), ordered)
        digest.update(bytes([ordered, limited]) + str(answer.width).encode())
        text_sum, number_sum, slack = _sums(rows, loose=mode.is_loose)
        return Ballot(
            "ok",
            kind=_kind(answer.rows) if self._engine.reads_data(real, sql) else "constant",
            row_count=len(answer.rows),
            digest=digest.digest(),
            ordered=ordered,
            limited=limited,
            width=answer.width,
            counted_rows=len(rows),
            text_sum=text_sum,
            number_sum=number_sum,
            slack=slack,
        )

    def _without_rows(self, query: Gold[Any], ordered: bool) -> Ballot:
        """All of one kind start as one group, which variants then part."""
        kind = "constant"
        if self._engine.reads_data(query.version, query.sql):
            finds_nothing = self._engine.variants.why_unchecked(query, VARIANTS_NEEDED)
            kind = "empty" if finds_nothing else "rows"
        # Variants have nothing to say of a constant.
        digest = kind.encode() + _digest(query.answer.rows, ordered=False) * (kind == "constant")
        count = len(query.answer.rows)
        return Ballot("ok", None, kind, count, digest, ordered, is_schema_only=True)

    def agreed(self, versions: Sequence[Version], case: Case, rules: Rules) -> Agreed:
        """Both queries have run before. With `variants`, they have agreed on the real database."""
        gold_sql, sql = as_run(case.gold_queries[0], rules), as_run(case.text, rules)
        try:
            golds = [Gold(on, gold_sql, self._golds.answer(on, gold_sql)) for on in versions]
            if rules.variants:
                verdict = self._on_variants(golds[0], sql, case.ordered, rules)
            else:
                budget = self._limits.lone_budget
                verdict = self._on_every_database(golds, sql, budget, case.ordered, rules)
        except QueryError:
            return Agreed(False)
        return Agreed(verdict.status is Status.MATCH)

    def _fetch(self, gold: Gold[Any], sql: str, budget: Budget, keep: RowFilter) -> Answer:
        """From the cache, since each query meets several others."""
        answer = self._golds.answer(gold.version, sql)
        return replace(answer, rows=list(keep(iter(answer.rows))))

    def _pair(self, gold: Gold[Any], sql: str, budget: Budget, got: Answer) -> Pair:
        pair = super()._pair(gold, sql, budget, got)

        def ties() -> Ties | None:
            """A LIMIT that cuts rows which all tie would agree with any of them, and with all."""
            found = pair.ties()
            is_arbitrary = found and found.exhaustive and len(found.groups) == 1
            return None if found and is_arbitrary and found.cut_groups else found

        return replace(pair, ties=ties)

    def _shape(self, version: Version, sql: str, rules: Rules) -> tuple[bool, bool]:
        """As gold, whether its order would count, and whether its LIMIT could admit other rows."""
        if rules.compare == CompareMode.BIRD:
            return False, False
        if rules.compare == CompareMode.SPIDER:
            return spider.is_ordered(sql), False
        outline = self._golds.outline(version, sql)
        return outline.ordered, outline.ordered and outline.limited


def _kind(rows: Sequence[Row]) -> str:
    if not says_something(rows, aggregates=False):
        return "empty"
    return "zero" if len(rows) == 1 and not says_something(rows) else "rows"


def _digest(rows: Sequence[Row], *, ordered: bool) -> bytes:
    """Equal only for the same values of the same types."""
    written = (marshal.dumps(row, _PLAIN_MARSHAL) for row in (enumerate(rows) if ordered else rows))
    return b"%x" % sum(int.from_bytes(blake2b(row, digest_size=32).digest()) for row in written)


def _sums(rows: Sequence[Row], *, loose: bool) -> tuple[int, float, float]:
    """Of the hashes of its text and of its numbers, and how far a match may move the second."""
    text_sum, number_sum, slack = 0, 0.0, 0.0
    for cell in chain.from_iterable(rows):
        if type(cell) is str:
            text_sum += zlib.crc32(cell.encode(errors="ignore"))  # as `spider` drops stray bytes
        elif type(cell) in (int, float) and math.isfinite(cell):
            number_sum += cell
            slack += abs(cell) * _RELATIVE_SLACK
            if type(cell) is float and (loose or abs(cell) < LARGEST_NOISE):
                slack += LARGEST_NOISE
    return text_sum, number_sum, slack
