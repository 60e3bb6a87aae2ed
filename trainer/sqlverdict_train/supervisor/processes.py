"""The supervisor's child processes, a stage or the vLLM server, of which nothing is left after."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from importlib.util import find_spec

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config.launch import INSTALL_VLLM, LOOPBACK, LaunchSettings
from sqlverdict_train.progress import Part, begin, working_on
from sqlverdict_train.run_folder.state import StageMessage
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.supervisor.commands import Command, vllm_command
from sqlverdict_train.supervisor.stalls import CrashError, StallError, log_stacks

log = logging.getLogger(__name__)

POLL_S = 0.2
_REAPER = (sys.executable, "-P", "-m", "sqlverdict_train.supervisor.reaper")
_VLLM_PARSER = (sys.executable, "-P", "-m", "sqlverdict_train.supervisor.vllm_parser")
# A killed process can take long to give back a GPU's memory.
_STOP_LIMIT_S = 60
_DRAIN_LIMIT_S = 10
_GRACE_S = 10
_HEALTH_TIMEOUT_S = 5

#: Called often while a program runs. It raises to end the program.
Watch = Callable[[], None]


@contextmanager
def running(command: Command, on_line: Callable[[str], None]) -> Iterator[subprocess.Popen[str]]:
    """`on_line` gets each line of output, the last of them before the block is left."""
    process = subprocess.Popen(
        [*(_REAPER if command.foreign else ()), *command.arguments],
        stdin=subprocess.PIPE,  # It closes when we die, which ends the program.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=command.environment(),
        # Its own group: Ctrl-C reaches only us, and one signal ends it with its data loaders.
        start_new_session=True,
    )
    # In a thread: a process that the program left behind can hold the pipe open.
    reader = threading.Thread(target=_read, args=(process, on_line), daemon=True)
    try:
        reader.start()
        yield process
    except StallError as stall:
        # A foreign program's first process is the reaper, which has work left to do.
        log_stacks(process.pid, stall, spare_first=command.foreign)
        raise
    finally:
        if process.stdin:
            process.stdin.close()
        if command.foreign:
            has_ended(process, _STOP_LIMIT_S)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        if reader.is_alive():
            reader.join(_DRAIN_LIMIT_S)


def has_ended(process: subprocess.Popen[str], wait_s: float = POLL_S) -> bool:
    """Waits that long for it at most."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(wait_s)
    return process.returncode is not None


def describe_exit(status: int) -> str:
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return "was killed, perhaps for lack of memory"
    return f"was ended by signal {-status}" if status < 0 else f"failed with exit status {status}"


def _read(process: subprocess.Popen[str], on_line: Callable[[str], None]) -> None:
    if process.stdout:
        with process.stdout as lines:
            for line in lines:
                if line.strip():
                    on_line(line.rstrip())


def run_child(stage: str, command: Command, watches: Sequence[Watch] = ()) -> None:
    """Run a stage to its end, logging its output. However this returns, the child is gone."""
    errors: list[SqlVerdictError] = []

    def on_line(line: str) -> None:
        # After one process has given its reason, the others only report that it is gone.
        if errors:
            return
        if (message := StageMessage.from_line(line)) is None:
            log.info(line)
        elif message.step is not None:
            begin(message.text, message.step)
        elif error := message.error():
            errors.append(error)
        else:
            log.warning(message.text)

    with running(command, on_line) as child:
        while not has_ended(child) and not errors:
            for watch in watches:
                watch()
        has_ended(child, _GRACE_S)  # Time for its trackers to send their last steps.
    if errors:
        raise errors[0]
    if child.returncode:
        raise CrashError(f"the {stage} stage {describe_exit(child.returncode)}")


def check_vllm_is_installed(launch: LaunchSettings) -> None:
    rollout = launch.rollout
    if rollout.vllm == "off":
        return
    if rollout.program and not shutil.which(rollout.program[0], path=launch.env.get("PATH")):
        raise InputError(f"launch.rollout.program: there is no program {rollout.program[0]}")
    # With a server too: the trainer sends its weights through vLLM's code.
    if find_spec("vllm") is None:
        raise InputError(f"launch.rollout.vllm needs the package vllm: {INSTALL_VLLM}")


def check_vllm_arguments(launch: LaunchSettings) -> None:
    """By vLLM's own parser, which is slow to import. Another `program` may have another parser."""
    rollout = launch.rollout
    if rollout.vllm != "server" or rollout.program or not rollout.arguments:
        return
    server = vllm_command(launch, "MODEL")
    arguments = server.arguments[server.arguments.index("serve") :]
    lines: list[str] = []
    with (
        working_on("Checking launch.rollout.arguments with vLLM"),
        running(
            Command([*_VLLM_PARSER, *arguments], server.variables, True), lines.append
        ) as check,
    ):
        has_ended(check, rollout.start_s)
    said = lines[-1] if lines else "no answer"
    if check.returncode == InputError.exit_status:
        raise InputError(f"bad recipe: launch.rollout.arguments: {said}")
    if check.returncode:
        log.warning("Warning: vLLM could not check launch.rollout.arguments: %s", said)


@contextmanager
def vllm_server(
    launch: LaunchSettings, model: str, plan: VllmPlan | None = None
) -> Iterator[Watch]:
    """Yields once the server answers. What it yields raises if the server has since ended."""
    rollout = launch.rollout
    command = vllm_command(launch, model, plan)
    begin(Part.VLLM)
    with running(command, lambda line: log.info("vllm: %s", line)) as server:

        def watch() -> None:
            if (status := server.poll()) is not None:
                raise CrashError(f"the vLLM server {describe_exit(status)}")

        deadline = time.monotonic() + rollout.start_s
        with working_on(f"Starting vLLM on port {rollout.port}"):
            while not has_ended(server) and not _is_healthy(rollout.port):
                if time.monotonic() > deadline:
                    raise StallError(
                        f"the vLLM server was not ready within {rollout.start_s:g} s (raise "
                        "launch.rollout.start_s if it was still loading)"
                    )
        watch()
        begin(Part.IMPORTS)
        yield watch


def _is_healthy(port: int) -> bool:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=_HEALTH_TIMEOUT_S)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == HTTPStatus.OK
    except (OSError, HTTPException):
        return False
