"""Reading a recipe: typed defaults, then a TOML file, then `--set` overrides. And saving one."""

import copy
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from sqlverdict.errors import InputError
from sqlverdict.protocol import describe_problems
from sqlverdict.tasks.formats.hub import HUB, is_hub_name
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.config import FOLDER, SAMPLES, EpisodeTable, EvalSettings, Recipe
from sqlverdict_train.config.hooks import hook_tables

_BUNDLED = Path(__file__).parent.with_name("recipes")
_EARLIER = Path(__file__).with_name("earlier_recipes.toml")
#: Starts the saved name of a task file or a database that lies beside the bundled recipes.
_RECIPES = "recipes:"
#: The keys that name tasks, in the table of any kind of task.
_SOURCE_KEYS = ("train", "sft", "validation", "test", "extra_tests")


@dataclass(frozen=True)
class Origin:
    """The bundled recipe that a command names, and what the command changes in it."""

    name: str
    tables: dict[str, Any]
    overrides: Sequence[str]

    def earlier_tables(self) -> list[dict[str, Any]]:
        return list(tomllib.loads(_EARLIER.read_text(encoding="utf-8")).get(self.name, []))

    def recipe_from(self, tables: dict[str, Any]) -> Recipe:
        """What the same command makes of another version of the bundled recipe."""
        return _resolve(self.name, tables, _BUNDLED, self.overrides)


def origin_of(recipe: Recipe) -> Origin | None:
    return vars(recipe).get("origin")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.toml"))


def load_recipe(source: str, overrides: Sequence[str] = ()) -> Recipe:
    """Read a bundled recipe or a file. Paths in the result are absolute."""
    path = _BUNDLED / f"{source}.toml" if source in bundled_names() else Path(source)
    if not path.is_file():
        raise InputError(
            f"no recipe {source!r}: give a TOML file, or one of {', '.join(bundled_names())}"
        )
    try:
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the recipe {source} as TOML: {error}") from None
    recipe = _resolve(source, tree, path.resolve().parent, overrides)
    if source in bundled_names():
        # Where a cached property would lie: copied with the fields, and neither compared nor saved.
        vars(recipe)["origin"] = Origin(source, tree, tuple(overrides))
    return recipe


def _resolve(source: str, tables: dict[str, Any], base: Path, overrides: Sequence[str]) -> Recipe:
    _anchor_paths(tree := copy.deepcopy(tables), base)
    before = copy.deepcopy(tree.get("data"))
    for override in overrides:
        _apply(tree, override)
    # What came from the file is absolute by now, so this moves only the overrides.
    _anchor_paths(tree, Path.cwd())
    if not any(
        override.partition("=")[0].strip() in ("data", "data.sft") for override in overrides
    ):
        _drop_bundled_sft(before, tree.get("data"))
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        problems = describe_problems(map(_explain, error.errors()))
        raise InputError(f"bad recipe {source}: {problems}") from None


def _drop_bundled_sft(before: object, data: object) -> None:
    """Whoever gives their own training tasks does not mean SFT to stay on ours."""
    if isinstance(before, dict) and isinstance(data, dict):
        is_ours = isinstance(sft := data.get("sft"), str) and is_bundled(sft)
        if is_ours and data.get("train") != before.get("train"):
            del data["sft"]


def with_overrides(
    prompt: PromptSettings, settings: EvalSettings, overrides: Sequence[str]
) -> tuple[PromptSettings, EvalSettings]:
    """The `--set` of a command that has only these two tables of a recipe."""
    tree = {"prompt": prompt.model_dump(mode="json"), "eval": settings.model_dump(mode="json")}
    for override in overrides:
        _apply(tree, override)
        if len(tree) > 2:
            raise InputError(
                f"--set {override}: this command takes only the keys under prompt and eval, such "
                "as prompt.schema_style=ddl"
            )
    recipe = _overridden(tree)
    return recipe.prompt, recipe.eval


def with_episode_overrides(
    table: EpisodeTable, overrides: Sequence[str]
) -> tuple[EpisodeTable, list[str]]:
    """The table after the `--set` of a command that is no run, and the overrides of other keys."""
    own = [override for override in overrides if override.strip().startswith("episodes.")]
    tree = {"episodes": table.model_dump(mode="json")}
    for override in own:
        _apply(tree, override)
    return _overridden(tree).episodes, [override for override in overrides if override not in own]


def _overridden(tree: dict[str, Any]) -> Recipe:
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"bad --set: {describe_problems(map(_explain, error.errors()))}") from None


