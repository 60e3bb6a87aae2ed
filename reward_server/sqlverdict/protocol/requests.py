"""The requests that run queries, and their replies."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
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
    OnDatabase,
    StrictRequest,
    expecting,
    settle_query,
)
from sqlverdict.protocol.scores import ScoreName, Scores, is_unchecked
from sqlverdict.verdict import TASK_FAULTS, Cause, CompareMode, Finding, Status

#: Requests that carry the same value here share one turn in the server's queue.
CLIENT_HEADER = "X-Sqlverdict-Client"

MOST_VARIANTS = 256

_COUNT_CUSTOMERS = "SELECT count(*) FROM customers"
_TASK = {"db_id": "shop", "gold_sql": _COUNT_CUSTOMERS}
_ANSWER_IN = r"^(<[A-Za-z][A-Za-z0-9_-]*>|```[A-Za-z][A-Za-z0-9_-]*)$"
_SCORE_NAMES = (
    f"unchecked or a status: {', '.join(one for one in Status if one not in TASK_FAULTS)}"
)


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


def _is_none(value: object) -> bool:
    return value is None


def check_answer_in(mark: str | None) -> str | None:
    if mark is not None and not re.fullmatch(_ANSWER_IN, mark):
        raise ValueError(
            f"expected a tag such as <answer> or a fence such as ```sql, not {mark[:40]!a}; the "
            "name is a letter, then letters, digits, _ or -. In a shell put it in single quotes, "
            "and in a URL write %3Canswer%3E or %60%60%60sql"
        )
    return mark


AnswerIn = Annotated[str | None, AfterValidator(check_answer_in)]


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
    scores: dict[
        Annotated[ScoreName, expecting(_SCORE_NAMES)],
        Annotated[float, Field(strict=True, ge=-1e9, le=1e9)],
    ] = Field(
        default_factory=dict,
        description="Rewards that replace the defaults, by status. `unchecked` is for a match "
        "that no variant could check, and by default is the match's.",
    )
    partial_credit: float = Field(
        0.0,
        ge=0,
        lt=1,
        strict=True,
        description="The most that a mismatch can earn, as a share of the way up to a match.",
    )
    keep_distinct: StrictBool = Field(False, description="In `spider` mode, keep DISTINCT.")
    answer_in: AnswerIn = Field(
        None,
        description="Take a completion's query from this tag or fence and nowhere else.",
        examples=["<answer>", "```sql"],
        json_schema_extra={"pattern": _ANSWER_IN},
        exclude_if=_is_none,  # A recipe is saved as TOML, which has no null.
    )

    @field_validator("scores")
    @classmethod
    def _task_faults_stay_null(cls, scores: dict[ScoreName, float]) -> dict[ScoreName, float]:
        if faults := sorted(TASK_FAULTS.intersection(scores)):
            raise ValueError(f"{faults[0]} is the task's fault and always null; remove it")
        return scores

    @model_validator(mode="after")
    def _credit_stays_below_a_match(self) -> Self:
        if self.partial_credit:
            scores = Scores(self.scores, self.partial_credit)
            if scores.mismatch >= scores.match:
                raise ValueError("partial_credit needs `scores` that pay a match above a mismatch")
        return self

    def warnings(self) -> list[str]:
        """How `scores` would rank a worse answer above a better one."""
        if not self.scores:
            return []
        return list(Scores(self.scores, self.partial_credit).inversions(variants=self.variants > 0))

    def for_reward(self) -> dict[str, Any]:
        """As keywords of `Client.reward`."""
        return {name: getattr(self, name) for name in RewardOptions.model_fields}


class RewardRequest(RewardOptions):
    items: list[Item]
    explain: StrictBool = Field(
        False,
        description="Add `cause` and `variant_results` to each result.",
        exclude_if=lambda explain: not explain,  # An older server would refuse the field.
    )

    url_options = (*RewardOptions.model_fields, "explain")

    model_config = _example(
        items=[
            _TASK | {"sql": "SELECT count(id) FROM customers"},
            _TASK | {"completion": "I cannot tell."},
        ],
        scores={"mismatch": 0.1},
    )


class VariantResults(BaseModel):
    """What each query gave on a counterexample, as text to show."""

    gold: str
    candidate: str


class Result(BaseModel):
    status: Status
    reward: float | None = Field(description="Null when the task is at fault.")
    sql: str | None = Field(description="The query that was judged.")
    detail: str | None = Field(description="Why it is not a match, or was not checked.")
    variants_checked: int | None = Field(
        None, description="On how many variants it ran. Only where they were asked for or needed."
    )
    counterexample: int | None = Field(
        None, description="For a coincidence, the variant's number, which POST /variant takes."
    )
    cause: Cause | None = Field(
        None, description="With `explain`, the reason as a code.", exclude_if=_is_none
    )
    variant_results: VariantResults | None = Field(
        None, description="With `explain`, for a coincidence on a variant.", exclude_if=_is_none
    )

    @property
    def is_unchecked(self) -> bool:
        """A match that was to be checked on variants, and could not be. `detail` says why."""
        return is_unchecked(vars(self))


class RewardResponse(BaseModel):
    rewards: list[float | None]
    results: list[Result]
    warnings: list[str] = Field(
        default_factory=list,
        description="Only where `scores` pay a worse answer more than a better one.",
        exclude_if=lambda warnings: not warnings,
    )


class AuditRequest(StrictRequest):
    items: list[GoldItem]
    slow_s: float = Field(
        10.0, gt=0, le=1e6, strict=True, description="CPU seconds allowed to a gold query."
    )
    variants: int = Field(
        0, ge=0, le=MOST_VARIANTS, strict=True, description="As rewards will use; see /reward."
    )

    url_options = ("slow_s", "variants")
    model_config = _example(items=[_TASK])


class AuditResponse(BaseModel):
    findings: list[dict[Finding, str]] = Field(description="Per item: each finding and its detail.")


class VariantRequest(OnDatabase):
    gold_sql: str
    number: int = Field(1, ge=1, le=MOST_VARIANTS, strict=True, description="A `counterexample`.")
    compare: CompareMode = Field(CompareMode.FAIR, description="As in the /reward request.")
    keep_distinct: StrictBool = Field(False, description="As in the /reward request.")

    url_options = ("number", "compare", "keep_distinct")
    model_config = _example(**_TASK, number=1)


class ExecuteItem(OnDatabase):
    """One query to run. It has either `sql` or `completion`."""

    sql: str | None = Field(None, description="A query, run as it is.")
    completion: CompletionField = None

    _has_one_query = model_validator(mode="after")(settle_query)


class ExecuteOptions(StrictRequest):
    max_rows: int = Field(100, ge=0, le=1_000_000, strict=True, description="Rows of each query.")
    max_cell_chars: int | None = Field(
        None,
        ge=1,
        le=1_000_000_000,
        strict=True,
        description="Cut longer text to this many characters, and blobs to this many bytes.",
    )

    url_options = ("max_rows", "max_cell_chars")


class ExecuteRequest(ExecuteOptions, ExecuteItem):
    model_config = _example(db_id="shop", sql=_COUNT_CUSTOMERS, max_rows=10)


class ExecuteBatchRequest(ExecuteOptions):
    items: list[ExecuteItem]

    model_config = _example(items=[{"db_id": "shop", "sql": _COUNT_CUSTOMERS}], max_rows=10)


class ExecuteResponse(BaseModel):
    status: str = Field(
        description="`ok`, or no_sql, rejected, error, timeout or limit. In a batch also "
        "unknown_db, and gold_error for a database that cannot be read."
    )
    sql: str | None = Field(
        None,
        description="For a `completion`, the query that was extracted.",
        exclude_if=_is_none,
    )
    detail: str | None = None
    columns: list[str] = []
    rows: list[list[Cell]] = []
    truncated: bool = Field(False, description="Whether there were more than `max_rows` rows.")
    crowded_out: bool = Field(
        False,
        description="A `limit` that is due to the size of the whole batch. Send the item again.",
        exclude_if=lambda crowded_out: not crowded_out,
    )


class ExecuteBatchResponse(BaseModel):
    results: list[ExecuteResponse]
