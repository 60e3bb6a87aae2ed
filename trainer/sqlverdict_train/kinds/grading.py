"""Completions of all kinds together: GRPO's reward functions, and held-out accuracy."""

from collections.abc import Sequence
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
from sqlverdict_train.config.sections import LengthSettings
from sqlverdict_train.kinds import KINDS, SQL, kind_of
from sqlverdict_train.kinds.base import Example, Record, Reward, none_scorable
from sqlverdict_train.kinds.held_out import task_of, unanswered
from sqlverdict_train.kinds.sets import kinds_in
from sqlverdict_train.rewards import soft_length
from sqlverdict_train.rewards.completions import Completion

# Released under this module, as `Score` and `describe_accuracy` were.
score = measure


def weighted_rewards(recipe: Recipe, client: Client | None) -> list[tuple[Reward, float]]:
    """Call the functions in this order on each batch, as TRL does."""
    check_rewards(recipe)
    rewards: list[tuple[Reward, float]] = []
    length = _LengthReward(recipe.length)
    for kind in kinds_in(recipe, "train"):
        (first, weight), *others = kind.rewards(recipe, client)
        watched = length.follow(first) if kind.earns_length_reward(recipe) else first
        rewards += [(watched, weight), *others]
    return [*rewards, (length, recipe.length.weight)] if length.latest else rewards


def check_rewards(recipe: Recipe) -> None:
    kinds = kinds_in(recipe, "train")
    if "reward_weights" in recipe.grpo and SQL not in kinds:
        keys = [f"{kind.table}.{key}" for kind in kinds for key, _ in getattr(recipe, kind.table)]
        weights = ", ".join(key for key in keys if key.endswith("weight"))
        raise InputError(
            "bad recipe: grpo.reward_weights weighs the SQL reward, and this run has none: set "
            f"{weights and f'{weights} or '}length.weight"
        )


def check_scorable(name: str, examples: Sequence[Example], client: Client | None) -> None:
    """Without this, a run whose databases have gone would learn from its other rewards alone."""
    for kind in KINDS.values():
        own = [example for example in examples if kind_of(example) == kind.name]
        if own and (fault := kind.fault_of_all(own, client)):
            raise TaskFaultError(none_scorable(name, *fault))


class _LengthReward:
    """`soft_length` for the rows that a reward which it follows has just scored.

    TRL leaves a sample out of its group only if every function gives it None. So where the server
    gives a null, this gives None too. Unlike a mean of the group put in the null's place, that
    also holds when the group is split over processes.
    """

    def __init__(self, settings: LengthSettings) -> None:
        self._bounds = {"min_words": settings.min_words, "max_words": settings.max_words}
        self.latest: dict[str, list[float | None]] = {}
        self.__name__ = soft_length.__name__

    def follow(self, reward: Reward) -> Reward:
        def followed(*arguments: Any, **keywords: Any) -> list[float | None]:
            self.latest[reward.__name__] = rewards = reward(*arguments, **keywords)
            return rewards

        self.latest[reward.__name__] = []
        followed.__name__ = reward.__name__  # TRL names a reward's metrics after this.
        return followed

    def __call__(self, completions: Sequence[Completion], **columns: Any) -> list[float | None]:
        rows = zip(soft_length(completions, **self._bounds), *self.latest.values(), strict=True)
        return [None if set(others) == {None} else length for length, *others in rows]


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
    return {"completion": completion.text, **reasoning, "cut_off": completion.cut_off}


def held_out_options(settings: EvalSettings, answer_in: str | None) -> dict[str, Any]:
    """The keywords of `judge`. A model is tested in the format that it was rewarded for."""
    rule = settings.model_dump(include={"compare", "variants", "keep_distinct"})
    return rule | {"answer_in": answer_in}


def known_status(status: str) -> str:
    """Raises `ValueError` for a status that neither the server nor any kind gives."""
    is_own = status == TOO_LONG or any(status in kind.own_statuses for kind in KINDS.values())
    return status if is_own else Status(status)
