"""Writes that a crash cannot leave half done."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def partial(path: Path) -> Path:
    """Where `path` is built before it is renamed into place."""
    return path.with_name(f"{path.name}.partial")


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A lone surrogate becomes its escape, which is valid JSON.
    partial(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    partial(path).replace(path)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_jsonl(path: Path) -> list[Any]:
    """The whole lines of a file. One that a crash cut short has no newline, and is left out."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
