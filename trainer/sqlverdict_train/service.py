"""A connection to the reward server: the user's, or one started for the occasion."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlverdict import Client
from sqlverdict.server.local import local_server

log = logging.getLogger(__name__)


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
