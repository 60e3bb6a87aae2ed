"""The page at `/docs`: Swagger UI from our own files, since a cluster may have no internet."""

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.staticfiles import StaticFiles

from sqlverdict.server.replies import json_reply


def add_reference(app: FastAPI) -> None:
    """Every address is relative, so that it works behind a path prefix that nobody told us of."""

    @app.get("/docs", include_in_schema=False)
    async def page() -> Response:
        return get_swagger_ui_html(
            title=app.title,
            openapi_url="./docs/openapi.json",
            swagger_js_url="./docs/swagger-ui-bundle.js",
            swagger_css_url="./docs/swagger-ui.css",
            swagger_favicon_url="./playground/icon.svg",
            swagger_ui_parameters={"validatorUrl": None},
        )

    @app.get("/docs/openapi.json", include_in_schema=False)
    async def document() -> Response:
        # Not in /openapi.json, as client generators make little of a relative server.
        return json_reply(app.openapi() | {"servers": [{"url": ".."}]})

    files = StaticFiles(packages=[("fastapi_offline", "static")])

    # A route and not a mount, which would answer /docs/ with 404 in place of a redirect.
    @app.get("/docs/{name}", include_in_schema=False)
    async def file(request: Request, name: str) -> Response:
        return await files.get_response(name, request.scope)
