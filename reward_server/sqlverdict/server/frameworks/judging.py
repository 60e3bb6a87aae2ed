"""What the frameworks' routes share: labels and replies in, results out."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fastapi import Request

from sqlverdict.protocol import Item, RewardRequest
from sqlverdict.server.admission import Admission, Ticket
from sqlverdict.server.labels import as_item, only_database, pay_fault, read_label
from sqlverdict.server.metrics import Metrics
from sqlverdict.service import Service
from sqlverdict.settings import FrameworkOptions

# A run sends the same address with every sample.
_parse_options = lru_cache(maxsize=64)(FrameworkOptions.parse)


class Sample(NamedTuple):
    place: str
    label: object
    completion: object


class Judged(NamedTuple):
    item: Item
    result: dict[str, Any]
    task_fault_reward: float | None

    def number(self) -> float:
        """The reward, for a protocol that has no null. Raises TaskFaultError."""
        if self.result["reward"] is not None:
            return float(self.result["reward"])
        status, detail = self.result["status"], self.result["detail"]
        return pay_fault(self.item, status, detail, self.task_fault_reward)


class Judging:
    def __init__(self, service: Service, admission: Admission, metrics: Metrics) -> None:
        self._service = service
        self._metrics = metrics
        self._default_options = admission.settings.framework_options or ""

    async def judge(
        self, request: Request, ticket: Ticket, samples: Sequence[Sample]
    ) -> list[Judged]:
        query = request.scope["query_string"].decode(errors="replace")
        options = _parse_options(f"{self._default_options}&{query}")
        ticket.check_embedded_json([sample.label for sample in samples])
        tasks = [read_label(sample.label, sample.place) for sample in samples]
        default = {}
        if not all("db_id" in task for task in tasks):
            listing = await self._service.databases(ticket.client)
            default["db_id"] = only_database(listing["databases"])
        items = [
            as_item(default | task, sample.completion, sample.place)
            for task, sample in zip(tasks, samples, strict=True)
        ]
        batch = RewardRequest(items=items, **options.for_reward())
        results = (await self._service.reward(batch, ticket.client))["results"]
        self._metrics.count_batch(results, ticket)
        return [
            Judged(item, result, options.task_fault_reward)
            for item, result in zip(items, results, strict=True)
        ]
