"""The wrong queries that a learner is likely to write in place of a gold, by shop's rules."""

import re
from collections.abc import Iterator

from data.generator.shape import IS_SALE
from sqlverdict.tasks.generate.near_misses import Slip, near_misses

_SALE = re.escape(IS_SALE)
# The released samples were screened for these alone, and more would change their tasks.
_SLIPS = (Slip.BOUNDARY, Slip.DISTINCT, Slip.DIRECTION)

#: A pattern in a gold, and what the mistake puts in its place.
_REWRITES = (
    # Which orders are sales.
    (_SALE, "1"),
    (_SALE, "status = 'paid'"),
    (_SALE, "status = 'shipped'"),
    (_SALE, "status != 'cancelled'"),
    # Cents. Integer division is left out for MIN and MAX, whose results are often whole dollars.
    (r" / 100\.0", ""),
    (r"(SELECT price|unit_price\)) / 100\.0", r"\1 / 100"),
    (r"(price [<>]=? \d+)00\b", r"\1"),
    (r"price ([<>]=? \d)", r"price / 100.0 \1"),
    (r"BETWEEN (\d+)00 AND (\d+)00\b", r"BETWEEN \1 AND \2"),
    # What an order line is worth.
    (r"unit_price", "(SELECT price FROM products AS listed WHERE listed.id = product_id)"),
    (r"quantity \* ", ""),
    (r"SUM\(quantity\)", "COUNT(*)"),
    # NULLs.
    (r"\w+ IS (NOT )?NULL", "1"),
)

# A common table expression hides the table of the same name.
_ONLY_SALES = f"WITH orders AS (SELECT * FROM main.orders WHERE {IS_SALE}) "


def likely_mistakes(gold: str) -> Iterator[str]:
    yield from near_misses(gold, _SLIPS)
    for pattern, replacement in _REWRITES:
        # One place at a time, or a boundary that matters would cover for one that does not.
        for found in re.finditer(pattern, gold):
            yield gold[: found.start()] + found.expand(replacement) + gold[found.end() :]
    # The sales rule applied where the question is about all orders.
    if "FROM orders" in gold and not re.search(r"status (=|IN) |shipped_on", gold):
        yield _ONLY_SALES + gold
