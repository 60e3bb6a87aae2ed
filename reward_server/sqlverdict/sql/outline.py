"""What a gold says about order and cuts, also through the queries that wrap the one that sorts.

A wrapper reads one subquery, CTE or view, and may choose columns, filter and cut. It does not join,
group, aggregate, remove duplicates or use a window.

sqlglot's tokens are used and not its tree: the pieces stay the gold's own text, so a query built
from them means to the engine exactly what the gold means.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from sqlverdict.sql import postgres, statement
from sqlverdict.sql.clauses import Cut, outermost, split_cut, tokenize
from sqlverdict.sql.statement import POSTGRES, SQLITE

COMPOUNDS = frozenset({TokenType.UNION, TokenType.INTERSECT, TokenType.EXCEPT})
BODIES = frozenset({TokenType.SELECT, TokenType.VALUES})

_DEEPEST = 32
_SORTS_OR_CUTS = re.compile("order|limit|offset|fetch", re.IGNORECASE)
_NOT_IN_A_WRAPPER = COMPOUNDS | {TokenType.GROUP_BY, TokenType.HAVING, TokenType.JOIN}
# Those of one argument. With more, min and max are not aggregates.
_EXTREMES = frozenset({"min", "max"})
_AGGREGATES = frozenset(
    {"avg", "count", "group_concat", "string_agg", "sum", "total"}
    | {"median", "percentile", "percentile_cont", "percentile_disc"}
    | {f"{json}_group_{shape}" for json in ("json", "jsonb") for shape in ("array", "object")}
    | {"array_agg", "json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg", "mode", "corr"}
    | {"bool_and", "bool_or", "every", "stddev", "stddev_pop", "stddev_samp"}
    | {"variance", "var_pop", "var_samp"}
)


def _from_keyword(kinds: Sequence[TokenType]) -> int | None:
    """Where the FROM clause begins. The word also ends IS DISTINCT FROM."""
    for at in range(1, len(kinds)):
        if kinds[at] == TokenType.FROM and kinds[at - 1] != TokenType.DISTINCT:
            return at
    return None


class NamedQuery(NamedTuple):
    """A view or a CTE."""

    #: Its list of column names with the parentheses, or nothing.
    columns: str
    body: str


#: By name, in lower case.
NamedQueries = Mapping[str, NamedQuery]


def view_of(create: str) -> NamedQuery:
    sql = statement.without_comments(statement.first_statement(create))
    outer = outermost(tokenize(sql))
    keyword = next(token for token in outer if token.token_type == TokenType.ALIAS)
    opening = next((token for token in outer if token.token_type == TokenType.L_PAREN), keyword)
    return NamedQuery(sql[opening.start : keyword.start], sql[keyword.end + 1 :])


class _Wrapper(NamedTuple):
    ctes: str
    #: From SELECT up to FROM.
    select: str
    #: The names that the CTE or view gives to its columns.
    columns: str
    #: The source's alias, and the WHERE clause.
    rest: str

    def around(self, inner: str, more_columns: str = "") -> str:
        if self.columns:
            inner = (
                f"WITH sqlverdict_named{self.columns} AS ({inner}) SELECT * FROM sqlverdict_named"
            )
        return f"{self.ctes} {self.select}{more_columns} FROM ({inner}) {self.rest}"


@dataclass(frozen=True)
class Wrapped:
    """A CTE or view is copied to where it is read, so that its other readers see no change."""

    #: The sorted query, up to its LIMIT.
    core: str
    #: From the inside out. The core has the first cut, and each wrapper one more.
    wrappers: tuple[_Wrapper, ...]
    cuts: tuple[Cut, ...]

    def uncut(self, more_keys: str = "", *, wide: bool = False) -> str:
        """Without any LIMIT. If `wide`, each row ends with the core's own columns."""
        sql = self.core + more_keys
        for wrapper in self.wrappers:
            sql = wrapper.around(sql, ", *" if wide else "")
        return sql

    def first_core_row(self) -> str:
        sql = self.core
        for wrapper in self.wrappers:
            sql = f"{wrapper.ctes} SELECT * FROM ({sql}) AS sqlverdict_rows"
        return f"{sql} LIMIT 1"

    def offset_query(self) -> str | None:
        """A query for how many of the uncut rows come before gold's first."""
        counts = []
        for level, cut in enumerate(self.cuts):
            if cut.skipped:
                # The rows that this OFFSET skips, and that no filter above it would have dropped.
                clauses = [below.clause for below in self.cuts[:level]]
                clauses += [f"LIMIT {cut.skipped}"]
                clauses += [""] * (len(self.wrappers) - level)
                sql = f"{self.core} {clauses[0]}"
                for wrapper, clause in zip(self.wrappers, clauses[1:], strict=True):
                    sql = f"{wrapper.around(sql)} {clause}"
                counts.append(f"(SELECT count(*) FROM ({sql}) AS sqlverdict_rows)")
        return f"SELECT {' + '.join(counts)}" if counts else None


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
    dialect: str = SQLITE


