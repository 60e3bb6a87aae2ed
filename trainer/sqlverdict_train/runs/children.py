"""Both ends of a stage's process: how it is started and heard, and how it reports and ends."""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.lifeline import die_when_stdin_closes
from sqlverdict_train.runs.folder import RunFolder
from sqlverdict_train.runs.storage import file_errors_explained

log = logging.getLogger(__name__)

#: Starts the line on which a child hands over the message of an error raised on purpose.
_ERROR = "sqlverdict-error: "


def run_child(stage: str, folder: RunFolder, server: str) -> None:
    """Run a stage to its end, logging its output. However this returns, the child is gone."""
    # -P keeps a stray `datasets/` or `trl.py` in the working directory from being imported.
    module = [sys.executable, "-P", "-u", "-m", "sqlverdict_train.stages"]
    message = None
    with subprocess.Popen(
        [*module, stage, str(folder.path), server],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=_environment(),
        # Its own group: Ctrl-C reaches only us, and one signal ends it with its data loaders.
        start_new_session=True,
    ) as child:
        try:
            for line in child.stdout or ():
                if line.startswith(_ERROR):
                    message = json.loads(line.removeprefix(_ERROR))
                elif line.strip():
                    log.info(line.rstrip())
            status = child.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    if message is not None:
        raise (InputError if status == InputError.exit_status else SqlVerdictError)(message)
    if status:
        raise SqlVerdictError(
            f"the {stage} stage {_describe_exit(status)}. Its output is in {folder.log}; "
            "the same command resumes the run."
        )


def serve_parent(work: Callable[[], None]) -> int:
    """The child's side: do `work`, and return the exit status."""
    die_when_stdin_closes()
    logger = logging.getLogger("sqlverdict_train")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with file_errors_explained():
            work()
    except SqlVerdictError as error:
        print(f"\n{_ERROR}{json.dumps(str(error))}")
        return error.exit_status
    return 0


def _environment() -> dict[str, str]:
    # TRL refuses one process that sees several GPUs.
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return {**os.environ, "CUDA_VISIBLE_DEVICES": first_gpu, "PYTHONIOENCODING": "utf-8"}


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    return f"was ended by signal {-status}" if status < 0 else f"failed with exit status {status}"
