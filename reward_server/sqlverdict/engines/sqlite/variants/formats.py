"""New values that look like a column's own."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cached_property
from random import Random
from string import ascii_lowercase, ascii_uppercase
from typing import Any

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_NUMERAL = re.compile(r"-?\d{1,15}(\.\d{1,6})?", re.ASCII)
_DIGITS = re.compile(r"\d+", re.ASCII)
_LAST_DAY = date.max.toordinal()
_LARGEST_INTEGER = 2**62
_DAYS_BEYOND = 1500
_FIRST_YEAR, _LAST_YEAR = 1500, 2100


class Scale:
    """Numbers, numerals and dates as points on a line, so that each has a next one."""

    def __init__(self, to_point: Callable[[Any], int], from_point: Callable[[int], Any]) -> None:
        self._to_point = to_point
        self.value = from_point

    def point(self, value: Any) -> int | None:
        try:
            point = self._to_point(value)
        except (TypeError, ValueError, OverflowError):
            return None
        return point if abs(point) < _LARGEST_INTEGER else None


class Format:
    def __init__(self, name: str, declared_type: str, values: Sequence[Any]) -> None:
        self.values = list(values) or _stand_ins(name, declared_type)
        numerals = [v for v in self.values if isinstance(v, str) and _NUMERAL.fullmatch(v)]
        self.is_numeral = 2 * len(numerals) > len(self.values)
        if self.is_numeral:
            self.values = numerals  # without the 'null' and '' that stand for a missing number
        self.scale = _scale(self.values, self.is_numeral)
        points = [self.scale.point(value) for value in self.values] if self.scale else []
        known = sorted((point, at) for at, point in enumerate(points) if point is not None)
        self._points = [point for point, _ in known]
        #: The least and the greatest real value.
        self.extremes = (self.values[known[0][1]], self.values[known[-1][1]]) if known else None
        if not known:
            self.scale = None
        self.kind = Counter(map(kind_of, self.values)).most_common(1)[0][0]
        self.is_text = self.kind in (str, date, "json")
        #: A placeholder that compares with a constant as the column would.
        self.parameter = "?"
        if self.is_text and re.search("CHAR|CLOB|TEXT", declared_type):
            self.parameter = "CAST(? AS TEXT)"
        elif self.kind is int and not re.search("BLOB|^$|ANY", declared_type):
            is_real = re.search("REAL|FLOA|DOUB", declared_type)
            self.parameter = f"CAST(? AS {'REAL' if is_real else 'NUMERIC'})"

    def invent(self, chance: Random, room: int) -> Any:
        """A value like the real ones, out of at least `room` that it could be."""
        if self.scale:
            low, high = self._points[0], self._points[-1]
            return self.scale.value(chance.randint(low, max(high, low + room)))
        model = chance.choice(self.values)
        if isinstance(model, bytes):
            return chance.randbytes(max(2, min(len(model), 16)))
        if isinstance(model, int):  # too large for a scale, or among text
            return model + chance.randint(1, room) * (-1 if model > room else 1)
        if isinstance(model, float):
            return (model if math.isfinite(model) and model else 1.0) * chance.uniform(0.5, 1)
        return _respelt(model, chance, room)

    @cached_property
    def beyond(self) -> tuple[Any, ...]:
        """A value well below the real ones, of the same sign, and one well above."""
        if not self.scale or self.is_numeral:
            return self.extremes or ()
        low, high = self._points[0], self._points[-1]
        if self.kind is date:
            return self.scale.value(low - _DAYS_BEYOND), self.scale.value(high + _DAYS_BEYOND)
        if _FIRST_YEAR <= low <= high <= _LAST_YEAR:
            return self.scale.value(low - 20), self.scale.value(high + 20)
        above = min(high * 10, _LARGEST_INTEGER) if high > 0 else high
        return self.scale.value(low // 20 + 1 if low > 0 else low), self.scale.value(above)

    def shares_a_kind(self, other: "Format") -> bool:
        """Whether the other's values are of a kind that this column has."""
        own, theirs = (set(map(kind_of, form.values)) for form in (self, other))
        return not own.isdisjoint(theirs)

    def evenly_spaced(self, chance: Random, count: int) -> list[Any]:
        """Of an odd count, the middle one is the average."""
        if not self.scale:
            return []
        first, step = chance.choice(self._points), chance.randint(1, 4)
        return [self.scale.value(first + step * at) for at in range(count)]

    def around(self, literal: str) -> Iterator[Any]:
        """Values in this format that a comparison with `literal` might be about."""
        models = self.values[:3]
        core = literal.replace("%", "").replace("*", "")
        if not self.scale:
            if isinstance(models[0], str):
                yield core
            return
        guesses: list[Any] = [core]
        if is_date(models[0]):
            # A year, a month or a day may be compared on its own.
            for model in models:
                guesses += [model[:at] + core + model[at + len(core) :] for at in (0, 4, 5, 8)]
        else:
            with contextlib.suppress(ValueError):
                guesses += [float(core) * factor for factor in (0.5, 2, 100)]
        for point in map(self.scale.point, guesses):
            if point is not None:
                yield from (self.scale.value(point + step) for step in (0, -1, 1))


