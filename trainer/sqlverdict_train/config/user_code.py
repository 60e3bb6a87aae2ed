"""The user's own code, which a recipe names as `module:name` or `path/to/file.py:name`."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType

from sqlverdict.errors import InputError


def check_path(path: str, noun: str) -> str:
    source, _, name = path.rpartition(":")
    if not source or not name.isidentifier():
        raise ValueError(f"expected module:{noun} or path/to/file.py:{noun}, not {path!r}")
    return path


def import_named(path: str, refusal: Callable[[str], InputError], noun: str) -> object:
    """`refusal` makes the error for a problem. `noun` stands for the name in an example."""
    source, _, name = path.rpartition(":")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise refusal("there is no such file")
    try:
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        problem = f"cannot import it: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            problem += f". Install it, or name its file, as in path/to/file.py:{noun}"
        raise refusal(problem) from None
    if (found := getattr(module, name, None)) is None:
        raise refusal(f"it defines no {name}")
    return found


@cache
def _import_file(path: Path) -> ModuleType:
    # Not under its own name, which may be that of an installed package.
    name = f"sqlverdict_hook_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("not a Python file")
    # It may import the files beside it. Last on the path, they cannot hide a package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
