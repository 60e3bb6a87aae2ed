"""`metrics.jsonl` and `samples.jsonl`: lines of a stage and a step, appended as training goes."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from sqlverdict.files import sync
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_steps, write_jsonl

_BLOCK = 1 << 16
#: The matches since the line before that no variant could check.
UNCHECKED_COUNT = "sql/unchecked_count"
#: The parts of a step that count for neither side when a control is given GRPO's time.
NOT_TRAINING = ("evaluation", "checkpoint")
VALIDATION_ACCURACY, VALIDATION_ALL = "validation/accuracy", "validation/accuracy_all"
VALIDATION_INTERVAL = "validation/interval_low", "validation/interval_high"


def append_step(path: Path, stage: str, step: int, *rows: Mapping[str, object]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write("".join(_line(stage, step, row) for row in rows))


def amend_step(path: Path, stage: str, step: int, values: Mapping[str, object]) -> None:
    """Add to the latest step's line, in place: a long run's file is too large to write again."""
    start, old = _last_line(path) if path.exists() else (0, b"")
    last = json.loads(old) if old else {}
    if (last.get("stage"), last.get("step")) != (stage, step):
        append_step(path, stage, step, values)
        return
    new = _line(stage, step, {**last, **values}).encode().rstrip().ljust(len(old) - 1) + b"\n"
    with path.open("r+b") as file:
        # Room is taken first, so that a full disk leaves the old line whole.
        file.seek(start + len(old))
        file.write(b" " * (len(new) - len(old)))
        file.flush()
        file.seek(start)
        file.write(new)


def flush_steps(folder: RunFolder) -> None:
    """Before a checkpoint or a model counts, since the steps up to it are never written again."""
    for path in (folder.metrics, folder.samples, folder.log, folder.path):
        if path.exists():
            sync(path)


def rewind(path: Path, stage: str, step: int) -> None:
    """Forget a stage's steps after `step`, which are about to be trained again."""
    if path.exists():
        rows = read_steps(path)
        write_jsonl(path, (row for row in rows if row["stage"] != stage or row["step"] <= step))


def _last_line(path: Path) -> tuple[int, bytes]:
    """The last whole line, and where it starts."""
    with path.open("rb") as file:
        position, tail = file.seek(0, os.SEEK_END), b""
        while position and tail.count(b"\n") < 2:
            position = file.seek(max(position - _BLOCK, 0))
            tail = file.read()
    whole = tail[: tail.rfind(b"\n") + 1]
    start = whole.rfind(b"\n", 0, -1) + 1
    return position + start, whole[start:]


def _line(stage: str, step: int, values: Mapping[str, object]) -> str:
    # JSON has no NaN or infinity.
    finite = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }
    place = {"stage": stage, "step": step}  # First on the line, and no metric may replace them.
    return json.dumps(place | finite | place) + "\n"
