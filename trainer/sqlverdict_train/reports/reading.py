"""Reading a run's files while they may be absent, growing, cut short or damaged."""

import json
import math
import tomllib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

Record = dict[str, Any]

# Beyond anything that training computes, and far enough from overflow to be summed and drawn.
_LARGEST = 1e100

#: Values by step, in order. NaN where the line holds null, as it does for a loss that diverged.
Series = dict[int, float]


def number(value: Any) -> float:
    """NaN stands for whatever is not a finite number."""
    return float(value) if type(value) in (float, int) and abs(value) < _LARGEST else math.nan


def table(value: object, *keys: str) -> Record:
    """The table found under `keys`, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


class Reader:
    """Gives what can be read, and keeps a sentence in `problems` for what cannot."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def toml(self, path: Path) -> Record:
        with self._noting(path):
            return tomllib.loads(path.read_text(encoding="utf-8"))
        return {}

    def json(self, path: Path) -> Record:
        with self._noting(path):
            return table(json.loads(path.read_bytes()))
        return {}

    def records(self, path: Path) -> Iterator[Record]:
        damaged = 0
        with self._noting(path), path.open("rb") as file:
            for line in file:
                if (record := _parse(line)) is not None:
                    yield record
                elif not line.endswith(b"\n"):
                    break  # Still being written, or cut by a crash.
                elif line.strip():
                    damaged += 1
        self.left_out(path, damaged, "damaged")

    def steps(self, path: Path) -> Iterator[tuple[str, int, Record]]:
        """Records with their stage and step."""
        unplaced = 0
        for record in self.records(path):
            stage, step = record.get("stage"), record.get("step")
            if isinstance(stage, str) and type(step) is int and 0 <= step < 2**53:
                yield stage, step, record
            else:
                unplaced += 1
        self.left_out(path, unplaced, "no stage and step")

    def lines(self, path: Path) -> Iterator[str]:
        with self._noting(path), path.open(encoding="utf-8", errors="replace") as file:
            yield from file

    def left_out(self, path: Path, count: int, why: str) -> None:
        if count:
            self.problems.append(f"left out {count:,} of the lines of {path} ({why})")

    @contextmanager
    def _noting(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            self.problems.append(f"cannot read {path} ({error.strerror})")
        except (ValueError, RecursionError) as error:
            self.problems.append(f"left out {path}, which is damaged ({error})")


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


class History:
    """One stage's metrics, in arrays: as dictionaries, a long run would take gigabytes."""

    def __init__(self) -> None:
        self.last_step = 0
        self.columns: defaultdict[str, tuple[array[int], array[float]]] = defaultdict(
            lambda: (array("q"), array("d"))
        )

    def series(self, name: str) -> Series:
        """Of a step that was written twice, the later value counts."""
        if name not in self.columns:
            return {}
        values = dict(zip(*self.columns[name], strict=True))
        return {step: values[step] for step in sorted(values)}

    def numbers(self, name: str) -> Series:
        return {step: value for step, value in self.series(name).items() if value == value}


def read_histories(reader: Reader, path: Path, wanted: Callable[[str], bool]) -> dict[str, History]:
    """By stage, with the metrics whose name is `wanted`."""
    histories: defaultdict[str, History] = defaultdict(History)
    is_wanted = cache(wanted)
    for stage, step, record in reader.steps(path):
        history = histories[stage]
        history.last_step = max(history.last_step, step)
        for name, value in record.items():
            if is_wanted(name):
                steps, values = history.columns[name]
                steps.append(step)
                values.append(number(value))
    return dict(histories)
