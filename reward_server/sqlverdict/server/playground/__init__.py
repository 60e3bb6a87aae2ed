"""The page at `/`: static files that call the server's own routes."""

import mimetypes
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to turn a string into markup, whatever a script does.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Modules of two versions must not meet after an upgrade.
    "Cache-Control": "no-cache",
}


class _FilesWithPolicy(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(_HEADERS)
        return response


def add_playground(app: FastAPI) -> None:
    """The files hold no data, so they need no key."""
    # The system's own table may name a type that browsers refuse for a module.
    mimetypes.add_type("text/javascript", ".js")
    files = _FilesWithPolicy(directory=Path(__file__).with_name("static"))
    app.mount("/playground", files)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def home(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)