def _through_wrappers(sql: str, views: NamedQueries, dialect: str) -> Outline | None:
    """For a query with no ORDER BY of its own and no comments. Raises SqlglotError."""
    wrappers: list[_Wrapper] = []
    cuts: list[Cut] = []
    named = dict(views)
    for _ in range(_DEEPEST):
        every_token = tokenize(sql, dialect)
        outer = outermost(every_token)
        kinds = [token.token_type for token in outer]
        if BODIES.isdisjoint(kinds):
            if kinds != [TokenType.L_PAREN, TokenType.R_PAREN]:
                return None
            sql = _inside(sql, outer, 0)
            continue
        uncut, cut = split_cut(sql, outer, dialect)
        cuts.insert(0, cut)
        if TokenType.ORDER_BY in kinds:
            wrapped = Wrapped(uncut, tuple(wrappers), tuple(cuts))
            return Outline(
                ordered=True,
                uncut=wrapped.uncut(),
                limited=any(one.clause for one in cuts),
                offset_query=wrapped.offset_query(),
                compound=not COMPOUNDS.isdisjoint(kinds),
                wrapped=wrapped,
                dialect=dialect,
            )
        outer = [token for token in outer if token.start < len(uncut)]
        found = _take_off(uncut, every_token, outer, named, dialect)
        if found is None:
            return None
        wrappers.insert(0, found[0])
        sql = found[1]
    return None


def _take_off(
    sql: str,
    every_token: Sequence[Token],
    outer: Sequence[Token],
    named: dict[str, NamedQuery],
    dialect: str,
) -> tuple[_Wrapper, str] | None:
    """The wrapper and the query that it reads. Its CTEs are added to `named`."""
    kinds = [token.token_type for token in outer]
    source = _from_keyword(kinds)
    if source is None or not _NOT_IN_A_WRAPPER.isdisjoint(kinds) or TokenType.SELECT not in kinds:
        return None
    select = kinds.index(TokenType.SELECT)
    where = kinds.index(TokenType.WHERE) if TokenType.WHERE in kinds else len(kinds)
    if kinds[select + 1] == TokenType.DISTINCT or TokenType.COMMA in kinds[source:where]:
        return None
    begin, end = outer[select].start, outer[source].start
    if _combines_rows([token for token in every_token if begin < token.start < end]):
        return None
    named |= _ctes(sql, outer[:select])

    last = source + 1
    if kinds[last] == TokenType.L_PAREN:
        read = NamedQuery("", _inside(sql, outer, last))
        last += 1
        alias = "sqlverdict_rows" if last + 1 == where else ""  # PostgreSQL 15 insists on one
    else:
        last += 2 * (kinds[last + 1 : last + 2] == [TokenType.DOT])
        name = outer[last].text
        if name.lower() not in named:
            return None
        read = named.pop(name.lower())
        # The ORDER BY of a recursive CTE steers the recursion and sorts nothing.
        if _is_recursive(name, read, dialect):
            return None
        alias = sql[outer[last].start : outer[last].end + 1] if last + 1 == where else ""
    rest = f"{alias} {sql[outer[last].end + 1 :]}"
    return _Wrapper(sql[:begin], sql[begin:end], read.columns, rest), read.body


def _inside(sql: str, outer: Sequence[Token], opening: int) -> str:
    return sql[outer[opening].end + 1 : outer[opening + 1].start]


