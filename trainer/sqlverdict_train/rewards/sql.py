"""The server's verdicts as a TRL reward function."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from pydantic import ValidationError

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict.protocol import UNCHECKED, RankingWarning, Result, RewardOptions, describe_problems
from sqlverdict.protocol.options import options_by_row, with_options
from sqlverdict.verdict import Status
from sqlverdict_train.rewards.completions import Completion, LogExtra, LogMetric, check_column


class SqlReward:
    """Pays each completion by running its SQL on a sqlverdict server.

    `client` is a `Client` or a server's URL. The `*_column` arguments name the dataset's columns.
    A row has gold SQL or expected rows, the latter as a list or as JSON text; `ordered` may be
    absent. A row with neither a database nor a gold is a task of another kind, and gets None.
    `fill_nulls=False` leaves None for every task fault, for callers whose other rewards then give
    None too. `options` are those of `POST /reward`, such as `compare` and `scores`; a column of
    such a name sets one for its row. An outage raises `ServiceError` and is never a reward.
    """

    def __init__(
        self,
        client: Client | str | None = None,
        *,
        db_column: str = "db_id",
        gold_column: str = "gold_sql",
        rows_column: str = "gold_rows",
        ordered_column: str = "ordered",
        name: str = "sql",
        fill_nulls: bool = True,
        **options: Any,
    ) -> None:
        try:
            self._options = RewardOptions(**options)
        except ValidationError as error:
            raise InputError(f"SqlReward: {describe_problems(error.errors())}") from None
        for message in self._options.warnings():
            warnings.warn(message, RankingWarning, stacklevel=2)
        self.client = Client(client) if isinstance(client, str) else client or Client()
        self._columns = {
            "db_id": db_column,
            "gold_sql": gold_column,
            "gold_rows": rows_column,
            "ordered": ordered_column,
        }
        self._fill_nulls = fill_nulls
        self.__name__ = name  # TRL names a reward's metrics after this.

    def __call__(
        self,
        completions: Sequence[Completion | None],
        prompts: Sequence[object] | None = None,
        log_metric: LogMetric | None = None,
        log_extra: LogExtra | None = None,
        **columns: Any,
    ) -> list[float | None]:
        tasks = self._tasks(columns, len(completions))
        others = {name: columns[name] for name in columns if name not in self._columns}
        given = options_by_row(others, len(tasks))
        items, options = [], []
        for at, (task, text) in enumerate(zip(tasks, completions, strict=True)):
            if task:
                ordered = (
                    given[at].get("ordered") if task.get("ordered") is None else task["ordered"]
                )
                items.append(task | {"completion": text, "ordered": ordered})
                options.append(with_options(self._options, given[at], f"SqlReward: row {at}"))
        judged = self.client.reward_each(items, options)
        remaining = iter(judged)
        results = [next(remaining) if task else None for task in tasks]
        if log_metric:
            self._log_shares(judged, log_metric)
        if log_extra:
            log_extra(f"{self.__name__}_status", [one and one.status.value for one in results])
            log_extra(f"{self.__name__}_detail", [one and one.detail for one in results])
            if self._options.variants:
                unchecked = [one and one.is_unchecked for one in results]
                log_extra(f"{self.__name__}_{UNCHECKED}", unchecked)
        rewards = [result.reward if result else None for result in results]
        if not self._fill_nulls:
            return rewards
        groups = list(zip(prompts or [None] * len(tasks), tasks, strict=True))
        return _neutralise_nulls(rewards, groups)

    def _log_shares(self, results: Sequence[Result], log_metric: LogMetric) -> None:
        # Every status every time: a share that is logged only when seen averages too high.
        # Once per row: TRL pools the values of all processes, and in a mixed run each has its own
        # number of SQL rows. It agrees on the names first, so one with no rows may log nothing.
        statuses = Counter(result.status for result in results)
        counts = {status.value: statuses[status] for status in Status}
        if any(result.variants_checked is not None for result in results):
            counts[UNCHECKED] = sum(result.is_unchecked for result in results)
        for name, count in counts.items():
            for _ in results:
                log_metric(f"{self.__name__}/{name}", count / len(results))

    def _tasks(self, columns: Mapping[str, Any], count: int) -> list[dict[str, Any] | None]:
        fields = {field: columns[name] for field, name in self._columns.items() if name in columns}
        needed = {"db_id": "db_column"}
        if "gold_rows" not in fields:
            needed["gold_sql"] = "gold_column"
        for field, argument in needed.items():
            if field not in fields:
                present = sorted(columns.keys() - {"completion_ids", "trainer_state"})
                raise InputError(
                    f"SqlReward needs the column {self._columns[field]!r} and got {present}: "
                    f"rename it in the dataset, or pass {argument}=..."
                )
        for field, values in fields.items():
            check_column("SqlReward", self._columns[field], values, count)
        rows = ({field: values[row] for field, values in fields.items()} for row in range(count))
        return list(map(self._task, rows))

    def _task(self, row: dict[str, Any]) -> dict[str, Any] | None:
        rows = row.pop("gold_rows", None)
        has_sql = row.get("gold_sql") not in (None, "", [], ())
        if has_sql or rows is None or (isinstance(rows, str) and not rows.strip()):
            return row if has_sql or row["db_id"] else None
        row.pop("gold_sql", None)
        try:
            return row | {"gold_rows": json.loads(rows) if isinstance(rows, str) else rows}
        except ValueError as error:
            raise InputError(
                f"SqlReward: {self._columns['gold_rows']!r} holds text that is not JSON ({error}): "
                'write the rows like [[1, "a"], [2, null]]'
            ) from None


def _neutralise_nulls(
    rewards: Sequence[float | None], groups: Sequence[object]
) -> list[float | None]:
    """Give a null the mean of its group, the one value that is neither praise nor blame.

    Beside another reward function TRL counts None as 0, the reward of a wrong answer. A group with
    nothing but nulls keeps them: the same 0 for every sample moves none of them.
    """
    filled: list[float | None] = []
    for _, members in groupby(zip(groups, rewards, strict=True), key=lambda member: member[0]):
        group = [reward for _, reward in members]
        scored = [reward for reward in group if reward is not None]
        neutral = fmean(scored) if scored else None
        filled += [neutral if reward is None else reward for reward in group]
    return filled
