"""What a route asks of a caller: the API key and a body. Also how OpenAPI describes that.

Routes read their bodies themselves, so as to refuse them early, and FastAPI cannot see them.
"""

import base64
import hmac
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from sqlverdict.errors import AuthenticationError
from sqlverdict.server.replies import Malformed, Refusal

_REFERENCE = "#/components/schemas/{model}"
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
# The models that `taking` has referred to, and the document must therefore define.
_bodies: set[type[BaseModel]] = set()


class Access:
    """Makes the keywords of a route's decorator. `statuses` are its errors beyond the usual."""

    def __init__(self, key: str | None) -> None:
        self._key = _ApiKey(key) if key else None
        self._guards = [Depends(self._key)] if self._key else []

    async def check(self, request: HTTPConnection) -> None:
        """For a route that cannot take the guards. Raises AuthenticationError."""
        if self._key:
            await self._key(request)

    def guarded(self, *statuses: int) -> dict[str, Any]:
        return {"dependencies": self._guards, "responses": refusals(401, *statuses, 500, 503)}

    def taking(
        self, model: type[BaseModel], *statuses: int, or_else: type[BaseModel] | None = None
    ) -> dict[str, Any]:
        models = [model, or_else] if or_else else [model]
        _bodies.update(models)
        forms = [{"$ref": _REFERENCE.format(model=one.__name__)} for one in models]
        content = {
            "schema": {"oneOf": forms} if or_else else forms[0],
            "example": model.model_json_schema()["examples"][0],
        }
        body = {"required": True, "content": {"application/json": content}}
        return self.guarded(*statuses, 408, 413, 422) | {"openapi_extra": {"requestBody": body}}


class _ApiKey(HTTPBearer):
    def __init__(self, key: str) -> None:
        super().__init__(scheme_name="SQLVERDICT_API_KEY", auto_error=False)
        self._key = key.encode()

    async def __call__(self, request: HTTPConnection) -> None:
        if not hmac.compare_digest(_offered(request.headers.get("Authorization", "")), self._key):
            raise AuthenticationError(
                "the API key is missing or wrong; send the server's SQLVERDICT_API_KEY "
                "as `Authorization: Bearer KEY` or in the address as http://key:KEY@HOST, "
                "or set that variable for the client"
            )


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip().encode() if scheme.lower() == "bearer" else b""
    # A framework that takes only a URL sends that URL's password this way.
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {"model": Malformed if status == 422 else Refusal, "description": _MEANINGS[status]}
        for status in statuses
    }


def add_body_schemas(app: FastAPI) -> None:
    generate = app.openapi

    def with_bodies() -> dict[str, Any]:
        document = generate()
        modes: Any = [(model, "validation") for model in _bodies]
        _, schemas = models_json_schema(modes, ref_template=_REFERENCE)
        document["components"]["schemas"].update(schemas["$defs"])
        return document

    app.openapi = with_bodies  # type: ignore[method-assign]
