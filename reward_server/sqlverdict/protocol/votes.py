"""The request and the reply of `POST /vote`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from sqlverdict.protocol.items import (
    CompletionField,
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


class VoteItem(StrictRequest):
    """The answers to one question."""

    db_id: str = Field(description="A name from GET /databases.")
    candidates: list[Annotated[Candidate, expecting(_CANDIDATE_FORMS)]] = Field(
        description=f"Each is {_CANDIDATE_FORMS}."
    )

    @model_validator(mode="before")
    @classmethod
    def _shows_its_form(cls, given: Any) -> Any:
        """The likeliest mistake is an item of /reward, of which pydantic would list each field."""
        if not isinstance(given, dict):
            return given if isinstance(given, cls) else _refuse("expected an object")
        for name in given.keys() - cls.model_fields.keys():
            _refuse(f"{str(name)[:40]!a} is no field of a vote, which needs no gold")
        if not isinstance(given.get("db_id"), str):
            _refuse("`db_id` must be the name of a database")
        if not isinstance(given.get("candidates"), list | tuple):
            _refuse("`candidates` must be a list")
        return given


def _refuse(problem: str) -> None:
    raise ValueError(f"{problem}; {_ITEM_FORM}")


class VoteRequest(StrictRequest):
    items: list[VoteItem]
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
        description="`zero` is one row of 0, `empty` is no row or only NULL, and `constant` "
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
