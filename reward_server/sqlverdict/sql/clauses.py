"""A query's tokens, and the clause that cuts its rows, in either dialect."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from sqlglot import Dialect, Tokenizer
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from sqlverdict.sql.statement import POSTGRES, SQLITE

_STANDARD_CUTS = frozenset({TokenType.LIMIT, TokenType.OFFSET, TokenType.FETCH})
_NOISE_WORDS = frozenset({TokenType.ROW, TokenType.ROWS})


@cache
def _tokenizer(dialect: str) -> Tokenizer:
    return Dialect.get_or_raise(dialect).tokenizer()


def tokenize(sql: str, dialect: str = SQLITE) -> list[Token]:
    """Raises SqlglotError."""
    try:
        return _tokenizer(dialect).tokenize(sql)
    except SqlglotError as error:
        # sqlglot wraps every error, and a query that it cannot read counts as unordered.
        if isinstance(error.__cause__, MemoryError):
            raise MemoryError from None
        raise


def outermost(tokens: Sequence[Token]) -> list[Token]:
    """The tokens outside all parentheses, and the outermost parentheses themselves."""
    outer, depth = [], 0
    for token in tokens:
        depth -= token.token_type == TokenType.R_PAREN
        if depth == 0:
            outer.append(token)
        depth += token.token_type == TokenType.L_PAREN
    return outer


class Cut(NamedTuple):
    #: From LIMIT, OFFSET or FETCH on, or nothing.
    clause: str
    #: An expression for the number of rows that it skips.
    skipped: str | None


def split_cut(sql: str, outer: Sequence[Token], dialect: str) -> tuple[str, Cut]:
    """The query up to its cut, and the rest."""
    if dialect == POSTGRES:
        return _split_standard_cut(sql, outer)
    limit = next((token for token in outer if token.token_type == TokenType.LIMIT), None)
    if limit is None:
        return sql, Cut("", None)
    offset = None
    for token in outer:
        if token.start > limit.start and token.token_type == TokenType.OFFSET:
            offset = sql[token.end + 1 :]
        elif token.start > limit.start and token.token_type == TokenType.COMMA:
            offset = sql[limit.end + 1 : token.start]
    skipped = offset and f"max(0, CAST(({offset}) AS INTEGER))"
    return sql[: limit.start], Cut(sql[limit.start :], skipped)


def _split_standard_cut(sql: str, outer: Sequence[Token]) -> tuple[str, Cut]:
    """OFFSET may stand alone, or on either side of LIMIT or FETCH."""
    words = [
        token
        for before, token in pairwise(outer)
        if token.token_type in _STANDARD_CUTS
        and before.token_type not in (TokenType.DOT, TokenType.ALIAS)
    ]
    if not words:
        return sql, Cut("", None)
    skipped = None
    if offset := next((word for word in words if word.token_type == TokenType.OFFSET), None):
        ends = (t.start for t in outer if t in words or t.token_type in _NOISE_WORDS)
        end = next((start for start in ends if start > offset.start), len(sql))
        skipped = f"greatest(0, CAST(({sql[offset.end + 1 : end]}) AS bigint))"
    return sql[: words[0].start], Cut(sql[words[0].start :], skipped)
