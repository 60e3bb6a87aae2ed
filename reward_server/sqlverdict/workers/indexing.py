"""Leads the workers through building an index and searching it. It runs in the front process."""

import asyncio
from collections.abc import Hashable, Sequence
from itertools import groupby
from weakref import WeakValueDictionary

from sqlverdict import messages
from sqlverdict.messages import Case, Death, Fault, Mentioned
from sqlverdict.verdict import Status
from sqlverdict.workers.pool import Pool

_TRIES = 4
_PAUSE_S = 0.025
# A file counts as settled 2 s after a write, at the latest.
_PAUSES_TO_SETTLE = 120
_MOST_DEATHS = 16


class ValueFinder:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._building: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def find(
        self, questions: Sequence[tuple[str, str]], most: int, client: Hashable
    ) -> list[Mentioned | Fault]:
        """For each database and question. An index that is missing is built first."""
        cases = [Case(db_id, (), "", None, text, False) for db_id, text in questions]
        distinct = sorted(dict.fromkeys(cases), key=messages.task_of)
        replies = await self._search(distinct, most, client)
        unbuilt = [case for case in distinct if case not in replies]
        # One database at a time, which leaves the other workers to the rewards.
        for db_id, group in groupby(unbuilt, key=lambda case: case.db_id):
            left = list(group)
            for _ in range(_TRIES):
                if fault := await self._build(db_id, client):
                    break
                replies |= await self._search(left, most, client)
                if not (left := [case for case in left if case not in replies]):
                    break
            replies |= dict.fromkeys(left, fault or _changing(db_id))
        return [replies[case] for case in cases]

    async def _search(
        self, cases: list[Case], most: int, client: Hashable
    ) -> dict[Case, Mentioned | Fault]:
        """Without those whose index has yet to be built."""
        found = await self._pool.run(messages.VALUES, messages.ValuesOptions(most), cases, client)
        return {
            case: reply
            for case, reply in zip(cases, found, strict=True)
            if isinstance(reply, Fault) or reply.values is not None
        }

    async def _build(self, db_id: str, client: Hashable) -> Fault | None:
        versions: set[str] = set()
        unsettled = deaths = 0
        skip = False
        async with self._building.setdefault(db_id, asyncio.Lock()):
            while len(versions) <= _TRIES and unsettled < _PAUSES_TO_SETTLE:
                (step,) = await self._pool.run(
                    messages.INDEX, messages.IndexOptions(skip), [messages.Task(db_id)], client
                )
                # A view that takes its worker down is left out, and the rest is still indexed.
                skip = isinstance(step, Death)
                deaths += skip
                if isinstance(step, Fault):
                    if skip and deaths <= _MOST_DEATHS:
                        continue
                    return step
                if step.is_finished:
                    return None
                if step.version:
                    versions.add(step.version)
                else:
                    unsettled += 1
                if step.is_waiting:
                    await asyncio.sleep(_PAUSE_S)
        return _changing(db_id)


def _changing(db_id: str) -> Fault:
    detail = f"{db_id} keeps changing while its values are indexed; serve a copy of it"
    return Fault(Status.GOLD_ERROR.value, messages.brief(detail))
