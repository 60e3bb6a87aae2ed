"""The routes that show data or run SQL."""

import hmac
import time
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Path, Request, Response
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer

from sqlverdict.errors import AuthenticationError
from sqlverdict.protocol import (
    AuditRequest,
    AuditResponse,
    DatabaseList,
    DatabaseSchema,
    ExecuteRequest,
    ExecuteResponse,
    RewardRequest,
    RewardResponse,
    VariantRequest,
)
from sqlverdict.server.admission import Admission, until_hang_up
from sqlverdict.server.metrics import Metrics
from sqlverdict.server.openapi import body, refusals
from sqlverdict.server.replies import json_reply
from sqlverdict.service import Service

_SQLITE_FILE = "application/vnd.sqlite3"


class _ApiKey(HTTPBearer):
    def __init__(self, key: str) -> None:
        super().__init__(scheme_name="SQLVERDICT_API_KEY", auto_error=False)
        self._key = key.encode()

    async def __call__(self, request: HTTPConnection) -> None:
        given = await super().__call__(request)
        if given is None or not hmac.compare_digest(given.credentials.encode(), self._key):
            raise AuthenticationError(
                "the API key is missing or wrong; send the server's SQLVERDICT_API_KEY "
                "as `Authorization: Bearer KEY`, or set that variable for the client"
            )


def add_data_routes(app: FastAPI, service: Service, admission: Admission, metrics: Metrics) -> None:
    key = admission.settings.api_key

    def guarded(*codes: int) -> dict[str, Any]:
        guards = [Depends(_ApiKey(key))] if key else []
        return {"dependencies": guards, "responses": refusals(401, *codes, 503)}

    @app.post(
        "/reward",
        response_model=RewardResponse,
        openapi_extra=body(RewardRequest),
        **guarded(413, 422),
    )
    async def reward(request: Request) -> Response:
        """Judge candidates against gold queries. Results come in the order of the items."""
        started = time.monotonic()
        async with admission.admit(request) as ticket:
            batch = await ticket.read(RewardRequest)
            async with until_hang_up(request):
                reply = await service.reward(batch, ticket.client)
        statuses = (result["status"] for result in reply["results"])
        metrics.count_batch(statuses, time.monotonic() - started)
        return json_reply(reply)

    @app.post(
        "/audit",
        response_model=AuditResponse,
        openapi_extra=body(AuditRequest),
        **guarded(413, 422),
    )
    async def audit(request: Request) -> Response:
        """Find gold queries that would teach nothing or the wrong thing."""
        async with admission.admit(request) as ticket:
            batch = await ticket.read(AuditRequest)
            async with until_hang_up(request):
                return json_reply(await service.audit(batch, ticket.client))

    @app.post(
        "/execute",
        response_model=ExecuteResponse,
        openapi_extra=body(ExecuteRequest),
        **guarded(404, 409, 413, 422),
    )
    async def execute(request: Request) -> Response:
        """Run one query in the sandbox and return its first rows."""
        async with admission.admit(request) as ticket:
            query = await ticket.read(ExecuteRequest)
            async with until_hang_up(request):
                return json_reply(await service.execute(query, ticket.client))

    variant_options = guarded(404, 409, 413, 422)
    variant_options["responses"][200] = {"content": {_SQLITE_FILE: {}}}

    @app.post(
        "/variant", response_class=Response, openapi_extra=body(VariantRequest), **variant_options
    )
    async def variant(request: Request) -> Response:
        """One of a gold query's generated databases, as a SQLite file."""
        async with admission.admit(request) as ticket:
            wanted = await ticket.read(VariantRequest)
            async with until_hang_up(request):
                image = await service.variant(wanted, ticket.client)
        name = f"variant-{wanted.number}.sqlite"
        return Response(
            image, 200, {"Content-Disposition": f"attachment; filename={name}"}, _SQLITE_FILE
        )

    @app.get("/databases", response_model=DatabaseList, **guarded())
    async def databases(request: Request) -> Response:
        """The names that `db_id` may take."""
        async with admission.admit(request) as ticket, until_hang_up(request):
            admission.hold_items(ticket, 1)
            return json_reply(await service.databases(ticket.client))

    @app.get("/databases/{db_id:path}", response_model=DatabaseSchema, **guarded(404, 409))
    async def schema(request: Request, db_id: Annotated[str, Path(examples=["shop"])]) -> Response:
        """Tables, keys and sample values."""
        async with admission.admit(request) as ticket, until_hang_up(request):
            admission.hold_items(ticket, 1)
            return json_reply(await service.schema(db_id, ticket.client))