def _stand_ins(name: str, declared_type: str) -> list[Any]:
    """For a column with no data."""
    named_a_date = "date" in name.lower() and not re.search("INT|REAL|BLOB", declared_type)
    if "DATE" in declared_type or "TIMESTAMP" in declared_type or named_a_date:
        time = " 09:30:00" if "TIME" in declared_type else ""
        return [f"{2015 + at}-{at + 1:02}-{2 * at + 3:02}{time}" for at in range(10)]
    if "BOOL" in declared_type:
        return [0, 1]
    if any(word in declared_type for word in ("CHAR", "TEXT", "CLOB")):
        return [f"{name} {letter}" for letter in "abcdefghij"]
    if "BLOB" in declared_type:
        return [bytes([at, at]) for at in range(10)]
    if any(word in declared_type for word in ("REAL", "FLOA", "DOUB")):
        return [at * 7.5 for at in range(1, 11)]
    return list(range(1, 31, 3))


def shaped_for(checks: str, form: Format) -> list[str]:
    """For a column with no data: texts that may pass CHECKs on length, a pattern or JSON."""
    shaped: list[str] = []
    for at, letter in enumerate("abcdefghij"):
        shaped += [f'{{"n": {at}}}'] * ("json" in checks.lower())
        for sizes in re.findall(r"(?i)length\s*\([^)]*\)\D{1,12}(\d{1,3})\b", checks):
            shaped += [(letter + str(form.values[0]) * 999)[: int(sizes) + n] for n in (0, 1)]
        for pattern in re.findall(r"(?i)(?:LIKE|GLOB)\s*'([^']*)'", checks):
            shaped.append(re.sub(r"[%*_?]", letter, re.sub(r"\[(.)[^]]*\]", r"\1", pattern)))
    return list(dict.fromkeys(shaped))


def is_date(value: Any) -> bool:
    return isinstance(value, str) and _ISO_DATE.match(value) is not None


def kind_of(value: Any) -> object:
    if isinstance(value, str) and value.startswith(("{", "[")):
        return "json"
    return date if is_date(value) else int if isinstance(value, float) else type(value)


def _scale(values: Sequence[Any], is_numeral: bool) -> Scale | None:
    dates = [value for value in values if is_date(value)]
    if 2 * len(dates) > len(values):
        rests = [value[10:] for value in dates]
        return Scale(
            lambda value: date.fromisoformat(value[:10]).toordinal(),
            lambda day: f"{date.fromordinal(min(max(day, 1), _LAST_DAY))}{rests[day % len(rests)]}",
        )
    numbers = [value for value in values if type(value) in (int, float) and math.isfinite(value)]
    if is_numeral:
        places = max(len(value.partition(".")[2]) for value in values)
        padded = any(re.match(r"0\d", value) for value in values)
        width = min(map(len, values)) if padded else 1
        return Scale(
            lambda value: round(float(value) * 10**places),
            lambda point: f"{point / 10**places:0{width}.{places}f}",
        )
    if 2 * len(numbers) <= len(values):
        return None
    if all(type(number) is int for number in numbers):
        return Scale(lambda value: value if type(value) is int else round(float(value)), int)
    places = next((n for n in range(4) if all(round(x, n) == x for x in numbers)), 4)
    return Scale(lambda value: round(float(value) * 10**places), lambda point: point / 10**places)


def _respelt(model: str, chance: Random, room: int) -> str:
    """The same shape: its digits changed if it has enough, else some of its letters."""
    if runs := list(_DIGITS.finditer(model)):
        run = chance.choice(runs)
        if int(run[0][:9]) > 2 and chance.random() < 0.8:
            # No larger and no shorter, so that a month stays a month and JSON stays valid.
            low = 1 if run[0][0] == "0" else 10 ** (len(run[0][:9]) - 1)
            number = f"{chance.randint(low, int(run[0][:9])):0{len(run[0][:9])}}"
            return model[: run.start()] + number + model[run.start() + len(number) :]
    if model.startswith(("{", "[")):
        return model
    chars = list(model)
    word = model.partition("@")[0]
    letters = [at for at, char in enumerate(word) if char.isalpha()]
    for at in letters[-(1 + room // 10) :][-3:]:
        if not chars[at].isascii():
            chars[at] = chr(ord(chars[at]) + chance.randrange(20))
        else:
            chars[at] = chance.choice(ascii_uppercase if chars[at].isupper() else ascii_lowercase)
    return "".join(chars).encode(errors="ignore").decode()
