"""What other RL frameworks send. An unknown field is no error: the body is theirs to extend."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_TASK: dict[str, Any] = {"db_id": "shop", "gold_sql": "SELECT count(*) FROM customers"}
_QUESTION = "How many customers are there?\n"
_ANSWER = "SELECT count(id) FROM customers"
_LABEL = "The task: an object with `db_id` and `gold_sql`, that object as JSON, or a query."


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(extra="allow", json_schema_extra={"examples": [fields]})


class OpenRlhfRequest(BaseModel):
    query: list[str | None] = Field(description="Each prompt with the model's reply after it.")
    prompts: list[str]
    labels: list[Any] = Field(description=_LABEL)

    model_config = _example(query=[_QUESTION + _ANSWER], prompts=[_QUESTION], labels=[_TASK])

    @model_validator(mode="after")
    def _lists_line_up(self) -> Self:
        if not len(self.query) == len(self.prompts) == len(self.labels):
            raise ValueError("`query`, `prompts` and `labels` must be equally long")
        return self


class SlimeRequest(BaseModel):
    response: str | None
    label: Any = Field(description=_LABEL)

    model_config = _example(prompt=_QUESTION, response=_ANSWER, label=_TASK)


class GymResponse(BaseModel):
    output: list[dict[str, Any]] | None

    model_config = ConfigDict(extra="allow")

    def messages(self) -> list[dict[str, Any]]:
        """Not the reasoning, the tool calls or their results."""
        return [one for one in self.output or () if one.get("type", "message") == "message"]


class GymRequest(BaseModel):
    """The task's fields stand beside `response`."""

    response: GymResponse | None = Field(description="An OpenAI Responses object.")

    model_config = _example(
        responses_create_params={"input": _QUESTION},
        response={"output": [{"content": [{"type": "output_text", "text": _ANSWER}]}]},
        **_TASK,
    )


class GymSession(BaseModel):
    resources_session_id: str | None = None

    model_config = _example(resources_session_id="1") | ConfigDict(extra="ignore")


class GymOutcome(BaseModel):
    reward: float = Field(ge=-1e9, le=1e9)
    mask_sample: bool = False
    sql_status: str | None = None
    sql_unchecked: bool | None = None


class GymOutcomes(BaseModel):
    verify_responses: list[GymOutcome]
