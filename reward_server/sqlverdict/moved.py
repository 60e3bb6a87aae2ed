"""Keeps each released import path working after its module has moved. moved.toml is the table."""

import sys
import warnings
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


@cache
def moved_modules() -> dict[str, dict[str, str]]:
    """Read on first use, which in most processes never comes."""
    import tomllib

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


class _Importer:
    """Last on `sys.meta_path`, so it is asked only for modules that have no file."""

    def find_spec(self, name: str, *_search: object) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        table = moved_modules()[package] if package in ("sqlverdict", "sqlverdict_train") else {}
        is_package = any(other.startswith(f"{old}.") for other in table)
        if old not in table and not is_package:
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        package, _, old = module.__name__.partition(".")
        entries = moved_modules()[package].get(old, "").split()
        homes = [f"{package}.{entry}" for entry in entries if "=" not in entry]
        for home in reversed(homes):
            names = vars(import_module(home))
            vars(module).update({name: names[name] for name in names if not name.startswith("__")})
        for was, now in (entry.split("=") for entry in entries if "=" in entry):
            setattr(module, was, getattr(module, now))
        if homes:
            message = f"{module.__name__} has moved; import from {' or '.join(homes)}"
            warnings.warn(message, DeprecationWarning, stacklevel=2)


def install() -> None:
    sys.meta_path.append(_Importer())
