"""The shape check: is this text exactly one query?

It settles what the authorizer cannot see (no statement, several, EXPLAIN, a DROP of nothing).
What a query may touch is the authorizer's business.
"""

import re

from sqlverdict.answer import QueryError
from sqlverdict.sql import postgres
from sqlverdict.verdict import Status

#: The dialects, as sqlglot names them.
SQLITE, POSTGRES = "sqlite", "postgres"
DIALECT_NAMES = {SQLITE: "SQLite", POSTGRES: "PostgreSQL"}

# As in SQLite, an unclosed string or comment runs to the end of the text.
QUOTED = r"""'[^']*+'?|"[^"]*+"?|`[^`]*+`?|\[[^\]]*+\]?"""
COMMENT = r"--[^\n]*+|/\*(?>[^*]++|\*(?!/))*+(?:\*/)?"

_FILLER = re.compile(rf"(?>[\s;\ufeff]++|{COMMENT})*+")
_STATEMENT = re.compile(rf"""(?>[^;'"`\[/-]++|{QUOTED}|{COMMENT}|[/-])*+""")
_QUOTED_OR_COMMENT = re.compile(rf"({QUOTED})|{COMMENT}")
_NOT_A_QUERY = re.compile(
    r"(?:ALTER|ANALYZE|ATTACH|BEGIN|COMMIT|CREATE|DELETE|DETACH|DROP|END|EXPLAIN|INSERT|PRAGMA"
    r"|REINDEX|RELEASE|REPLACE|ROLLBACK|SAVEPOINT|UPDATE|VACUUM)\b",
    re.IGNORECASE | re.ASCII,
)
_NOT_A_POSTGRES_QUERY = re.compile(
    r"(?:ABORT|CALL|CHECKPOINT|CLOSE|CLUSTER|COMMENT|COPY|DEALLOCATE|DECLARE|DISCARD|DO|EXECUTE"
    r"|FETCH|GRANT|IMPORT|LISTEN|LOAD|LOCK|MERGE|MOVE|NOTIFY|PREPARE|REASSIGN|REFRESH|RESET|REVOKE"
    rf"|SECURITY|SET|SHOW|START|TRUNCATE|UNLISTEN|ANALYSE)\b|{_NOT_A_QUERY.pattern}",
    re.IGNORECASE | re.ASCII,
)
_BEGINS_A_QUERY = re.compile(r"(?:SELECT|WITH)\s", re.IGNORECASE | re.ASCII)
_UNENCODABLE = re.compile("[\0\ud800-\udfff]")


def skip_filler(sql: str, start: int = 0) -> int:
    """The first position from `start` that is not space, a comment or a semicolon."""
    return _end_of(_FILLER, sql, start)


def single_query(sql: str, dialect: str = SQLITE) -> str:
    """The one statement in `sql`, without its semicolon. Raises QueryError (rejected)."""
    if ("\0" in sql or not sql.isascii()) and _UNENCODABLE.search(sql):
        raise QueryError(Status.REJECTED, "the text holds a NUL or a lone surrogate")
    code, not_a_query = sql, _NOT_A_QUERY
    if dialect == POSTGRES:
        if _BEGINS_A_QUERY.match(sql) and ";" not in sql:  # nearly always, and much faster
            return sql
        code, not_a_query = _as_sqlite_would_split(sql), _NOT_A_POSTGRES_QUERY
    start = skip_filler(code)
    if start == len(sql):
        raise QueryError(Status.REJECTED, "the text holds no statement")
    if keyword := not_a_query.match(code, start):
        raise QueryError(Status.REJECTED, f"{keyword[0].upper()} is not a read-only query")
    if ";" not in code:
        return sql[start:]
    end = statement_end(code, start)
    if skip_filler(code, end) < len(sql):
        raise QueryError(Status.REJECTED, "the text holds more than one statement")
    return sql[start:end]


def _as_sqlite_would_split(sql: str) -> str:
    """PostgreSQL's text, as long as it was, with nothing left that SQLite takes for a quote."""
    return postgres.masked(sql).replace("'", "_").replace("[", "_").replace("`", "_")


def first_statement(sql: str) -> str:
    """SQLite reads only this much of a stored CREATE statement, and so must we."""
    return sql[: statement_end(sql, 0)]


def statement_end(sql: str, start: int) -> int:
    """The position of the next semicolon outside quotes and comments, or else of the end."""
    return _end_of(_STATEMENT, sql, start)


def without_comments(sql: str, dialect: str = SQLITE) -> str:
    if dialect == POSTGRES:
        return postgres.without_comments(sql)
    return _QUOTED_OR_COMMENT.sub(lambda found: found[1] or " ", sql)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def quote_name(name: str, dialect: str = SQLITE) -> str:
    if dialect == POSTGRES:
        return postgres.spell_name(name)
    # Backticks, because a double-quoted name that does not exist turns into a string.
    return "`" + name.replace("`", "``") + "`"
