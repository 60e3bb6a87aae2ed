"""Edits of a query that settle its ties another way. One that breaks the query does no harm."""

import re
from collections.abc import Sequence

from sqlverdict.sql.statement import QUOTED, SQLITE, without_comments

TOKEN = re.compile(rf"{QUOTED}|\d+(?:\.\d+)?(?!\w)|\w+|[<>!=]=|<>|\S")


def with_insertions(sql: str, insertions: list[tuple[int, str]], ways: Sequence[str]) -> list[str]:
    """The query once for each way, which takes the place of `{}` in the inserted texts."""
    edited = []
    for way in ways if insertions else ():
        text = sql
        for at, insertion in sorted(insertions, reverse=True):
            text = text[:at] + insertion.format(way) + text[at:]
        edited.append(text)
    return edited


def with_ties_kept(query: str, dialect: str = SQLITE) -> str | None:
    """With rank() for row_number(), so that rows which tie stay together. None if it has none."""
    sql = without_comments(query, dialect)
    ranked = TOKEN.sub(lambda token: "rank" if token[0].lower() == "row_number" else token[0], sql)
    return ranked if ranked != sql else None


def with_inner_ties_broken(
    query: str, *, sorted_only: bool = False, dialect: str = SQLITE
) -> list[str]:
    """The query with its subqueries' ties at a LIMIT broken one way, and the other."""
    sql = without_comments(query, dialect)
    sorts, joints = [False], []
    for token in TOKEN.finditer(sql):
        word = token[0].upper()
        if word == "(":
            sorts.append(False)
        elif word == ")" and len(sorts) > 1:
            sorts.pop()
        elif word == "ORDER":
            sorts[-1] = True
        elif word == "LIMIT" and len(sorts) > 1 and (sorts[-1] or not sorted_only):
            joints.append((token.start(), " , 1 {} " if sorts[-1] else " ORDER BY 1 {} "))
    return with_insertions(sql, joints, ("ASC", "DESC"))
