"""ms-swift's reward function, for its `orms` table."""

from collections.abc import Sequence
from typing import Any

from sqlverdict.adapters.labelled import judge_each
from sqlverdict.client.client import DEFAULT_URL
from sqlverdict.protocol.options import FrameworkOptions, split_rows
from sqlverdict.tasks.labels import report_fault


class SqlVerdict:
    """Pays each completion against the label in its row's columns.

    ms-swift asks only for the shape of its `ORM`, and importing that class would load torch.
    An outage raises. A task's fault is None, or `task_fault_reward`, with a warning.
    """

    def __init__(self, args: object = None, *, url: str = DEFAULT_URL, **options: Any) -> None:
        self.args = args
        self._url = url
        self._options = FrameworkOptions.load(options)

    def __call__(self, completions: Sequence[object], **columns: Any) -> list[float | None]:
        # The other keywords, such as `trainer_state`, are not columns.
        rows, keywords = split_rows(columns, len(completions))
        rewards = []
        for item, result, own in judge_each(self._url, rows, completions, self._options, keywords):
            stand_in = own.task_fault_reward
            if result.reward is None:
                report_fault(item, result.status, result.detail, f"its reward is {stand_in}")
            rewards.append(stand_in if result.reward is None else result.reward)
        return rewards
