"""Whether a recipe can carry on a run's work, also when a bundled recipe has changed since."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.loading import origin_of
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_json, write_json

#: These cannot alter a run's result.
_CHANGEABLE_TABLES = (
    "retry.",
    "report.",
    "launch.",
    "resources.",
    "hooks.warnings.",
    "hooks.dead_run.",
    "control.",  # Until a control has begun.
)
_CHANGEABLE_OPTIONS = (
    "report_to",
    "run_name",
    "save_total_limit",
    "vllm_group_port",
    "vllm_server_base_url",
    "vllm_server_host",
    "vllm_server_port",
    "vllm_server_timeout",
)


def keep_bundled(folder: RunFolder, recipe: Recipe) -> None:
    if origin := origin_of(recipe):
        write_json(folder.bundled, {origin.name: origin.tables})


def as_begun(folder: RunFolder, recipe: Recipe) -> Recipe:
    """`recipe`, from the version of its bundled recipe that is closest to the run in `folder`.

    The command's `--set` applies to each version, so one that differs is still a change.
    """
    origin, asked = origin_of(recipe), folder.relocated(recipe)
    # A program may have changed the recipe since it was read.
    if not origin or _differences(
        asked, folder.relocated(origin.recipe_from(origin.tables)), _keys
    ):
        return asked
    saved = RunFolder(folder.path).recipe  # The caller's folder must not remember it.

    def distance(version: Recipe) -> tuple[int, int]:
        """The keys that may change count too: a run begun on a CPU must not come to need a GPU."""
        fixed, every = (len(_differences(saved, version, keys)) for keys in (_fixed_keys, _keys))
        return fixed, every

    versions = [asked]
    for tables in origin.earlier_tables():
        with suppress(InputError):  # A `--set` may fit only today's version.
            versions.append(folder.relocated(origin.recipe_from(tables)))
    closest = min(versions, key=distance)
    with suppress(OSError, InputError, KeyError, TypeError):
        kept = folder.relocated(
            origin.recipe_from({**read_json(folder.bundled, dict)[origin.name]})
        )
        closest = min(kept, closest, key=lambda version: distance(version)[0])
    return closest


def describe_update(begun: Recipe, recipe: Recipe) -> str:
    """A note for a run that goes on with an earlier version of a bundled recipe, or nothing."""
    if not (origin := origin_of(recipe)) or not (changes := _differences(begun, recipe, _keys)):
        return ""
    return (
        f"Note: the bundled recipe {origin.name} has changed since this run began. The run keeps "
        "its saved settings; --fresh starts again with the new ones:\n" + "\n".join(changes)
    )


def describe_changes(old: Recipe, new: Recipe) -> str:
    """A line for each key, or nothing if `new` can carry on the work of `old`."""
    return "\n".join(_differences(old, new, _fixed_keys))


def describe_control_changes(old: Recipe, new: Recipe) -> str:
    """The same for a control that has begun."""

    def keys(recipe: Recipe) -> dict[str, object]:
        fixed = {k: v for k, v in recipe.control.items() if k not in _CHANGEABLE_OPTIONS}
        return dict(flatten(fixed, "control."))

    return "\n".join(_differences(old, new, keys))


def _differences(
    old: Recipe, new: Recipe, keys: Callable[[Recipe], dict[str, object]]
) -> list[str]:
    before, after = keys(old), keys(new)
    return [
        f"  {key}: {_show(before.get(key))} -> {_show(after.get(key))}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _keys(recipe: Recipe) -> dict[str, object]:
    return dict(flatten(recipe.model_dump(mode="json")))


def _fixed_keys(recipe: Recipe) -> dict[str, object]:
    everything = _keys(recipe).items()
    values = {key: value for key, value in everything if not key.startswith(_CHANGEABLE_TABLES)}
    for option in _CHANGEABLE_OPTIONS:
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
