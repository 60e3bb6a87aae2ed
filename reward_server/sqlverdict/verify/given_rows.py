"""An item's `gold_rows` as a gold result.

JSON has no blobs, infinities or stray bytes, and its spellings of them are also valid text. So
they are never read back: the candidate's cells are spelt the same way before the comparison.
"""

import json
from collections.abc import Iterator

from sqlverdict.verify.failure import GivenRowsError, QueryError
from sqlverdict.verify.limits import Limits
from sqlverdict.verify.sandbox import Answer, Row, collect
from sqlverdict.verify.schema import as_json


def read_rows(text: str, limits: Limits) -> Answer:
    """From the JSON of `GoldItem.golds`. Raises GivenRowsError if no query could return them."""
    table = json.loads(text)
    width = len(table[0]) if table else 0
    for at, row in enumerate(table):
        if not row:
            raise GivenRowsError(f"gold_rows[{at}] has no cells; for no rows, give []")
        if len(row) != width:
            raise GivenRowsError(
                f"the rows differ in length: gold_rows[0] has {width}, gold_rows[{at}] {len(row)}"
            )
        if [] in row:
            raise GivenRowsError(
                f"gold_rows[{at}][{row.index([])}] is a list or an object; "
                "a cell is a number, text or null"
            )
    try:
        rows, size = collect(as_spelt_in_json(iter(table)), width, limits)
    except QueryError as error:
        raise GivenRowsError(f"gold_rows is too big: {error.detail}") from None
    return Answer([""] * width, rows, size, steps=0, cpu_s=0.0, read_clock=False)


def as_spelt_in_json(rows: Iterator[Row]) -> Iterator[Row]:
    return (tuple(map(as_json, row)) for row in rows)
