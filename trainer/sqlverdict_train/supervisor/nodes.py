"""How the main node tells the others what to run: a file in the run folder, which they share.

The main node rewrites the file every second. Only a file that is seen to change is believed, so
one left by an earlier run misleads nobody, and the nodes' clocks need not agree.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from sqlverdict.errors import SqlVerdictError
from sqlverdict_train.config import Stage
from sqlverdict_train.run_folder.storage import write_text
from sqlverdict_train.supervisor.programs import POLL_S

_BEAT_S = 1.0


class Attempt(BaseModel):
    """One try at a stage, which every node must join."""

    name: str
    stage: Stage
    port: int


class Orders(BaseModel):
    beat: str = ""
    attempt: Attempt | None = None
    ended: bool = False
    error: str | None = None


class Announcer:
    """The main node's side."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._orders = Orders()
        self._writing = threading.Lock()

    @contextmanager
    def on_air(self) -> Iterator[None]:
        over = threading.Event()

        def beat() -> None:
            while not over.wait(_BEAT_S):
                self._write()

        threading.Thread(target=beat, daemon=True).start()
        failure = None
        try:
            yield
        except BaseException as error:
            failure = str(error) if isinstance(error, Exception) else "it was interrupted"
            raise
        finally:
            over.set()
            self._orders = Orders(ended=True, error=failure)
            self._write()

    @contextmanager
    def attempt(self, stage: Stage, port: int) -> Iterator[None]:
        self._orders = Orders(attempt=Attempt(name=uuid.uuid4().hex, stage=stage, port=port))
        try:
            yield
        finally:
            self._orders = Orders()

    def _write(self) -> None:
        # A full disk is reported by the stage that it stops.
        with self._writing, suppress(OSError):
            orders = self._orders.model_copy(update={"beat": uuid.uuid4().hex})
            write_text(self._path, orders.model_dump_json())


class Listener:
    """The side of every other node."""

    def __init__(self, path: Path, patience_s: float) -> None:
        self._path = path
        self._patience_s = patience_s
        self._last = self._read()
        self._believed: Orders | None = None
        self._heard_at = time.monotonic()

    def orders(self) -> Orders:
        """The newest. Waits for the first, and raises once the main node has fallen silent."""
        while True:
            if (found := self._read()) and found != self._last:
                self._last = self._believed = found
                self._heard_at = time.monotonic()
            if time.monotonic() - self._heard_at > self._patience_s:
                raise SqlVerdictError(
                    f"no word from the main node in {self._path.parent} for {self._patience_s:g} s "
                    "(launch.wait_s): start it with launch.node_rank=0, and give every node the "
                    "same --out on a shared file system"
                )
            if self._believed:
                return self._believed
            time.sleep(POLL_S)

    def _read(self) -> Orders | None:
        try:
            return Orders.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):
            return None
