"""Completions of all kinds together: GRPO's reward functions, and held-out accuracy."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlverdict import Client
from sqlverdict.errors import InputError, TaskFaultError
from sqlverdict.evaluation.metrics import Tally
from sqlverdict.protocol import is_unchecked
from sqlverdict.verdict import CompareMode, Status
from sqlverdict_train.config import EvalSettings, Recipe
from sqlverdict_train.config.sections import LengthSettings
from sqlverdict_train.kinds import KINDS, SQL, kind_of
from sqlverdict_train.kinds.base import Example, Record, Reward, none_scorable
from sqlverdict_train.kinds.sets import kinds_in
from sqlverdict_train.rewards import soft_length
from sqlverdict_train.rewards.completions import Completion

#: `total`, `scored`, `matches`, `accuracy` and `statuses`, as `sqlverdict score` gives them;
#: with variants, also `unchecked`.
Score = dict[str, Any]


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
    completions: Sequence[str],
    compare: CompareMode,
    **options: Any,
) -> list[Record]:
    """One record per example: the task, the model's completion and the verdict.

    Each has `kind`, `question`, `db_id`, `completion`, `status`, `reward` and `detail`. Only SQL
    tasks need a `client`. `options` are the other ones of `POST /reward`.
    """
    records: list[Record] = [
        {"kind": kind_of(one), "question": one["question"], "db_id": one["db_id"], "completion": c}
        for one, c in zip(examples, completions, strict=True)
    ]
    for name, kind in KINDS.items():
        if rows := [at for at, record in enumerate(records) if record["kind"] == name]:
            own = [examples[at] for at in rows], [completions[at] for at in rows]
            verdicts = kind.judge(*own, client, {"compare": compare, **options})
            for at, verdict in zip(rows, verdicts, strict=True):
                records[at] |= verdict
    return records


def held_out_options(settings: EvalSettings, answer_in: str | None) -> dict[str, Any]:
    """The keywords of `judge`. A model is tested in the format that it was rewarded for."""
    return {"compare": settings.compare, "variants": settings.variants, "answer_in": answer_in}


def counted_as(status: str) -> Status:
    """Raises `ValueError` for a status that neither the server nor any kind gives."""
    is_own = any(status in kind.own_statuses for kind in KINDS.values())
    return Status.MISMATCH if is_own else Status(status)


def score(records: Sequence[Record]) -> Score:
    counts = Counter(record["status"] for record in records)
    asked = [is_unchecked(one) for one in records if one.get("variants_checked") is not None]
    tally = Tally(Counter(map(counted_as, counts.elements())), sum(asked) if asked else None)
    return {**tally.as_json(), "statuses": dict(counts.most_common())}


def describe_accuracy(result: Score) -> str:
    if result["accuracy"] is None:
        return "nothing scored"
    unchecked = f", {result['unchecked']} unchecked" if result.get("unchecked") else ""
    return f"{result['accuracy']:.1%} ({result['matches']}/{result['scored']}{unchecked})"
