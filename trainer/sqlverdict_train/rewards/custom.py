"""`reward.custom`: the user's own TRL reward functions, built from a recipe and checked."""

import copy
import inspect
import json
import math
import sys
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.tasks.columns import as_lists
from sqlverdict_train.config.rewards import CustomReward
from sqlverdict_train.config.user_code import import_named

#: The column of an example that holds its task's other columns, as JSON text. As columns of the
#: dataset they could not mix types, and one named `scores` would change what the server pays.
OWN_COLUMNS = "own_columns"
#: What TRL passes beside the dataset's columns.
TRL_ARGUMENTS = frozenset(
    {"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"}
)
# These keep one form, whatever the task file calls them and however it writes them.
_NEVER_REPLACED = TRL_ARGUMENTS | {
    "question",
    "db_id",
    "db_sql",
    "gold_sql",
    "gold_rows",
    "ordered",
}
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_EXPECTED = "return a list with a number or None for each completion"

Rewards = list[float | None]


class RewardFunctionError(SqlVerdictError):
    """A user's reward function raised an error, which may not come again."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Mend it; the same command then resumes the run")
        self.cause = cause


class UserReward:
    """One entry of `reward.custom`. `columns` are the tasks' own, which every batch gets."""

    def __init__(self, entry: CustomReward, columns: Collection[str] = ()) -> None:
        self.entry = entry
        self._columns = columns
        self._function, self._options = self._build()
        self._parameters = _parameters(self._function)
        inner: Any = self._function
        while isinstance(inner, partial):
            inner = inner.func
        self.is_async = any(map(inspect.iscoroutinefunction, (inner, type(inner).__call__)))
        self._check_options()

    def refusal(self, problem: str) -> InputError:
        return InputError(f"bad recipe: reward.custom: {self.entry.path}: {problem}")

    def check_arguments(self, columns: Collection[str]) -> None:
        """`columns` are those of the training examples."""
        known = {*TRL_ARGUMENTS, *columns, *self._columns, *self._options}
        for name, one in self._parameters.items():
            if one.default is not one.empty or one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
                continue
            if one.kind is one.POSITIONAL_ONLY:
                raise self.refusal(f"TRL passes keywords, so {name} cannot be positional-only")
            if name not in known:
                offered = ", ".join(sorted(known - {OWN_COLUMNS, "prompt"}))
                raise self.refusal(
                    f"it needs {name!r}, which no training task has: add that column, give it in "
                    f"`options`, or take one of {offered:.600}"
                )

    def for_trl(self, name: str, finish: Callable[[Rewards], Rewards]) -> Any:
        """`finish` sees the checked rewards. TRL awaits all async functions together, last."""

        def call(**batch: Any) -> Rewards:
            try:
                given = self._function(**self._arguments(batch))
            except (Exception, SystemExit) as error:
                raise self._failure(error) from error
            return finish(self._checked(given, len(batch["completions"])))

        async def call_async(**batch: Any) -> Rewards:
            try:
                given = await self._function(**self._arguments(batch))
            except (Exception, SystemExit) as error:
                raise self._failure(error) from error
            return finish(self._checked(given, len(batch["completions"])))

        function = call_async if self.is_async else call
        function.__name__ = name  # TRL names a reward's metrics after this.
        return function

    def _build(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The function, and the options that are left to pass to it."""
        found = import_named(self.entry.path, self.refusal, "name")
        options = copy.deepcopy(self.entry.options)
        if callable(found) and (isinstance(found, type) or _is_factory(found)):
            try:
                made = found(**options)
            except Exception as error:
                problem = f"cannot build it from its options: {error}"
                if not isinstance(found, type):
                    problem += ". If it is the reward function itself, it must take `completions`"
                raise self.refusal(problem) from None
            found, options = made, {}
        if not callable(found):
            raise self.refusal(
                f"it gives a {type(found).__name__}, which cannot be called: name a function such "
                "as `def reward(completions, **kwargs)`, or a class with such a `__call__`"
            )
        return found, options

    def _check_options(self) -> None:
        named = {name for name, one in self._parameters.items() if one.kind in _BY_KEYWORD}
        for option in self._options:
            if option in TRL_ARGUMENTS:
                raise self.refusal(f"TRL passes {option} itself: remove it from `options`")
            # `**kwargs` would swallow a misspelt option.
            unset = named - TRL_ARGUMENTS - self._options.keys()
            close = get_close_matches(option, unset, n=1, cutoff=0.8)
            if option not in named and (close or not _takes_any(self._parameters)):
                cure = f"did you mean {close[0]}?" if close else "remove it"
                raise self.refusal(f"it has no option {option!r}: {cure}")

    def _arguments(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        arguments, count = dict(batch), len(batch["completions"])
        rows = [json.loads(text or "{}") for text in arguments.pop(OWN_COLUMNS, [None] * count)]
        for name in {*self._columns, *(name for row in rows for name in row)} - _NEVER_REPLACED:
            # A row of another kind of task may have a column of this name, such as `answer`.
            usual = arguments.get(name, [None] * count)
            arguments[name] = [row.get(name, one) for row, one in zip(rows, usual, strict=True)]
        arguments |= self._options
        if _takes_any(self._parameters):
            return arguments
        return {name: value for name, value in arguments.items() if name in self._parameters}

    def _failure(self, error: BaseException) -> RewardFunctionError:
        """Names the last line of the user's file, and not one in a library that it called."""
        source = self.entry.path.rpartition(":")[0]
        file = getattr(sys.modules.get(source), "__file__", source)
        frames = traceback.extract_tb(error.__traceback__)
        place = ([one for one in frames if one.filename == file] or frames)[-1]
        return RewardFunctionError(
            f"the reward {self.entry.path} raised {type(error).__name__}: {error} "
            f"({place.filename}, line {place.lineno})"
        )

    def _checked(self, given: Any, count: int) -> Rewards:
        def refusal(problem: str, cure: str = _EXPECTED) -> InputError:
            return InputError(f"reward.custom: {self.entry.path} returned {problem}: {cure}")

        if inspect.iscoroutine(given):
            given.close()
            raise refusal("a coroutine", "await it in an `async def`")
        if callable(given):
            raise refusal("a function", "if it makes the reward, take `**kwargs` out of it")
        values = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(values, Sequence) or isinstance(values, str | bytes):
            raise refusal(f"{values!r:.60}")
        if len(values) != count:
            raise refusal(f"{len(values)} rewards for {count} completions")
        rewards: Rewards = []
        for at, value in enumerate(values):
            value = value.tolist() if hasattr(value, "tolist") else value
            if value is not None and not hasattr(value, "__float__"):
                raise refusal(f"{value!r:.60} for completion {at}")
            # Squared for a group's spread, a larger one would overflow TRL's 32 bits.
            if value is not None and abs(value) > 1e9:
                raise refusal(f"{value!r:.60} for completion {at}", "keep rewards within ±1e9")
            rewards.append(None if value is None or math.isnan(value) else float(value))
        return rewards


def own_columns(record: Mapping[str, Any]) -> str:
    """A task's record for `OWN_COLUMNS`. Parquet's dates and decimals become text."""
    own = {str(name): as_lists(value) for name, value in record.items()}
    return json.dumps({name: own[name] for name in own if name not in _NEVER_REPLACED}, default=str)


def reward_names(entries: Sequence[CustomReward], taken: Collection[str]) -> list[str]:
    """A name for each. TRL would average the metrics of two functions that share one."""
    used = set(taken)
    for entry in entries:
        if entry.name in used:
            raise InputError(
                f"bad recipe: reward.custom: {entry.path}: another reward is named "
                f"{entry.name!r}: choose another `name`"
            )
        used |= {entry.name} - {""}
    names = []
    for entry in entries:
        name = entry.name or (own := entry.path.rpartition(":")[2])
        number = 1
        while not entry.name and name in used:
            number += 1
            name = f"{own}_{number}"
        used.add(name)
        names.append(name)
    return names


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # Compiled code may not say.
        return {"kwargs": inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)}


def _takes_any(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _is_factory(function: Callable[..., Any]) -> bool:
    """Such as TRL's `get_soft_overlong_punishment`, which makes a reward function from options."""
    parameters = _parameters(function)
    return not _takes_any(parameters) and TRL_ARGUMENTS.isdisjoint(parameters)
