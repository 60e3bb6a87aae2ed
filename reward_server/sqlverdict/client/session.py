"""A resource that lives on an event loop of its own, usable from any thread or loop.

This is how `Client` and `Verifier` serve sync and async callers with one implementation.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

Resource = TypeVar("Resource")
T = TypeVar("T")


class Session(Generic[Resource]):
    def __init__(self, resource: AbstractAsyncContextManager[Resource]) -> None:
        self.pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._opened: asyncio.Future[Resource] = self._loop.create_future()
        self._closing = asyncio.Event()
        self._calls: set[asyncio.Task[object]] = set()
        self._thread = threading.Thread(
            target=self._run, args=(resource,), name="sqlverdict", daemon=True
        )
        self._thread.start()

    def submit(self, work: Callable[[Resource], Awaitable[T]]) -> Future[T]:
        async def call() -> T:
            if task := asyncio.current_task():
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)
            return await work(await asyncio.shield(self._opened))

        return asyncio.run_coroutine_threadsafe(call(), self._loop)

    def close(self) -> None:
        if self.pid != os.getpid():
            return  # a forked copy: the thread and the resource are the parent's
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self, resource: AbstractAsyncContextManager[Resource]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._hold(resource))

    async def _hold(self, resource: AbstractAsyncContextManager[Resource]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                self._opened.set_result(await stack.enter_async_context(resource))
            except Exception as error:
                self._opened.set_exception(error)
            await self._closing.wait()
            for call in self._calls:
                call.cancel()
