"""The requests that run queries, and their replies."""

from typing import Annotated, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)

from sqlverdict.protocol.items import (
    Cell,
    CompletionField,
    GoldItem,
    Item,
    StrictRequest,
    check_one_query,
)
from sqlverdict.verdict import DEFAULT_SCORES, TASK_FAULTS, CompareMode, Finding, Status

#: Requests that carry the same value here share one turn in the server's queue.
CLIENT_HEADER = "X-Sqlverdict-Client"

MOST_VARIANTS = 256

_COUNT_CUSTOMERS = "SELECT count(*) FROM customers"


class RewardOptions(StrictRequest):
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


class AuditRequest(StrictRequest):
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


class VariantRequest(StrictRequest):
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


class ExecuteRequest(StrictRequest):
    db_id: str
    sql: str | None = Field(None, description="A query, run as it is.")
    completion: CompletionField = None
    max_rows: int = Field(100, ge=0, le=1_000_000, strict=True)

    @model_validator(mode="after")
    def _has_one_query(self) -> Self:
        check_one_query(self.sql, self.completion)
        return self

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"db_id": "shop", "sql": _COUNT_CUSTOMERS, "max_rows": 10}]}
    )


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
