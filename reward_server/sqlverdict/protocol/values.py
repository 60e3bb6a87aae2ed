"""The request and the reply of `POST /values`."""

from pydantic import BaseModel, ConfigDict, Field

from sqlverdict.protocol.items import StrictRequest

MOST_VALUES = 100
DEFAULT_VALUES = 10


class ValuesItem(StrictRequest):
    """A question. It has no gold, so none can leak into a prompt."""

    db_id: str = Field(description="A name from GET /databases.")
    question: str = Field(description="With any evidence that goes with it.")


class ValuesRequest(StrictRequest):
    items: list[ValuesItem] = Field(description="One for each question.")
    max_values: int = Field(
        DEFAULT_VALUES, ge=0, le=MOST_VALUES, strict=True, description="Most values for an item."
    )

    url_options = ("max_values",)
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"items": [{"db_id": "shop", "question": "Who lives in singapore?"}]}]
        }
    )


class Value(BaseModel):
    table: str
    column: str
    value: str = Field(description="As stored. Of a long one, the part that matched, with `…`.")


class ValuesResult(BaseModel):
    values: list[Value] = Field(description="The best comes first.")
    complete: bool = Field(description="False if a bound cut the index or the question.")
    detail: str | None = Field(None, description="What was cut, and the cure.")


class ValuesResponse(BaseModel):
    results: list[ValuesResult]
