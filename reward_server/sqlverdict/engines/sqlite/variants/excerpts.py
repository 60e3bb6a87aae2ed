"""A variant of real rows, for a gold that made-up rows do not satisfy.

It holds each table's first rows, less a share of those that gold reads and all that refers to them.
"""

import contextlib
import math
from collections.abc import Sequence
from random import Random

import apsw

from sqlverdict.answer import Row
from sqlverdict.engines.sqlite.variants.drawing import Recipe
from sqlverdict.engines.sqlite.variants.references import drop_dangling
from sqlverdict.engines.sqlite.variants.sample import Fetch, first_rows
from sqlverdict.engines.sqlite.variants.scratch import Scratch

_MOST_CELLS = 200_000


class Excerpts:
    def __init__(self, core: Sequence[Recipe], rest: Sequence[Recipe], fetch: Fetch) -> None:
        self._recipes = [*core, *rest]
        self._read = [
            recipe for recipe in core if recipe.plan.read and not recipe.plan.is_lookup
        ] or core
        self._rows: dict[str, list[Row]] = {}
        room = _MOST_CELLS
        for plan in (recipe.plan for recipe in self._recipes):
            table = plan.profile.table
            rows = first_rows(table, fetch)[0][: max(room // len(table.columns), 50)]
            room -= len(rows) * len(table.columns)
            positions = list(map(list(table.columns).index, plan.columns))
            self._rows[plan.name] = [
                tuple(row[at] for at in positions) for row in plan.profile.sample.writable(rows)
            ]

    def fill(self, scratch: Scratch, chance: Random) -> None:
        share = chance.choice((0.05, 0.15, 0.4)) / len(self._read)
        for recipe in self._recipes:
            rows = self._rows[recipe.plan.name]
            if recipe in self._read and len(rows) > 1:
                gone = set(chance.sample(range(len(rows)), math.ceil(share * len(rows))))
                rows = [row for at, row in enumerate(rows) if at not in gone]
            with contextlib.suppress(apsw.Error):
                scratch.write_each(recipe.insert, rows)
        drop_dangling([recipe.plan for recipe in self._recipes], scratch)
        for recipe in reversed(self._recipes):
            for update in recipe.updates:
                scratch.write(update)
