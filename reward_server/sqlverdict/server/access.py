"""The API key, and the options of a route that wants it."""

import base64
import hmac
from typing import Any

from fastapi import Depends
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from sqlverdict.errors import AuthenticationError
from sqlverdict.server.openapi import body, refusals


class Access:
    def __init__(self, key: str | None) -> None:
        self._guards = [Depends(_ApiKey(key))] if key else []

    def guarded(self, *codes: int) -> dict[str, Any]:
        return {"dependencies": self._guards, "responses": refusals(401, *codes, 500, 503)}

    def taking(self, model: type[BaseModel], *codes: int) -> dict[str, Any]:
        return self.guarded(*codes, 408, 413, 422) | {"openapi_extra": body(model)}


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
