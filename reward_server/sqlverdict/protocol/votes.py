"""The request and the reply of `POST /vote`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from sqlverdict.protocol.items import (
    CompletionField,
    OnDatabase,
    StrictRequest,
    expecting,
    settle_query,
    text_of,
)
from sqlverdict.protocol.requests import MOST_VARIANTS, AnswerIn
from sqlverdict.verdict import CompareMode

_ITEM_FORM = 'an item is {"db_id": "shop", "candidates": ["SELECT 1", {"sql": "SELECT 2"}]}'
_CANDIDATE_FORMS = (
    'text, {"sql": "SELECT 1"}, or {"completion": ...} with text, chat messages or null'
)


class Candidate(StrictRequest):
    """One answer. It has either `sql` or `completion`. Plain text stands for a `completion`."""

    sql: str | None = Field(None, description="A query, run as it is.")
    completion: CompletionField = None

    _has_one_query = model_validator(mode="after")(settle_query)

    @model_validator(mode="before")
    @classmethod
    def _from_completion(cls, given: object) -> object:
        return {"completion": given} if isinstance(given, str | list | None) else given

    def text(self) -> str:
        return text_of(self.sql, self.completion)


class VoteItem(OnDatabase):
    """The answers to one question."""

    candidates: list[Annotated[Candidate, expecting(_CANDIDATE_FORMS)]] = Field(
        description=f"Each is {_CANDIDATE_FORMS}."
    )

    @model_validator(mode="before")
    @classmethod
    def _shows_its_form(cls, given: Any) -> Any:
        """The likeliest mistake is an item of /reward, of which pydantic would list each field."""
        if not isinstance(given, cls) and (problem := _problem_of(given)):
            raise ValueError(f"{problem}; {_ITEM_FORM}")
        return given


def _problem_of(item: object) -> str | None:
    if not isinstance(item, Mapping):
        return "expected an object"
    for name in item:
        if name in VoteRequest.url_options:
            return f"`{name}` belongs beside `items`"
        if name not in VoteItem.model_fields:
            return f"a vote takes no {str(name)[:40]!a}"
    if not isinstance(item.get("db_id"), str) and item.get("db_sql") is None:
        return "`db_id` must be the name of a database, or `db_sql` a script that makes one"
    return None if isinstance(item.get("candidates"), list | tuple) else "give a list of candidates"


class VoteRequest(StrictRequest):
    items: list[VoteItem] = Field(description="One for each question.")
    compare: CompareMode = Field(CompareMode.FAIR, description="When two results are the same.")
    variants: int = Field(
        0,
        ge=0,
        le=MOST_VARIANTS,
        strict=True,
        description="Generated databases on which the members of a group must agree too.",
    )
    keep_distinct: StrictBool = Field(False, description="In `spider` mode, keep DISTINCT.")
    answer_in: AnswerIn = Field(
        None, description="Take a completion's query from this tag or fence and nowhere else."
    )

    @model_validator(mode="before")
    @classmethod
    def _shows_its_form(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and isinstance(given.get("items"), Mapping | str | None):
            raise ValueError(f"`items` must be a list; {_ITEM_FORM}")
        return given

    url_options = ("compare", "variants", "keep_distinct", "answer_in")
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "items": [
                        {
                            "db_id": "shop",
                            "candidates": [
                                "SELECT count(*) FROM orders",
                                {"sql": "SELECT count(*) FROM customers"},
                                {"completion": "```sql\nSELECT count(id) FROM customers\n```"},
                            ],
                        }
                    ]
                }
            ]
        }
    )


class VoteGroup(BaseModel):
    """Candidates with the same result."""

    members: list[int] = Field(description="Their positions in `candidates`.")
    votes: int = Field(description="How many members it has.")
    best: int = Field(description="The member that wins if this group does.")
    row_count: int = Field(description="The rows that `best` returns.")
    kind: Literal["rows", "zero", "empty", "constant"] = Field(
        description="`zero` is one row of only 0, `empty` is no row or only NULL, and `constant` "
        "reads no table."
    )


class VoteCandidate(BaseModel):
    status: str = Field(
        description="`ok`, or no_sql, rejected, error, timeout or limit, or the item's own fault."
    )
    sql: str | None = Field(description="Its query, extracted if it is a completion.")
    detail: str | None = Field(description="Why it has no vote.")
    group: int | None = Field(description="Its group's position in `groups`, if it ran.")


class VoteResult(BaseModel):
    status: Literal["ok", "no_winner", "unknown_db", "database_error"]
    detail: str | None = Field(description="Why there is no winner, or why a larger group lost.")
    winner: int | None = Field(description="The winner's position in `candidates`.")
    sql: str | None = Field(description="The winner's query.")
    votes: int = Field(description="The size of the winner's group.")
    groups: list[VoteGroup] = Field(description="The best comes first.")
    candidates: list[VoteCandidate]


class VoteResponse(BaseModel):
    results: list[VoteResult]
