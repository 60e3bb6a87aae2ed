"""What a column means, as far as its name and values tell. That keeps a query sensible."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from sqlverdict.protocol import Cell
from sqlverdict.tasks.generate.english import (
    Wording,
    any_of,
    plural,
    singular,
    with_article,
    words_of,
)

#: A longer value is never written into a question.
LONGEST_VALUE = 60


class Role(Enum):
    #: It identifies a row, here or elsewhere. It is shown or matched, and never computed with.
    ID = auto()
    #: Text that mostly differs from row to row.
    NAME = auto()
    CATEGORY = auto()
    FLAG = auto()
    MEASURE = auto()
    YEAR = auto()
    DATE = auto()
    #: It can only be shown.
    OTHER = auto()


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ID_ENDINGS = _set("id key pk fk sk uuid guid ref no number code idx index seq by via")
_ID_WORDS = _set("zip zipcode postal postcode phone fax mobile ssn isbn sku ean upc iban barcode")
_SECRET = re.compile(
    r"\b(pass(word|wd|code|phrase)|pwd|secret|token|hash|salt|ssn|cvv|iban|otp|(api|private) ?key"
    r"|card (number|no)|credit card)\b|^(user )?(pass|pw|pin)( code)?$"
)
_KINDS = _set("type kind category class status state group genre tier gender sex brand segment")
_PLACES = _set("country city state region county district province continent nationality location")
_PLACES |= _set("citizenship hometown town origin")
_CODED = _KINDS | _set("month day weekday quarter week hour floor round version priority major")
_YEAR_WORDS = _set("year founded established born built opened released season since start end")
_POSITIONS = _set("latitude longitude lat lon lng long timestamp epoch date at unixtime")
_NOT_ADDITIVE = _set(
    "age rate ratio percent percentage average mean median rating rank ranking level grade gpa "
    "score temperature height speed max min maximum minimum highest lowest unit per discount "
    "price position place stars density expectancy limit depth elevation altitude margin"
)
_ADDITIVE = _set(
    "amount total sum count quantity number cost fee salary wage pay paid bonus revenue profit "
    "income budget spent balance tax value worth gross net stock volume weight length duration "
    "distance size area capacity population attendance enrollment freight payment charge credit"
)
_NAMES = ("name", "full name", "last name", "surname", "title", "label", "first name")
_TRUTHS = {1: 0, "1": "0", "y": "n", "yes": "no", "t": "f", "true": "false"}
_ISO_DATE = re.compile(
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([ T]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?"
)
_YEAR = re.compile(r"1[5-9]\d\d|2[01]\d\d")
# Dates and amounts in other notations: their text sorts wrongly.
_NO_LETTERS = re.compile(r"[\W\d_]+|\d{4}-\d\d-\d\dT.*")
# A month as 202301, a day as 20230131, or seconds or milliseconds since 1970.
_MOMENT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?|1\d{9}(\d{3})?")


@dataclass(frozen=True, eq=False)
class Column:
    table: str
    name: str
    role: Role
    #: Its name in words, the plainest first.
    phrases: tuple[str, ...]
    #: One for each sampled row of its table.
    cells: Sequence[Cell]
    #: The different ones that a question can quote.
    values: Sequence[Cell]
    has_nulls: bool
    is_unique: bool

    @property
    def words(self) -> list[str]:
        return self.phrases[0].split()

    @property
    def noun(self) -> Wording:
        return any_of(self.phrases[0], *self.phrases)

    @property
    def nouns(self) -> Wording:
        return any_of(*map(plural, (self.phrases[0], *self.phrases)))

    @property
    def is_additive(self) -> bool:
        return self.is_quantity and _NOT_ADDITIVE.isdisjoint(self.words)

    @property
    def is_quantity(self) -> bool:
        """Whether it has an average. Whole numbers under an unknown name may be codes."""
        has_fractions = any(isinstance(one, float) and one % 1 for one in self.values)
        return self.role is Role.MEASURE and (has_fractions or _names_an_amount(self.words))

    @property
    def a_noun(self) -> Wording:
        return (
            self.noun if singular(self.phrases[0]) != self.phrases[0] else with_article(self.noun)
        )

    @property
    def is_name(self) -> bool:
        return self.words[-1] in _NAMES

    @property
    def is_place(self) -> bool:
        return self.role is Role.CATEGORY and self.words[-1] in _PLACES and self.is_text

    @property
    def is_kind(self) -> bool:
        """Whether a value can stand before the table's noun, as in "gold customers"."""
        return self.words[-1] in _KINDS - {"state"} and self.is_text

    @property
    def is_text(self) -> bool:
        return all(isinstance(value, str) for value in self.values)

    @property
    def has_times(self) -> bool:
        return any(len(str(value)) > len("2000-01-01") for value in self.values)

    @property
    def name_rank(self) -> int:
        """0 for the column most likely to name its row."""
        own = self.phrases[0]
        return _NAMES.index(own) if own in _NAMES else len(_NAMES) + (self.words[-1] not in _NAMES)


def is_secret(name: str) -> bool:
    """Its values must not reach a task file or a model."""
    return bool(_SECRET.search(" ".join(words_of(name))))


