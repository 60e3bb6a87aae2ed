"""What a database gave: a query's rows, the reason why it has none, or a table's description."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from sqlverdict.verdict import Cause, Status

OUT_OF_TIME = "over its budget of CPU time"
#: Sample values of a column, unless more or fewer are asked for.
DEFAULT_SAMPLES = 3

Row = tuple[Any, ...]
#: Chooses which rows to keep and when to stop fetching.
RowFilter = Callable[[Iterator[Row]], Iterable[Row]]


@dataclass(slots=True)
class Answer:
    """What a query returned and what it cost."""

    columns: list[str]
    rows: list[Row]
    size_bytes: int = 0
    steps: int = 0
    cpu_s: float = 0.0
    read_clock: bool = False

    @property
    def width(self) -> int:
        return len(self.columns)


class Column(TypedDict):
    name: str
    type: str
    primary_key: bool
    not_null: bool
    samples: list[Any]


class ForeignKey(TypedDict):
    columns: list[str]
    table: str
    references: list[str]


class Table(TypedDict):
    """The plain form of the protocol's model, since a worker starts faster without pydantic."""

    name: str
    kind: str
    sql: str
    columns: list[Column]
    foreign_keys: list[ForeignKey]


class QueryError(Exception):
    def __init__(self, status: Status, detail: str, cause: Cause | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.cause = Cause.BUDGET if status is Status.TIMEOUT else cause


class GivenRowsError(Exception):
    """An item's `gold_rows` are not a table that a query could return."""


def describe_gold_failure(status: Status, detail: str) -> str:
    verb = {Status.TIMEOUT: "is too slow", Status.LIMIT: "is too big"}.get(status, "fails")
    return f"the gold query {verb}: {detail}"


def describe_script_failure(detail: str) -> str:
    return f"db_sql cannot be built: {detail}"


def says_something(rows: Iterable[Row], aggregates: bool = True) -> bool:
    """No rows, NULL and a count of 0 are what any wrong query returns. A stored 0 is not."""
    return any(cell is not None and (cell != 0 or not aggregates) for row in rows for cell in row)


def printable(text: str) -> str:
    """Lone surrogates replaced, since most JSON readers refuse a whole reply for one."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def as_json(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, float) and math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    return value
