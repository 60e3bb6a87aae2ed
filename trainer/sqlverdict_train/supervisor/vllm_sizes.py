"""The vLLM server's longest sequence and its split over devices, unless the user sets them."""

from collections.abc import Sequence

from sqlverdict.errors import InputError
from sqlverdict_train.config.launch import RolloutSettings
from sqlverdict_train.run_folder.vllm_plan import VllmPlan

_KEY = "launch.rollout.arguments"
_TENSOR = ("--tensor-parallel-size", "-tp")
_DATA = ("--data-parallel-size", "-dp")
_PIPELINE = ("--pipeline-parallel-size", "-pp")
# A file of options may set the length too, and our flag would overrule it.
_LENGTH = ("--max-model-len", "--config")
_FRONT_ENDS = ("--api-server-count", "-asc")


def size_arguments(rollout: RolloutSettings, plan: VllmPlan) -> list[str]:
    """The model is split as far as it allows, and whole copies of it take the other devices."""
    given, devices = rollout.arguments, len(rollout.devices)
    tensor, data, pipeline = (_size(given, names) for names in (_TENSOR, _DATA, _PIPELINE))
    taken = (tensor or 1) * (data or 1) * (pipeline or 1)
    if taken > devices:
        raise InputError(
            f"bad recipe: {_KEY}: these parallel sizes take {taken} devices, and "
            f"launch.rollout.devices names {devices}: lower them, or name more"
        )
    left, arguments = devices // taken, []
    if tensor:
        plan.check_split(f"{_KEY}: {_TENSOR[0]}", tensor)
    else:
        arguments += [_TENSOR[0], str(split := plan.widest_split(left))]
        left //= split
    if not data and left > 1:
        arguments += [_DATA[0], str(left)]
        if _value(given, _FRONT_ENDS) is None:  # vLLM would start one a copy, for our one client.
            arguments += [_FRONT_ENDS[0], "1"]
    if plan.longest_sequence and _value(given, _LENGTH) is None:
        # Else vLLM wants room for a sequence as long as the model's whole context.
        arguments += [_LENGTH[0], str(plan.longest_sequence)]
    return arguments


def _value(arguments: Sequence[str], names: Sequence[str]) -> str | None:
    """An option's last value, in any of the spellings that vLLM takes."""
    found = None
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name.replace("_", "-") in names:
            found = value if equals else following
    return found


def _size(arguments: Sequence[str], names: Sequence[str]) -> int | None:
    if (text := _value(arguments, names)) is None:
        return None
    if not (text.isdecimal() and len(text) < 9 and int(text)):
        raise InputError(f"bad recipe: {_KEY}: {names[0]} takes a number above 0, not {text!r}")
    return int(text)
