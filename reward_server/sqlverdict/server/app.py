"""The application and its routes, but for those of other frameworks and the playground."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated

from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from sqlverdict.errors import OverloadedError
from sqlverdict.protocol import (
    MOST_SAMPLES,
    AuditRequest,
    AuditResponse,
    DatabaseList,
    DatabaseSchema,
    DescribeRequest,
    DiffRequest,
    DiffResponse,
    ExecuteBatchRequest,
    ExecuteBatchResponse,
    ExecuteRequest,
    ExecuteResponse,
    RewardRequest,
    RewardResponse,
    ValuesRequest,
    ValuesResponse,
    VariantRequest,
    VoteRequest,
    VoteResponse,
)
from sqlverdict.server.access import Access, add_body_schemas, refusals
from sqlverdict.server.admission import Admission
from sqlverdict.server.framework_routes import add_framework_routes
from sqlverdict.server.monitoring import Metrics
from sqlverdict.server.openenv_routes import add_openenv_routes
from sqlverdict.server.playground import add_playground
from sqlverdict.server.reference import add_reference
from sqlverdict.server.replies import handle_errors, json_reply
from sqlverdict.service import Service
from sqlverdict.settings import ServerSettings

_SQLITE_FILE = "application/vnd.sqlite3"
_SAMPLES = Query(ge=0, le=MOST_SAMPLES, description="Most sample values of a column; by default 3.")


def create_app(service: Service, settings: ServerSettings) -> FastAPI:
    """The caller starts and closes the service's pool."""
    admission = Admission(settings)
    metrics = Metrics(service.pool, admission)

    async def log_summaries() -> None:
        while True:
            await asyncio.sleep(settings.log_every_s)
            metrics.log_summary()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        summaries = asyncio.create_task(log_summaries())
        yield
        summaries.cancel()
        metrics.log_summary()

    app = FastAPI(
        title="sqlverdict",
        summary="Result-match rewards for text-to-SQL.",
        version=version("sqlverdict"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.metrics = metrics
    add_data_routes(app, service, admission, metrics)
    add_framework_routes(app, service, admission, metrics)
    add_openenv_routes(app, service, admission, metrics)
    handle_errors(app, metrics)
    add_body_schemas(app)

    @app.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", responses=refusals(503))
    async def ready() -> dict[str, str]:
        """There are workers to run SQL."""
        if not service.pool.ready:
            raise OverloadedError("no worker can be started; see the server's log")
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Counters and gauges for Prometheus."""
        return Response(metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    add_playground(app)
    add_reference(app)
    return app


def add_data_routes(app: FastAPI, service: Service, admission: Admission, metrics: Metrics) -> None:
    """The routes that show data or run SQL, and so want the key."""
    access = Access(admission.settings.api_key)

    @app.post("/reward", response_model=RewardResponse, **access.taking(RewardRequest))
    async def reward(request: Request) -> Response:
        """Judge candidates against gold queries. Results come in the order of the items."""
        async with admission.admit_body(request, RewardRequest) as (batch, ticket):
            reply = await service.reward(batch, ticket.client)
        metrics.count_batch(reply["results"], ticket)
        metrics.log_warnings(reply.get("warnings", ()))
        return json_reply(reply)

    @app.post("/vote", response_model=VoteResponse, **access.taking(VoteRequest))
    async def vote(request: Request) -> Response:
        """Group each item's candidates by their results and name a winner. It needs no gold."""
        async with admission.admit_body(request, VoteRequest) as (batch, ticket):
            reply = await service.vote(batch, ticket.client)
        metrics.count_votes(reply["results"], ticket)
        return json_reply(reply)

    @app.post("/values", response_model=ValuesResponse, **access.taking(ValuesRequest, 404, 409))
    async def values(request: Request) -> Response:
        """The text values that each question mentions. A database's first call builds its index."""
        async with admission.admit_body(request, ValuesRequest) as (batch, ticket):
            return json_reply(await service.values(batch, ticket.client))

    @app.post("/audit", response_model=AuditResponse, **access.taking(AuditRequest))
    async def audit(request: Request) -> Response:
        """Find gold queries that would teach nothing or the wrong thing."""
        async with admission.admit_body(request, AuditRequest) as (batch, ticket):
            return json_reply(await service.audit(batch, ticket.client))

    execute_options = access.taking(ExecuteRequest, 404, 409, or_else=ExecuteBatchRequest)

    @app.post("/execute", response_model=ExecuteResponse | ExecuteBatchResponse, **execute_options)
    async def execute(request: Request) -> Response:
        """Run one query, or a batch of `items`, in the sandbox and return the first rows."""
        query: ExecuteRequest | ExecuteBatchRequest
        async with admission.admit_body(request, ExecuteRequest) as (query, ticket):
            if isinstance(query, ExecuteBatchRequest):
                reply = await service.execute_batch(query, ticket.client)
            else:
                reply = await service.execute(query, ticket.client)
        metrics.count_queries(reply.get("results", [reply]))
        return json_reply(reply)

    @app.post("/diff", response_model=DiffResponse, **access.taking(DiffRequest, 404, 409))
    async def diff(request: Request) -> Response:
        """Gold's rows and a candidate's, marked where they differ. The playground draws them."""
        async with admission.admit_body(request, DiffRequest) as (item, ticket):
            return json_reply(await service.diff(item, ticket.client))

    variant_options = access.taking(VariantRequest, 404, 409)
    variant_options["responses"][200] = {"content": {_SQLITE_FILE: {}}}

    @app.post("/variant", response_class=Response, **variant_options)
    async def variant(request: Request) -> Response:
        """One of a gold query's generated databases, as a SQLite file."""
        async with admission.admit_body(request, VariantRequest) as (wanted, ticket):
            image = await service.variant(wanted, ticket.client)
        name = f"variant-{wanted.number}.sqlite"
        return Response(
            image, 200, {"Content-Disposition": f"attachment; filename={name}"}, _SQLITE_FILE
        )

    @app.post("/variant/tables", **access.taking(VariantRequest, 404, 409))
    async def variant_tables(request: Request) -> Response:
        """The same database as JSON: `tables`, each with a `name`, `columns` and `rows`."""
        async with admission.admit_body(request, VariantRequest) as (wanted, ticket):
            return json_reply(await service.variant_tables(wanted, ticket.client))

    describe_options = access.taking(DescribeRequest, 404, 409)

    @app.post("/describe", response_model=DatabaseSchema, **describe_options)
    async def describe(request: Request) -> Response:
        """Tables, keys and sample values, also of the database that a `db_sql` makes."""
        async with admission.admit_body(request, DescribeRequest) as (wanted, ticket):
            return json_reply(await service.describe(wanted, ticket.client))

    @app.get("/databases", response_model=DatabaseList, **access.guarded())
    async def databases(request: Request) -> Response:
        """The names that `db_id` may take."""
        async with admission.admit(request) as ticket:
            return json_reply(await service.databases(ticket.client))

    schema_options = access.guarded(404, 409, 422)

    @app.get("/databases/{db_id:path}", response_model=DatabaseSchema, **schema_options)
    async def schema(
        request: Request,
        db_id: Annotated[str, Path(examples=["shop"])],
        samples: Annotated[int | None, _SAMPLES] = None,
    ) -> Response:
        """Tables, keys and sample values."""
        async with admission.admit(request) as ticket:
            return json_reply(await service.schema(db_id, ticket.client, samples))
