"""A record's answer: its accepted queries, or its rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.items import Cell, as_cell
from sqlverdict.tasks.columns import how_to_map, what_it_has
from sqlverdict.tasks.records import Rows
from sqlverdict.tasks.text import as_text, parsed_cell


def read_gold(
    source: str, fields: Mapping[str, Any], record: Mapping[str, Any]
) -> tuple[tuple[str, ...], Rows | None]:
    """`fields` are the record's values, as `Columns.pick` gives them."""
    gold = parsed_cell(fields.get("gold_sql"))
    if not gold and fields.get("gold_rows", "") != "":
        return (), _rows(source, parsed_cell(fields["gold_rows"]))
    is_reply = not gold and "output" in fields
    if is_reply:
        gold = parsed_cell(fields["output"])
        gold = as_text(gold) if isinstance(gold, dict) else gold  # a reply of {"sql": ...}
    if isinstance(gold, str) and gold.lstrip().startswith(("['", '["')):
        raise InputError(
            f'{source}: the list of queries is not JSON; write ["SELECT 1", "SELECT 2"]'
        )
    golds: list[Any] = gold if isinstance(gold, list) else [gold]
    if not golds or not all(isinstance(sql, str) for sql in golds):
        raise InputError(
            f"{source}: expected a query or a list of queries in `gold_sql`, `query`, `sql` or "
            f"`output`, or rows in `gold_rows`; {what_it_has(record)}; "
            f"fill it in, or {how_to_map('gold_sql')}"
        )
    return tuple(
        _query_in(s) if is_reply or s.lstrip().startswith("```") else s for s in golds
    ), None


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


def _rows(source: str, rows: object) -> Rows:
    if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
        names = rows[0].keys()
        if all(row.keys() == names for row in rows):
            rows = [[row[name] for name in names] for row in rows]
    if not isinstance(rows, list) or not all(isinstance(row, list) and row for row in rows):
        raise InputError(
            f"{source}: `gold_rows` is {as_text(rows)[:60]}; expected a JSON list of rows, "
            'such as [["Ada", 3], ["Bo", null]], or [[42]] for one value'
        )
    if len(set(map(len, rows))) > 1:
        raise InputError(f"{source}: the rows of `gold_rows` differ in length; make them equal")
    return tuple(tuple(_cell(source, value) for value in row) for row in rows)


def _cell(source: str, value: object) -> Cell:
    """As `/reward` reads it, in a form that JSON can hold."""
    with suppress(ValueError):
        cell = as_cell(value)
        if isinstance(cell, float) and math.isinf(cell):
            return "Inf" if cell > 0 else "-Inf"
        if not isinstance(cell, list):
            return cell
    raise InputError(
        f"{source}: `gold_rows` holds {str(value)[:60]}, which is not text, a number or null; "
        "write it as the query would return it"
    )
