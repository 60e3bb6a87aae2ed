"""A record's gold cell as queries or rows."""

import math
import re
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.items import Cell, as_cell
from sqlverdict.sql.statement import skip_filler, statement_end
from sqlverdict.tasks.columns import as_lists
from sqlverdict.tasks.formats.text import as_text, parsed_cell

Rows = tuple[tuple[Cell, ...], ...]

_READ = re.compile(r"(?:SELECT|WITH|VALUES)\b", re.IGNORECASE)
_SELECT_FROM = re.compile(r"\s*SELECT\s.*\sFROM\s", re.IGNORECASE | re.DOTALL)
_WRITE = re.compile(
    r"\s*(?:INSERT\s+INTO|UPDATE\s+\S+\s+SET|DELETE\s+FROM|CREATE|ALTER|DROP)\s", re.I
)
_ROWS_EXAMPLE = (
    'expected a JSON list of rows, such as [["Ada", 3], ["Bo", null]], or [[42]] for one value'
)


def is_query(value: object) -> bool:
    """Unlike "Select the oldest singer", or a class's name in `label`."""
    from sqlverdict.sql.extraction.bare_sql import has_english, is_sentence, starts_as_sql

    value = as_lists(parsed_cell(value))
    first = value[0] if isinstance(value, list) and value else value
    text = first.strip() if isinstance(first, str) else ""
    if not starts_as_sql(text):
        return text.startswith("```")
    return text[:4].isupper() or not (is_sentence(text) or has_english(text))


def holds_statement(reply: object) -> bool:
    """Unlike an answer in words or a number."""
    if not isinstance(reply, str):
        return is_query(reply)
    return bool(_SELECT_FROM.match(reply) or _WRITE.match(reply)) or is_query(_query_in(reply))


def read_queries(source: str, given: object, is_reply: bool) -> str | list[str] | None:
    """None where `given` is of another type."""
    if isinstance(given, str) and given[0].isalpha() and not is_reply:
        return given
    gold = parsed_cell(given)
    if is_reply and isinstance(gold, dict):
        gold = as_text(gold)  # a reply of {"sql": ...}
    if isinstance(gold, str) and gold.lstrip().startswith(("['", '["')):
        raise InputError(
            f'{source}: the list of queries is not JSON; write ["SELECT 1", "SELECT 2"]'
        )
    golds: list[Any] = gold if isinstance(gold, list) else [gold]
    if not golds or not all(isinstance(sql, str) for sql in golds):
        return None
    golds = [_query_in(sql) if is_reply or sql.lstrip().startswith("```") else sql for sql in golds]
    return golds if isinstance(gold, list) else golds[0]


def _query_in(reply: str) -> str:
    """A reply may have reasoning, a fence or a remark round its query. A bare one stays whole."""
    from sqlverdict.sql.extraction.bare_sql import (
        starts_as_sql,
        up_to_end_of_turn,
        without_closing_remark,
    )
    from sqlverdict.sql.extraction.extract import extract_sql

    if starts_as_sql(reply) and "```" not in reply:
        return without_closing_remark(up_to_end_of_turn(reply))
    return extract_sql(reply) or reply


def read_rows(source: str, column: str, given: object) -> list[list[Any]]:
    # A typed column holds rows of mixed values only as JSON text.
    rows = parsed_cell(given)
    if isinstance(rows, str):
        raise InputError(f"{source}: {column!r:.60} holds text that is not JSON; {_ROWS_EXAMPLE}")
    if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
        names = rows[0].keys()
        if all(row.keys() == names for row in rows):
            rows = [[row[name] for name in names] for row in rows]
    if isinstance(rows, list):
        rows = [row if isinstance(row, list) else as_lists(row) for row in rows]
        if all(isinstance(row, list) for row in rows):
            return rows
    raise InputError(f"{source}: `gold_rows` is {as_text(rows)[:60]}; {_ROWS_EXAMPLE}")


def read_cell(source: str, value: Any) -> Any:
    """As `/reward` reads it, in a form that JSON can hold. A list stays, as the task's fault."""
    try:
        cell = as_cell(value)
    except ValueError:
        raise _bad_cell(source, value) from None
    if isinstance(cell, float) and math.isinf(cell):
        return "Inf" if cell > 0 else "-Inf"
    return value if isinstance(cell, list) else cell


def check_rows(source: str, rows: Rows) -> None:
    """In a batch that is being paid, each of these is a `gold_error` of that task alone."""
    if not all(rows):
        raise InputError(f"{source}: `gold_rows` is {as_text(rows)[:60]}; {_ROWS_EXAMPLE}")
    if len(set(map(len, rows))) > 1:
        raise InputError(f"{source}: the rows of `gold_rows` differ in length; make them equal")
    for cell in (cell for row in rows for cell in row if not isinstance(cell, Cell)):
        raise _bad_cell(source, cell)


def _bad_cell(source: str, value: object) -> InputError:
    return InputError(
        f"{source}: `gold_rows` holds {str(value)[:60]}, which is not text, a number or null; "
        "write it as the query would return it"
    )


def alternatives(gold: str) -> tuple[str, ...]:
    """Queries with semicolons between them are each accepted, as in Defog's sql-eval."""
    queries, end = [], 0
    while ";" in gold and (start := skip_filler(gold, end)) < len(gold):
        end = statement_end(gold, start)
        queries.append(gold[start:end].strip())
    return (
        tuple(queries)
        if len(queries) > 1 and all(is_query(one) and _READ.match(one) for one in queries)
        else (gold,)
    )