def _ctes(sql: str, clause: Sequence[Token]) -> dict[str, NamedQuery]:
    """From the outermost tokens of a WITH clause."""
    found = {}
    name, columns, is_body = "", "", False
    for at, token in enumerate(clause):
        kind = token.token_type
        if kind in (TokenType.WITH, TokenType.RECURSIVE, TokenType.COMMA):
            name, columns, is_body = clause[at + 1].text.lower(), "", False
        elif kind == TokenType.ALIAS:
            is_body = True
        elif kind == TokenType.L_PAREN and is_body:
            found[name] = NamedQuery(columns, _inside(sql, clause, at))
        elif kind == TokenType.L_PAREN:
            columns = f"({_inside(sql, clause, at)})"
    return found


def _is_recursive(name: str, query: NamedQuery, dialect: str) -> bool:
    outer = outermost(tokenize(query.body, dialect))
    is_compound = any(token.token_type in COMPOUNDS for token in outer)
    in_from = False
    for token in outer:
        if token.token_type in (TokenType.FROM, TokenType.SELECT, TokenType.ORDER_BY):
            in_from = token.token_type == TokenType.FROM
        elif is_compound and in_from and token.text.lower() == name.lower():
            return True
    return False


def _combines_rows(columns: Sequence[Token]) -> bool:
    """Whether a list of columns has an aggregate or a window outside its subqueries."""
    open_calls: list[str] = []
    for at, token in enumerate(columns):
        kind = token.token_type
        in_subquery = "select" in open_calls
        if kind == TokenType.L_PAREN:
            open_calls.append(columns[at - 1].text.lower() if at else "")
        elif kind == TokenType.R_PAREN:
            if open_calls.pop() in _AGGREGATES | _EXTREMES and not in_subquery:
                return True
        elif kind in BODIES:
            open_calls[-1] = "select"
        elif kind == TokenType.COMMA and open_calls and open_calls[-1] in _EXTREMES:
            open_calls[-1] = ""
        elif kind == TokenType.OVER and not in_subquery:
            return True
    return False


@lru_cache(maxsize=2048)
def outline_of(gold: str, dialect: str = SQLITE) -> Outline:
    return outline_through(gold, {}, dialect)


def outline_through(gold: str, views: NamedQueries, dialect: str = SQLITE) -> Outline:
    sql = statement.without_comments(statement.single_query(gold, dialect), dialect)
    if dialect == POSTGRES and not views and not _SORTS_OR_CUTS.search(sql):
        return Outline(False, sql, dialect=dialect)  # its tokens cost more than running it
    try:
        every_token = tokenize(sql, dialect)
    except SqlglotError:
        return Outline(_has_outer_order_by(postgres.masked(sql) if dialect == POSTGRES else sql))
    tokens = outermost(every_token)
    kinds = [token.token_type for token in tokens]
    ordered = TokenType.ORDER_BY in kinds
    compound = not COMPOUNDS.isdisjoint(kinds)
    if TokenType.SELECT not in kinds and dialect == SQLITE:
        return Outline(ordered)
    sorts = [token.start for token in every_token if token.token_type == TokenType.ORDER_BY]
    # IndexError is for text that the engine would refuse too.
    with contextlib.suppress(SqlglotError, IndexError):
        if not ordered and (sorts or views) and (outline := _through_wrappers(sql, views, dialect)):
            return outline

    columns_end = None
    source = _from_keyword(kinds) if TokenType.SELECT in kinds else None
    if source and not compound and kinds[kinds.index(TokenType.SELECT) + 1] != TokenType.DISTINCT:
        columns_end = tokens[source].start
    uncut, (limit, skipped) = split_cut(sql, tokens, dialect)
    if not limit:
        return Outline(ordered, sql, columns_end=columns_end, compound=compound, dialect=dialect)

    ctes = sql[: next((token.start for token in tokens if token.token_type in BODIES), 0)]
    where = next((token.start for token in tokens if token.token_type == TokenType.WHERE), None)
    return Outline(
        ordered,
        uncut,
        limited=True,
        offset_query=skipped and f"{ctes} SELECT {skipped}",
        columns_end=columns_end,
        compound=compound,
        inherits_order=not ordered and any(start < (where or len(uncut)) for start in sorts),
        dialect=dialect,
    )


def _has_outer_order_by(sql: str) -> bool:
    depth = 0
    for found in re.finditer(rf"{statement.QUOTED}|[()]|(\border\s+by\b)", sql, re.IGNORECASE):
        depth += (found[0] == "(") - (found[0] == ")")
        if found[1] and depth == 0:
            return True
    return False
