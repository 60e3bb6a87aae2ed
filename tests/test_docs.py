"""The manual against the product."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import httpx
import pytest

from scripts import reference
from sqlverdict import Client, Status
from sqlverdict.cli.main import build_app
from sqlverdict.protocol import Item, Result, RewardRequest
from sqlverdict.settings import ServerSettings
from sqlverdict.verdict import Cause, CompareMode, Finding
from tests.databases import item

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT_SUFFIXES = {".py", ".toml", ".js", ".html", ".cfg"}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def table_rows(text):
    rows = (line.strip("|").split("|") for line in text.splitlines() if line.startswith("| `"))
    return [[cell.strip().strip("`") for cell in row] for row in rows]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_generated_tables_are_current(path):
    text = path.read_text()
    assert text.count("<!-- generated:") == len(reference.BLOCK.findall(text))
    assert text == reference.refreshed(text), "run scripts/reference"


@pytest.mark.parametrize("name", reference.TABLES)
def test_everything_in_a_generated_table_has_a_description(name):
    rows = table_rows(reference.TABLES[name]())
    assert rows
    assert [row[0] for row in rows if not row[-1]] == []


def test_generated_tables_do_not_depend_on_the_machine(monkeypatch):
    tables = [make() for make in reference.TABLES.values()]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setenv("SQLVERDICT_PORT", "1")
    assert [make() for make in reference.TABLES.values()] == tables


def test_every_setting_is_documented_with_its_default():
    documented = {
        flag[2:].replace("-", "_"): value for flag, value, _ in table_rows(page("settings"))
    }
    assert documented.keys() == ServerSettings.model_fields.keys()
    assert (
        ServerSettings.load(**{name: value or None for name, value in documented.items()})
        == ServerSettings()
    )


def test_every_public_name_is_documented(sample_server):
    fields = [*RewardRequest.model_fields, *Item.model_fields, *Result.model_fields]
    openapi = httpx.get(f"{sample_server}/openapi.json").json()
    routes = openapi["paths"]
    about_codes = openapi["components"]["schemas"]["Refusal"]["properties"]["code"]["description"]
    codes = re.findall(r"\w+", about_codes.partition(":")[2])
    assert "overloaded" in codes
    metrics = re.findall(r"# TYPE (sqlverdict_\w+)", httpx.get(f"{sample_server}/metrics").text)
    commands = [f"sqlverdict {command.name}" for command in build_app().registered_commands]
    for names, text in [
        ([f"{name}`" for name in (*Status, *Cause, *fields, *routes, *codes)], page("api")),
        ([f"`{name}`" for name in Finding], page("scoring")),
        ([name for name in metrics if not name.endswith("_created")], page("serving")),
        (commands, page("commands")),
    ]:
        assert names
        assert [name for name in names if name not in text] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    if path.name != "README.md":
        assert f"(docs/{path.name})" in PAGES[0].read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        text = (path.parent / target if target else path).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
        assert anchor in ("", *anchors), f"{target}#{anchor}"


def test_pages_that_the_code_names_exist():
    files = [ROOT / "docker-compose.yml", *(ROOT / "scripts").iterdir()]
    for folder in ("reward_server", "trainer", "benchmarks"):
        files += [path for path in (ROOT / folder).rglob("*") if path.suffix in TEXT_SUFFIXES]
    texts = [path.read_text() for path in files if path.is_file()]
    named = {name for text in texts for name in re.findall(r"docs/([\w-]+\.md)", text)}
    assert named
    assert named <= {path.name for path in PAGES}


def test_modules_that_the_manual_names_exist():
    roots = [ROOT / "reward_server" / "sqlverdict", ROOT / "trainer" / "sqlverdict_train"]
    roots.append(ROOT / "reward_server")
    named = re.findall(r"`(\w+/[\w/]+\.py)`", page("development") + page("verdicts"))
    assert named
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []


@pytest.mark.parametrize("path", [ROOT / "README.md", ROOT / "docs" / "variants.md"])
def test_the_curl_call_gives_the_output_shown(sample_server, path):
    call, shown = re.search(
        r"```sh\n(curl.*?)```\n+```json\n(.*?)```", path.read_text(), re.DOTALL
    ).groups()
    command = shlex.split(call.replace("http://127.0.0.1:8000", sample_server).replace("\\\n", ""))
    assert json.loads(subprocess.check_output(command)) == json.loads(shown)


def test_the_table_of_modes(sample_server):
    examples = [row for row in table_rows(page("verdicts")) if len(row) == 6]
    items = [item(gold, sql, "shop") for gold, sql, *_ in examples]
    assert len(items) >= 10
    with Client(sample_server) as client:
        for at, mode in enumerate(CompareMode, start=2):
            results = client.reward(items, compare=mode).results
            assert [result.status for result in results] == [row[at] for row in examples]


@pytest.mark.parametrize("name", ["python", "verdicts", "voting"])
def test_the_python_examples(name):
    examples = re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)
    assert "assert" in "".join(examples)
    for example in examples:
        exec(example, {})
