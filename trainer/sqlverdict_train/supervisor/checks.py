"""Clashes of devices and ports, found before anything starts."""

import socket
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from urllib.parse import urlsplit

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.supervisor.commands import (
    LOOPBACK,
    RANK_VARIABLES,
    stage_command,
    vllm_command,
)

_THIS_MACHINE = (LOOPBACK, "localhost", "0.0.0.0", "::1")
_SET_BY_ROLLOUT = (
    "use_vllm",
    "vllm_mode",
    "vllm_server_base_url",
    "vllm_server_host",
    "vllm_server_port",
    "vllm_group_port",
)
# TRL's defaults.
_VLLM_PORT, _GROUP_PORT = 8000, 51216


def check_launch(recipe: Recipe, server: str | None) -> None:
    """Raise for what the settings alone show to be wrong."""
    launch = recipe.launch
    if taken := sorted(launch.env.keys() & RANK_VARIABLES):
        raise InputError(f"bad recipe: launch.env.{taken[0]}: Accelerate sets it; remove it")
    if launch.rollout.vllm != "off" and (both := sorted(recipe.grpo.keys() & _SET_BY_ROLLOUT)):
        raise InputError(
            f"bad recipe: grpo.{both[0]}: [launch.rollout] sets it; remove one of the two"
        )
    for stage in recipe.stages:
        if launch.nodes > 1 and getattr(recipe, stage).get("save_on_each_node"):
            raise InputError(
                f"bad recipe: {stage}.save_on_each_node: the nodes share one folder; remove it"
            )
    # Building a command looks its devices up among the visible ones.
    stage_command(launch, recipe.stages[0], Path(), server)
    if launch.rollout.vllm == "server":
        vllm_command(launch, recipe.model.name)
    uses = [*_own_ports(recipe).items()]
    places = [*((key, (LOOPBACK, port)) for key, port in uses), *_other_places(recipe, server)]
    for (first, place), (second, other) in combinations(places, 2):
        if place == other:
            raise InputError(f"{first} and {second} overlap on port {place[1]}: change one of them")


def check_ports_are_free(recipe: Recipe) -> None:
    """Found now, and not after the whole of SFT."""
    for key, port in _own_ports(recipe).items():
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((LOOPBACK, port))
            except OSError as error:
                raise InputError(
                    f"{key}: cannot use port {port} ({error.strerror}): choose another"
                ) from None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _own_ports(recipe: Recipe) -> dict[str, int]:
    launch, ports = recipe.launch, {}
    if launch.port:
        ports["launch.port"] = launch.port
    if launch.rollout.vllm == "server":
        ports["launch.rollout.port"] = launch.rollout.port
        ports["launch.rollout.group_port"] = launch.rollout.group_port
    return ports


def _other_places(recipe: Recipe, server: str | None) -> Iterator[tuple[str, tuple[str, object]]]:
    """The servers that the user has started."""
    if server:
        yield "--server", _place(server)
    options = recipe.grpo
    if options.get("use_vllm") and options.get("vllm_mode") == "server":
        yield "grpo.vllm_group_port", (LOOPBACK, options.get("vllm_group_port", _GROUP_PORT))
        if url := options.get("vllm_server_base_url"):
            yield "grpo.vllm_server_base_url", _place(str(url))
        else:
            host = options.get("vllm_server_host", LOOPBACK)
            port = options.get("vllm_server_port", _VLLM_PORT)
            yield "grpo.vllm_server_port", _place(f"{host}:{port}")


def _place(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        raise InputError(
            f"{url!r} is not a server address; write it like http://127.0.0.1:8000"
        ) from None
    # Behind a proxy, two servers can share a port under different paths.
    path = parts.path.rstrip("/").removesuffix("/reward")
    return (LOOPBACK if host in _THIS_MACHINE else host + path), port
