"""One request, retried with backoff inside a deadline."""

import asyncio
import contextlib
import logging
import random
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from http.client import responses
from typing import TypeVar

import httpx
import stamina

from sqlverdict import errors
from sqlverdict.protocol import CLIENT_HEADER
from sqlverdict.protocol.options import options_in_query

Reply = TypeVar("Reply")

log = logging.getLogger(__name__)
# stamina's own line for a retry names neither the server nor the cause.
logging.getLogger("stamina").addFilter(
    lambda record: getattr(record, "stamina.callable", None) != __name__
)

_CONNECT_TIMEOUT_S = 5.0
_MOST_CONNECTIONS = 64
_WARN_EVERY = 8
# For a reply with no code that we know: a proxy's, or that of a server of another version.
_ERRORS_BY_STATUS: dict[int, type[errors.SqlVerdictError]] = {
    401: errors.AuthenticationError,
    403: errors.AuthenticationError,
    409: errors.DatabaseError,
    413: errors.RequestTooLargeError,
    422: errors.InvalidRequestError,
}
_ROUTES_OF_ONE_DATABASE = ("/databases/", "/execute", "/variant")
# Our own, so that a retry does not move a trainer's seeded generator.
_jitter = random.Random()


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key: str = field(repr=False)
    deadline_s: float
    batch_size: int
    concurrency: int


class _TransientError(Exception):
    """A failure that may be gone on the next try."""

    def __init__(self, cause: str, retry_after_s: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


def normalise_url(url: str) -> str:
    url = url.strip()
    full = url if "://" in url else f"http://{url}"
    with contextlib.suppress(httpx.InvalidURL):
        parsed = httpx.URL(full)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 1 << 16:
            # Refuses any option: the keywords of each call would overrule it without a word.
            options_in_query(parsed.query.decode(), accepted=())
            return full.rstrip("/").removesuffix("/reward")
    raise errors.InputError(f"{url!r} is not a server address; write it like http://127.0.0.1:8000")


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        headers = {"Content-Type": "application/json", CLIENT_HEADER: uuid.uuid4().hex}
        if endpoint.api_key:
            headers["Authorization"] = f"Bearer {endpoint.api_key}"
        # With a transport of our own, httpx leaves proxy variables alone. They are set for the
        # model hub, and would send calls for a server on this machine to the proxy.
        self._http = httpx.AsyncClient(
            headers=headers,
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_S),
            transport=httpx.AsyncHTTPTransport(
                limits=httpx.Limits(max_connections=None, keepalive_expiry=60),
                socket_options=_keepalive_options(),
            ),
        )
        # httpx's own queue for a connection takes time quadratic in its length.
        self._connections = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def call(
        self, path: str, read: Callable[[bytes], Reply], body: str | None = None
    ) -> Reply:
        url, deadline_s = self._endpoint.url, self._endpoint.deadline_s
        cause = "no reply"
        failures = 0

        def backoff(error: BaseException) -> bool | float:
            nonlocal cause, failures
            if not isinstance(error, _TransientError):
                return False
            cause, failures = str(error), failures + 1
            if failures % _WARN_EVERY == 0:
                log.warning("no answer from %s yet (%s); trying again", url, cause)
            wait_s = max(error.retry_after_s or 0, min(0.05 * 2 ** min(failures, 10), 4.0))
            return wait_s * _jitter.uniform(1.0, 1.25)

        with contextlib.suppress(TimeoutError, _TransientError):
            async with asyncio.timeout(deadline_s):
                tries = stamina.retry_context(backoff, attempts=None, timeout=None, name=__name__)
                async for attempt in tries:
                    with attempt:
                        return await self._try(path, read, body)
        cure = "start it with `sqlverdict serve`, or check the address"
        if not failures:
            cure = "check the address; for slow queries, raise deadline_s or SQLVERDICT_DEADLINE_S"
        raise errors.ServiceError(
            f"the reward server at {url} gave no answer within {deadline_s:g} s ({cause}); {cure}"
        )

    async def _try(self, path: str, read: Callable[[bytes], Reply], body: str | None) -> Reply:
        url = self._endpoint.url + path
        try:
            async with self._connections:
                response = await self._http.request("POST" if body else "GET", url, content=body)
        except httpx.RequestError as error:
            raise _TransientError(f"{type(error).__name__}: {error}".rstrip(": ")) from None
        status = response.status_code
        if status == 200:
            try:
                return read(response.content)
            except ValueError:
                raise _TransientError("the reply is not a sqlverdict server's") from None
        code, detail = _code_and_detail(response)
        said = detail or response.reason_phrase
        if status >= 500 or status in (408, 429):
            retry_after = response.headers.get("Retry-After", "")
            seconds = float(retry_after) if retry_after.isdecimal() else None
            raise _TransientError(f"HTTP {status}: {said}", seconds)
        if kind := errors.ERRORS_BY_CODE.get(code) or _ERRORS_BY_STATUS.get(status):
            raise kind(said)
        # With no code, a 404 is about the database if the route takes one and the body explains.
        if status == 404 and not code and detail and path.startswith(_ROUTES_OF_ONE_DATABASE):
            raise errors.UnknownDatabaseError(detail)
        if status in (404, 405) and path == "/values":
            raise errors.ServiceError(
                f"the server at {self._endpoint.url} has no POST /values; upgrade it to a "
                "sqlverdict that finds a question's values, or set prompt.question_values = 0"
            )
        raise errors.ServiceError(
            f"{url} answered HTTP {status} ({said}); is it a sqlverdict server?"
        )


def _code_and_detail(response: httpx.Response) -> tuple[str, str]:
    """Each is empty where the body adds nothing to the status line."""
    try:
        body = response.json()
        code, detail = body.get("code"), body.get("message") or body.get("detail")
    except (ValueError, AttributeError):
        return "", ""
    is_stock = detail in (None, responses.get(response.status_code))
    return str(code or ""), "" if is_stock else str(detail)


def _keepalive_options() -> list[tuple[int, int, int]]:
    """A batch may take minutes, so only TCP can tell a slow server from a vanished one."""
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    for name, value in (("TCP_KEEPIDLE", 10), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, name):
            options.append((socket.IPPROTO_TCP, getattr(socket, name), value))
    return options
