"""The execution check of Spider's test-suite evaluator, quirks included."""

import re
from collections.abc import Sequence
from itertools import chain

from sqlverdict.answer import Answer, QueryError, Row
from sqlverdict.compare.alignment import Allowances, wrong_values
from sqlverdict.compare.rows import Expected, fits
from sqlverdict.compare.wording import OTHER_ORDER, Difference, other_count, other_values
from sqlverdict.sql.statement import COMMENT, QUOTED, without_comments
from sqlverdict.verdict import Cause

_SPLIT_OPERATOR = re.compile(r"([<>!]) =")
_DISTINCT = re.compile(rf"({QUOTED}|{COMMENT})|(?<![\w$])distinct(?![\w$])", re.IGNORECASE)
_THIS_YEAR = re.compile(r"year\s*+\(\s*+curdate\s*+\(\s*+\)\s*+\)\s*+", re.IGNORECASE)
_NEEDS_DISTINCT = re.compile(
    r"\bis\s+(?:not\s+)?distinct\s+from\b|\bdistinct\s+on\b", re.IGNORECASE
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_OTHER_TYPE = Difference(
    Cause.NUMBER_TYPE, "an integer for a float, which Spider's evaluator refuses in this row"
)


def rewrite(sql: str, *, keep_distinct: bool) -> str:
    """What the evaluator does to both queries before it runs them."""
    sql = _SPLIT_OPERATOR.sub(r"\1=", sql)
    if not keep_distinct and "distinct" in sql.lower():
        sql = _DISTINCT.sub(lambda found: found[1] or "", sql)
    return _THIS_YEAR.sub("2020", sql)


def explain_error(error: QueryError, written: str, *, keep_distinct: bool) -> str:
    """Adds the cause if `rewrite` has broken the query by taking out a DISTINCT that it needs."""
    may_be_broken = error.cause is Cause.SYNTAX and not keep_distinct
    if may_be_broken and _NEEDS_DISTINCT.search(re.sub(QUOTED, "", without_comments(written))):
        return (
            f"{error.detail}; `spider` mode removes DISTINCT even from IS DISTINCT FROM "
            "and DISTINCT ON, as the original does, unless keep_distinct is set"
        )
    return error.detail


def is_ordered(gold_sql: str) -> bool:
    return "order by" in gold_sql.lower()


def difference(gold: Answer, candidate: Answer, *, ordered: bool) -> Difference | None:
    """None for a match."""
    if not gold.rows and not candidate.rows:
        return None
    if candidate.width != gold.width:
        return other_count(candidate.width, gold.width, "column")
    if len(candidate.rows) != len(gold.rows):
        return other_count(len(candidate.rows), len(gold.rows), "row")
    wanted, rows = without_bad_bytes(gold.rows), without_bad_bytes(candidate.rows)
    expected = Expected.of_rows(wanted)
    if fits(expected, rows, ordered=ordered, tolerant=False):
        return None if _print_alike(wanted, rows, ordered) else _OTHER_TYPE
    if ordered and fits(expected, rows, ordered=False, tolerant=False):
        return OTHER_ORDER
    both = Answer(gold.columns, wanted), Answer(candidate.columns, rows)
    return wrong_values(*both, Allowances()) or other_values()


def without_bad_bytes(rows: list[Row]) -> list[Row]:
    """The evaluator drops bytes that are not UTF-8."""
    if not any(type(cell) is str and not cell.isascii() for cell in chain.from_iterable(rows)):
        return rows
    return [
        tuple(_UNDECODED.sub("", cell) if type(cell) is str else cell for cell in row)
        for row in rows
    ]


def _print_alike(gold: Sequence[Row], rows: Sequence[Row], ordered: bool) -> bool:
    """The evaluator first sorts each row's cells by how they print, and 1 and 1.0 print apart."""
    if len(gold[0]) == 1 or float not in map(type, chain.from_iterable(chain(gold, rows))):
        return True
    wanted, got = (list(map(as_printed, table)) for table in (gold, rows))
    return wanted == got if ordered else set(wanted) == set(got)


def as_printed(row: Row) -> Row:
    return tuple(sorted(row, key=lambda cell: f"{cell}{type(cell)}"))
