"""The page at `/`: static files that call the server's own routes."""

from importlib.resources import files

from fastapi import FastAPI, HTTPException, Response

_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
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


def add_playground(app: FastAPI) -> None:
    """The files hold no data, so they need no key."""
    assets = {
        file.name: (file.read_bytes(), media_type)
        for file in (files(__name__) / "static").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }
    page = assets.pop("index.html")

    def reply(content: bytes, media_type: str) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def home() -> Response:
        return reply(*page)

    @app.get("/playground/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return reply(*assets[name])
