"""The text of every sample file, from one seed."""

import json
import sqlite3
from contextlib import closing
from dataclasses import asdict

from data.generator.rows import invent_shop
from data.generator.script import shop_script
from data.generator.slots import slot_values
from data.generator.splits import make_splits

SEED = 1


def sample_files() -> dict[str, str]:
    """Each file's text, by its path from the repository root."""
    shop = invent_shop(SEED)
    script = shop_script(shop)
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(script)
        splits = make_splits(db, slot_values(shop), SEED)
    files = {"db/shop.sql": script}
    for split, tasks in splits.items():
        lines = (json.dumps(asdict(task), ensure_ascii=False) + "\n" for task in tasks)
        files[f"data/shop/{split}.jsonl"] = "".join(lines)
    return files
