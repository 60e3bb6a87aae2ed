"""The pool's handle on one worker process."""

import asyncio
import contextlib
import mmap
import os
import resource
import socket
import sys
import tempfile
import time
from typing import Any, Self

import psutil

from sqlverdict.engines.limits import NO_ITEM, NOTE, Phase
from sqlverdict.engines.shortages import describe
from sqlverdict.errors import ServiceError
from sqlverdict.messages import LENGTH, Start, decode, encode

_START_LIMIT_S = 120


class WorkerProcess:
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        note: mmap.mmap,
    ) -> None:
        self._process = process
        self._reader, self._writer = streams
        self._note = note
        #: Its own and its children's.
        self._cpu_s = (0.0, 0.0)
        self._progressed_at: float | None = None

    @classmethod
    async def start(cls, start: Start, cache_fd: int, spawning: asyncio.Lock) -> Self:
        try:
            # One at a time, as each takes several descriptors for a moment.
            async with spawning:
                worker = await cls._spawn(cache_fd)
        except (OSError, MemoryError) as error:
            cause = describe(error)
            raise ServiceError(f"a worker process could not be started: {cause}") from None
        try:
            async with asyncio.timeout(_START_LIMIT_S):
                await worker.ask(tuple(start))
        except BaseException as error:
            status = await worker.close()
            if isinstance(error, EOFError | OSError):
                raise ServiceError(f"a worker process ended at start, status {status}") from None
            raise
        return worker

    @classmethod
    async def _spawn(cls, cache_fd: int) -> Self:
        with contextlib.ExitStack() as handed_over:
            note_fd = shared_file("note", NOTE.size)
            handed_over.callback(os.close, note_fd)
            note = mmap.mmap(note_fd, NOTE.size)
            ours, theirs = socket.socketpair()
            handed_over.enter_context(theirs)
            streams = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "sqlverdict.workers.worker"),
                    *(str(theirs.fileno()), str(note_fd), str(cache_fd)),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.DEVNULL,
                    pass_fds=(theirs.fileno(), note_fd, cache_fd),
                    env=_environment(),
                    start_new_session=True,  # Ctrl-C is for the server, which then drains
                )
            except BaseException:
                streams[1].close()
                raise
            return cls(process, streams, note)

    async def ask(self, request: object) -> Any:
        """Raises EOFError or OSError if the worker dies first."""
        NOTE.pack_into(self._note, 0, NO_ITEM, Phase.CANDIDATE)
        self._progressed_at = time.monotonic()
        self._writer.write(encode(request))
        (length,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
        reply = decode(await self._reader.readexactly(length))
        self._progressed_at = None
        return reply

    def position(self) -> tuple[int, Phase]:
        """The item of its chunk that it was on, or NO_ITEM, and whose query it was running."""
        index, phase = NOTE.unpack_from(self._note)
        return index, Phase(phase)

    def stalled_s(self) -> float:
        """How long it has had work and used no CPU. A busy machine does not count against it."""
        if self._progressed_at is None:
            return 0.0
        try:
            process = psutil.Process(self._process.pid)
            cpu_s = sum(process.cpu_times()[:2])
            if cpu_s == self._cpu_s[0]:  # it may be waiting for the child that builds a script
                used = cpu_s, sum(sum(child.cpu_times()[:2]) for child in process.children())
            else:
                used = cpu_s, 0.0
        except (psutil.Error, OSError):
            return 0.0  # it has just ended, or we have no descriptor to look with
        if used != self._cpu_s:
            self._cpu_s, self._progressed_at = used, time.monotonic()
        return time.monotonic() - self._progressed_at

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()

    async def wait(self) -> int:
        return await self._process.wait()

    async def close(self) -> int:
        self.kill()
        self._writer.close()
        return await self.wait()


def shared_file(name: str, size: int) -> int:
    """The descriptor of a file of zeros with no path. It takes memory only where it is used."""
    if hasattr(os, "memfd_create"):  # needs no writable folder
        descriptor = os.memfd_create(f"sqlverdict-{name}")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    # `ulimit -f` holds for files in memory too.
    most, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    os.ftruncate(descriptor, size if most == resource.RLIM_INFINITY else min(size, most))
    return descriptor


def _environment() -> dict[str, str]:
    """Only what Python needs: a process that runs strangers' SQL has no use for our secrets."""
    wanted = ("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "HOME", "XDG_CACHE_HOME", "TMPDIR")
    inherited = {name: value for name, value in os.environ.items() if name.startswith(wanted)}
    return inherited | {"TZ": "UTC", "PYTHONHASHSEED": "0"}
