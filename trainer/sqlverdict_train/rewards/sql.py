"""The server's verdicts as a TRL reward function."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean
from typing import Any, Literal

from pydantic import ValidationError

from sqlverdict import Client
from sqlverdict.errors import InputError, TaskFaultError
from sqlverdict.protocol import UNCHECKED, RankingWarning, Result, RewardOptions, describe_problems
from sqlverdict.protocol.options import is_gap, options_by_row, split_rows, with_options
from sqlverdict.tasks.columns import GOLD_FIELDS, Columns, as_lists, is_empty_list, plain_name
from sqlverdict.tasks.records import Task, is_query, read_record
from sqlverdict.verdict import Status
from sqlverdict_train.rewards.completions import Completion, LogExtra, LogMetric, check_column

_ARGUMENTS = {
    "db_id": "db_column",
    "gold_sql": "gold_column",
    "gold_rows": "rows_column",
    "ordered": "ordered_column",
    "db_sql": "script_column",
}
_MOST_WARNINGS = 20


class TaskFaultWarning(UserWarning):
    """A task cannot be scored, whatever the model answers."""


class SqlReward:
    """Scores each completion by running its SQL on a sqlverdict server.

    `client` is a `Client` or a server's URL. A row is read as a task file's is, and the
    `*_column` arguments name the dataset's columns where they have unusual names. A row with
    neither a database nor a gold is a task of another kind, and gets None.
    `fill_nulls=False` leaves None for every task fault, for callers whose other rewards then give
    None too. `options` are those of `POST /reward`, such as `compare` and `scores`; a column of
    such a name sets one for its row. An outage raises `ServiceError` and is never a reward.

    A task fault, an unknown database or a gold that cannot run, gives a `TaskFaultWarning` once for
    each cause. `on_task_fault="raise"` raises `TaskFaultError` instead.
    """

    def __init__(
        self,
        client: Client | str | None = None,
        *,
        db_column: str = "db_id",
        gold_column: str = "gold_sql",
        rows_column: str = "gold_rows",
        ordered_column: str = "ordered",
        script_column: str = "db_sql",
        name: str = "sql",
        fill_nulls: bool = True,
        on_task_fault: Literal["warn", "raise"] = "warn",
        **options: Any,
    ) -> None:
        if on_task_fault not in ("warn", "raise"):
            raise InputError(
                f"SqlReward: on_task_fault is 'warn' or 'raise', not {on_task_fault!r}"
            )
        try:
            self._options = RewardOptions(**options)
        except ValidationError as error:
            raise InputError(f"SqlReward: {describe_problems(error.errors())}") from None
        for message in self._options.warnings():
            warnings.warn(message, RankingWarning, stacklevel=2)
        self.client = Client(client) if isinstance(client, str) else client or Client()
        names = (db_column, gold_column, rows_column, ordered_column, script_column)
        self._columns = dict(zip(_ARGUMENTS, names, strict=True))
        renamed = {field: name for field, name in self._columns.items() if name != field}
        if renamed.keys() & GOLD_FIELDS:  # Naming one of the two leaves the other in use.
            renamed |= {"gold_sql": gold_column, "gold_rows": rows_column}
        self._reader = Columns(renamed, _how_to_name)
        self._has_seen_gold = False
        self._fill_nulls = fill_nulls
        self._on_task_fault = on_task_fault
        self._causes_told: dict[Status, set[tuple[str, str | None]]] = {}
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
                ordered = given[at].get("ordered") if task.ordered is None else task.ordered
                items.append(task.item(completion=text, ordered=ordered))
                options.append(with_options(self._options, given[at], f"SqlReward: row {at}"))
        judged = self.client.reward_each(items, options)
        remaining = iter(judged)
        results = [next(remaining) if task else None for task in tasks]
        for task, result in zip(tasks, results, strict=True):
            if task and result and result.reward is None:
                self._tell_of_fault(task, result)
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

    def _tell_of_fault(self, task: Task, result: Result) -> None:
        which = f"db_sql {task.db_sql!r:.100}" if task.db_sql else f"db_id {task.db_id!r:.100}"
        if result.status is Status.UNKNOWN_DB:
            cure = "Correct the db_id, or give the server that database with --db"
        else:
            which += f" and the gold {task.golds[0] if task.golds else task.gold_rows!r:.200}"
            cure = "Correct the gold; `sqlverdict audit` lists such tasks"
        message = (
            f"SqlReward: tasks with {which} cannot be scored "
            f"({result.status.value}: {result.detail}). {cure}."
        )
        if self._on_task_fault == "raise":
            raise TaskFaultError(message)
        cause = (task.db_id, result.detail)
        # Counted by status, so that many broken golds cannot hide a mistyped database.
        told = self._causes_told.setdefault(result.status, set())
        if cause not in told and len(told) < _MOST_WARNINGS:
            told.add(cause)
            last = f" No more {result.status.value} is shown." * (len(told) == _MOST_WARNINGS)
            warnings.warn(
                f"{message} They get None, so only other rewards act on them.{last}",
                TaskFaultWarning,
                stacklevel=3,
            )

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

    def _tasks(self, columns: Mapping[str, Any], count: int) -> list[Task | None]:
        named = [name for name in self._columns.values() if name in columns]
        for name in named:
            check_column("SqlReward", name, columns[name], count)
        known = {name: list(as_lists(columns[name])) for name in named}
        # A column that an argument names hides other spellings of its name.
        hidden = set(map(plain_name, named))
        for name, values in columns.items():
            if plain_name(name) not in hidden and self._reader.fields_among([name]):
                known[name] = as_lists(values)
        present = self._reader.fields_among(known)
        for field in {"db_id", "db_sql"} & (self._reader.mapped.keys() - present):
            raise self._no_column(field, columns)
        if "db_id" not in known or any(map(is_gap, known["db_id"])):
            # The database may stand among verl's extras, or be a schema in a column of any name.
            spelt = hidden | {"completionids"}
            known |= {n: as_lists(v) for n, v in columns.items() if plain_name(n) not in spelt}
        if present.isdisjoint(GOLD_FIELDS):
            raise self._no_column("gold_sql", columns)
        rows, _ = split_rows(known, count)
        tasks = [self._task(f"SqlReward: row {at}", row) for at, row in enumerate(rows)]
        # Were `query` the question or `label` a class, every reward would be None without a word.
        self._has_seen_gold = self._has_seen_gold or (
            self._columns["gold_sql"] in known
            or any(not task or not task.golds or is_query(task.golds) for task in tasks)
        )
        if tasks and not self._has_seen_gold:
            raise self._no_column("gold_sql", columns)
        if all(task.db_id for task in tasks if task):
            return tasks
        served = self.client.databases()
        if len(served) == 1:
            return [task and replace(task, db_id=task.db_id or served[0]) for task in tasks]
        if "db_id" not in present:
            raise self._no_column("db_id", columns)
        return tasks  # An empty cell is that task's fault.

    def _task(self, source: str, row: Mapping[str, Any]) -> Task | None:
        db_id, sql, rows = (self._columns[field] for field in ("db_id", "gold_sql", "gold_rows"))
        has_columns = db_id in row and (sql in row or rows in row)
        is_empty = is_gap(row.get(db_id)) and is_gap(row.get(rows))
        if not (has_columns and is_empty and (is_gap(row.get(sql)) or is_empty_list(row[sql]))):
            return read_record(source, row, self._reader)
        # A task of another kind may have a `solution` or a `query` too, but no SQL in it.
        try:
            task = read_record(source, row, self._reader)
        except InputError:
            return None
        has_sql = is_query(task.golds) and task.golds[0][:3] != "```"  # SQL has lost its fence.
        return task if has_sql or not task.golds else None

    def _no_column(self, field: str, columns: Mapping[str, Any]) -> InputError:
        present = sorted(columns.keys() - {"completion_ids", "trainer_state"})
        return InputError(
            f"SqlReward needs the column {self._columns[field]!r} and got {present}: "
            f"rename it in the dataset, or {_how_to_name(field)}"
        )


def _how_to_name(field: str) -> str:
    return f"pass {_ARGUMENTS[field]}=..." if field in _ARGUMENTS else "rename one"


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
