"""The question files of defog's sql-eval, whose gold queries leave some columns to choice."""

import re
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.sql.postgres import masked

#: The column by which they are known.
CATEGORY = "query_category"

_BRACES = re.compile(r"\{[^{}]*\}")
_COMMA = re.compile(r"[,(\[\])]")
# Each is run, and they double with every column.
_MOST_COLUMNS = 6


def instructions_of(record: Mapping[str, Any]) -> object:
    """What sql-eval puts in its prompts. Elsewhere a column of this name may be anything."""
    return record.get("instructions") if CATEGORY in record else None


def with_each_choice(source: str, gold: str) -> list[str]:
    """`SELECT {a, b} ... GROUP BY {}` stands for three queries: with both, with a, and with b."""
    code = masked(gold) if "{" in gold else ""
    braces = list(_BRACES.finditer(code))
    if not braces or not braces[0][0][1:-1].strip():
        return [gold]
    first = braces[0]
    columns = list(_parted(gold, code, first.start() + 1, first.end() - 1))
    if len(columns) > _MOST_COLUMNS or any(one[0][1:-1].strip() for one in braces[1:]):
        raise InputError(
            f"{source}: a gold query may have one list in braces, of at most {_MOST_COLUMNS} "
            "columns, and `{}` to repeat it; write the accepted queries out, parted by semicolons"
        )
    starts, ends = [0, *(one.end() for one in braces)], [*(one.start() for one in braces), None]
    between = [gold[start:end] for start, end in zip(starts, ends, strict=True)]
    return [
        ", ".join(chosen).join(between)
        for count in range(len(columns), 0, -1)
        for chosen in combinations(columns, count)
    ]


def _parted(gold: str, code: str, start: int, end: int) -> Iterator[str]:
    depth = 0
    for mark in _COMMA.finditer(code, start, end):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and not depth:
            yield gold[start : mark.start()].strip()
            start = mark.end()
    yield gold[start:end].strip()
