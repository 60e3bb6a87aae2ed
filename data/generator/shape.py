"""A query shape: one SQL template and the ways to ask for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Literal

from data.generator.slots import Value

Language = Literal["en", "zh"]
#: A value for each of a shape's slots.
Filling = Mapping[str, Value]

# Gold style: upper-case keywords, no aliases, and a table name only before `id`, the one column
# name that these joins make ambiguous. It keeps golds short for a small model.
IS_SALE = "status IN ('paid', 'shipped')"
DOLLARS = "SUM(quantity * unit_price) / 100.0"
JOIN_CUSTOMERS = "JOIN customers ON customers.id = customer_id"
JOIN_ORDERS = "JOIN orders ON orders.id = order_id"
JOIN_PRODUCTS = "JOIN products ON products.id = product_id"


@dataclass(frozen=True)
class Shape:
    name: str
    sql: str
    en: tuple[str, ...]
    zh: tuple[str, ...]

    def __post_init__(self) -> None:
        for phrasing in (*self.en, *self.zh):
            if _slot_names(phrasing) != self.slots:
                raise ValueError(f"{self.name}: {phrasing!r} must use the slots {self.slots}")

    @property
    def slots(self) -> list[str]:
        return _slot_names(self.sql)

    def gold(self, filling: Filling) -> str:
        return self.sql.format_map({slot: value.sql for slot, value in filling.items()})

    def question(self, filling: Filling, language: Language, turn: int) -> str:
        """The question in the phrasing whose turn it is."""
        phrasings = self.en if language == "en" else self.zh
        words = {slot: getattr(value, language) for slot, value in filling.items()}
        return phrasings[turn % len(phrasings)].format_map(words)


def _slot_names(template: str) -> list[str]:
    return sorted({name for _, name, _, _ in Formatter().parse(template) if name})
