"""`model/README.md`: what a stranger needs to use the model, and to judge its figures.

People upload that folder. So the card has no path, address or key, and nothing of their data.
"""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from sqlverdict.episodes import episode_instruction
from sqlverdict.protocol import Column, DatabaseSchema, Table
from sqlverdict.protocol.values import Value, ValuesResponse, ValuesResult
from sqlverdict.tasks.prompts import PromptBuilder, answer_messages
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.loading import saved_tables
from sqlverdict_train.kinds import SQL, kind_of
from sqlverdict_train.kinds.base import SFT_SET
from sqlverdict_train.kinds.reasoning import thinking_block
from sqlverdict_train.kinds.sets import kinds_in, set_names, sft_set
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.checkpoints import replace_model_card
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import is_adapter, saved_settings
from sqlverdict_train.run_folder.storage import write_text

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
# These describe the machine, or stand elsewhere on the card.
_NOT_SHOWN = ("launch", "retry", "report", "resources", "prompt")
# Options that are passed on can hold anything, so of their texts only a plain choice is shown.
_PASSED_ON = ("sft", "grpo", "control")
_CHOICE = re.compile(r"[a-z][a-z0-9_]{0,39}")
_PRIVATE_KEY = re.compile(
    r"(^|_)(token|key|secret|password|auth\w*|url|host|port|hub|dir|name|project|trackio)(_|$)",
    re.I,
)
_EXAMPLE_SQL = "SELECT count(*) FROM books WHERE year > 2000"


def write_model_card(folder: RunFolder, summary: Mapping[str, Any] | None = None) -> None:
    """Once every model has been evaluated. `summary` is one that is not yet saved."""
    text = model_card(folder, summary)
    if replace_model_card(folder.model, text):
        folder.spare_card.unlink(missing_ok=True)
        return
    write_text(folder.spare_card, text)
    log.warning(
        "Warning: %s has been edited, so it is kept, and its figures may be out of date. The new "
        "model card is in %s",
        *(folder.model / "README.md", folder.spare_card),
    )


def model_card(folder: RunFolder, summary: Mapping[str, Any] | None = None) -> str:
    recipe, kinds = folder.recipe, kinds_in(folder.recipe, "train", SFT_SET)
    base, adapter = recipe.model.name, is_adapter(str(folder.model))
    on_hub = bool(_HUB_NAME.fullmatch(base))
    stages = " and then ".join(map(str.upper, recipe.stages))
    tasks = ["text-to-sql" if kind is SQL else kind.name for kind in kinds]
    metadata = {
        **({"base_model": base} if on_hub else {}),
        "library_name": "peft" if adapter else "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["sqlverdict", *tasks, *recipe.stages],
    }
    start = _code(base) if on_hub else f"a local model, {_code(Path(base).name)}"
    parts = [
        # JSON values are YAML too.
        "\n".join(["---", *(f"{k}: {json.dumps(v)}" for k, v in metadata.items()), "---"]),
        f"# {'A LoRA adapter' if adapter else 'A model'} trained with {stages}",
        f"It was trained from {start}, by sqlverdict {version('sqlverdict')}.",
        "## Prompt",
        "The model expects the prompt that it was trained with, in its own chat template.",
        *(_sql_prompt(folder) if SQL in kinds else ()),
        *(part for k in kinds if k is not SQL for part in _other_prompt(folder, k.name)),
        "## Held-out accuracy",
        *_figures(folder, summary),
        "## Recipe",
        "These are the settings that differ from the defaults. Files go by their names alone. "
        "Settings of the machine, and options that may be private, are left out.",
        _block(tomli_w.dumps(_public_recipe(recipe)), "toml"),
    ]
    return "\n\n".join(parts) + "\n"


def _sql_prompt(folder: RunFolder) -> Iterator[str]:
    saved = saved_settings(str(folder.model))
    settings = saved.prompt if saved else folder.recipe.prompt
    yield "This prints the exact messages for your question and database. MODEL is this folder."
    yield _block('sqlverdict prompt MODEL "question" --db PATH', "sh")
    shown = {key: value for key, value in settings.model_dump().items() if value != {}}
    yield "These settings shape them. A task with its own system message or whole prompt keeps it."
    yield _block(tomli_w.dumps({"prompt": shown}), "toml")
    yield "For a made-up database with one table, the messages are:"
    episodes = folder.recipe.episodes
    how = episode_instruction(episodes.max_turns) if episodes.enabled else ""
    builder = PromptBuilder(_made_up_schema, settings, find_values=_made_up_values, instruction=how)
    after = "Emma" if settings.question_values else "2000"
    yield _json(builder.messages("library", f"How many books came out after {after}?"))
    if episodes.enabled:
        yield (
            "The model may reply with a query in `<sql>`, and then expects its result as a user "
            "turn in `<observation>`. `sqlverdict ask MODEL` runs that loop."
        )
    if "sft" in folder.recipe.stages:
        yield f"SFT taught it to {'end' if episodes.enabled else 'reply'} in this form:"
        yield _block(_taught_form(folder))


