"""A schema-linking reward, which the bundled `reasoning` recipe adds through `reward.custom`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.statement import DIALECT_NAMES
from sqlverdict_train.rewards.completions import Completion, text_of


def table_overlap(
    completions: Sequence[Completion | None],
    tables: Sequence[Sequence[str] | None] | None = None,
    *,
    answer_in: str | None = None,
    **columns: Any,
) -> list[float | None]:
    """The tables in both the query and the task's list `tables`, as a share of those in either.

    A task without that column gets None.
    """
    rewards: list[float | None] = []
    for completion, wanted in zip(completions, tables or [None] * len(completions), strict=True):
        names = wanted.split(",") if isinstance(wanted, str) else wanted or ()
        needed = {name.strip(" []\"'").casefold() for name in names} - {""}
        read = _tables_read(extract_sql(text_of(completion), answer_in) or "")
        rewards.append(len(read & needed) / len(read | needed) if needed else None)
    return rewards


def _tables_read(sql: str) -> set[str]:
    for dialect in DIALECT_NAMES:
        with suppress(SqlglotError, RecursionError):
            tree = sqlglot.parse_one(sql, dialect=dialect)
            own = {one.alias.casefold() for one in tree.find_all(exp.CTE)}
            return {one.name.casefold() for one in tree.find_all(exp.Table)} - own
    return set()
