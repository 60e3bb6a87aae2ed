"""The JSON that travels between client and server."""

import json
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from sqlverdict.verdict import DEFAULT_SCORES, TASK_FAULTS, CompareMode, Finding, Status

#: Requests that carry the same value here share one turn in the server's queue.
CLIENT_HEADER = "X-Sqlverdict-Client"

MOST_VARIANTS = 256

_COUNT_CUSTOMERS = "SELECT count(*) FROM customers"
_PROBLEMS_SHOWN = 5


def _expecting(description: str) -> WrapValidator:
    """Report a bad union once, in words, instead of once per member."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"expected {description}") from None

    return WrapValidator(validate)


class _Request(BaseModel):
    # A misspelt field would otherwise change rewards without a word.
    model_config = ConfigDict(extra="forbid")


class ContentPart(BaseModel):
    type: str = "text"
    text: str | None = None


class Message(BaseModel):
    """A chat message. Fields that are not named here are ignored."""

    role: str = "assistant"
    content: str | list[ContentPart] | None = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text or "" for part in self.content if part.type.endswith("text"))
        return self.content or ""


_Completion = Annotated[
    str | list[Message] | None,
    _expecting("text, or a list of {role, content} messages"),
    Field(description="Model text or chat messages; the SQL is extracted."),
]


def text_of(sql: str | None, completion: str | list[Message] | None) -> str:
    """The query, the completion's text, or the text of its last assistant message."""
    if sql is not None:
        return sql
    if isinstance(completion, list):
        replies = [message for message in completion if message.role == "assistant"]
        return replies[-1].text() if replies else ""
    return completion or ""


def _as_cell(value: object) -> object:
    """As SQLite would hold it."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | Integral):
        whole = int(value)
        return whole if -(2**63) <= whole < 2**63 else float(Decimal(whole))
    if isinstance(value, float | Decimal | Real):
        return None if math.isnan(value) else float(value)
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, list | tuple | dict):
        return []  # one item's fault, which the worker reports
    raise ValueError("not a cell")


_GivenRows = Annotated[
    list[Annotated[list[Any], AfterValidator(lambda row: list(map(_as_cell, row)))]] | None,
    _expecting('a list of rows, each a list of numbers, text or null, such as [["Ada", 3]]'),
]


class GoldItem(_Request):
    """A task's answer. It has either `gold_sql` or `gold_rows`."""

    db_id: str = Field(description="A name from GET /databases.")
    gold_sql: Annotated[
        str | Annotated[list[str], Field(min_length=1)] | None,
        _expecting("a query, or a list of at least one query"),
    ] = Field(None, description="The right query, or a list of accepted queries.")
    gold_rows: _GivenRows = Field(
        None, description="In place of `gold_sql`: the right rows, as POST /execute gives them."
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.gold_sql is None) == (self.gold_rows is None):
            raise self._not_one_gold()
        return self

    def _not_one_gold(self) -> Exception:
        if self.gold_sql is not None:
            return ValueError("give exactly one of `gold_sql` and `gold_rows`")
        missing = PydanticCustomError("missing", "Field required, or `gold_rows` in its place")
        return ValidationError.from_exception_data(
            type(self).__name__, [{"type": missing, "loc": ("gold_sql",), "input": None}]
        )

    def golds(self) -> tuple[str, ...] | str:
        """The accepted queries, or else the rows as JSON."""
        if self.gold_sql is None:
            return json.dumps(self.gold_rows, ensure_ascii=False, separators=(",", ":"))
        return (self.gold_sql,) if isinstance(self.gold_sql, str) else tuple(self.gold_sql)


class Item(GoldItem):
    """One candidate to judge. It has either `sql` or `completion`."""

    sql: str | None = Field(None, description="A query, run as it is.")
    completion: _Completion = None
    ordered: StrictBool | None = Field(
        None,
        description="Whether row order counts. By default `gold_sql` decides; `gold_rows` says no.",
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.gold_sql is None) == (self.gold_rows is None):
            raise self._not_one_gold()
        if (self.sql is None) == (self.completion is None):
            raise ValueError("give exactly one of `sql` and `completion`")
        return self

    def candidate(self) -> str:
        return self.sql or text_of(self.sql, self.completion)


