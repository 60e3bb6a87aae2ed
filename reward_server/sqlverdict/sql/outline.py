"""What a gold says about order and cuts.

sqlglot's tokens are used and not its tree: the pieces stay the gold's own text, so a query built
from them means to SQLite exactly what the gold means.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import TokenType

from sqlverdict.sql.statement import QUOTED, single_query, without_comments
from sqlverdict.sql.wrappers import (
    BODIES,
    COMPOUNDS,
    NamedQueries,
    Wrapped,
    from_keyword,
    outermost,
    split_limit,
    tokenize,
    unwrap,
)


@dataclass(frozen=True)
class Outline:
    ordered: bool
    #: The query up to its LIMIT, or None if it could not be taken apart.
    uncut: str | None = None
    limited: bool = False
    #: A query for the number of rows that OFFSET skips.
    offset_query: str | None = None
    #: Where a column can be added to `uncut` without changing its rows, if it can.
    columns_end: int | None = None
    compound: bool = False
    #: LIMIT has no sort key of its own, but takes rows that a CTE, subquery or window has sorted.
    inherits_order: bool = False
    #: Set where the outermost query merely passes on the rows of one that sorts them.
    wrapped: Wrapped | None = None


@lru_cache(maxsize=2048)
def outline_of(gold: str) -> Outline:
    return outline_through(gold, {})


def outline_through(gold: str, views: NamedQueries) -> Outline:
    sql = without_comments(single_query(gold))
    try:
        every_token = tokenize(sql)
    except SqlglotError:
        return Outline(ordered=_has_outer_order_by(sql))
    tokens = outermost(every_token)
    kinds = [token.token_type for token in tokens]
    ordered = TokenType.ORDER_BY in kinds
    compound = not COMPOUNDS.isdisjoint(kinds)
    if TokenType.SELECT not in kinds:
        return Outline(ordered)
    sorts = [token.start for token in every_token if token.token_type == TokenType.ORDER_BY]
    if not ordered and (sorts or views) and (outline := _of_wrapped(sql, views)):
        return outline

    columns_end = None
    select, source = kinds.index(TokenType.SELECT), from_keyword(tokens)
    if source and not compound and kinds[select + 1] != TokenType.DISTINCT:
        columns_end = tokens[source].start
    uncut, limit, offset = split_limit(sql, tokens)
    if not limit:
        return Outline(ordered, sql, columns_end=columns_end, compound=compound)

    ctes = sql[: next(token.start for token in tokens if token.token_type in BODIES)]
    where = next((token.start for token in tokens if token.token_type == TokenType.WHERE), None)
    return Outline(
        ordered,
        uncut,
        limited=True,
        offset_query=offset and f"{ctes} SELECT max(0, CAST(({offset}) AS INTEGER))",
        columns_end=columns_end,
        compound=compound,
        inherits_order=not ordered and any(start < (where or len(uncut)) for start in sorts),
    )


def _of_wrapped(sql: str, views: NamedQueries) -> Outline | None:
    try:
        wrapped = unwrap(sql, views)
    except (SqlglotError, IndexError):  # the second for text that SQLite would refuse too
        return None
    if wrapped is None:
        return None
    return Outline(
        ordered=True,
        uncut=wrapped.uncut(),
        limited=wrapped.limited,
        offset_query=wrapped.offset_query(),
        compound=wrapped.compound,
        wrapped=wrapped,
    )


def _has_outer_order_by(sql: str) -> bool:
    depth = 0
    for found in re.finditer(rf"{QUOTED}|[()]|(\border\s+by\b)", sql, re.IGNORECASE):
        depth += (found[0] == "(") - (found[0] == ")")
        if found[1] and depth == 0:
            return True
    return False
