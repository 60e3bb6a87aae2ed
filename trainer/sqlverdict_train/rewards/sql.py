"""The server's verdicts as a TRL reward function."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from pydantic import ValidationError

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict.protocol import RewardOptions, describe_problems
from sqlverdict.verdict import Status


class SqlReward:
    """Pays each completion by running its SQL on a sqlverdict server.

    `client` is a `Client` or a server's URL. The `*_column` arguments name the dataset's columns;
    the `ordered` one may be absent. `options` are those of `POST /reward`, such as `compare` and
    `scores`. An outage raises `ServiceError` and is never turned into a reward.
    """

    def __init__(
        self,
        client: Client | str | None = None,
        *,
        db_column: str = "db_id",
        gold_column: str = "gold_sql",
        ordered_column: str = "ordered",
        name: str = "sql",
        **options: Any,
    ) -> None:
        try:
            self._options = RewardOptions(**options).model_dump(mode="json", exclude_unset=True)
        except ValidationError as error:
            raise InputError(f"SqlReward: {describe_problems(error.errors())}") from None
        self.client = Client(client) if isinstance(client, str) else client or Client()
        self._db_column = db_column
        self._gold_column = gold_column
        self._ordered_column = ordered_column
        self.__name__ = name  # TRL names a reward's metrics after this.

    def __call__(
        self,
        completions: Sequence[str | Sequence[Mapping[str, Any]]],
        prompts: Sequence[object] | None = None,
        log_metric: Callable[[str, float], None] | None = None,
        log_extra: Callable[[str, list[str]], None] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        tasks = self._tasks(columns, len(completions))
        items = [task | {"completion": text} for task, text in zip(tasks, completions, strict=True)]
        response = self.client.reward(items, **self._options)
        statuses = [result.status for result in response.results]
        if log_metric:
            # Every status every time: a share that is logged only when seen averages too high.
            counts = Counter(statuses)
            for status in Status:
                log_metric(f"{self.__name__}/{status}", counts[status] / max(len(statuses), 1))
        if log_extra:
            log_extra(f"{self.__name__}_status", [status.value for status in statuses])
        groups = list(zip(prompts or [None] * len(tasks), tasks, strict=True))
        return _neutralise_nulls(response.rewards, groups)

    def _tasks(self, columns: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
        for argument, name in (("db_column", self._db_column), ("gold_column", self._gold_column)):
            if name not in columns:
                present = sorted(columns.keys() - {"completion_ids", "trainer_state"})
                raise InputError(
                    f"SqlReward needs the column {name!r} and got {present}: "
                    f"rename it in the dataset, or pass {argument}=..."
                )
        names = {
            "db_id": self._db_column,
            "gold_sql": self._gold_column,
            "ordered": self._ordered_column,
        }
        fields = {field: columns[name] for field, name in names.items() if name in columns}
        for field, values in fields.items():
            if isinstance(values, str) or len(values) != count:
                raise InputError(
                    f"SqlReward needs {names[field]!r} as a list with one value per completion"
                )
        return [{field: values[row] for field, values in fields.items()} for row in range(count)]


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
