"""Why a query gave no rows to compare."""

import math
from dataclasses import dataclass
from typing import Any

from sqlverdict.verdict import Status

OUT_OF_TIME = "over its budget of CPU time"

Row = tuple[Any, ...]


class QueryError(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail


class GivenRowsError(Exception):
    """An item's `gold_rows` are not a table that a query could return."""


def describe_gold_failure(status: Status, detail: str) -> str:
    verb = {Status.TIMEOUT: "is too slow", Status.LIMIT: "is too big"}.get(status, "fails")
    return f"the gold query {verb}: {detail}"


def printable(text: str) -> str:
    """Lone surrogates replaced, since most JSON readers refuse a whole reply for one."""
    return text if text.isascii() else text.encode(errors="replace").decode()


@dataclass(slots=True)
class Answer:
    """What a query returned and what it cost."""

    columns: list[str]
    rows: list[Row]
    size_bytes: int
    steps: int
    cpu_s: float
    read_clock: bool

    @property
    def width(self) -> int:
        return len(self.columns)


def as_json(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, float) and math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    return value
