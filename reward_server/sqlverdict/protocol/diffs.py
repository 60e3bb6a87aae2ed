"""POST /diff: the two results of one item, with marks where they differ."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from sqlverdict.protocol.items import Cell, CompletionField, OnDatabase, settle_query
from sqlverdict.protocol.requests import MOST_VARIANTS
from sqlverdict.verdict import CompareMode

_LOW_STOCK = "SELECT name, stock FROM products WHERE stock"


class DiffRequest(OnDatabase):
    gold_sql: str
    sql: str | None = Field(None, description="The candidate, run as it is.")
    completion: CompletionField = None
    ordered: StrictBool | None = Field(None, description="As in the /reward item.")
    compare: CompareMode = Field(CompareMode.FAIR, description="As in the /reward request.")
    keep_distinct: StrictBool = Field(False, description="As in the /reward request.")
    counterexample: int | None = Field(
        None,
        ge=1,
        le=MOST_VARIANTS,
        strict=True,
        description="That of a coincidence, to compare on its variant and not on the database.",
    )

    url_options = ("compare", "keep_distinct")
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"db_id": "shop", "gold_sql": f"{_LOW_STOCK} < 2", "sql": f"{_LOW_STOCK} <= 2"}
            ]
        }
    )

    _has_one_query = model_validator(mode="after")(settle_query)


class DiffMark(BaseModel):
    kind: Literal["missing", "extra", "moved", "differs", "forgiven", "decides"]
    label: str = Field(description="A few words to show.")


class DiffText(BaseModel):
    """A value that is long, or that JSON cannot hold."""

    text: str | None = None
    literal: str | None = Field(None, description="A blob, an infinity or text that is not UTF-8.")
    before: int = Field(0, description="Characters or bytes left out in front.")
    after: int = Field(0, description="Characters or bytes left out behind.")


class DiffColumn(BaseModel):
    name: str
    mark: DiffMark | None
    differs: bool = Field(description="Whether a fault lies in this column, on either side.")


class DiffRow(BaseModel):
    number: int = Field(description="Its place in the result, from 1.")
    cells: list[Cell | DiffText]
    wrong: bool = Field(
        description="Whether it or one of its cells has a mark that is not forgiven."
    )
    mark: DiffMark | None
    cell_marks: list[DiffMark | None]


class DiffTable(BaseModel):
    name: str | None = Field(None, description="Only for a variant's table.")
    columns: list[DiffColumn]
    rows: list[DiffRow] = Field(
        description="The first 1,000 and the first 1,000 wrong, up to 1 MB."
    )
    row_count: int
    wrong_count: int
    truncated: bool = Field(description="Whether the query has more than `row_count` rows.")


class DiffResponse(BaseModel):
    gold: DiffTable | None = Field(description="Null if the candidate fails on the variant.")
    candidate: DiffTable | None = Field(description="Null if it has no result.")
    detail: str | None = Field(description="How they differ, or why the candidate has no result.")
    notes: list[str] = Field(description="What was forgiven and why, to show.")
    test_suite: str | None = Field(description="The suite's database, if they differ only there.")
    tables: list[DiffTable] = Field(description="With `counterexample`, the variant's tables.")
