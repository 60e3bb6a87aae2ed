"""What the outermost query of a gold says about order and cuts.

sqlglot's tokens are used and not its tree: the pieces stay the gold's own text, so a query built
from them means to SQLite exactly what the gold means.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from sqlverdict.verify.statement import QUOTED, single_query, without_comments

_COMPOUNDS = {TokenType.UNION, TokenType.INTERSECT, TokenType.EXCEPT}
_BODIES = {TokenType.SELECT, TokenType.VALUES}
_TOKENIZER = SQLite().tokenizer()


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


@lru_cache(maxsize=2048)
def outline_of(gold: str) -> Outline:
    sql = without_comments(single_query(gold))
    try:
        every_token = _TOKENIZER.tokenize(sql)
    except SqlglotError:
        return Outline(ordered=_has_outer_order_by(sql))
    tokens = _outermost(every_token)
    kinds = [token.token_type for token in tokens]
    ordered = TokenType.ORDER_BY in kinds
    compound = not _COMPOUNDS.isdisjoint(kinds)
    if TokenType.SELECT not in kinds:
        return Outline(ordered)
    select = kinds.index(TokenType.SELECT)

    columns_end = None
    if not compound and kinds[select + 1 : select + 2] != [TokenType.DISTINCT]:
        for at in range(select + 1, len(kinds)):
            if kinds[at] == TokenType.FROM and kinds[at - 1] != TokenType.DISTINCT:
                columns_end = tokens[at].start
                break
    if TokenType.LIMIT not in kinds:
        return Outline(ordered, sql, columns_end=columns_end, compound=compound)

    limit = kinds.index(TokenType.LIMIT)
    offset = None
    for token in tokens[limit + 1 :]:
        if token.token_type == TokenType.OFFSET:
            offset = sql[token.end + 1 :]
        elif token.token_type == TokenType.COMMA:
            offset = sql[tokens[limit].end + 1 : token.start]
    body = next(token for token in tokens if token.token_type in _BODIES)
    ctes = sql[: body.start]
    sources_end = tokens[kinds.index(TokenType.WHERE) if TokenType.WHERE in kinds else limit].start
    sorted_within = any(
        token.token_type == TokenType.ORDER_BY and token.start < sources_end
        for token in every_token
    )
    return Outline(
        ordered,
        uncut=sql[: tokens[limit].start],
        limited=True,
        offset_query=offset and f"{ctes} SELECT max(0, CAST(({offset}) AS INTEGER))",
        columns_end=columns_end,
        compound=compound,
        inherits_order=sorted_within and not ordered,
    )


def _outermost(tokens: list[Token]) -> list[Token]:
    """The tokens outside all parentheses, and the outermost parentheses themselves."""
    outer, depth = [], 0
    for token in tokens:
        depth -= token.token_type == TokenType.R_PAREN
        if depth == 0:
            outer.append(token)
        depth += token.token_type == TokenType.L_PAREN
    return outer


def _has_outer_order_by(sql: str) -> bool:
    depth = 0
    for found in re.finditer(rf"{QUOTED}|[()]|(\border\s+by\b)", sql, re.IGNORECASE):
        depth += (found[0] == "(") - (found[0] == ")")
        if found[1] and depth == 0:
            return True
    return False
