"""`metrics.jsonl`: a line per step, appended as training goes."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from sqlverdict_train.runs.storage import read_jsonl, write_jsonl


def append_step(path: Path, stage: str, step: int, values: Mapping[str, object]) -> None:
    # JSON has no NaN or infinity.
    finite = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps({"stage": stage, "step": step, **finite}) + "\n")


def rewind(path: Path, stage: str, step: int) -> None:
    """Forget a stage's steps after `step`, which are about to be trained again."""
    if path.exists():
        rows = read_jsonl(path)
        write_jsonl(path, (row for row in rows if row["stage"] != stage or row["step"] <= step))
