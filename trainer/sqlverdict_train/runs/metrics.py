"""`metrics.jsonl` and `samples.jsonl`: lines of a stage and a step, appended as training goes."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from sqlverdict_train.runs.storage import read_jsonl, write_jsonl, write_text


def append_step(path: Path, stage: str, step: int, values: Mapping[str, object]) -> None:
    append_lines(path, stage, step, [values])


def append_lines(path: Path, stage: str, step: int, rows: Iterable[Mapping[str, object]]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write("".join(_line(stage, step, row) for row in rows))


def amend_step(path: Path, stage: str, step: int, values: Mapping[str, object]) -> None:
    """Add to the latest step's line. The file is replaced whole, so a kill cannot lose the line."""
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    last = json.loads(lines[-1]) if lines else {}
    if (last.get("stage"), last.get("step")) != (stage, step):
        append_step(path, stage, step, values)
        return
    earlier = "".join(f"{line}\n" for line in lines[:-1])
    write_text(path, earlier + _line(stage, step, {**last, **values}))


def rewind(path: Path, stage: str, step: int) -> None:
    """Forget a stage's steps after `step`, which are about to be trained again."""
    if path.exists():
        rows = read_jsonl(path)
        write_jsonl(path, (row for row in rows if row["stage"] != stage or row["step"] <= step))


def _line(stage: str, step: int, values: Mapping[str, object]) -> str:
    # JSON has no NaN or infinity.
    finite = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }
    place = {"stage": stage, "step": step}  # First on the line, and no metric may replace them.
    return json.dumps(place | finite | place) + "\n"
