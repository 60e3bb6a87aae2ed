"""What `GET /schema` says about the messages of `/ws`, which follow OpenEnv's protocol."""

from typing import Any

from pydantic import BaseModel, Field

from sqlverdict.verdict import Status

SESSION_PATH = "/ws"


# verifiers shows this schema to the model in every turn, and takes the name `Action` for MCP's.
class SqlAction(BaseModel):
    text: str = Field(description="Your turn.")


class ChatMessage(BaseModel):
    role: str
    content: str


class SqlObservation(BaseModel):
    messages: list[ChatMessage] = Field(description="What to add to the model's conversation.")
    status: Status | None = Field(
        None,
        description="The verdict, once the episode is done.",
        exclude_if=lambda status: status is None,
    )


class SqlState(BaseModel):
    episode_id: str | None = Field(None, description="Null before the first `reset`.")
    step_count: int = Field(0, description="The model's turns so far.")
    db_id: str | None = None
    done: bool = False
    counts: dict[str, Any] = Field({}, description="Probes, errors and so on.")


class EnvironmentSchema(BaseModel):
    """A JSON Schema for each kind of data."""

    action: dict[str, Any] = SqlAction.model_json_schema()
    observation: dict[str, Any] = SqlObservation.model_json_schema()
    state: dict[str, Any] = SqlState.model_json_schema()
