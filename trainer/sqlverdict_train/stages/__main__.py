"""The entry point of a stage's process: STAGE RUN_FOLDER [SERVER_URL]. Not a public command."""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from sqlverdict import Client
from sqlverdict.errors import SqlVerdictError
from sqlverdict.parent_death import die_when_stdin_closes
from sqlverdict.protocol import RankingWarning
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.state import StageMessage
from sqlverdict_train.run_folder.storage import (
    file_errors_explained,
    full_disk_explained,
    lack_of_room,
)


class _ForSupervisor(logging.Formatter):
    """Progress goes as plain lines. Whatever is logged as a warning is kept in the run's state."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return StageMessage(text=text).as_line() if record.levelno >= logging.WARNING else text


def _work() -> None:
    name, path, *server = sys.argv[1:]
    warnings.simplefilter("ignore", RankingWarning)  # The run said it as it began.
    with full_disk_explained(Path(path)), Client(*server) if server else nullcontext() as client:
        # Imported here, so that the child would end with its parent during these slow imports.
        # Looking for garbage among their objects would take a third of the time.
        gc.disable()
        stage = import_module(f"sqlverdict_train.stages.{name}")
        from sqlverdict_train.modeling.devices import leave_process_group

        gc.freeze()
        gc.enable()
        stage.run(RunFolder(Path(path)), client)
        leave_process_group()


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
    try:
        with file_errors_explained():
            work()
    except SqlVerdictError as error:
        # In one write, so that another process's output cannot land inside it.
        print(StageMessage.of_error(error).as_line() + "\n", end="", flush=True)
        return error.exit_status
    return 0


def _die_with_stdin() -> None:
    """For when `supervisor.reaper`, which would end us, is itself killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGKILL)


def _report_thread(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard writes from a thread, and raises the same error again in the main one."""
    if not lack_of_room(failure.exc_value):
        threading.__excepthook__(failure)


if __name__ == "__main__":
    sys.exit(serve_parent(_work))
