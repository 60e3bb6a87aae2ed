"""The registry of task kinds. A new one is a module here, a table in `Recipe` and a line below."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from sqlverdict_train.kinds.base import TaskKind
from sqlverdict_train.kinds.gsm8k import Gsm8kKind
from sqlverdict_train.kinds.sql import SqlKind

#: The default kind.
SQL = SqlKind()
#: The order is that of a set's examples and of the reward functions, so a new kind goes last.
KINDS: dict[str, TaskKind[Any, Any]] = {kind.name: kind for kind in (SQL, Gsm8kKind())}


def _known(name: str) -> str:
    if name not in KINDS:
        raise ValueError(f"{name!r} is none of the task kinds {', '.join(KINDS)}")
    return name


#: A kind's name in a stored file.
Kind = Annotated[str, AfterValidator(_known)]


def kind_of(example: Mapping[str, object]) -> Kind:
    """The kind of an example or of its record. Older run folders store none, and had only two."""
    return str(example.get("kind") or ("sql" if example.get("answer") is None else "gsm8k"))
