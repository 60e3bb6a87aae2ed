"""What a program can rely on, as plain data.

`python -m tests.compatibility.surface` adds today's public names to public_api.json. It changes
nothing that is already there, because that was released.
"""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

RECORD = Path(__file__).with_name("public_api.json")
PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def declared():
    """Each `module:name` in the manual's table."""
    rows = re.findall(r"^\| `([\w.]+)` \| (.*) \|$", PAGE.read_text().split("## Public")[1], re.M)
    return [f"{module}:{name}" for module, names in rows for name in re.findall(r"\w+", names)]


def parameters(function):
    """In order. `=` marks a default, and `*` a parameter that cannot be given by position."""
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "*"}
    return " ".join(
        marks.get(one.kind.name, "") + one.name + "=" * (one.default is not one.empty)
        for one in inspect.signature(function).parameters.values()
    )


def surface(path):
    """The parameters of a function, or of a class's own members. A field has none."""
    module, name = path.split(":")
    thing = getattr(import_module(module), name)
    if not inspect.isclass(thing):
        return {"()": parameters(thing)}
    members = {}
    for base in reversed(thing.__mro__):
        if base.__module__.startswith("sqlverdict"):
            for key in {*vars(base), *vars(base).get("__annotations__", ())} - {"model_config"}:
                if key in ("__init__", "__call__") or not key.startswith("_"):
                    member = getattr(thing, key, None)
                    is_method = inspect.isfunction(member) or inspect.ismethod(member)
                    members[key] = parameters(member) if is_method else ""
    return dict(sorted(members.items()))


def update(paths):
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for path in paths:
        record[path] = surface(path) | record.get(path, {})
    RECORD.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    update(declared())
