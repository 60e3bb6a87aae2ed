"""Calls to an OpenAI-compatible server, retried by the rules of OpenAI's own client."""

import asyncio
import ipaddress
import json
import logging
import math
import os
import random
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from difflib import SequenceMatcher
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx

from sqlverdict.client.chat_replies import Choice, RefusedError, read_choices, read_error
from sqlverdict.errors import AuthenticationError, InputError, ServiceError

log = logging.getLogger(__name__)

KEY_VARIABLE = "OPENAI_API_KEY"
FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 8.0
#: How long to try an address where nothing has ever answered: it is most likely mistyped.
UNREACHED_S = 3.0
#: The same where something is there, but has never sent a completion or an HTTP error.
UNPROVEN_S = 30.0
_CONNECT_TIMEOUT_S = 5.0
_NOTE_EVERY_S = 15.0
_MOST_NAMES = 20
_MOST_CHARS = 500
_NO_SUCH_ROUTE = (404, 405, 501)
# Our own, so that a retry does not move a trainer's seeded generator.
_jitter = random.Random()


class _TransientError(Exception):
    """A failure that may be gone on the next try. `patience_s` shortens the deadline."""

    def __init__(
        self,
        cause: str,
        cure: str = "look at the server's log, or raise --deadline-s to wait longer",
        *,
        retry_after_s: float = 0.0,
        patience_s: float = math.inf,
    ) -> None:
        super().__init__(cause)
        self.cure, self.retry_after_s, self.patience_s = cure, retry_after_s, patience_s


class ChatServer:
    """One server, and what has been learnt of it. Requests go through `connect()`."""

    def __init__(self, base_url: str, deadline_s: float) -> None:
        self.deadline_s = deadline_s
        #: Where the API may be, the likeliest first. One that is not there is dropped.
        self.roots = _roots(base_url)
        self.reached = False
        self.has_answered = False
        self._noted_at = -math.inf
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[ -~]*", self._key):
            raise InputError(
                f"{KEY_VARIABLE} holds a line break or a character that is not ASCII; "
                "set it to the key alone"
            )

    @property
    def url(self) -> str:
        """The address to show, without the parts that can hold a secret."""
        return str(self.roots[0].copy_with(userinfo=b"", query=None)).rstrip("/")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["ChatConnection"]:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        try:
            # With a transport of our own, httpx leaves proxy variables alone.
            is_local = _is_loopback(self.roots[0].host)
            http = httpx.AsyncClient(
                headers=headers,
                timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_S),
                limits=limits,
                transport=httpx.AsyncHTTPTransport(limits=limits) if is_local else None,
            )
        except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
            # Only an ImportError's words are sure not to hold a proxy's password.
            cause = error if isinstance(error, ImportError) else type(error).__name__
            raise InputError(
                f"cannot set up a connection to {self.url} ({cause}); "
                "check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE"
            ) from None
        async with http:
            yield ChatConnection(self, http)

    def quote(self, text: str) -> str:
        """A server's words as one short, harmless line. Some servers repeat the key."""
        # A placeholder such as "x" or "ollama" is no secret, and is part of other words.
        key = re.escape(self._key) if len(self._key) > 7 else rf"\b{re.escape(self._key)}\b"
        text = re.sub(key, "***", text) if self._key else text
        line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
        return line if len(line) <= _MOST_CHARS else f"{line[:_MOST_CHARS]}..."

    def note_wait(self, cause: Exception, left_s: float) -> None:
        """Requests fail together, and one note speaks for all."""
        if time.monotonic() - self._noted_at >= _NOTE_EVERY_S:
            self._noted_at = time.monotonic()
            log.warning(
                "waiting for %s (%s); trying again for up to %.0f s", self.url, cause, left_s
            )

    def wrong_key(self, refusal: RefusedError) -> AuthenticationError:
        cure = f"check the key in {KEY_VARIABLE}" if self._key else f"set {KEY_VARIABLE} to its key"
        return AuthenticationError(f"{self.url} refused access ({refusal}); {cure}")