def saved_tables(recipe: Recipe) -> dict[str, Any]:
    """For a TOML file. A bundled file goes by name, since the package may move."""
    names = {path: name for name, path in _bundled_files().items()}
    return _map_files(recipe.model_dump(mode="json"), lambda path: names.get(path, path))


def from_saved_tables(tables: dict[str, Any]) -> Recipe:
    paths = _bundled_files()
    return Recipe.model_validate(_map_files(tables, lambda name: paths.get(name, name)))


def is_bundled(source: str) -> bool:
    """Whether the tasks come with sqlverdict."""
    return source.startswith(SAMPLES) or source in _bundled_files().values()


def bundled_counterpart(path: Path) -> Path | None:
    """Our file of that name, if `path` is where another installation would keep it."""
    is_alike = path.parts[-3:-1] == _BUNDLED.parts[-2:]
    ours = _bundled_files().get(_RECIPES + path.name)
    return Path(ours) if is_alike and ours else None


def _bundled_files() -> dict[str, str]:
    paths = (*_BUNDLED.glob("*.jsonl"), *_BUNDLED.glob("*.sql"))
    return {_RECIPES + path.name: str(path.resolve()) for path in paths}


def _apply(tree: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    *sections, name = parts = key.strip().split(".")
    if not equals or not all(parts):
        raise InputError(f"--set {override}: expected KEY=VALUE, such as grpo.max_steps=10")
    for section in sections:
        tree = tree.setdefault(section, {})
        if isinstance(tree, list):
            raise InputError(f"--set {override}: {section} is a list; set the whole of it")
        if not isinstance(tree, dict):
            raise InputError(f"--set {override}: {section} is a value and has no keys under it")
    try:
        tree[name] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        tree[name] = text  # The shell has eaten any quotes.


def _anchor_paths(tree: dict[str, Any], base: Path) -> None:
    def absolute(path: str) -> str:
        if not path or path.startswith((SAMPLES, FOLDER, HUB)):
            return path
        try:
            return str((base / Path(path).expanduser()).resolve())
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot use the path {path!r}: {error}") from None

    def source(name: str) -> str:
        name = _bundled_files().get(name, name)
        # With the prefix, it names the same data set from any folder.
        return HUB + name.removeprefix(HUB) if is_hub_name(name, base) else absolute(name)

    def model(name: str) -> str:
        # `owner/model` is a hub name unless there is such a folder.
        path = absolute(name)
        return path if name.startswith((".", "~")) or Path(path).is_dir() else name

    def code(path: str) -> str:
        file, _, name = path.rpartition(":")
        return f"{absolute(file)}:{name}" if file.endswith(".py") else path

    _map_sources(tree, source)
    _map_keys(tree.get("data"), ("folder", "postgres"), absolute)
    _map_keys(
        tree.get("data"), ("databases",), lambda one: absolute(_bundled_files().get(one, one))
    )
    _map_keys(tree.get("model"), ("name",), model)
    for table in (tree.get("hooks"), tree.get("reward")):
        if isinstance(table, dict) and "custom" in table:
            table["custom"] = hook_tables(table["custom"])
            for entry in table["custom"]:
                _map_keys(entry, ("path",), code)


def _map_sources(tree: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    for name, field in Recipe.model_fields.items():
        if "train" in getattr(field.annotation, "model_fields", ()):
            _map_keys(tree.get(name), _SOURCE_KEYS, change)
    return tree


def _map_files(tree: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    _map_keys(tree.get("data"), ("databases", "postgres"), change)
    return _map_sources(tree, change)


def _map_keys(table: object, keys: Sequence[str], change: Callable[[str], str]) -> None:
    if isinstance(table, dict):
        table.update({key: _map_text(table[key], change) for key in keys if key in table})


def _map_text(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, str) else value


def recipe_keys(section: type[BaseModel] = Recipe) -> list[str]:
    """Every dotted key, leaving out TRL's options."""
    keys = []
    for name, field in section.model_fields.items():
        kind = field.annotation
        if get_origin(kind) is list:  # A list of tables has the keys of one table.
            (kind,) = get_args(kind)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            keys += [f"{name}.{key}" for key in recipe_keys(kind)]
        else:
            keys.append(name)
    return keys


def _explain(problem: Mapping[str, Any]) -> Mapping[str, Any]:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        close = get_close_matches(key, [*recipe_keys(), *Recipe.model_fields], n=1)
        cure = f"did you mean {close[0]}?" if close else "docs/recipes.md lists the keys"
        return {**problem, "type": "unknown_key", "msg": f"unknown key ({cure})"}
    if problem["type"] == "model_type":
        inside = ", ".join(known for known in recipe_keys() if known.startswith(f"{key}."))
        return {**problem, "msg": f"this is a table; set one of {inside}"}
    return problem
