"""What can fill each `{slot}` of a shape, as SQL and in both languages."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import NamedTuple

from data.generator import vocabulary
from data.generator.rows import FIRST_ORDER, LAST_ORDER, Shop
from data.generator.script import sql_literal

# Not calendar.month_name, which follows the locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
YEARS = range(FIRST_ORDER.year, LAST_ORDER.year + 1)


class Value(NamedTuple):
    sql: str
    en: str
    zh: str


Slots = Mapping[str, list[Value]]

# Chinese 以上, 以下, 之前 and 之后 leave open whether the boundary counts, so none is used.
_OPERATORS: Slots = {
    "compared": [
        Value("<", "less than", "低于"),
        Value("<=", "at most", "不超过"),
        Value(">", "more than", "高于"),
        Value(">=", "at least", "不低于"),
    ],
    "more_or_less": [Value(">", "more", "高"), Value("<", "less", "低")],
    "before_or_after": [
        Value("<", "before", "早于"),
        Value("<=", "on or before", "不晚于"),
        Value(">", "after", "晚于"),
        Value(">=", "on or after", "不早于"),
    ],
    "statistic": [
        Value("AVG", "average", "平均"),
        Value("MAX", "highest", "最高"),
        Value("MIN", "lowest", "最低"),
    ],
    "first_or_last": [Value("MIN", "first", "第一"), Value("MAX", "last", "最后一")],
    "highest_or_lowest": [Value(" DESC", "highest", "最高"), Value("", "lowest", "最低")],
    "with_or_without": [Value("IS NOT NULL", "with", "有"), Value("IS NULL", "without", "没有")],
}


def slot_values(shop: Shop) -> Slots:
    years = [Value(f"'{year}%'", str(year), f"{year}年") for year in YEARS]
    months = [
        Value(f"'{year}-{month:02}%'", f"{name} {year}", f"{year}年{month}月")
        for year in YEARS
        for month, name in enumerate(MONTHS, 1)
    ]
    prefixes = [*vocabulary.FIRST_NAMES, *vocabulary.CHINESE_FAMILY_NAMES]
    # Every other day at most: "after the 1st" and "on or after the 2nd" are the same query.
    days = sorted({c.joined_on for c in shop.customers if c.joined_on.day % 2 == 0})
    return {
        **_OPERATORS,
        "category": _translated(vocabulary.CATEGORIES),
        "city": _translated(vocabulary.CITIES),
        "status": _translated(vocabulary.STATUSES),
        "tier": _translated(vocabulary.TIERS),
        "customer": _verbatim(customer.name for customer in shop.customers),
        "product": _verbatim(product.name for product in shop.products),
        "order": _verbatim(order.id for order in shop.orders),
        "prefix": [Value(f"'{prefix}%'", prefix, prefix) for prefix in prefixes],
        "amount": _dollars(range(10, 120, 5)),
        "low_amount": _dollars(range(5, 60, 5)),
        "high_amount": _dollars(range(60, 125, 5)),
        "units": _verbatim(range(10, 105, 5)),
        # From 2, so that the plural in a phrasing is always right.
        "few": _verbatim(range(2, 6)),
        "day": [_day(day) for day in days],
        "year": years,
        "period": [*years, *months],
    }


def _translated(words: Mapping[str, str]) -> list[Value]:
    return [Value(sql_literal(stored), stored, chinese) for stored, chinese in words.items()]


def _verbatim(values: Iterable[str | int]) -> list[Value]:
    return [Value(sql_literal(value), str(value), str(value)) for value in values]


def _dollars(amounts: Iterable[int]) -> list[Value]:
    return [Value(str(100 * amount), f"${amount}", f"{amount}美元") for amount in amounts]


def _day(day: date) -> Value:
    english = f"{MONTHS[day.month - 1]} {day.day}, {day.year}"
    return Value(sql_literal(day), english, f"{day.year}年{day.month}月{day.day}日")
