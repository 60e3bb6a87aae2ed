"""Both ends of a stage's process: how it is started and heard, and how it reports and ends."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict.parent_death import die_when_stdin_closes
from sqlverdict_train.run_folder.full_disk import lack_of_room
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import file_errors_explained
from sqlverdict_train.supervisor.commands import Command, stage_command
from sqlverdict_train.supervisor.programs import (
    CrashError,
    Watch,
    describe_exit,
    has_ended,
    running,
)

log = logging.getLogger(__name__)

#: Starts the line on which a child hands over an error raised on purpose: its kind and message.
_ERROR = "sqlverdict-error: "
_KINDS = {kind.__name__: kind for kind in (InputError, ServiceError, SqlVerdictError)}
_GRACE_S = 10


def run_child(
    stage: str,
    folder: RunFolder,
    server: str | None,
    command: Command | None = None,
    watches: Sequence[Watch] = (),
) -> None:
    """Run a stage to its end, logging its output. However this returns, the child is gone."""
    command = command or stage_command(folder.recipe.launch, stage, folder.path, server)
    errors: list[SqlVerdictError] = []

    def hear(line: str) -> None:
        # After one process has given its reason, the others only report that it is gone.
        if errors:
            return
        if error := _handed_over(line):
            errors.append(error)
        else:
            log.info(line)

    with running(command, hear) as child:
        while not has_ended(child) and not errors:
            for watch in watches:
                watch()
        # Time for its trackers to send their last steps.
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_S)
    if errors:
        raise errors[0]
    if child.returncode:
        raise CrashError(f"the {stage} stage {describe_exit(child.returncode)}")


def serve_parent(work: Callable[[], None]) -> int:
    """The child's side: do `work`, and return the exit status."""
    if "RANK" in os.environ:
        # Accelerate's processes share one standard input, which can signal only one of them.
        threading.Thread(target=_die_with_stdin, daemon=True).start()
    else:
        die_when_stdin_closes()
    logger = logging.getLogger("sqlverdict_train")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)
    logger.propagate = False
    threading.excepthook = _report_thread
    try:
        with file_errors_explained():
            work()
    except SqlVerdictError as error:
        name = next(name for name, kind in _KINDS.items() if isinstance(error, kind))
        # In one write, so that another process's output cannot land inside it.
        sys.stdout.write(f"\n{_ERROR}{json.dumps([name, str(error)])}\n")
        sys.stdout.flush()
        return error.exit_status
    return 0


def _die_with_stdin() -> None:
    """For when `launch.keeper`, which would end us, is itself killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGKILL)


def _handed_over(line: str) -> SqlVerdictError | None:
    if not line.startswith(_ERROR):
        return None
    try:
        name, message = json.loads(line.removeprefix(_ERROR))
        return _KINDS[name](message)
    except (ValueError, TypeError, KeyError):
        return None


def _report_thread(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard writes from a thread, and raises the same error again in the main one."""
    if not lack_of_room(failure.exc_value):
        threading.__excepthook__(failure)
