"""Runs the server until it is told to stop."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import uvicorn
import uvloop

from sqlverdict.errors import InputError
from sqlverdict.server.app import create_app
from sqlverdict.server.connections import KEEP_ALIVE_S, Connection, Connections, SessionConnection
from sqlverdict.server.direct import DirectRoutes
from sqlverdict.service import Service
from sqlverdict.settings import ServerSettings

log = logging.getLogger(__name__)


def serve(
    databases: Sequence[Path],
    settings: ServerSettings,
    on_ready: Callable[[str], None],
    postgres: Sequence[Path] = (),
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%F %T")
    logging.getLogger("sqlverdict").setLevel(logging.INFO)
    # Each connection takes a descriptor, and a trainer may open thousands.
    with contextlib.suppress(ValueError):  # macOS has a ceiling below its hard limit
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Scripts are built next. A container's first process would ignore a signal with no handler.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    service = Service(databases, settings, postgres)
    app = create_app(service, settings)
    connections = Connections(settings, app.state.metrics)
    server = uvicorn.Server(
        uvicorn.Config(
            DirectRoutes(app),
            interface="asgi3",
            http=partial(Connection, connections),  # type: ignore[arg-type]
            ws=SessionConnection,
            ws_max_size=settings.max_message_kb << 10,
            ws_per_message_deflate=False,
            # A trainer that is busy answers no ping. --session-idle-s finds the clients that died.
            ws_ping_interval=None,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=settings.drain_s,
        )
    )
    # uvicorn raises the signal again after it has drained. A drained stop is a clean one.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))

    async def run() -> None:
        await service.pool.start()
        sweeping = asyncio.create_task(connections.sweep())
        try:
            with _listen(settings.host, settings.port) as listener:
                connections.fit_descriptors()
                on_ready(_announce(listener, service, settings))
                await server.serve([listener])
        finally:
            sweeping.cancel()
            await service.close()
        log.info("stopped")

    # A batch is thousands of short-lived objects, none in a cycle.
    gc.freeze()
    gc.set_threshold(50_000)
    uvloop.run(run())


def _listen(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda found: found[0])
        is_ipv6 = family == socket.AF_INET6
        return socket.create_server(address, family=family, dualstack_ipv6=is_ipv6)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error}); choose another --host or --port"
        ) from None


def _announce(listener: socket.socket, service: Service, settings: ServerSettings) -> str:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    count = service.database_count
    log.info("serving on %s (databases: %d, workers: %d)", url, count, settings.workers)
    if not count:
        log.warning(
            "found no database yet; expected x.sqlite, x.db, x.sqlite3, x.sql or x/x.sqlite"
        )
    if not settings.api_key and not ipaddress.ip_address(host).is_loopback:
        log.warning(
            "listening beyond loopback with no API key: whoever reaches this port can read "
            "every database; set SQLVERDICT_API_KEY"
        )
    return url
