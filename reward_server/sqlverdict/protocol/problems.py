"""What is wrong with a request or a setting, in words."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sqlverdict.errors import InvalidRequestError

Model = TypeVar("Model", bound=BaseModel)

_PROBLEMS_SHOWN = 5
_BESIDE_ITEMS = "beside `items` in a request to {} (in Python, a keyword of {})"
_REWARD = _BESIDE_ITEMS.format("/reward", "reward()")
_REWARD_OR_VARIANT = f"{_REWARD}, or in a request to /vote or /variant"
#: Where each option belongs, for when it is found somewhere else.
OPTION_PLACES = {
    "compare": _REWARD_OR_VARIANT,
    "keep_distinct": _REWARD_OR_VARIANT,
    "variants": _BESIDE_ITEMS.format("/vote, /reward or /audit", "reward(), vote() or audit()"),
    "scores": _REWARD,
    "partial_credit": _REWARD,
    "answer_in": f"{_REWARD}, or in a request to /vote",
    "ordered": "in each item of /reward, or in a framework's label",
    "slow_s": _BESIDE_ITEMS.format("/audit", "audit()"),
    "max_values": _BESIDE_ITEMS.format("/values", "values()"),
    "max_rows": "in a request to /execute, outside any `items`",
    "max_cell_chars": "in a request to /execute, outside any `items`",
    "task_fault_reward": "with /openrlhf, /slime, /verify, verl or ms-swift, which lack a null",
    **{
        name: f"inside `scores`, which a URL writes as scores.{name}"
        for name in ("mismatch", "coincidence", "unchecked", "no_sql")
    },
}


def validated(model: type[Model], fields: object, before: str = "", after: str = "") -> Model:
    """Raises InvalidRequestError, with the problems between `before` and `after`."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequestError(before + describe_problems(error.errors()) + after) from None


def describe_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors on one line, such as `items[3].gold_sql: Field required`."""
    lines = []
    for problem in problems:
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden" and (home := OPTION_PLACES.get(problem["loc"][-1])):
            message += f" (it belongs {home})"
        lines.append(f"{place.removeprefix('.')}: {message}" if place else message)
    hidden = len(lines) - _PROBLEMS_SHOWN
    return "; ".join(lines[:_PROBLEMS_SHOWN]) + (f"; and {hidden} more" if hidden > 0 else "")
