"""PostgreSQL's values as the cells that results are compared by: numbers, text, bytes and NULL.

Values that PostgreSQL holds equal become equal cells. They are read as text: in binary, the `real`
1.1 is 1.100000023, and psycopg's own loaders refuse `infinity` and give a year 365 days.
"""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from psycopg import postgres
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format
from psycopg.types.array import ArrayLoader

# Longer integers would overflow a comparison with a float.
_MOST_DIGITS = 300
_INTERVAL_PART = re.compile(r"([+-]?\d+) ([ymd])|([+-]?)(\d+):(\d+):(\d+)(?:\.(\d+))?")
# As PostgreSQL compares intervals.
_DAYS = {"y": 360, "m": 30, "d": 1}
_MICROSECONDS = 10**6
_DAY = 86_400 * _MICROSECONDS
_TEXT = postgres.types["text"].oid
_AS_PSYCOPG_LOADS = ("int2", "int4", "int8", "oid", "bytea", "text", "varchar", "name")


def _float(text: str) -> float | str:
    """NaN stays text, and so equals itself."""
    return text if text == "NaN" else float(text)


def _numeric(text: str) -> int | float | str:
    whole, _, fraction = text.partition(".")
    if len(whole) > _MOST_DIGITS:
        return f"{whole}.{fraction}".rstrip("0").removesuffix(".")
    return int(whole) if whole[-1].isdigit() and not fraction.strip("0") else _float(text)


def _money(text: str) -> int | float | str:
    return _numeric(text.replace("$", "").replace(",", ""))


def _moment(text: str) -> str:
    """Midnight is its date, as `date_trunc` gives a timestamp. The session's zone is UTC."""
    return text.replace("+00", "").replace(" 00:00:00 ", " ").removesuffix(" 00:00:00")


def _interval(text: str) -> str:
    total = 0
    for count, unit, sign, hours, minutes, seconds, fraction in _INTERVAL_PART.findall(text):
        if unit:
            total += int(count) * _DAYS[unit] * _DAY
        else:
            whole = (int(hours) * 60 + int(minutes)) * 60 + int(seconds)
            total += int(f"{sign}{whole}{fraction:0<6}")
    if "infinity" in text:
        return text
    minus = "-" * (total < 0)
    days, rest = divmod(abs(total), _DAY)
    whole, part = divmod(rest, _MICROSECONDS)
    clock = f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"
    parts = [f"{minus}{days} day{'s' * (days > 1)}"] * bool(days)
    parts += [minus + clock + f".{part:06}".rstrip("0").removesuffix(".")] * bool(rest or not days)
    return " ".join(parts)


def _json(text: str) -> str:
    try:
        return _written(json.loads(text, parse_float=_json_number))
    except (ValueError, RecursionError):  # more digits, or more levels, than Python reads
        return text


def _json_number(text: str) -> int | float | str:
    number = float(text) if "e" in text.lower() else _numeric(text)
    if isinstance(number, float) and math.isinf(number):
        raise ValueError(text)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=bytes.hex)


def _with_integers(value: Any) -> Any:
    """So that an array of floats can equal one of integers."""
    if isinstance(value, list):
        return list(map(_with_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


_CONVERSIONS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: int(text == "t"),
    "float4": _float,
    "float8": _float,
    "numeric": _numeric,
    "money": _money,
    "bpchar": lambda text: text.rstrip(" "),
    "timestamp": _moment,
    "timestamptz": _moment,
    "interval": _interval,
    "json": _json,
    "jsonb": _json,
}


def _loader(convert: Callable[[str], Any]) -> type[Loader]:
    class Converting(Loader):
        def load(self, data: Buffer) -> Any:
            return convert(str(data, "utf-8"))

    return Converting


def _array_loader(element: int) -> type[Loader]:
    class AsJson(ArrayLoader):
        base_oid = element

        def load(self, data: Buffer) -> Any:
            return _written(_with_integers(super().load(data)))

    return AsJson


def adapters(arrays: Iterable[tuple[int, ...]]) -> AdaptersMap:
    """`arrays` are the array types, each with the type of its elements. Any other type is text."""
    found = AdaptersMap()
    for oid in (0, *(postgres.types[name].oid for name in _AS_PSYCOPG_LOADS)):
        loader = postgres.adapters.get_loader(oid or _TEXT, Format.TEXT)
        assert loader
        found.register_loader(oid, loader)
    for name, convert in _CONVERSIONS.items():
        found.register_loader(postgres.types[name].oid, _loader(convert))
    for oid, element in arrays:
        found.register_loader(oid, _array_loader(element))
    return found