def _taught_form(folder: RunFolder) -> str:
    reward, tasks = folder.recipe.reward, sft_set(folder.recipe)
    answer = answer_messages(_EXAMPLE_SQL, reward.answer_in)[0]["content"]
    if folder.tasks(tasks).exists() and any(one.get("thinking") for one in folder.examples(tasks)):
        block = thinking_block("REASONING", [_EXAMPLE_SQL], reward.think_in, reward.answer_in)
        return f"{block}\n{answer}"
    return answer


def _made_up_schema(db_id: str) -> DatabaseSchema:
    """A real prompt would publish the user's schema, and with `sample_values` their rows."""
    columns = [
        Column(name=name, type=kind, primary_key=name == "id", not_null=False, samples=samples)
        for name, kind, samples in (
            ("id", "INTEGER", [1, 2, 3]),
            ("title", "TEXT", ["Emma", "Ulysses", "Atonement"]),
            ("year", "INTEGER", [1815, 1922, 2001]),
        )
    ]
    sql = "CREATE TABLE books (id INTEGER PRIMARY KEY, title TEXT, year INTEGER)"
    table = Table(name="books", kind="table", sql=sql, columns=columns, foreign_keys=[])
    return DatabaseSchema(db_id=db_id, tables=[table])


def _made_up_values(**_request: object) -> ValuesResponse:
    emma = Value(table="books", column="title", value="Emma")
    return ValuesResponse(results=[ValuesResult(values=[emma], complete=True)])


def _other_prompt(folder: RunFolder, kind: str) -> Iterator[str]:
    if example := next((one for one in folder.examples("train") if kind_of(one) == kind), None):
        *system, last = example["prompt"]
        # What is not the question is the kind's own wording, unless the question was reworded.
        before, question, after = last["content"].partition(example["question"])
        content = f"{before}QUESTION{after}" if question else "QUESTION"
        yield f"For a {kind} task, the messages are:"
        yield _json([*system, last | {"content": content}])


def _figures(folder: RunFolder, summary: Mapping[str, Any] | None) -> Iterator[str]:
    recipe, run = folder.recipe, RunReport(folder)
    if summary:
        run.summary = dict(summary)
    overlap = Counter(task.set for task in run.overlap)
    method = f"Answers are greedy, and at most {recipe.eval.max_new_tokens} tokens long."
    if recipe.episodes.enabled:
        method += f" That is for each turn of an episode of up to {recipe.episodes.max_turns}."
    if recipe.eval.max_tasks:
        method += f" Each set is a seeded sample of at most {recipe.eval.max_tasks:,} tasks."
    if SQL in kinds_in(recipe, *set_names(recipe)):
        method += (
            " A query is right if its result equals the gold query's, by sqlverdict's "
            f"`{recipe.eval.compare.value}` rule."
        )
        if variants := recipe.eval.variants:
            method += f" It must also hold on up to {variants} generated variants of the database."
    yield f"This folder holds the `{recipe.stages[-1]}` model. {method} Intervals are Wilson's."
    if "control" in run.summary:
        yield run.describe_control()
    for one in run.held_out:
        headers, rows = one.accuracy_table()
        yield f"### {_code(one.name)}"
        yield "\n".join(
            f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows)
        )
        lines = [*one.notes(), *one.describe_comparisons()]
        if shared := overlap[one.name]:
            lines.append(f"Tasks that share a question or a gold with a training task: {shared:,}.")
        yield "\n".join(f"- {line}" for line in lines)


def _public_recipe(recipe: Recipe) -> dict[str, Any]:
    tables = _changed(saved_tables(recipe), saved_tables(Recipe()))
    shown = {
        key: _public(value, passed_on=key in _PASSED_ON)
        for key, value in tables.items()
        if key not in _NOT_SHOWN
    }
    shown.get("data", {}).pop("folder", None)  # Its name is often a user's.
    for table in ("hooks", "reward"):
        for entry in shown.get(table, {}).get("custom", []):
            entry.pop("options", None)  # Such as the key of a judge's API.
    if (processes := recipe.launch.world_size) > 1:  # The batch depends on it.
        shown["launch"] = {"processes": processes}
    return {key: value for key, value in shown.items() if value not in ({}, None)}


def _changed(tables: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changed(value, defaults.get(key, {})) if isinstance(value, dict) else value
        for key, value in tables.items()
        if value != defaults.get(key)
    }


def _public(value: Any, *, passed_on: bool) -> Any:
    """None for what must not be shown."""
    if isinstance(value, dict):
        keys = [key for key in value if not (passed_on and _PRIVATE_KEY.search(key))]
        found = {key: _public(value[key], passed_on=passed_on) for key in keys}
        return {key: one for key, one in found.items() if one not in ({}, None)}
    if isinstance(value, list):
        items = [_public(one, passed_on=passed_on) for one in value]
        return None if None in items else items
    if not isinstance(value, str):
        return value
    if passed_on:
        return value if _CHOICE.fullmatch(value) else None
    return Path(value).name if value.startswith("/") else None if "://" in value else value


def _ticks(text: str, least: int) -> str:
    """More than any run in the text, which so cannot end its own quotation."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _block(text: str, language: str = "") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"


def _code(text: str) -> str:
    gap = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{gap}{' '.join(text.split())}{gap}{_ticks(text, 1)}"


def _json(value: object) -> str:
    return _block(json.dumps(value, indent=2, ensure_ascii=False), "json")
