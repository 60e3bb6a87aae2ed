"""Other frameworks' labels as tasks, and what becomes of a task's fault there.

The importable rewards use this too, so it imports nothing of the server.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

from pydantic import ValidationError

from sqlverdict.errors import InvalidRequestError, TaskFaultError
from sqlverdict.protocol import Item, describe_problems
from sqlverdict.protocol.options import (
    LABEL_NAMES,
    FrameworkOptions,
    Options,
    as_truth,
    is_gap,
    layered,
    options_among,
    with_options,
)

log = logging.getLogger(__name__)

DB_NAMES = ("db_id", "db", "database", "db_name")
# In this order: Spider's `sql` is a parse tree that stands beside its `query`.
_GOLD_NAMES = ("gold_sql", "gt_sql", "query", "sql")
_DEEPEST = 4
_SHOWN = 120

Task = dict[str, Any]


def read_label(label: object, place: str) -> Task:
    """The fields of an `Item` that describe the task. `db_id` may be absent."""
    task: Task = {}
    for _ in range(_DEEPEST):
        fields = _fields(label, place)
        if (db_id := _first(fields, DB_NAMES)) is not None:
            task["db_id"] = str(db_id) if isinstance(db_id, Integral) else db_id
        if (ordered := fields.get("ordered")) is not None:
            task["ordered"] = as_truth(ordered)
        if gold := _gold(fields, place):
            return task | gold
        if (label := _first(fields, LABEL_NAMES)) is None:
            break
    found = f"it has {', '.join(fields):.{_SHOWN}}" if fields else "is the label's column set?"
    raise InvalidRequestError(
        f"{place}: no gold; expected a query, or an object with `db_id` and one of "
        f"{', '.join(_GOLD_NAMES)} and gold_rows; {found}"
    )


def read_sample(
    label: object, beside: Options, base: FrameworkOptions, place: str
) -> tuple[Task, FrameworkOptions]:
    """The task, and its options: the label's, over those found `beside` it, over `base`."""
    task = read_label(label, place)
    given = layered([beside, options_among(label)])
    if "ordered" in given:
        task.setdefault("ordered", given["ordered"])
    return task, with_options(base, given, place)


def only_database(names: Sequence[str]) -> str:
    if len(names) != 1:
        raise InvalidRequestError(
            f"a label has no `db_id`, and the server has {len(names)} databases; "
            'write it like {"db_id": "shop", "gold_sql": "SELECT ..."}, or serve one database'
        )
    return names[0]


def as_item(task: Task, completion: object, place: str) -> Item:
    try:
        return Item.model_validate(task | {"completion": completion})
    except ValidationError as error:
        raise InvalidRequestError(f"{place}: {describe_problems(error.errors())}") from None


def pay_fault(item: Item, status: str, detail: str | None, reward: float | None) -> float:
    """The reward that the user chose for a task's fault. With none chosen, it is an error."""
    if reward is None:
        raise TaskFaultError(
            f"{_describe(item, status, detail)}; find such tasks with `sqlverdict audit`, "
            "or set the option task_fault_reward"
        )
    report_fault(item, status, detail, f"paid task_fault_reward={reward:g}")
    return reward


def report_fault(item: Item, status: str, detail: str | None, outcome: str) -> None:
    _warn_once(f"{_describe(item, status, detail)}; {outcome}")


# Every sample of a task has the same fault.
@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _describe(item: Item, status: str, detail: str | None) -> str:
    # repr keeps a label's text from forging lines in the log.
    gold = item.gold_sql or "its gold_rows"
    task = f"{gold!r:.{_SHOWN}} on {item.db_id!r:.{_SHOWN}}"
    return f"the task is at fault: {status} {detail!r:.{_SHOWN}} for {task}"


def _fields(label: object, place: str) -> dict[str, Any]:
    # No query starts with one of these. A label may have been encoded twice.
    while isinstance(label, str) and label.lstrip().startswith(("{", "[", '"')):
        label = _decoded(label, place)
    pairs = label.items() if isinstance(label, Mapping) else [("gold_sql", label)]
    return {str(name).strip().lower(): value for name, value in pairs if not is_gap(value)}


def _first(fields: dict[str, Any], names: Sequence[str]) -> object:
    return next((fields[name] for name in names if name in fields), None)


def _gold(fields: dict[str, Any], place: str) -> Task:
    gold: Task = {}
    if name := next((name for name in _GOLD_NAMES if name in fields), None):
        gold["gold_sql"] = fields[name]
    if "gold_rows" in fields:
        gold["gold_rows"] = fields["gold_rows"]
        if name != "gold_sql":  # beside rows, `query` is more likely the question
            gold.pop("gold_sql", None)
    # A typed column holds rows of mixed values, or a query here and a list there, only as JSON.
    return {
        name: _decoded(value, f"{place}.{name}")
        if isinstance(value, str) and value.lstrip().startswith("[")
        else _plain(value)
        for name, value in gold.items()
    }


def _decoded(text: str, place: str) -> object:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(
            f"{place}: not valid JSON ({error}); write it with json.dumps"
        ) from None


def _plain(value: Any) -> Any:
    """pandas reads a list as an array, and a list of lists as an array of arrays."""
    return [_plain(one) for one in value.tolist()] if getattr(value, "ndim", 0) else value
