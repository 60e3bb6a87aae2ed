"""`metrics.jsonl` as one column of numbers per stage and metric."""

from array import array
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from sqlverdict_train.reports.reading import Reader, number

#: Values by step, in order. NaN where the line holds null, as it does for a loss that diverged.
Series = dict[int, float]


class History:
    """One stage's metrics, in arrays: as dictionaries, a long run would take gigabytes."""

    def __init__(self) -> None:
        self.last_step = 0
        self._columns: defaultdict[str, tuple[array[int], array[float]]] = defaultdict(
            lambda: (array("q"), array("d"))
        )

    def add(self, step: int, name: str, value: float) -> None:
        steps, values = self._columns[name]
        steps.append(step)
        values.append(value)

    def names(self) -> list[str]:
        return list(self._columns)

    def series(self, name: str) -> Series:
        """Of a step that was written twice, the later value counts."""
        if name not in self._columns:
            return {}
        values = dict(zip(*self._columns[name], strict=True))
        return {step: values[step] for step in sorted(values)}

    def numbers(self, name: str) -> Series:
        return {step: value for step, value in self.series(name).items() if value == value}


def read_histories(reader: Reader, path: Path, wanted: Callable[[str], bool]) -> dict[str, History]:
    """By stage, with the metrics whose name is `wanted`."""
    histories: defaultdict[str, History] = defaultdict(History)
    kept: dict[str, bool] = {}
    for stage, step, record in reader.steps(path):
        history = histories[stage]
        history.last_step = max(history.last_step, step)
        for name, value in record.items():
            if name not in kept:
                kept[name] = wanted(name)
            if kept[name]:
                history.add(step, name, number(value))
    return dict(histories)