def _names_an_amount(words: list[str]) -> bool:
    """Such as a budget, or goals."""
    is_plural = singular(words[-1]) != words[-1] or singular(words[0]) != words[0]
    return is_plural or not (_ADDITIVE | _NOT_ADDITIVE).isdisjoint(map(singular, words))


def is_true(value: Cell) -> bool:
    return _folded(value) in _TRUTHS


def is_quotable(value: Cell) -> bool:
    if isinstance(value, float):
        return math.isfinite(value) and "e" not in repr(value) and len(repr(value)) < 13
    if isinstance(value, str):
        is_whole = value.isprintable() and value == value.strip() and "\ufffd" not in value
        return is_whole and 0 < len(value) <= LONGEST_VALUE
    return value is not None


def column_phrases(name: str, noun: str, others: Sequence[str]) -> tuple[str, ...]:
    """`pet_age` of a pet is also its "age", unless another column is called that."""
    words = words_of(name)
    squeezed = noun.replace(" ", "")
    if len(words) == 1 and (rest := words[0].removeprefix(squeezed)) in _KINDS | {"id", "name"}:
        words = [*noun.split(), rest] if rest != words[0] else words
    if words[0] in ("number", "no") and len(words) > 1 and singular(words[-1]) != words[-1]:
        words = ["number", "of", *words[1 + (words[1] == "of") :]]
    if words[-1] in ("on", "at") and len(words) > 1:
        words = [*words[:-1], "date"]
    whole = re.sub(r"^year of (?=\w+ed$)", "year ", " ".join(words))
    if whole == "total":  # Or its sum would be a "total total".
        return ("amount",) if ["amount"] not in map(words_of, others) else (whole,)
    if whole == noun and ["name"] not in map(words_of, others):
        return "name", f"{noun} name"
    for prefix in (noun, noun.split()[-1]):
        short = whole.removeprefix(f"{prefix} ")
        if short != whole and short.split() not in map(words_of, others):
            return short, whole
    return (whole,)


def role_of(phrase: str, cells: Sequence[Cell], is_key: bool) -> Role:
    words = phrase.split()
    present: list[Cell] = [cell for cell in cells if cell is not None]
    values = set(present)
    if not values:
        return Role.OTHER
    is_numeric = not any(isinstance(value, str) for value in values)
    if not is_numeric and not all(isinstance(value, str) for value in values):
        return Role.OTHER
    if all(_ISO_DATE.fullmatch(str(value)) for value in values):
        return Role.DATE
    is_yearly = all(_YEAR.fullmatch(str(value).removesuffix(".0")) for value in values)
    if is_yearly and not _YEAR_WORDS.isdisjoint(words) and words[-1] not in _ID_ENDINGS:
        return Role.YEAR
    is_coded = words[-1] in _ID_ENDINGS or not _ID_WORDS.isdisjoint(words)
    if is_key and (is_numeric or is_coded) and words[-1] not in _CODED:
        return Role.ID
    if _is_flag(words, values):
        return Role.FLAG
    repeats = len(values) <= 0.7 * len(present)
    if is_coded:
        return Role.CATEGORY if repeats and words[-1] == "code" and len(values) < 50 else Role.ID
    if is_numeric:
        return _role_of_numbers(words, present, is_yearly)
    if sum(map(is_quotable, values)) < len(values) / 2:
        return Role.OTHER
    if repeats or words[-1] in _KINDS | _PLACES:
        return Role.CATEGORY
    return Role.OTHER if all(_NO_LETTERS.fullmatch(str(v)) for v in values) else Role.NAME


def _role_of_numbers(words: list[str], cells: list[Cell], is_yearly: bool) -> Role:
    if words[-1] in _CODED and "per" not in words:
        return Role.CATEGORY
    numbers = [cell for cell in cells if isinstance(cell, int | float)]
    are_whole = all(isinstance(number, int) for number in numbers)
    # `custid`, or a counter with no telling name.
    is_serial = len(numbers) > 7 and all(b - a == 1 for a, b in pairwise(numbers))
    if are_whole and (is_serial or re.search(r"(?<!pa|al|vo|br|gr|um|qu)id$", words[-1])):
        return Role.ID
    if is_yearly and are_whole:
        return (
            Role.YEAR if len(set(numbers)) > 2 and _NOT_ADDITIVE.isdisjoint(words) else Role.OTHER
        )
    if not _names_an_amount(words) and all(_MOMENT.fullmatch(str(one)) for one in numbers):
        return Role.OTHER
    is_position = words[-1] in _POSITIONS or words[-1] == "year" or words[0] == "date"
    return Role.OTHER if is_position else Role.MEASURE


def _is_flag(words: list[str], values: set[Cell]) -> bool:
    folded = set(map(_folded, values))
    is_pair = any(folded == {yes, no} for yes, no in _TRUTHS.items())
    return len(values) == 2 and is_pair and words[-1] not in _KINDS and words[0] != "number"


def _folded(value: Cell) -> Cell:
    return value.lower() if isinstance(value, str) else value
