"""A connection to the reward server: the user's, or one started for the occasion."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from sqlverdict import Client
from sqlverdict.errors import ServiceError
from sqlverdict.server.local import local_server
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds.sets import needs_server
from sqlverdict_train.kinds.sql import database_paths

log = logging.getLogger(__name__)

_PROBE_TIMEOUT_S = 1


@contextmanager
def connect(server: str | None, databases: Sequence[Path]) -> Iterator[Client]:
    """Yield a client that has reached `server`, or else a new server for `databases`."""
    with ExitStack() as stack:
        if server is None:
            server = stack.enter_context(local_server(databases))
            log.info("Started a reward server at %s", server)
        client = stack.enter_context(Client(server))
        client.check()
        yield client


class RewardService:
    """The server of a whole run, which may go away and come back. `client` is None without SQL."""

    def __init__(self, recipe: Recipe, server: str | None) -> None:
        self._recipe = recipe
        self._server = server
        self._connection = ExitStack()
        self.client: Client | None = None

    @property
    def url(self) -> str | None:
        return self.client.url if self.client else None

    def open(self) -> None:
        if needs_server(self._recipe):
            databases = [] if self._server else database_paths(self._recipe.data)
            self.client = self._connection.enter_context(connect(self._server, databases))
        elif self._server:
            log.info("The run has no SQL tasks, so it does not use %s", self._server)

    def close(self) -> None:
        self._connection.close()

    def watch(self) -> None:
        """Raise if our own server has died: a stage would wait out its whole deadline for it."""
        if self._own_server_is_gone():
            raise ServiceError(f"the run's own reward server at {self.url} has died")

    def restore(self, *, after_outage: bool = False) -> None:
        """Replace our own server if need be. For the user's, wait as long as a request would."""
        if self._server:
            if self.client and after_outage:
                self.client.reward([])
        elif after_outage or self._own_server_is_gone():
            self.close()
            self.open()

    def _own_server_is_gone(self) -> bool:
        if self._server or not self.url:
            return False
        address = urlsplit(self.url)
        try:
            socket.create_connection((address.hostname, address.port), _PROBE_TIMEOUT_S).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)  # Else it is only busy.
        return False
