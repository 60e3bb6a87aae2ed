"""A task, whatever file it came from."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlverdict.protocol import Cell

Rows = tuple[tuple[Cell, ...], ...]


@dataclass(frozen=True)
class Task:
    db_id: str
    question: str
    #: The accepted queries. SFT teaches the first. Empty where the task has `gold_rows`.
    golds: tuple[str, ...]
    ordered: bool | None = None
    #: A hint that belongs in the prompt (BIRD's `evidence`).
    evidence: str | None = None
    difficulty: str | None = None
    #: Where it was read, for messages: `dev.json, item 12`.
    source: str = field(default="", compare=False)
    #: The record as read, so that a task is written out with nothing lost.
    record: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    #: The expected result, in place of a gold query. `()` expects no rows.
    gold_rows: Rows | None = None
    #: The task's own system message.
    system: str | None = None
    #: An Alpaca row's `instruction`, which `question` starts with. It may be a whole prompt.
    instruction: str | None = None
    #: Where its file lies. BIRD's column descriptions are looked for there.
    folder: Path | None = field(default=None, compare=False, repr=False)

    def gold(self) -> dict[str, Any]:
        """An `/audit` item for this task."""
        if self.gold_rows is not None:
            return {"db_id": self.db_id, "gold_rows": [list(row) for row in self.gold_rows]}
        return {"db_id": self.db_id, "gold_sql": list(self.golds)}

    def item(self, **candidate: object) -> dict[str, Any]:
        """A `/reward` item for this task; pass `sql=` or `completion=`."""
        return {**self.gold(), "ordered": self.ordered, **candidate}

    def wording(self) -> str:
        """The question, but for letter case, spacing and its closing mark."""
        return plain_wording(self.question)

    def gold_field(self) -> dict[str, Any]:
        """The gold as a report shows it: `gold_sql` is a list only where there are several."""
        if self.gold_rows is not None:
            return {"gold_rows": self.gold_rows}
        return {"gold_sql": self.golds[0] if len(self.golds) == 1 else self.golds}


def plain_wording(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(" ?.!。")
