"""Assembles the application, with the routes that need no key."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from sqlverdict.errors import OverloadedError
from sqlverdict.server.admission import Admission
from sqlverdict.server.frameworks import add_framework_routes
from sqlverdict.server.metrics import Metrics
from sqlverdict.server.openapi import add_body_schemas, refusals
from sqlverdict.server.playground import add_playground
from sqlverdict.server.replies import handle_errors
from sqlverdict.server.routes import add_data_routes
from sqlverdict.service import Service
from sqlverdict.settings import ServerSettings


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
        redoc_url=None,
    )
    add_data_routes(app, service, admission, metrics)
    add_framework_routes(app, service, admission, metrics)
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
    return app
