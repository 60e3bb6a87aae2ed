"""How the main node tells the others what to run: a file in the run folder, which they share.

The main node rewrites the file every second. Only a file that is seen to change is believed, so
one left by an earlier run misleads nobody, and the nodes' clocks need not agree.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.sections import Training
from sqlverdict_train.kinds.reward_server import RewardService
from sqlverdict_train.run_folder.changes import as_begun, describe_changes
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import write_text
from sqlverdict_train.supervisor.commands import stage_command
from sqlverdict_train.supervisor.processes import POLL_S, run_child
from sqlverdict_train.supervisor.stalls import CrashError, StallError

_HEARTBEAT_S = 1.0
_HEARTBEATS_TO_BE_HEARD = 3

log = logging.getLogger(__name__)


class Attempt(BaseModel):
    """One try at a stage, which every node must join."""

    name: str
    stage: Training
    port: int


class MainNodeStatus(BaseModel):
    beat: str = ""
    attempt: Attempt | None = None
    #: The attempt is about to be ended, and each node should log its stacks first.
    stalled: bool = False
    ended: bool = False
    error: str | None = None


class StatusWriter:
    """The main node's side."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._status = MainNodeStatus()
        self._writing = threading.Lock()

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        over = threading.Event()

        def beat() -> None:
            while not over.wait(_HEARTBEAT_S):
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
            self._status = MainNodeStatus(ended=True, error=failure)
            self._write()

    @contextmanager
    def attempt(self, stage: Training, port: int) -> Iterator[None]:
        self._status.attempt = Attempt(name=uuid.uuid4().hex, stage=stage, port=port)
        try:
            yield
        finally:
            self._status.attempt, self._status.stalled = None, False

    def tell_of_stall(self) -> None:
        """Ours are frozen meanwhile, so that no process fails of another's end unseen."""
        self._status.stalled = True
        time.sleep(_HEARTBEATS_TO_BE_HEARD * _HEARTBEAT_S)

    def _write(self) -> None:
        # A full disk is reported by the stage that it stops.
        with self._writing, suppress(OSError):
            status = self._status.model_copy(update={"beat": uuid.uuid4().hex})
            write_text(self._path, status.model_dump_json())


class StatusReader:
    """The side of every other node."""

    def __init__(self, path: Path, wait_s: float) -> None:
        self._path = path
        self._wait_s = wait_s
        self._last = self._read()
        self._current: MainNodeStatus | None = None
        self._changed_at = time.monotonic()

    def latest(self) -> MainNodeStatus:
        """Waits for the first change, and raises once the main node has fallen silent."""
        while True:
            if (found := self._read()) and found != self._last:
                self._last = self._current = found
                self._changed_at = time.monotonic()
            if time.monotonic() - self._changed_at > self._wait_s:
                raise SqlVerdictError(
                    f"no word from the main node in {self._path.parent} for {self._wait_s:g} s "
                    "(launch.wait_s): start it with launch.node_rank=0, and give every node the "
                    "same --out on a shared file system"
                )
            if self._current:
                return self._current
            time.sleep(POLL_S)

    def _read(self) -> MainNodeStatus | None:
        try:
            return MainNodeStatus.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):
            return None


class _AttemptOverError(Exception):
    """The main node has moved on."""


def run_secondary_node(folder: RunFolder, recipe: Recipe, service: RewardService) -> None:
    """Return once the main node has finished the run. It alone decides on retries."""
    log.info("Node %d: waiting for the main node", recipe.launch.node_rank)
    reader = StatusReader(folder.node_status, recipe.launch.wait_s)
    joined = None

    def watch() -> None:
        if (latest := reader.latest()).attempt != joined:
            raise _AttemptOverError
        if latest.stalled:
            raise StallError("the main node has seen no progress")

    while not (status := reader.latest()).ended:
        if status.attempt is None or status.attempt == joined:
            time.sleep(POLL_S)
            continue
        joined, stage = status.attempt, status.attempt.stage
        _check_recipe(folder, recipe)
        log.info("%s: joining the main node", stage)
        try:
            service.restore()
            command = stage_command(recipe.launch, stage, folder.path, service.url, joined.port)
            with suppress(_AttemptOverError):
                run_child(stage, command, [watch, service.watch])
        except (CrashError, ServiceError) as failure:
            log.warning("Warning: %s. Waiting for the main node", failure)
    if status.error is not None:
        raise SqlVerdictError(f"the main node gave up: {status.error}")


def _check_recipe(folder: RunFolder, recipe: Recipe) -> None:
    main = RunFolder(folder.path).recipe
    changes = describe_changes(main, as_begun(folder, recipe))
    if main.launch.nodes != recipe.launch.nodes:
        changes = f"  launch.nodes: {main.launch.nodes} -> {recipe.launch.nodes}\n{changes}"
    if changes:
        raise InputError(
            f"this node's recipe differs from the main node's:\n{changes.rstrip()}\n"
            "Give every node the same command, but for launch.node_rank."
        )
