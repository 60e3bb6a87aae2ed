"""Reward options outside the body of `/reward`.

They may stand in a URL, as in `compare=bird&scores.mismatch=0.1`, or among a sample's own fields:
another framework's body, a label or a row of data.
"""

import contextlib
import json
import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache, partial
from itertools import islice
from typing import Any, Self, TypeVar
from urllib.parse import parse_qsl

from pydantic import Field

from sqlverdict.errors import InvalidRequestError
from sqlverdict.protocol.problems import OPTION_PLACES, validated
from sqlverdict.protocol.requests import RewardOptions
from sqlverdict.protocol.scores import UNCHECKED
from sqlverdict.verdict import Status

log = logging.getLogger(__name__)
# Every sample of a run has the same fields.
_warn_once = lru_cache(maxsize=256)(partial(log.warning, "%s, so it does not change the reward"))

Options = dict[str, Any]
Chosen = TypeVar("Chosen", bound=RewardOptions)

LABEL_NAMES = ("label", "ground_truth", "solution", "verifier_metadata")
# From the weakest to the strongest. A label is the nearest to its task.
_HOLDERS = (
    *("responses_create_params", "options", "reward_options", "reward_kwargs"),
    *("metadata", "extra_info", "reward_model", "reward_spec", *LABEL_NAMES),
)
_DEEPEST = 5
_ONE_SCORE = re.compile(r"scores(?:\.(.*)|\[(.*)\])")
_SCORE_NAMES = frozenset({*Status, UNCHECKED})
# Looking for misspellings is slow, and the server has one thread.
_MOST_FIELDS = 64
_LONGEST_NAME = 40
# A spreadsheet writes its booleans in its own language.
_TRUE = "true 1 1.0 yes y t wahr vrai verdadero verdadeiro vero waar prawda истина 是"
_FALSE = "false 0 0.0 no n f falsch faux falso onwaar fałsz ложь 否"
_TRUTH = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)


class FrameworkOptions(RewardOptions):
    """The options of `/reward`, and one for a protocol that has no null."""

    task_fault_reward: float | None = Field(
        None, ge=-1e9, le=1e9, strict=True, description="Paid in place of a null."
    )

    @classmethod
    def load(cls, given: dict[str, Any]) -> Self:
        cure = f"; the options are {', '.join(cls.model_fields)}"
        return validated(cls, given, "bad reward option ", cure)

    @classmethod
    def parse(cls, query: str) -> Self:
        """From text like `compare=bird&scores.mismatch=0.1`. Of two values, the later counts."""
        return cls.load(read_query(query))


_NAMES = frozenset({*FrameworkOptions.model_fields, "ordered"})


def read_query(query: str) -> Options:
    """Every parameter, unchecked. Of two values, the later counts."""
    pairs = parse_qsl(query, keep_blank_values=True)
    return layered(as_option(name, read_value(text)) for name, text in pairs)


def options_in_query(query: str, accepted: Collection[str]) -> Options:
    """Refuses another route's option and a misspelt one. Other parameters are not ours."""
    options = {}
    for name, value in read_query(query).items():
        if name in accepted:
            options[name] = value
        elif name in OPTION_PLACES:
            raise InvalidRequestError(
                f"{name} has no effect in this URL; it belongs {OPTION_PLACES[name]}"
            )
        elif meant := misspelt_option(name):
            raise InvalidRequestError(f"{name!r} in the URL is no option; did you mean {meant}?")
    return options


def read_value(text: str) -> object:
    value: object = text
    with contextlib.suppress(ValueError):
        value = float(text)  # JSON has no .5
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text.lower())
    return value


def as_option(name: str, value: object) -> Options:
    """Letter case and hyphens do not matter, and `scores.mismatch` is one of the `scores`."""
    name = name.strip().lower().replace("-", "_")
    if one := _ONE_SCORE.fullmatch(name):
        return {"scores": {one[1] or one[2] or "": value}}
    return {name: value}


def layered(layers: Iterable[Mapping[str, Any]]) -> Options:
    """A later layer wins. `scores` are merged name by name."""
    options: Options = {}
    for layer in layers:
        for name, value in layer.items():
            if name != "scores" or not isinstance(value, dict):
                options[name] = value
            elif isinstance(options.setdefault(name, {}), dict):  # Bad ones stay, to be refused.
                options[name].update(value)
    return options


def misspelt_option(name: str) -> str | None:
    return _closest_option(name.partition(".")[0][:_LONGEST_NAME])


