"""The state of a list of hooks, to and from JSON."""

import json
from collections.abc import Sequence
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_callback import ExportableState

from sqlverdict.errors import InputError
from sqlverdict_train.hooks.base import Hook


def snapshot_hooks(hooks: Sequence[TrainerCallback]) -> dict[str, Any]:
    return {key: _copy_of_state(hook) for key, hook in _by_key(hooks).items()}


def restore_hooks(hooks: Sequence[TrainerCallback], saved: dict[str, Any]) -> None:
    for key, hook in _by_key(hooks).items():
        if key not in saved:
            continue
        if isinstance(hook, Hook):
            hook.load_state_dict(saved[key])
        else:
            vars(hook).update(saved[key])


def _by_key(hooks: Sequence[TrainerCallback]) -> dict[str, TrainerCallback]:
    """Not by position, which shifts when a newer version brings another built-in hook."""
    names = [type(hook).__name__ for hook in hooks]
    return {f"{name}.{names[:i].count(name)}": hooks[i] for i, name in enumerate(names)}


def _copy_of_state(hook: TrainerCallback) -> Any:
    try:
        state = {}
        if isinstance(hook, Hook):
            state = hook.state_dict()
        elif isinstance(hook, ExportableState):
            state = hook.state().get("attributes", {})
        return json.loads(json.dumps(state))
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"cannot save the state of the hook {type(hook).__name__}: {error}. Set what it "
            "remembers in __init__, and keep to numbers, text, lists and dictionaries"
        ) from None
