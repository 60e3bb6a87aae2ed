"""Completions of all kinds together: GRPO's reward functions, and held-out accuracy."""

import asyncio
import copy
import json
import logging
from collections.abc import Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any

from sqlverdict import Client
from sqlverdict.errors import InputError, TaskFaultError
from sqlverdict.evaluation.accuracy import Score as Score
from sqlverdict.evaluation.accuracy import describe_accuracy as describe_accuracy
from sqlverdict.evaluation.accuracy import measure
from sqlverdict.evaluation.generator import Reply
from sqlverdict.evaluation.records import TOO_LONG
from sqlverdict.verdict import CompareMode, Status
from sqlverdict_train.config import EvalSettings, Recipe
from sqlverdict_train.config.rewards import check_ranking
from sqlverdict_train.kinds import KINDS, SQL, kind_of
from sqlverdict_train.kinds.base import Example, Record, Reward, none_scorable
from sqlverdict_train.kinds.held_out import task_of, unanswered
from sqlverdict_train.kinds.sets import kinds_in
from sqlverdict_train.rewards import soft_length, sql_format
from sqlverdict_train.rewards.custom import (
    OWN_COLUMNS,
    RewardFunctionError,
    UserReward,
    reward_names,
)

log = logging.getLogger(__name__)

# Released under this module, as `Score` and `describe_accuracy` were.
score = measure


def weighted_rewards(
    recipe: Recipe, client: Client | None, tokenizer: Any = None, examples: Sequence[Example] = ()
) -> list[tuple[Reward, float]]:
    """Call the functions in this order on each batch, as TRL does.

    `tokenizer` shows the format reward what was sampled, and `examples` are the training set.
    """
    _check_weights(recipe)
    rewards: list[tuple[Reward, float]] = []
    verdicts, with_length = _Verdicts(), []
    for kind in kinds_in(recipe, "train"):
        (first, weight), *others = kind.rewards(recipe, client)
        if kind is SQL and recipe.reward.format_weight:
            others.append((_format_reward(recipe, tokenizer), recipe.reward.format_weight))
        rewards.append((verdicts.follow(kind.name, first), weight))
        rewards += [(verdicts.beside([kind.name], other), share) for other, share in others]
        with_length += [kind.name] * kind.earns_length_reward(recipe)
    if with_length:
        length = _named(soft_length, **recipe.length.model_dump(include={"min_words", "max_words"}))
        rewards.append((verdicts.beside(with_length, length), recipe.length.weight))
    entries, columns = recipe.reward.custom, _own_columns(examples)
    names = reward_names(entries, [reward.__name__ for reward, _ in rewards])
    for entry, name in zip(entries, names, strict=True):
        rewards.append((UserReward(entry, columns).for_trl(name, verdicts.mask), entry.weight))
    return rewards


def check_rewards(recipe: Recipe) -> None:
    """Raise `InputError` for weights that make no sense, or a function that cannot be built."""
    _check_weights(recipe)
    for entry in recipe.reward.custom:
        UserReward(entry)


def try_custom_rewards(
    recipe: Recipe, examples: Sequence[Example], batch: Mapping[str, Any]
) -> None:
    """A wrong return should not wait for the end of SFT. `batch` is like one of TRL's."""
    columns = _own_columns(examples)
    for entry in recipe.reward.custom:
        reward = UserReward(entry, columns)
        reward.check_arguments({*examples[0], *["transcript"] * recipe.episodes.enabled})
        try:
            given = reward.for_trl("trial", list)(**copy.deepcopy(batch))
            if reward.is_async:
                asyncio.run(given)
        except RewardFunctionError as error:  # It may need what only a real step has.
            log.warning("Warning: GRPO is likely to fail, since in a trial call %s", error.cause)


def _check_weights(recipe: Recipe) -> None:
    kinds = kinds_in(recipe, "train")
    given = {
        "grpo.reward_weights weighs the SQL reward": "reward_weights" in recipe.grpo,
        "reward.format_weight weighs the SQL format reward": recipe.reward.format_weight,
    }
    if SQL not in kinds and (unused := next(filter(given.__getitem__, given), None)):
        keys = [f"{kind.table}.{key}" for kind in kinds for key, _ in getattr(recipe, kind.table)]
        weights = ", ".join(key for key in keys if key.endswith("weight"))
        raise InputError(
            f"bad recipe: {unused}, and this run has none: set "
            f"{weights and f'{weights} or '}length.weight"
        )
    if "grpo" in recipe.stages:
        try:  # A program may have changed the recipe since it was read.
            check_ranking(recipe.reward, recipe.length, recipe.grpo)
        except ValueError as error:
            raise InputError(f"bad recipe: {error}") from None


