"""How results and errors become HTTP."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sqlverdict import errors
from sqlverdict.answer import printable
from sqlverdict.protocol import describe_problems
from sqlverdict.server.monitoring import Metrics

_PROBLEMS_LISTED = 20
_LONGEST_FIELD_NAME = 100
_CLIENT_CLOSED = 499
_ERRORS: dict[type[errors.SqlVerdictError], tuple[int, dict[str, str]]] = {
    errors.AuthenticationError: (401, {"WWW-Authenticate": "Bearer"}),
    errors.UnknownDatabaseError: (404, {}),
    errors.DatabaseError: (409, {}),
    errors.TaskFaultError: (409, {}),
    errors.RequestTooLargeError: (413, {}),
    errors.OverloadedError: (503, {"Retry-After": "1"}),
    errors.ServiceError: (500, {}),
}
# These concern HTTP alone, so no class of ours stands for them.
_OWN_CODES = {
    400: "bad_http",
    403: "forbidden_origin",
    404: "unknown_route",
    405: "method_not_allowed",
    408: "request_timeout",
    414: "url_too_long",
    431: "headers_too_large",
}
HTTP_CODES = _OWN_CODES | {503: errors.OverloadedError.code}
_CODES = [errors.InvalidRequestError.code, *(kind.code for kind in _ERRORS), *_OWN_CODES.values()]
_Code = Annotated[str, Field(description=f"The kind of error, for programs: {', '.join(_CODES)}.")]
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Refusal(BaseModel):
    code: _Code
    detail: str = Field(description="The cause and the cure.")


class Problem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class Malformed(BaseModel):
    code: _Code
    message: str = Field(description="The problems on one line, each with its item and field.")
    detail: list[Problem]


def json_reply(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Encoded directly: FastAPI's own path would walk and validate every result again."""
    body = _encode(content).encode(errors="replace")
    return Response(body, status, headers, media_type="application/json")


def status_of(error: errors.SqlVerdictError) -> int:
    return next((_ERRORS[kind][0] for kind in type(error).__mro__ if kind in _ERRORS), 422)


def handle_errors(app: FastAPI, metrics: Metrics) -> None:
    async def refuse(_: Request, error: Any) -> Response:
        status, headers = next(_ERRORS[kind] for kind in type(error).__mro__ if kind in _ERRORS)
        metrics.count_refusal(status, str(error))
        return json_reply({"code": error.code, "detail": str(error)}, status, headers)

    async def refuse_http(_: Request, error: Any) -> Response:
        code = HTTP_CODES.get(error.status_code, errors.SqlVerdictError.code)
        if error.status_code == 408:
            metrics.count_refusal(408, error.detail)
        return json_reply({"code": code, "detail": error.detail}, error.status_code, error.headers)

    async def crashed(request: Request, _error: Exception) -> Response:
        # Starlette raises the error again after the reply, and uvicorn logs its traceback.
        return await refuse(request, errors.ServiceError("the server failed; see its log"))

    async def malformed(_: Request, error: Any) -> Response:
        problems = [
            {
                "loc": list(map(_short, problem["loc"])),
                "msg": problem["msg"],
                "type": problem["type"],
            }
            for problem in error.errors()[:_PROBLEMS_LISTED]
        ]
        message = describe_problems([*problems, *error.errors()[_PROBLEMS_LISTED:]])
        metrics.count_refusal(422, message)
        listed = [{**one, "loc": ["body", *one["loc"]]} for one in problems]
        return json_reply(
            {"code": errors.InvalidRequestError.code, "message": message, "detail": listed}, 422
        )

    async def invalid(request: Request, error: Exception) -> Response:
        problem = {"loc": (), "msg": printable(str(error)), "type": "value_error"}
        return await malformed(request, RequestValidationError([problem]))

    async def hung_up(_: Request, _error: Exception) -> Response:
        metrics.count_refusal(_CLIENT_CLOSED, "the client hung up; its work was dropped")
        return Response(status_code=_CLIENT_CLOSED)

    for kind in _ERRORS:
        app.add_exception_handler(kind, refuse)
    app.add_exception_handler(RequestValidationError, malformed)
    app.add_exception_handler(errors.InvalidRequestError, invalid)
    app.add_exception_handler(ClientDisconnect, hung_up)
    app.add_exception_handler(HTTPException, refuse_http)
    app.add_exception_handler(Exception, crashed)


def _short(place: str | int) -> str | int:
    return printable(place[:_LONGEST_FIELD_NAME]) if isinstance(place, str) else place
