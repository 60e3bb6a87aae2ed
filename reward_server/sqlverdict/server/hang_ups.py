"""Cancels the work of a request whose client has gone."""

import asyncio

from starlette.types import Receive

# Most requests are answered sooner, and need no task to watch them.
_WATCH_AFTER_S = 0.1


class HangUps:
    """One timer serves all requests: making and cancelling one for each is slow."""

    def __init__(self) -> None:
        self._unwatched: dict[asyncio.Task[object], Receive] = {}
        self._watchers: dict[asyncio.Task[object], asyncio.Task[None]] = {}
        self._has_timer = False

    def watch(self, task: asyncio.Task[object], receive: Receive) -> None:
        """The request's body must have been read."""
        self._unwatched[task] = receive
        if not self._has_timer:
            self._has_timer = True
            task.get_loop().call_later(_WATCH_AFTER_S, self._start_watchers)

    def forget(self, task: asyncio.Task[object]) -> bool:
        """Whether we have cancelled it."""
        if self._unwatched.pop(task, None):
            return False
        return not self._watchers.pop(task).cancel()

    def _start_watchers(self) -> None:
        self._has_timer = False
        while self._unwatched:
            task, receive = self._unwatched.popitem()
            self._watchers[task] = asyncio.create_task(_cancel_on_hang_up(task, receive))


async def _cancel_on_hang_up(task: asyncio.Task[object], receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    task.cancel()