def _format_reward(recipe: Recipe, tokenizer: Any) -> Reward:
    return _named(
        sql_format,
        think_in=recipe.reward.think_in,
        answer_in=recipe.reward.answer_in,
        tokenizer=tokenizer,
        chat_template_kwargs=recipe.prompt.chat_template_kwargs,
    )


def _named(reward: Reward, **options: Any) -> Reward:
    return update_wrapper(partial(reward, **options), reward)


def _own_columns(examples: Sequence[Example]) -> set[str]:
    return {name for one in examples for name in json.loads(str(one.get(OWN_COLUMNS) or "{}"))}


def check_scorable(name: str, examples: Sequence[Example], client: Client | None) -> None:
    """Without this, a run whose databases have gone would learn from its other rewards alone."""
    for kind in KINDS.values():
        own = [example for example in examples if kind_of(example) == kind.name]
        if own and (fault := kind.fault_of_all(own, client)):
            raise TaskFaultError(none_scorable(name, *fault))


class _Verdicts:
    """Which rows of the batch each kind's first reward has just scored.

    TRL leaves a sample out of its group only if every function gives it None. So where the server
    gives a null, the others give None too. Unlike a mean of the group put in the null's place,
    that also holds when the group is split over processes.
    """

    def __init__(self) -> None:
        self._latest: dict[str, list[float | None]] = {}

    def follow(self, kind: str, reward: Reward) -> Reward:
        def followed(*arguments: Any, **keywords: Any) -> list[float | None]:
            self._latest[kind] = rewards = reward(*arguments, **keywords)
            return rewards

        followed.__name__ = reward.__name__  # TRL names a reward's metrics after this.
        return followed

    def beside(self, kinds: Sequence[str], reward: Reward) -> Reward:
        def masked(*arguments: Any, **keywords: Any) -> list[float | None]:
            return self.mask(reward(*arguments, **keywords), kinds)

        masked.__name__ = reward.__name__
        return masked

    def mask(self, rewards: list[float | None], kinds: Sequence[str] = ()) -> list[float | None]:
        """None for each row that none of `kinds`, or by default no kind at all, has scored."""
        rows = zip(rewards, *(self._latest[kind] for kind in kinds or self._latest), strict=True)
        return [None if set(verdicts) == {None} else reward for reward, *verdicts in rows]


def judge(
    client: Client | None,
    examples: Sequence[Example],
    completions: Sequence[str | Reply],
    compare: CompareMode,
    **options: Any,
) -> list[Record]:
    """One record per example: the task, the model's completion and the verdict.

    Each has `kind`, `question`, `db_id`, `completion`, `status`, `reward` and `detail`, and from a
    `Reply` also `cut_off`. Only SQL tasks need a `client`. `options` are those of `POST /reward`.
    """
    records = [
        task_of(example) | _said(completion)
        for example, completion in zip(examples, completions, strict=True)
    ]
    for name, kind in KINDS.items():
        rows = [at for at, one in enumerate(records) if one["kind"] == name and "status" not in one]
        if rows:
            own = [examples[at] for at in rows], [records[at]["completion"] for at in rows]
            verdicts = kind.judge(*own, client, {"compare": compare, **options})
            for at, verdict in zip(rows, verdicts, strict=True):
                records[at] |= verdict
    return records


def _said(completion: str | Reply) -> Record:
    if isinstance(completion, str):
        return {"completion": completion}
    if completion.too_long:
        return unanswered(TOO_LONG, completion.too_long)
    reasoning = {"reasoning": completion.reasoning} if completion.reasoning else {}
    return {
        "completion": completion.text,
        **reasoning,
        "cut_off": completion.cut_off,
        **(completion.episode or {}),
    }


def held_out_options(settings: EvalSettings, answer_in: str | None) -> dict[str, Any]:
    """The keywords of `judge`. A model is tested in the format that it was rewarded for."""
    rule = settings.model_dump(include={"compare", "variants", "keep_distinct"})
    return rule | {"answer_in": answer_in}


def known_status(status: str) -> str:
    """Raises `ValueError` for a status that neither the server nor any kind gives."""
    is_own = status == TOO_LONG or any(status in kind.own_statuses for kind in KINDS.values())
    return status if is_own else Status(status)
