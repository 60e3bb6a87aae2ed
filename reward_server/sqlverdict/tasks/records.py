"""A task, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Task:
    db_id: str
    question: str
    #: The accepted queries. SFT teaches the first.
    golds: tuple[str, ...]
    ordered: bool | None = None
    #: A hint that belongs in the prompt (BIRD's `evidence`).
    evidence: str | None = None
    difficulty: str | None = None
    #: Where it was read, for messages: `dev.json, item 12`.
    source: str = field(default="", compare=False)
    #: The record as read, so that a task is written out with nothing lost.
    record: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def item(self, **candidate: object) -> dict[str, Any]:
        """A `/reward` item for this task; pass `sql=` or `completion=`."""
        return {
            "db_id": self.db_id,
            "gold_sql": list(self.golds),
            "ordered": self.ordered,
            **candidate,
        }
