"""Rewrites the manual's generated tables from the descriptions in the code.

A table stands between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sqlverdict.cli.main import build_app
from sqlverdict.settings import ServerSettings, VerifierSettings
from sqlverdict.verdict import DEFAULT_SCORES, NOTES, Cause, Finding, Status
from sqlverdict_train.config import Recipe

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        text = " | ".join(cell.replace("|", r"\|") for cell in cells)
        return " ".join(f"| {text} |".split())

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _plain(value: object) -> str:
    value = to_jsonable_python(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def settings() -> str:
    def rows(names: Iterable[str]) -> Iterator[list[str]]:
        for name in names:
            field = ServerSettings.model_fields[name]
            # A computed default depends on the machine, so its description gives the rule.
            default = None if field.default_factory else field.default
            yield [f"`{_flag(name)}`", _plain(default), field.description or ""]

    shared = VerifierSettings.model_fields
    own = [name for name in ServerSettings.model_fields if name not in shared]
    header = ["Flag", "Default", "Meaning"]
    parts = ["## Verifier", _table(header, rows(shared)), "## Server", _table(header, rows(own))]
    return "\n\n".join(parts)


def _subtable(field: FieldInfo) -> type[BaseModel] | None:
    """The model of a key that is a table, or a list of tables."""
    kind = field.annotation
    kind = get_args(kind)[0] if get_origin(kind) is list else kind
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None


def _recipe_row(name: str, field: FieldInfo) -> list[str]:
    kind, meaning = field.annotation, field.description or ""
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    if isinstance(kind, type) and issubclass(kind, Enum):
        choices = tuple(member.value for member in kind)
    if meaning and not all(str(choice) in meaning for choice in choices):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    if field.is_required():
        return [f"`{name}`", "required", meaning]
    default = to_jsonable_python(field.get_default(call_default_factory=True))
    shown = "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"
    return [f"`{name}`", shown, meaning]


def _recipe_tables(model: type[BaseModel], prefix: str) -> Iterator[str]:
    fields = model.model_fields
    if rows := [_recipe_row(name, field) for name, field in fields.items() if not _subtable(field)]:
        yield _table(["Key", "Default", "Meaning"], rows)
    for name, field in fields.items():
        if table := _subtable(field):
            path = prefix + name
            heading = f"[[{path}]]" if get_origin(field.annotation) is list else f"[{path}]"
            if field.description or not all(map(_subtable, table.model_fields.values())):
                yield f"### `{heading}`"
            if field.description:
                yield field.description
            yield from _recipe_tables(table, f"{path}.")


def recipe_keys() -> str:
    return "\n\n".join(_recipe_tables(Recipe, ""))


def statuses() -> str:
    rewards = {status: f"{reward:g}" for status, reward in DEFAULT_SCORES.items()}
    rows = ([f"`{one}`", rewards.get(one, "null"), one.description] for one in Status)
    return _table(["Status", "Reward", "Meaning"], rows)


def causes() -> str:
    return _table(["Cause", "Meaning"], ([f"`{one}`", one.description] for one in Cause))


def findings() -> str:
    def rows(*, notes: bool) -> Iterator[list[str]]:
        return ([f"`{one}`", one.description] for one in Finding if (one in NOTES) == notes)

    unusable = _table(["The task is unusable", "Meaning"], rows(notes=False))
    return f"{unusable}\n\n{_table(['The task stays usable', 'Meaning'], rows(notes=True))}"


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _spelling(parameter: Any) -> str:
    if _is_argument(parameter):
        return str(parameter.metavar or parameter.name.upper())
    flags = "/".join([*parameter.opts, *parameter.secondary_opts])
    return f"{flags} {parameter.metavar}" if parameter.metavar else flags


def _parameter_row(parameter: Any) -> tuple[str, str]:
    meaning, default = parameter.help or "", parameter.default
    if meaning and default and not isinstance(default, bool):
        meaning += f" Default: {_plain(default)}."
    # Help is plain text, in which Markdown would take a tag for HTML and backticks for code.
    meaning = meaning.replace("<", "\\<").replace("```", "\\`\\`\\`")
    return f"`{_spelling(parameter)}`", meaning


def _usage(name: str, parameters: Sequence[Any]) -> str:
    shown = [one for one in parameters if one.required or _is_argument(one)]
    shown.sort(key=_is_argument, reverse=True)
    words = [_spelling(one) if one.required else f"[{_spelling(one)}]" for one in shown]
    return " ".join(["sqlverdict", name, *words])


def commands() -> str:
    """A section for each command. What several commands share is described once, at the end."""
    group: Any = typer.main.get_command(build_app())
    setting_flags = set(map(_flag, ServerSettings.model_fields))
    parameters = {
        name: [
            one
            for one in command.params
            if not one.hidden and not (name == "serve" and one.opts[0] in setting_flags)
        ]
        # Entry points come in an order that depends on the installer.
        for name, command in sorted(group.commands.items())
    }
    takers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in parameters:
        for one in parameters[name]:
            takers[_parameter_row(one)].append(name)

    parts = []
    for name in parameters:
        about = " ".join((group.commands[name].help or "").split())
        parts += [f"## `sqlverdict {name}`", about]
        if (usage := _usage(name, parameters[name])) != f"sqlverdict {name}":
            parts.append(f"    {usage}")
        if own := [row for row, names in takers.items() if names == [name]]:
            parts.append(_table(["Argument", "Meaning"], own))
    shared = [(flag, ", ".join(names), text) for (flag, text), names in takers.items() if names[1:]]
    parts += ["## Shared arguments", _table(["Argument", "Commands", "Meaning"], sorted(shared))]
    return "\n\n".join(parts)


TABLES: dict[str, Callable[[], str]] = {
    "settings": settings,
    "recipe-keys": recipe_keys,
    "statuses": statuses,
    "causes": causes,
    "findings": findings,
    "commands": commands,
}


def refreshed(page: str) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n{TABLES[block[2]]()}\n\n{block[3]}", page)


def main() -> None:
    for path in sorted(DOCS.glob("*.md")):
        page = path.read_text(encoding="utf-8")
        if (new := refreshed(page)) != page:
            path.write_text(new, encoding="utf-8")
            print(f"rewrote docs/{path.name}")


if __name__ == "__main__":
    main()
