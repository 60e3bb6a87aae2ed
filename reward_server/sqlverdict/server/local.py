"""A private server in a child process, for a command that was given no `--server`."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PosixPath

from sqlverdict.errors import InputError, ServiceError

_STOP_LIMIT_S = 10


class Dump(PosixPath):
    """Among the paths of databases, one that is for `--postgres`."""


def with_dumps(databases: Sequence[Path] | None, postgres: Sequence[Path] | None) -> list[Path]:
    return [*(databases or ()), *map(Dump, postgres or ())]


@contextmanager
def local_server(
    databases: Sequence[Path] = (),
    *,
    workers: int | None = None,
    log: Path | None = None,
) -> Iterator[str]:
    """Yields the server's URL. It ends with the block, or with this process."""
    command = [sys.executable, "-P", "-m", "sqlverdict", "serve", "--exit-with-stdin"]
    command += ["--host=127.0.0.1", "--port=0", "--drain-s=1"]
    command += [f"--{'postgres' if type(path) is Dump else 'db'}={path}" for path in databases]
    command += [f"--workers={workers}"] if workers else []
    with (
        log.open("ab+") if log else tempfile.TemporaryFile() as messages,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=messages,
            text=True,
            start_new_session=True,  # Ctrl-C is for the caller, which may still want a reward
        ) as server,
    ):
        try:
            url = server.stdout.readline().strip() if server.stdout else ""
            if not url:
                status = server.wait()
                messages.seek(0)
                lines = messages.read().decode(errors="replace").splitlines() or ["no message"]
                cause = lines[-1].removeprefix("error: ")
                if status == InputError.exit_status:
                    raise InputError(cause)
                raise ServiceError(f"the reward server did not start: {cause}")
            yield url
        finally:
            server.terminate()
            try:
                server.wait(_STOP_LIMIT_S)
            except subprocess.TimeoutExpired:
                server.kill()
