"""vLLM as the source of GRPO's rollouts: TRL's options for it, and its server."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from importlib.util import find_spec
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict_train.config.launch import LaunchSettings, RolloutSettings
from sqlverdict_train.progress import working_on
from sqlverdict_train.supervisor.commands import LOOPBACK, vllm_command
from sqlverdict_train.supervisor.programs import (
    CrashError,
    Watch,
    describe_exit,
    has_ended,
    running,
)

log = logging.getLogger(__name__)

_HEALTH_TIMEOUT_S = 5


def rollout_options(rollout: RolloutSettings) -> dict[str, Any]:
    if rollout.vllm == "off":
        return {}
    options: dict[str, Any] = {"use_vllm": True, "vllm_mode": rollout.vllm}
    if rollout.vllm == "server":
        options["vllm_server_base_url"] = f"http://{LOOPBACK}:{rollout.port}"
        options["vllm_group_port"] = rollout.group_port
    return options


def check_vllm_is_installed(launch: LaunchSettings) -> None:
    rollout = launch.rollout
    if rollout.vllm == "off":
        return
    if rollout.program and not shutil.which(rollout.program[0], path=launch.env.get("PATH")):
        raise InputError(f"launch.rollout.program: there is no program {rollout.program[0]}")
    # With a server too: the trainer sends its weights through vLLM's code.
    if find_spec("vllm") is None:
        raise InputError("launch.rollout.vllm needs the package vllm: pip install 'trl[vllm]'")


@contextmanager
def vllm_server(launch: LaunchSettings, model: str) -> Iterator[Watch]:
    """Yields once the server answers. What it yields raises if the server has since ended."""
    rollout = launch.rollout
    with running(vllm_command(launch, model), lambda line: log.info("vllm: %s", line)) as server:

        def watch() -> None:
            if (status := server.poll()) is not None:
                raise CrashError(f"the vLLM server {describe_exit(status)}")

        deadline = time.monotonic() + rollout.start_s
        with working_on(f"Starting vLLM on port {rollout.port}"):
            while not has_ended(server) and not _is_healthy(rollout.port):
                if time.monotonic() > deadline:
                    raise CrashError(
                        f"the vLLM server was not ready within {rollout.start_s:g} s (raise "
                        "launch.rollout.start_s if it was still loading)"
                    )
        watch()
        yield watch


def _is_healthy(port: int) -> bool:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=_HEALTH_TIMEOUT_S)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == HTTPStatus.OK
    except (OSError, HTTPException):
        return False
