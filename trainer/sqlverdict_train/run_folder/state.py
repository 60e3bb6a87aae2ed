"""How a run stands: its state file for programs, `train.log` for people, and what feeds them.

Only the supervisor writes either file. A stage sends it warnings and its error as typed lines.
"""

import json
import logging
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

import psutil
from pydantic import BaseModel, Field

from sqlverdict.errors import ERRORS_BY_CODE, SqlVerdictError
from sqlverdict.files import sync
from sqlverdict_train.run_folder import storage
from sqlverdict_train.run_folder.layout import RunFolder

#: How the log's last entry begins when a run fails or is stopped.
ERROR, STOPPED = "error: ", "Stopped. "
#: `unfinished` is never saved: it is `running` with no process to be seen.
StateName = Literal["running", "failed", "stopped", "finished", "unfinished"]

_LAST_WARNINGS = 10
_MESSAGE_PREFIX = "sqlverdict-message: "
_ERRORS = ERRORS_BY_CODE | {
    kind.code: kind for kind in (storage.DamagedFileError, storage.FullDiskError)
}
_updating = threading.Lock()  # A stage's warnings arrive in a thread.


class Failure(BaseModel):
    #: None if the error was not raised on purpose, or the run is older than codes.
    code: str | None = None
    message: str


class ProcessIdentity(BaseModel):
    """The supervisor. Asking after it takes no lock, which could turn a starting run away."""

    host: str
    pid: int = Field(gt=0, lt=2**31)
    #: Since boot, so that setting the clock changes nothing. It tells a reused pid apart.
    started_s: float
    #: A copy of the folder has another, and nothing runs in the copy.
    folder_inode: int

    @classmethod
    def of(cls, pid: int, folder: RunFolder) -> Self:
        started_s = round(psutil.Process(pid).create_time() - psutil.boot_time(), 2)
        inode = folder.path.stat().st_ino
        return cls(host=socket.gethostname(), pid=pid, started_s=started_s, folder_inode=inode)

    def is_running(self, folder: RunFolder) -> bool:
        with suppress(psutil.Error, OSError):
            is_zombie = psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
            return not is_zombie and self == self.of(self.pid, folder)
        return False


class SavedState(BaseModel):
    state: StateName = "unfinished"
    #: The last to start: prepare, sft, grpo, control or evaluate.
    stage: str | None = None
    #: The last, which stays through a resume until the run is finished.
    error: Failure | None = None
    #: The latest, each after its time.
    warnings: list[str] = Field(default_factory=list)
    process: ProcessIdentity | None = None


def saved_state(folder: RunFolder, problems: list[str] | None = None) -> SavedState:
    """Never fails: the log stands in for a file that is damaged, which `problems` then says."""
    try:
        return SavedState.model_validate(storage.read_json(folder.state))
    except (OSError, ValueError, storage.DamagedFileError) as error:
        if problems is not None and not isinstance(error, FileNotFoundError):
            problems.append(f"left out {folder.state}, which is damaged or unreadable")
        return _migrated(folder.log)


def update_state(folder: RunFolder, *new_warnings: str, **changes: object) -> None:
    # A full disk is reported once, by the work that it stops.
    with _updating, suppress(OSError):
        state = saved_state(folder).model_copy(update=changes)
        state.warnings = [*state.warnings, *new_warnings][-_LAST_WARNINGS:]
        try:
            storage.write_json(folder.state, state.model_dump())
        except OSError:  # With no room for a draft, the file's own space still holds the news.
            folder.state.write_text(json.dumps(state.model_dump()))


def _migrated(log: Path) -> SavedState:
    """The state of a run from before state files, whose log is its only record."""
    state, text = SavedState(), ""
    with suppress(OSError):
        text = log.read_text(encoding="utf-8", errors="replace")
    time = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\S* "
    # A line without a time belongs to the entry before it.
    for entry in re.split(rf"\n(?={time}|{ERROR})", text.rstrip()):
        message = re.sub(f"^{time}", "", entry)
        state.state = "stopped" if message.startswith(STOPPED) else "unfinished"
        if message.startswith(ERROR):
            state.state, state.error = "failed", Failure(message=message.removeprefix(ERROR))
        elif re.match(r"Warning: |\w+: warning at step ", message):
            state.warnings = [*state.warnings, entry][-_LAST_WARNINGS:]
    return state


class _RunLog(logging.FileHandler):
    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder.log, encoding="utf-8", errors="backslashreplace")
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._folder = folder

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            update_state(self._folder, self.format(record))
        super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), OSError):  # As in `update_state`.
            super().handleError(record)


@contextmanager
def logging_to(folder: RunFolder) -> Iterator[None]:
    """Keep the log and the state of a folder that this process holds."""
    handler = _RunLog(folder)
    logger = logging.getLogger("sqlverdict_train")
    logger.addHandler(handler)
    try:
        process = ProcessIdentity.of(os.getpid(), folder)
        update_state(folder, state="running", stage=None, process=process)
        yield
    except Exception as error:
        failure = Failure(message=f"{type(error).__name__}: {error}")
        if isinstance(error, SqlVerdictError):
            failure = Failure(code=error.code, message=str(error))
        update_state(folder, state="failed", error=failure, process=None)
        # To the file alone: the command line prints the error itself.
        handler.handle(logging.makeLogRecord({"msg": ERROR + failure.message, "levelno": 0}))
        raise
    except (KeyboardInterrupt, SystemExit):
        update_state(folder, state="stopped", process=None)
        logger.info("%sThe same command resumes the run from its last checkpoint", STOPPED)
        raise
    else:
        if folder.summary.exists():
            update_state(folder, state="finished", error=None, process=None)
        else:
            update_state(folder, state="stopped", process=None)
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
            sync(folder.log)


class StageMessage(BaseModel):
    """One line of a stage's output: a warning, or with a code an error raised on purpose.

    With a step, it names the part of the work that now begins.
    """

    text: str
    code: str | None = None
    step: int | None = None

    @classmethod
    def of_error(cls, error: SqlVerdictError) -> Self:
        """A hook's own class travels as the nearest one that the supervisor knows."""
        codes = (getattr(kind, "code", None) for kind in type(error).__mro__)
        return cls(text=str(error), code=next(code for code in codes if code in _ERRORS))

    @classmethod
    def from_line(cls, line: str) -> Self | None:
        if line.startswith(_MESSAGE_PREFIX):
            with suppress(ValueError):
                return cls.model_validate(json.loads(line.removeprefix(_MESSAGE_PREFIX)))
        return None

    def as_line(self) -> str:
        # Pydantic's own JSON would refuse the lone surrogate of a file name that is not UTF-8.
        return f"\n{_MESSAGE_PREFIX}{json.dumps(self.model_dump())}"

    def send(self) -> None:
        """In one write, so that another process's output cannot land inside it."""
        print(self.as_line() + "\n", end="", flush=True)

    def error(self) -> SqlVerdictError | None:
        return _ERRORS.get(self.code, SqlVerdictError)(self.text) if self.code else None
