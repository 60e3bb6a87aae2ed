"""How a recipe differs from the one that a run began with, where that would change the result."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from sqlverdict_train.config import Recipe

_FREE_TABLES = ("retry.", "report.", "launch.", "hooks.warnings.", "hooks.dead_run.")
_FREE_OPTIONS = (
    "report_to",
    "run_name",
    "save_total_limit",
    "vllm_group_port",
    "vllm_server_base_url",
    "vllm_server_host",
    "vllm_server_port",
    "vllm_server_timeout",
)
_SMOKE_SCORES = {"no_sql": -0.2, "rejected": -0.1, "mismatch": 0.2}
#: What the bundled `smoke` paid in an earlier release. Its command still resumes such a run.
_EARLIER_SMOKE_SCORES = _SMOKE_SCORES | {"coincidence": 0.2}


def as_begun(old: Recipe, new: Recipe) -> Recipe:
    """`new`, with the scores of `old` where they differ only as two releases of `smoke` do."""
    if (dict(old.reward.scores), dict(new.reward.scores)) != (_EARLIER_SMOKE_SCORES, _SMOKE_SCORES):
        return new
    reward = new.reward.model_copy(update={"scores": old.reward.scores})
    return new.model_copy(update={"reward": reward})


def describe_changes(old: Recipe, new: Recipe) -> str:
    """A line for each key, or nothing if `new` can carry on the work of `old`."""
    before, after = _binding(old), _binding(as_begun(old, new))
    return "\n".join(
        f"  {key}: {_show(before.get(key))} -> {_show(after.get(key))}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    )


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _binding(recipe: Recipe) -> dict[str, object]:
    everything = flatten(recipe.model_dump(mode="json"))
    values = {key: value for key, value in everything if not key.startswith(_FREE_TABLES)}
    for option in _FREE_OPTIONS:
        values.pop(f"sft.{option}", None)
        values.pop(f"grpo.{option}", None)
    launch = recipe.launch
    return values | {
        # The batch and the checkpoints depend on how many processes there are, but not on where.
        "launch.processes (on all nodes)": launch.world_size,
        "launch.strategy": launch.strategy,
        "launch.rollout.vllm": launch.rollout.vllm,
    }


def _show(value: object) -> str:
    return "(unset)" if value is None else json.dumps(value, ensure_ascii=False)
