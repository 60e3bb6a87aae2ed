"""Calls the reward routes without FastAPI's middleware, routing and dependency injection.

Several frameworks send one sample a request, and those layers cost more than judging it. The
routes, their guard and their error replies are still the application's own.
"""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

#: A key of the ASGI scope. Its function takes the scope and a reply, and says whether it sent it.
SEND_WHOLE = "sqlverdict.send_whole"
_PATHS = ("/reward", "/execute", "/openrlhf", "/slime", "/verify", "/seed_session")

_Step = Callable[[Request], Awaitable[Response]]


class DirectRoutes:
    """An ASGI application around `app`, whose routes at those paths take only the request."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._steps: dict[str, list[_Step]] = {
            route.path: [
                *filter(None, (one.dependency for one in route.dependencies)),
                route.endpoint,
            ]
            for route in app.routes
            if isinstance(route, APIRoute) and route.path in _PATHS
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (steps := self._steps.get(scope["path"])):
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            for step in steps:
                reply = await step(request)
        except Exception as error:
            handlers: dict[object, Callable[..., Awaitable[Response]]]
            handlers = self._app.exception_handlers  # type: ignore[assignment]
            kind = next(kind for kind in type(error).__mro__ if kind in handlers)
            await (await handlers[kind](request, error))(scope, receive, send)
            if kind is Exception:
                raise  # for uvicorn to log
        else:
            if SEND_WHOLE not in scope or not scope[SEND_WHOLE](scope, reply):
                await reply(scope, receive, send)
