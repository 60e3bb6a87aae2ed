"""What is wrong with a request or a setting, in words."""

from collections.abc import Iterable, Mapping
from typing import Any

_PROBLEMS_SHOWN = 5


def describe_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors on one line, such as `items[3].gold_sql: Field required`."""
    lines = []
    for problem in problems:
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{place.removeprefix('.')}: {message}" if place else message)
    hidden = len(lines) - _PROBLEMS_SHOWN
    return "; ".join(lines[:_PROBLEMS_SHOWN]) + (f"; and {hidden} more" if hidden > 0 else "")
