"""The handle on the child process that builds scripts, which `builder.py` is."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

_CRASHES = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE)


class Order(NamedTuple):
    script: str
    #: Where the database is written until it is whole.
    draft: str
    #: The folder for all versions of this script.
    home: str
    seconds: float
    memory_mb: int
    file_mb: int


class Report(NamedTuple):
    """It has one of `built`, the script's `fault` and the machine's `error`."""

    built: str | None = None
    fault: str | None = None
    #: The arguments of an OSError.
    error: list[Any] | None = None


def over_limit(script: str, limit: str, setting: str) -> Report:
    where = f"--{setting.replace('_', '-')} or SQLVERDICT_{setting.upper()}"
    return Report(fault=f"{script} needs over {limit}; raise {where}, or serve its SQLite file")


class BuildProcess:
    """One child builds many scripts, since starting it takes longer than most builds."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def build(self, order: Order) -> Report:
        """Raises OSError if there can be no child."""
        child = self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", "sqlverdict.engines.sqlite.builder"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # what kills our group must leave it to remove its draft
        )
        orders, reports = cast("tuple[IO[bytes], IO[bytes]]", (child.stdin, child.stdout))
        report = None
        try:
            with contextlib.suppress(BrokenPipeError):
                orders.write(json.dumps(order).encode() + b"\n")
                orders.flush()
            line = reports.readline()
            report = Report(*json.loads(line)) if line else _after_death(order, child.wait())
            return report
        finally:
            if not (report and report.built):
                self.close()
                with contextlib.suppress(OSError):
                    Path(order.draft).unlink()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


def _after_death(order: Order, status: int) -> Report:
    if status == -signal.SIGPROF:
        return over_limit(order.script, f"{order.seconds:g} s of CPU time to build", "max_build_s")
    if -status in _CRASHES:
        return Report(fault=f"{order.script} crashes SQLite ({signal.Signals(-status).name})")
    cause = f"the process that built it ended with status {status}; is the machine out of memory?"
    raise ChildProcessError(cause)
