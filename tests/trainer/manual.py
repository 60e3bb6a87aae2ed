"""The manual's pages, and its table of recipe keys."""

import re
from pathlib import Path


def manual_page(name):
    return (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text(encoding="utf-8")


def documented_keys(*prefixes):
    """Each dotted key with its default as TOML text, which is blank for an empty default."""
    keys, table = [], ""
    for line in manual_page("recipes").partition("generated: recipe-keys")[2].splitlines():
        if heading := re.fullmatch(r"### `\[+([\w.]+)\]+`", line):
            table = f"{heading[1]}."
        elif row := re.match(r"\| `(\w+)` \|(.*?)\|", line):
            keys.append((table + row[1], row[2].strip(" `")))
    return [(key, default) for key, default in keys if key.startswith(prefixes or "")]
