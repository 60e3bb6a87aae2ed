"""The entry point of a stage's process: STAGE RUN_FOLDER [SERVER_URL]. Not a public command."""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlverdict import Client
from sqlverdict.errors import SqlVerdictError
from sqlverdict.parent_death import die_when_stdin_closes
from sqlverdict.protocol import RankingWarning
from sqlverdict_train.progress import Part, advanced, begin, parts_sent_to, work_is_done
from sqlverdict_train.rewards.sql import TaskFaultWarning
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.state import StageMessage
from sqlverdict_train.run_folder.storage import (
    file_errors_explained,
    full_disk_explained,
    lack_of_room,
)

# The hub's client writes a download in pieces of 10 MB, between which a slow one looks hung.
_DOWNLOAD_PIECE = 64 << 10


class _ForSupervisor(logging.Formatter):
    """Progress goes as plain lines. Whatever is logged as a warning is kept in the run's state."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return StageMessage(text=text).as_line() if record.levelno >= logging.WARNING else text


class _ImportCounter:
    """Finds no module. Importing torch from a network disk takes minutes, and is progress."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def find_spec(self, name: str, *_search: object) -> None:
        if name not in self._seen:
            self._seen.add(name)
            advanced()


def run_stage(name: str, folder: RunFolder, client: Client | None) -> None:
    import_module(f"sqlverdict_train.stages.{name}").run(folder, client)
    if name == "prepare":
        begin(Part.IMPORTS)
        rehearsal = import_module("sqlverdict_train.stages.rehearsal")
        begin(Part.CHECKS)
        rehearsal.rehearse(folder, client)
    begin(Part.EXIT)


def _work() -> None:
    name, path, *server = sys.argv[1:]
    warnings.simplefilter("ignore", RankingWarning)  # The run said it as it began.
    sys.meta_path.insert(0, _ImportCounter())
    # vLLM destroys its process groups as Python exits, and fails if ours has gone by then.
    # Finalizers run newest first, so this one comes last.
    leaving: list[Callable[[], None]] = []
    weakref.finalize(sys, lambda: [leave() for leave in leaving])
    with full_disk_explained(Path(path)), Client(*server) if server else nullcontext() as client:
        # Imported here, so that the child would end with its parent during these slow imports.
        # Looking for garbage among their objects would take a third of the time.
        gc.disable()
        import_module(f"sqlverdict_train.stages.{name}")
        from huggingface_hub import constants
        from torch import distributed

        from sqlverdict_train.modeling.devices import leave_process_group

        constants.DOWNLOAD_CHUNK_SIZE = _DOWNLOAD_PIECE
        gc.freeze()
        gc.enable()
        run_stage(name, RunFolder(Path(path)), client)
        if distributed.is_available() and distributed.is_initialized():
            distributed.barrier()
        leaving.append(leave_process_group)
        work_is_done()


def serve_parent(work: Callable[[], None]) -> int:
    """The child's side: do `work`, and return the exit status."""
    if "RANK" in os.environ:
        # Accelerate's processes share one standard input, which can signal only one of them.
        threading.Thread(target=_die_with_stdin, daemon=True).start()
    else:
        die_when_stdin_closes()
    logger = logging.getLogger("sqlverdict_train")
    logger.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(_ForSupervisor())
    logger.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)
    logger.propagate = False
    threading.excepthook = _report_thread
    warnings.showwarning = partial(_show_warning, warnings.showwarning)
    try:
        with file_errors_explained(), parts_sent_to(_send_part):
            work()
    except SqlVerdictError as error:
        StageMessage.of_error(error).send()
        return error.exit_status
    return 0


def _send_part(part: str, step: int) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        StageMessage(text=part, step=step).send()


def _die_with_stdin() -> None:
    """For when `supervisor.reaper`, which would end us, is itself killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGKILL)


def _show_warning(usual: Any, message: Warning | str, *rest: Any, **named: Any) -> None:
    """A task's fault goes into the run's state, from whichever process has met the task."""
    if isinstance(message, TaskFaultWarning):
        StageMessage(text=f"Warning: {message}").send()
    else:
        usual(message, *rest, **named)


def _report_thread(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard writes from a thread, and raises the same error again in the main one."""
    if not lack_of_room(failure.exc_value):
        threading.__excepthook__(failure)


if __name__ == "__main__":
    sys.exit(serve_parent(_work))
