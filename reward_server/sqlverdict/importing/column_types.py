"""A column's type, from every one of its cells. Where two readings fit, the user is asked."""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.importing import cells, plain
from sqlverdict.importing.cells import DATES, MISSING, NULLS, NUMBERS, READINGS
from sqlverdict.importing.choices import TYPES, Choices

_NO_TEXT = dict.fromkeys(("", *NULLS))
_ANY_WHOLE = re.compile(r"[-+]?[0-9]+")
#: How exporters keep a spreadsheet from dropping the zeros of 007.
_AS_FORMULA = re.compile(r'="([^"]*)"')

#: A cell's line, and its text.
Example = tuple[int, str]


@dataclass
class Column:
    name: str
    sql_type: str
    #: From cells as their source gives them. None leaves them as they are.
    convert: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    #: What was done to its values, for the user.
    notes: list[str] = field(default_factory=list)


class Profile:
    """What a column's cells allow so far, in constant memory."""

    def __init__(self, name: str, wanted: str | None, choices: Choices) -> None:
        self.name, self._wanted, self._verbatim = name, wanted, choices.verbatim
        self._gaps = MISSING | choices.missing
        #: The readings that every cell fits, and what each has seen.
        self.fitting: dict[str, set[str]] = {
            one: set() for one in TYPES.get(wanted or "", READINGS)
        }
        self.filled = 0
        #: A cell with spaces round it.
        self._spaced: str | None = None
        self._missing: set[str] = set()
        #: The cell that ended the last reading, if most cells before it fitted that.
        self._misfit: Example | None = None
        self._two_ways: Example | None = None

    def add(self, texts: Sequence[str], lines: Sequence[int]) -> None:
        raw = set(texts)
        values = set(map(str.strip, raw))
        if not self._spaced and values != raw:
            self._spaced = next((t for t in texts if t.strip() not in ("", t)), None)
        values.discard("")
        self._missing |= values & self._gaps
        values -= self._gaps
        before, self.filled = self.filled, self.filled + len(values)
        stored = set(map(type, texts)) if self.fitting else ()
        if cells.StoredNumber in stored and len(self.fitting) > 1:
            self.fitting.pop("comma", None)
        if cells.StoredText in stored and not self._wanted:
            self.fitting = {name: seen for name, seen in self.fitting.items() if name in DATES}
        if not (values and self.fitting):
            return

        def first(among: Collection[str]) -> Example:
            return next(
                (n, t.strip()) for n, t in zip(lines, texts, strict=True) if t.strip() in among
            )

        if self.fitting.keys() & NUMBERS and self._are_whole(values):
            self.fitting = {name: seen for name, seen in self.fitting.items() if name in NUMBERS}
            for seen in self.fitting.values() if values != {"0"} else ():
                seen.add(cells.BARE)
            return
        if all(plain.add_nothing(name, seen, values) for name, seen in self.fitting.items()):
            return
        read = {name: self._read(name, values) for name in self.fitting}
        self.fitting = {n: seen for n, seen in self.fitting.items() if len(read[n]) == len(values)}
        if not self.fitting:
            best = max(read.values(), key=len)
            if self._wanted or 2 * (before + len(best)) > self.filled:
                self._misfit = first(values - best.keys())
        elif len(self.fitting) == 2 and not self._two_ways:
            one, other = (read[name] for name in self.fitting)
            if differing := {text for text in values if one[text] != other[text]}:
                self._two_ways = first(differing)

    def _are_whole(self, values: Collection[str]) -> bool:
        if self._wanted == "integer":
            return all(map(_ANY_WHOLE.fullmatch, values))
        return plain.are_whole(values)

    def _read(self, name: str, values: Collection[str]) -> dict[str, Any]:
        read, traits, found, failures = self._reading(name), self.fitting[name], {}, 0
        for text in values:
            try:
                found[text] = read(text, traits)
            except ValueError:
                failures += 1
                if failures > 20 + len(found):  # It is plain text.
                    break
        return found

    def _reading(self, name: str) -> cells.Read:
        if self._wanted != "integer" or name not in NUMBERS:
            return READINGS[name]
        return lambda text, seen: (
            int(text) if _ANY_WHOLE.fullmatch(text) else READINGS[name](text, seen)
        )

    @property
    def evidence(self) -> str | None:
        """The reading that only its own kind of file could have written."""
        return next(iter(self.fitting)) if len(self.fitting) == 1 and not self._wanted else None

    def settle(self, table: str, place: str, choices: Choices, hints: Collection[str]) -> Column:
        """`hints` are the readings that the rest of its file points to."""
        option = f"--type {shlex.quote(f'{table}.{self.name}')}"
        if self._misfit and self._wanted:
            line, text = self._misfit
            raise InputError(
                f"{place} {line}: {text!r:.60} in {self.name} is no {self._wanted}; correct it, "
                f"name it with --missing, or give {option}=text"
            )
        if not self.fitting or not (self.filled or self._wanted):
            return self._as_text()
        pair = DATES if self.fitting.keys() & DATES else NUMBERS
        given = choices.dates if pair == DATES else choices.decimal
        name = next(iter(self.fitting))
        if self._two_ways and len(self.fitting) == 2:
            hinted = [one for one in pair if one in hints]
            # Only a comma is in doubt in a file of the usual kind, where 1.234 has a point.
            is_usual = "usual" in hints and pair == NUMBERS and "," not in self._two_ways[1]
            hinted = list({*hinted, *["point"] * is_usual})
            if not given and len(hinted) != 1:
                raise InputError(self._doubt(place, option, pair))
            name = given or hinted[0]
        traits = self.fitting[name]
        if cells.SHORT_YEAR in traits and not (choices.dates or self._wanted):
            raise InputError(
                f"{place.rpartition(',')[0]}: the dates in {self.name} have years of two digits. "
                "Save them with four, or add --dates dmy (day first) or --dates mdy (month first) "
                f"to read them as 1969 to 2068. If they are no dates, give {option}=text"
            )
        units = sorted(traits & {*cells.CURRENCIES, cells.PERCENT})
        mixed = units + ["plain numbers"] * ({cells.PERCENT, cells.BARE} <= traits)
        if len(mixed) > 1 and not self._wanted:
            return self._as_text(f"text, because it mixes {' and '.join(mixed)}")
        is_amount = traits & {cells.FRACTION, cells.GROUPED}
        if cells.CODE_FIRST in traits and not (is_amount or self._wanted):
            return self._as_text(f"text; if {units[0]} is a currency here, give {option}=integer")
        if cells.TOO_EXACT in traits and not self._wanted:
            return self._as_text("text, because REAL would lose digits")
        if self._wanted == "integer" and cells.NOT_WHOLE in traits:
            raise InputError(
                f"{place.rpartition(',')[0]}: {self.name} has fractions; give {option}=real"
            )
        return self._typed(name, traits, units)

    def _doubt(self, place: str, option: str, pair: tuple[str, str]) -> str:
        line, text = self._two_ways or (0, "")
        one, other = (str(READINGS[name](text, set())).removesuffix(" 00:00:00") for name in pair)
        flag = "--dates" if pair == DATES else "--decimal"
        return (
            f"{place} {line}: {text!r} in {self.name} could be {one} ({flag} {pair[0]}) or {other} "
            f"({flag} {pair[1]}), and nothing in the file settles it; add one of the two, or "
            f"{option}=text"
        )

    def _as_text(self, *notes: str) -> Column:
        column = Column(self.name, "TEXT", _verbatim if self._verbatim else _texts, list(notes))
        if self._misfit:
            column.notes.append("text, because of {1!r:.40} at line {0}".format(*self._misfit))
        if not (self.filled or self._missing):
            column.notes.append("empty")
        if not self._verbatim:
            if self._spaced:
                column.notes.append(
                    f"spaces round values removed, as from {self._spaced!r:.40}; see --verbatim"
                )
            column.notes += _as_null(self._missing & NULLS)
        return column

    def _typed(self, name: str, traits: set[str], units: list[str]) -> Column:
        read, notes = self._reading(name), _as_null(self._missing)
        finish: Callable[[Any], Any]
        if name in DATES:
            sql_type, finish = "TEXT", str if cells.TIME in traits else lambda stamp: stamp[:10]
            order = {"dmy": ", read day first", "mdy": ", read month first"}[name]
            notes.insert(0, "ISO dates" + order * bool(self._two_ways or self.evidence))
        else:
            is_real = self._wanted != "integer" if self._wanted else cells.FRACTION in traits
            # pandas writes ids as 7.0, and a spreadsheet saves 7.0 as 7.
            notes += ["7.0 is 7"] * (cells.POINT_ZERO in traits and not is_real)
            sql_type, finish = ("REAL", float) if is_real else ("INTEGER", _int64)
            notes += ["true is 1 and false 0"] * (name == "truth")
            notes += ["read with a decimal comma"] * (name == "comma")
            notes += ["marks between thousands removed"] * (cells.GROUPED in traits)
            notes += ["5% is 0.05" if one == cells.PERCENT else f"{one} removed" for one in units]
            notes += ["5- is -5"] * (cells.MINUS_LAST in traits)
            notes += ["a currency with a dash is 0"] * (cells.DASH in traits)
            notes += ["ids that a spreadsheet has rounded?"] * (cells.ROUNDED in traits)
        unused: set[str] = set()

        def value(text: str) -> Any:
            text = text.strip()
            return finish(read(text, unused)) if text and text not in self._gaps else None

        def convert(texts: Sequence[str]) -> Sequence[Any]:
            if self._missing:  # With --missing, that may be a number.
                texts = ["" if text in self._missing else text for text in texts]
            if values := plain.values(name, sql_type, traits, texts):
                return values
            # Most columns repeat themselves.
            return list(map({text: value(text) for text in set(texts)}.__getitem__, texts))

        return Column(self.name, sql_type, convert, notes)


def _texts(column: Sequence[str]) -> list[str | None]:
    texts = list(map(str.strip, column))
    if '="' in (joined := "".join(texts)) or "\r" in joined:
        return list(map(_text, texts))
    return list(map(_NO_TEXT.get, texts, texts))


def _text(text: str) -> str | None:
    if text.startswith('="') and (found := _AS_FORMULA.fullmatch(text)):
        return found[1] or None
    return text.replace("\r\n", "\n") if text and text not in NULLS else None


def _verbatim(column: Sequence[str]) -> list[str | None]:
    return [cell or None for cell in column]


def _int64(number: Any) -> int:
    if not -(2**63) <= number < 2**63:
        raise InputError(f"{number} is too long for an integer; leave its column as text")
    return int(number)


def _as_null(words: Collection[str]) -> list[str]:
    return [f"{', '.join(sorted(words))} read as missing"] if words else []
