"""Building a user's hook from its entry in the recipe."""

import copy
import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from transformers import TrainerCallback

from sqlverdict.errors import InputError
from sqlverdict_train.config.hooks import CustomHook
from sqlverdict_train.hooks.base import Hook


def build_custom(entry: CustomHook) -> TrainerCallback:
    source, _, name = entry.path.rpartition(":")

    def refusal(problem: str) -> InputError:
        return InputError(f"bad recipe: hooks.custom: {entry.path}: {problem}")

    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise refusal("there is no such file")
    try:
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        problem = f"cannot import it: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            problem += ". Install it, or name its file, as in path/to/file.py:Class"
        raise refusal(problem) from None
    kind = getattr(module, name, None)
    if kind is None:
        raise refusal(f"it defines no {name}")
    if not (isinstance(kind, type) and issubclass(kind, TrainerCallback)):
        raise refusal(f"{name} must be a subclass of sqlverdict_train.hooks.Hook")
    if hasattr(kind, "on_rollouts") and not issubclass(kind, Hook):
        raise refusal("on_rollouts is called only in a subclass of sqlverdict_train.hooks.Hook")
    try:
        return kind(**copy.deepcopy(entry.options))
    except Exception as error:
        raise refusal(f"cannot build it from its options: {error}") from None


def _import_file(path: Path) -> ModuleType:
    # Not under its own name, which may be that of an installed package.
    name = f"sqlverdict_hook_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("not a Python file")
    # It may import the files beside it. Last on the path, they cannot hide a package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
