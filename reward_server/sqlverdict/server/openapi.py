"""Documents the request bodies, which routes read themselves so as to refuse them early."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from sqlverdict.protocol import AuditRequest, ExecuteRequest, RewardRequest, VariantRequest
from sqlverdict.protocol.frameworks import GymRequest, GymSession, OpenRlhfRequest, SlimeRequest
from sqlverdict.server.replies import Malformed, Refusal

_REFERENCE = "#/components/schemas/{model}"
_BODIES = (
    RewardRequest,
    AuditRequest,
    ExecuteRequest,
    VariantRequest,
    OpenRlhfRequest,
    SlimeRequest,
    GymRequest,
    GymSession,
)
_MEANINGS = {
    401: "The API key is missing or wrong.",
    404: "No database has this name.",
    408: "The body came too slowly.",
    409: "The database cannot be read or has no such variant, or the task is at fault.",
    413: "Too many bytes or items.",
    422: "Malformed request.",
    500: "The server failed, and gave no verdict.",
    503: "Overloaded: try again after `Retry-After` seconds.",
}


def body(model: type[BaseModel]) -> dict[str, Any]:
    content = {
        "schema": {"$ref": _REFERENCE.format(model=model.__name__)},
        "example": model.model_json_schema()["examples"][0],
    }
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def refusals(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {
        code: {"model": Malformed if code == 422 else Refusal, "description": _MEANINGS[code]}
        for code in codes
    }


def add_body_schemas(app: FastAPI) -> None:
    generate = app.openapi

    def with_bodies() -> dict[str, Any]:
        document = generate()
        modes: Any = [(model, "validation") for model in _BODIES]
        _, schemas = models_json_schema(modes, ref_template=_REFERENCE)
        document["components"]["schemas"].update(schemas["$defs"])
        return document

    app.openapi = with_bodies  # type: ignore[method-assign]