class ChatConnection:
    def __init__(self, server: ChatServer, http: httpx.AsyncClient) -> None:
        self._server, self._http = server, http

    async def models(self) -> dict[str, str] | None:
        """Each served model's `owned_by`, or None if the server is not ready to say. One try."""
        try:
            async with asyncio.timeout(min(_CONNECT_TIMEOUT_S, self._server.deadline_s)):
                response = await self._http.get(_route(self._server.roots[0], "models"))
        except (httpx.RequestError, TimeoutError):
            return None
        self._server.reached = True
        if response.status_code in (429, 502, 503, 504):
            return None
        with suppress(TypeError, KeyError, AttributeError):
            return {str(one["id"]): str(one.get("owned_by")) for one in _json(response)["data"]}
        return {}

    async def complete(self, body: Mapping[str, Any]) -> list[Choice]:
        """At least one choice. Raises RefusedError where another body might be accepted.

        One try may take `deadline_s`, and tries go on for as long from the first failure.
        """
        server, content = self._server, json.dumps(body)
        backoff_s, failed_at = FIRST_WAIT_S, math.inf
        while True:
            try:
                return await self._try(content, body["model"])
            except _TransientError as error:
                failed_at = min(failed_at, time.monotonic())
                patience_s = min(server.deadline_s, error.patience_s)
                left_s = failed_at + patience_s - time.monotonic()
                if error.retry_after_s > max(left_s, 0):
                    raise ServiceError(
                        f"{server.url} asks for a wait of {error.retry_after_s:.0f} s ({error}), "
                        "which is past the deadline; try later, or raise --deadline-s"
                    ) from None
                if left_s <= 0:
                    raise ServiceError(
                        f"{server.url} gave no completion, though tried again for "
                        f"{patience_s:g} s ({error}); {error.cure}"
                    ) from None
                if error.patience_s > UNREACHED_S:
                    server.note_wait(error, left_s)
                wait_s = max(error.retry_after_s, backoff_s) * _jitter.uniform(1.0, 1.25)
                await asyncio.sleep(min(wait_s, left_s))
                backoff_s = min(2 * backoff_s, LONGEST_WAIT_S)

    async def _try(self, content: str, model: str) -> list[Choice]:
        server, root = self._server, self._server.roots[0]
        response = await self._post(root, content)
        body = _json(response)
        message, code, param = read_error(body)
        fault = ""
        if response.is_success:
            try:
                choices = read_choices(body)
            except ValueError as error:
                fault = "a reply that is not JSON" if body is None else str(error)
            else:
                server.has_answered = True
                return choices
        message = server.quote(message or fault or _plain_text(response))
        refusal = RefusedError(response.status_code, message, code, param)
        if refusal.unknown_model:
            raise await self._unknown_model(model, refusal)
        if refusal.status in _NO_SUCH_ROUTE and not server.has_answered:
            server.roots = [other for other in server.roots if other != root] or [root]
            if root != server.roots[0]:
                return await self._try(content, model)
        raise self._failure(response, refusal)

    async def _post(self, root: httpx.URL, content: str) -> httpx.Response:
        server = self._server
        try:
            async with asyncio.timeout(server.deadline_s):
                response = await self._http.post(_route(root, "chat/completions"), content=content)
        except TimeoutError:
            raise _TransientError(
                f"no reply within {server.deadline_s:g} s",
                "for a slow server, raise --deadline-s or lower --concurrency",
            ) from None
        except httpx.RequestError as error:
            cause = server.quote(f"{type(error).__name__}: {error}".rstrip(": "))
            if server.reached:
                raise _TransientError(cause) from None
            cure = "start the server, or check the scheme, host and port in --base-url"
            if not _is_loopback(root.host):
                cure += ", and any proxy variables"
            unconnected = httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError
            patience_s = UNREACHED_S if isinstance(error, unconnected) else UNPROVEN_S
            raise _TransientError(cause, cure, patience_s=patience_s) from None
        server.reached = True
        return response

    def _failure(self, response: httpx.Response, refusal: RefusedError) -> Exception:
        server, status = self._server, refusal.status
        check_url = "--base-url is the root of an OpenAI-compatible API, like http://HOST:PORT/v1"
        if refusal.unparsed:
            return refusal
        if refusal.out_of_credit:
            return ServiceError(f"{server.url} has no credit for this key ({refusal}); add some")
        if refusal.over_context or refusal.filtered or refusal.one_choice_only:
            return refusal
        if status in (401, 403):
            return server.wrong_key(refusal)
        if 300 <= status < 400:
            # Not followed: the key and the prompts go only where the user sent them.
            target = server.quote(response.headers.get("Location", "").partition("?")[0])
            return InputError(
                f"{server.url} redirects to {target or 'another address'}; "
                "if you trust that address, give it as --base-url"
            )
        if status in _NO_SUCH_ROUTE:
            if server.has_answered:  # A proxy says this once its server has gone.
                return _TransientError(str(refusal))
            return InputError(f"{server.url} has no /chat/completions ({refusal}); {check_url}")
        if _is_retried(response):
            wait_s = _retry_after_s(response.headers)
            if status == 429 or "context size" in refusal.message.lower():
                cure = "lower --concurrency, or raise --deadline-s"
                return _TransientError(str(refusal), cure, retry_after_s=wait_s)
            if response.is_success and not server.has_answered:
                cure = f"look at the server's log, and check that {check_url}"
                return _TransientError(str(refusal), cure, patience_s=UNPROVEN_S)
            return _TransientError(str(refusal), retry_after_s=wait_s)
        if response.is_client_error and status not in (408, 409, 429):
            return refusal
        return ServiceError(f"{server.url} failed ({refusal}), and asks not to be tried again")

    async def _unknown_model(self, model: str, refusal: RefusedError) -> InputError:
        """The likeliest names come first: a hosted API serves hundreds."""
        cure = "check the name"
        if names := sorted(await self.models() or ()):
            names.sort(key=lambda name: -SequenceMatcher(None, name, model).ratio())
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            cure = f"it serves {', '.join(map(self._server.quote, names[:_MOST_NAMES]))}{more}"
        return InputError(f"{self._server.url} has no model {model!r} ({refusal}); {cure}")


