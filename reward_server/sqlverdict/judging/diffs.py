"""Both results of one item with their differences marked, on the database or on a variant."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from sqlverdict.answer import Answer, QueryError, Row, as_json, describe_gold_failure, printable
from sqlverdict.compare.fair import Pair, Ran
from sqlverdict.compare.marks import Diff, Mark, Marks
from sqlverdict.compare.modes import MODES, Candidate
from sqlverdict.compare.wording import Difference, start_of_difference
from sqlverdict.engines.base import Gold, NoVariantsError, OnVariant, Version
from sqlverdict.engines.limits import Budget
from sqlverdict.errors import DatabaseError
from sqlverdict.judging.judge import NO_SQL, Judge, as_run, explained
from sqlverdict.messages import Case, Diffed, Rules, brief
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.statement import quote_name, single_query
from sqlverdict.verdict import CompareMode

Json = dict[str, Any]

# Rows fetched beyond the most that could match: for the verdict, and then to count differences.
_SPARE_ROWS, _MORE_ROWS = 100, 10_000
_FIRST_ROWS = 8
_ROWS_SENT = 1000
_CHARS_SENT = 1_000_000
_CHARS_PER_CELL = 300
# In a narrow column, a difference further into a text than this would be out of sight.
_CHARS_IN_SIGHT = 60
_SEARCH_FOR_ROWS_S = 2.0


class _Compared(NamedTuple):
    pair: Pair
    ordered: bool | None
    difference: Difference | None
    #: Whether all the candidate's rows were fetched.
    complete: bool = True


class Differ(Judge):
    """It runs and compares as the judge does, so that the marks agree with the verdict."""

    def diff(self, versions: tuple[Version, ...], case: Case, rules: Rules) -> Diffed:
        """`rules.variants` is the number of a counterexample, or 0 for the database itself."""
        (written,) = case.gold_queries
        gold_sql = as_run(written, rules)
        try:
            golds = [Gold(on, gold_sql, self._golds.answer(on, gold_sql)) for on in versions]
        except QueryError as error:
            why = describe_gold_failure(error.status, explained(error, written, rules))
            raise DatabaseError(why) from None
        text = extract_sql(case.text) if case.is_completion else case.text
        if text is None:
            return Diffed(_table(golds[0].answer, Marks()), None, NO_SQL.detail)
        sql = as_run(text, rules)
        try:
            if text != written:
                self._limits.check_length(text)
            if rules.variants:
                return self._on_counterexample(golds[0], sql, case.ordered, rules)
            reply = self._on_first_miss(golds, sql, case.ordered, rules)
        except QueryError as error:
            why = brief(explained(error, text, rules))
            return Diffed(_table(golds[0].answer, Marks()), None, why)
        if (gold_sql, sql) == (written, text):
            return reply
        without = "" if rules.keep_distinct else ", without DISTINCT"
        note = f"The queries ran as Spider's evaluator rewrites them{without}."
        return reply._replace(notes=[*reply.notes, note])

    def _on_first_miss(
        self, golds: list[Gold[Any]], sql: str, ordered: bool | None, rules: Rules
    ) -> Diffed:
        """The first database of the test suite on which they differ, or else the real one."""
        costs = [(gold.answer.steps, gold.answer.cpu_s) for gold in golds]
        budget = self._budget(golds[0].version, *map(max, zip(*costs, strict=True)))
        real = self._compare(golds[0], sql, budget, ordered, rules)
        for gold in [] if real.difference else golds[1:]:
            if (other := self._compare(gold, sql, budget, ordered, rules)).difference:
                name = printable(gold.version.name)
                return _marked(other, rules.compare)._replace(test_suite=name)
        return _marked(real, rules.compare)

    def _compare(
        self, gold: Gold[Any], sql: str, budget: Budget, ordered: bool | None, rules: Rules
    ) -> _Compared:
        wanted, mode = gold.answer, MODES[rules.compare]
        fetch = partial(self._fetch, gold, sql, budget)
        pair = partial(self._pair, gold, sql, budget)
        if sql == gold.sql:
            return _Compared(pair(wanted), ordered, None)
        cap = len(wanted.rows) + _SPARE_ROWS
        got, difference = mode.compare(Ran(gold.sql, wanted), Candidate(fetch, pair, cap, ordered))
        complete = len(got.rows) < cap
        if not (complete and mode.counts_duplicates):
            # The verdict stops early and may skip repeats. A count of the differences should not.
            ties = mode.allowances(pair(got), ordered).ties
            most = max(len(wanted.rows), ties.most_rows if ties else 0) + _MORE_ROWS
            with contextlib.suppress(QueryError):
                more = fetch(lambda rows: islice(rows, most))
                if mode.counts_duplicates or len(more.rows) < most:
                    got, complete = more, len(more.rows) < most
        return _Compared(pair(got), ordered, difference, complete)

    def _on_counterexample(
        self, gold: Gold[Any], sql: str, ordered: bool | None, rules: Rules
    ) -> Diffed:
        variants, number = self._engine.variants, rules.variants
        try:
            tables = variants.tables(gold, number, self._limits.lone_budget)
        except NoVariantsError as error:
            raise DatabaseError(f"there is no variant {number}: {error}") from None
        seen: list[_Compared] = []

        def difference(variant: OnVariant, got: Answer) -> str | None:
            seen[:] = [_Compared(*self._on_variant(gold, sql, ordered, rules, variant, got))]
            return seen[0].difference

        found = variants.check(gold, number, sql, self._budget(gold.version, 0, 0), difference)
        if found.counterexample != number:
            raise DatabaseError(f"variant {number} is not the counterexample of these queries")
        if found.candidate_failed:
            reply, deciding = Diffed(None, None, brief(found.candidate_gave)), {}
        else:
            mode = rules.compare if MODES[rules.compare].is_loose else CompareMode.FAIR.value
            reply, deciding = _marked(seen[0], mode), _deciding_rows(seen[0].pair, tables)
        shown = [
            _table(rows, deciding.get(name, Marks())) | {"name": printable(name)}
            for name, rows in tables.items()
        ]
        return reply._replace(tables=shown)


def _deciding_rows(pair: Pair, tables: dict[str, Answer]) -> dict[str, Marks]:
    """Marks each row of a variant without which one query's result changes, and not the other's."""
    queries = [single_query(ran.sql) for ran in (pair.gold, pair.candidate)]
    results = [Counter(ran.answer.rows) for ran in (pair.gold, pair.candidate)]
    marks = {name: Marks() for name in tables}
    deadline = time.monotonic() + _SEARCH_FOR_ROWS_S
    for name, table in tables.items():
        if not any(quote_name(name)[1:-1].lower() in sql.lower() for sql in queries):
            continue
        without = partial(_changes, pair.database.run, queries, results, quote_name(name))
        with contextlib.suppress(QueryError):
            if any(without(len(table.rows))):
                continue  # the stand-in for the table is itself enough to change a result
            for at in range(len(table.rows)):
                if time.monotonic() > deadline:
                    return marks
                gold, candidate = without(at)
                if gold != candidate:
                    label = "gold only" if gold else "candidate only"
                    marks[name].rows[at] = Mark("decides", label)
    return marks


def _changes(
    run: Callable[[str], list[Row]],
    queries: list[str],
    results: list[Counter[Row]],
    table: str,
    row: int,
) -> list[bool]:
    """Whether each result changes without this row. A variant is read-only, so a CTE hides it."""
    before, after = f"LIMIT {row}", f"LIMIT -1 OFFSET {row + 1}"
    parts = (f"SELECT * FROM (SELECT * FROM main.{table} {part})" for part in (before, after))
    stand_in = f"WITH {table} AS ({' UNION ALL '.join(parts)})"
    return [
        Counter(run(f"{stand_in} SELECT * FROM ({sql}\n)")) != result
        for sql, result in zip(queries, results, strict=True)
    ]


def _marked(compared: _Compared, compare: str) -> Diffed:
    pair, ordered, difference, complete = compared
    found = Diff(pair, compare, ordered, difference, complete=complete)
    return Diffed(
        _table(pair.gold.answer, found.gold),
        _table(pair.candidate.answer, found.candidate) | {"truncated": not complete},
        difference and brief(str(difference)),
        list(found.notes),
    )


def _table(answer: Answer, marks: Marks) -> Json:
    """Only so many rows are sent. The wrong ones go before all but the very first."""
    count, wrong = len(answer.rows), sorted(marks.wrong_rows())
    chosen = [*range(min(count, _FIRST_ROWS)), *wrong[:_ROWS_SENT], *range(min(count, _ROWS_SENT))]
    is_wrong, rows, room = set(wrong), {}, _CHARS_SENT
    for at in dict.fromkeys(chosen):
        cell_marks = [marks.cells.get((at, column)) for column in range(answer.width)]
        cells = list(map(_cell, answer.rows[at], cell_marks))
        rows[at] = {"number": at + 1, "cells": cells, "wrong": at in is_wrong}
        rows[at] |= {"mark": _mark(marks.rows.get(at)), "cell_marks": list(map(_mark, cell_marks))}
        if (room := room - len(str(rows[at]))) < 0:
            break
    columns = [
        {
            "name": printable(name),
            "mark": _mark(marks.columns.get(at)),
            "differs": at in marks.differing,
        }
        for at, name in enumerate(answer.columns)
    ]
    return {
        "columns": columns,
        "rows": [rows[at] for at in sorted(rows)],
        "row_count": count,
        "wrong_count": len(wrong),
        "truncated": False,
    }


def _mark(mark: Mark | None) -> Json | None:
    return mark and {"kind": mark.kind, "label": mark.label}


def _cell(value: Any, mark: Mark | None) -> Any:
    """As JSON has it, or else an object: a `literal` to show as it is, or part of a long `text`."""
    if not isinstance(value, str | bytes):
        return value if as_json(value) is value else {"literal": as_json(value)}
    start = start_of_difference(value, mark.other, _CHARS_IN_SIGHT) if mark else 0
    part = value[start : start + _CHARS_PER_CELL]
    cut = {"before": start, "after": len(value) - start - len(part)}
    if isinstance(part, bytes):
        return {"literal": as_json(part)} | cut
    if printable(part) != part:
        return {"literal": ascii(part.encode(errors="surrogateescape"))[1:]} | cut
    return part if part == value else {"text": part} | cut
