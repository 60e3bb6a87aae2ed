"""Other frameworks' samples as items, and what becomes of a task's fault there."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlverdict.errors import InputError, InvalidRequestError, TaskFaultError
from sqlverdict.protocol import Item, options
from sqlverdict.protocol.problems import validated
from sqlverdict.tasks.columns import FIELDS, list_names
from sqlverdict.tasks.records import NoGoldError, as_record, reward_fields

log = logging.getLogger(__name__)
# Every sample of a task has the same fault.
_warn_once = lru_cache(maxsize=1024)(log.warning)

_SHOWN = 120


def read_label(label: object, place: str) -> dict[str, Any]:
    """The label's task, as the fields of an `Item`. The database may be absent."""
    try:
        return reward_fields(place, as_record(place, label))
    except NoGoldError as error:
        found = f"it has {list_names(error.names)}" if error.names else "is the label's column set?"
        raise InvalidRequestError(
            f"{place}: no gold; expected a query, or an object with `db_id` and one of "
            f"{', '.join(FIELDS['gold_sql'])} and gold_rows; {found}"
        ) from None
    except InputError as error:
        raise InvalidRequestError(str(error)) from None


def read_sample(
    label: object, beside: options.Options, base: options.FrameworkOptions, place: str
) -> tuple[dict[str, Any], options.FrameworkOptions]:
    """The task, and its options: the label's, over those found `beside` it, over `base`."""
    task = read_label(label, place)
    given = options.layered([beside, options.options_among(label)])
    if "ordered" in given:
        task.setdefault("ordered", given["ordered"])
    return task, options.with_options(base, given, place)


def has_database(task: Mapping[str, Any]) -> bool:
    return "db_id" in task or "db_sql" in task


def only_database(names: Sequence[str]) -> str:
    if len(names) != 1:
        raise InvalidRequestError(
            f"a label has no `db_id`, and the server has {len(names)} databases; "
            'write it like {"db_id": "shop", "gold_sql": "SELECT ..."}, or serve one database'
        )
    return names[0]


def as_item(task: dict[str, Any], completion: object, place: str) -> Item:
    return validated(Item, task | {"completion": completion}, f"{place}: ")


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
    _warn_once("%s; %s", _describe(item, status, detail), outcome)


def _describe(item: Item, status: str, detail: str | None) -> str:
    # repr keeps a label's text from forging lines in the log.
    gold = item.gold_sql or "its gold_rows"
    task = f"{gold!r:.{_SHOWN}} on {item.db_id or item.db_sql!r:.{_SHOWN}}"
    return f"the task is at fault: {status} {detail!r:.{_SHOWN}} for {task}"