def _roots(base_url: str) -> list[httpx.URL]:
    text = base_url.strip()
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text if "://" in text else f"https://{text}")
        if "://" not in text and (url.port or _is_loopback(url.host)):
            url = httpx.URL(f"http://{text}")
        is_host = re.fullmatch(r"[\w.:-]+", url.host)
        if url.scheme in ("http", "https") and is_host and 0 <= (url.port or 0) < 1 << 16:
            path = re.sub(r"/((chat/)?completions|models)$", "", _path(url))
            paths = [path] if path.endswith("/v1") else [path, f"{path}/v1"]
            return [_with_path(url, one) for one in (paths if path else paths[::-1])]
    raise InputError("--base-url is not a server's address; write it like http://127.0.0.1:8080/v1")


def _path(url: httpx.URL) -> str:
    return url.raw_path.decode().partition("?")[0].rstrip("/")


def _with_path(url: httpx.URL, path: str) -> httpx.URL:
    return url.copy_with(path=path or "/", fragment=None)


def _route(root: httpx.URL, name: str) -> httpx.URL:
    return _with_path(root, f"{_path(root)}/{name}")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified  # Servers print 0.0.0.0.
    return host.rstrip(".").rpartition(".")[2] == "localhost"


def _json(response: httpx.Response) -> Any:
    with suppress(ValueError, RecursionError):
        # An answer that was cut off can end inside a character.
        return json.loads(response.content.decode("utf-8-sig", errors="replace"))
    return None


def _plain_text(response: httpx.Response) -> str:
    text = response.text.strip()
    return response.reason_phrase if not text or text.startswith("<") else text


def _is_retried(response: httpx.Response) -> bool:
    """For a response that holds no answer, which a 200 can be too."""
    if (wish := response.headers.get("x-should-retry")) in ("true", "false"):
        return bool(wish == "true")
    return response.status_code in (408, 409, 429) or not response.is_client_error


def _retry_after_s(headers: httpx.Headers) -> float:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait_s := float(headers[name]) * unit_s) < math.inf:
                return wait_s
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after")):
            return max(mktime_tz(date) - time.time(), 0.0)
    return 0.0
