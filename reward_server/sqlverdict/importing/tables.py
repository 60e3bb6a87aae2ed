"""A table whose types are known, and whose rows are yet to be loaded."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.importing.column_types import Column
from sqlverdict.importing.grids import Advance

#: Rows, as one sequence for each column.
Batch = Sequence[Sequence[Any]]

ROWS_A_BATCH = 4096


@dataclass
class Table:
    name: str
    columns: list[Column]
    batches: Callable[[Advance], Iterator[Batch]]
    #: As in "orders.csv, line 9". None where no person can have added a row of totals.
    last_row: str | None = None

    def rows(self, advance: Advance) -> Iterator[tuple[Any, ...]]:
        return chain.from_iterable(map(self._converted, self.batches(advance)))

    def _converted(self, batch: Batch) -> Iterator[tuple[Any, ...]]:
        pairs = zip(self.columns, batch, strict=True)
        return zip(*(c.convert(cells) if c.convert else cells for c, cells in pairs), strict=True)


def check_distinct(where: object, names: Sequence[str]) -> None:
    for name, count in Counter(map(str.lower, names)).items():
        if count > 1:
            raise InputError(f"{where}: two columns are named {name!r}; rename one")
