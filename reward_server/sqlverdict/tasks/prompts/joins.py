"""How a schema's tables join, so that those that a prompt keeps still do."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sqlverdict.protocol import Table
from sqlverdict.tasks.prompts.schema_text import Place

# Tables that are further apart than this are not joined in one query.
_LONGEST_PATH = 10
# A table with more foreign keys than this keeps only those to tables that are shown.
_MANY_KEYS = 16


class Joins:
    def __init__(self, tables: Sequence[Table]) -> None:
        self._places = {
            (table.name.lower(), column.name.lower()): (at, position)
            for at, table in enumerate(tables)
            for position, column in enumerate(table.columns)
        }
        #: For each table, its neighbours, and the columns of both that join them.
        self.links: list[defaultdict[int, list[Place]]] = [defaultdict(list) for _ in tables]
        self._keys = [
            [(at, position) for position, column in enumerate(table.columns) if column.primary_key]
            for at, table in enumerate(tables)
        ]
        #: For each table, its columns that only their names mark as foreign keys, and their keys.
        self.guessed: list[list[tuple[Place, Place]]] = []
        named = self._named_keys(tables)
        for at, table in enumerate(tables):
            pairs = list(self._declared(table))
            declared = {own for own, _ in pairs}
            guessed = [
                ((at, position), key)
                for position, column in enumerate(table.columns)
                if (key := named.get(_plain(column.name)))
                and key[0] != at
                and (at, position) not in declared
            ]
            self.guessed.append(guessed)
            pairs += guessed
            for own, other in pairs:
                self.links[at][other[0]] += own, other
                self.links[other[0]][at] += own, other
            if len(pairs) <= _MANY_KEYS:
                self._keys[at] = [*self._keys[at], *(own for own, _ in pairs)]

    def place(self, table: str, column: str) -> Place | None:
        return self._places.get((table.lower(), column.lower()))

    def in_order(self, ranked: Iterable[Place], scores: Sequence[float]) -> Iterator[list[Place]]:
        """Each column in turn. A table's first brings its keys, and a path to the earlier ones."""
        tables: set[int] = set()
        seen: set[Place] = set()
        for place in ranked:
            columns = [place]
            for table in [] if place[0] in tables else self._path(place[0], tables, scores):
                tables.add(table)
                columns += self._keys[table]
                for other, joining in self.links[table].items():
                    columns += joining if other in tables else ()
            if new := [one for one in dict.fromkeys(columns) if one not in seen]:
                seen.update(new)
                yield new

    def _path(self, start: int, goals: set[int], scores: Sequence[float]) -> list[int]:
        """The fewest tables that join `start` to a goal, and of several ways the most related."""
        paths, level = {start: [start]}, [start]
        for _ in range(_LONGEST_PATH if goals else 0):
            level.sort(key=lambda at: (-sum(scores[one] for one in paths[at]), at))
            following = []
            for at in level:
                if not goals.isdisjoint(self.links[at]):
                    return paths[at]
                for other in self.links[at]:
                    if other not in paths:
                        paths[other] = [*paths[at], other]
                        following.append(other)
            level = following
        return [start]

    def _declared(self, table: Table) -> Iterator[tuple[Place, Place]]:
        for key in table.foreign_keys:
            for column, reference in zip(key.columns, key.references, strict=False):
                own, other = self.place(table.name, column), self.place(key.table, reference)
                if own and other:
                    yield own, other

    def _named_keys(self, tables: Sequence[Table]) -> dict[str, Place]:
        """Many databases declare no foreign keys, and have `customer_id` for a customer's key."""
        found: defaultdict[str, set[Place]] = defaultdict(set)
        for at, table in enumerate(tables):
            name = _plain(table.name)
            forms = {name, name.removesuffix("s"), name.removesuffix("es")}
            forms.add(re.sub("ies$", "y", name))
            by_table = {f"{form}id" for form in forms}
            columns = [_plain(column.name) for column in table.columns]
            keys = [position for _, position in self._keys[at]]
            keys = keys or [c for c, one in enumerate(columns) if one == "id" or one in by_table]
            if len(keys) == 1:
                for one in by_table | ({columns[keys[0]]} - {"id", "code", "name", "key"}):
                    found[one].add((at, keys[0]))
        return {name: places.pop() for name, places in found.items() if len(places) == 1}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
