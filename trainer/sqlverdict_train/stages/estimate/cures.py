"""The keys that make a run fit, found by estimating it again with them."""

import json
import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import getitem

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.stages.estimate import memory
from sqlverdict_train.stages.estimate.needs import Estimator, Need
from sqlverdict_train.stages.estimate.plan import StagePlan

#: Dotted keys with their values.
Keys = dict[str, object]


def as_arguments(keys: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    return " ".join(f"--set {shlex.quote(f'{key}={text(value)}')}" for key, value in keys.items())


def find_cure(estimator: Estimator, *goals: Callable[[Need], bool]) -> Keys | None:
    """The mildest keys with which every need meets the first goal that can be met."""
    recipe = estimator.folder.recipe
    changes = list(_changes(estimator, recipe))

    def keys(chosen: Sequence[int]) -> Keys:
        return {key: value for at in chosen for key, value in changes[at].items()}

    @cache
    def needs(*chosen: int) -> list[Need] | None:
        tables = recipe.model_dump()
        for key, value in keys(chosen).items():
            *path, name = key.split(".")
            reduce(getitem, path, tables)[name] = value
        try:
            return estimator.needs(Recipe.model_validate(tables))
        except InputError:
            return None

    allowed: list[int] = []
    for at in range(len(changes)):
        if needs(*allowed, at) is not None:
            allowed.append(at)
    for goal in goals:
        if not all(map(goal, needs(*allowed) or ())):
            continue
        chosen = allowed
        for at in reversed(allowed):  # The harshest is the first that we try to do without.
            fewer = [other for other in chosen if other != at]
            if (found := needs(*fewer)) and all(map(goal, found)):
                chosen = fewer
        return keys(chosen)
    return None


def _changes(estimator: Estimator, recipe: Recipe) -> Iterator[Keys]:
    """First those that cost only time, and then those that change what is learnt."""
    plans, gpu = estimator.plans(recipe), estimator.machine.gpu
    for plan in plans:
        if plan.config.save_total_limit != 1:
            yield {f"{plan.name}.save_total_limit": 1}
        if not plan.checkpoints_activations:
            named = "gradient_checkpointing" in getattr(plan.recipe, plan.stage)
            yield {f"{plan.name}.{'gradient' if named else 'activation'}_checkpointing": True}
        yield from _smaller_batches(plan)
        if plan.vllm_mode == "colocate" and gpu:
            least = memory.total(memory.vllm(plan, plan.config.vllm_tensor_parallel_size))
            share = min(math.ceil(25 * least / gpu.total) / 20, 0.9)  # A quarter more.
            yield {"grpo.vllm_gpu_memory_utilization": share}
            yield {"grpo.vllm_enable_sleep_mode": True}
    size = recipe.eval.batch_size
    while size := size // 4 or size // 2:
        yield {"eval.batch_size": size}
    if not recipe.lora.enabled:
        yield {"lora.enabled": True}
    yield {"lora.merge": False}
    for plan in plans:
        if plan.stage == "grpo" and plan.batch * plan.accumulation > plan.config.num_generations:
            keys = ("grpo.per_device_train_batch_size", "grpo.gradient_accumulation_steps")
            yield dict(zip(keys, (1, plan.config.num_generations), strict=True))
        if plan.vllm_mode == "colocate":
            by_trl = "use_vllm" in recipe.grpo
            yield {"grpo.use_vllm": False} if by_trl else {"launch.rollout.vllm": "off"}
        yield {f"{plan.name}.save_strategy": "no"}


def _smaller_batches(plan: StagePlan) -> Iterator[Keys]:
    """A step keeps its rows."""
    size = plan.batch
    while size > 1:
        size = next(part for part in range(size // 2, 0, -1) if plan.batch % part == 0)
        yield {
            f"{plan.name}.per_device_train_batch_size": size,
            f"{plan.name}.gradient_accumulation_steps": plan.accumulation * plan.batch // size,
        }