@lru_cache(maxsize=1024)
def _closest_option(name: str) -> str | None:
    return next(iter(get_close_matches(name, OPTION_PLACES, n=1, cutoff=0.85)), None)


def options_among(fields: object, depth: int = _DEEPEST) -> Options:
    """The options and `ordered`, unchecked. `fields` is an object, or one as JSON text."""
    while isinstance(fields, str) and fields.lstrip().startswith(("{", '"')):
        try:
            fields = json.loads(fields, strict=False)
        except (ValueError, RecursionError):
            return {}
    if not depth or not isinstance(fields, Mapping):
        return {}
    # This runs on every sample, and most have no field that comes near an option.
    near = (
        as_option(str(name), value)
        for at, (name, value) in enumerate(fields.items())
        if _may_matter(str(name)[:_LONGEST_NAME], at < _MOST_FIELDS) and not is_gap(value)
    )
    if not (named := layered(near)):
        return {}
    inner = (options_among(named[name], depth - 1) for name in _HOLDERS if name in named)
    return layered([dict(_own_options(named)), *inner])


def with_options(base: Chosen, given: Options, place: str) -> Chosen:
    """`base` itself, unless `given` changes it."""
    given = {name: value for name, value in given.items() if name != "ordered"}
    if not given:
        return base
    fields = layered([base.model_dump(), given])
    cure = "; if the field is not meant as an option, rename it"
    return validated(type(base), fields, f"{place}: bad reward option ", cure)


def batches(chosen: Sequence[Chosen]) -> list[tuple[Chosen, list[int]]]:
    """The indexes of the samples that can share a request, with their options."""
    if all(options is chosen[0] for options in chosen):
        return [(chosen[0], list(range(len(chosen))))] if chosen else []
    groups: dict[str, tuple[Chosen, list[int]]] = {}
    for index, options in enumerate(chosen):
        groups.setdefault(options.model_dump_json(), (options, []))[1].append(index)
    return list(groups.values())


def split_rows(columns: Mapping[str, Any], count: int) -> tuple[list[Options], Options]:
    """A batch's rows, and its values that are not a list with one entry a sample."""
    lists = {
        name: values
        for name, values in columns.items()
        if isinstance(values, list | tuple) and len(values) == count
    }
    rows = [{name: values[at] for name, values in lists.items()} for at in range(count)]
    return rows, {name: columns[name] for name in columns if name not in lists}


def options_by_row(columns: Mapping[str, Any], count: int) -> list[Options]:
    """A value that is no column stands for every sample."""
    rows, others = split_rows(columns, count)
    shared = options_among(others)
    return [layered([shared, options_among(row)]) for row in rows]


def is_gap(value: object) -> bool:
    """For a field that only other rows have, Arrow gives null, pandas NaN and CSV nothing."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_truth(value: object) -> object:
    return _TRUTH.get(str(value).strip().lower(), value)


@lru_cache(maxsize=1024)
def _may_matter(field: str, or_misspelt: bool) -> bool:
    (name,) = as_option(field, None)
    is_ours = name in _NAMES or name in _HOLDERS or name.startswith("scores")
    return is_ours or (or_misspelt and misspelt_option(name) in _NAMES)


def _own_options(fields: Options) -> Iterator[tuple[str, object]]:
    for at, (name, given) in enumerate(fields.items()):
        meant = name if name in _NAMES or at >= _MOST_FIELDS else misspelt_option(name)
        if meant not in _NAMES:
            continue
        value = _as_value(meant, given)
        if name == meant and value is not None:
            yield name, value
        elif name == meant:
            _warn_once(f"the field {name!r} cannot be the reward option of that name")
        elif value is not None:
            _warn_once(f"the field {name!r:.50} is no reward option, though {meant} is one")


def _as_value(name: str, value: Any) -> object:
    """As a table holds it. None for data of another shape, which only shares an option's name."""
    if isinstance(value, str) and name != "answer_in":
        value = read_value(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if name == "scores":
        if not isinstance(value, Mapping) or (value and _SCORE_NAMES.isdisjoint(value)):
            return None
        some = islice(value.items(), _MOST_FIELDS)  # Of so many, one is sure to be refused.
        return {key: _as_value("", one) for key, one in some if not is_gap(one)}
    is_prose = isinstance(value, str) and len(value.split()) > 1
    if is_prose or isinstance(value, list | tuple | Mapping):
        return None
    if name in ("ordered", "keep_distinct"):
        return as_truth(value)
    # pandas makes floats of a column of integers that has a gap.
    return int(value) if isinstance(value, float) and value.is_integer() else value