class RewardOptions(_Request):
    """How a batch is judged and paid."""

    compare: CompareMode = Field(CompareMode.FAIR, description="The comparison rule.")
    variants: int = Field(
        0,
        ge=0,
        le=MOST_VARIANTS,
        strict=True,
        description="Generated databases to check a match on.",
    )
    scores: dict[Status, Annotated[float, Field(strict=True, ge=-1e9, le=1e9)]] = Field(
        default_factory=dict, description="Rewards that replace the defaults, by status."
    )
    partial_credit: float = Field(
        0.0,
        ge=0,
        lt=1,
        strict=True,
        description="The most that a mismatch can earn, as a share of the way up to a match.",
    )
    keep_distinct: StrictBool = Field(False, description="In `spider` mode, keep DISTINCT.")

    @field_validator("scores")
    @classmethod
    def _task_faults_stay_null(cls, scores: dict[Status, float]) -> dict[Status, float]:
        if faults := sorted(TASK_FAULTS.intersection(scores)):
            raise ValueError(f"{faults[0]} is the task's fault and always null; remove it")
        return scores

    @model_validator(mode="after")
    def _credit_stays_below_a_match(self) -> Self:
        if self.partial_credit:
            scores = DEFAULT_SCORES | self.scores
            if scores[Status.MISMATCH] >= scores[Status.MATCH]:
                raise ValueError("partial_credit needs `scores` that pay a match above a mismatch")
        return self


class RewardRequest(RewardOptions):
    items: list[Item]

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "items": [
                        {"db_id": "shop", "gold_sql": _COUNT_CUSTOMERS, **candidate}
                        for candidate in (
                            {"sql": "SELECT count(id) FROM customers"},
                            {"completion": "I cannot tell."},
                        )
                    ],
                    "scores": {"mismatch": 0.1},
                }
            ]
        }
    )


class Result(BaseModel):
    status: Status
    reward: float | None = Field(description="Null when the task is at fault.")
    sql: str | None = Field(description="The query that was judged.")
    detail: str | None = Field(description="Why it is not a match, or was not checked.")
    variants_checked: int | None = Field(
        None, description="On how many variants it ran. Only where `variants` was asked for."
    )
    counterexample: int | None = Field(
        None, description="For a coincidence, the variant's number, which POST /variant takes."
    )


class RewardResponse(BaseModel):
    rewards: list[float | None]
    results: list[Result]


class AuditRequest(_Request):
    items: list[GoldItem]
    slow_s: float = Field(
        10.0, gt=0, le=1e6, strict=True, description="CPU seconds that make a gold too slow."
    )
    variants: int = Field(
        0, ge=0, le=MOST_VARIANTS, strict=True, description="As rewards will use; see /reward."
    )

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"items": [{"db_id": "shop", "gold_sql": _COUNT_CUSTOMERS}]}]
        }
    )


class AuditResponse(BaseModel):
    findings: list[dict[Finding, str]] = Field(description="Per item: each finding and its detail.")


class VariantRequest(_Request):
    db_id: str
    gold_sql: str
    number: int = Field(1, ge=1, le=MOST_VARIANTS, strict=True, description="A `counterexample`.")
    compare: CompareMode = Field(CompareMode.FAIR, description="As in the /reward request.")
    keep_distinct: StrictBool = Field(False, description="As in the /reward request.")

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"db_id": "shop", "gold_sql": _COUNT_CUSTOMERS, "number": 1}]
        }
    )


class ExecuteRequest(_Request):
    db_id: str
    sql: str | None = Field(None, description="A query, run as it is.")
    completion: _Completion = None
    max_rows: int = Field(100, ge=0, le=1_000_000, strict=True)

    @model_validator(mode="after")
    def _has_one_query(self) -> Self:
        if (self.sql is None) == (self.completion is None):
            raise ValueError("give exactly one of `sql` and `completion`")
        return self

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"db_id": "shop", "sql": _COUNT_CUSTOMERS, "max_rows": 10}]}
    )


#: Blobs travel as `x'00ff'` and infinities as `Inf` or `-Inf`, since JSON has neither.
Cell = int | float | str | None


class ExecuteResponse(BaseModel):
    status: str = Field(description="`ok`, or no_sql, rejected, error, timeout or limit.")
    sql: str | None = Field(
        None,
        description="For a `completion`, the query that was extracted.",
        exclude_if=lambda sql: sql is None,
    )
    detail: str | None = None
    columns: list[str] = []
    rows: list[list[Cell]] = []
    truncated: bool = Field(False, description="Whether there were more than `max_rows` rows.")


class DatabaseList(BaseModel):
    databases: list[str]


class Column(BaseModel):
    name: str
    type: str = Field(description="As declared; may be empty.")
    primary_key: bool
    not_null: bool
    samples: list[Cell] = Field(description="A few distinct short values from the first rows.")


class ForeignKey(BaseModel):
    columns: list[str]
    table: str
    references: list[str]


class Table(BaseModel):
    name: str
    kind: str = Field(description="table, view or virtual.")
    sql: str = Field(description="The CREATE statement as stored.")
    columns: list[Column]
    foreign_keys: list[ForeignKey]


class DatabaseSchema(BaseModel):
    db_id: str
    tables: list[Table]


def describe_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors on one line, such as `items[3].gold_sql: Field required`."""
    lines = []
    for problem in problems:
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{place.removeprefix('.')}: {message}" if place else message)
    hidden = len(lines) - _PROBLEMS_SHOWN
    return "; ".join(lines[:_PROBLEMS_SHOWN]) + (f"; and {hidden} more" if hidden > 0 else "")
