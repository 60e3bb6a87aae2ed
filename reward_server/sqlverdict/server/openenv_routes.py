"""Episodes in OpenEnv's WebSocket protocol, which verifiers also speaks."""

import asyncio
import contextlib
import json
import logging
from urllib.parse import urlsplit

from fastapi import FastAPI, WebSocket, WebSocketDisconnect

from sqlverdict import errors
from sqlverdict.protocol.openenv import SESSION_PATH, EnvironmentSchema
from sqlverdict.server.access import Access
from sqlverdict.server.admission import Admission
from sqlverdict.server.framework_routes import RolloutScorer
from sqlverdict.server.monitoring import Metrics
from sqlverdict.server.openenv_session import Session
from sqlverdict.server.replies import HTTP_CODES, json_reply, status_of
from sqlverdict.service import Json, Service

log = logging.getLogger(__name__)

_TYPES = ("reset", "step", "state", "close")
_SHAPE = f'send {{"type": ..., "data": {{...}}}}, with one of the types {", ".join(_TYPES)}'
_LONGEST_ERROR = 2000
_NORMAL_CLOSURE, _TRY_AGAIN_LATER = 1000, 1013


def add_openenv_routes(
    app: FastAPI, service: Service, admission: Admission, metrics: Metrics
) -> None:
    settings = admission.settings
    access = Access(settings.api_key)
    scorer = RolloutScorer(service, admission, metrics)

    def refusal(error: errors.SqlVerdictError) -> Json:
        metrics.count_refusal(status_of(error), str(error))
        said = {"message": str(error)[:_LONGEST_ERROR], "code": error.code}
        return {"type": "error", "data": said}

    @app.get("/schema")
    async def schema() -> EnvironmentSchema:
        """The actions, observations and states of the episodes at the WebSocket `/ws`."""
        return EnvironmentSchema()

    @app.websocket(SESSION_PATH)
    async def episodes(socket: WebSocket) -> None:
        with contextlib.suppress(WebSocketDisconnect):
            if denial := await find_denial(socket):
                status, code, detail = denial
                metrics.count_refusal(status, detail)
                reply = json_reply({"code": code, "detail": detail}, status)
                del reply.headers["Content-Length"]  # An older uvicorn would add a second.
                await socket.send_denial_response(reply)
                return
            # OpenEnv's client shows the words of a message, but only the status of a denial.
            await socket.accept()
            if admission.sessions >= settings.max_sessions:
                full = errors.OverloadedError(
                    f"the server is at its limit of {settings.max_sessions:,} sessions; "
                    "run fewer episodes at once, or raise --max-sessions"
                )
                await _send(socket, refusal(full))
                await socket.close(_TRY_AGAIN_LATER, str(full))
                return
            session = Session(socket, service, admission, metrics, scorer)
            admission.sessions += 1
            try:
                reason = await converse(socket, session)
            finally:
                admission.sessions -= 1
                session.close()
            await socket.close(_NORMAL_CLOSURE, reason)

    async def find_denial(socket: WebSocket) -> tuple[int, str, str] | None:
        if _is_from_another_site(socket):
            detail = "a web page of another origin may not open a session; send no Origin header"
            return 403, HTTP_CODES[403], detail
        try:
            await access.check(socket)
        except errors.AuthenticationError as error:
            return status_of(error), error.code, str(error)
        return None

    async def converse(socket: WebSocket, session: Session) -> str:
        """Until the client closes or falls silent. Gives the reason for closing."""
        while True:
            try:
                async with asyncio.timeout(settings.session_idle_s):
                    frame = await socket.receive()
            except TimeoutError:
                idle = f"no message for {settings.session_idle_s:g} s; raise --session-idle-s"
                metrics.count_refusal(408, f"a session had {idle}")
                return idle
            if frame["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            try:
                reply = await _answer(session, frame.get("text") or frame.get("bytes") or "")
            except errors.SqlVerdictError as error:
                reply = refusal(error)
            except Exception:
                log.exception("a session failed")
                reply = refusal(errors.ServiceError("the server failed; see its log"))
            if reply is None:
                return ""
            await _send(socket, reply)


async def _answer(session: Session, text: str | bytes) -> Json | None:
    try:
        message = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise errors.InvalidRequestError(f"the message is not JSON ({error}); {_SHAPE}") from None
    kind = message.get("type") if isinstance(message, dict) else None
    if kind not in _TYPES:
        raise errors.InvalidRequestError(f"the message has no known type; {_SHAPE}")
    if kind == "close":
        return None
    if kind == "state":
        return {"type": "state", "data": session.state()}
    data = message.get("data", {} if kind == "reset" else None)
    if not isinstance(data, dict):
        holding = "a task" if kind == "reset" else 'the model\'s turn, as {"text": "..."}'
        raise errors.InvalidRequestError(f"{kind}: `data` must be an object with {holding}")
    act = session.reset if kind == "reset" else session.step
    return {"type": "observation", "data": await act(data, len(text))}


async def _send(socket: WebSocket, reply: Json) -> None:
    await socket.send_text(bytes(json_reply(reply).body).decode())


def _is_from_another_site(socket: WebSocket) -> bool:
    """A browser lets any page open a WebSocket and read it, and only says which page it was."""
    if (origin := socket.headers.get("Origin")) is None:
        return False
    try:
        return urlsplit(origin.lower()).netloc != socket.headers.get("Host", "?").lower()
    except ValueError:
        return True
