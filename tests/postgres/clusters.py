"""The processes of a server's own cluster."""

import json
from pathlib import Path

import psutil

from tests.servers import wait_for

NEVER_CANCELLED = (
    "SELECT strpos(repeat('a', 900000), repeat('a', 200000) || 'b' || repeat('a', 200000))"
)


def _children(process, word):
    found = []
    for child in process.children():
        try:
            found += [child] * (word in " ".join(child.cmdline()))
        except psutil.Error:
            continue
    return found


def watchdog(server):
    return wait_for(lambda: _children(psutil.Process(server.process.pid), "postgres.watchdog"))[0]


def folder_of(server):
    return Path(json.loads(watchdog(server).cmdline()[-1])[1])


def postmaster(server):
    return wait_for(lambda: _children(watchdog(server), "listen_addresses"))[0]


def backends(server):
    return _children(postmaster(server), "sqlverdict_reader")


def busy_backend(server):
    first_seen = {}

    def find():
        for backend in backends(server):
            used = sum(backend.cpu_times()[:2])
            if used > first_seen.setdefault(backend, used) + 0.05:
                return backend
        return None

    return wait_for(find)
